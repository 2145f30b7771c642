"""Works out what each declared pool is to become, given what it is now. Pure."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...._core.errors import FleetError, some
from ...._core.values import Json, counted
from ...._kube.nodes.sharing import changes_sharing
from ...._kube.nodes.taints import Taint
from ..pool_map import AZURE_PREFIX, SPOT_TAINT, NodePool, size_has_gpus, successors
from .live import FIXED, UPGRADE, LivePool, taint_of, without
from .spec import AksSpec
from .world import AksWorld

SCALING = ("should_enable_auto_scaling", "min_count", "max_count")
SPOT_DEFAULTS: Json = {"spot_max_price": -1, "eviction_policy": "Delete"}
# What a new pool has unless its entry says otherwise.
DEFAULTS: Json = {
    "mode": "User",
    "priority": "Regular",
    "zones": [],
    "should_enable_auto_scaling": False,
    "node_count": 1,
    "min_count": None,
    "max_count": None,
    "node_labels": {},
    "node_taints": [],
    "tags": {},
    "protected": False,
    "gpu_instance_profile": None,
    "capacity_reservation_group_id": None,
}


@dataclass(frozen=True)
class Target:
    declared: NodePool
    live: LivePool | None
    # The settings that the pool is to have, in the form of `LivePool.settings`.
    wanted: Json
    # The fixed keys that differ, in words. If there are any, the pool must be made again.
    conflicts: tuple[str, ...] = ()
    # How many nodes Kubernetes shows. After a failed scale-in there are more than Azure's count.
    shown: int = 0
    # The pools that it replaces and that still exist, and the nodes that it must show before they are touched.
    predecessors: tuple[str, ...] = ()
    floor: int = 0
    # The autoscaler's minimum until the predecessors are gone.
    hold: int | None = None
    # What is lost with the predecessors because this pool cannot match them, in words.
    shortfall: str = ""
    # The live pool is to get this fleet's mark: it is being adopted, or has the fleet's former name.
    gains_mark: bool = False

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def kept(self) -> LivePool | None:
        """Return the live pool, or None if a new one is to be made."""
        return None if self.conflicts else self.live

    @property
    def changes(self) -> Json:
        before = self.kept.settings if self.kept else {}
        return {key: value for key, value in self.wanted.items() if value != before.get(key)}

    @property
    def is_written(self) -> bool:
        return bool(self.changes or (self.kept and (self.kept.failed or self.kept.paused or self.gains_mark)))

    @property
    def most_nodes(self) -> int:
        return most_nodes(self.wanted)

    @property
    def added_nodes(self) -> int:
        fewest = max(self.wanted["node_count"], self.wanted["min_count"] or 0) if self.changes else 0
        return max(0, int(fewest) - (self.kept.count if self.kept else 0))

    @property
    def grows(self) -> bool:
        return not self.kept or self.added_nodes > 0 or self.most_nodes > most_nodes(self.kept.settings)

    @property
    def shrinks(self) -> bool:
        """Return whether the write may remove nodes, as any write to a pool that is above its maximum may."""
        if not (self.kept and self.is_written):
            return False
        return self.most_nodes < self.kept.count or (self.kept.failed and self.wanted["node_count"] < self.shown)

    @property
    def evicting_taints(self) -> list[Taint]:
        if not self.kept:
            return []
        # A write that failed may not have reached the nodes.
        before = [] if self.kept.failed else self.kept.settings["node_taints"]
        added = (taint_of(each) for each in self.wanted["node_taints"] if each not in before)
        return [taint for taint in added if taint.effect == "NoExecute"]

    @property
    def reshares(self) -> bool:
        """Return whether the write changes how the GPUs of existing nodes are divided, since AKS relabels them."""
        kept = self.kept
        return bool(kept and kept.count and changes_sharing(kept.settings["node_labels"], self.wanted["node_labels"]))

    @property
    def evicts(self) -> bool:
        return self.shrinks or self.reshares or bool(self.evicting_taints)


def most_nodes(settings: Json) -> int:
    return int(settings["max_count" if settings["should_enable_auto_scaling"] else "node_count"])


def find_targets(spec: AksSpec, world: AksWorld) -> list[Target]:
    """List the targets of the pools that stay. System pools go first, so one is there before another changes mode."""
    targets = [_target(spec, world, pool) for pool in spec.staying.values()]
    return sorted(targets, key=lambda target: target.wanted["mode"] != "System")


def find_leaving(spec: AksSpec, world: AksWorld) -> dict[str, str]:
    """Map each pool that must go to the reason. Some may have gone already."""
    undeclared = (pool for name, pool in world.pools.items() if spec.purge and name not in spec.pools)
    purged = (pool.name for pool in undeclared if pool.mark and pool.mark.fleet in spec.mark().fleets)
    return dict.fromkeys(purged, "it is no longer declared") | spec.leaving


def as_it_will_be(target: Target) -> NodePool:
    """Return the pool's entry, with the unset fields that OSMO's templates depend on filled in."""
    pool, wanted = target.declared, target.wanted
    taints = tuple(map(taint_of, wanted["node_taints"])) if pool.node_taints is None else pool.node_taints
    # A temporary `hold` cannot leak in here, because a pool that is held declares all of SCALING.
    unset = {key: wanted[key] for key in ("vm_size", "node_count", *SCALING) if getattr(pool, key) is None}
    return replace(pool, priority=wanted["priority"], node_taints=taints, **unset)


def not_carried_over(target: Target) -> str:
    """Say which settings a rebuilt pool loses. Its entry alone decides, and Azure's defaults vary with the size."""
    settings = target.live.settings if target.live else {}
    keys = ["max_pods", "os_disk_size_gb", "os_disk_type"]
    if target.wanted["priority"] == "Spot":
        keys += [key for key, default in SPOT_DEFAULTS.items() if settings.get(key) != default]
    unset = ", ".join(f"{key} (now {settings[key]})" for key in keys if settings.get(key) and key not in target.wanted)
    return f"The new {target.name} gets Azure's defaults for {unset}, unless its entry sets them." if unset else ""


