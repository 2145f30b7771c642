"""What the drawn edits act on, for each provider: the inventory, the jobs, and the stand-ins' own books."""

from fleets import EVERY_GPU, is_alive, run_workload
from lab.cluster.api import name_of

A10, L40S = "Standard_NV36ads_A10_v5", "l40s-48gb.1x"


class Estate:
    has_other_provider = False
    # None leaves it at its default.
    journal = None

    def __init__(self, scene):
        self.scene, self.lab, self.ansible = scene, scene.lab, scene.lab.ansible

    def set_up(self):
        """Clear the scene, and add something of someone else's."""
        raise NotImplementedError

    def billing(self):
        """Map the id of each thing of the fleet's that bills to the name that it has at its provider."""
        raise NotImplementedError

    def fleet_variables(self, draft):
        return {"gpufleet_name": draft.fleet, "gpufleet_moved_from": draft.moved_from, "gpufleet_wait_timeout": 60}


class Pools(Estate):
    """Each pool runs a Job that sees the GPUs without asking for one. No journal is named."""

    prefix, pool_label, entry, host = "", "", None, None

    def inventory(self, draft):
        pools = {line.key: self.entry | {"moved_from": line.moved_from} for line in draft.lines}
        variables = self.fleet_variables(draft) | self.host | {f"{self.prefix}_node_pools": pools}
        return {f"{self.prefix}_clusters": {"hosts": {"main": variables}}}

    def start_jobs(self):
        self._jobs = [
            run_workload(self.scene.cluster, "Job", pool, EVERY_GPU, nodeName=name_of(node))
            for pool in ("first", "second")
            for node in self.scene.nodes(f"{self.pool_label}={pool}")
        ]
        assert len(self._jobs) == 2

    def end_jobs(self):
        self.scene.end_jobs()
        self._jobs = []

    def lost_work(self):
        return [name_of(pod) for pod in self._jobs if not is_alive(self.scene.cluster, pod)]


class Eks(Pools):
    prefix, pool_label = "eks", "karpenter.sh/nodepool"

    def set_up(self):
        self.scene.clear()
        self.scene.cluster.karpenter.install("ReservedCapacity=true,StaticCapacity=true")
        self.entry = {"strategy": "static", "reservation": {"instance_types": ["g6e.4xlarge"], "instance_count": 1}}
        self.host = {"eks_cluster_name": self.scene.cluster.name}
        self._foreign = self.lab.aws.ec2.add_reservation()

    def billing(self):
        ours = (each for each in self.lab.aws.ec2.live_reservations() if each is not self._foreign)
        return {each.id: each.tags["gpufleet:name"] for each in ours}

    def foreign_is_intact(self):
        return self._foreign.is_live


class Aks(Pools):
    prefix, pool_label = "aks", "kubernetes.azure.com/agentpool"

    def set_up(self):
        self.scene.clear()
        self.lab.azure.add_cluster(self.scene.cluster)
        self.entry = {"vm_size": A10, "node_count": 1}
        self.host = {"aks_cluster_name": "robotics", "aks_resource_group": "rg-robotics"}
        self.lab.azure.add_pool("theirs", A10, count=1, mode="User")

    def billing(self):
        return {f"node pool {name}": name for name in self.lab.azure.pools if name not in ("system", "theirs")}

    def foreign_is_intact(self):
        return {"system", "theirs"} <= set(self.lab.azure.pools)


class Cmk(Pools):
    prefix, pool_label = "cmk", "crusoe.ai/nodepool.name"

    def set_up(self):
        self.scene.clear()
        self.lab.crusoe.add_cluster(self.scene.cluster)
        self.entry = {"product_name": L40S, "count": 1, "node_pool_version": "1.33"}
        self.host = {"cmk_cluster_name": self.scene.cluster.name}
        self._foreign = self.lab.crusoe.add_pool(self.scene.cluster, "theirs", L40S, 1)

    def billing(self):
        ours = (each for each in self.lab.crusoe.pools if each is not self._foreign)
        return {each.fields["id"]: each.fields["name"] for each in ours}

    def foreign_is_intact(self):
        return self._foreign in self.lab.crusoe.pools


class Rentals(Estate):
    """Each VM is an SSH host, with a process that is writing a result. Every controller names the one journal."""

    has_other_provider = True

    def __init__(self, scene, vm_hosts):
        super().__init__(scene)
        self._vm_hosts, self.journal = vm_hosts, self.ansible.journal

    def set_up(self):
        self.scene.clear()
        self._foreign = self.lab.lyceum.add_vm("theirs", public_key=self._vm_hosts.variables["gpu_vm_ssh_public_key"])

    def inventory(self, draft):
        on_crusoe = {"gpu_vm_provider": "crusoe", "gpu_vm_hardware_profile": L40S, "gpu_vm_location": "us-east1-a"}
        hosts = {
            line.key: {"gpu_vm_moved_from": line.moved_from} | (on_crusoe if line.other_provider else {})
            for line in draft.lines
        }
        shared = {"gpu_vm_provider": "lyceum", "gpu_vm_hardware_profile": "l40s", "gpu_vm_results": ["/srv/out"]}
        return {"gpu_vms": {"hosts": hosts, "vars": self.fleet_variables(draft) | self._vm_hosts.variables | shared}}

    def start_jobs(self):
        self._vms, self._is_busy = self._ours(), True
        for vm in self._vms:
            job = f"systemd-run --unit=export -p StandardOutput=append:/srv/out/{vm.id} sleep 3600"
            self._vm_hosts.host_of(vm).run(f"mkdir /srv/out && echo weights > /srv/out/{vm.id} && {job}")

    def end_jobs(self):
        self._is_busy = False
        for vm in self._vms:
            self._vm_hosts.host_of(vm).run("systemctl stop export")

    def lost_work(self):
        def is_kept(vm):
            if not vm.live:
                return not self._is_busy and list(self._vm_hosts.results.rglob(f"files/srv/out/{vm.id}"))
            return (
                not self._is_busy or self._vm_hosts.host_of(vm).run("systemctl is-active export || true") == "active\n"
            )

        return [vm.id for vm in self._vms if not is_kept(vm)]

    def billing(self):
        return {vm.id: vm.name.partition("-")[0] for vm in (*self._ours(), *self.lab.crusoe.live_vms())}

    def foreign_is_intact(self):
        return self._foreign.live

    def _ours(self):
        return [vm for vm in self.lab.lyceum.live_vms() if vm is not self._foreign]
