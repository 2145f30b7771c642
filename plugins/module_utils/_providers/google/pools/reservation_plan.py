"""Plans the Compute Engine reservation that a pool buys for itself. Pure."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from ...._core.errors import FleetError, some
from ...._core.marks import Mark
from ...._core.steps import BILLABLE, DESTRUCTIVE, Plan, Step, Wait
from ...._core.values import Json, dig
from ...._journal.acquire_plan import plan_holding, plan_release, priced
from ..reservation import Reservation
from .bodies import built_in
from .spec import ClusterSpec, PoolSpec
from .world import GROW, GkeWorld, Reserve, ResizeReservation

LOCAL_SSD = {"diskSizeGb": "375", "interface": "NVME"}


def is_for(cluster: ClusterSpec, pool: str, reservation: Reservation) -> bool:
    mark, is_here = reservation.mark, reservation.is_marked_for(cluster.mark.cluster, cluster.location)
    return bool(mark and is_here and cluster.owns(mark) and mark.name == pool)


def held_by(spec: PoolSpec, world: GkeWorld) -> Reservation | None:
    held = world.ledgers[spec.name].held_id() if spec.name in world.ledgers else None
    return next((each for each in world.reservations if each.id == held), None)


def own_name(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld) -> str:
    """Name the pool's reservation. A pool is tied to that name for life, so a successor takes it too."""
    if held := held_by(spec, world):
        return held.name
    names = [_name(mark, cluster.location) for mark in cluster.label_mark(spec.name).spellings]
    used = world.pools[spec.name].reservation_name if spec.name in world.pools else ""
    return used if used in names else names[0]


def plan_reserving(spec: PoolSpec, world: GkeWorld, name: str, zones: Sequence[str], count: int) -> tuple[Plan, Plan]:
    """Plan the steps that come before the pool's own, and those that come after them."""
    requests = [_request(spec, world, name, zone, count) for zone in zones]
    plan = plan_holding(world.ledgers[spec.name], _target(spec), requests, _in_words)
    cost = world.cost(requests[0]["instance_type"], count) if requests else None
    plan = [priced(each, lambda _request: cost) if isinstance(each, Step) and each.choices else each for each in plan]
    if not (held := held_by(spec, world)) or held.count == count:
        return _of_pool(spec, plan), []
    change, reason = ResizeReservation(held.zone, held.path, count), f"it holds {held.count} and should hold {count}"
    step = Step(GROW, _target(spec), reason, change, before={"count": held.count}, after={"count": count})
    if count > held.count:
        cost = world.cost(held.machine_type, count - held.count)
        return [*_of_pool(spec, plan), replace(step, impact=(BILLABLE,), hourly_cost=cost, fence=True)], []
    is_early = held.in_use > count
    waits: Plan = [Wait(f"{_target(spec)} to have at most {count} machines in use")] if is_early else []
    return _of_pool(spec, plan), [*waits, replace(step, action="shrink", impact=(DESTRUCTIVE,))]


def plan_cancelling(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld) -> Plan:
    if spec.name not in world.ledgers:
        return []
    by_id = {each.id: each for each in world.reservations}
    plan = _of_pool(spec, plan_release(world.ledgers[spec.name], _target(spec), lambda seen: by_id[seen.id].describe()))
    if not (held := held_by(spec, world)):
        return plan
    users = {name for name, pool in world.pools.items() if pool.reservation_name == held.name}
    users |= {name for name, each in cluster.pools.items() if each["reservation_name"] == held.name}
    if staying := sorted(
        name for name in users if name != spec.name and cluster.pools.get(name, PoolSpec(name)).present
    ):
        raise FleetError(
            f"The reservation {held.name} goes with the {spec.target}, and {some(staying)} names it. "
            "Give that pool a reservation of its own, or keep this one."
        )
    if not held.in_use or spec.name in world.pools:
        return plan
    if spec.name not in world.sent and not world.awaited(spec.name):
        raise FleetError(
            f"Refusing to cancel {_target(spec)} ({held.name}): {held.in_use} of its machines run outside the pool. "
            "End them, then run again."
        )
    return [Wait(f"the machines to leave {_target(spec)}, which is billing"), *plan]


def _name(mark: Mark, location: str) -> str:
    digest = hashlib.sha256(f"{mark.fleet}/{location}/{mark.cluster}".encode()).hexdigest()
    return f"gpufleet-{mark.name}-{digest[:8]}"


def _target(spec: PoolSpec) -> str:
    return f"reservation {spec.name}"


def _request(spec: PoolSpec, world: GkeWorld, name: str, zone: str, count: int) -> Json:
    pool = world.pools.get(spec.name)
    kind = pool.machine_type if pool else spec.machine_type
    described = world.machine_types.get(kind, {}).get(zone, {})
    gpus = pool.accelerator if pool else built_in(spec, described)
    # A machine draws on a reservation only if their GPUs and local disks are the same.
    properties = {
        "machineType": kind,
        "guestAccelerators": [
            {"acceleratorType": each["acceleratorType"], "acceleratorCount": int(each["acceleratorCount"])}
            for each in filter(None, [gpus])
        ],
        "localSsds": [LOCAL_SSD] * dig(described, "bundledLocalSsds", "partitionCount", default=0),
    }
    return {"name": name, "zone": zone, "instance_type": kind, "instance_count": count, "properties": properties}


def _in_words(request: Json) -> str:
    return f"{request['instance_count']} x {request['instance_type']} in {request['zone']}"


def _of_pool(spec: PoolSpec, plan: Plan) -> Plan:
    return [
        replace(each, change=Reserve(spec.name, each.change), fence=DESTRUCTIVE not in each.impact)  # type: ignore[arg-type]
        if isinstance(each, Step)
        else each
        for each in plan
    ]
