"""Fence, check, drain: the steps that come before any node is removed. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..._core.errors import some
from ..._core.steps import DISRUPTIVE, Plan, Step, Wait, together
from .pods import Pod
from .state import FOR_REMOVAL, FOR_REPLACEMENT, Node


@dataclass(frozen=True)
class Cordon:
    node: str
    # What the cordon is for, so that a later run can deal with one that a killed run left. Empty if it is to last.
    fence: str


@dataclass(frozen=True)
class Uncordon:
    node: str


@dataclass(frozen=True)
class Evict:
    namespace: str
    name: str
    uid: str


def plan_cordon(nodes: Iterable[Node], reason: str, fence: str = FOR_REMOVAL) -> Plan:
    """Cordon the nodes. One that is to last, or to end in a replacement, takes the place of a passing fence."""
    takes_over = fence in ("", FOR_REPLACEMENT)
    open_nodes = (node for node in nodes if not node.cordoned or (takes_over and node.fence not in ("", fence)))
    return together(_scheduling_step("cordon", node, reason, Cordon(node.name, fence)) for node in open_nodes)


def plan_uncordon(nodes: Iterable[Node], reason: str) -> Plan:
    return together(_scheduling_step("uncordon", node, reason, Uncordon(node.name)) for node in nodes if node.cordoned)


def plan_drain(nodes: Collection[Node], pods: Iterable[Pod], reason: str) -> Plan:
    """Empty nodes that are to go. The runner observes again after the cordon, so a late pod is checked too."""
    names = {node.name for node in nodes}
    return plan_cordon(nodes, reason) + plan_evictions(to_evict(pod for pod in pods if pod.node in names))


def to_evict(pods: Iterable[Pod]) -> list[Pod]:
    """Choose the pods that must leave a node before it is deleted.

    One that is stuck would never go, and one that tolerates the cordon would come back for ever. Both end with the
    node, and the step that deletes it answers for their work.
    """
    return [pod for pod in pods if not (pod.stays or pod.stuck or pod.comes_back)]


def plan_evictions(leaving: Collection[Pod], why: str = "") -> Plan:
    plan = together(
        Step(
            "evict",
            f"pod {pod}",
            f"it runs on {pod.node} {why}".rstrip(),
            Evict(pod.namespace, pod.name, pod.uid),
            (DISRUPTIVE,),
            before={"node": pod.node},
            busy=(pod.work,) if pod.work else (),
            incidental=not pod.work,
        )
        for pod in leaving
        if not pod.terminating
    )
    return [*plan, Wait(f"pods to end: {some(map(str, leaving))}")] if leaving else []


def _scheduling_step(action: str, node: Node, reason: str, change: Cordon | Uncordon) -> Step:
    before, after = {"unschedulable": node.cordoned}, {"unschedulable": action == "cordon"}
    return Step(action, f"node {node.name}", reason, change, before=before, after=after, fence=action == "cordon")
