"""Judges any cluster's GPU nodes, and finds the pools that a fleet owns. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._core.values import Json
from ...module_utils._fleet.providers import SURVEYORS
from ...module_utils._providers.clusters import SERVICES
from .._output.commands import playbook
from .model import CRITICAL, WARNING, Cluster, Tally, kubectl

# Taints that Kubernetes and the clouds put on for reasons of their own.
INCIDENTAL_TAINTS = (
    *("node.", "karpenter.sh/", "ToBeDeletedByClusterAutoscaler"),
    *(taint.partition("/")[0] + "/" for service in SERVICES for taint in service.node_taints),
)


def purge(cluster: Cluster) -> str:
    """Build the command that purges a cluster. Its --limit is built in, so it is never widened to other clusters."""
    return playbook("site", "--tags", "capacity", "-e", f"{cluster.provider}_purge=true", "--limit", cluster.host)


def owned_pools(tally: Tally, cluster: Cluster, pools: Iterable[Json]) -> list[Json]:
    """Return the pools that are declared or have the fleet's mark, and report those that are only marked."""
    mark = SURVEYORS[cluster.provider].spell(cluster.fleet)
    owned = [pool for pool in pools if pool["name"] in cluster.pools or pool["fleet"] == mark]
    for name in (pool["name"] for pool in owned if pool["name"] not in cluster.pools):
        message = "The pool has the fleet's mark, and no inventory declares it present. Declare it, or purge it."
        tally.find(CRITICAL, "undeclared", f"{cluster.host}/{name}", message, purge(cluster))
    return owned


def judge_nodes(tally: Tally, cluster: Cluster) -> None:
    found = tally.read(cluster, "nodes", "the cluster's nodes")
    for node in found["nodes"] if found else ():
        subject, describe = f"{cluster.host}/{node['name']}", kubectl(cluster, "describe", "node", node["name"])
        if cluster.taint_key and not any(_keeps_pods_off(cluster, taint) for taint in node["taints"]):
            advice = " Give its pool one, or move its work to a pool." if cluster.pools_choose_taints else ""
            message = f"The GPU node has no GPU taint, so any pod can take its room.{advice}"
            tally.find(WARNING, "untainted_node", subject, message, playbook("site"), cluster.host)
        tally.load_tests |= {subject: node["last_load_test"]} if node["last_load_test"] else {}
        for fault in node["faults"]:
            tally.find(CRITICAL, "unhealthy_gpu", subject, fault["message"], playbook("repair"), cluster.host)
        if node["in_repair"] and not node["faults"]:
            message = "The node is cordoned for a repair, and bills. A passed load test brings it back."
            tally.find(WARNING, "unhealthy_gpu", subject, message, playbook("repair"), cluster.host)
        if not node["ready"]:
            tally.find(WARNING, "unhealthy_gpu", subject, "The GPU node is not Ready.", describe)
        elif not node["gpu_capacity"]:
            message = "The GPU node is Ready and offers no GPU. Unless it is new, its driver or device plugin is down."
            tally.find(CRITICAL, "unhealthy_gpu", subject, message, describe)
        elif node["gpus"] < node["gpu_capacity"]:
            message = f"The device plugin offers only {node['gpus']} of the node's {node['gpu_capacity']} GPUs."
            tally.find(CRITICAL, "unhealthy_gpu", subject, message, describe)


def _keeps_pods_off(cluster: Cluster, taint: Json) -> bool:
    chosen = cluster.pools_choose_taints and not taint["key"].startswith(INCIDENTAL_TAINTS)
    return bool(taint["effect"] != "PreferNoSchedule" and (chosen or taint["key"] == cluster.taint_key))
