"""What the planner knows about a cluster, and the changes that it can ask of Azure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...._core.values import Json
from ...._kube.nodes.pods import Pod
from ...._kube.nodes.retire_plan import Retirement
from ...._kube.nodes.state import Node
from ..osmo.plan import OsmoWorld
from ..pool_map import AGENT_POOL_LABEL
from .live import LivePool, Subnet, VmSize


@dataclass(frozen=True)
class PutPool:
    name: str
    # These three fields tell one write from another. The rest echoes what was last read.
    changes: Json
    attempt: int
    earlier_writes: int
    properties: Json = field(compare=False)
    etag: str | None = field(compare=False)
    adds_nodes: bool = field(default=False, compare=False)
    evicts: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class PausePool:
    name: str
    attempt: int
    properties: Json = field(compare=False)
    etag: str = field(compare=False)


@dataclass(frozen=True)
class DeletePool:
    name: str
    attempt: int
    etag: str = field(compare=False)


@dataclass(frozen=True)
class PutSubnet:
    id: str
    properties: Json
    attempt: int


@dataclass(frozen=True)
class DeleteSubnet:
    id: str
    attempt: int


@dataclass(frozen=True)
class Network:
    id: str = ""
    address_space: tuple[str, ...] = ()
    subnets: tuple[Subnet, ...] = ()

    def subnet(self, subnet_id: str | None) -> Subnet | None:
        return next((each for each in self.subnets if each.id.lower() == (subnet_id or "").lower()), None)


@dataclass(frozen=True)
class AksWorld:
    cluster_id: str
    pools: Mapping[str, LivePool]
    location: str = ""
    # With Azure CNI and no overlay, pods take addresses from their node's subnet.
    pods_take_addresses: bool = False
    network: Network = Network()
    nodes: tuple[Node, ...] = ()
    # The pods of only those pools that may lose work.
    pods: tuple[Pod, ...] = ()
    # The names of such a pool's machines at Azure, in lower case.
    machines: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # VM sizes by name in lower case. Read only when nodes are to be added.
    sizes: Mapping[str, VmSize] = field(default_factory=dict)
    # The use and the limit of each quota, by name in lower case. Read with `sizes`, until the first write.
    quotas: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    # By pool, the price of one node. Read with `sizes`.
    prices: Mapping[str, float | None] = field(default_factory=dict)
    # False after the first write, when our own traces, such as addresses not yet freed, would fail the checks.
    untouched: bool = True
    # The pools that this run has seen gaining nodes.
    growing: frozenset[str] = frozenset()
    # Counts the writes that were overtaken or got no answer, and so may have to be sent again.
    attempt: int = 0
    # By pool, this run's writes that have shown. One may be needed again, as after a second Spot eviction.
    shown_writes: Mapping[str, int] = field(default_factory=dict)
    osmo: OsmoWorld | None = None
    identity_type: str = "UserAssigned"
    # This fleet's trial pools, which are not among `pools`, and the pools whose trial has passed in this run.
    trials: tuple[LivePool, ...] = ()
    tried: frozenset[str] = frozenset()

    @property
    def lasting(self) -> dict[str, LivePool]:
        return {name: pool for name, pool in self.pools.items() if pool.state != "Deleting"}

    @property
    def system_subnet(self) -> Subnet | None:
        ids = (pool.settings["vnet_subnet_id"] for pool in self.pools.values() if pool.is_system)
        return next(filter(None, map(self.network.subnet, ids)), None)

    def pod_network(self, pool: str) -> Json:
        """Return a new pool's pod subnet: its namesake's, or else a system pool's. All pools have one, or none."""
        for each in sorted(self.pools.values(), key=lambda each: (each.name != pool, not each.is_system)):
            if each.properties.get("podSubnetID"):
                keys = ("podSubnetID", "podIPAllocationMode")
                return {key: each.properties[key] for key in keys if each.properties.get(key)}
        return {}

    def nodes_of(self, pool: str) -> list[Node]:
        return [node for node in self.nodes if node.labels.get(AGENT_POOL_LABEL) == pool]

    def retirement(self, pool: str) -> Retirement:
        return Retirement(self.nodes_of(pool), self.pods, self.machines.get(pool, ()), lambda node: node.name)

    def size(self, name: str | None) -> VmSize | None:
        return self.sizes.get((name or "").lower())
