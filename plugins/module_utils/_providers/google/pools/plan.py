"""The rules for a GKE cluster's node pools. Pure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from ...._core.errors import FleetError, some
from ...._core.marks import other_fleets
from ...._core.steps import Plan, Step, Wait, steps_in
from ..gke import NO_PLUGIN_LABEL
from ..reservation import Reservation
from .creation import candidates, failure_of, plan_creation, plan_giving_up
from .live import LivePool, machine_of
from .removal import plan_removal
from .reservation_plan import held_by, is_for, own_name, plan_cancelling, plan_reserving
from .spec import ClusterSpec, PoolSpec
from .update import plan_update, refuse_fixed_changes
from .world import CREATE, FILLS, GROW, Forget, GkeWorld


def targets(cluster: ClusterSpec, pools: Iterable[LivePool], reservations: Iterable[Reservation]) -> list[PoolSpec]:
    """List the declared pools and, for a purge, the fleet's other ones. A reservation can outlast its pool."""
    owned = {pool.name for pool in pools if cluster.owns(pool.mark)}
    owned |= {each.mark.name for each in reservations if each.mark and is_for(cluster, each.mark.name, each)}
    purged = sorted(owned - set(cluster.pools)) if cluster.purge else []
    return [*cluster.pools.values(), *(PoolSpec(name, present=False) for name in purged)]


def plan_pools(cluster: ClusterSpec, world: GkeWorld) -> Plan:
    """Plan the pools that stay, and only then the removals, so that a replacement leaves no gap."""
    specs = targets(cluster, world.pools.values(), world.reservations)
    for spec in specs:
        if (pool := world.pools.get(spec.name)) and pool.mark and not cluster.owns(pool.mark):
            raise FleetError(other_fleets(f"The {spec.target}", pool.mark.fleet))
    staying = (_settled(spec, world, partial(_plan_present, cluster)) for spec in specs if spec.present)
    leaving = (_settled(spec, world, partial(_plan_absent, cluster)) for spec in specs if not spec.present)
    return _side_by_side(staying) + _side_by_side(leaving)


def _side_by_side(plans: Iterable[Plan]) -> Plan:
    """Start each pool's steps before waiting for any of them."""
    heads: Plan = []
    tails: Plan = []
    for plan in plans:
        cut = next((index for index, stage in enumerate(plan) if isinstance(stage, Wait)), len(plan))
        heads, tails = heads + plan[:cut], tails + plan[cut:]
    return heads + tails


def _settled(spec: PoolSpec, world: GkeWorld, planner: Callable[[PoolSpec, GkeWorld], Plan]) -> Plan:
    """Plan one pool once GKE has finished with it, and close the journal's note of it at the end."""
    if plan := world.awaited(spec.name, needs_groups=spec.present):
        # Someone else's operation may leave steps to do. One of this run's has been planned for.
        is_going = spec.name in world.pools and world.pools[spec.name].status == "STOPPING"
        with contextlib.suppress(FleetError):
            later = (
                []
                if spec.name in world.sent
                else steps_in(planner(spec, world.without(spec.name) if is_going else world))
            )
            plan += [replace(step, deferred=True) for step in later if not step.quiet]
        return plan
    operation, action = world.operations.get(spec.name), world.sent.get(spec.name)
    if operation and operation.error and action not in (None, CREATE):
        advice = "It keeps trying to buy them. Lower node_count to stop that" if action == GROW else "Mend the cause"
        raise FleetError(f"GKE failed to {action} the {spec.target}: {operation.error.rstrip('.')}. {advice}.")
    plan = planner(spec, world)
    if not plan and spec.name in (*world.filling, *world.paused):
        return [
            Step("record", spec.target, "its change has ended", Forget(spec.name, world.writes), quiet=True, fence=True)
        ]
    return plan


def _plan_present(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld) -> Plan:
    pool, own = world.pools.get(spec.name), own_name(cluster, spec, world)
    if pool and (failure := failure_of(spec, pool, world)):
        plan = plan_giving_up(spec, world, pool, failure)
        without = world.without(spec.name)
        return plan + [replace(step, deferred=True) for step in steps_in(_plan_present(cluster, spec, without))]
    reserves = spec.buys_reservation or bool(pool and pool.reservation_name == own)
    reservation = own if spec.buys_reservation else spec["reservation_name"] or ""
    if pool:
        refuse_fixed_changes(spec, pool, reservation)
    held = held_by(spec, world) if reserves else None
    if held and spec.machine_type not in ("", held.machine_type):
        raise FleetError(
            f"The reservation of the {spec.target} holds {held.machine_type}. To have {spec.machine_type}, give the "
            f"entry another name and 'replaces: {spec.name}'."
        )
    if held and spec.zones and held.zone not in (*spec.zones, *(spec["fallback_zones"] or ())):
        raise FleetError(
            f"The reservation of the {spec.target} is in {held.zone}, and is billing. List that zone, or give the "
            f"entry another name and 'replaces: {spec.name}'."
        )
    places = [pool.zones] if pool else candidates(spec, world)
    places = [(held.zone,)] if held and not pool else places
    if reserves:
        count = spec.most_nodes or (held.count if held else pool.size if pool else 0) or 1
        before, after = plan_reserving(spec, world, own, [zones[0] for zones in places], count)
    else:
        before, after = [], plan_cancelling(cluster, spec, world)
    if pool:
        plan = plan_update(cluster, spec, world, pool, reserves)
        return before + (plan or _await_nodes(spec, world, pool)) + after
    plan = plan_creation(cluster, spec, world, places, reservation)
    if reserves and not held:
        # The zone is known once the reservation is.
        return (before or [Wait(f"the reservation of the {spec.target}")]) + [
            replace(step, deferred=True) for step in steps_in(plan)
        ]
    return before + plan + after


def _plan_absent(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld) -> Plan:
    successor = next((each.name for each in cluster.pools.values() if each["replaces"] == spec.name), None)
    declared = "it is declared absent" if spec.name in cluster.pools else "it is no longer declared"
    reason = f"{successor} replaces it" if successor and cluster.pools[successor].present else declared
    pool = world.pools.get(spec.name)
    return (plan_removal(spec, world, pool, reason) if pool else []) + plan_cancelling(cluster, spec, world)


def _await_nodes(spec: PoolSpec, world: GkeWorld, pool: LivePool) -> Plan:
    """Wait for the nodes that were bought, and for those that are to take another pool's work."""
    # An earlier run's growth may have failed, and its machines may never come.
    is_awaited = pool.name in world.filling and (world.sent.get(pool.name) in FILLS or not pool.is_short)
    if not (is_awaited or spec["replaces"] in world.pools):
        return []
    # GKE's own plugin offers the GPUs some minutes after the node is Ready.
    driver = pool.accelerator.get("gpuDriverInstallationConfig", {}).get("gpuDriverVersion")
    needs_gpus = (
        bool(pool.accelerator) and driver != "INSTALLATION_DISABLED" and pool.labels.get(NO_PLUGIN_LABEL) != "true"
    )
    ready = {machine_of(node) for node in pool.nodes_among(world.nodes) if node.ready and (node.gpus or not needs_gpus)}
    if len(ready.intersection(pool.machines)) >= pool.size:
        return []
    late = some(each.name for each in pool.instances if each.name not in ready) or "its machines"
    return [Wait(f"{late} of the {spec.target}, which is billing, to become Ready{' with GPUs' * needs_gpus}")]
