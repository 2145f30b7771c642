"""Node pools of the three providers, drains, and deleted objects."""

from lab.cluster.api import name_of
from lab.crusoe.catalog import PROJECT_ID

from crash.ec2_scenarios import slots
from crash.scenario import OnCluster


class Busy:
    """Goes before a removal among a class's bases."""

    refusal = "default/training-"

    def prepare(self):
        super().prepare()
        self.start_job_at_the_fence()


class CreateKarpenterPool(OnCluster):
    module = "karpenter_node_pool"
    purchases = 1

    def prepare(self):
        self.cluster.karpenter.settings.consolidates = False
        self.options |= {"fleet": "research", "cluster": self.cluster.name, "name": self.name}
        self.options |= {"strategy": "reserved-spot-ondemand", "reservation": {"settle_timeout": self.settle_timeout}}

    def nodes(self):
        return self.cluster.list("Node", labels=f"karpenter.sh/nodepool={self.name}")

    def billing(self):
        instances = (each for each in self.bench.aws.ec2.live_instances() if self.name in each.tags.values())
        return slots(self._reservations()) | {each.id: each.id for each in instances}

    def reached(self):
        pool, node_class = self._objects()
        listed = [each["id"] for each in (node_class or {}).get("status", {}).get("capacityReservations", [])]
        return bool(pool and listed) and listed == [each.id for each in self._reservations()]

    def clean_up(self):
        for kind in ("NodePool", "EC2NodeClass"):
            self.cluster.delete(kind, self.name)
        for reservation in self._reservations():
            self.bench.aws.ec2.cancel(reservation.id)

    def _objects(self):
        return [self.cluster.get(kind, self.name) for kind in ("NodePool", "EC2NodeClass")]

    def _reservations(self):
        return [each for each in self.bench.aws.ec2.live_reservations() if self.name in each.tags.values()]


class CreateStaticPool(CreateKarpenterPool):
    purchases = 2  # the slot and its instance

    def prepare(self):
        super().prepare()
        self.options["strategy"] = "static"

    def reached(self):
        return super().reached() and len(self.nodes()) == 1


class RemoveKarpenterPool(CreateKarpenterPool):
    purchases = 0

    def prepare(self):
        super().prepare()
        self.converge()
        self.cluster.run_job(self.name, pool=self.name)
        self.cluster.delete("Pod", self.name, gracePeriodSeconds=0)
        self.options["state"] = "absent"

    def reached(self):
        return not (self.billing() or any(self._objects()))


class GoBackToSpot(RemoveKarpenterPool):
    def prepare(self):
        super().prepare()
        self.options |= {"state": "present", "strategy": "spot-ondemand", "reservation": None}

    def reached(self):
        return all(self._objects()) and not self.billing()


class RemoveBusyKarpenterPool(Busy, RemoveKarpenterPool):
    def harmed(self):
        return super().harmed() or not all(self._objects()) or len(self.billing()) != 2


class CreateCrusoePool(OnCluster):
    module = "crusoe_node_pool"
    purchases = 2  # the pool and its instance

    def prepare(self):
        self.crusoe = self.bench.crusoe
        self.crusoe.add_cluster(self.cluster)
        self.options |= {"fleet": "research", "cluster": self.cluster.name, "name": self.name}
        self.options["settle_timeout"] = self.settle_timeout
        self.options |= {"crusoe_project": PROJECT_ID, "product_name": "l40s-48gb.1x", "count": 1}

    def nodes(self):
        return self.cluster.list("Node", labels=f"crusoe.ai/nodepool.name={self.name}")

    def billing(self):
        pools = [(pool.fields["id"], list(pool.instances)) for pool in self.crusoe.pools]
        return {unit: pool for pool, instances in pools for unit in (pool, *instances)}

    def reached(self):
        return (len(self.billing()), len(self.nodes()), self.cordoned()) == (2, 1, [])


class GrowCrusoePool(CreateCrusoePool):
    purchases = 1

    def prepare(self):
        super().prepare()
        self.converge(count=0)


class ShrinkCrusoePool(CreateCrusoePool):
    purchases = 0

    def prepare(self):
        super().prepare()
        self.converge(count=2)


class RemoveCrusoePool(CreateCrusoePool):
    purchases = 0

    def prepare(self):
        super().prepare()
        self.converge()
        self.options["state"] = "absent"

    def reached(self):
        return not self.billing()


class RemoveBusyCrusoePool(Busy, RemoveCrusoePool):
    def harmed(self):
        return super().harmed() or [pool.fields["state"] for pool in self.crusoe.pools] != ["STATE_RUNNING"]


