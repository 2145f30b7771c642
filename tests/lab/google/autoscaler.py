"""GKE's autoscaler: one node for each pod that fits nowhere. It never grows a pool just to reach its minimum."""

from __future__ import annotations

import time

from lab.cluster.api import condition
from lab.cluster.pods import GPU, is_workload, requested, tolerates
from lab.google import nodes
from lab.google.books import GkeCluster, Group
from lab.google.capacity import Capacity
from lab.google.catalog import MACHINE_TYPES, Settings
from lab.google.groups import Groups
from lab.web import Json


class Autoscaler:
    def __init__(self, settings: Settings, capacity: Capacity, groups: Groups) -> None:
        self._settings, self._capacity, self._groups = settings, capacity, groups
        self._helped: set[str] = set()
        self._empty_since: dict[str, float] = {}

    def tick(self, cluster: GkeCluster) -> None:
        pools = [each for each in cluster.pools.values() if each.fields.get("autoscaling", {}).get("enabled")]
        groups = [group for pool in pools if not pool.busy for group in pool.groups.values()]
        if not (cluster.control_plane and groups):
            return
        for pod in cluster.control_plane.list("Pod", fields="spec.nodeName="):
            stuck = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
            useful = [group for group in groups if stuck and self._would_help(group, pod)]
            if useful and pod["metadata"]["uid"] not in self._helped:
                self._helped.add(pod["metadata"]["uid"])
                self._groups.start(min(useful, key=lambda group: len(group.wanted)).add())
        if (limit := self._settings.scale_down_seconds) is not None:
            for group in groups:
                self._shrink(group, limit)

    def _would_help(self, group: Group, pod: Json) -> bool:
        pool, (size, _least, most) = group.pool, _bounds(group)
        # A queued pool grows only for a ProvisioningRequest.
        if size >= most or pool.fields.get("queuedProvisioning", {}).get("enabled"):
            return False
        cpus = MACHINE_TYPES[pool.config["machineType"]].cpus
        fits = requested(pod, GPU) <= nodes.advertised(pool) and requested(pod, "cpu") <= cpus
        selected = pod["spec"].get("nodeSelector", {}).items() <= nodes.labels_of(pool, group.zone).items()
        tolerated = tolerates(pod, nodes.taints_of(pool.config))
        return fits and selected and tolerated and self._capacity.can_supply(pool, group.zone)

    def _shrink(self, group: Group, limit: float) -> None:
        for instance in [each for each in group.wanted if each.running]:
            if any(map(is_workload, nodes.pods_on(instance))):
                self._empty_since.pop(instance.id, None)
                continue
            size, least, _most = _bounds(group)
            if time.monotonic() - self._empty_since.setdefault(instance.id, time.monotonic()) >= limit and size > least:
                self._groups.remove(instance)


def _bounds(group: Group) -> tuple[int, int, int]:
    """Give the size that the limits apply to, which is the zone's or the whole pool's, and the limits."""
    limits = group.pool.fields["autoscaling"]
    if limits.get("totalMaxNodeCount"):
        return sum(group.pool.targets.values()), limits.get("totalMinNodeCount", 0), limits["totalMaxNodeCount"]
    return len(group.wanted), limits.get("minNodeCount", 0), limits.get("maxNodeCount", 0)
