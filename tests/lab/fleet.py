"""The lab as a whole. Each part starts when it is first asked for, and all end together."""

from __future__ import annotations

import contextlib
import functools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import yaml

from lab import quick, system, verda
from lab.ansible import Ansible
from lab.aws.service import Aws
from lab.azure.service import Azure
from lab.cluster import programs
from lab.cluster.cluster import Cluster
from lab.crusoe.service import Crusoe
from lab.forked_playbooks import ForkedPlaybooks
from lab.google.service import Google
from lab.hosts import HostLab
from lab.hosts import prepare as prepare_hosts
from lab.hosts import unavailable as hosts_unavailable
from lab.lambda_ai import Lambda
from lab.lyceum.service import Lyceum
from lab.osmo import Osmo
from lab.verda import Verda
from lab.vms import VmHosts
from lab.warm import WarmModules
from lab.web import Json

CLUSTER = "ml-east"
HOSTS = {"gpu01": (1, "NVIDIA L40S"), "gpu02": (8, "NVIDIA H100 80GB HBM3")}
INVENTORY = system.REPOSITORY / "inventories" / "lab" / "hosts.yml"


def why_no_hosts() -> str | None:
    return hosts_unavailable() or (None if system.can_isolate() else "SSH hosts need the right to make namespaces")


def _add_group(inventory: Path, name: str) -> Json:
    copy = yaml.safe_load((inventory / "hosts.yml").read_text())
    group = copy["all"]["children"][name] = yaml.safe_load(INVENTORY.read_text())["all"]["children"][name]
    (inventory / "hosts.yml").write_text(yaml.safe_dump(copy, sort_keys=False))
    return group


