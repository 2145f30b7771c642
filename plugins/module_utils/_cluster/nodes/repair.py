"""Takes a host's node out of service while the host is repaired, and brings it back."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.steps import Plan, together
from ..._core.values import Json
from ..._kube.nodes.health import bringing_back, other_repairer, taking_out
from ..._kube.nodes.pods import NodesWorld
from ..._kube.nodes.state import FOR_LOAD_TEST
from .drain import DrainReconciler


class NodeRepair(DrainReconciler):
    """A drain whose cordon has a reason and outlasts a refusal. It lifts no cordon but its own."""

    def __init__(self, options: Json, deadline: Deadline) -> None:
        super().__init__(options, deadline)
        self._reason = options["reason"]

    def plan(self, world: NodesWorld) -> Plan:
        if self._state == "uncordoned":
            return together(bringing_back(node) for node in world.nodes if node.is_in_repair)
        return super().plan(world)

    def result(self, world: NodesWorld) -> Json:
        return super().result(world) | {"claimed_by": next(filter(None, map(other_repairer, world.nodes)), None)}

    def abandon(self) -> None:
        """Keep the cordon, since no job should land on a bad GPU."""

    def _cordons(self, world: NodesWorld) -> Plan:
        return together(
            taking_out(node, self._reason) for node in world.nodes if not node.cordoned or node.fence == FOR_LOAD_TEST
        )
