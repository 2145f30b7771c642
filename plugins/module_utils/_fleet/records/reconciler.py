"""Carries out a person's repair of one record. Each is a single compare-and-swap, so it takes no lease."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, Replan
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..._journal.entry import JournalEntry
from ..._journal.store import Conflict
from .entries import Entry, is_record_key, read_entry
from .opening import chosen_journal
from .plan import Repair, Rewrite, plan_repair, warnings_about


class RepairReconciler(Reconciler[Entry]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._repair = Repair.from_options(options)
        self._store = chosen_journal(options, deadline).store
        self._deadline = deadline
        # Errors print a record's whole location, and people paste that.
        self._key = options["entry"].strip().removeprefix(self._store.locate("").rstrip("/") + "/")
        if not is_record_key(self._key):
            raise self._not_found()

    def observe(self) -> Entry:
        entry = read_entry(self._store, self._key)
        if entry is None:
            raise self._not_found()
        return entry

    def plan(self, world: Entry) -> Plan:
        return plan_repair(self._repair, world)

    def apply(self, step: Step) -> None:
        change = step.change
        if not isinstance(change, Rewrite):
            return
        if change.copy:
            self._keep(*change.copy)
        try:
            JournalEntry(self._store, self._key, self._deadline).overwrite(change.version, change.content)
        except Conflict:
            raise Replan(f"a turn to write {self._store.locate(self._key)}") from None

    def result(self, world: Entry) -> Json:
        return {"record": world.describe(), "warnings": warnings_about(self._repair, world)}

    def _keep(self, key: str, data: bytes) -> None:
        """Save a copy before the original is emptied. A conflict is accepted only if the same copy is there already."""
        try:
            self._store.swap(key, data, None)
        except Conflict:
            stored, location = self._store.read(key), self._store.locate(key)
            if stored is None:
                raise Replan(f"a turn to write {location}") from None
            if stored.data != data:
                raise FleetError(f"{location} is in the way of the copy, and differs from it. Move it.") from None

    def _not_found(self) -> FleetError:
        return FleetError(
            f"The journal at {self._store.locate('')} has no entry '{self._key}'. "
            "Check journal, and give an entry as journal_entry_info lists it."
        )
