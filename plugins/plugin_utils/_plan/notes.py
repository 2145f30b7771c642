"""Keeps the notes that the tasks of one run leave for each other.

They are kept in Ansible's own temporary directory, which the run's workers share. A failed task sets no facts.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from ansible import constants as C

from ...module_utils._core.values import Json


def note(topic: str, *entries: Json) -> None:
    """Add entries to a list that all hosts write to."""
    with _path(topic).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.writelines(f"{json.dumps(entry, default=str)}\n" for entry in entries)


def notes(topic: str) -> list[Json]:
    if not _path(topic).exists():
        return []
    with _path(topic).open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return [json.loads(line) for line in file]


def latest(topic: str) -> Json:
    """Return a topic's last entry, or an empty one."""
    return next(reversed(notes(topic)), {})


def shared(topic: str, make: Callable[[], Json]) -> Json:
    """Return a topic's entry. The first host to ask makes it, while the others wait."""
    with _path(f"lock {topic}").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not notes(topic):
            note(topic, make())
        return latest(topic)


def forget_notes() -> None:
    shutil.rmtree(_directory(), ignore_errors=True)


def _directory() -> Path:
    return Path(C.DEFAULT_LOCAL_TMP, "gpufleet")


def _path(topic: str) -> Path:
    _directory().mkdir(exist_ok=True)
    return _directory() / hashlib.sha256(topic.encode()).hexdigest()
