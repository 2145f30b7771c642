"""The rules of a VM's life. Pure, and the same for every provider."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._core.errors import FleetError, some
from .._core.steps import BILLABLE, DISRUPTIVE, Choice, Consent, Plan, Step, Wait, steps_in
from .._core.values import Json
from .._journal.acquire_plan import Create, NoCapacity, Record, consent_to_rebuy, plan_accounting, plan_holding, priced
from .._journal.ledger import Status
from . import market
from .cloud import Hardware, State, Vm, time_text
from .label import Label, Terms, is_marked, label_for
from .retire_plan import (
    Terminate,
    confirmations,
    is_protected,
    refuse_if_protected,
    refuse_to_wait_in_vain,
    step_on,
    target_of,
    termination,
    work_on,
)
from .spec import VmSpec
from .world import Note, VmWorld, expiry_of


@dataclass(frozen=True)
class Annotate:
    id: str
    note: Note


@dataclass(frozen=True)
class Rename:
    id: str
    label: str


@dataclass(frozen=True)
class Power:
    id: str
    running: bool


@dataclass(frozen=True)
class Fail:
    message: str


def plan_vm(spec: VmSpec, world: VmWorld) -> Plan:
    closed = world.closed_attempts()
    plan: Plan = [] if closed == world.ledger.recorded else [_quiet(spec, Record(closed))]
    world = replace(world, ledger=replace(world.ledger, recorded=closed))
    if world.failure:
        return [*plan, *confirmations(spec, world), _quiet(spec, Fail(world.failure))]
    if spec.id and (adoption := _adoption_by_id(spec, world)):
        plan += adoption
        world = replace(world, notes={**world.notes, spec.id: _declared_note(spec, world.vms[spec.id], Note(True))})
    plan += (_absent if spec.state == "absent" else _present)(spec, world)
    refuse_to_wait_in_vain(spec, plan)
    return plan


def current_vm(spec: VmSpec, world: VmWorld) -> Vm | None:
    """Choose the VM to keep. Of twins the oldest wins, so that runs with different journals agree."""
    fitting = [vm for vm in world.billing if not world.is_leaving(vm) and not spec.outdates(vm)]
    # An older twin that shows up late must not unseat the VM that people already work on.
    if any(vm.id in world.notes and not world.is_unused(vm) for vm in fitting):
        fitting = [vm for vm in fitting if not world.is_unused(vm)]
    return next(iter(fitting), None)


def awaits_ssh(spec: VmSpec, world: VmWorld) -> bool:
    """Say whether to wait for SSH. A successor must be ready before the old VM goes, even without `wait`."""
    return spec.state == "present" and (spec.wait or (spec.replace_phase != "create" and bool(_outdated(spec, world))))


def _stops_short(spec: VmSpec, world: VmWorld) -> bool:
    return spec.replace_phase == "create" and bool(_outdated(spec, world))


def _require_ready_successor(spec: VmSpec, world: VmWorld, current: Vm | None) -> None:
    """Fail if the successor is not ready. During a wait, work that the evidence misses could start on the old VM."""
    outdated = _outdated(spec, world)
    if spec.replace_phase != "terminate" or spec.state != "present" or not outdated:
        return
    if current.id not in world.answering if current else spec.create_before_destroy:
        raise FleetError(
            f"{target_of(spec, outdated[0])} stays, because it has no successor that is ready. "
            "Run the replacement again from its start."
        )


def _outdated(spec: VmSpec, world: VmWorld) -> list[Vm]:
    return [vm for vm in world.billing if not world.is_leaving(vm) and spec.outdates(vm)]


def _quiet(spec: VmSpec, change: object) -> Step:
    return Step("record", spec.target, "the journal is behind", change, quiet=True)


def _absent(spec: VmSpec, world: VmWorld) -> Plan:
    # Declaring the VM absent drops its tombstone, unless the VM was ended because its lifetime was over.
    plan = plan_accounting(world.ledger, spec.target, forget=_ids(world) - set(world.finished))
    if any(isinstance(stage, Wait) for stage in plan):
        # What may be billing is accounted for even if the task does not otherwise wait.
        plan.append(_quiet(spec, Record(world.ledger.recorded)))
    for vm in (vm for vm in world.billing if not world.is_leaving(vm)):
        refuse_if_protected(spec, world, vm)
        expires_at = _declared_note(spec, vm, world.note(vm)).expires_at
        expired = expires_at is not None and expires_at <= world.ledger.now
        reason = f"it expired at {time_text(expires_at)}" if expired else "it is declared absent"
        plan += termination(spec, world, vm, Terminate(vm.id, Status.LOST if expired else Status.RELEASED), reason)
    return plan + confirmations(spec, world)


def _present(spec: VmSpec, world: VmWorld) -> Plan:
    if world.has_ended and not (spec.allow_replace and spec.state == "present"):
        return plan_accounting(world.ledger, spec.target) + confirmations(spec, world)
    current = current_vm(spec, world)
    others = frozenset(vm.id for vm in world.billing if vm is not current)
    world = replace(world, ledger=replace(world.ledger, outdated=others))
    outdated = _outdated(spec, world)
    if spec.state == "stopped" and not current:
        plan_accounting(world.ledger, spec.target)  # The wrong account is the better explanation.
        raise FleetError(f"There is no {spec.target} with this hardware to stop. Run with state: present first.")
    replacing = [stage for vm in outdated for stage in _replacement(spec, world, vm)]
    _require_ready_successor(spec, world, current)
    if current:
        # The ledger's own wait for a pending VM would hold back what must happen meanwhile.
        books = [stage for stage in plan_holding(world.ledger, spec.target, (), str) if not _awaits(stage, current)]
        keeping = _twins(spec, world, current) + _keeping(spec, world, current)
        if any(isinstance(s.change, Terminate) and s.change.outcome is Status.FAILED for s in steps_in(keeping)):
            # The successor has failed. The old VM stays, and its guards must not hold up the clean-up.
            return books + keeping
        return books + keeping + ([] if _stops_short(spec, world) else replacing) + confirmations(spec, world)

    buying = _buying(spec, world)
    if _stops_short(spec, world):
        return _with_consents_of(replacing, buying) if spec.create_before_destroy else []
    if spec.create_before_destroy and outdated:
        return buying + replacing
    if spec.waits_for_stock and outdated and not all(each.is_stock_known for each in world.offers):
        raise FleetError(
            f"wait_for_stock cannot keep {target_of(spec, outdated[0])} until there is stock, since a provider "
            "publishes none. Set create_before_destroy."
        )
    books = [stage for stage in buying if not (isinstance(stage, Step) and not stage.quiet)]
    creation = [step for step in steps_in(buying) if not step.quiet]
    return [*books, *replacing, *confirmations(spec, world), *creation]


def _with_consents_of(replacing: Plan, buying: Plan) -> Plan:
    """Add the replacement's consents to the purchase, so that a successor is bought only if the old VM may go."""
    consents = tuple(consent for step in steps_in(replacing) for consent in step.consents)
    return [
        replace(stage, consents=stage.consents + consents) if isinstance(stage, Step) and not stage.quiet else stage
        for stage in buying
    ]


