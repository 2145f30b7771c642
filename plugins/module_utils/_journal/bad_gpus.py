"""Remembers by UUID the GPUs whose machines were given back, since a provider may hand them out again."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable

from .._core.deadline import Deadline
from .._core.values import Json
from .._gpu.findings import REPLACE
from .entry import JournalEntry, record_key
from .records import Journal

KIND = "bad-gpu"
# By then the provider has had the time to repair it.
MEMORY_SECONDS = 30 * 86400


class BadGpus:
    def __init__(self, journal: Journal, fleet: str, deadline: Deadline) -> None:
        self._store, self._fleet, self._deadline = journal.store, fleet, deadline

    def remember(self, uuids: Iterable[str], machine: str, reason: str) -> None:
        """Record each GPU. One that is known keeps its first record."""
        uuids = list(uuids)
        for uuid in sorted(set(uuids) - self.recall(uuids).keys()):
            self._entry(uuid).replace({"machine": machine, "reason": reason, "at": time.time()})

    def recall(self, uuids: Collection[str]) -> dict[str, Json]:
        """Return a finding for each of these GPUs that is known to be bad."""
        keys = set(self._store.keys(record_key(self._fleet, KIND).removesuffix(".json") + "/")) if uuids else set()
        records = {uuid: self._entry(uuid).read() for uuid in uuids if self._entry(uuid).key in keys}
        return {
            uuid: {
                "check": "known_bad",
                "severity": "fail",
                "action": REPLACE,
                "message": f"{uuid} has failed before, in {record.get('machine')}. Have the machine replaced.",
                "evidence": [str(record.get("reason"))],
            }
            for uuid, record in records.items()
            if isinstance(record.get("at"), float) and time.time() - record["at"] < MEMORY_SECONDS
        }

    def _entry(self, uuid: str) -> JournalEntry:
        return JournalEntry(self._store, record_key(self._fleet, KIND, uuid), self._deadline)
