"""The host's processes, and the files that they have open."""

from __future__ import annotations

import contextlib
import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PROC = Path("/proc")


@dataclass(frozen=True)
class OpenFile:
    path: str
    descriptor: Path

    @property
    def is_written(self) -> bool:
        """Say whether this is a regular file open for writing. The link's own mode shows how it was opened."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return bool(self.descriptor.lstat().st_mode & 0o200) and self.descriptor.is_file()
        return False


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    user: str
    arguments: tuple[str, ...]
    age: float
    # Differs from that of every other process that this host ever runs, whatever its pid.
    id: str


def open_files() -> Iterator[tuple[int, list[OpenFile] | None]]:
    """Yield each process's pid with its open files, or with None if we may not look."""
    for directory in PROC.glob("[0-9]*"):
        try:
            files = [file for descriptor in (directory / "fd").iterdir() if (file := _open_file(descriptor))]
        except PermissionError:
            yield int(directory.name), None
        except (FileNotFoundError, ProcessLookupError):
            continue
        else:
            yield int(directory.name), files


def named(name: str) -> list[Process]:
    found = []
    for path in PROC.glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if path.read_bytes() == f"{name}\n".encode():
                found.append(read_process(int(path.parent.name)))
    return list(filter(None, found))


def read_process(pid: int) -> Process | None:
    """Describe a process, or return None if it has ended or is in another PID namespace."""
    directory = PROC / str(pid)
    try:
        head, _bracket, tail = (directory / "stat").read_text(errors="replace").rpartition(") ")
        arguments = (directory / "cmdline").read_text(errors="replace").replace("\0", " ").split()
        uid = directory.stat().st_uid
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    # Clock ticks from the boot to the process's start.
    start = int(tail.split()[19])
    age = float((PROC / "uptime").read_text().split()[0]) - start / os.sysconf("SC_CLK_TCK")
    boot = (PROC / "sys/kernel/random/boot_id").read_text()[:8]
    return Process(pid, head.partition("(")[2], _user(uid), tuple(arguments), max(0.0, age), f"{boot}-{pid}-{start}")


def _open_file(descriptor: Path) -> OpenFile | None:
    try:
        return OpenFile(os.readlink(descriptor), descriptor)
    except FileNotFoundError:
        return None


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