def _awaits(stage: object, vm: Vm) -> bool:
    return isinstance(stage, Wait) and stage.resource_id == vm.id


def _buying(spec: VmSpec, world: VmWorld) -> Plan:
    ledger = world.ledger
    if ledger.held_id():
        return plan_holding(ledger, spec.target, (), str)
    books = plan_accounting(ledger, spec.target)
    requests = market.requests(spec, world)
    # What may be billing is dealt with first. A journal that is merely behind must not hide the refusal.
    only_behind = all(isinstance(stage, Step) and isinstance(stage.change, Record) for stage in books)
    if not requests and books and (ledger.tried or not only_behind):
        return books
    try:
        if not requests:
            raise market.nothing_to_ask_for(spec, world)
        plan = plan_holding(ledger, spec.target, requests, lambda request: str(Hardware.of_request(request)))
    except NoCapacity:
        if spec.waits_for_stock and (awaited := market.awaitable(spec, world)):
            return _awaiting_stock(spec, world, awaited)
        if spec.gpus or not requests:
            raise market.nothing_to_ask_for(spec, world) from None
        raise
    return [
        _purchase(spec, world, stage) if isinstance(stage, Step) and isinstance(stage.change, Create) else stage
        for stage in plan
    ]


def _purchase(spec: VmSpec, world: VmWorld, step: Step) -> Step:
    step = priced(step, lambda request: market.cost_of(spec, world.offers, Hardware.of_request(request)))
    reason = step.reason
    if spec.gpus and spec.lifetime and step.hourly_cost:
        hours = spec.lifetime / 3600
        reason += f". That is {step.hourly_cost * hours:,.2f} USD for its {hours:.4g} h, and disks may cost extra"
    chosen = Hardware.of_request(step.choices[0].request)
    if end := next((each.ends_at for each in world.offers if each.hardware == chosen), None):
        step = replace(
            step, warning=f"{chosen.reservation} ends at {time_text(end)}. The VM then ends too, or bills in full."
        )
    return replace(step, reason=reason, consents=step.consents or _tombstone_to_be(world))


