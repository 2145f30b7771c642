"""Keeps new pods off a host's node while the host runs the load test."""

from __future__ import annotations

from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..._kube.nodes.pods import NodesWorld, read_pods
from ..._kube.nodes.retire import NODE_CHANGES, Retirer
from ..._kube.nodes.retire_plan import Cordon, Uncordon, scheduling_step
from ..._kube.nodes.selection import Selection
from ..._kube.nodes.state import FOR_LOAD_TEST, REASON_ANNOTATION
from ..._providers.clusters import connect

REASON = "Its host runs a load test. If that was killed, validating the host again lifts this cordon."


class LoadFence(Reconciler[NodesWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._selection, self._is_up = Selection(names=(options["node"],)), options["state"] == "present"
        self._kube = connect(options, deadline)
        self.account = self._kube.host
        self._retirer = Retirer(self._kube)

    def observe(self) -> NodesWorld:
        # A host that has not joined its cluster yet gets no pods.
        nodes = self._selection.read(self._kube, strict=False)
        return NodesWorld(nodes, read_pods(self._kube, [node.name for node in nodes if self._is_up]))

    def plan(self, world: NodesWorld) -> Plan:
        for node in world.nodes:
            if self._is_up and not node.cordoned and not _users(world):
                cordon = Cordon(node.name, FOR_LOAD_TEST, {REASON_ANNOTATION: REASON})
                return [replace(scheduling_step("cordon", node, "a load test begins", cordon), quiet=True)]
            if not self._is_up and node.cordoned and node.fence == FOR_LOAD_TEST:
                return [
                    replace(scheduling_step("uncordon", node, "the load test is over", Uncordon(node.name)), quiet=True)
                ]
        return []

    def apply(self, step: Step) -> None:
        if isinstance(step.change, NODE_CHANGES):
            self._retirer.apply(step.change)

    def result(self, world: NodesWorld) -> Json:
        return {"users": _users(world)}

    def abandon(self) -> None:
        self._retirer.lift_cordons()


def _users(world: NodesWorld) -> list[str]:
    """List the pods that may use a GPU. One that is still starting has no process on the host yet."""
    return [str(pod) for pod in world.pods if pod.accelerator and (pod.work or pod.gpus)]
