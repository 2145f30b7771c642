"""Observes one name's VMs on any `Cloud`, and carries out their steps."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import replace

from .._core.deadline import Deadline
from .._core.errors import FleetError
from .._core.runner import Reconciler
from .._core.steps import Plan, Step
from .._core.values import Json
from .._journal.acquire import Acquirer
from .._journal.acquire_plan import Create, Record
from .._journal.ledger import Attempt, Status
from .._journal.records import Journal
from .._journal.send import Refused
from . import market
from .cloud import PLACED, Cloud, Hardware, State, Vm, time_text
from .label import Terms, is_marked, label_for
from .offer_book import FRESH_SECONDS, OfferBook
from .plan import Annotate, Fail, Power, Rename, awaits_ssh, current_vm, plan_vm
from .records import VmRecord
from .retire_plan import Terminate
from .spec import VmSpec
from .ssh_port import ssh_answers
from .world import VmWorld

# We give up on a VM just before the deadline would end the run, and then take this long to terminate it.
LAST_MOMENT_SECONDS = 0.25
CLEAN_UP_SECONDS = 120.0


class VmReconciler(Reconciler[VmWorld]):
    """The reconciler of one name's VMs. It is also the `Seller` for its own acquirer."""

    sees_work = False
    makes_hosts = True

    def __init__(
        self, spec: VmSpec, cloud: Cloud, journal: Journal, deadline: Deadline, other_kinds: Iterable[str] = (PLACED,)
    ) -> None:
        self._spec = spec
        self._deadline = deadline
        self._cloud = cloud
        self._record = VmRecord(self._cloud, journal, spec.mark, deadline)
        self.records = [self._record.entry]
        self._account = self._cloud.account()
        self.account = self._account if cloud.provider == PLACED else f"account {self._account}"
        self._acquirer = Acquirer(self, self._record.entry, self._account, spec.settle_timeout)
        # A short wait for stock must get to ask more than once.
        fresh_seconds = min(FRESH_SECONDS, deadline.seconds / 10) if spec.waits_for_stock else FRESH_SECONDS
        self._book = OfferBook(lambda: cloud.offers(spec.is_about), fresh_seconds)
        self._other_kinds, self._sends_again = tuple(other_kinds), False
        self._dismissed: dict[str, Vm] = {}
        # The provider's last word on each VM that we found to have ended without us.
        self._lost: dict[str, str] = {}
        # The tokens of the requests that had no clear answer at some time.
        self._doubted: set[str] = set()
        self._world = VmWorld.unrecorded()
        self._tried_when_seen: list[Attempt] = []
        self._failure: str | None = None
        self._began_at, self._out_of_time = time.time(), False

    def observe(self) -> VmWorld:
        spec, world = self._spec, self._look()
        current = current_vm(spec, world)
        if spec.state == "present" and (current is None or current.state is State.STOPPED) and not self._book.is_fresh:
            if spec.waits_for_stock and self._book.offers and not self._has_something_to_try():
                self._acquirer.tried = {token: each for token, each in self._acquirer.tried.items() if each.open}
            self._book.refresh()
            # Another run may have just taken the last of the stock, for this very name.
            current = current_vm(spec, world := self._look())
        # Giving up is final: the termination may be under way by the time the port answers.
        if current and awaits_ssh(spec, world) and not self._out_of_time:
            if current.state is State.READY and current.host and ssh_answers(current.host, current.port):
                world = replace(world, answering=frozenset([current.id]))
            elif self._deadline.remaining < LAST_MOMENT_SECONDS:
                self._out_of_time = True
                self._deadline.seconds += CLEAN_UP_SECONDS
        accounts = {each.partition(":")[0]: each for each in self._cloud.other_accounts()}
        offers = tuple(each for each in self._book.offers if each.hardware.provider in ("", *accounts))
        world = replace(world, offers=offers, accounts=accounts, unanswered=self._cloud.unanswered())
        self._world = replace(world, began_at=self._began_at, out_of_time=self._out_of_time)
        self._tried_when_seen = list(self._acquirer.tried.values())
        return self._world

    def plan(self, world: VmWorld) -> Plan:
        return plan_vm(self._spec, world)

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, (Record, Create)):
            self._sends_again = isinstance(change, Create) and change.again is not None
            self._acquirer.apply(change)
        elif isinstance(change, Annotate):
            self._record.save_note(change.id, change.note)
        elif isinstance(change, Terminate):
            self._terminate(change)
        elif isinstance(change, Rename):
            self._record.entry.renew()
            self._cloud.rename(change.id, change.label)
        elif isinstance(change, Power):
            self._record.entry.renew()
            self._cloud.set_power(change.id, change.running)
        elif isinstance(change, Fail):
            raise FleetError(change.message)

    def result(self, world: VmWorld) -> Json:
        spec = self._spec
        attempts = self._attempts(world)
        unseen = [each.id for each in attempts if each.open and each.id and each.id not in world.vms]
        vm = current_vm(spec, world) or next(iter(world.billing), None)
        described = world.describe(vm, spec.mark.fleet, spec.name, self._cloud.user) if vm else None
        if unseen and not current_vm(spec, world):
            described = world.describe(
                Vm(unseen[0], State.PENDING, "not shown"), spec.mark.fleet, spec.name, self._cloud.user
            )
        billing = [each.id for each in world.billing] + unseen
        terminated = [each for each in self._dismissed.values() if each.id not in billing]
        unanswered = [
            f"A request for {spec.target} (token {each.token}) got no clear answer, and may be billing. "
            "The next run looks for its VM before it asks again."
            for each in attempts
            if each.status is Status.SENT
        ]
        unanswered += [
            f"A request for {spec.target} ({Hardware.of_request(each.request or {})}, token {each.token}) got no clear "
            "answer and no VM showed, so it was given up. If one shows later, it bills until the next run ends it."
            for each in attempts
            if each.token in self._doubted and each.status in (Status.REFUSED, Status.ABANDONED)
        ]
        left_out = [f"{provider} gave no answer, and was left out. {why}" for provider, why in world.unanswered.items()]
        return {
            "vm": described,
            "ended": world.has_ended,
            "billing": billing,
            "terminated": [each.id for each in terminated],
            "volumes": [volume for each in terminated for volume in each.volumes],
            "candidates": self._candidates(world),
            "warnings": unanswered + left_out + (self._warnings(world, vm) if spec.state != "absent" else []),
        }

    def saving(self, step: Step, world: VmWorld) -> float | None:
        change = step.change
        if not isinstance(change, (Terminate, Power)) or step.action == "start":
            return 0.0
        vm = world.vms[change.id]
        if vm.state is State.STOPPED:
            return 0.0
        return market.cost_of(
            self._spec, self._cloud.prices(lambda each: each.is_a(vm.hardware.hardware_profile)), vm.hardware
        )

    def lock(self) -> bool:
        self._record.entry.lock()
        return True

    def unlock(self) -> None:
        self._record.entry.unlock()

    def create(self, request: Json, token: str) -> str:
        terms = Terms(bool(request.get("protected")), math.ceil(request.get("lifetime") or 0))
        hardware, public_key = Hardware.of_request(request), self._spec.public_key or ""
        try:
            if proof := self._cloud.proof_of_account(hardware, public_key):
                self._record.save_proof(request.get("account", self._account), proof)
            return self._cloud.create(label_for(self._spec.mark, token, terms), hardware, public_key)
        except Refused as refusal:
            self._book.rule_out(hardware, refusal)
            # Another provider may do better, unless an earlier send of this request is still unsettled.
            refusal.try_next |= bool(hardware.provider) and not self._sends_again
            raise

    def release(self, resource_id: str) -> None:
        self._cloud.terminate(resource_id)

    def _look(self) -> VmWorld:
        spec = self._spec
        listing = self._cloud.listing()
        world = self._record.observe(self._account, listing, spec.settle_timeout, self._acquirer.tried, spec.id)
        if not any(each.open for each in world.ledger.recorded):
            self._record.refuse_other_records(self._other_kinds)
        self._other_kinds = ()
        self._doubted |= {each.token for each in world.ledger.attempts() if each.status is Status.SENT}
        was_open = {each.id for each in world.closed_attempts() if each.open}
        ended = {each.id for each in world.ledger.attempts() if not each.open} & was_open
        self._lost |= {vm.id: vm.status for vm in world.vms.values() if vm.id in ended}
        return replace(world, dismissed=frozenset(self._dismissed), failure=self._failure)

    def _has_something_to_try(self) -> bool:
        spent = [each.request for each in self._acquirer.tried.values()]
        return any(request not in spent for request in market.requests(self._spec, self._world))

    def _terminate(self, change: Terminate) -> None:
        """Note that we mean the VM to go, and terminate it. The attempt stays open until the provider confirms."""
        vm = self._world.vms[change.id]
        self._record.save_note(vm.id, replace(self._world.note(vm), ending_at=time.time(), ending=change.outcome.value))
        self.release(vm.id)
        self._dismissed[vm.id] = vm
        self._failure = change.failure

    def _attempts(self, world: VmWorld) -> list[Attempt]:
        """List the recorded attempts and those made since the last observation, so that a failure reports their ids."""
        newer = {token: each for token, each in self._acquirer.tried.items() if each not in self._tried_when_seen}
        return [*(each for each in world.ledger.attempts() if each.token not in newer), *newer.values()]

    def _candidates(self, world: VmWorld) -> list[Json]:
        tokens = self._acquirer.tried
        tried = {Hardware.of_request(a.request): a for a in self._attempts(world) if a.token in tokens and a.request}
        outcomes = {Status.SENT: "uncertain", Status.HELD: "created"}
        entries = []
        for candidate in market.candidates(self._spec, world.offers) if world.offers else ():
            attempt = tried.get(candidate.hardware)
            outcome = outcomes.get(attempt.status, attempt.status.value) if attempt else candidate.obstacle
            details = {"hourly_cost": candidate.hourly_cost, "outcome": outcome or "available"}
            if self._spec.gpus and outcome not in (None, "created"):
                said = attempt and not candidate.detail and (attempt.error or self._lost.get(attempt.id or ""))
                details["reason"] = (
                    f"{outcome} ({said})" if said else outcome if attempt and not candidate.detail else candidate.reason
                )
            entries.append(candidate.hardware.fields() | details | {"id": attempt and attempt.id})
        return entries

    def _warnings(self, world: VmWorld, vm: Vm | None) -> list[str]:
        spec = self._spec
        warnings = [
            f"{spec.target} ({vm_id}) is gone, and not by our doing: the provider says '{status}'."
            for vm_id, status in sorted(self._lost.items())
            if vm_id not in world.finished
        ]
        if vm and world.is_expired(vm):
            warnings.append(f"{spec.target} expired at {time_text(world.note(vm).expires_at)}, so reap will end it.")
        if vm and world.request(vm) and not (world.can_rename or is_marked(vm.label, spec.mark)):
            warnings.append(
                f"{spec.target} is named '{vm.label}' at the provider, so only the journal knows that it is ours."
            )
        return warnings