def _awaiting_stock(spec: VmSpec, world: VmWorld, awaited: list[market.Candidate]) -> Plan:
    choices = tuple(Choice(str(each.hardware), market.request_for(spec, world, each.hardware)) for each in awaited)
    lost = (consent_to_rebuy(each.id) for each in world.ledger.attempts() if each.status is Status.LOST)
    reason = f"{choices[0].name}, or a fallback, once one is in stock"
    step = Step("create", spec.target, reason, None, (BILLABLE,), consents=tuple(lost), deferred=True, choices=choices)
    return [Wait(f"stock of {some(each.name for each in choices)}"), _purchase(spec, world, step)]


def _tombstone_to_be(world: VmWorld) -> tuple[Consent, ...]:
    """Return the consent that a purchase will need once a VM that is terminating has gone."""
    held = {attempt.id for attempt in world.ledger.attempts() if attempt.status is Status.HELD}
    leaving = (vm for vm in world.billing if world.is_leaving(vm) and vm.id in held)
    return tuple(consent_to_rebuy(vm.id) for vm in leaving if world.note(vm).ending in (None, Status.LOST.value))


def _ids(world: VmWorld) -> set[str]:
    return {attempt.id for attempt in world.ledger.recorded if attempt.id}


def _replacement(spec: VmSpec, world: VmWorld, vm: Vm) -> Plan:
    refuse_if_protected(spec, world, vm)
    reason = f"it is {vm.hardware}, which differs in {' and '.join(spec.differences(vm.hardware))}"
    reason = "it is faulty" if vm.id == spec.faulty_id else reason
    consent = Consent("allow_replace", f"{vm.id} has to be replaced, which erases its local disk: {reason}.")
    return termination(spec, world, vm, Terminate(vm.id, Status.RELEASED), reason, consent)


def _adoption_by_id(spec: VmSpec, world: VmWorld) -> Plan:
    vm = world.vms.get(spec.id or "")
    if spec.id in _ids(world) or (vm and is_marked(vm.label, spec.mark) and vm in world.billing):
        return []
    plan_accounting(world.ledger, spec.target)  # The wrong account is the better explanation.
    if vm is None or vm.state is State.TERMINATED:
        if spec.state == "absent":
            return []
        raise FleetError(f"Cannot adopt {spec.id}: account {world.ledger.account} has no such live VM. Check the id.")
    if Label.parse(vm.label):
        raise FleetError(
            f"Cannot adopt {vm.id}: its name, {vm.label}, marks it as another fleet's or name's VM. "
            "If it is yours, give the former name as moved_from or fleet_moved_from."
        )
    held = [each.id or f"token {each.token}" for each in world.ledger.attempts() if each.open and each.id != vm.id]
    if held:
        raise FleetError(f"Cannot adopt {vm.id}: {spec.target} exists already, as {some(held)}. Choose another name.")
    if differences := spec.differences(vm.hardware):
        raise FleetError(f"Cannot adopt {vm.id}: it is {vm.hardware}. Correct {' and '.join(differences)}.")
    if spec.lifetime and not vm.created:
        raise FleetError(f"Cannot adopt {vm.id} with expires_after: the provider does not say when it was made.")
    note = _declared_note(spec, vm, Note(handed_over=True))
    if world.notes.get(vm.id) == note:
        return []
    warning = None if world.can_rename else f"{vm.id} cannot be given our mark, so only the journal knows it is ours."
    change = Annotate(vm.id, note)
    return [step_on(spec, vm, "adopt", "its id was given", change, after=_terms(note), warning=warning)]


def _twins(spec: VmSpec, world: VmWorld, current: Vm) -> Plan:
    staying = [vm for vm in world.billing if not world.is_leaving(vm) and not spec.outdates(vm)]
    plan: Plan = []
    # Our own twins go first, or they would bill for as long as another run's twin remains.
    for twin in sorted((vm for vm in staying if vm is not current), key=lambda vm: not world.is_unused(vm)):
        if world.is_unused(twin):
            change = Terminate(twin.id, Status.RELEASED)
            plan += termination(spec, world, twin, change, f"it is an unused twin of {current.id}")
        elif world.ledger.settling(twin.created):
            plan.append(Wait(f"the run that made {twin.id}, a twin of {target_of(spec, current)}, to terminate it"))
        elif not steps_in(plan):
            raise FleetError(
                f"There is more than one {spec.target}, and each is billing: {some(vm.id for vm in staying)}. "
                "Terminate all but one at the provider, then run again."
            )
    return plan


