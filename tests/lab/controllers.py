"""Controllers other than our own. Building one needs the network, so it comes before the lab.

`make lock` locks their packages.
"""

from __future__ import annotations

import sys
from pathlib import Path

from lab.commands import cached, run
from lab.system import REPOSITORY

LOCK = REPOSITORY / "tests" / "oldest-ansible.lock"
PEER_LOCK = REPOSITORY / "tests" / "benchmarks" / "peer.lock"


def oldest(*, libraries: bool) -> Path:
    """The oldest supported ansible-core's programs. Without `libraries`, it has nothing of requirements.txt."""
    if libraries:
        return _programs("oldest-ansible", LOCK, "--compile-bytecode", "--requirements", LOCK)
    return _programs("oldest-bare-ansible", LOCK, "--compile-bytecode", "--constraints", LOCK, "ansible-core")


def peer() -> Path:
    """The programs of the `ansible` package. Its first run compiles the little of it that is used."""
    return _programs("peer-ansible", PEER_LOCK, "--requirements", PEER_LOCK)


def _programs(name: str, lock: Path, *packages: str | Path) -> Path:
    uv = Path(sys.executable).with_name("uv")

    def build(directory: Path) -> None:
        run(uv, "venv", "--relocatable", "--python", sys.executable, directory / "venv")
        run(uv, "pip", "install", "--python", directory / "venv/bin/python", *packages)

    return cached(name, f"{sys.version} {sys.base_prefix} {lock.read_text()}", build) / "venv" / "bin"
