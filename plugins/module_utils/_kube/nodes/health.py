"""What a node's marks say of its GPUs: our tests' last results, and other repair systems' claims. Pure."""

from __future__ import annotations

from ..._core.marks import KUBERNETES_PREFIX
from ..._core.values import Json
from ..._gpu.findings import faults_in
from ..._gpu.results import parse_result
from .state import Node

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
