"""The machine that the module runs on: what it is, and its files."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..._core.errors import FleetError
from ..._core.files import write_atomically


@dataclass(frozen=True)
class Platform:
    distribution: str
    release: str
    machine: str
    kernel: str


def read_platform() -> Platform:
    text = read_text("/etc/os-release") or read_text("/usr/lib/os-release") or ""
    fields = dict(re.findall(r"""^(\w+)=["']?(.*?)["']?$""", text, re.MULTILINE))
    system = os.uname()
    return Platform(fields.get("ID", system.sysname), fields.get("VERSION_ID", ""), system.machine, system.release)


def uses_rpm() -> bool:
    """Say whether the distribution is of the rpm family. Either package manager can be installed on any system."""
    text = read_text("/etc/os-release") or read_text("/usr/lib/os-release") or ""
    return bool(re.search(r"^ID(_LIKE)?=.*\b(rhel|rocky|almalinux|amzn|fedora|centos)\b", text, re.MULTILINE))


def require_root() -> None:
    if os.geteuid() != 0:
        raise FleetError("Managing packages needs root, in check mode too. Set become: true, or pass --become.")


def read_bytes(path: str | Path) -> bytes | None:
    """Read the file, or return None if there is none."""
    with _explained("read", path):
        try:
            return Path(path).read_bytes()
        except FileNotFoundError:
            return None


def read_text(path: str | Path) -> str | None:
    content = read_bytes(path)
    return None if content is None else content.decode(errors="replace")


def write_file(path: str | Path, content: bytes | None) -> None:
    """Replace a file that all may read, in one step. None removes it."""
    target = Path(path)
    with _explained("write", target):
        if content is None:
            target.unlink(missing_ok=True)
            return
        if not target.parent.exists():
            target.parent.mkdir(parents=True)
            target.parent.chmod(0o755)
        write_atomically(target, content, 0o644)


def rewrite(path: str, content: bytes | None) -> None:
    """Replace a user's file in one step, keeping its owner, its mode and any link to it. None removes it."""
    target = Path(path).resolve()
    if content is None or not target.exists():
        write_file(target, content)
        return
    # Keep the draft out of CRI-O's drop-in directory, where a file of any name is read.
    folder = target.parent.parent if target.parent.name == "crio.conf.d" else target.parent
    with _explained("write", path):
        write_atomically(target, content, draft_directory=folder)


def try_lock(path: str) -> IO[bytes] | None:
    """Lock a file and return it, or return None if another process holds it. Closing the file unlocks it."""
    with _explained("lock", path):
        file = open(path, "ab")  # noqa: SIM115  # the caller closes it
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        return None
    return file


@contextlib.contextmanager
def _explained(verb: str, path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(f"Cannot {verb} {path}: {error.strerror}. Put that right, then run again.") from None


def boot_id() -> str:
    return (read_text("/proc/sys/kernel/random/boot_id") or "").strip()
