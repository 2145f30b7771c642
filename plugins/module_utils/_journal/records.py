"""Finds a resource's record, wherever an earlier name or an earlier default left it, and carries it over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._core.deadline import Deadline
from .._core.errors import FleetError
from .._core.marks import Mark
from .._core.steps import BILLABLE, Plan, SelfContained, Step, steps_in
from .._core.values import Json
from .entry import JournalEntry
from .ledger import Status
from .store import Store

# The key left in a record that was carried over. It holds `to`, the old `content`, and the `ids` that were renamed.
MOVED = "moved"
PURCHASES = ("create", "buy", "extend")


@dataclass(frozen=True)
class Journal:
    store: Store
    # Where records may have been kept before this store was chosen.
    former_stores: tuple[Store, ...] = ()
    # Why other operators would not find the records. Nothing is then bought.
    why_private: str = ""

    def record(self, mark: Mark, key_of: Callable[[Mark], str], deadline: Deadline) -> ResourceRecord:
        places = [(store, key_of(each)) for store in (self.store, *self.former_stores) for each in mark.spellings]
        former = [JournalEntry(store, key, deadline) for store, key in places[1:]]
        return ResourceRecord(self, key_of(mark), former, deadline)

    def keys(self, prefix: str) -> list[str]:
        return sorted({key for store in (self.store, *self.former_stores) for key in store.keys(prefix)})


@dataclass(frozen=True)
class CarryOver(SelfContained):
    record: ResourceRecord

    def carry_out(self) -> None:
        self.record.carry_over()


class ResourceRecord(JournalEntry):
    """A journal entry that reads as if its former records had been carried over already, so that a plan is true."""

    def __init__(self, journal: Journal, key: str, former: Sequence[JournalEntry], deadline: Deadline) -> None:
        super().__init__(journal.store, key, deadline)
        self._why_private = journal.why_private
        self._former = former
        self._behind: list[JournalEntry] = []

    def read(self) -> Json:
        content = super().read()
        found = [(entry, old) for entry in self._former if (old := _unmoved(entry.read()))]
        self._behind = [entry for entry, _old in found]
        for entry, old in found:
            try:
                content = _joined(content, old, is_namesake=entry.key == self.key)
            except (TypeError, KeyError):
                raise entry.damaged() from None
        return content

    def prepared(self, plan: Plan) -> Plan:
        """Put the carrying over before the plan, and refuse a purchase that another operator could repeat."""
        for step in steps_in(plan):
            if self._why_private and BILLABLE in step.impact and step.action in PURCHASES:
                raise FleetError(f"Refusing to {step.action} {step.label}: {self._why_private}")
        if not self._behind:
            return plan
        reason = f"it is at {', '.join(entry.location for entry in self._behind)}"
        return [Step("move", f"the record {self.location}", reason, CarryOver(self), fence=True), *plan]

    def carry_over(self) -> None:
        """Copy each former record, and only then empty it. If a run dies in between, the next one finishes the job."""
        # A reconciler with many records may take their leases only as it needs them. Its `unlock` frees this one.
        self.lock()
        for entry in self._behind:
            entry.lock()
            try:
                old = entry.read()
                self.save(_joined(super().read(), _unmoved(old), is_namesake=entry.key == self.key))
                renamed = [each.get("id") for each in old.get("attempts", ()) if entry.key != self.key]
                ids = sorted({*moved_ids(old), *filter(None, renamed)})
                entry.save({MOVED: {"to": self.location, "ids": ids, "content": _unmoved(old)}})
            finally:
                entry.unlock()


def moved_ids(content: Json) -> list[str]:
    """List the resources that went to another name. One that cannot be renamed still has this record's mark."""
    return list(content.get(MOVED, {}).get("ids", ()))


def _unmoved(content: Json) -> Json:
    return {key: value for key, value in content.items() if key != MOVED and value}


def _joined(own: Json, former: Json, is_namesake: bool) -> Json:
    """Merge a former record into our own, which wins wherever both hold the same request or VM."""
    # A stale copy in someone's home directory does not know what has since moved to another name.
    gone = moved_ids(own) if is_namesake else []

    def is_known(old: Json) -> bool:
        same_request = (each for each in attempts if each["token"] == old["token"])
        return old["id"] in (*gone, *(each["id"] for each in attempts)) if old["id"] else any(same_request)

    attempts = own.get("attempts", [])
    added = [each for each in former.get("attempts", ()) if each["status"] != Status.REFUSED and not is_known(each)]
    notes = {vm_id: note for vm_id, note in former.get("vms", {}).items() if vm_id not in gone}
    lists = {"attempts": [*added, *attempts], "vms": notes | own.get("vms", {})}
    return _unmoved(former | own | lists) | ({MOVED: own[MOVED]} if MOVED in own else {})
