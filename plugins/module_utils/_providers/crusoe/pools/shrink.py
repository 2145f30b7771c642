"""Chooses the instances that a smaller pool gives up, and plans their end. A lower count alone deletes none. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...._core.errors import some
from ...._core.steps import DESTRUCTIVE, DISRUPTIVE, Plan, Step, Wait, together
from ...._kube.nodes.retire_plan import Retirement, plan_drain
from .pool import Pool, instance_of
from .spec import CrusoePoolSpec
from .world import CrusoePoolWorld, Terminate


def shrinks(spec: CrusoePoolSpec, pool: Pool) -> bool:
    return spec.count is not None and spec.count < len(pool.instance_ids)


def surplus(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool) -> list[str]:
    """Choose the instances that must still go: idle ones first, and of those the ones that a run has begun with."""
    staying = [each for each in pool.instance_ids if each not in world.going]

    def reluctance(instance: str) -> tuple[object, ...]:
        own = _retirement(world, pool, [instance])
        is_begun, is_ready = any(node.fenced for node in own.nodes), any(node.ready for node in own.nodes)
        return bool(own.work()), not is_begun, len(own.work()), is_ready, instance

    return sorted(staying, key=reluctance)[: max(0, len(staying) - (spec.count or 0))] if shrinks(spec, pool) else []


def plan_shrink(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool, lowering: Plan) -> Plan:
    """Drain the surplus, lower the count, and terminate. In the other order Crusoe would refill the pool."""
    leaving, reason = surplus(spec, world, pool), f"the {spec.target} shrinks to {spec.count}"
    endings = []
    for instance in leaving:
        own = _retirement(world, pool, [instance])
        target = f"VM {own.nodes[0].name if own.nodes else instance}"
        endings.append(own.guarded(Step("terminate", target, reason, Terminate(instance), (DISRUPTIVE, DESTRUCTIVE))))
    drain = plan_drain(_retirement(world, pool, leaving).nodes, world.pods, reason)
    going = [each for each in pool.instance_ids if each in world.going]
    deletions: Plan = [Wait(f"Crusoe to delete {some(going)}, which may be billing")] if going else []
    return [*drain, *lowering, *together(endings), *deletions]


def _retirement(world: CrusoePoolWorld, pool: Pool, instances: Collection[str]) -> Retirement:
    whole = world.retirement(pool)
    return replace(whole, nodes=[node for node in whole.nodes if instance_of(node) in instances], machines=instances)
