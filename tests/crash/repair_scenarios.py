"""The replacement of a faulty node, on the three providers."""

import json

from lab.cluster.api import name_of
from lab.crusoe.catalog import PROJECT_ID
from lab.system import wait_until

from crash.cluster_scenarios import Busy, CreateAksPool, CreateCrusoePool, CreateStaticPool

FAULT = {"check": "memory", "severity": "fail", "action": "reset", "message": "GPU 0 forgets.", "evidence": []}


class Repair:
    """Goes before the scenario that makes the pool among a class's bases."""

    module = "_pool_repair"
    purchases = 1

    def prepare(self):
        super().prepare()
        self.module = self.maker
        self.converge()
        del self.module
        [node] = wait_until(self.nodes, "the pool's node")
        gpu = {
            "index": 0,
            "uuid": f"GPU-{self.name}",
            "name": "L40S",
            "verdict": "failed",
            "tflops": 1,
            "memory_gb_s": 1,
        }
        result = {"format": 1, "at": "2027-01-01T00:00:00Z", "status": "failed", "health": [FAULT], "gpus": [gpu]}
        self.cluster.patch(node, {"metadata": {"annotations": {"gpufleet.core/load-test": json.dumps(result)}}})
        self.faulty, self.at_once = name_of(node), len(self.billing())
        self.options = {"wait_timeout": 90, "fleet": "research", "pool": self.name, "allow_replace": True}
        self.options |= {"stage": "finish", **self.connection()}

    def billing(self):
        """The machines are the pool's to name."""
        return dict.fromkeys(super().billing(), "")

    def reached(self):
        names = [name_of(node) for node in self.nodes()]
        return (
            len(names) == 1 and self.faulty not in names and len(self.billing()) == self.at_once and not self.cordoned()
        )


class RepairKarpenterNode(Repair, CreateStaticPool):
    maker = "karpenter_node_pool"

    def connection(self):
        return {"provider": "eks", "eks_cluster": self.cluster.name}


class RepairCrusoeNode(Repair, CreateCrusoePool):
    maker = "crusoe_node_pool"

    def connection(self):
        return {"provider": "cmk", "cmk_cluster": self.cluster.name, "crusoe_project": PROJECT_ID}


class RepairAksNode(Repair, CreateAksPool):
    maker = "aks_node_pools"

    def connection(self):
        return {"provider": "aks", "aks_cluster": "robotics", "resource_group": "rg-robotics"}


class RepairBusyNode(Busy, RepairCrusoeNode):
    purchases = 0


SCENARIOS = [RepairKarpenterNode, RepairCrusoeNode, RepairAksNode, RepairBusyNode]
