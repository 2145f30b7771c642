"""Judges a test pod's result, and says which kind of machine it ran on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping

from ..._core.errors import FleetError
from ..._core.values import Json, counted, dig, parse_time
from ..._gpu import health
from ..._gpu.dcgm import judge_dcgm
from ..._gpu.diagnosis import LOST_STATUSES
from ..._gpu.findings import DCGM, FAILED, LOAD, NOT_TESTED, PASSED, REBOOT, Finding, grouped, outcome
from ..._gpu.load.program import document_in
from ..._gpu.load.verdict import judge_load
from ..._gpu.load.yardsticks import fleet_outliers
from ..._gpu.report import parse_report
from ..._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, ZONE_LABEL
from ..._kube.nodes.state import GPU_RESOURCE
from ..._providers.clusters import SERVICES
from .diagnosis import exit_code, hopeless, no_room, why_failed
from .plan import BUSY, LOOK, WORKLOAD, Outcome, Probe
from .reach import cards_of
from .spec import GpuTestSpec


def judge_pod(
    spec: GpuTestSpec,
    probe: Probe,
    pod: Json,
    holds_its_gpu: bool,
    read_log: Callable[[bool], str],
    read_labels: Callable[[str], Json],
) -> Outcome | None:
    """Judge a test pod, or return None if it is too early. `read_log` is told whether the log may be missing."""
    node, phase = pod["spec"].get("nodeName"), dig(pod, "status", "phase")
    if probe.kind in (LOAD, DCGM):
        return _judge_load(spec, probe, pod, read_log)
    if probe.kind != WORKLOAD and (status := exit_code(pod)) in LOST_STATUSES:
        lost = Finding(
            "lost", True, f"has lost a GPU (nvidia-smi's status is {status})", REBOOT, why_failed(pod, read_log(True))
        )
        if not spec.rules.ignores(lost.check):
            return _outcome_on(node, outcome(grouped([("The driver", lost)])))
    if probe.kind == LOOK and (phase == "Failed" or no_room(pod) or hopeless(pod)):
        return Outcome(BUSY, "its runtime shows GPUs only to a pod that takes them")
    if probe.node and (lack := no_room(pod)):
        return Outcome(BUSY, lack)
    if cause := hopeless(pod):
        return Outcome(FAILED, f"A pod cannot start on {node}: {cause}. Give an image that the node can pull.")
    if phase == "Failed":
        cause = why_failed(pod, read_log(True))
        if probe.kind == WORKLOAD:
            return Outcome(FAILED, f"The workload failed on {node} ({cause}), where nvidia-smi works.")
        return Outcome(FAILED, f"nvidia-smi failed on {node} ({cause}). Check the node's driver and toolkit.")
    if phase == "Running" and holds_its_gpu:
        # This pod keeps running, so its report is complete once the closing tag is in the log.
        log = read_log(True)
        return _judge_report(spec, probe, log, node, read_labels) if "</nvidia_smi_log>" in log else None
    if phase != "Succeeded":
        return None
    return Outcome(PASSED) if probe.kind == WORKLOAD else _judge_report(spec, probe, read_log(False), node, read_labels)


def untested(node: str | None, cause: str, is_excused: bool = False) -> Outcome:
    return Outcome(NOT_TESTED, f"The load test did not run on {node}: {cause}.", is_excused=is_excused)


def with_outliers(probes: Iterable[Probe], outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """Fail the nodes whose GPUs are far slower than the other nodes' of their model."""
    loads = {each.name: each for each in probes if each.kind == LOAD and each.name in outcomes}
    judged = dict(outcomes)
    for name, slow in fleet_outliers({n: outcomes[n].gpus for n in loads if outcomes[n].status == PASSED}).items():
        failed = [gpu for gpu, _finding in slow]
        gpus = [gpu | {"verdict": FAILED} if gpu in failed else gpu for gpu in outcomes[name].gpus]
        health = grouped([(f"GPU {gpu['index']}", finding) for gpu, finding in slow])
        judged[name] = _outcome_on(loads[name].node, outcome(health) | {"gpus": gpus})
    return judged


def _judge_load(spec: GpuTestSpec, probe: Probe, pod: Json, read_log: Callable[[bool], str]) -> Outcome | None:
    """Judge the load test or DCGM. Trouble with their pod says nothing about the GPUs."""
    phase = dig(pod, "status", "phase")
    if lack := no_room(pod):
        return untested(probe.node, f"it has no room for the pod ({lack})", is_excused=True)
    if cause := hopeless(pod):
        return untested(probe.node, f"{cause}. Set {probe.kind}_image to one that the node can pull")
    if phase not in ("Succeeded", "Failed"):
        # A process that is stuck in the driver keeps its container running, after the test has reported the hang.
        age = time.time() - parse_time(pod["metadata"]["creationTimestamp"], "creationTimestamp").timestamp()
        document = document_in(read_log(True)) if phase == "Running" and age > spec.load.hang_timeout else None
        return _outcome_on(probe.node, judge_load(document, spec.rules)) if document else None
    log = read_log(True)
    if probe.kind == DCGM:
        return _outcome_on(probe.node, judge_dcgm(log, spec.rules))
    if not (document := document_in(log)):
        return untested(probe.node, f"{why_failed(pod, log)}. Check that load_image has python3")
    return _outcome_on(probe.node, judge_load(document, spec.rules))


def _outcome_on(node: str | None, result: Json) -> Outcome:
    if result["status"] == NOT_TESTED:
        return untested(node, result["reason"])
    gpus, findings = (tuple(each | {"node": node} for each in result.get(key, ())) for key in ("gpus", "health"))
    return Outcome(result["status"], result["reason"] and f"On {node}: {result['reason']}", gpus, findings)


def _judge_report(spec: GpuTestSpec, probe: Probe, log: str, node: str, read_labels: Callable[[str], Json]) -> Outcome:
    try:
        report = parse_report(log)
    except FleetError as error:
        return Outcome(FAILED, f"The log from {node} cannot be read. {error}")
    gpus = report["gpus"] or []
    if len(gpus) < spec.gpu_count and probe.kind != LOOK:
        seen = counted(len(gpus), "GPU")
        return Outcome(FAILED, f"The pod on {node} saw {seen} of {spec.gpu_count}. Check the device plugin.")
    labels = read_labels(node)
    where = {
        "driver_version": report["driver_version"],
        "cuda_version": report["cuda_version"],
        "node": node,
        "instance_type": labels.get(INSTANCE_TYPE_LABEL),
        "zone": labels.get(ZONE_LABEL),
        "capacity_type": capacity_type(labels),
    }
    cards = cards_of(labels)
    is_whole = probe.kind == LOOK or str(cards) == dig(
        probe.manifest["spec"]["containers"][0], "resources", "limits", GPU_RESOURCE
    )
    counts = {"the instance type": cards} if cards and is_whole and probe.node else {}
    verdict = health.judge(health.Readings(log, counts=counts), spec.rules)
    problems = " ".join(verdict.messages("fail"))
    return Outcome(
        FAILED if problems else PASSED,
        problems and f"On {node}: {problems}",
        tuple(gpu | judged | where for gpu, judged in zip(gpus, verdict.gpus)),
        tuple(each | {"node": node} for each in verdict.findings),
        tuple(verdict.unread),
    )


def capacity_type(labels: Json) -> str | None:
    """Say how a node is paid for, in Karpenter's words."""
    answers = (labels.get(CAPACITY_TYPE_LABEL), *(service.capacity_type(labels) for service in SERVICES))
    return next(filter(None, answers), None)
