"""Plans which subnet each pool gets, and finds which of ours are left over. Pure."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Iterable
from ipaddress import ip_network

from ...._core.errors import FleetError, some
from ...._core.steps import DESTRUCTIVE, Plan, Step, Wait
from ...._core.values import Json
from ..pool_map import NodePool
from .live import Subnet
from .spec import ATTACHMENTS, AksSpec
from .targets import Target
from .world import AksWorld, DeleteSubnet, PutSubnet

RESERVED_ADDRESSES = 5
# An upgrade adds this share of nodes for a while.
SURGE = 0.1
AZURE_CNI_MAX_PODS = 30


def subnet_name(spec: AksSpec, world: AksWorld, pool: str, prefixes: Iterable[str], fleet: str = "") -> str:
    """Name a pool's subnet. A subnet takes no tags, so its name is our mark. `gf1` is the format's version."""
    owner = "\n".join([fleet or spec.fleet, world.cluster_id.lower(), pool, *prefixes])
    return f"snet-aks-{pool}-gf1{hashlib.sha256(owner.encode()).hexdigest()[:8]}"


def made_for(spec: AksSpec, world: AksWorld, subnet: Subnet) -> str | None:
    """Return the pool for which this fleet made the subnet, or None if it did not make it."""
    pool = subnet.name.removeprefix("snet-aks-").rpartition("-")[0]
    names = (subnet_name(spec, world, pool, subnet.prefixes, fleet) for fleet in spec.mark().fleets)
    return pool if subnet.name in names else None


def subnet_of(spec: AksSpec, world: AksWorld, target: Target) -> Subnet | None:
    """Return the pool's subnet, which may be still to be made, or None if AKS manages the VNet."""
    pool, network = target.declared, world.network
    if target.kept:
        return network.subnet(target.kept.settings["vnet_subnet_id"])
    if not (pool.subnet_address_prefixes or pool.vnet_subnet_id):
        return world.system_subnet
    if not network.id:
        raise FleetError(
            f"AKS manages this cluster's VNet, so {pool.name} cannot have a subnet. Leave its subnet unset."
        )
    if not pool.subnet_address_prefixes:
        if found := network.subnet(pool.vnet_subnet_id):
            return found
        raise FleetError(
            f"The vnet_subnet_id of {pool.name} is no subnet of the cluster's VNet {network.id}. "
            f"It has {some(each.name for each in network.subnets)}."
        )
    prefixes = pool.subnet_address_prefixes
    if found := next((each for each in network.subnets if each.prefixes == prefixes), None):
        return found
    name = subnet_name(spec, world, _owner(pool), prefixes)
    return Subnet(f"{network.id}/subnets/{name}", name, _new_properties(spec, world, prefixes))


def _owner(pool: NodePool) -> str:
    return pool.subnet_pool_key or pool.name


def check_subnets(spec: AksSpec, world: AksWorld, targets: Collection[Target]) -> None:
    chosen = [(target, subnet) for target in targets if (subnet := subnet_of(spec, world, target))]
    for target, subnet in chosen:
        if not target.kept and target.declared.subnet_address_prefixes:
            _check_range(
                spec,
                world,
                target,
                subnet,
                [pair for pair in chosen if _owner(pair[0].declared) != _owner(target.declared)],
            )
        if target.grows:
            _check_room(world, target, subnet, [other for other, each in chosen if each.id == subnet.id])


def plan_subnet(spec: AksSpec, world: AksWorld, target: Target) -> Plan:
    """Make the pool's subnet, or mend one of ours."""
    subnet = subnet_of(spec, world, target)
    if not subnet:
        return []
    title = f"subnet {subnet.name}"
    if subnet not in world.network.subnets:
        creation = PutSubnet(subnet.id, subnet.properties, world.attempt)
        reason = f"node pool {target.name} needs {some(subnet.prefixes)}"
        clearing = [stage for each in blocking(spec, world, target) for stage in _plan_deletion(world, each)]
        return [*clearing, Step("create", title, reason, creation, after=subnet.properties)]
    if not made_for(spec, world, subnet):
        return []
    if subnet.in_progress:
        return [Wait(f"{title}, which is {subnet.state}")]
    wrong = {
        key: {"id": value} for key, value in spec.attachments.items() if subnet.attached(key).lower() != value.lower()
    }
    if not (wrong or subnet.failed):
        return []
    # Whatever a write leaves out is detached.
    kept = {
        key: value for key, value in subnet.properties.items() if key not in ("provisioningState", "ipConfigurations")
    }
    reason = f"{some(wrong)} must change" if wrong else f"it is {subnet.state}"
    before = {key: subnet.properties.get(key) for key in wrong}
    return [
        Step("update", title, reason, PutSubnet(subnet.id, kept | wrong, world.attempt), before=before, after=wrong)
    ]


