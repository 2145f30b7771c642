"""Prices a GKE cluster's pools and reservations, and reports the upgrades that would end their jobs. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._core.marks import as_label
from ....module_utils._core.values import Json
from ....module_utils._providers.google.pools.live import upgrade_notice
from ....module_utils._providers.google.pools.reservations import RECORD_KIND
from ..._audit.clusters import owned_pools, purge
from ..._audit.model import CRITICAL, WARNING, Cluster, Tally
from ..._output.commands import playbook


@dataclass(frozen=True)
class AuditedGke(Cluster):
    pools_choose_taints = True

    location: str = ""
    # The pools that GKE is allowed to upgrade.
    upgrading: frozenset[str] = frozenset()

    @classmethod
    def judge(cls, tally: Tally, clusters: Sequence[AuditedGke]) -> None:
        for cluster in (each for each in clusters if each.audited):
            if found := tally.read(cluster, "gke", "GKE's node pools", billed=True):
                ours = [each for each in found["reservations"] if each["fleet"] == as_label(cluster.fleet)]
                for reservation in ours:
                    _judge_reservation(tally, cluster, reservation)
                for pool in owned_pools(tally, cluster, found["pools"]):
                    _judge_pool(tally, cluster, pool, pool["reservation_name"] in (each["name"] for each in ours))

    def declares(self, entry: Json) -> bool:
        place = (self.fleet, RECORD_KIND, self.location, self.name)
        return (entry["fleet"], entry["kind"], *entry["scope"]) == place and entry["name"] in self.pools

    def account_options(self, with_cluster: bool) -> dict[str, str]:
        return {"gke_cluster": self.name, "gke_location": self.location} if with_cluster else {}


def _judge_reservation(tally: Tally, cluster: AuditedGke, reservation: Json) -> None:
    subject, kind, count = f"{cluster.host}/{reservation['pool']}", reservation["machine_type"], reservation["count"]
    tally.seen.add(reservation["id"])
    tally.charge("gke", subject, reservation["id"], kind, count, tally.price(kind), idle=count - reservation["in_use"])
    if reservation["pool"] not in cluster.pools:
        message = "The reservation has the fleet's mark, and no inventory declares its pool. Declare it, or purge it."
        tally.find(CRITICAL, "undeclared", reservation["id"], message, purge(cluster))


def _judge_pool(tally: Tally, cluster: AuditedGke, pool: Json, is_prepaid: bool) -> None:
    name, kind = pool["name"], pool["machine_type"]
    subject, converge = f"{cluster.host}/{name}", playbook("site", "--tags", "capacity")
    if not is_prepaid:
        tally.charge("gke", subject, name, kind, len(pool["instances"]), tally.price(kind), most=pool["max_count"])
    if pool["auto_upgrade"] and name not in cluster.upgrading:
        message = "GKE may upgrade the pool at any time, which ends its jobs after an hour and may move the driver."
        tally.find(WARNING, "auto_upgrade", subject, message, converge, cluster.host)
    elif notice := upgrade_notice(pool, tally.now):
        tally.find(WARNING, "auto_upgrade", subject, notice, converge, cluster.host)
