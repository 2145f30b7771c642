"""Lists an AKS cluster's node pools for the survey."""

from __future__ import annotations

from functools import cache, partial

from ...._core.deadline import Deadline
from ...._core.options import validated
from ...._core.values import Json
from ...._journal.holdings import POOL, Holding, Listing, Member, Surveyor
from ...clusters import CLUSTER_OPTIONS
from ..aks import connect_aks
from ..client import Azure
from ..cluster import AksCluster
from ..prices import RetailPrices
from .live import LivePool
from .machines import AksMachines


class AksSurveyor(Surveyor):
    provider = "aks"

    def machines(self, options: Json, pool: str, deadline: Deadline) -> AksMachines:
        return AksMachines(options, pool, deadline)

    def listing(self, member: Member, deadline: Deadline) -> Listing:
        options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
        cluster = AksCluster(Azure(options, deadline), options["resource_group"], member.cluster)
        prices = cache(lambda: RetailPrices(cluster.azure, cluster.location, member.prices))

        def cost(pool: LivePool, nodes: int | None) -> float | None:
            return None if nodes is None else prices().of(pool.settings, nodes)

        holdings = (
            Holding(
                *(self.provider, POOL, pool.mark.fleet if pool.mark else "", pool.name, pool.name),
                cluster=member.cluster,
                scope=member.scope,
                hardware=pool.settings["vm_size"],
                size=f"{pool.count} x {pool.settings['vm_size']}",
                machines=pool.count,
                is_marked=pool.mark is not None,
                # A pool with no nodes may still bill, because its autoscaler may add some at any time.
                bills=bool(pool.count or pool.settings["max_count"]),
                hourly_cost=partial(cost, pool, pool.count),
                most_hourly_cost=partial(cost, pool, pool.settings["max_count"]),
            )
            for pool in map(LivePool.parse, cluster.pools())
            if pool.state != "Deleting"
        )
        return Listing(tuple(holdings), lambda: connect_aks(options, deadline, cluster).access)