def _keeping(spec: VmSpec, world: VmWorld, vm: Vm) -> Plan:
    target, known = target_of(spec, vm), world.note(vm)
    note = _declared_note(spec, vm, known)
    if vm.is_sold_out and world.is_unused(vm):
        return termination(spec, world, vm, Terminate(vm.id, Status.FAILED), "the provider found no machine for it")
    if vm.state is State.FAILED:
        return _giving_up(spec, world, vm, f"{target} has failed: the provider shows it as '{vm.status}'.")
    plan: Plan = []
    if known.ending_at and world.ledger.settling(known.ending_at):
        plan.append(Wait(f"{target} to end or stay: an earlier run asked for its termination"))
    plan += _bookkeeping(spec, world, vm, note)
    if spec.state == "stopped":
        return plan + _stopping(spec, world, vm)
    if vm.state is State.STOPPED:
        return [*plan, _start(spec, world, vm)]
    if not awaits_ssh(spec, world):
        return plan
    if vm.id not in world.answering:
        awaited = f"SSH on {vm.host}:{vm.port}" if vm.state is State.READY else f"an address (it is '{vm.status}')"
        if world.out_of_time:
            return _giving_up(
                spec, world, vm, f"{target} was not ready within wait_timeout. It still lacked {awaited}."
            )
        plan.append(Wait(f"{target} to have {awaited}"))
    # While the old VM may yet stay, its successor stays unused, and so can be removed without a check for work.
    if not note.handed_over and not _stops_short(spec, world):
        plan.append(_quiet(spec, Annotate(vm.id, replace(note, handed_over=True))))
    return plan


def _bookkeeping(spec: VmSpec, world: VmWorld, vm: Vm, note: Note) -> Plan:
    """Bring the journal up to date and, where the provider can rename a VM, the mark and terms in its name."""
    known = world.note(vm)
    lifetime = max(1, round(note.expires_at - vm.created)) if note.expires_at else 0
    label = label_for(spec.mark, world.token(vm), Terms(note.protected, lifetime))
    annotate, rename = Annotate(vm.id, note), Rename(vm.id, label)
    plan: Plan = []
    if not world.is_known(vm):
        plan.append(step_on(spec, vm, "adopt", "it has our mark", annotate, after=_terms(note)))
    if _terms(note) != _terms(known) and world.knows_terms(vm):
        change = rename if world.can_rename else annotate
        return [
            *plan,
            step_on(spec, vm, "update", "its terms differ", change, before=_terms(known), after=_terms(note)),
        ]
    if world.is_known(vm) and world.notes.get(vm.id) != note:
        plan.append(_quiet(spec, annotate))
    if world.can_rename and vm.label != label:
        reason = f"its name at the provider, '{vm.label}', lacks our mark or its terms"
        plan.append(step_on(spec, vm, "rename", reason, rename, before=vm.label, after=label))
    return plan


def _declared_note(spec: VmSpec, vm: Vm, known: Note) -> Note:
    expires_at = known.expires_at if spec.lifetime is None else expiry_of(vm, spec.lifetime)
    return Note(known.handed_over, known.protected if spec.protected is None else spec.protected, expires_at)


def _terms(note: Note) -> Json:
    return {"protected": note.protected, "expires_at": time_text(note.expires_at)}


def _giving_up(spec: VmSpec, world: VmWorld, vm: Vm, cause: str) -> Plan:
    # Another operator may be able to reach it, and has had the time to put work on it.
    is_established = vm.state is State.READY and world.began_at - vm.created > spec.settle_timeout
    if spec.keep_failed or is_established or is_protected(spec, world, vm) or not world.is_unused(vm):
        raise FleetError(f"{cause} It is kept, and may be billing. Look at it, or terminate it with state: absent.")
    failure = f"{cause} It was terminated. Run again, with on_failure: keep if you want to look at the next one."
    change = Terminate(vm.id, Status.FAILED, failure)
    return termination(spec, world, vm, change, "it never became ready, so the task fails")


def _stopping(spec: VmSpec, world: VmWorld, vm: Vm) -> Plan:
    if vm.state is State.STOPPED:
        return []
    target = target_of(spec, vm)
    plan: Plan = [Wait(f"{target} to leave the state '{vm.status}'")] if vm.state is State.PENDING else []
    change, work = Power(vm.id, running=False), work_on(spec, world, vm)
    reason = "it is declared stopped"
    return [
        *plan,
        step_on(spec, vm, "stop", reason, change, (DISRUPTIVE,), before="running", after="stopped", busy=work),
    ]


def _start(spec: VmSpec, world: VmWorld, vm: Vm) -> Step:
    target, cost = target_of(spec, vm), market.cost_of(spec, world.offers, vm.hardware)
    if obstacle := market.over_ceiling(spec, cost):
        raise FleetError(f"Refusing to start {target}: {obstacle.replace('_', ' ')}. {market.ADVICE[obstacle]}.")
    return step_on(
        spec, vm, "start", "it is stopped", Power(vm.id, running=True), (BILLABLE,), cost, "stopped", "running"
    )