def ways_out(name: str, conflicts: tuple[str, ...]) -> str:
    return (
        f"Azure cannot change these in place: {'; '.join(conflicts)}. For no gap, declare a pool under a new name with "
        f"'replaces: {name}'. Under the same name, the pool is deleted first and has no nodes until it is made again."
    )


def _target(spec: AksSpec, world: AksWorld, pool: NodePool) -> Target:
    live, given = world.lasting.get(pool.name), _given(pool)
    conflicts = _conflicts(world, pool, given, live) if live else ()
    if live and not conflicts:
        wanted = live.settings | live.paused | {key: value for key, value in given.items() if key not in FIXED}
    else:
        _require_whole_entry(world, pool, given, conflicts)
        wanted = DEFAULTS | given
        if wanted["priority"] != "Spot":
            # The Terraform variable gives every pool an eviction policy.
            wanted.pop("eviction_policy", None)
    wanted["node_labels"] = wanted["node_labels"] | pool.sharing.labels
    _check_spot(pool, wanted)
    gains_mark = live is not None and (live.mark.fleet != spec.fleet if live.mark else spec.allow_adopt)
    target = Target(pool, live, wanted, conflicts, len(world.nodes_of(pool.name)), gains_mark=gains_mark)
    target = replace(target, wanted=wanted | _counts(target))
    old = [
        world.lasting[old] for old, new in successors(spec.pools).items() if new == pool.name and old in world.lasting
    ]
    return _held(world, target, old) if old else target


