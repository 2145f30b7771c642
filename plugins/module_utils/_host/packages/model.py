"""What the planners know about packages, whichever package manager a host has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..system.host import read_bytes

NOTICE = "# Written by gpufleet.core, which undoes any edit.\n"

Offers = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Repository:
    url: str
    key_url: str
    key_fingerprint: str
    # dnf checks a signature either on the index or on each package. apt always checks the index.
    signs_index: bool = False


@dataclass(frozen=True)
class Archive:
    """A dnf repository of the distribution's own, and the package that adds it to a host."""

    identifier: str
    release_package: str


@dataclass(frozen=True)
class Pin:
    version: str
    patterns: tuple[str, ...]
    # Other packages that unattended upgrades must leave alone.
    protected: tuple[str, ...] = ()
    # A dnf module and its stream.
    stream: tuple[str, str] | None = None


@dataclass(frozen=True)
class Installed:
    version: str
    held: bool = False
    # False if its installation was begun and not finished.
    sound: bool = True


@dataclass(frozen=True)
class FileChange:
    """A change to a file's content. None means that there is no such file."""

    path: str
    before: bytes | None
    after: bytes | None


@dataclass(frozen=True)
class Transaction:
    # A version of None leaves the choice to the package manager.
    install: Mapping[str, str | None] = field(default_factory=dict)
    remove: tuple[str, ...] = ()


class PackageManager(Protocol):
    """The host's packages, and at most one repository that it may not have yet."""

    # Whether to fetch the repository's key again, although the host has it.
    renews_key: bool

    def installed(self) -> dict[str, Installed]: ...

    def repository_changes(self) -> list[FileChange]: ...

    def pin_changes(self, pin: Pin | None) -> list[FileChange]: ...

    def repository_offers(self) -> Offers:
        """List the versions of each package in our repository. Fail if it cannot be read or trusted."""

    def host_offers(self, patterns: Sequence[str], ignored_url: str = "") -> Offers:
        """List the versions of the matching packages in all of the host's repositories."""

    def simulate(self, request: Transaction, preferred: Mapping[str, str]) -> Transaction:
        """Return all that `request` would do, if dependencies are met from the `preferred` versions."""

    def is_locked(self) -> bool: ...

    def install(self, request: Transaction) -> None: ...

    def hold(self, names: Sequence[str]) -> None: ...

    def restore_holds(self, names: Sequence[str]) -> None:
        """Hold again, after a failed installation, the packages that were held before it."""

    def release(self, names: Sequence[str]) -> None: ...


def changed(path: Path, wanted: bytes | None) -> list[FileChange]:
    current = read_bytes(path)
    return [] if current == wanted else [FileChange(str(path), current, wanted)]


def upstream(version: str) -> str:
    """Return a package's version without its epoch and revision."""
    return version.split(":", 1)[-1].rsplit("-", 1)[0]
