"""Puts taints on a selection of nodes, or takes them off."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._kube.nodes.pods import NodesWorld, read_pods
from ..._kube.nodes.selection import Selection
from ..._kube.nodes.tainting import Retaint, evicting_taints, plan_taints, write_taints
from ..._kube.nodes.taints import TaintEdit
from ..._providers.clusters import connect
from ..gpu_taint.agent import Json


class TaintReconciler(Reconciler[NodesWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._selection = Selection.from_options(options)
        self._edit = TaintEdit.parse(options["taints"], options["state"] == "present")
        self._kube = connect(options, deadline)
        self.account = self._kube.host
        self._seen = False

    def observe(self) -> NodesWorld:
        nodes = self._selection.read(self._kube, strict=not self._seen)
        self._seen = True
        return NodesWorld(nodes, read_pods(self._kube, [n.name for n in nodes if evicting_taints(self._edit, n)]))

    def plan(self, world: NodesWorld) -> Plan:
        return plan_taints(self._edit, world.nodes, world.pods)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, Retaint):
            write_taints(self._kube, step.change)

    def result(self, world: NodesWorld) -> Json:
        return {"nodes": [{"name": node.name, "taints": list(node.taints)} for node in world.nodes]}
