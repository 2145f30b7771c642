"""Judges a test pod's result, and says which kind of machine it ran on."""

from __future__ import annotations

from collections.abc import Callable

from ..._core.errors import FleetError
from ..._core.values import Json, counted, dig
from ..._gpu import health
from ..._gpu.report import parse_report
from ..._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, ZONE_LABEL
from ..._kube.nodes.state import GPU_RESOURCE
from ..._providers.clusters import SERVICES
from .diagnosis import hopeless, no_room, why_failed
from .plan import BUSY, FAILED, PASSED, Outcome, Probe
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
    if probe.only_looks and (phase == "Failed" or no_room(pod) or hopeless(pod)):
        return Outcome(BUSY, "its runtime shows GPUs only to a pod that takes them")
    if probe.node and (lack := no_room(pod)):
        return Outcome(BUSY, lack)
    if cause := hopeless(pod):
        return Outcome(FAILED, f"A pod cannot start on {node}: {cause}. Give an image that the node can pull.")
    if phase == "Failed":
        cause = why_failed(pod, read_log(True))
        if probe.after:
            return Outcome(FAILED, f"The workload failed on {node} ({cause}), where nvidia-smi works.")
        return Outcome(FAILED, f"nvidia-smi failed on {node} ({cause}). Check the node's driver and toolkit.")
    if phase == "Running" and holds_its_gpu:
        # This pod keeps running, so its report is complete once the closing tag is in the log.
        log = read_log(True)
        return _judge_report(spec, probe, log, node, read_labels) if "</nvidia_smi_log>" in log else None
    if phase != "Succeeded":
        return None
    return Outcome(PASSED) if probe.after else _judge_report(spec, probe, read_log(False), node, read_labels)


def _judge_report(spec: GpuTestSpec, probe: Probe, log: str, node: str, read_labels: Callable[[str], Json]) -> Outcome:
    try:
        report = parse_report(log)
    except FleetError as error:
        return Outcome(FAILED, f"The log from {node} cannot be read. {error}")
    gpus = report["gpus"] or []
    if len(gpus) < spec.gpu_count and not probe.only_looks:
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
    is_whole = probe.only_looks or str(cards) == dig(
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
