"""Puts taints on nodes and takes them off, without undoing anyone else's write."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ..._core.errors import Replan, ServiceError
from ..._core.steps import DISRUPTIVE, Plan, Step, together
from ..api import NODE, Kube
from .pods import Pod, by_node, work_in
from .state import Node
from .taints import Taint, TaintEdit

WRITE_TRIES = 10


@dataclass(frozen=True)
class Retaint:
    edit: TaintEdit
    # The node as last read. It is not compared, since it differs between two tries of the same step.
    node: Node = field(compare=False)


def plan_taints(edit: TaintEdit, nodes: Iterable[Node], pods: Collection[Pod]) -> Plan:
    """Plan the edit on each node. `pods` matters only for a new NoExecute taint, which may evict them."""
    pods_on = by_node(pods)
    return together(step for node in nodes if (step := _taint_step(edit, node, pods_on[node.name])))


def evicting_taints(edit: TaintEdit, node: Node) -> list[Taint]:
    return [taint for taint in edit.add if taint.effect == "NoExecute" and taint not in map(Taint.of, node.taints)]


def _taint_step(edit: TaintEdit, node: Node, pods: Collection[Pod]) -> Step | None:
    before, after = ([str(Taint.of(item)) for item in each] for each in (node.taints, edit.applied_to(node.taints)))
    if before == after:
        return None
    added, removed = [each for each in after if each not in before], [each for each in before if each not in after]
    evicting = evicting_taints(edit, node)
    evicted = [pod for pod in pods if not all(taint.tolerated_by(pod.tolerations) for taint in evicting)]
    return Step(
        "taint" if added else "untaint",
        f"node {node.name}",
        ", ".join([*(f"it lacks {each}" for each in added), *(f"it has {each}" for each in removed)]),
        Retaint(edit, node),
        (DISRUPTIVE,) if evicted else (),
        before={"taints": before},
        after={"taints": after},
        busy=work_in(evicted),
    )


def write_taints(kube: Kube, change: Retaint) -> None:
    """Write a node's taints. Kubernetes replaces the whole list, so the write holds only if the node is unchanged."""
    node = change.node
    for _try in range(WRITE_TRIES):
        patch = {"metadata": {"resourceVersion": node.version}, "spec": {"taints": change.edit.applied_to(node.taints)}}
        try:
            kube.patch(NODE, node.name, patch)
        except ServiceError as error:
            if error.code not in ("Conflict", "NotFound"):
                raise
        else:
            return
        if not (item := kube.get(NODE, node.name)):
            raise Replan
        node = Node.parse(item)
    raise Replan(f"a turn to write node {node.name}, which something else keeps changing")
