"""An AKS pool's machines, for repairs. Deleting one lowers the pool's count."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, Replan, ServiceError
from ...._core.values import Json
from ...._kube.nodes.machines import PoolMachines, PoolState
from ...._kube.nodes.state import Node
from ..aks import connect_aks
from ..client import Azure, Busy, Reply
from ..cluster import AksCluster
from ..pool_map import AGENT_POOL_LABEL
from .bodies import resized_properties
from .live import LivePool


class AksMachines(PoolMachines):
    refills = False

    def __init__(self, options: Json, pool: str, deadline: Deadline) -> None:
        self._cluster = AksCluster(Azure(options, deadline), options["resource_group"], options["aks_cluster"])
        self.kube, self.selector = connect_aks(options, deadline, self._cluster), f"{AGENT_POOL_LABEL}={pool}"
        self._name = pool
        self._started: tuple[str, Reply] | None = None

    def read(self, nodes: Sequence[Node], doomed: Collection[str]) -> PoolState | None:
        if self._started:
            what, reply = self._started
            fault, self._started = self._cluster.azure.finish(reply, f"Azure to {what}"), None
            if fault:
                raise FleetError(f"Azure could not {what}: {fault.text}. Mend the cause, then run again.")
        if not (found := [LivePool.parse(each) for each in self._cluster.pools() if each["name"] == self._name]):
            return None
        self._pool = pool = found[0]
        machines = [each["name"] for each in self._cluster.machines(self._name)]
        is_scaled = pool.settings["should_enable_auto_scaling"] or pool.paused
        return PoolState(
            pool.mark.fleet if pool.mark else "",
            {machine.lower(): machine for machine in machines},
            machines,
            None if is_scaled else pool.count,
            awaited=f"Azure to finish with the node pool {self._name} ({pool.state})" if pool.in_progress else "",
        )

    def terminate(self, machine: str) -> None:
        self._start(f"delete the machine {machine}", lambda: self._cluster.delete_machine(self._name, machine))

    def resize(self, size: int) -> None:
        body, etag = resized_properties(self._pool, size), self._pool.etag
        self._start(f"grow the node pool {self._name}", lambda: self._cluster.put_pool(self._name, body, etag))

    def _start(self, what: str, send: Callable[[], Reply]) -> None:
        try:
            self._started = what, send()
        except ServiceError as error:
            if isinstance(error, Busy) or error.status == 412:
                raise Replan(f"another operation to end before we {what}") from error
            raise
