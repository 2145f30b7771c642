"""The map of node pools, as the Terraform variable `node_pools` writes it. Pure."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ..._core.errors import FleetError, some, unknown_key
from ..._core.marks import TAG_PREFIX
from ..._core.options import (
    about,
    as_boolean,
    as_choice,
    as_labels,
    as_list,
    as_mapping,
    as_text,
    as_whole,
    by_name,
    is_blank,
    read,
)
from ..._core.values import Json
from ..._kube.nodes.labels import require_valid_labels
from ..._kube.nodes.sharing import Sharing
from ..._kube.nodes.taints import Taint, parse_taint

# A node has this label from the moment it registers.
AGENT_POOL_LABEL = "kubernetes.azure.com/agentpool"
SPOT_TAINT = Taint("kubernetes.azure.com/scalesetpriority", "spot", "NoSchedule")
AZURE_PREFIX = "kubernetes.azure.com/"
MOST_NODES = 1000
# An entry may have only one key of each group.
RIVALS = (
    ("subnet_address_prefixes", "vnet_subnet_id", "subnet_pool_key"),
    ("max_surge", "max_unavailable"),
    ("gpu_instance_profile", "mig_profile"),
)


@dataclass(frozen=True)
class NodePool:
    """One entry of the map. None means unset, which leaves an existing pool alone."""

    name: str
    # An entry that another one replaces is absent.
    state: str = "present"
    replaces: str | None = None
    protected: bool | None = None
    osmo: Json = field(default_factory=dict)
    vm_size: str | None = None
    mode: str | None = None
    subnet_address_prefixes: tuple[str, ...] | None = None
    vnet_subnet_id: str | None = None
    # The entry whose subnet this one shares. It is given that entry's prefixes.
    subnet_pool_key: str | None = None
    zones: tuple[str, ...] | None = None
    priority: str | None = None
    eviction_policy: str | None = None
    spot_max_price: float | None = None
    gpu_driver: str | None = None
    gpu_instance_profile: str | None = None
    max_pods: int | None = None
    os_disk_size_gb: int | None = None
    os_disk_type: str | None = None
    capacity_reservation_group_id: str | None = None
    should_enable_auto_scaling: bool | None = None
    node_count: int | None = None
    min_count: int | None = None
    max_count: int | None = None
    node_labels: Mapping[str, str] | None = None
    node_taints: tuple[Taint, ...] | None = None
    tags: Mapping[str, str] | None = None
    max_surge: str | None = None
    max_unavailable: str | None = None
    undrainable_node_behavior: str | None = None
    time_slicing: int | None = None
    mig_profile: str | None = None

    @property
    def sharing(self) -> Sharing:
        return Sharing(self.time_slicing, self.mig_profile)

    @property
    def present(self) -> bool:
        return self.state == "present"

    @property
    def spot(self) -> bool:
        return self.priority == "Spot"

    @property
    def has_gpus(self) -> bool:
        return size_has_gpus(self.vm_size or "")

    @property
    def can_reach_zero(self) -> bool:
        """Return whether the pool can have no node: by its counts, or because Azure may evict every Spot node."""
        fewest = self.min_count if self.should_enable_auto_scaling else self.node_count
        return self.spot or fewest == 0

    @property
    def all_taints(self) -> tuple[Taint, ...]:
        """Return the declared taints, and the one that Azure gives to Spot nodes."""
        return tuple(dict.fromkeys([*(self.node_taints or ()), *([SPOT_TAINT] if self.spot else ())]))


def size_has_gpus(vm_size: str) -> bool:
    """Return whether a VM size has GPUs: the N family, except NP (FPGAs) and NM (video accelerators)."""
    return bool(re.match(r"standard_n[cdvg]", vm_size.lower()))


def parse_pools(mapping: object) -> dict[str, NodePool]:
    """Parse the map into pools, keyed and sorted by name."""
    if not isinstance(mapping, Mapping):
        raise FleetError("node_pools must be a mapping from each pool's name to its settings.")
    entries = by_name(mapping, "node_pools")
    pools = {name: _parse_pool(name, entries[name]) for name in sorted(entries)}
    pools = {name: _with_shared_subnet(pool, pools) for name, pool in pools.items()}
    replaced = successors(pools)
    for old, new in replaced.items():
        if old in pools and pools[old].present and not is_blank(entries[old].get("state")):
            raise FleetError(
                f"node_pools.{old} has state: present, but {new} replaces it. "
                f"Remove 'replaces: {old}' to have both, or that state to retire {old}."
            )
    return {name: replace(pool, state="absent") if name in replaced else pool for name, pool in pools.items()}


def successors(pools: Mapping[str, NodePool]) -> dict[str, str]:
    """Map each replaced pool to the pool that takes its work. In a chain of replacements, that is the last."""
    direct: dict[str, str] = {}
    for pool in pools.values():
        if pool.replaces and direct.setdefault(pool.replaces, pool.name) != pool.name:
            raise FleetError(f"Both {direct[pool.replaces]} and {pool.name} replace {pool.replaces}. Keep one.")
    found = {}
    for old, new in direct.items():
        chain = [old]
        while new in direct:
            if new in chain:
                raise FleetError(f"replaces goes round in a circle: {', '.join(chain)}. Name the old pool only.")
            chain.append(new)
            new = direct[new]
        if pools[new].present:
            found[old] = new
    return found


def _with_shared_subnet(pool: NodePool, pools: Mapping[str, NodePool]) -> NodePool:
    if not pool.subnet_pool_key:
        return pool
    owner = pools.get(pool.subnet_pool_key)
    if not (owner and owner.subnet_address_prefixes):
        owners = some(name for name, each in pools.items() if each.subnet_address_prefixes) or "there is none"
        raise FleetError(
            f"node_pools.{pool.name}.subnet_pool_key is '{pool.subnet_pool_key}'. "
            f"Name an entry that has subnet_address_prefixes ({owners})."
        )
    return replace(pool, subnet_address_prefixes=owner.subnet_address_prefixes)


def _parse_pool(name: str, entry: object) -> NodePool:
    try:
        _name(name)
    except ValueError as error:
        raise FleetError(f"'{name}' cannot name a node pool. It must be {error}.") from None
    if not isinstance(entry, Mapping):
        raise FleetError(f"node_pools.{name} must be a mapping of settings, such as vm_size.")
    values: Json = {}
    for key, value in by_name(entry, f"node_pools.{name}").items():
        if key not in READERS:
            raise unknown_key(key, READERS, f"node_pools.{name}")
        try:
            if not is_blank(value):
                values[key] = read(key, READERS[key], value)
        except FleetError as error:
            raise FleetError(f"node_pools.{name}.{error}") from None
    pool = NodePool(name, **values)
    with about(f"node_pools.{name}"):
        size = pool.vm_size or ""
        pool.sharing.require_fit(size, pool.has_gpus or not size, bool(re.search(r"(?i)_(a10|t4)_", size)))
    for rivals in RIVALS:
        if len(given := [key for key in rivals if getattr(pool, key) not in (None, "0")]) > 1:
            raise FleetError(f"node_pools.{name} has both {given[0]} and {given[1]}. Keep one.")
    if {pool.max_surge, pool.max_unavailable} - {None} == {"0"}:
        raise FleetError(f"node_pools.{name} lets an upgrade take no node. Raise max_surge or max_unavailable.")
    counts = (pool.min_count or 0, MOST_NODES if pool.max_count is None else pool.max_count)
    if pool.should_enable_auto_scaling is not False and counts[0] > counts[1]:
        raise FleetError(f"node_pools.{name} has min_count {counts[0]} above max_count {counts[1]}. Correct one.")
    return pool


def _matching(pattern: str, expected: str) -> Callable[[object], str]:
    def reader(value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip()):
            raise ValueError(expected)
        return str(value).strip()

    return reader


_name = _matching(r"[a-z][a-z0-9]{0,11}", "1 to 12 lowercase letters and digits, with a letter first")


def _choice(*choices: str) -> Callable[[object], str]:
    return lambda value: as_choice(value, choices)


def _whole(least: int, most: int) -> Callable[[object], int]:
    def reader(value: object) -> int:
        if not least <= as_whole(value) <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return as_whole(value)

    return reader


def _node_share(value: object) -> str:
    return _matching(r"0|[1-9]\d{0,3}|([1-9]\d?|100)%", "a number of nodes, or a share like 10%")(str(value))


def _price(value: object) -> float:
    text = f"{value:.10f}" if isinstance(value, float) else str(value).strip()
    if not re.fullmatch(r"-1(\.0+)?|\d+(\.\d{1,5}0*)?", text) or float(text) == 0:
        raise ValueError("-1 for no limit, or a price in USD with at most 5 decimals")
    return float(text)


def _osmo(value: object) -> Json:
    """Parse an entry's `osmo`. Only `enabled` is ours: the rest is OSMO's, and a null there removes a key."""
    overrides = as_mapping(value)
    enabled = overrides.pop("enabled", None)
    return overrides if is_blank(enabled) else overrides | {"enabled": read("osmo.enabled", as_boolean, enabled)}


def _prefixes(value: object) -> tuple[str, ...] | None:
    try:
        return tuple(sorted({str(ipaddress.ip_network(str(item).strip())) for item in as_list(value)})) or None
    except ValueError:
        raise ValueError("a list of ranges that start at their first address, such as 10.0.7.0/24") from None


def _zones(value: object) -> tuple[str, ...]:
    return tuple(sorted(set(map(as_text, as_list(value)))))


def _taints(value: object) -> tuple[Taint, ...]:
    with about("node_taints"):
        taints = tuple(dict.fromkeys(map(parse_taint, as_list(value))))
    if len({(taint.key, taint.effect) for taint in taints}) < len(taints):
        raise ValueError("a list with one value for each key and effect")
    return taints


def _texts(value: object, option: str) -> dict[str, str]:
    return {key: text for key, text in as_labels(as_mapping(value), option).items() if text is not None}


def _labels(value: object) -> dict[str, str]:
    labels = _texts(value, "node_labels")
    with about("node_labels"):
        require_valid_labels(labels)
    for key, text in labels.items():
        if key.startswith((AZURE_PREFIX, "kubernetes.io/")) and (key, text) != (SPOT_TAINT.key, SPOT_TAINT.value):
            raise FleetError(f"node_labels: AKS reserves the prefix of {key}. Choose another.")
    return labels


def _tags(value: object) -> dict[str, str]:
    tags = _texts(value, "tags")
    for key in tags:
        if key.lower().startswith(TAG_PREFIX) or not re.fullmatch(r"[^<>%&\\?/]{1,512}", key):
            raise FleetError(f"tags: '{key}' cannot name a tag. Leave out <>%&\\?/ and the prefix {TAG_PREFIX}")
    return tags


def resource_id(kind: str) -> Callable[[object], str]:
    pattern = rf"(?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/(?:[^/]+/)+{kind}/[^/]+"
    return _matching(pattern, f"a whole resource id, like /subscriptions/.../{kind}/NAME")


READERS: dict[str, Callable[[object], object]] = {
    "state": _choice("present", "absent"),
    "replaces": _name,
    "protected": as_boolean,
    "osmo": _osmo,
    "vm_size": _matching(r"[A-Za-z][\w-]+", "a VM size, such as Standard_NC40ads_H100_v5"),
    "mode": _choice("User", "System"),
    "subnet_address_prefixes": _prefixes,
    "vnet_subnet_id": resource_id("subnets"),
    "subnet_pool_key": _name,
    "zones": _zones,
    "priority": _choice("Regular", "Spot"),
    "eviction_policy": _choice("Delete", "Deallocate"),
    "spot_max_price": _price,
    "gpu_driver": _choice("Install", "None"),
    "gpu_instance_profile": _choice("MIG1g", "MIG2g", "MIG3g", "MIG4g", "MIG7g"),
    "max_pods": _whole(10, 250),
    "os_disk_size_gb": _whole(1, 2048),
    "os_disk_type": _choice("Managed", "Ephemeral"),
    "capacity_reservation_group_id": resource_id("capacityReservationGroups"),
    "should_enable_auto_scaling": as_boolean,
    "node_count": _whole(0, MOST_NODES),
    "min_count": _whole(0, MOST_NODES),
    "max_count": _whole(0, MOST_NODES),
    "node_labels": _labels,
    "node_taints": _taints,
    "tags": _tags,
    "max_surge": _node_share,
    "max_unavailable": _node_share,
    "undrainable_node_behavior": _choice("Cordon", "Schedule"),
    "time_slicing": as_whole,
    "mig_profile": as_text,
}
