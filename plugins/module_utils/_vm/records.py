"""Reads one name's journal record, and finds the VMs that go with it."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import asdict

from .._core.deadline import Deadline
from .._core.errors import FleetError
from .._core.marks import Mark
from .._core.values import Json
from .._journal.acquire import attempts_in
from .._journal.entry import JournalEntry, record_key
from .._journal.lease import is_epoch
from .._journal.ledger import Attempt, Ledger, Observation, Phase, Status
from .._journal.records import Journal, moved_ids
from .cloud import PLACED, Cloud, State, Vm
from .label import TOKEN_LENGTH, Label, digest, is_marked, terms_in
from .world import Note, VmWorld

# A failed VM may bill until it is terminated, so to the ledger it is still pending.
PHASES = {State.READY: Phase.LIVE, State.STOPPED: Phase.LIVE, State.TERMINATED: Phase.CANCELLED}
NOT_FOUND = "not found"
ENDINGS = (None, Status.RELEASED.value, Status.FAILED.value, Status.LOST.value)


def record_kind(cloud: Cloud | type[Cloud]) -> str:
    return f"{cloud.provider}-vm"


def notes_in(content: Json) -> dict[str, Note]:
    """Read a record's notes by VM id. Raise TypeError, ValueError or AttributeError if the record is damaged."""
    notes = {vm_id: Note(**fields) for vm_id, fields in content.get("vms", {}).items()}
    times = [moment for note in notes.values() for moment in (note.expires_at, note.ending_at) if moment]
    if not all(map(is_epoch, times)) or any(note.ending not in ENDINGS for note in notes.values()):
        raise ValueError("a note with an impossible time or an unknown ending")
    return notes


class VmRecord:
    def __init__(self, cloud: Cloud, journal: Journal, mark: Mark, deadline: Deadline) -> None:
        self._cloud = cloud
        self._mark, self._store, self._deadline = mark, journal.store, deadline
        # The key leaves the account out, so that another account's credentials meet this record and stop.
        self.entry = journal.record(mark, lambda each: record_key(each.fleet, record_kind(cloud), each.name), deadline)

    def save_note(self, vm_id: str, note: Note) -> None:
        content = self.entry.read()
        self.entry.save(content | {"vms": content.get("vms", {}) | {vm_id: asdict(note)}})

    def save_proof(self, account: str, proof: str) -> None:
        content = self.entry.read()
        if content.get("proofs", {}).get(account) != proof:
            self.entry.save(content | {"proofs": content.get("proofs", {}) | {account: proof}})

    def refuse_other_records(self, providers: Collection[str]) -> None:
        """Refuse a name whose VM another kind of record holds, since the two have separate leases."""
        for provider in providers:
            key = record_key(self._mark.fleet, f"{provider}-vm", self._mark.name)
            entry = JournalEntry(self._store, key, self._deadline)
            try:
                is_held = any(each.open for each in attempts_in(entry.read()))
            except (TypeError, KeyError, ValueError):
                raise entry.damaged() from None
            if is_held:
                how = "gpu_vm_providers" if provider == PLACED else f"gpu_vm_provider: {provider}"
                raise FleetError(
                    f"The VM {self._mark.name} was rented with {how}, and may be billing. "
                    "Keep declaring it so until it has been terminated, or choose another name."
                )

    def observe(
        self,
        account: str,
        listing: Sequence[Vm],
        settle_timeout: float = 0.0,
        tried: Collection[str] = (),
        adopting: str | None = None,
    ) -> VmWorld:
        """Match the record with the VMs. Take `listing` first, so that the journal knows every request in it."""
        attempts, notes, moved, proofs = self._read()
        listing = [*listing, *self._cloud.recall(attempts)]
        listed, others = {vm.id: vm for vm in listing}, self._cloud.other_accounts()
        vms = {vm.id: vm for vm in listing if is_marked(vm.label, self._mark) and vm.id not in moved}
        recorded = {each.id: each for each in attempts if each.id and each.account in (account, *others)}
        wanted = {vm.id for vm in vms.values() if vm.state is not State.TERMINATED}
        wanted |= {key for key, each in recorded.items() if each.open or (each.token in tried)}
        wanted |= {adopting} if adopting and adopting not in recorded else set()
        # Look up by id too, since a list lags and anyone can edit a name.
        for vm_id in sorted(wanted):
            attempt = recorded.get(vm_id)
            if vm := self._cloud.find(vm_id) or listed.get(vm_id):
                vms[vm_id] = vm
            elif attempt and _absence_counts(attempt, notes.get(vm_id), attempt.token in tried, settle_timeout):
                vms[vm_id] = Vm(vm_id, State.TERMINATED, NOT_FOUND)
        # What does not show may be in another account.
        for each in (each for each in attempts if each.open and each.account in proofs):
            if each.id not in vms or vms[each.id].status == NOT_FOUND:
                self._cloud.confirm_account(each.account, proofs[each.account])
        # Live VMs come first: of two with one token, a request that got no answer must match the live one.
        ordered = sorted(vms.values(), key=lambda vm: (vm.state is State.TERMINATED, vm.created, vm.id))
        ended = _ended_elsewhere(ordered, attempts)
        seen = tuple(_observation(vm, attempts, vm is ended, self._cloud.account_for(vm.hardware)) for vm in ordered)
        ledger = Ledger(account, time.time(), settle_timeout, attempts, seen, frozenset(tried), other_accounts=others)
        return VmWorld(ledger, vms, notes, self._cloud.renames(ordered), self._cloud.needs_location)

    def _read(self) -> tuple[tuple[Attempt, ...], dict[str, Note], list[str], dict[str, str]]:
        content = self.entry.read()
        try:
            return attempts_in(content), notes_in(content), moved_ids(content), dict(content.get("proofs", {}))
        except (TypeError, KeyError, ValueError, AttributeError):
            raise self.entry.damaged() from None


def _absence_counts(attempt: Attempt, note: Note | None, made_now: bool, settle_timeout: float) -> bool:
    """Say whether "no such VM" means that it has gone. A new VM can show in one answer and be missing from the next."""
    if not attempt.request or (note and (note.ending or (note.handed_over and not made_now))):
        return True
    seen_before = note is not None or attempt.status is Status.HELD
    return seen_before and time.time() >= attempt.sent_at + settle_timeout


def _ended_elsewhere(vms: Sequence[Vm], attempts: Sequence[Attempt]) -> Vm | None:
    """Find the name's last VM, if it is gone with its lifetime over and this journal never knew it."""
    last = max(vms, key=lambda vm: vm.created, default=None)
    if last is None or last.state is not State.TERMINATED or not (terms := terms_in(last.label)):
        return None
    is_news = all(each.id != last.id and each.sent_at < last.created for each in attempts)
    return last if is_news and 0 < terms.lifetime <= time.time() - last.created else None


def _observation(vm: Vm, attempts: Sequence[Attempt], has_expired: bool, account: str) -> Observation:
    label = Label.parse(vm.label)
    short = label.token if label else digest(vm.id, TOKEN_LENGTH)
    by_id = [each.token for each in attempts if each.id == vm.id]
    by_label = [each.token for each in attempts if each.token.startswith(short)]
    token = (*by_id, *by_label, short)[0]
    phase = Phase.EXPIRED if has_expired else PHASES.get(vm.state, Phase.PENDING)
    return Observation(vm.id, token, vm.created, phase, vm.status, in_use=False, account=account)
