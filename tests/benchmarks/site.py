"""The jobs on a whole fleet: one EKS cluster with three pools, and five hosts."""

from __future__ import annotations

from collections.abc import Iterator

from lab.web import Json

from .bench import Bench, Run
from .capacity import eks_cluster, require_converged_pools
from .figures import Verdict
from .hosts import Fleet, converged_hosts, new_hosts

HOSTS = 5
POOLS = {
    "gpu-inf": {"strategy": "reserved-spot-ondemand", "reservation": {"instance_types": ["g6e.4xlarge"]}},
    "gpu-train": {"strategy": "reserved-spot-ondemand", "reservation": {"instance_types": ["g6e.2xlarge"]}},
    "gpu-spot": {"strategy": "spot-ondemand"},
}


def site(bench: Bench) -> Iterator[Verdict]:
    cluster = bench.empty_cluster()
    cluster.karpenter.install()
    with converged_hosts(bench, bench.sized(HOSTS)) as fleet:
        inventory = _inventory(fleet)
        bench.playbook("site.yml", inventory, "--tags=capacity")

        def converged() -> Run:
            bench.forget_calls()
            run = fleet.play("site.yml", inventory)
            require_converged_pools(bench, run, POOLS)
            fleet.require_validated(run)
            return run

        with cluster.still():
            ours, ping = fleet.beside_ping(inventory, "site.yml", converged)
        fleet.require_pins_are_read("site.yml", inventory)
    yield Verdict.of_times("site", "Converged site.yml with no GPU stack, beside a ping play", ours, ping, 3.5)


def plan(bench: Bench) -> Iterator[Verdict]:
    cluster = bench.empty_cluster()
    cluster.karpenter.install()
    with new_hosts(bench, bench.sized(HOSTS)) as fleet:
        inventory = _inventory(fleet)

        def planned() -> Run:
            bench.forget_calls()
            run = fleet.play("site.yml", inventory, "--check", "--diff")
            run.require(all(f"NodePool {name}" in run.output for name in POOLS), "the plan has every pool")
            run.require(all(run.recap("changed")), "the plan changes the cluster and every host")
            run.require(not bench.lab.aws.writes() and not cluster.writes(), "the plan wrote nothing")
            return run

        with cluster.still():
            ours, ping = fleet.beside_ping(inventory, "site.yml --check --diff", planned)
    yield Verdict.of_times("plan", "site.yml --check --diff from nothing, beside a ping play", ours, ping, 4.5)


def _inventory(fleet: Fleet) -> Json:
    return fleet.inventory | eks_cluster(POOLS)
