"""The jobs that hold or buy capacity."""

from __future__ import annotations

import itertools
import json
import re
import shlex
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lab.aws.identity import REGION
from lab.fleet import CLUSTER
from lab.web import Json

from .bench import FORKS, Bench, Run
from .figures import Verdict
from .hosts import shared_connections

BOOT_SECONDS = 20
ANSWER_SECONDS = 2


def pools(bench: Bench) -> Iterator[Verdict]:
    """Each pool has a reservation."""
    cluster, many = bench.empty_cluster(), bench.sized(20)
    cluster.karpenter.install()
    reserved = {"strategy": "reserved-spot-ondemand", "reservation": {"instance_types": ["g6e.2xlarge"]}}
    costs = []

    def converged(declared: Json) -> Run:
        bench.forget_calls()
        run = bench.playbook("site.yml", eks_cluster(declared))
        require_converged_pools(bench, run, declared)
        return run

    for count in (1, many):
        declared = {f"gpu-{n}": reserved for n in range(count)}
        bench.playbook("site.yml", eks_cluster(declared), "--tags=capacity")
        with cluster.still():
            costs.append(bench.measure(f"site.yml with {count} of the pools", partial(converged, declared)))
    yield Verdict.of_times("pools", f"{many} converged pools on one cluster, beside one", costs[1], costs[0], 2)


def eks_cluster(declared: Json) -> Json:
    """An inventory. Only the ping play needs ansible_connection."""
    variables = {"gpufleet_name": "research", "eks_region": REGION, "eks_node_pools": declared}
    return {"eks_clusters": {"hosts": {CLUSTER: variables | {"ansible_connection": "local"}}}}


def require_converged_pools(bench: Bench, run: Run, declared: Json) -> None:
    aws, cluster = bench.lab.aws, bench.cluster
    judged = {call.name for call in cluster.calls() if call.resource == "nodepools"}
    run.require(declared.keys() <= judged and aws.calls("DescribeCapacityReservations"), "it read every pool")
    run.require(not any(run.recap("changed")) and not aws.writes() and not cluster.writes(), "it changed nothing")


def offers(bench: Bench) -> Iterator[Verdict]:
    """Each provider takes its time over its first answer."""
    lab = bench.lab
    sellers = {"verda": lab.verda, "lambda": lab.lambda_ai, "lyceum": lab.lyceum, "crusoe": lab.crusoe, "ec2": lab.aws}
    lab.aws.ec2.settings.prices["p5.48xlarge"] = 55.04

    def listed(names: list[str]) -> Run:
        waits = [sellers[name].before(None, lambda _call: time.sleep(ANSWER_SECONDS)) for name in names]
        variables = {"gpu_vm_gpus": "8 x H100", "gpu_vm_providers": names}
        run = bench.playbook("gpufleet.core.offers", {"all": {}}, "-e", json.dumps(variables))
        run.require(all(wait.fired for wait in waits) and "gave no answer" not in run.output, "every provider answered")
        run.require(all(re.search(rf"x H100.* {name} ", run.output) for name in names), "each has an offer")
        return run

    one, five = bench.in_turns({"Verda": partial(listed, ["verda"]), "all five": partial(listed, list(sellers))})
    yield Verdict.of_times("offers", f"Five providers that take {ANSWER_SECONDS} s each, beside one", five, one, 1.5)


def vms(bench: Bench) -> Iterator[Verdict]:
    """One SSH host answers for all the VMs, at an address for each: a real VM's boot costs the controller nothing."""
    cloud, many = bench.lab.lyceum, bench.sized(20)
    host = bench.lab.hosts.add("vms")
    addresses = [f"{host.address.rpartition('.')[0]}.{200 + number}" for number in range(many + 1)]
    host.run(" && ".join(f"ip address add {address}/24 dev eth0" for address in addresses))
    unused = iter(addresses)
    usual_boot, cloud.on_boot = cloud.on_boot, lambda _vm: (next(unused), 22)
    known_hosts = bench.lab.directory / "vm_known_hosts"
    variables = {name: value for name, value in host.variables.items() if name != "ansible_host"} | {
        "ansible_ssh_args": shlex.join(shared_connections(bench)),
        "gpufleet_name": "research",
        "gpu_vm_provider": "lyceum",
        "gpu_vm_hardware_profile": "l40s",
        "gpu_vm_ssh_public_key": Path(f"{host.variables['ansible_ssh_private_key_file']}.pub").read_text().strip(),
        "gpu_vm_known_hosts": known_hosts,
    }
    numbers = itertools.count(1)

    def create(count: int) -> Run:
        cloud.reset()
        bench.lab.ansible.lose_journal()
        cloud.settings.boot_seconds = BOOT_SECONDS
        names = [f"train-{next(numbers):02}" for _ in range(count)]
        inventory = {"gpu_vms": {"hosts": dict.fromkeys(names), "vars": variables}}
        run = bench.playbook("gpufleet.core.site", {"gpu_hosts": {"children": inventory}}, "--tags=capacity")
        made = cloud.live_vms()
        run.require([vm.status for vm in made] == ["ready"] * count, f"exactly {count} VMs run")
        run.require(all(vm.id in known_hosts.read_text() for vm in made), "the run logged in to each VM")
        return run

    try:
        one = bench.measure("1 VM", lambda: create(1), runs=1)
        several = bench.measure(f"{many} VMs with {FORKS} forks", lambda: create(many), runs=1)
    finally:
        cloud.reset()
        cloud.on_boot = usual_boot
        bench.lab.hosts.remove(host)
    yield Verdict.of_times("vms", f"Create {many} VMs of {BOOT_SECONDS} s each, beside one", several, one, 1.5)
