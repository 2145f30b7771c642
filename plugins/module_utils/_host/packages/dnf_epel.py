"""EPEL, as a source of dkms and of nothing else."""

from __future__ import annotations

from pathlib import Path

from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from . import dnf_files
from .model import FileChange, Repository, changed

NAME = "epel-dkms"
PACKAGE = "dkms"
# dkms may be updated from here later, but no update of the host must wait for EPEL.
SETTINGS = f"includepkgs={PACKAGE}\nskip_if_unavailable=1\n".encode()


class Epel:
    """The EPEL repository, unused until a transaction needs it. With no `repository`, it must not be on the host."""

    def __init__(self, repository: Repository | None, deadline: Deadline) -> None:
        self.repository = repository
        self.path = dnf_files.repository_path(NAME)
        self.in_use = bool(repository) and self.path.exists()
        self._deadline = deadline
        self._key: bytes | None = None

    def changes(self) -> list[FileChange]:
        key = dnf_files.key_path(NAME)
        files = self.files(self.path, key)
        return changed(key, files.get(key)) + changed(self.path, files.get(self.path))

    def files(self, definition: Path, key: Path) -> dict[Path, bytes]:
        if not (self.repository and self.in_use):
            return {}
        self._key = self._key or self._fetch_key(self.repository)
        return {key: self._key, definition: dnf_files.repository_text(NAME, self.repository, key) + SETTINGS}

    def _fetch_key(self, repository: Repository) -> bytes:
        try:
            return dnf_files.trusted_key(NAME, repository, self._deadline)
        except FleetError as error:
            # EPEL has options of its own.
            words = str(error).replace(" key_url", " epel_url").replace(" key_fingerprint", " epel_key_fingerprint")
            raise FleetError(f"The driver needs {PACKAGE} from EPEL. {words}") from None
