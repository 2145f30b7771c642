"""Plans a new GKE pool: where it may go, and what follows a shortage. Pure."""

from __future__ import annotations

from dataclasses import replace

from ...._core.errors import FleetError, some, unknown_key
from ...._core.steps import BILLABLE, Choice, Plan, Step, Wait
from ...._core.values import counted
from ...._journal.acquire_plan import NoCapacity
from ...._kube.nodes.sharing import with_words
from .bodies import new_pool
from .live import LivePool
from .removal import deletion, plan_retirement, refuse_if_protected
from .spec import ClusterSpec, PoolSpec
from .world import CREATE, Failure, GkeWorld, Write

Zones = tuple[str, ...]


def zones_to_ask(spec: PoolSpec, world: GkeWorld) -> Zones:
    """List the zones in which the pool's machine type must be looked up."""
    lent = (each.zone for each in world.reservations if each.name == spec["reservation_name"])
    ours = (each.zone for each in world.reservations if each.mark and each.mark.name == spec.name)
    return tuple(dict.fromkeys((*(spec.zones or world.zones), *(spec["fallback_zones"] or ()), *lent, *ours)))


def candidates(spec: PoolSpec, world: GkeWorld) -> list[Zones]:
    """List the sets of zones that a new pool may take, in order."""
    if not spec.machine_type or spec.most_nodes is None:
        raise FleetError(f"There is no {spec.target}. To create it, set machine_type, and node_count or max_count.")
    offered, fallbacks = world.machine_types[spec.machine_type], spec["fallback_zones"] or ()
    if lacking := [zone for zone in (*spec.zones, *fallbacks) if zone not in offered]:
        raise FleetError(
            f"Google has no machine type {spec.machine_type} in {some(lacking)}. Check machine_type and the zones "
            f"of the {spec.target}."
        )
    if spec["reservation_name"]:
        return [_zones_of_reservation(spec, world)]
    usable = tuple(zone for zone in world.zones if zone in offered)
    # Nodes that work together want one zone. A pool that starts empty takes them wherever there is stock.
    is_spread = spec.range and not spec["min_count"] and not spec.buys_reservation
    first = [spec.zones] if spec.zones else [usable] if is_spread else [(zone,) for zone in usable]
    if not (found := list(dict.fromkeys(filter(None, (*first, *((zone,) for zone in fallbacks)))))):
        raise FleetError(
            f"Google has no machine type {spec.machine_type} in the cluster's zones, {some(world.zones)}. "
            f"Check machine_type, or give the {spec.target} other zones."
        )
    require_even(spec, spec.count or spec["min_count"] or 0, found[0])
    return found


