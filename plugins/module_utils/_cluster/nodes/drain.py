"""Drains, cordons or uncordons a selection of nodes."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step, together
from ..._core.values import Json
from ..._kube.nodes.pods import NodesWorld, Pod, read_pods, stuck_warning
from ..._kube.nodes.retire import NODE_CHANGES, Retirer
from ..._kube.nodes.retire_plan import Evict, plan_cordon, plan_evictions, plan_uncordon
from ..._kube.nodes.selection import Selection
from ..._providers.clusters import connect


class DrainReconciler(Reconciler[NodesWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._selection = Selection.from_options(options)
        self._state = options["state"]
        self._kube = connect(options, deadline)
        self.account = self._kube.host
        self._retirer = Retirer(self._kube)
        self._seen = False
        # The uids of pods that stay and hold work, once `when_busy: evict` has let the drain pass them.
        self._overridden: set[object] = set()
        # The uids of the pods that were there before the first eviction.
        self._original: set[str] = set()
        self._evicting = False

    def observe(self) -> NodesWorld:
        nodes = self._selection.read(self._kube, strict=not self._seen)
        self._seen = True
        pods = read_pods(self._kube, [node.name for node in nodes if self._state == "drained"])
        if not self._evicting:
            self._original = {pod.uid for pod in pods}
        return NodesWorld(nodes, pods)

    def plan(self, world: NodesWorld) -> Plan:
        if self._state == "uncordoned":
            return plan_uncordon(world.nodes, "it is declared uncordoned")
        lost = {pod.uid for pod in _lost(world)}
        pods = [pod for pod in world.pods if pod.uid not in lost]
        # A pod that tolerates the cordon is evicted once. Its replacement may land here again, and then stays.
        staying = {pod.uid for pod in pods if pod.stays or (pod.comes_back and pod.uid not in self._original)}
        staying_work = together(
            Step("drain", f"node {pod.node}", f"{pod} stays", pod.uid, busy=(pod.work,), quiet=True)
            for pod in pods
            if pod.uid in staying and pod.work and pod.uid not in self._overridden
        )
        evictions = plan_evictions([pod for pod in pods if pod.uid not in staying])
        return self._cordons(world) + evictions + staying_work

    def apply(self, step: Step) -> None:
        if isinstance(step.change, NODE_CHANGES):
            self._evicting |= isinstance(step.change, Evict)
            self._retirer.apply(step.change)
        else:
            self._overridden.add(step.change)

    def result(self, world: NodesWorld) -> Json:
        result: Json = {"nodes": [{"name": node.name, "cordoned": node.cordoned} for node in world.nodes]}
        if not world.nodes:
            result["warnings"] = [f"No node was selected, so none is {self._state}. Check label_selector or names."]
        elif warning := stuck_warning(_lost(world)):
            result["warnings"] = [warning]
        return result

    def abandon(self) -> None:
        self._retirer.lift_cordons()

    def _cordons(self, world: NodesWorld) -> Plan:
        return plan_cordon(world.nodes, f"it is declared {self._state}", fence="")


def _lost(world: NodesWorld) -> list[Pod]:
    """Find the stuck pods of dead nodes. On a live node a stuck pod may still have its GPU open, and is awaited."""
    dead = {node.name for node in world.nodes if not node.ready}
    return [pod for pod in world.pods if pod.stuck and pod.node in dead]
