"""A pool's machines, as Nodes on a real API server. With no such server they exist only in Azure's books."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass, field

from lab.azure.catalog import LOCATION, NODE_GROUP, SUBSCRIPTION, Settings, size_named
from lab.azure.operations import Operation
from lab.cluster.api import ApiError, condition, name_of
from lab.cluster.cluster import Cluster
from lab.cluster.pods import GPU, is_workload, requested, tolerates
from lab.web import Json

POOL_LABEL = "kubernetes.azure.com/agentpool"


@dataclass
class Pool:
    name: str
    properties: Json
    state: str = "Creating"
    etag: str = ""
    error: Json | None = None
    operation: Operation | None = None
    machines: list[str] = field(default_factory=list)

    @property
    def taints(self) -> list[Json]:
        return [_taint(text) for text in self.properties.get("nodeTaints", [])]

    @property
    def labels(self) -> dict[str, str]:
        return self.properties.get("nodeLabels", {}) | {
            POOL_LABEL: self.name,
            "agentpool": self.name,
            "kubernetes.azure.com/cluster": NODE_GROUP,
            "kubernetes.azure.com/mode": self.properties["mode"].lower(),
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": self.properties["vmSize"],
            "topology.kubernetes.io/region": LOCATION,
        }


class Machines:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._numbers = itertools.count()
        self._empty_since: dict[str, float] = {}
        self._helped: set[str] = set()
        self.cluster: Cluster | None = None
        self.killed: list[str] = []

    def launch(self, pool: Pool) -> None:
        number, scale_set = next(self._numbers), f"aks-{pool.name}-12345678-vmss"
        name, size = f"{scale_set}{number:06d}", size_named(pool.properties["vmSize"])
        pool.machines.append(name)
        if self.cluster and self._settings.nodes_join:
            gpus = size.gpus if self._settings.gpus_appear else 0
            node = self.cluster.kubelet.node(name, gpus, size.model, size.cpus, size.memory_gb * 1024)
            node["metadata"]["labels"] |= pool.labels
            compute = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{NODE_GROUP.lower()}/providers/Microsoft.Compute"
            provider_id = f"azure://{compute}/virtualMachineScaleSets/{scale_set}/virtualMachines/{number}"
            node["spec"] = {"providerID": provider_id, "taints": pool.taints}
            self.cluster.create(node)

    def remove(self, pool: Pool, name: str) -> None:
        pool.machines.remove(name)
        if self.cluster:
            for pod in self._pods_on(name):
                if is_workload(pod):
                    self.killed.append(name_of(pod))
                self.cluster.delete("Pod", name_of(pod), pod["metadata"]["namespace"], gracePeriodSeconds=0)
            self.cluster.delete("Node", name)

    def restyle(self, pool: Pool, old: Pool) -> None:
        """Bring the pool's labels and taints to its nodes, and keep everyone else's."""
        for node in self.cluster.list("Node", labels=f"{POOL_LABEL}={pool.name}") if self.cluster else []:
            ours = {(each["key"], each["effect"]) for each in old.taints + pool.taints}
            others = [each for each in node["spec"].get("taints", []) if (each["key"], each["effect"]) not in ours]
            labels = dict.fromkeys(old.labels) | pool.labels
            self.cluster.patch(node, {"metadata": {"labels": labels}, "spec": {"taints": others + pool.taints}})

    def blocked_by_budgets(self, pool: Pool) -> list[str]:
        blocked = []
        for pod in (pod for name in pool.machines for pod in self._pods_on(name) if is_workload(pod)):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
            try:
                self.cluster.request("POST", f"{self.cluster.path_of(pod)}/eviction?dryRun=All", eviction)
            except ApiError as error:
                if error.status == 429:
                    blocked.append(name_of(pod))
        return blocked

    def autoscale(self, pools: list[Pool]) -> None:
        """One node for each pod that fits nowhere, and none that stays empty above the minimum."""
        if not (self.cluster and pools):
            return
        for pod in self.cluster.list("Pod", fields="spec.nodeName="):
            stuck = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
            pool = next((each for each in pools if self._would_help(each, pod)), None)
            if stuck and pool and pod["metadata"]["uid"] not in self._helped:
                self._helped.add(pod["metadata"]["uid"])
                self.launch(pool)
                pool.properties["count"] = len(pool.machines)
        if self._settings.scale_down_seconds is not None:
            for pool in pools:
                self._shrink(pool)

    def _would_help(self, pool: Pool, pod: Json) -> bool:
        properties, size = pool.properties, size_named(pool.properties["vmSize"])
        room = len(pool.machines) < properties["maxCount"] and properties["vmSize"] not in self._settings.sold_out
        fits = requested(pod, GPU) <= size.gpus and requested(pod, "cpu") <= size.cpus
        selected = pod["spec"].get("nodeSelector", {}).items() <= pool.labels.items()
        return room and fits and selected and tolerates(pod, pool.taints)

    def _shrink(self, pool: Pool) -> None:
        for name in list(pool.machines):
            if any(map(is_workload, self._pods_on(name))):
                self._empty_since.pop(name, None)
                continue
            empty_for = time.monotonic() - self._empty_since.setdefault(name, time.monotonic())
            # A test may have switched scaling down off since this pass began.
            limit = self._settings.scale_down_seconds
            if limit is not None and empty_for >= limit and len(pool.machines) > pool.properties["minCount"]:
                self.remove(pool, name)
                pool.properties["count"] = len(pool.machines)

    def _pods_on(self, node: str) -> list[Json]:
        return self.cluster.list("Pod", fields=f"spec.nodeName={node}") if self.cluster else []


def _taint(text: str) -> Json:
    pair, _colon, effect = text.rpartition(":")
    key, _equals, value = pair.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})