def require_even(spec: PoolSpec, count: int, zones: Zones, least_each: int = 0) -> None:
    option = "min_count" if spec.range else "node_count"
    each = max(least_each, -(-count // len(zones)))
    if each * len(zones) != count:
        raise FleetError(
            f"GKE gives every zone the same number of nodes, so the {spec.target} cannot get {count} in "
            f"{some(zones)}. Set {option}, which is the total, to {each * len(zones)}, or use fewer zones."
        )


def plan_creation(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld, places: list[Zones], reservation: str) -> Plan:
    failures = world.failures.get(spec.name, ())
    remaining = [zones for zones in places if zones not in (each.zones for each in failures)]
    if failures and spec.buys_reservation:
        raise FleetError(
            f"GKE could not make the {spec.target}, which was removed: {failures[-1].reason}. Its reservation "
            f"{reservation} is still billing. Run again, or set state to absent to cancel it."
        )
    if fault := next((each for each in failures if not each.is_shortage), None):
        raise FleetError(f"GKE could not make the {spec.target}, which was removed: {fault.reason}. Mend the cause.")
    if not remaining:
        outcomes = "; ".join(f"{some(each.zones)}: {each.reason}" for each in failures)
        raise NoCapacity(
            f"No capacity for the {spec.target}. Tried {outcomes}. The pool was removed, so that it buys nothing "
            "later. Add fallback_zones, or run again later."
        )
    bodies = [new_pool(cluster, spec, world, zones, reservation) for zones in remaining]
    # A reservation bills for its machines, used or not.
    paid = [0 if spec.buys_reservation else each["initialNodeCount"] * len(each["locations"]) for each in bodies]
    choices = tuple(
        Choice(_in_words(spec, zones), body, world.cost(spec.machine_type, count))
        for zones, body, count in zip(remaining, bodies, paid)
    )
    reason = choices[0].name + (f", with {counted(len(choices) - 1, 'fallback')}" if choices[1:] else "")
    write = Write(spec.name, CREATE, "POST", "", {"nodePool": bodies[0]})
    step = Step(CREATE, spec.target, with_words(reason, spec.sharing), write, after=bodies[0], fence=True)
    if spec.most_nodes:
        step = replace(step, impact=(BILLABLE,), hourly_cost=choices[0].hourly_cost, choices=choices)
    return [step]


def failure_of(spec: PoolSpec, pool: LivePool, world: GkeWorld) -> Failure | None:
    """Say why a pool that we were making has failed. Its error can outlast a recovery, so a full pool has not."""
    operation = world.operations.get(pool.name)
    error = operation.error if operation and operation.kind == "CREATE_NODE_POOL" else ""
    if world.filling.get(pool.name) != CREATE or not pool.mark or not (error or "ERROR" in pool.status):
        return None
    failure = Failure(pool.zones, (error or pool.trouble or pool.status).rstrip("."))
    is_enough = not pool.is_short or (spec.count is not None and len(pool.machines) >= spec.count)
    has_recovered = (failure.is_shortage or not error) and pool.groups and not pool.lacks_groups and is_enough
    return None if has_recovered else failure


def plan_giving_up(spec: PoolSpec, world: GkeWorld, pool: LivePool, failure: Failure) -> Plan:
    """Delete a pool that was not filled. It would keep trying to buy, beside its successor."""
    if unseen := world.retirement(pool).unseen if failure.is_shortage else ():
        return [Wait(f"{some(unseen)} to join, so that the unfilled {spec.target}, which is billing, can be checked")]
    step = deletion(pool, f"unfilled {spec.target} in {some(pool.zones)}", failure.reason, failure)
    retirement = world.retirement(pool)
    if spec.name in world.sent or not pool.machines:
        # This run has watched the pool from its start, so a machine that never joined has no job.
        retirement, step = replace(retirement, machines=()), replace(step, incidental=True)
    else:
        refuse_if_protected(spec, pool, "delete the unfilled")
    return plan_retirement(retirement, world, pool, "the pool was not filled", step)


def _in_words(spec: PoolSpec, zones: Zones) -> str:
    size = "{} to {} nodes".format(*spec.range) if spec.range else counted(spec.count or 0, "node")
    each = f"{spec.count // len(zones)} in each of" if spec.count and zones[1:] else "in"
    kind = f" ({spec['capacity_type']})" if spec["capacity_type"] else ""
    return f"{size} of {spec.machine_type}{kind} in total, {each} {some(zones)}"


def _zones_of_reservation(spec: PoolSpec, world: GkeWorld) -> Zones:
    name = spec["reservation_name"]
    if "/" in name:
        if not spec.zones:
            raise FleetError(f"The {spec.target} names another project's reservation. Set zones to its zone.")
        return spec.zones
    if not (found := [each for each in world.reservations if each.name == name]):
        if not world.reservations:
            raise FleetError(f"The project has no reservation. Check reservation_name of the {spec.target}.")
        raise unknown_key(name, (each.name for each in world.reservations), "the reservations (reservation_name)")
    fitting = {each.zone for each in found if each.machine_type == spec.machine_type}
    if not fitting or not fitting.issuperset(spec.zones):
        held = some(f"{each.machine_type} in {each.zone}" for each in found)
        raise FleetError(f"The reservation {name} holds {held}. Give the {spec.target} that machine_type and zone.")
    return spec.zones or (min(fitting),)
