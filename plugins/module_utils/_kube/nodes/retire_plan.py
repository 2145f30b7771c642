"""The steps that come before any node is removed: fence, check and drain. Pure."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..._core.errors import some
from ..._core.steps import DISRUPTIVE, Plan, Stage, Step, Wait, together
from .pods import Pod, stuck_warning, work_in
from .state import FOR_REMOVAL, FOR_REPAIR, FOR_REPLACEMENT, REASON_ANNOTATION, Node


@dataclass(frozen=True)
class Cordon:
    node: str
    # What the cordon is for, so that a later run can deal with one that a killed run left. Empty if it is to last.
    fence: str
    # Further annotations to set in the same request, or with None to remove.
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    # Why the node is out for repair, if it is. Undoing this cordon then puts that one back.
    repair_reason: str | None = None


@dataclass(frozen=True)
class Uncordon:
    node: str
    annotations: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Evict:
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True)
class Retirement:
    """Nodes that are to go. Every provider plans their removal through this, so that none can skip a guard."""

    nodes: Sequence[Node]
    # Pods on other nodes are ignored.
    pods: Sequence[Pod]
    # The provider's own list of the machines, and how to tell which of them a node is.
    machines: Collection[str]
    machine_of: Callable[[Node], str]
    why_unseen: str = "Kubernetes does not show it"

    @property
    def unseen(self) -> list[str]:
        """List the machines that have no node. They are matched by name, since a node can outlast its machine."""
        shown = set(map(self.machine_of, self.nodes))
        return [machine for machine in self.machines if machine not in shown]

    def pods_on(self, nodes: Collection[str] | None = None) -> list[Pod]:
        names = {node.name for node in self.nodes} if nodes is None else nodes
        return [pod for pod in self.pods if pod.node in names]

    def work(self, pods: Iterable[Pod] | None = None) -> tuple[str, ...]:
        """Describe the work of these pods, or of all. A machine that Kubernetes does not show is always busy."""
        unseen = (f"whatever runs on machine {machine} ({self.why_unseen})" for machine in self.unseen)
        return (*work_in(self.pods_on() if pods is None else pods), *unseen)

    def guarded(self, removal: Step, nodes: Collection[str] | None = None) -> Step:
        """Add the work on the named nodes, or on all, to what a step would interrupt."""
        pods = self.pods_on(nodes)
        warning = " ".join(filter(None, (removal.warning, stuck_warning(pods)))) or None
        return replace(removal, busy=(*removal.busy, *self.work(pods)), warning=warning)

    def plan(self, reason: str, removal: Step, before_removal: Sequence[Stage] = ()) -> Plan:
        """Cordon the nodes, evict their pods, and then take the step that removes them."""
        return [*plan_drain(self.nodes, self.pods, reason), *before_removal, self.guarded(removal)]


def plan_cordon(nodes: Iterable[Node], reason: str, fence: str = FOR_REMOVAL) -> Plan:
    """Cordon the nodes. A lasting cordon, or one for a replacement, takes the place of a temporary fence."""
    takes_over, kept = fence in ("", FOR_REPLACEMENT), ("", fence or FOR_REPAIR)
    open_nodes = (node for node in nodes if not node.cordoned or (takes_over and node.fence not in kept))

    def cordon(node: Node) -> Cordon:
        repair_reason = node.annotations.get(REASON_ANNOTATION, "") if node.is_in_repair else None
        return Cordon(node.name, fence, repair_reason=repair_reason)

    return together(scheduling_step("cordon", node, reason, cordon(node)) for node in open_nodes)


def plan_uncordon(nodes: Iterable[Node], reason: str) -> Plan:
    return together(scheduling_step("uncordon", node, reason, Uncordon(node.name)) for node in nodes if node.cordoned)


def plan_drain(nodes: Collection[Node], pods: Iterable[Pod], reason: str) -> Plan:
    """Drain nodes that are to go. The runner observes again after the cordon, so a late pod is checked too."""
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


def scheduling_step(action: str, node: Node, reason: str, change: Cordon | Uncordon) -> Step:
    before, after = {"unschedulable": node.cordoned}, {"unschedulable": action == "cordon"}
    return Step(action, f"node {node.name}", reason, change, before=before, after=after, fence=action == "cordon")
