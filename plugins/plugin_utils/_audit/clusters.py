"""Judges AKS and Crusoe pools, OSMO, and any cluster's GPU nodes. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._core.marks import as_label
from ...module_utils._core.values import Json
from .model import CRITICAL, WARNING, Cluster, Tally, kubectl, playbook

# Taints that Kubernetes and the clouds put on for reasons of their own.
INCIDENTAL_TAINTS = ("node.", "karpenter.sh/", "kubernetes.azure.com/", "ToBeDeletedByClusterAutoscaler")


def purge(cluster: Cluster) -> str:
    """With its limit built in, so that it is never widened to other clusters."""
    return playbook("site", "--tags", "capacity", "-e", f"{cluster.provider}_purge=true", "--limit", cluster.host)


def owned_pools(tally: Tally, cluster: Cluster, pools: Iterable[Json]) -> list[Json]:
    """Those that are declared or marked. One that is only marked is a finding."""
    mark = as_label(cluster.fleet) if cluster.provider == "cmk" else cluster.fleet
    owned = [pool for pool in pools if pool["name"] in cluster.pools or pool["fleet"] == mark]
    for name in (pool["name"] for pool in owned if pool["name"] not in cluster.pools):
        message = "The pool has the fleet's mark, and no inventory declares it present. Declare it, or purge it."
        tally.find(CRITICAL, "undeclared", f"{cluster.host}/{name}", message, purge(cluster))
    return owned


def judge_aks(tally: Tally, cluster: Cluster) -> None:
    found = tally.read(cluster, "aks", "Azure's node pools", billed=True)
    pools = [{**pool, "name": name} for name, pool in found["pools"].items()] if found else []
    for pool in owned_pools(tally, cluster, pools):
        name, size = pool["name"], pool["vm_size"]
        tally.charge("aks", f"{cluster.host}/{name}", name, size, pool["node_count"], tally.price(size))
    if cluster.osmo_pools is not None and (osmo := tally.read(cluster, "osmo", "OSMO's pools")):
        live = {pool["name"] for pool in pools} if found else None
        _judge_osmo(tally, cluster, cluster.osmo_pools, osmo["pools"], live)


def judge_cmk(tally: Tally, cluster: Cluster) -> None:
    found = tally.read(cluster, "cmk", "Crusoe's node pools", billed=True)
    for pool in owned_pools(tally, cluster, found["pools"] if found else ()):
        product, count = pool["product_name"], len(pool["instance_ids"])
        tally.charge("cmk", f"{cluster.host}/{pool['name']}", pool["id"], product, count, tally.price(product))


def judge_nodes(tally: Tally, cluster: Cluster) -> None:
    found = tally.read(cluster, "nodes", "the cluster's nodes")
    for node in found["nodes"] if found else ():
        subject, describe = f"{cluster.host}/{node['name']}", kubectl(cluster, "describe", "node", node["name"])
        if cluster.taint_key and not any(_keeps_pods_off(cluster, taint) for taint in node["taints"]):
            advice = " Give its pool one, or move its work to a pool." if cluster.provider in ("eks", "aks") else ""
            message = f"The GPU node has no GPU taint, so any pod can take its room.{advice}"
            tally.find(WARNING, "untainted_node", subject, message, playbook("site"), cluster.host)
        if not node["ready"]:
            tally.find(WARNING, "unhealthy_gpu", subject, "The GPU node is not Ready.", describe)
        elif not node["gpu_capacity"]:
            message = "The GPU node is Ready and offers no GPU. Unless it is new, its driver or device plugin is down."
            tally.find(CRITICAL, "unhealthy_gpu", subject, message, describe)
        elif node["gpus"] < node["gpu_capacity"]:
            message = f"The device plugin offers only {node['gpus']} of the node's {node['gpu_capacity']} GPUs."
            tally.find(CRITICAL, "unhealthy_gpu", subject, message, describe)


def _keeps_pods_off(cluster: Cluster, taint: Json) -> bool:
    """A pool on EKS or AKS chooses its own taints."""
    chosen = cluster.provider in ("eks", "aks") and not taint["key"].startswith(INCIDENTAL_TAINTS)
    return bool(taint["effect"] != "PreferNoSchedule" and (chosen or taint["key"] == cluster.taint_key))


def _judge_osmo(
    tally: Tally, cluster: Cluster, wanted: frozenset[str], served: list[Json], live: set[str] | None
) -> None:
    def stale(name: str, message: str, command: str, limit: str = "") -> None:
        tally.find(WARNING, "stale_osmo_pool", f"{cluster.host}/{name}", message, command, limit)

    converge = playbook("site", "--tags", "capacity")
    for pool in (each for each in served if (each["fleet"], each["cluster"]) == (cluster.fleet, cluster.name)):
        if pool["name"] not in wanted:
            stale(pool["name"], "OSMO has this pool of the fleet's, and no inventory declares it.", purge(cluster))
        elif live is not None and pool["name"] not in live:
            message = "OSMO has this pool and AKS has no such node pool, so its workflows never start."
            stale(pool["name"], message, converge, cluster.host)
    for name in sorted(wanted.intersection(live or ()) - {pool["name"] for pool in served}):
        stale(name, "AKS has this node pool, and OSMO has no pool for it.", converge, cluster.host)
