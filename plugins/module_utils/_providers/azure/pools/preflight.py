"""Finds what would stop a run halfway, before its first write. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from difflib import get_close_matches

from ...._core.errors import FleetError, some
from ...._core.marks import other_fleets
from ...._core.values import Json
from .spec import AksSpec
from .targets import Target
from .world import AksWorld

MOST_POOLS = 100


def check_removals(spec: AksSpec, world: AksWorld, targets: Collection[Target], leaving: Collection[str]) -> None:
    for name in (*spec.staying, *leaving):
        mark = world.pools[name].mark if name in world.pools else None
        if mark and mark.fleet not in spec.mark().fleets:
            raise FleetError(other_fleets(f"The node pool {name}", mark.fleet))
    going = [name for name in (*leaving, *(each.name for each in targets if each.conflicts)) if name in world.lasting]
    for name in (*going, *(each.name for each in targets if each.shrinks)):
        declared = spec.pools[name].protected if name in spec.pools else None
        if declared or (declared is None and world.pools[name].settings["protected"]):
            action = "delete" if name in going else "shrink"
            raise FleetError(
                f"Refusing to {action} node pool {name}, which is protected. Set its protected to false first."
            )

    system = [name for name, pool in world.lasting.items() if pool.is_system]
    lasting = [name for name in system if name not in (*going, *spec.staying) and not world.pools[name].failed]
    lasting += [each.name for each in targets if each.wanted["mode"] == "System" and not each.conflicts]
    if not lasting and (lost := [name for name in system if name in (*going, *spec.staying)]):
        raise FleetError(
            f"Refusing to give up {some(lost)}: the cluster needs a system pool at all times. "
            "Declare another pool with mode: System first."
        )


def check_additions(world: AksWorld, targets: Collection[Target]) -> None:
    if len({*world.pools, *(each.name for each in targets)}) > MOST_POOLS:
        raise FleetError(f"A cluster can have {MOST_POOLS} node pools at once. Remove some in an earlier run.")
    for target in targets:
        if not target.kept:
            _check_size(world, target)
        if (
            not target.kept
            and target.wanted["capacity_reservation_group_id"]
            and "UserAssigned" not in world.identity_type
        ):
            raise FleetError(
                f"The capacity_reservation_group_id of {target.name} needs a cluster with a user-assigned identity. "
                "Give the cluster one, with Contributor on that group's resource group, or leave the key out."
            )
    for quota, (needed, names) in _demand(world, targets, at_most=False).items():
        used, limit = world.quotas[quota]
        if needed > limit - used:
            raise FleetError(
                f"The vCPU quota {quota} in {world.location} is too low for {some(names)}: {needed} more are needed, "
                f"and {used} of {limit} are in use. A pool that is being replaced or removed counts until it is gone. "
                "Ask Azure for more quota, lower the count, or remove a pool in an earlier run."
            )


def quota_warnings(world: AksWorld, targets: Collection[Target]) -> list[str]:
    return [
        f"The vCPU quota {quota} in {world.location} will stop the autoscaler short of the max_count of {some(names)}."
        for quota, (needed, names) in _demand(world, targets, at_most=True).items()
        if needed > world.quotas[quota][1] - world.quotas[quota][0]
    ]


def _check_size(world: AksWorld, target: Target) -> None:
    wanted, name = target.wanted, target.wanted["vm_size"]
    size, place = world.size(name), f"The vm_size {name} of {target.name}"
    if not size:
        near = get_close_matches(name, [each.name for each in world.sizes.values()], n=1)
        hint = f"Did you mean {near[0]}?" if near else "Choose one that 'az vm list-skus' shows."
        raise FleetError(f"{place} is not offered in {world.location}. {hint}")
    if size.restriction:
        raise FleetError(
            f"{place} is restricted for this subscription in {world.location} ({size.restriction}). "
            "Choose another, or ask Azure for access."
        )
    if barred := sorted(set(wanted["zones"]) - size.zones):
        choice = f"Choose among {some(sorted(size.zones))}" if size.zones else "Leave zones unset"
        raise FleetError(f"{place} is not available to this subscription in zone {some(barred)}. {choice}.")
    asked = {
        "LowPriorityCapable": wanted["priority"] == "Spot" and "priority",
        "EphemeralOSDiskSupported": wanted.get("os_disk_type") == "Ephemeral" and "os_disk_type",
        "CapacityReservationSupported": wanted["capacity_reservation_group_id"] and "capacity_reservation_group_id",
    }
    unfit = [key for capability, key in asked.items() if key and size.lacks(capability)]
    if wanted["gpu_instance_profile"] and not target.declared.has_gpus:
        unfit.append("gpu_instance_profile")
    if unfit:
        raise FleetError(f"{place} does not support its {some(unfit)}. Change that, or choose another size.")


def _demand(world: AksWorld, targets: Collection[Target], at_most: bool) -> dict[str, tuple[int, list[str]]]:
    """Return the peak extra vCPUs by quota, and the pools that ask. Only a rebuilt pool frees its own in time."""
    needed: Counter[str] = Counter()
    askers: dict[str, list[str]] = {}
    for target in (each for each in targets if each.grows):
        nodes = target.most_nodes - (target.kept.count if target.kept else 0) if at_most else target.added_nodes
        drawn = _draw(world, target.wanted, nodes)
        if target.live and target.conflicts:
            drawn -= _draw(world, target.live.settings, target.live.count)
        needed += drawn
        for quota in +drawn:
            askers.setdefault(quota, []).append(target.name)
    return {quota: (needed[quota], names) for quota, names in askers.items() if quota in world.quotas}


def _draw(world: AksWorld, settings: Json, nodes: int) -> Counter[str]:
    size = world.size(settings["vm_size"])
    # A reservation took its quota when it was made.
    if not size or settings["capacity_reservation_group_id"]:
        return Counter()
    quotas = ["lowprioritycores"] if settings["priority"] == "Spot" else [size.family.lower(), "cores"]
    return Counter(dict.fromkeys(quotas, nodes * int(size.amount("vCPUs"))))