def blocking(spec: AksSpec, world: AksWorld, target: Target) -> list[Subnet]:
    """List our earlier subnets of this pool that overlap its new range."""
    subnet = subnet_of(spec, world, target)
    others = [each for each in world.network.subnets if subnet and each != subnet and _overlap(each, subnet)]
    return [each for each in others if made_for(spec, world, each) == _owner(target.declared)]


def plan_leftovers(spec: AksSpec, world: AksWorld, targets: Collection[Target], leaving: Collection[str]) -> Plan:
    """Delete the subnets of ours that no pool needs once the plan is through."""
    going = {*leaving, *(target.name for target in targets if target.conflicts)}
    lasting = [pool for pool in world.lasting.values() if pool.name not in going]
    spoken_for = [
        each for target in targets for each in (subnet_of(spec, world, target), *blocking(spec, world, target))
    ]
    return [
        stage
        for subnet in world.network.subnets
        if (pool := made_for(spec, world, subnet)) and (spec.purge or pool in going or pool in spec.pools)
        if subnet not in spoken_for and not any(each.uses(subnet) for each in lasting)
        for stage in _plan_deletion(world, subnet)
    ]


def _plan_deletion(world: AksWorld, subnet: Subnet) -> Plan:
    title = f"subnet {subnet.name}"
    if subnet.in_progress:
        return [Wait(f"{title}, which is {subnet.state}")]
    before = {"addressPrefixes": list(subnet.prefixes)}
    return [
        Step("delete", title, "no pool needs it", DeleteSubnet(subnet.id, world.attempt), (DESTRUCTIVE,), before=before)
    ]


def _new_properties(spec: AksSpec, world: AksWorld, prefixes: tuple[str, ...]) -> Json:
    """Build a new subnet's properties. It copies the system pool's attachments: new nodes need the same egress."""
    model = world.system_subnet
    inherited = {key: model.attached(key) for key in (*ATTACHMENTS, "routeTable") if model and model.attached(key)}
    properties: Json = {key: {"id": value} for key, value in {**inherited, **spec.attachments}.items()}
    if "natGateway" in properties:
        properties["defaultOutboundAccess"] = False
    return properties | ({"addressPrefix": prefixes[0]} if len(prefixes) == 1 else {"addressPrefixes": list(prefixes)})


def _overlap(one: Subnet, other: Subnet) -> bool:
    return any(ip_network(mine).overlaps(ip_network(theirs)) for mine in one.prefixes for theirs in other.prefixes)


def _check_range(
    spec: AksSpec, world: AksWorld, target: Target, subnet: Subnet, others: list[tuple[Target, Subnet]]
) -> None:
    place, space = f"The range {some(subnet.prefixes)} of {target.name}", world.network.address_space
    for prefix in map(ip_network, subnet.prefixes):
        if not any(prefix[0] in each and prefix[-1] in each for each in map(ip_network, space)):
            raise FleetError(f"{place} is outside the cluster's VNet. Choose one within {some(space)}.")
    for other, theirs in others:
        if _overlap(subnet, theirs):
            raise _overlaps(place, f"{some(theirs.prefixes)} of node pool {other.name}")
    replaceable, owner = blocking(spec, world, target), _owner(target.declared)
    for existing in (each for each in world.network.subnets if _overlap(subnet, each)):
        users = {pool.name for pool in world.pools.values() if pool.uses(existing)}
        shared = (
            users
            - {name for name, pool in spec.pools.items() if _owner(pool) == owner and existing == subnet}
            - {target.name}
        )
        its_own = existing.name.startswith(f"snet-aks-{owner}-") or users - shared
        taken = not its_own and (existing.addresses_in_use or existing.properties.get("delegations"))
        if shared or taken or existing not in (subnet, *replaceable):
            raise _overlaps(place, f"{some(existing.prefixes)} of the subnet {existing.name}")


def _overlaps(place: str, other: str) -> FleetError:
    return FleetError(f"{place} overlaps {other}. Choose a free range, or share that subnet through vnet_subnet_id.")


def _check_room(world: AksWorld, target: Target, subnet: Subnet, sharing: list[Target]) -> None:
    def addresses(nodes: int, settings: Json) -> int:
        pods = (settings.get("max_pods") or AZURE_CNI_MAX_PODS) if world.pods_take_addresses else 0
        return nodes * (1 + pods)

    names = [each.name for each in sharing]
    needed = sum(addresses(each.most_nodes, each.wanted) for each in sharing)
    if target.wanted["priority"] != "Spot":
        needed += addresses(math.ceil(target.most_nodes * SURGE), target.wanted)
    needed += sum(
        addresses(p.count, p.settings) for p in world.pools.values() if p.uses(subnet) and p.name not in names
    )
    room = sum(
        max(0, each.num_addresses - RESERVED_ADDRESSES)
        for each in map(ip_network, subnet.prefixes)
        if each.version == 4
    )
    if needed > room:
        raise FleetError(
            f"The subnet {some(subnet.prefixes)} of {target.name} is too small: it has {room} addresses, and needs "
            f"{needed} at the highest count and during an upgrade. Use a larger range, or lower the count."
        )
