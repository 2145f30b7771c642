"""What the journal needs from a place to keep records: read, list, and compare-and-swap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from .._core.errors import FleetError


class Conflict(Exception):
    """The record is not at the version that the writer expected."""


@dataclass(frozen=True)
class Stored:
    data: bytes
    version: str


class Store(Protocol):
    # A well-formed version that no record has, with which to test the service. None if there is no service, or
    # if the store tests it itself.
    unknown_version: str | None

    def locate(self, key: str) -> str:
        """Return the record's location, for people to read."""

    def read(self, key: str) -> Stored | None:
        """Read the record, or None if the store says that there is none."""

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        """Write only if the record is at version `expected` (None: absent). Return the new version."""

    def keys(self, prefix: str) -> list[str]:
        """List the keys that start with `prefix`, in order."""


def unconditional(store: Store) -> FleetError:
    return FleetError(
        f"The journal at {store.locate('')} does not honour conditional writes, so two runs could both buy. "
        "Nothing was asked of the provider. Move the journal to a store that does, such as one at gs://."
    )
