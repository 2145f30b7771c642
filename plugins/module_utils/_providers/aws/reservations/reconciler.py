"""Observes one reservation in EC2 and in the journal, and carries out its steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, ServiceError
from ...._core.marks import TAG_PREFIX, Mark
from ...._core.runner import Reconciler
from ...._core.steps import Plan, Step
from ...._core.values import Json
from ...._journal.acquire_plan import Create, Record, Release
from ...._journal.ledger import Phase
from ...._journal.records import Journal
from ..client import NO_CAPACITY_CODE, Aws
from ..ec2 import Ec2
from .holding import QUOTA_CODES, RESERVATION, HeldReservation, advised, attempt_entry, journal_for, outcome_of
from .market import Market
from .plan import (
    Candidate,
    Modify,
    NextRound,
    ReservationWorld,
    Retag,
    describe,
    passed_over,
    plan_absent,
    plan_present,
    shape_of,
)
from .spec import ReservationSpec, mark_from


class ReservationReconciler(Reconciler[ReservationWorld]):
    """The reconciler for one reservation. `choices` gives an owner's default types and zones for a new one."""

    def __init__(
        self,
        spec: ReservationSpec,
        aws: Aws,
        journal: Journal,
        deadline: Deadline,
        present: bool = True,
        choices: Callable[[], tuple[Sequence[str], Sequence[str]]] | None = None,
    ) -> None:
        self.spec = spec
        self.present = present
        self.market = Market(aws, spec)
        self._choices = choices or (lambda: ((), ()))
        self._aws = aws
        self._ec2 = Ec2(aws)
        self._holding = HeldReservation(RESERVATION, spec, aws, journal, deadline)
        self.account, self.records = self._holding.account, [self._holding.entry]
        self._candidates: tuple[Candidate, ...] | None = None

    @classmethod
    def from_options(cls, options: Json, deadline: Deadline) -> ReservationReconciler:
        spec = ReservationSpec.from_options(mark_from(options), options)
        aws = Aws(options, deadline, options["validate_certs"])
        return cls(spec, aws, journal_for(options, spec.mark, aws, deadline), deadline, options["state"] == "present")

    def observe(self) -> ReservationWorld:
        spec = self.spec
        named = self._ec2.reservation(spec.id) if spec.id and self.present else None
        ours = named and not named.is_block and named.owner_id == self._aws.account()
        adopted = (
            [named] if named and ours and Mark.read(named.tags, TAG_PREFIX) in (None, *spec.mark.spellings) else []
        )
        ledger, found = self._holding.observe(adopted)
        live = [found[seen.id] for seen in ledger.billing() if seen.phase is Phase.LIVE and self.present]
        standing_by = spec.awaits_block or bool(named and named.is_block and named.state != "active")
        outdated = [
            each
            for each in (() if standing_by else live)
            if (each.id != spec.id if spec.id else not spec.allows(each.instance_type, each.availability_zone))
        ]
        ledger = replace(ledger, outdated=frozenset(each.id for each in outdated))
        if outdated:
            # A replacement keeps what the declaration leaves unsaid, and every ceiling must judge that.
            self.spec = spec = replace(spec, defaults=spec.defaults | shape_of(outdated[0]))

        if self.present and not (spec.id or standing_by or ledger.held_id()) and self._candidates is None:
            types, zones = self._choices()
            types = spec.instance_types or [each.instance_type for each in outdated] or types
            self._candidates = self.market.candidates(types, spec.zones or zones, spec.count)
        going = [
            seen.id for seen in ledger.billing() if seen.in_use and (seen.id in ledger.outdated or not self.present)
        ]
        held = found.get(ledger.held_id() or "")
        grows = held and self.present and spec.settings.get("instance_count", 0) > held.instance_count
        return ReservationWorld(
            ledger,
            found,
            candidates=self._candidates or (),
            occupants=tuple(instance for each in going for instance in self._ec2.occupants(each)),
            named=None if standing_by and live else named,
            standing_by=standing_by,
            hourly_price=self.market.price(held.instance_type) if held and grows else None,
        )

    def plan(self, world: ReservationWorld) -> Plan:
        return (plan_present if self.present else plan_absent)(self.spec, world)

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, (Record, Create, Release)):
            self._holding.acquirer.apply(change)
            return
        self._holding.entry.renew()
        if isinstance(change, NextRound):
            self._holding.acquirer.tried.clear()
        elif isinstance(change, Retag):
            self._ec2.retag(change.id, change.add, change.remove)
        elif isinstance(change, Modify):
            try:
                self._ec2.modify_reservation(change.id, change.settings)
            except ServiceError as error:
                if error.code != NO_CAPACITY_CODE and error.code not in QUOTA_CODES:
                    raise
                raise FleetError(f"The {step.target} cannot grow now, and is unchanged. {advised(error)}") from error

    def result(self, world: ReservationWorld) -> Json:
        held = world.held or next((world.reservations[seen.id] for seen in world.outdated), None)
        went_without = self.spec.when_no_capacity == "continue" and self._holding.tried() and not world.held_id
        shortage = (
            f"No candidate had capacity for {self.spec.target}, so it goes on {'as it was' if held else 'unreserved'}."
        )
        return {
            "reservation": describe(held) if held else None,
            "attempts": self._attempts(world),
            "warnings": [shortage] if went_without and self.present else [],
        }

    def saving(self, step: Step, world: ReservationWorld) -> float | None:
        change = step.change
        if not isinstance(change, (Release, Modify)):
            return 0.0
        held = world.reservations[change.id]
        staying = change.settings.get("instance_count", held.instance_count) if isinstance(change, Modify) else 0
        price = self.market.price(held.instance_type)
        return price and round(price * max(0, held.instance_count - staying), 4)

    def lock(self) -> bool:
        self._holding.entry.lock()
        return True

    def unlock(self) -> None:
        self._holding.entry.unlock()

    def _attempts(self, world: ReservationWorld) -> list[Json]:
        """List what this run asked EC2 for, and what it skipped on the way, in order."""
        tried, attempts = self._holding.tried(), []
        for candidate in world.candidates:
            place = (candidate.instance_type, candidate.availability_zone)
            if attempt := tried.pop(place, None):
                attempts.append(attempt_entry(*place, outcome_of(attempt, world.reservations), attempt))
                if attempt.open:
                    break
            elif reason := passed_over(self.spec, candidate):
                attempts.append(attempt_entry(*place, reason))
            elif not tried:
                break
        return attempts