class Lab:
    """Nothing can be downloaded once it runs, so it must be told beforehand which parts will be needed."""

    def __init__(self, *, clusters: bool, hosts: bool, aided: bool = False) -> None:
        """With `aided`, Ansible has the help of lab.quick, so its times mean nothing."""
        self._needs_clusters, self._needs_hosts, self._aided = clusters, hosts, aided
        self._clusters: dict[str, Cluster] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(system.machine_lock())
            if self._needs_clusters:
                programs.prepare()
            if self._needs_hosts:
                prepare_hosts()
            system.isolate()
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-lab-")))
            self.aws = stack.enter_context(Aws())
            self.crusoe = stack.enter_context(Crusoe())
            self.lyceum = stack.enter_context(Lyceum())
            self.verda, self.lambda_ai = stack.enter_context(Verda()), stack.enter_context(Lambda())
            self.ansible = Ansible(self.directory / "ansible", self.aws.url)
            self.ansible.environment |= self.crusoe.environment | self.lyceum.environment
            self.ansible.environment |= self.verda.environment | self.lambda_ai.environment
            if self._aided:
                self.ansible.environment |= stack.enter_context(quick.aids())
                self.ansible.forks = ForkedPlaybooks()
                stack.callback(self.ansible.forks.trim, kept=0)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        with self._stack:
            self.ansible.reset()

    def cluster(self, name: str = CLUSTER) -> Cluster:
        if name not in self._clusters:
            self._clusters[name] = self._stack.enter_context(Cluster(name, self.directory / name, self.aws))
        self._clusters[name].register()
        self._clusters[name].wake()
        return self._clusters[name]

    def add_aks_cluster(self, inventory: Path) -> Cluster:
        """Start the AKS cluster of inventories/lab and its OSMO, and put it in the copy. It costs a control plane."""
        cluster = self.osmo.cluster = self.cluster(self.azure.cluster_name)
        self.azure.add_cluster(cluster)
        self.ansible.environment |= self.azure.environment | self.osmo.environment
        _add_group(inventory, "aks_clusters")
        return cluster

    def add_cmk_clusters(self, inventory: Path) -> list[Cluster]:
        """Start the Crusoe clusters of inventories/lab, and put them in its copy. Each costs a control plane."""
        clusters = [self.cluster(name) for name in _add_group(inventory, "cmk_clusters")["hosts"]]
        for cluster in clusters:
            self.crusoe.add_cluster(cluster)
        return clusters

    def add_gke_clusters(self, inventory: Path) -> list[Cluster]:
        """Start the GKE clusters of inventories/lab, and put them in its copy. Each costs a control plane."""
        clusters = [self.cluster(name) for name in _add_group(inventory, "gke_clusters")["hosts"]]
        for cluster in clusters:
            self.google.add_cluster(cluster, cluster.name)
        self.ansible.environment |= self.google.environment
        return clusters

    def add_gpu_vms(self, inventory: Path) -> VmHosts | None:
        """Put the VMs of inventories/lab in its copy. They are SSH hosts, so a lab without those has none."""
        if not self._needs_hosts:
            return None
        group = yaml.safe_load(INVENTORY.read_text())["all"]["children"]["gpu_vms"]
        vm_hosts = self._stack.enter_context(VmHosts(self.lyceum, self.hosts))
        # Only Lyceum's VMs are hosts here. Verda, which is cheaper, shows stock and then refuses.
        self.verda.settings.refused = set(verda.TYPES)
        copy = yaml.safe_load((inventory / "hosts.yml").read_text())
        copy["all"]["children"]["gpu_vms"] = group | {"vars": group["vars"] | vm_hosts.variables}
        copy["all"]["children"]["gpu_hosts"]["children"] = {"gpu_vms": None}
        (inventory / "hosts.yml").write_text(yaml.safe_dump(copy, sort_keys=False))
        return vm_hosts

    @functools.cached_property
    def warm(self) -> WarmModules:
        modules = self._stack.enter_context(WarmModules(self.directory, self.ansible.environment))
        self.ansible.on_reset.append(modules.reset)
        return modules

    @functools.cached_property
    def azure(self) -> Azure:
        return self._stack.enter_context(Azure())

    @functools.cached_property
    def google(self) -> Google:
        return self._stack.enter_context(Google())

    @functools.cached_property
    def osmo(self) -> Osmo:
        return self._stack.enter_context(Osmo())

    @functools.cached_property
    def hosts(self) -> HostLab:
        compiled_code = quick.compiled_code() if self._aided else None
        return self._stack.enter_context(HostLab(self.directory / "hosts", compiled_code=compiled_code))

    @contextlib.contextmanager
    def inventory(self, *, hosts: bool) -> Iterator[Path]:
        """Start what inventories/lab names, and yield a directory with that inventory and the hosts' addresses."""
        self.cluster().karpenter.install()
        directory = Path(tempfile.mkdtemp(prefix="inventory-", dir=self.directory))
        declared = yaml.safe_load(INVENTORY.read_text())
        del declared["all"]["children"]["aks_clusters"]  # until add_aks_cluster
        del declared["all"]["children"]["cmk_clusters"]  # until add_cmk_clusters
        del declared["all"]["children"]["gke_clusters"]  # until add_gke_clusters
        del declared["all"]["children"]["gpu_vms"]  # until add_gpu_vms
        del declared["all"]["children"]["gpu_hosts"]["children"]
        with contextlib.ExitStack() as stack:
            if hosts:
                addresses = {}
                for name, (gpus, model) in HOSTS.items():
                    host = self.hosts.add(name, gpus=gpus, model=model)
                    stack.callback(self.hosts.remove, host)
                    addresses[name] = host.variables
                group = {"hosts": addresses, "vars": self.hosts.variables}
                (directory / "lab.json").write_text(json.dumps({"gpu_hosts": group}, indent=2))
            else:
                declared["all"]["children"]["gpu_hosts"]["hosts"] = {}
            # A copy, which a rehearsal is free to edit.
            (directory / "hosts.yml").write_text(yaml.safe_dump(declared, sort_keys=False))
            yield directory
