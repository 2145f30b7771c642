"""Plans the steps that take nodes from a GKE pool. GKE itself would ignore jobs and disruption budgets. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...._core.errors import FleetError, some
from ...._core.steps import DESTRUCTIVE, DISRUPTIVE, Consent, Plan, Step, Wait, together
from ...._kube.nodes.retire_plan import Retirement, plan_drain
from .live import LivePool, machine_of
from .spec import FLEX_START, PoolSpec
from .world import DELETE, PAUSE, Failure, GkeWorld, Terminate, Write


def plan_removal(spec: PoolSpec, world: GkeWorld, pool: LivePool, reason: str) -> Plan:
    refuse_if_protected(spec, pool, DELETE)
    step = replace(deletion(pool, spec.target, reason), consents=adoption(spec, pool))
    return plan_retirement(world.retirement(pool), world, pool, "the pool is being removed", step)


def deletion(pool: LivePool, target: str, reason: str, failure: Failure | None = None) -> Step:
    write = Write(pool.name, DELETE, "DELETE", f"/{pool.name}", instance=pool.identity, failure=failure)
    impact = (DISRUPTIVE, DESTRUCTIVE) if pool.machines else (DESTRUCTIVE,)
    return Step(DELETE, target, reason, write, impact, before=pool.describe())


def plan_retirement(retirement: Retirement, world: GkeWorld, pool: LivePool, reason: str, last: Step) -> Plan:
    """Drain a whole pool and take the last step. The autoscaler would answer the drain with new nodes."""
    plan: Plan = []
    if pool.autoscaling.get("enabled") and pauses(pool, retirement):
        body = {"autoscaling": {"enabled": False}}
        write = Write(
            pool.name,
            PAUSE,
            "POST",
            f"/{pool.name}:setAutoscaling",
            body,
            pool.identity,
            paused=world.autoscaling(pool),
        )
        plan.append(Step(PAUSE, f"autoscaler of {pool.name}", reason, write, fence=True))
    return plan + retirement.plan(reason, last)


def pauses(pool: LivePool, retirement: Retirement) -> bool:
    """Say whether a drain turns the autoscaler off. Flex-start needs it, so there each new node is fenced in turn."""
    return bool(retirement.nodes) and pool.capacity_type != FLEX_START


def surplus(spec: PoolSpec, world: GkeWorld, pool: LivePool) -> list[str]:
    """Choose the machines that a smaller pool gives up: unbought ones, then idle ones, the fenced among them first."""
    staying = {each.name: each for each in pool.instances if not (each.is_going or each.name in world.terminated)}

    def reluctance(machine: str) -> tuple[object, ...]:
        own = _retirement(world, pool, [machine])
        is_begun, is_ready = any(node.fenced for node in own.nodes), any(node.ready for node in own.nodes)
        return staying[machine].exists, bool(own.work()), not is_begun, len(own.work()), is_ready, machine

    excess = 0 if spec.count is None else min(len(staying), pool.size) - spec.count
    return sorted(staying, key=reluctance)[:excess] if excess > 0 else []


def plan_shrink(spec: PoolSpec, world: GkeWorld, pool: LivePool) -> Plan:
    """Drain the surplus and delete it by name. A lower size alone would let Compute Engine choose."""
    leaving, reason = surplus(spec, world, pool), f"the {spec.target} shrinks to {spec.count} in total"
    if set(leaving) & set(pool.machines):
        refuse_if_protected(spec, pool, "shrink")
    endings = [
        _retirement(world, pool, [machine]).guarded(
            Step("terminate", f"VM {machine}", reason, Terminate(pool.name, machine), (DISRUPTIVE, DESTRUCTIVE))
        )
        for machine in leaving
    ]
    # What an autoscaler deletes is not ours to wait for.
    going = [each.name for each in pool.instances if each.is_going or each.name in world.terminated]
    going = going if spec.count is not None else []
    deletions: Plan = [Wait(f"Compute Engine to delete {some(going)}, which may be billing")] if going else []
    return [*plan_drain(_retirement(world, pool, leaving).nodes, world.pods, reason), *together(endings), *deletions]


def adoption(spec: PoolSpec, pool: LivePool) -> tuple[Consent, ...]:
    if pool.mark or spec["allow_adopt"]:
        return ()
    return (Consent("allow_adopt", f"gpufleet did not make {spec.target}, and this takes it over."),)


def refuse_if_protected(spec: PoolSpec, pool: LivePool, action: str) -> None:
    if spec["protected"] or (pool.protected and spec["protected"] is None):
        raise FleetError(f"Refusing to {action} {spec.target}, which is protected. Set protected to false first.")


def _retirement(world: GkeWorld, pool: LivePool, machines: Collection[str]) -> Retirement:
    whole = world.retirement(pool)
    nodes = [node for node in whole.nodes if machine_of(node) in machines]
    return replace(whole, nodes=nodes, machines=[each for each in whole.machines if each in machines])
