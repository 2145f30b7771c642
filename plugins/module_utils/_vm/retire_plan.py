"""The guards on ending or stopping a VM. Pure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .._core.errors import FleetError, some
from .._core.policy import work_at_risk
from .._core.steps import DESTRUCTIVE, Consent, Plan, Step, Wait, steps_in, with_id
from .._journal.ledger import Status
from .cloud import Vm
from .spec import VmSpec
from .world import VmWorld

EVIDENCE_SECONDS = 300.0
# Evidence may come from a machine whose clock is a little ahead.
CLOCK_SKEW_SECONDS = 30.0


@dataclass(frozen=True)
class Terminate:
    id: str
    outcome: Status
    # If set, the task fails with this once the VM is gone.
    failure: str | None = None


def target_of(spec: VmSpec, vm: Vm) -> str:
    return with_id(spec.target, vm.id)


def step_on(spec: VmSpec, vm: Vm, action: str, *details: Any, **more: Any) -> Step:
    """Make a step on an existing VM."""
    return replace(Step(action, spec.target, *details, **more), resource_id=vm.id)


def is_protected(spec: VmSpec, world: VmWorld, vm: Vm) -> bool:
    return world.note(vm).protected if spec.protected is None else spec.protected


def work_on(spec: VmSpec, world: VmWorld, vm: Vm) -> tuple[str, ...]:
    """Describe what runs on the VM, or why nobody can tell."""
    evidence = spec.evidence
    if evidence and evidence.id == vm.id and evidence.work:
        return evidence.work
    if not world.must_be_asked(vm):
        return ()
    if evidence is None or evidence.id != vm.id:
        return (f"there is no evidence that {vm.id} is idle (the gpu_vm role collects it)",)
    if not -CLOCK_SKEW_SECONDS <= world.ledger.now - evidence.checked_at <= EVIDENCE_SECONDS:
        return (f"the evidence that {vm.id} is idle is not from the last {EVIDENCE_SECONDS:g} s",)
    return ()


def refuse_if_protected(spec: VmSpec, world: VmWorld, vm: Vm) -> None:
    if is_protected(spec, world, vm):
        why = "" if world.knows_terms(vm) else ", because the journal does not know it"
        raise FleetError(
            f"Refusing to terminate {target_of(spec, vm)}: it is protected{why}. Set protected to false to lift that."
        )


def refuse_to_wait_in_vain(spec: VmSpec, plan: Plan) -> None:
    if spec.waits_for_work and (work := work_at_risk(steps_in(plan))):
        raise FleetError(
            f"Work may be running on {spec.target}: {some(work)}. This module never logs in, so it cannot see work "
            "end. Use the gpu_vm role, which can wait, or run again with fresh evidence."
        )


def termination(spec: VmSpec, world: VmWorld, vm: Vm, change: Terminate, reason: str, *consents: Consent) -> Plan:
    warning = f"The volumes of {vm.id} outlive it and go on billing: {some(vm.volumes)}." if vm.volumes else None
    step = step_on(
        spec,
        vm,
        "terminate",
        reason,
        change,
        (DESTRUCTIVE,),
        before=vm.hardware.fields(),
        consents=consents,
        busy=() if change.outcome is Status.FAILED else work_on(spec, world, vm),
        warning=warning,
        # A twin, or a VM that never became ready.
        incidental=spec.state == "present" and not consents and world.is_unused(vm),
    )
    return [step]


def confirmations(spec: VmSpec, world: VmWorld) -> Plan:
    leaving = filter(world.is_leaving, world.billing)
    return [Wait(f"the provider to confirm that {target_of(spec, vm)} is terminated") for vm in leaving]
