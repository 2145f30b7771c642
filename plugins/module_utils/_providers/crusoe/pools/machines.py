"""A Crusoe pool's VMs, for repairs. The pool replaces one that is deleted."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...._core.deadline import Deadline
from ...._core.values import Json
from ...._kube.nodes.machines import PoolMachines, PoolState
from ...._kube.nodes.state import Node
from ..client import Crusoe
from ..cluster import CmkCluster
from ..cmk import connect_cmk
from .pool import POOL_NAME_LABEL, Pool, instance_of


class CrusoeMachines(PoolMachines):
    def __init__(self, options: Json, pool: str, deadline: Deadline) -> None:
        self._cluster = CmkCluster(Crusoe(options, deadline), options["cmk_cluster"].strip())
        self.kube, self.selector = connect_cmk(options, deadline, self._cluster), f"{POOL_NAME_LABEL}={pool}"
        self._name, self._deadline = pool, deadline

    def read(self, nodes: Sequence[Node], doomed: Collection[str]) -> PoolState | None:
        own = (self._cluster.id, self._name)
        named = [
            Pool.parse(each) for each in self._cluster.project_pools() if (each["cluster_id"], each["name"]) == own
        ]
        if not (pool := min(named, key=lambda each: (each.created, each.id), default=None)):
            return None
        return PoolState(
            pool.mark.fleet if pool.mark else "",
            {node.name: instance_of(node) for node in nodes if instance_of(node) in pool.instance_ids},
            pool.instance_ids,
            pool.count,
            going=[each for each in doomed if each in pool.instance_ids and self._cluster.is_deleting_vm(each)],
        )

    def terminate(self, machine: str) -> None:
        self._cluster.delete_vm(machine, self._deadline)
