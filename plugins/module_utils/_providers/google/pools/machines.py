"""A GKE pool's machines, for repairs. Deleting one lowers its group's target."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...._core.deadline import Deadline
from ...._core.values import Json
from ...._kube.nodes.machines import PoolMachines, PoolState
from ...._kube.nodes.state import Node
from ..cluster import GkeCluster
from ..gke import POOL_LABEL, connect_gke
from .live import LivePool, machine_of


class GkeMachines(PoolMachines):
    refills = False

    def __init__(self, options: Json, pool: str, deadline: Deadline) -> None:
        self._cluster, self._name = GkeCluster(options, options["gke_cluster"], deadline), pool
        self.kube, self.selector = connect_gke(options, deadline, self._cluster), f"{POOL_LABEL}={pool}"

    def read(self, nodes: Sequence[Node], doomed: Collection[str]) -> PoolState | None:
        if not (found := [each for each in self._cluster.pools() if each["name"] == self._name]):
            return None
        self._pool = pool = LivePool.read(found[0], self._cluster.compute)
        is_busy = pool.in_progress or pool.lacks_groups
        return PoolState(
            pool.mark.fleet if pool.mark else "",
            {node.name: machine_of(node) for node in nodes if machine_of(node) in pool.machines},
            pool.machines,
            None if pool.autoscaling.get("enabled") else pool.size,
            going=[each.name for each in pool.instances if each.is_going],
            awaited=f"GKE to finish with the node pool {self._name} ({pool.status})" if is_busy else "",
        )

    def terminate(self, machine: str) -> None:
        self._cluster.compute.delete_instances(self._pool.group_of(machine), [machine])

    def resize(self, size: int) -> None:
        # GKE's own call sets every zone alike, which could end a machine where a shrink has left them uneven.
        sizes = {group: group.target for group in self._pool.groups}
        for _missing in range(size - self._pool.size):
            sizes[min(sizes, key=lambda group: (sizes[group], group.zone))] += 1
        for group, target in sizes.items():
            if target != group.target:
                self._cluster.compute.resize_group(group, target)
