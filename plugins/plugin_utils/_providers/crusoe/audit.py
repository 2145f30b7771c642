"""Prices a Crusoe cluster's pools. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._audit.clusters import owned_pools
from ..._audit.model import Cluster, Tally


@dataclass(frozen=True)
class AuditedCmk(Cluster):
    @classmethod
    def judge(cls, tally: Tally, clusters: Sequence[AuditedCmk]) -> None:
        for cluster in (each for each in clusters if each.audited):
            _judge_pools(tally, cluster)


def _judge_pools(tally: Tally, cluster: Cluster) -> None:
    found = tally.read(cluster, "cmk", "Crusoe's node pools", billed=True)
    for pool in owned_pools(tally, cluster, found["pools"] if found else ()):
        product, count = pool["product_name"], len(pool["instance_ids"])
        tally.charge("cmk", f"{cluster.host}/{pool['name']}", pool["id"], product, count, tally.price(product))
