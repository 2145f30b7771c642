"""What a node's marks say of its GPUs, and the steps that take it out for repair and bring it back. Pure."""

from __future__ import annotations

from ..._core.marks import KUBERNETES_PREFIX
from ..._core.steps import Step
from ..._core.values import Json, dig
from ..._gpu.findings import PASSED, faults_in
from ..._gpu.results import parse_result
from .retire_plan import Cordon, Uncordon, scheduling_step
from .state import FOR_REPAIR, REASON_ANNOTATION, Node

# Two, since a clean report says nothing about a fault that only the load test shows.
REPORT_ANNOTATION, LOAD_ANNOTATION = f"{KUBERNETES_PREFIX}report", f"{KUBERNETES_PREFIX}load-test"


def results_of(node: Node) -> list[Json]:
    return [found for key in (REPORT_ANNOTATION, LOAD_ANNOTATION) if (found := parse_result(node.annotations.get(key)))]


def faults_of(node: Node) -> list[Json]:
    return faults_in(finding for result in results_of(node) for finding in result["health"])


def other_repairer(node: Node) -> str | None:
    """Name the mark by which another system has claimed the node's repair, or has forbidden one."""
    marks = {
        "NVSentinel's label": "dgxc.nvidia.com/nvsentinel-state" in node.labels,
        "NVSentinel's annotation": "quarantineHealthEvent" in node.annotations,
        "the annotation karpenter.sh/do-not-repair": node.annotations.get("karpenter.sh/do-not-repair") == "true",
        "the condition AcceleratedHardwareReady": node.conditions.get("AcceleratedHardwareReady") == "False",
    }
    return next((mark for mark, is_there in marks.items() if is_there), None)


def has_passed_load(node: Node) -> bool:
    return dig(parse_result(node.annotations.get(LOAD_ANNOTATION)), "status") == PASSED and not faults_of(node)


def taking_out(node: Node, reason: str) -> Step:
    """Cordon a node for repair. A load test that it passed before the fault must not bring it back."""
    is_stale = dig(parse_result(node.annotations.get(LOAD_ANNOTATION)), "status") == PASSED
    annotations: Json = {REASON_ANNOTATION: reason, **({LOAD_ANNOTATION: None} if is_stale else {})}
    return scheduling_step("cordon", node, reason, Cordon(node.name, FOR_REPAIR, annotations))


def bringing_back(node: Node) -> Step:
    """Uncordon a node that has passed the load test. If that ran on its host, the node's own faults are over too."""
    outdated = dict.fromkeys((REPORT_ANNOTATION, LOAD_ANNOTATION) if faults_of(node) else ())
    return scheduling_step("uncordon", node, "it passed the load test", Uncordon(node.name, outdated))
