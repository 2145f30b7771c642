"""Observes a cluster's GPU stack, and carries out its steps."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.errors import Replan, ServiceError, some
from ..._core.runner import Reconciler
from ..._core.steps import DISRUPTIVE, Plan, Step
from ..._core.values import Json
from ..._kube.api import NODE
from ..._kube.nodes.retire import NODE_CHANGES, Retirer
from ..._kube.nodes.sharing import MIG_LABEL, MIG_STATE_LABEL
from ..._kube.nodes.state import FOR_GPU_STACK, read_nodes
from ..._kube.objects import OBJECT_CHANGES, carry_out
from ..._providers.clusters import connect
from ..helm.client import Helm
from ..helm.manager import ReleaseManager, describe
from ..helm.plan import RELEASE_CHANGES
from .catalogue import NONE
from .decision import decide
from .plan import Partition, StackWorld, plan_stack, to_partition
from .spec import StackSpec
from .survey import gpu_jobs, take_survey


class StackReconciler(Reconciler[StackWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = StackSpec.from_options(options)
        self._options = options
        self._kube = connect(options, deadline)
        self.account = self._kube.host
        self._retirer = Retirer(self._kube)
        self._has_begun = False
        self._manager = None
        if self._spec.kind != NONE:
            helm = Helm(self._kube, deadline, options["binary_path"])
            self._manager = ReleaseManager(self._kube, helm, self._spec.address, "gpu_stack", options)

    def observe(self) -> StackWorld:
        spec, manager = self._spec, self._manager
        release, ours = (manager.read(), manager.all_ours()) if manager else (None, [])
        survey = take_survey(self._kube, spec, self._options)
        decision = decide(spec, survey, release, ours)
        helm = manager.observe(release, decision.wanted) if manager and decision.manages else None
        changing = (helm and helm.preview) or to_partition(spec, survey)
        return StackWorld(survey, decision, helm, gpu_jobs(self._kube, spec, survey) if changing else ())

    def plan(self, world: StackWorld) -> Plan:
        return plan_stack(self._spec, world)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, NODE_CHANGES):
            self._retirer.apply(step.change)
        elif isinstance(step.change, OBJECT_CHANGES):
            carry_out(self._kube, step.change)
        else:
            self._has_begun |= DISRUPTIVE in step.impact
            if isinstance(step.change, Partition):
                self._partition(step.change)
            elif isinstance(step.change, RELEASE_CHANGES) and self._manager:
                self._manager.apply(step.change)

    def abandon(self) -> str | None:
        if not self._has_begun:
            self._retirer.lift_cordons()
        elif fenced := [node.name for node in read_nodes(self._kube) if node.fence == FOR_GPU_STACK]:
            return (
                f"The change may still reach these nodes, so they stay cordoned until a run sees it end: "
                f"{some(fenced)}. 'kubectl uncordon' opens them sooner."
            )
        return None

    def result(self, world: StackWorld) -> Json:
        nodes = [{"name": node.name, "gpus": node.gpus} for node in world.survey.nodes if node.selected]
        warnings = list(world.decision.notes)
        if self._spec.present and not nodes:
            pools = f" The pools {some(world.survey.pools)} have none running." if world.survey.pools else ""
            made_for = f" The stack is set for {world.decision.platform} nodes." if world.decision.wanted else ""
            warnings.append(f"The cluster has no GPU node yet, so no GPU was checked.{pools}{made_for}")
        return {
            "platform": world.decision.platform,
            "versions": dict(world.decision.versions),
            "release": describe(self._spec.address, world.helm.release if world.helm else None),
            "nodes": nodes,
            "warnings": warnings,
        }

    def _partition(self, change: Partition) -> None:
        # Set both labels in one write, or the last profile's `success` would pass for this one's.
        labels = {MIG_LABEL: change.profile, MIG_STATE_LABEL: "pending"}
        try:
            self._kube.patch(NODE, change.node, {"metadata": {"labels": labels}})
        except ServiceError as error:
            if error.code == "NotFound":
                raise Replan from error
            raise
