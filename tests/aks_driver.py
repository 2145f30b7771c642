"""Runs aks_node_pools without Ansible around it, for tests that need many runs."""

import multiprocessing
import os
import signal

from ansible_collections.gpufleet.core.plugins.module_utils._core.prices import PRICES_OPTION
from ansible_collections.gpufleet.core.plugins.module_utils._kube.connection import KUBE_OPTIONS
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.retire import NODE_CHANGES
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.login import AZURE_OPTIONS
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.reconciler import AksReconciler
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.spec import POOLS_OPTIONS
from driver import drive, run_module, succeeded, validated

CLUSTER = {"cluster_name": "robotics", "resource_group": "rg-robotics"}
COMMON = CLUSTER | {"fleet": "research", "wait_timeout": 30}


def use_only(monkeypatch, home, variables):
    """Leave no way to any Azure, OSMO or cluster but the test's own."""
    for name in [name for name in os.environ if name.startswith(("AZURE_", "ANSIBLE_AZURE_", "K8S_AUTH_", "OSMO_"))]:
        monkeypatch.delenv(name)
    for name, value in (variables | {"HOME": str(home), "no_proxy": "*"}).items():
        monkeypatch.setenv(name, value)


def options_for(node_pools, **options):
    return validated(
        POOLS_OPTIONS | PRICES_OPTION | AZURE_OPTIONS | KUBE_OPTIONS, COMMON | {"node_pools": node_pools} | options
    )


def run(node_pools, check=False, **options):
    """The module's result, with `msg` only if it failed."""
    return run_module("aks_node_pools", COMMON | {"node_pools": node_pools} | options, check)


def converge(node_pools, **options):
    return succeeded(run(node_pools, **options))


class _DiesAfterANodeStep(AksReconciler):
    """The real API server has no hooks."""

    def apply(self, step):
        super().apply(step)
        if isinstance(step.change, NODE_CHANGES):
            os.kill(os.getpid(), signal.SIGKILL)


def run_killed(services, survived, node_pools, **options):
    """SIGKILL a run at its first write that is not in `survived`, and add that one. False if it ended by itself."""
    checked = options_for(node_pools, **options)
    process = multiprocessing.get_context("fork").Process(target=lambda: succeeded(drive(_DiesAfterANodeStep, checked)))

    def kill(call):
        survived.append((call.operation, call.params))
        process.kill()

    for service in services:
        service.after(lambda call: call.writes and (call.operation, call.params) not in survived, kill)
    process.start()
    process.join()
    for service in services:
        service.clear_faults()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def steps(result):
    """Each step as its action and the kind of its target, such as "create subnet"."""
    return [f"{step['action']} {step['target'].split()[0]}" for step in result["plan"]]
