"""Journal records as files, swapped under a lock."""

from __future__ import annotations

import fcntl
import hashlib
import os
from pathlib import Path

from ..._core.errors import FleetError
from ..._core.files import DRAFT_SUFFIX, write_atomically
from ..store import Conflict, Stored

_NOT_RECORDS = (".lock", ".draft", DRAFT_SUFFIX)


class DirectoryStore:
    # Our own code compares the versions, so there is no service to test.
    unknown_version: str | None = None

    def __init__(self, root: Path) -> None:
        self.root = root

    def locate(self, key: str) -> str:
        return str(self.root / key)

    def read(self, key: str) -> Stored | None:
        try:
            data = (self.root / key).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(error) from error
        return Stored(data, hashlib.sha256(data).hexdigest())

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        path = self.root / key
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The kernel frees this lock when its holder dies. It covers one swap, and is not the lease.
            with open(path.with_suffix(".lock"), "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                current = self.read(key)
                if (current.version if current else None) != expected:
                    raise Conflict
                write_atomically(path, data)
        except OSError as error:
            raise self._unusable(error) from error
        return hashlib.sha256(data).hexdigest()

    def keys(self, prefix: str) -> list[str]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise self._unusable(error) from error

        paths = (Path(folder, name) for folder, _folders, names in os.walk(self.root, onerror=refuse) for name in names)
        found = (path.relative_to(self.root).as_posix() for path in paths if not path.name.endswith(_NOT_RECORDS))
        return sorted(key for key in found if key.startswith(prefix))

    def _unusable(self, error: OSError) -> FleetError:
        return FleetError(
            f"Cannot use the journal at {self.root}: {error.strerror}. Set journal to a writable directory."
        )
