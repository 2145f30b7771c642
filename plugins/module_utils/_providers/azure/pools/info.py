"""Lists a cluster's node pools."""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...._core.values import Json
from ..client import Azure
from ..cluster import AksCluster
from ..prices import RetailPrices
from .live import LivePool

CLUSTER_NAME_OPTIONS: Json = {
    "cluster_name": {"type": "str", "required": True},
    "resource_group": {"type": "str", "required": True},
}


def open_cluster(options: Json, deadline: Deadline) -> AksCluster:
    return AksCluster(Azure(options, deadline), options["resource_group"], options["cluster_name"])


def list_pools(options: Json, deadline: Deadline) -> Json:
    cluster = open_cluster(options, deadline)
    pools = {pool.name: pool.describe() for pool in map(LivePool.parse, cluster.pools())}
    if options.get("with_cost"):
        prices = RetailPrices(cluster.azure, cluster.location)
        pools = {name: pool | {"hourly_price": prices.of(pool)} for name, pool in pools.items()}
    return {"pools": pools}
