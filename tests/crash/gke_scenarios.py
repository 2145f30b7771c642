"""GKE's pools and their reservations."""

from lab.google.catalog import REGION, ZONES

from crash.cluster_scenarios import Busy
from crash.repair_scenarios import Repair
from crash.scenario import OnCluster

L4 = "g2-standard-8"


class CreateGkePool(OnCluster):
    module = "gke_node_pools"
    purchases = 1

    def prepare(self):
        self.google = self.bench.google
        self.google.settings.autoscaler_runs, self.google.settings.operation_seconds = False, 0.2
        self.google.add_cluster(self.cluster, system_pool=False)
        self.pool = {"machine_type": L4, "node_count": 1}
        self.options |= {"fleet": "research", "cluster": "vision", "gke_location": REGION}
        self.options["node_pools"] = {self.name: self.pool}

    def nodes(self):
        return self.cluster.list("Node", labels=f"cloud.google.com/gke-nodepool in ({self.name},{self.name}new)")

    def billing(self):
        machines = {each.name: each.pool.name for each in list(self.google.instances) if not each.reservation}
        # One that meets a stockout shows for a moment, and is never granted.
        granted = (each for each in list(self.google.reservations) if each.status != "CREATING")
        return machines | {each.id: self.name for each in granted}

    def reached(self):
        return self._holds(*self.options["node_pools"])

    def _holds(self, *names):
        states = {name: (pool.status, len(pool.members)) for name, pool in self.google.pools.items()}
        counts = {len(self.billing()), len(self.nodes())}
        return states == dict.fromkeys(names, ("RUNNING", 1)) and counts == {len(names)} and not self.cordoned()


class CreateGkePoolPastAStockout(CreateGkePool):
    def prepare(self):
        super().prepare()
        self.google.set_stock(L4, 0, ZONES[0])


class ReserveGkePool(CreateGkePoolPastAStockout):
    def prepare(self):
        super().prepare()
        self.pool["capacity_type"] = "reserved"


class GrowGkePool(CreateGkePool):
    count_before = 0

    def prepare(self):
        super().prepare()
        self.converge(node_pools={self.name: self.pool | {"node_count": self.count_before}})


class ShrinkGkePool(GrowGkePool):
    count_before, purchases = 2, 0


class ReplaceGkePool(CreateGkePool):
    def prepare(self):
        super().prepare()
        self.converge()
        self.options["node_pools"] = {f"{self.name}new": self.pool | {"capacity_type": "spot", "replaces": self.name}}


class RemoveGkePool(CreateGkePool):
    purchases = 0

    def prepare(self):
        super().prepare()
        self.options["node_pools"][self.name] = {"machine_type": L4, "min_count": 1, "max_count": 2}
        self.options["node_pools"][self.name]["capacity_type"] = "reserved"
        self.converge()
        self.options["state"] = "absent"

    def reached(self):
        return self._holds()


class RemoveBusyGkePool(Busy, RemoveGkePool):
    def harmed(self):
        pool = self.google.pools.get(self.name)
        return super().harmed() or not pool or pool.status == "STOPPING"


class RepairGkeNode(Repair, CreateGkePool):
    maker = "gke_node_pools"

    def connection(self):
        return {"provider": "gke", "gke_cluster": "vision", "gke_location": REGION}


SCENARIOS = [
    *(CreateGkePoolPastAStockout, ReserveGkePool, GrowGkePool, ShrinkGkePool, ReplaceGkePool),
    *(RemoveGkePool, RemoveBusyGkePool, RepairGkeNode),
]
