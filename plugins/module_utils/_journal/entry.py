"""One versioned JSON record for each resource, with its lease inside.

Because the lease is part of the record and every write is a compare-and-swap, a run that has lost its
lease cannot write. docs/journal.md describes the format.
"""

from __future__ import annotations

import contextlib
import json
import uuid
from dataclasses import asdict, dataclass, replace
from urllib.parse import quote

from .._core.deadline import TRIES, Deadline
from .._core.errors import FleetError, ServiceError
from .._core.values import Json
from .lease import Lease
from .store import Conflict, Store, unconditional

FORMAT = 1


class Damaged(FleetError):
    """The record cannot be read as any format."""


class NewerFormat(FleetError):
    """A later release wrote the record."""


@dataclass(frozen=True)
class _Record:
    content: Json
    lease: Lease | None = None
    version: str | None = None


def record_key(*parts: str) -> str:
    """Build a record's path in the store. Users' names stay single path segments, whatever they hold."""
    segments = (quote(part, safe="").replace(".", "%2E") for part in parts if part)
    return "/".join(segments) + ".json"


def decode(data: bytes, location: str) -> tuple[Json, Lease | None]:
    """Decode a record into its content and its lease."""
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise NewerFormat(
                f"The journal record {location} has format {document['format']}, which a newer "
                "gpufleet.core wrote. Upgrade the collection."
            )
        if document["format"] != FORMAT or not isinstance(document["content"], dict):
            raise _damaged(location)
        return document["content"], Lease.parse(document["lease"]) if document["lease"] else None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _damaged(location) from None


def _encode(content: Json, lease: Lease | None) -> bytes:
    # S3 gives equal bytes an equal version, so no two writes may be alike.
    document = {"format": FORMAT, "nonce": uuid.uuid4().hex, "lease": lease and asdict(lease), "content": content}
    return json.dumps(document, indent=2).encode()


def _damaged(location: str) -> Damaged:
    return Damaged(
        f"The journal record {location} is damaged, and was left as it is. Restore it, or move it aside with "
        "journal_entry: the next run then finds its resources by their marks."
    )


class JournalEntry:
    def __init__(self, store: Store, key: str, deadline: Deadline) -> None:
        self._store = store
        self.key = key
        self.deadline = deadline
        self._held: _Record | None = None

    def read(self) -> Json:
        """Read the record's content, and renew our lease if it is due, since a lease holder reads often."""
        if self._held is None:
            return self._load().content
        if self._held.lease and self._held.lease.half_spent:
            self.renew()
        return self._held.content

    def lock(self) -> None:
        while self._held is None:
            record = self._load()
            if record.lease and not record.lease.lapsed:
                self.deadline.pause(
                    f"another run (process {record.lease.pid} on {record.lease.host}) to finish with {self.location}"
                )
                continue
            try:
                self._held = self._swap(record, record.content, Lease.new())
            except Conflict:
                self.deadline.pause(f"a turn to write {self.location}")
            else:
                self._require_conditional_writes(self._held)

    def save(self, content: Json) -> None:
        """Write the content and renew the lease."""
        if self._held is None or self._held.lease is None:
            raise RuntimeError("a journal write needs the lease")
        held = self._held
        try:
            self._held = self._swap(held, content, self._held.lease.renewed())
        except Conflict:
            self._held = None
            raise FleetError(
                f"Another run took over {self.location} while this one was stalled. Run again when it has finished."
            ) from None

    def replace(self, content: Json) -> None:
        """Write the content under a lease that lasts only for that write."""
        self.lock()
        try:
            self.save(content)
        finally:
            self.unlock()

    def renew(self) -> None:
        self.save(self._held.content if self._held else {})

    def unlock(self) -> None:
        held, self._held = self._held, None
        if held:
            # A lease that we fail to give back lapses by itself.
            with contextlib.suppress(Conflict, FleetError):
                self._swap(held, held.content, None)

    def overwrite(self, version: str, content: Json) -> None:
        """Write a person's repair and drop the lease, whoever holds it. Raise Conflict if the record has changed."""
        self._swap(_Record({}, None, version), content, None)

    def damaged(self) -> FleetError:
        return _damaged(self.location)

    @property
    def location(self) -> str:
        return self._store.locate(self.key)

    def _load(self) -> _Record:
        stored = self._store.read(self.key)
        return _Record(*decode(stored.data, self.location), stored.version) if stored else _Record({})

    def _require_conditional_writes(self, held: _Record) -> None:
        """Some services that speak a store's API drop its conditions, and then every run gets the lease.

        So send two writes that must be refused. They carry what the record already says, and do no harm if they land.
        """
        if self._store.unknown_version is None:
            return
        try:
            for wrong_version in (None, self._store.unknown_version):
                if version := self._version_if_accepted(_encode(held.content, held.lease), wrong_version):
                    self._held = replace(held, version=version)
                    raise unconditional(self._store)
        except FleetError:
            self.unlock()
            raise

    def _version_if_accepted(self, data: bytes, expected: str | None) -> str | None:
        """Try a write. Return its version, or None only if we saw it refused, since silence proves nothing."""
        tries_left = TRIES
        while True:
            try:
                return self._store.swap(self.key, data, expected)
            except (Conflict, ServiceError) as error:
                if isinstance(error, ServiceError) and not error.transient:
                    raise
                stored = self._store.read(self.key)
                if stored and stored.data == data:
                    return stored.version
                if isinstance(error, Conflict):
                    return None
                tries_left -= 1
                if not tries_left:
                    raise

    def _swap(self, base: _Record, content: Json, lease: Lease | None) -> _Record:
        data = _encode(content, lease)
        tries_left = TRIES
        while True:
            try:
                return _Record(content, lease, self._store.swap(self.key, data, base.version))
            except (Conflict, ServiceError) as error:
                if isinstance(error, ServiceError) and not error.transient:
                    raise
                # A lost reply, or a conflict with our own first try, looks like failure. Read back to find out.
                stored = self._store.read(self.key)
                if stored and stored.data == data:
                    return _Record(content, lease, stored.version)
                if (stored.version if stored else None) != base.version:
                    raise Conflict from error
                tries_left -= 1
                if not tries_left:
                    raise
