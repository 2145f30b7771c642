"""The files under /etc/apt that give apt a repository and a pin."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ..system.host import read_text
from .model import NOTICE, Repository

SOURCES = Path("/etc/apt/sources.list.d")
PREFERENCES = Path("/etc/apt/preferences.d")


def source_path(name: str) -> Path:
    return SOURCES / f"gpufleet-{name}.list"


def keyring_path(name: str) -> Path:
    return Path(f"/etc/apt/keyrings/gpufleet-{name}.gpg")


def pin_path(name: str) -> Path:
    # apt obeys the first pin that matches, in the order of the files' names.
    return PREFERENCES / f"00-gpufleet-{name}"


def unattended_path(name: str) -> Path:
    return Path(f"/etc/apt/apt.conf.d/52gpufleet-{name}")


def unattended_text(patterns: Iterable[str]) -> bytes:
    """Keep unattended upgrades off these packages. Installing lifts a hold, and this covers a run that dies then."""
    entries = "".join(f'  "{pattern.replace("*", ".*")}$";\n' for pattern in patterns)
    return f"{NOTICE}Unattended-Upgrade::Package-Blacklist {{\n{entries}}};\n".encode()


def source_text(repository: Repository, keyring: Path) -> bytes:
    return f"{NOTICE}deb [signed-by={keyring}] {repository.url}/ /\n".encode()


def pin_text(patterns: Iterable[str], version: str) -> bytes:
    # Only a priority above 1000 beats both a newer installed version and the pin that NVIDIA ships.
    return f"{NOTICE}Package: {' '.join(patterns)}\nPin: version {version}\nPin-Priority: 1001\n".encode()


def is_listed_elsewhere(name: str, repository: Repository, architecture: str) -> bool:
    """Say whether a file that is not ours names the repository. apt fails if two name it with different keys."""
    for path in (Path("/etc/apt/sources.list"), *SOURCES.glob("*.list"), *SOURCES.glob("*.sources")):
        if path == source_path(name):
            continue
        text = re.sub(r"#.*", "", read_text(path) or "").replace("$(ARCH)", architecture)
        for entry in re.split(r"\n\s*\n", text):
            enabled = not re.search(r"^Enabled:\s*(no|false)", entry, re.IGNORECASE | re.MULTILINE)
            if enabled and repository.url in (word.rstrip("/") for word in entry.split()):
                return True
    return False


def own_source(name: str) -> str | None:
    """Return the URL in our own source file. We install from private lists, so the host's lists may not know it."""
    match = re.search(r"^deb \[.*\] (\S+)", read_text(source_path(name)) or "", re.MULTILINE)
    return match[1].rstrip("/") if match else None
