"""Prices an AKS cluster's pools, and compares OSMO's with them. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._core.values import Json
from ..._audit.clusters import owned_pools, purge
from ..._audit.model import WARNING, Cluster, Tally
from ..._output.commands import playbook


@dataclass(frozen=True)
class AuditedAks(Cluster):
    pools_choose_taints = True

    # None for a cluster without OSMO.
    osmo_pools: frozenset[str] | None = None

    @classmethod
    def judge(cls, tally: Tally, clusters: Sequence[AuditedAks]) -> None:
        for cluster in (each for each in clusters if each.audited):
            _judge_pools(tally, cluster)


def _judge_pools(tally: Tally, cluster: AuditedAks) -> None:
    found = tally.read(cluster, "aks", "Azure's node pools", billed=True)
    pools = [{**pool, "name": name} for name, pool in found["pools"].items()] if found else []
    for pool in owned_pools(tally, cluster, pools):
        name, size = pool["name"], pool["vm_size"]
        price = tally.price(size, pool.get("hourly_price"))
        tally.charge("aks", f"{cluster.host}/{name}", name, size, pool["node_count"], price, most=pool.get("max_count"))
    if cluster.osmo_pools is not None and (osmo := tally.read(cluster, "osmo", "OSMO's pools")):
        live = {pool["name"] for pool in pools} if found else None
        _judge_osmo(tally, cluster, cluster.osmo_pools, osmo["pools"], live)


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
