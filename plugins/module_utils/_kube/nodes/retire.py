"""Carries out cordons and evictions, and remembers the cordons so that a refusal can lift them."""

from __future__ import annotations

from collections.abc import Mapping

from ..._core.errors import Replan, ServiceError
from ..._core.values import Json
from ..api import NAMESPACE_TERMINATING, NODE, Kube
from .retire_plan import Cordon, Evict, Uncordon
from .state import FENCE_ANNOTATION, FOR_REPAIR, REASON_ANNOTATION

NODE_CHANGES = (Cordon, Uncordon, Evict)


class Retirer:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._cordoned: list[Cordon] = []

    def apply(self, change: Cordon | Uncordon | Evict) -> None:
        if isinstance(change, Cordon):
            # Noted first, because a request whose reply is lost may still have acted.
            self._cordoned.append(change)
            self._set_scheduling(change.node, True, {FENCE_ANNOTATION: change.fence or None, **change.annotations})
        elif isinstance(change, Uncordon):
            self._set_scheduling(change.node, False, change.annotations)
        else:
            self._evict(change)

    def keep_cordons(self) -> None:
        """Keep this run's cordons even if it fails, because their nodes are now certain to go."""
        self._cordoned.clear()

    def lift_cordons(self) -> None:
        """Undo this run's cordons, and no others."""
        while self._cordoned:
            cordon = self._cordoned.pop()
            is_in_repair = cordon.repair_reason is not None
            marks = {FENCE_ANNOTATION: FOR_REPAIR, REASON_ANNOTATION: cordon.repair_reason} if is_in_repair else {}
            self._set_scheduling(cordon.node, is_in_repair, marks)

    def _set_scheduling(self, node: str, cordoned: bool, annotations: Mapping[str, str | None]) -> None:
        patch: Json = {
            "metadata": {"annotations": {FENCE_ANNOTATION: None, REASON_ANNOTATION: None, **annotations}},
            "spec": {"unschedulable": cordoned or None},
        }
        try:
            self._kube.patch(NODE, node, patch)
        except ServiceError as error:
            if error.code != "NotFound":
                raise

    def _evict(self, pod: Evict) -> None:
        try:
            self._kube.evict(pod.name, pod.namespace, pod.uid)
        except ServiceError as error:
            if error.status == 429:
                raise Replan(f"a disruption budget to let pod {pod.namespace}/{pod.name} go: {error}") from error
            if error.code == NAMESPACE_TERMINATING:
                raise Replan(f"pod {pod.namespace}/{pod.name} to end with its namespace") from error
            # 409: another pod has taken the name, and it has not been checked.
            if error.status == 409:
                raise Replan from error
            raise
