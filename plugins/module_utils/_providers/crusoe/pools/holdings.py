"""Lists a Crusoe project's node pools for the survey."""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...._core.marks import as_label
from ...._core.options import validated
from ...._core.values import Json
from ...._journal.holdings import POOL, Holding, Listing, Member, Surveyor
from ...clusters import CLUSTER_OPTIONS
from ..client import Crusoe
from ..cluster import CmkCluster
from ..cmk import connect_cmk
from .machines import CrusoeMachines
from .pool import Pool


class CmkSurveyor(Surveyor):
    provider = "cmk"

    def spell(self, text: str) -> str:
        return as_label(text)

    def machines(self, options: Json, pool: str, deadline: Deadline) -> CrusoeMachines:
        return CrusoeMachines(options, pool, deadline)

    def listing(self, member: Member, deadline: Deadline) -> Listing:
        options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
        cluster = CmkCluster(Crusoe(options, deadline), member.cluster)
        holdings = []
        for item in cluster.project_pools():
            pool, is_here = Pool.parse(item), item["cluster_id"] == cluster.id
            if (is_here or pool.mark) and pool.state != "STATE_DELETING":
                holdings.append(
                    Holding(
                        *(
                            self.provider,
                            POOL,
                            pool.mark.fleet if pool.mark else "",
                            as_label(pool.name),
                            pool.name,
                            pool.id,
                        ),
                        cluster=pool.mark.cluster if pool.mark and not is_here else as_label(member.cluster),
                        hardware=pool.product_name,
                        size=f"{max(pool.count, len(pool.instance_ids))} x {pool.product_name}",
                        machines=max(pool.count, len(pool.instance_ids)),
                        spell=as_label,
                        bills=bool(pool.count or pool.instance_ids),
                    )
                )
        return Listing(tuple(holdings), lambda: connect_cmk(options, deadline, cluster).access)
