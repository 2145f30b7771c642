"""The jobs on Kubernetes nodes."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from lab.system import wait_until
from lab.web import Json

from .bench import SHORT_RUNS, Bench, Run
from .cluster import SELECTOR, BenchCluster
from .figures import Cost, Verdict

MEGABYTES_ALLOWED = 400


def taint(bench: Bench) -> Iterator[Verdict]:
    cluster = bench.empty_cluster()

    def tainted(side: Callable[[str], Run]) -> Run:
        """Each run has a key of its own, so that none finds its work done."""
        key = f"bench-{uuid.uuid4().hex[:8]}"
        run = side(f"{key}=present:NoSchedule")
        run.require(all(key in keys for keys in cluster.taint_keys()), "every node has the taint")
        return run

    def module(taint: str) -> Run:
        return bench.task({"gpufleet.core.k8s_node_taints": _selection(cluster) | {"taints": [taint]}})

    with cluster.still():
        names = cluster.grow_to(bench.sized(1000))
        kubectl = partial(_kubectl, bench, cluster, "taint", "nodes")
        ours, other = bench.in_turns(
            {"k8s_node_taints": partial(tainted, module), "kubectl taint": partial(tainted, kubectl)}
        )
    yield Verdict.of_times("taint", f"Taint {len(names)} nodes, beside kubectl taint -l", ours, other, 1)


def drain(bench: Bench) -> Iterator[Verdict]:
    cluster = bench.empty_cluster()
    cluster.karpenter.settings.paused = True
    names, each = cluster.grow_to(bench.sized(100)), 5
    pods = len(names) * each

    def drained(side: Callable[[], Run]) -> Run:
        for node in cluster.list("Node"):
            cluster.patch(node, {"spec": {"unschedulable": None}})
        cluster.add_pods(names, each)
        wait_until(lambda: len(cluster.list("Pod", fields="status.phase=Running")) == pods, "the pods", interval=1)
        cluster.forget_calls()
        run = side()
        run.require(not cluster.list("Pod"), "the pods have gone")
        run.require(all(node["spec"].get("unschedulable") for node in cluster.list("Node")), "the nodes are cordoned")
        evicted = {call.name for call in cluster.writes() if call.resource == "pods/eviction"}
        run.require(len(evicted) == pods, "each pod went by an eviction")
        return run

    kubectl = partial(_kubectl, bench, cluster, "drain", "--force")
    ours = bench.measure("k8s_node_drain", partial(drained, partial(_drain, bench, cluster)))
    other = bench.measure("kubectl drain", partial(drained, kubectl), runs=1)
    yield Verdict.of_times(
        "drain", f"Drain {len(names)} nodes with {pods} pods, beside kubectl drain -l", ours, other, 0.1
    )


def scale(bench: Bench) -> Iterator[Verdict]:
    cluster = bench.empty_cluster()
    few, many, each = bench.sized(500), bench.sized(500) * 10, 2
    costs: dict[str, list[Cost]] = {}
    with cluster.still():
        for count in (few, many):
            cluster.add_pods(cluster.grow_to(count), each)
            for job, once in {
                "Audit": partial(_audit, bench, cluster, count),
                "Health sweep": partial(_sweep, bench, cluster, count),
                "Drain plan": partial(_plan_drain, bench, cluster, count + count * each),
            }.items():
                runs = SHORT_RUNS if count == few else 1
                costs.setdefault(job, []).append(bench.measure(f"{job} at {count} nodes", once, runs))
    for job, (small, large) in costs.items():
        yield Verdict.of_times("scale", f"{job} at {many} nodes, beside {few}", large, small, 10)
        memory = f"{job} at {many} nodes: peak memory over {MEGABYTES_ALLOWED} MB"
        yield Verdict("scale", memory, large.megabytes / MEGABYTES_ALLOWED, 1)


def _selection(cluster: BenchCluster) -> Json:
    return {"kubeconfig": cluster.eks_kubeconfig, "label_selector": SELECTOR}


def _kubectl(bench: Bench, cluster: BenchCluster, *arguments: str) -> Run:
    return bench.command("kubectl", f"--kubeconfig={cluster.eks_kubeconfig}", *arguments, "-l", SELECTOR)


def _drain(bench: Bench, cluster: BenchCluster, *arguments: str) -> Run:
    return bench.task({"gpufleet.core.k8s_node_drain": _selection(cluster) | {"when_busy": "evict"}}, *arguments)


def _plan_drain(bench: Bench, cluster: BenchCluster, steps: int) -> Run:
    cluster.forget_calls()
    run = _drain(bench, cluster, "--check")
    shown = len(re.findall(r"would (?:cordon|evict) ", run.output))
    more = sum(map(int, re.findall(r"and (\d+) more steps", run.output)))
    run.require(shown + more == steps, "the plan has a step for every node and pod")
    run.require(not cluster.writes(), "the plan wrote nothing")
    return run


def _inventory(cluster: BenchCluster, **variables: object) -> Json:
    own = {"gpufleet_name": "research", "gpufleet_connection": {"kubeconfig": cluster.eks_kubeconfig}}
    return {"gpu_clusters": {"hosts": {cluster.name: own | {"gpufleet_gpu_selector": SELECTOR} | variables}}}


def _sweep(bench: Bench, cluster: BenchCluster, nodes: int) -> Run:
    """Every node has the result of a validation, and some of those name a fault."""
    plan = bench.lab.directory / "repair.json"
    plan.unlink(missing_ok=True)
    run = bench.playbook("gpufleet.core.repair", _inventory(cluster, gpufleet_plan_file=plan), "--check")
    cordons = [step for step in json.loads(plan.read_text())["steps"] if step["action"] == "cordon"]
    run.require(len(cordons) == len(range(0, nodes, cluster.FAULTY_EVERY)), "the plan cordons every faulty node")
    return run


def _audit(bench: Bench, cluster: BenchCluster, nodes: int) -> Run:
    """No node has the GPU taint, so the report is as long as the cluster is large."""
    report = bench.lab.directory / "audit.json"
    report.unlink(missing_ok=True)
    files = {"gpufleet_audit_json": report, "gpufleet_audit_html": report.with_suffix(".html")}
    run = bench.playbook("gpufleet.core.audit", _inventory(cluster, **files))
    untainted = [each for each in json.loads(report.read_text())["findings"] if each["check"] == "untainted_node"]
    run.require(len(untainted) == nodes, "the audit judged every node")
    return run
