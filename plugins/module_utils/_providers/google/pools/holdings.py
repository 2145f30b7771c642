"""Lists a GKE cluster's node pools and their reservations, for the survey and for gke_node_pools_info."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...._core.deadline import Deadline
from ...._core.marks import as_label
from ...._core.options import validated
from ...._core.values import Json, named
from ...._journal.holdings import POOL, RESERVATION, Holding, Listing, Member, Surveyor
from ...clusters import CLUSTER_OPTIONS
from ..cluster import GkeCluster
from ..compute import Compute
from ..gke import connect_gke
from ..login import Login
from ..reservation import Reservation
from .live import LivePool
from .machines import GkeMachines
from .reservations import RECORD_KIND


def list_pools(options: Json, deadline: Deadline) -> Json:
    cluster = GkeCluster(options, named(options["cluster"], "cluster"), deadline)
    pools, reservations = _read(cluster)
    summary = {"name": cluster.name, "zones": list(cluster.zones)}
    return {
        "cluster": summary | {"version": cluster.version},
        "pools": [pool.describe() for pool in pools],
        "reservations": [each.describe() for each in reservations],
    }


class GkeSurveyor(Surveyor):
    provider = "gke"
    record_kinds = {RECORD_KIND: RESERVATION}  # noqa: RUF012

    def spell(self, text: str) -> str:
        return as_label(text)

    def machines(self, options: Json, pool: str, deadline: Deadline) -> GkeMachines:
        return GkeMachines(options, pool, deadline)

    def listing(self, member: Member, deadline: Deadline) -> Listing:
        options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
        cluster = GkeCluster(options, member.cluster, deadline)
        pools, reservations = _read(cluster)

        def holding(
            kind: str, fleet: str, name: str, hardware: str, count: int, paid: int, most: int
        ) -> partial[Holding]:
            price = member.prices.get(hardware)
            return partial(
                Holding,
                *(self.provider, kind, fleet, name, name),
                cluster=member.cluster,
                scope=member.scope,
                hardware=hardware,
                size=f"{count} x {hardware}",
                machines=count,
                hourly_cost=lambda: price and price * paid if paid else 0.0,
                most_hourly_cost=lambda: price and price * most if most else None,
                spell=as_label,
            )

        found = [
            holding(RESERVATION, each.mark.fleet, each.mark.name, each.machine_type, each.count, each.count, 0)(
                id=each.id, is_mark_final=True
            )
            for each in reservations
            if each.mark
        ]
        for pool in (each for each in pools if each.status != "STOPPING"):
            most = (pool.range_of(pool.autoscaling) or (0, 0))[1]
            paid = (0, 0) if any(each.name == pool.reservation_name for each in reservations) else (pool.size, most)
            fleet = pool.mark.fleet if pool.mark else ""
            make = holding(POOL, fleet, pool.name, pool.machine_type, pool.size, *paid)
            found.append(make(is_marked=pool.mark is not None, bills=bool(pool.size or most)))
        return Listing(tuple(found), lambda: connect_gke(options, deadline, cluster).access)

    def confirm(self, recorded: Holding, connection: Json, deadline: Deadline) -> Holding | None:
        login = Login(validated(CLUSTER_OPTIONS, connection, "gpufleet_connection"), deadline)
        if recorded.recorded_in != login.project:
            return recorded
        return recorded if any(each["id"] == recorded.id for each in Compute(login, deadline).reservations()) else None


def _read(cluster: GkeCluster) -> tuple[list[LivePool], list[Reservation]]:
    """Read the cluster's pools, and the reservations that any fleet has bought for them."""
    reservations = map(Reservation.parse, cluster.compute.reservations())
    pools = [LivePool.read(each, cluster.compute) for each in cluster.pools()]
    return pools, [
        _with_pools_fleet(each, pools) for each in reservations if each.is_marked_for(cluster.name, cluster.location)
    ]


def _with_pools_fleet(reservation: Reservation, pools: list[LivePool]) -> Reservation:
    """Take the fleet's name from the pool that it was bought for. Its own mark cannot follow a fleet's rename."""
    mark = reservation.mark
    for pool in pools:
        if mark and pool.mark and (pool.name, pool.reservation_name) == (mark.name, reservation.name):
            return replace(reservation, mark=replace(mark, fleet=pool.mark.fleet))
    return reservation
