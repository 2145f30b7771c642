"""Finds which type and zone have capacity right now, by making a reservation and cancelling it."""

from __future__ import annotations

import time
from dataclasses import replace
from datetime import datetime, timezone

from ...._core.deadline import Deadline
from ...._core.marks import Mark
from ...._core.runner import Reconciler
from ...._core.steps import Plan, Step, Wait
from ...._core.values import Json, format_time, named
from ...._journal.acquire_plan import Create, NoCapacity, Record, Release, plan_holding, plan_release
from ...._journal.ledger import Status
from ...journals import open_journal
from ..client import Aws
from .holding import HeldReservation, attempt_entry, outcome_of
from .market import Market
from .plan import ReservationWorld, describe_request, passed_over, requests_for
from .spec import RESERVATION_OPTIONS, ReservationSpec

# EC2 ends a probe's reservation this long after the deadline, even if nobody ever runs again.
SPARE_SECONDS = 600

PROBE_OPTIONS: Json = {
    "instance_types": RESERVATION_OPTIONS["instance_types"] | {"required": True},
    "availability_zones": RESERVATION_OPTIONS["availability_zones"],
    "settle_timeout": RESERVATION_OPTIONS["settle_timeout"],
    "instance_count": {"type": "int", "default": 1},
    "first_only": {"type": "bool", "default": True},
}


def plan_probe(spec: ReservationSpec, world: ReservationWorld, first_only: bool) -> Plan:
    ledger = world.ledger
    # What is held goes first, whether this run made it or a killed one did.
    if clean_up := plan_release(ledger, spec.target, lambda _seen: {}):
        return clean_up
    requests = requests_for(spec, world)
    served = (each for each in ledger.recorded if each.status is Status.RELEASED and each.request in requests)
    if first_only and any(each.token in ledger.tried for each in served):
        return []
    try:
        plan = plan_holding(ledger, spec.target, requests, describe_request)
    except NoCapacity:
        return []
    return [*(replace(stage, deferred=True) for stage in plan if isinstance(stage, Step)), Wait("EC2's answer")]


class ProbeReconciler(Reconciler[ReservationWorld]):
    leaves_changes = False

    def __init__(self, options: Json, deadline: Deadline) -> None:
        end = format_time(datetime.fromtimestamp(time.time() + deadline.seconds + SPARE_SECONDS, timezone.utc))
        # One name for all of a fleet's probes, so that any later one clears up after a killed one.
        mark = Mark(named(options["fleet"], "fleet"), "", "capacity probe")
        self._spec = spec = ReservationSpec.from_options(mark, options | {"end_date": end}, default_match="targeted")
        self._first_only = options["first_only"]
        aws = Aws(options, deadline, options["validate_certs"])
        self._holding = HeldReservation(
            "ec2-capacity-probe", spec, aws, open_journal(options, deadline, session=aws), deadline
        )
        self._candidates = Market(aws, spec).candidates(spec.instance_types, spec.zones, spec.count)

    def observe(self) -> ReservationWorld:
        return ReservationWorld(*self._holding.observe(), self._candidates)

    def plan(self, world: ReservationWorld) -> Plan:
        return plan_probe(self._spec, world, self._first_only)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, (Record, Create, Release)):
            self._holding.acquirer.apply(step.change)

    def result(self, world: ReservationWorld) -> Json:
        # An earlier run's leftovers have another end date, and say nothing about now.
        end = self._spec.settings["end_date"]
        tried = {
            place: each for place, each in self._holding.tried().items() if (each.request or {})["end_date"] == end
        }
        attempts = []
        for candidate in world.candidates:
            place = (candidate.instance_type, candidate.availability_zone)
            if attempt := tried.get(place):
                served = attempt.status is Status.RELEASED
                attempts.append(attempt_entry(*place, "available" if served else outcome_of(attempt, {}), attempt))
            else:
                attempts.append(attempt_entry(*place, passed_over(self._spec, candidate) or "not_asked"))
        available = [
            {key: each[key] for key in ("instance_type", "availability_zone")}
            for each in attempts
            if each["outcome"] == "available"
        ]
        unknown = "Only a real request shows whether EC2 has capacity, and none was made, so 'available' is null."
        return {"available": available if tried else None, "attempts": attempts, "warnings": [] if tried else [unknown]}

    def lock(self) -> bool:
        self._holding.entry.lock()
        return True

    def abandon(self) -> None:
        for seen in self._holding.observe()[0].billing():
            self._holding.release(seen.id)

    def unlock(self) -> None:
        self._holding.entry.unlock()
