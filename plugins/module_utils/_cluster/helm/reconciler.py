"""The reconciler for one Helm release."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..._providers.clusters import connect
from .client import Helm
from .manager import ReleaseManager, describe
from .plan import RELEASE_CHANGES, ReleaseWorld, plan_release
from .spec import Chart, Wanted, as_stored, release_address


class ReleaseReconciler(Reconciler[ReleaseWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        address = release_address(options["namespace"], options["name"])
        self._wanted = None
        if options["state"] == "present":
            chart = Chart.parse(options["chart"], options["chart_version"], options["repository"])
            self._wanted = Wanted(chart, as_stored(options["values"]), options["disable_openapi_validation"])
        kube = connect(options, deadline)
        self.account = kube.host
        helm = Helm(kube, deadline, options["binary_path"])
        self._manager = ReleaseManager(kube, helm, address, "helm_release", options)

    def observe(self) -> ReleaseWorld:
        return self._manager.observe(self._manager.read(), self._wanted)

    def plan(self, world: ReleaseWorld) -> Plan:
        return plan_release(world)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, RELEASE_CHANGES):
            self._manager.apply(step.change)

    def result(self, world: ReleaseWorld) -> Json:
        return {"release": describe(world.address, world.release)}