def _given(pool: NodePool) -> Json:
    given = {key: getattr(pool, key) for key in (*FIXED, *DEFAULTS, *UPGRADE) if getattr(pool, key) is not None}
    # Azure takes a surge or unavailable nodes, and not both.
    if pool.max_surge or pool.max_unavailable:
        given = {"max_surge": "0", "max_unavailable": "0"} | given
    if pool.zones is not None:
        given["zones"] = list(pool.zones)
    if pool.node_labels is not None:
        given["node_labels"] = without(pool.node_labels, AZURE_PREFIX)
    if pool.node_taints is not None:
        given["node_taints"] = sorted(str(each) for each in pool.node_taints if not each.key.startswith(AZURE_PREFIX))
    return given


def _conflicts(world: AksWorld, pool: NodePool, given: Json, live: LivePool) -> tuple[str, ...]:
    moot = ["gpu_driver"] if not live.has_gpus else []
    moot += ["eviction_policy", "spot_max_price"] if "Regular" in (live.settings["priority"], pool.priority) else []
    pairs = {key: (live.settings[key], given[key]) for key in FIXED if key in given and key not in moot}
    if pool.subnet_address_prefixes:
        subnet = world.network.subnet(live.settings["vnet_subnet_id"])
        pairs["subnet_address_prefixes"] = (list(subnet.prefixes if subnet else ()), list(pool.subnet_address_prefixes))
    return tuple(
        f"{key} of {pool.name} is {_shown(actual)}, not {_shown(declared)}"
        for key, (actual, declared) in pairs.items()
        if actual != declared and str(actual).lower() != str(declared).lower()
    )


def _shown(value: object) -> str:
    return (some(value) if isinstance(value, list) else str(value or "")) or "unset"


def _require_whole_entry(world: AksWorld, pool: NodePool, given: Json, conflicts: tuple[str, ...]) -> None:
    """Refuse an incomplete entry. A new pool is made from it alone, so a run stopped mid-rebuild ends the same."""
    missing = [] if pool.vm_size else ["vm_size"]
    if live := world.lasting.get(pool.name):
        if (system := live.properties.get("osType") or "Linux") != "Linux":
            raise FleetError(
                f"Azure cannot change these in place: {'; '.join(conflicts)}. {pool.name} is a {system} pool, and only "
                "Linux pools can be made again. Correct its entry, or make the new pool by other means."
            )
        has_own_subnet = world.system_subnet and not live.uses(world.system_subnet)
        if has_own_subnet and not (pool.subnet_address_prefixes or pool.vnet_subnet_id):
            missing.append("subnet_address_prefixes")
        if live.settings["gpu_driver"] == "None" and pool.has_gpus and not pool.gpu_driver:
            missing.append("gpu_driver")
        labels = {key: each for key, each in live.settings["node_labels"].items() if key not in pool.sharing.labels}
        settings = live.settings | live.paused | {"node_labels": labels}
        scaling = (settings | given)["should_enable_auto_scaling"]
        moot = ["tags", "protected", *(["node_count"] if scaling else SCALING)]
        missing += [key for key, value in DEFAULTS.items() if key not in (*given, *moot) and settings[key] != value]
    if missing and live:
        raise FleetError(
            f"{ways_out(pool.name, conflicts)} That takes allow_replace, and an entry that also sets {some(missing)}."
        )
    if missing:
        raise FleetError(f"The cluster has no node pool {pool.name}. To create it, set its vm_size.")


def _check_spot(pool: NodePool, wanted: Json) -> None:
    reserved = [str(taint) for taint in pool.node_taints or () if taint.key.startswith(AZURE_PREFIX)]
    if wanted["priority"] != "Spot":
        if pool.spot_max_price not in (None, -1):
            raise FleetError(f"node_pools.{pool.name} has a spot_max_price. Remove it, or set priority to Spot.")
    elif upgrades := [key for key in UPGRADE if getattr(pool, key)]:
        raise FleetError(f"node_pools.{pool.name} is Spot, which has no {some(upgrades)}. Remove that.")
    elif wanted["mode"] == "System":
        raise FleetError(f"node_pools.{pool.name} cannot be both a system pool and Spot. Set mode to User.")
    elif pool.capacity_reservation_group_id:
        raise FleetError(
            f"node_pools.{pool.name} is Spot, which cannot use a capacity reservation. Remove one of them."
        )
    else:
        reserved = [each for each in reserved if each != str(SPOT_TAINT)]
    if reserved:
        raise FleetError(f"AKS reserves the taint {reserved[0]}. Take it out of node_pools.{pool.name}.node_taints.")


