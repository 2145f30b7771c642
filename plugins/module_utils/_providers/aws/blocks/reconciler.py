"""Observes a Capacity Block, and sends each purchase exactly once."""

from __future__ import annotations

import uuid
from dataclasses import asdict, replace
from functools import cache

from ...._core.deadline import Deadline
from ...._core.errors import ServiceError
from ...._core.runner import Reconciler
from ...._core.steps import Plan, Step
from ...._core.values import Json
from ...._journal.acquire_plan import Create, Record, Release
from ...._journal.send import Refused, Sent, send_once
from ..client import Aws
from ..ec2 import Ec2
from ..reservations.holding import BLOCK, HeldReservation, is_definite, journal_for
from ..reservations.plan import Retag, describe
from .plan import BlockWorld, Extend, block_warnings, extension_is_open, missing_hours, plan_block
from .search import find_offerings
from .spec import BlockSpec, Search


class BlockReconciler(Reconciler[BlockWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = BlockSpec.from_options(options)
        aws = Aws(options, deadline, options["validate_certs"])
        self._ec2 = Ec2(aws)
        journal = journal_for(options, self._spec.reservation.mark, aws, deadline)
        self._holding = HeldReservation(BLOCK, self._spec.reservation, aws, journal, deadline)
        self.account = self._holding.account
        # An extension has no id and no tags, so it has a record of its own.
        self._extension_entry = self._holding.entry_for(f"{BLOCK}-extension")
        self.records = [self._holding.entry, self._extension_entry]
        self._extended = False
        # Each search gives new offering ids, and the plan must buy the one that it showed.
        self._block_offerings = cache(lambda: find_offerings(self._spec.search, self._ec2, deadline))
        self._extension_offerings = cache(self._ec2.extension_offerings)

    def observe(self) -> BlockWorld:
        world = BlockWorld(*self._holding.observe(), last_extend=self._last_extend())
        if not world.ledger.held_id() and (self._spec.allow_replace or not world.ended):
            return replace(world, offerings=self._block_offerings())
        block = world.held
        if not block or not (hours := missing_hours(self._spec, block, world.ledger.now)):
            return world
        world = replace(world, extensions=tuple(self._ec2.extensions(block.id)), extended_in_this_run=self._extended)
        if extension_is_open(world, block):
            return world
        return replace(world, offerings=tuple(self._extension_offerings(block.id, hours)))

    def plan(self, world: BlockWorld) -> Plan:
        return plan_block(self._spec, world)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, (Record, Create, Release)):
            self._holding.acquirer.apply(step.change)
        elif isinstance(step.change, Extend):
            self._extend(step.change)
        elif isinstance(step.change, Retag):
            self._ec2.retag(step.change.id, step.change.add, step.change.remove)

    def result(self, world: BlockWorld) -> Json:
        block = world.held or max(world.blocks.values(), key=lambda each: each.create_date, default=None)
        warnings = []
        if world.ended and not self._spec.allow_replace:
            warnings.append(f"{self._spec.target} has ended. To buy another, set allow_replace or give it a new name.")
        declared = (self._spec.search.instance_type, self._spec.search.instance_count)
        if world.held and (world.held.instance_type, world.held.instance_count) != declared:
            warnings.append(f"{self._spec.target} has another type or count, and a block cannot change. It stays.")
        warnings += block_warnings(self._spec, world)
        return {"block": describe(block) if block else None, "warnings": warnings}

    def lock(self) -> bool:
        self._holding.entry.lock()
        self._extension_entry.lock()
        return True

    def unlock(self) -> None:
        self._extension_entry.unlock()
        self._holding.entry.unlock()

    def _last_extend(self) -> Extend | None:
        stored = self._extension_entry.read().get("extension")
        try:
            return Extend(**stored) if stored else None
        except TypeError:
            raise self._extension_entry.damaged() from None

    def _extend(self, change: Extend) -> None:
        entry, intent = self._extension_entry, replace(change, token=uuid.uuid4().hex)

        def record(sent: Sent) -> None:
            entry.save({"extension": asdict(replace(intent, sent_at=sent.at))})

        def send() -> str:
            self._extended = True
            try:
                self._ec2.purchase_extension(change.block_id, change.offering_id)
            except ServiceError as error:
                raise (Refused(str(error), error.code) if is_definite(error) else error) from error
            return change.block_id

        try:
            send_once(entry, f"for an extension of {change.block_id}", send, record)
        except Refused:
            entry.save({})
            raise


def list_offerings(options: Json, deadline: Deadline) -> Json:
    search = Search.from_options(options)
    ec2 = Ec2(Aws(options, deadline, options["validate_certs"]))
    return {"offerings": [asdict(each) for each in find_offerings(search, ec2, deadline)]}
