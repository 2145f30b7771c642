"""One name's VMs, as the provider and the journal show them. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .._core.values import Json
from .._journal.ledger import Attempt, Ledger, Observation, Status
from .cloud import Offer, State, Vm, time_text
from .label import terms_in


@dataclass(frozen=True)
class Note:
    """What the journal knows about a VM beyond its purchase. These names are stored."""

    handed_over: bool = False
    protected: bool = False
    expires_at: float | None = None
    # Written before we ask for termination: when, and the attempt's status once the provider confirms.
    ending_at: float | None = None
    ending: str | None = None


@dataclass(frozen=True)
class VmWorld:
    ledger: Ledger
    vms: Mapping[str, Vm] = field(default_factory=dict)
    notes: Mapping[str, Note] = field(default_factory=dict)
    can_rename: bool = False
    needs_location: bool = False
    offers: tuple[Offer, ...] = ()
    # Where a request may go to several providers: each one's account, and why any gave no answer.
    accounts: Mapping[str, str] = field(default_factory=dict)
    unanswered: Mapping[str, str] = field(default_factory=dict)
    # Ids whose SSH port has just answered.
    answering: frozenset[str] = frozenset()
    # Ids whose termination the provider accepted in this run.
    dismissed: frozenset[str] = frozenset()
    # When this run began, and whether its deadline has passed.
    began_at: float = 0.0
    out_of_time: bool = False
    # Why this run gave up on its VM, if it has.
    failure: str | None = None

    @classmethod
    def unrecorded(cls) -> VmWorld:
        """Make an empty world, for describing a VM that belongs to no record."""
        return cls(Ledger("", 0.0, 0.0))

    @property
    def billing(self) -> list[Vm]:
        """List our VMs that may bill, oldest first."""
        return [self.vms[seen.id] for seen in self.ledger.billing()]

    def is_leaving(self, vm: Vm) -> bool:
        return vm.state is State.TERMINATING or vm.id in self.dismissed

    def request(self, vm: Vm) -> Json | None:
        """Return the request in this journal that made the VM, if any. One request can make two VMs."""
        token = self.token(vm)
        return next((each.request for each in self.ledger.recorded if each.token == token and each.request), None)

    def token(self, vm: Vm) -> str:
        known: list[Observation | Attempt] = [*self.ledger.observations, *self.ledger.recorded]
        return next((each.token for each in known if each.id == vm.id), "")

    def is_known(self, vm: Vm) -> bool:
        return vm.id in self.notes or self.request(vm) is not None

    def knows_terms(self, vm: Vm) -> bool:
        return self.is_known(vm) or (self.can_rename and terms_in(vm.label) is not None)

    def note(self, vm: Vm) -> Note:
        """Join what the journal says of a VM with the terms in its name, which every operator sees."""
        recorded, terms = self._recorded_note(vm), terms_in(vm.label)
        if terms is None or (self.is_known(vm) and not self.can_rename):
            return recorded
        # A name that cannot be changed does not show a protection that was added later.
        protected = terms.protected or not self.can_rename
        return replace(recorded, protected=protected, expires_at=expiry_of(vm, terms.lifetime))

    def _recorded_note(self, vm: Vm) -> Note:
        if vm.id in self.notes:
            return self.notes[vm.id]
        request = self.request(vm)
        if request is None:
            # Nobody knows what a VM that we only found has been used for.
            return Note(handed_over=True, protected=True)
        return Note(protected=bool(request.get("protected")), expires_at=expiry_of(vm, request.get("lifetime")))

    def is_unused(self, vm: Vm) -> bool:
        """Say whether this journal has never handed the VM over. An operator with another journal may have."""
        return not self.note(vm).handed_over

    def must_be_asked(self, vm: Vm) -> bool:
        """Say whether work may be on the VM. Once booted, the name's main VM may have some, whatever we recorded."""
        return not self.is_unused(vm) or (vm is self._principal and vm.state in (State.READY, State.STOPPED))

    @property
    def _principal(self) -> Vm | None:
        return min(self.billing, key=self.is_unused, default=None)

    @property
    def finished(self) -> list[str]:
        """List the ids of the VMs that have gone, or are going, with their lifetime over."""
        gone = [each.id for each in self.ledger.attempts() if each.id and each.status is Status.LOST]
        going = [vm.id for vm in self.billing if self.is_leaving(vm)]
        return [vm_id for vm_id in (*gone, *going) if self._ran_its_time(vm_id, is_gone=vm_id in gone)]

    @property
    def has_ended(self) -> bool:
        """Say whether the rental ended as declared, and nothing has been asked for since."""
        finished = self.finished
        return bool(finished) and all(each.id in finished for each in self.ledger.attempts() if each.open)

    def _ran_its_time(self, vm_id: str, is_gone: bool) -> bool:
        note = self.note(self.vms[vm_id]) if vm_id in self.vms else self.notes.get(vm_id, Note())
        is_over = note.expires_at is not None and note.expires_at <= self.ledger.now
        return note.ending == Status.LOST.value or (is_over and (is_gone or note.ending is None))

    def is_expired(self, vm: Vm) -> bool:
        expires_at = self.note(vm).expires_at
        return expires_at is not None and expires_at <= self.ledger.now

    def closed_attempts(self) -> tuple[Attempt, ...]:
        """Return the recorded attempts, closing each whose termination we asked for and the provider confirmed."""

        def closed(attempt: Attempt) -> Attempt:
            vm, note = self.vms.get(attempt.id or ""), self.notes.get(attempt.id or "")
            if attempt.open and note and note.ending and vm and vm.state is State.TERMINATED:
                return replace(attempt, status=Status(note.ending))
            return attempt

        return tuple(map(closed, self.ledger.recorded))

    def describe(self, vm: Vm, fleet: str, name: str, user: str) -> Json:
        note = self.note(vm)
        state = State.TERMINATING if self.is_leaving(vm) else vm.state
        if state is State.READY and not note.handed_over:
            state = State.PENDING
        return {
            "id": vm.id,
            "name": name,
            "fleet": fleet,
            "status": state.value,
            "provider_status": vm.status,
            "provider_name": vm.label,
            # Until it is handed over it may yet be removed as a twin, so nobody gets an address to put work on.
            "host": vm.host if note.handed_over and state is not State.TERMINATING else None,
            "address": vm.host if vm.state is State.READY and state is not State.TERMINATING else None,
            "port": vm.port,
            "user": vm.user or user,
            **vm.hardware.fields(),
            "created_at": time_text(vm.created),
            "expires_at": time_text(note.expires_at),
            "expired": self.is_expired(vm),
            "protected": note.protected,
            "handed_over": note.handed_over,
            "in_journal": self.is_known(vm),
        }


def expiry_of(vm: Vm, lifetime: float | None) -> float | None:
    return vm.created + lifetime if lifetime and vm.created else None