class CreateAksPool(OnCluster):
    module = "aks_node_pools"
    purchases = 1

    def prepare(self):
        self.azure, settings = self.bench.azure, self.bench.azure.settings
        settings.retry_after, settings.autoscaler_runs, settings.operation_seconds = None, False, 0.2
        # Every case has a system pool, and their nodes would have one name.
        settings.nodes_join = False
        self.azure.add_cluster(self.cluster)
        settings.nodes_join = True
        pool = {"vm_size": "Standard_NV36ads_A10_v5", "subnet_address_prefixes": ["10.0.7.0/24"], "node_count": 1}
        self.options |= {"fleet": "research", "cluster_name": "robotics", "resource_group": "rg-robotics"}
        self.options["node_pools"] = {self.name: pool}

    def nodes(self):
        return self.cluster.list("Node", labels=f"agentpool in ({self.name},{self.name}new)")

    def billing(self):
        pools = [pool for pool in self.azure.pools.values() if pool.name != "system"]
        return {machine: pool.name for pool in pools for machine in list(pool.machines)}

    def reached(self):
        return self._holds(*self.options["node_pools"])

    def _holds(self, *names):
        states = {name: pool.state for name, pool in self.azure.pools.items()}
        counts = (len(self.azure.subnets) - 1, len(self.billing()), len(self.nodes()))
        settled = states == dict.fromkeys(("system", *names), "Succeeded")
        return settled and set(counts) == {len(names)} and not self.cordoned()


class GrowAksPool(CreateAksPool):
    count_before = 0

    def prepare(self):
        super().prepare()
        pool = self.options["node_pools"][self.name]
        self.converge(node_pools={self.name: pool | {"node_count": self.count_before}})


class ShrinkAksPool(GrowAksPool):
    count_before, purchases = 2, 0


class RemakeAksPool(CreateAksPool):
    size = "Standard_NC40ads_H100_v5"

    def prepare(self):
        super().prepare()
        self.converge()
        self.options["allow_replace"] = True
        self.options["node_pools"][self.name] |= {"vm_size": self.size}

    def reached(self):
        return super().reached() and self.azure.pools[self.name].properties["vmSize"] == self.size


class ReplaceAksPool(CreateAksPool):
    def prepare(self):
        super().prepare()
        self.converge()
        pool = {"vm_size": "Standard_NC40ads_H100_v5", "subnet_address_prefixes": ["10.0.8.0/24"], "node_count": 1}
        self.options["node_pools"] = {f"{self.name}new": pool | {"replaces": self.name}}


class RemoveAksPool(CreateAksPool):
    purchases = 0

    def prepare(self):
        super().prepare()
        self.options["node_pools"][self.name] |= {"should_enable_auto_scaling": True, "min_count": 1, "max_count": 2}
        self.converge()
        self.options["node_pools"][self.name] |= {"state": "absent"}

    def reached(self):
        return self._holds()


class RemoveBusyAksPool(Busy, RemoveAksPool):
    def harmed(self):
        pool = self.azure.pools.get(self.name)
        return super().harmed() or not pool or pool.state == "Deleting"


class IdleNodes(OnCluster):
    module = "k8s_node_drain"

    def prepare(self):
        self.options["label_selector"] = f"pool={self.name}"
        for number in range(2):
            self._add_node(f"{self.name}-{number}", pool=self.name)

    def nodes(self):
        return self.cluster.list("Node", labels=f"pool={self.name}")

    def _add_node(self, name, **labels):
        node = self.cluster.kubelet.node(name, 1, "L40S")
        node["metadata"]["labels"] |= labels
        self.cluster.create(node)
        return name


class Evict(IdleNodes):
    def prepare(self):
        super().prepare()
        self.options["when_busy"] = "evict"
        self.start_pod(self.name, name_of(self.nodes()[0]))
        bystander = self._add_node(f"{self.name}-other")
        self.bench.callback(self.cluster.delete, "Node", bystander)
        self.start_job(bystander)

    def reached(self):
        return len(self.cordoned()) == 2 and not self.cluster.get("Pod", self.name)


class DrainBusy(Busy, IdleNodes):
    pass


class DeleteObjects(IdleNodes):
    module = "k8s_manifests"

    def prepare(self):
        names = [self._add_node(f"{self.name}-{number}", pool=self.name) for number in range(2)]
        self.cluster.grant_admin()
        definitions = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}} for name in names]
        self.options |= {"definitions": definitions, "state": "absent", "allow_adopt": True}

    def reached(self):
        return not self.nodes()


class DeleteBusyObjects(DeleteObjects):
    refusal = Busy.refusal

    def prepare(self):
        super().prepare()
        self.start_job(name_of(self.nodes()[0]))


SCENARIOS = [
    *(CreateKarpenterPool, CreateStaticPool, GoBackToSpot, RemoveKarpenterPool, RemoveBusyKarpenterPool),
    *(CreateCrusoePool, GrowCrusoePool, ShrinkCrusoePool, RemoveCrusoePool, RemoveBusyCrusoePool),
    *(CreateAksPool, GrowAksPool, ShrinkAksPool, RemakeAksPool, ReplaceAksPool, RemoveAksPool, RemoveBusyAksPool),
    *(Evict, DrainBusy),
    *(DeleteObjects, DeleteBusyObjects),
]