def _counts(target: Target) -> Json:
    wanted, place = target.wanted, f"node_pools.{target.name}"
    counts: Json = {"min_count": None, "max_count": None}
    fewest = wanted["node_count"]
    if wanted["should_enable_auto_scaling"]:
        fewest, most = wanted["min_count"], wanted["max_count"]
        if fewest is None or most is None:
            raise FleetError(f"{place} turns the autoscaler on. Set both min_count and max_count.")
        if fewest > most:
            raise FleetError(f"{place} would have min_count {fewest} above max_count {most}. Set both.")
        # The autoscaler owns the count of a pool that exists.
        counts = {
            "node_count": target.kept.count if target.kept else min(max(target.declared.node_count or 0, fewest), most)
        }
    if wanted["mode"] == "System" and fewest < 1:
        raise FleetError(f"{place} is a system pool, which needs a node at all times. Raise its count.")
    return counts


def _held(world: AksWorld, target: Target, old: list[LivePool]) -> Target:
    """Raise a new pool's count to stand in for the old pools' nodes until they are gone, whatever its minimum."""
    pool, wanted, names = target.declared, dict(target.wanted), tuple(each.name for each in old)
    if not target.most_nodes:
        raise FleetError(f"{pool.name} must show a healthy node before it replaces {some(names)}. Raise its count.")
    needed, hold = max(1, _nodes_to_match(world, wanted, old)), None
    if not (target.kept or wanted["should_enable_auto_scaling"]) and pool.node_count is None:
        wanted["node_count"] = needed
    floor = min(needed, most_nodes(wanted))
    if wanted["should_enable_auto_scaling"]:
        if any(getattr(pool, key) is None for key in SCALING):
            raise FleetError(
                f"{pool.name} is held at a higher count while it replaces {some(names)}. Set {some(SCALING)}."
            )
        # A hold is not eased as the old pool empties, or the new one would shrink just as the work arrives.
        earlier = (target.kept.settings["min_count"] or 0) if target.kept else 0
        hold = wanted["min_count"] = min(max(wanted["min_count"], floor, earlier), target.most_nodes)
        if not target.kept:
            wanted["node_count"] = max(wanted["node_count"], floor)
        elif target.kept.count < floor:
            # The autoscaler adds nodes only for pending pods, and a count can be set only while it is off.
            wanted |= {"should_enable_auto_scaling": False, "min_count": None, "max_count": None, "node_count": floor}
    target = replace(target, wanted=wanted, predecessors=names, floor=floor, hold=hold)
    return replace(target, shortfall=_shortfall(target, old, needed))


def _shortfall(target: Target, old: list[LivePool], needed: int) -> str:
    if (with_gpus := [each.name for each in old if each.has_gpus]) and not size_has_gpus(target.wanted["vm_size"]):
        return f"{target.name} has no GPUs, so all those of {some(with_gpus)} are lost."
    if needed > target.floor:
        return (
            f"Matching {some(target.predecessors)} takes {needed} nodes, and {target.name} allows {target.floor}, so "
            f"the capacity of {counted(needed - target.floor, 'node')} is lost unless its count is raised."
        )
    return ""


def _nodes_to_match(world: AksWorld, wanted: Json, old: list[LivePool]) -> int:
    """Count the nodes that match the old pools in GPUs, or vCPUs if they have none. Node for node if unknown."""
    needed = 0.0
    for pool in old:
        sizes = (world.size(pool.settings["vm_size"]), world.size(wanted["vm_size"]))
        before, after = (size.amount("GPUs" if pool.has_gpus else "vCPUs") if size else 0 for size in sizes)
        needed += pool.count * before / after if before and after else pool.count
    return math.ceil(needed)
