"""Controllers other than our own. Building one needs the network, so it comes before the lab.

`make lock` locks their packages.
"""

from __future__ import annotations

import sys
from pathlib import Path

from lab.commands import cached, run
from lab.system import REPOSITORY

LOCK = REPOSITORY / "tests" / "oldest-ansible.lock"


def oldest(*, libraries: bool) -> Path:
    """The oldest supported ansible-core's programs. Without `libraries`, it has nothing of requirements.txt."""
    if libraries:
        return _programs("oldest-ansible", "--compile-bytecode", "--requirements", LOCK)
    return _programs("oldest-bare-ansible", "--compile-bytecode", "--constraints", LOCK, "ansible-core")


def _programs(name: str, *packages: str | Path) -> Path:
    uv = Path(sys.executable).with_name("uv")

    def build(directory: Path) -> None:
        run(uv, "venv", "--relocatable", "--python", sys.executable, directory / "venv")
        run(uv, "pip", "install", "--python", directory / "venv/bin/python", *packages)

    return cached(name, f"{sys.version} {sys.base_prefix} {LOCK.read_text()}", build) / "venv" / "bin"
