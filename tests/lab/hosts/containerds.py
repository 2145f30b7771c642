"""The real containerd 1.6, 1.7 and 2, from Debian's suites. They are only asked to read a configuration."""

from __future__ import annotations

from pathlib import Path

from lab import debs

SUITES = {"1.6": "bookworm", "1.7": "trixie", "2": "sid"}


def directory(release: str) -> Path:
    """A directory that holds only that release's program."""
    return debs.program(SUITES[release], "containerd", "containerd").parent
