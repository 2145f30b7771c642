"""The reconciler for one Karpenter pool."""

from __future__ import annotations

from typing import Any

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, ServiceError, some
from ...._core.runner import Reconciler, Settled
from ...._core.steps import DISRUPTIVE, Plan, Step
from ...._core.values import Json, dig
from ...._kube.api import Kube
from ...._kube.nodes.karpenter import NODE_POOL, target
from ...._kube.nodes.retire import NODE_CHANGES, Retirer
from ...._kube.objects import OBJECT_CHANGES, Apply, Delete, carry_out
from ...journals import open_journal
from ..client import Aws
from ..compute import AUTO_MODE, BUILT_IN_POOLS, MANAGED_CLASS
from ..eks import connect_eks
from .edits import expiry_warnings
from .info import choose_compute, describe_claim, describe_pool
from .observer import PoolObserver
from .plan import plan_pool
from .prices import cost_at_limit, cost_of_claims
from .removal_plan import plan_removal
from .spec import GENERAL, PoolSpec
from .world import LIMIT_ANNOTATION, Fence, PoolWorld, Unfence

NO_POOL: Json = {"pool": None, "node_claims": [], "reservation": None, "attempts": [], "billing": [], "zones": None}


def pool_reconciler(options: Json, deadline: Deadline) -> Reconciler[Any]:
    spec = PoolSpec.from_options(options)
    aws = Aws(options, deadline)
    kube = connect_eks(options, deadline, aws, spec.mark.cluster)
    compute = choose_compute(kube, spec)
    # Any other pool would get a class of its own name.
    taken = BUILT_IN_POOLS if spec.keep_spec else (*BUILT_IN_POOLS, MANAGED_CLASS)
    if compute == AUTO_MODE and spec.name in taken:
        built_in = kube.get(NODE_POOL, spec.name)
        if spec.strategy != GENERAL or (spec.present and not built_in):
            raise FleetError(f"On Auto Mode the name {spec.name} is AWS's own. Choose another, or enable it in EKS.")
        return Settled(NO_POOL | {"pool": built_in and describe_pool(built_in, None)})
    journal = open_journal(options, deadline, lambda: kube.access, aws)
    observer = PoolObserver(spec, compute, kube, aws, journal, deadline)
    if spec.present and spec.capacity_block and not (observer.block_id or spec.reservation.instance_types):
        missing = f"it needs the Capacity Block '{spec.capacity_block.name}', which must be bought first"
        return Settled(NO_POOL, blocked=Step("update", target(NODE_POOL, spec.name), missing, deferred=True))
    return PoolReconciler(spec, kube, observer, aws)


class PoolReconciler(Reconciler[PoolWorld]):
    def __init__(self, spec: PoolSpec, kube: Kube, observer: PoolObserver, aws: Aws) -> None:
        self._spec, self._aws = spec, aws
        self._kube = kube
        self._observer = observer
        self._reservation = observer.reservation
        self.account = f"{self._reservation.account}, cluster {spec.mark.cluster}"
        self.records = self._reservation.records
        self._retirer = Retirer(kube)
        self._own_fence: Fence | None = None
        self._may_launch = False

    def observe(self) -> PoolWorld:
        return self._observer.observe()

    def plan(self, world: PoolWorld) -> Plan:
        return (plan_pool if self._spec.present else plan_removal)(world)

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, NODE_CHANGES):
            self._retirer.apply(change)
        elif isinstance(change, OBJECT_CHANGES):
            self._may_launch |= isinstance(change, Apply) and bool(dig(change.manifest, "spec", "replicas"))
            carry_out(self._kube, change)
            if DISRUPTIVE in step.impact:
                self._retirer.keep_cordons()
        elif isinstance(change, Fence):
            self._own_fence = change
            self._set_cpu_limit("0", remembered=change.previous_limit)
        elif isinstance(change, Unfence):
            self._set_cpu_limit(change.previous_limit or None, remembered=None)
        else:
            self._reservation.apply(step)

    def result(self, world: PoolWorld) -> Json:
        result = self._reservation.result(world.reservation)
        result["pool"] = world.pool and describe_pool(world.pool, world.node_class)
        result["node_claims"] = [describe_claim(claim) for claim in world.claims]
        result["billing"] = [*world.instances, *(seen.id for seen in world.reservation.ledger.billing())]
        result["zones"] = list(world.chain.zones) if world.chain and world.chain.zones else None
        result["warnings"] += expiry_warnings(world) if self._spec.present else []
        if world.node_class and world.class_users and not self._spec.present:
            name = world.node_class["metadata"]["name"]
            result["warnings"].append(f"The class {name} stays, because {some(world.class_users)} uses it.")
        return result

    def saving(self, step: Step, world: PoolWorld) -> float | None:
        change = step.change
        if not isinstance(change, OBJECT_CHANGES):
            return self._reservation.saving(step, world.reservation)
        # A pool that stays may launch another node in place of one that goes.
        is_final = isinstance(change, Delete) and change.kind == NODE_POOL
        return cost_of_claims(self._aws, world.claims) if is_final else 0.0

    def most_cost(self, step: Step, world: PoolWorld) -> float | None:
        if not (isinstance(step.change, Apply) and step.change.kind == NODE_POOL):
            return None
        after = cost_at_limit(self._aws, step.change.manifest)
        return after and after - (cost_at_limit(self._aws, world.pool) or 0)

    def lock(self) -> bool:
        # The reservation's lease covers the whole pool, so that two runs cannot pull it two ways.
        return self._reservation.lock()

    def abandon(self) -> str | None:
        self._retirer.lift_cordons()
        if self._own_fence:
            self._set_cpu_limit(self._own_fence.previous_limit or None, remembered=None)
        return "A static pool launches its nodes by itself, so they may be billing." if self._may_launch else None

    def unlock(self) -> None:
        self._reservation.unlock()

    def _set_cpu_limit(self, limit: str | None, remembered: str | None) -> None:
        patch = {"metadata": {"annotations": {LIMIT_ANNOTATION: remembered}}, "spec": {"limits": {"cpu": limit}}}
        try:
            self._kube.patch(NODE_POOL, self._spec.name, patch)
        except ServiceError as error:
            if error.code != "NotFound":
                raise
