"""The rules for a pool that is to go: fence, check, drain, pool, claims, reservation, class. Pure."""

from __future__ import annotations

from dataclasses import replace

from ...._core.errors import some
from ...._core.steps import DESTRUCTIVE, DISRUPTIVE, Plan, Step, Wait, together
from ...._core.values import Json, dig
from ...._kube.api import POD, Kind
from ...._kube.nodes.karpenter import NODE_POOL, target
from ...._kube.nodes.pods import TEST_LABEL
from ...._kube.objects import Delete, comparable
from ..reservations.plan import plan_absent
from .edits import adoption, require_unprotected
from .keeping import without_user_data
from .plan import STUCK_FINALIZER
from .spec import PoolSpec
from .world import Fence, PoolWorld

REASON = "the pool is being removed"


def plan_removal(world: PoolWorld) -> Plan:
    spec, class_kind = world.shape.spec, world.shape.compute.class_kind
    if world.pool:
        require_unprotected(world, "remove it")
    plan: Plan = together(
        Step("delete", f"pod {namespace}/{name}", "it is a test of ours", Delete(POD, name, namespace), fence=True)
        for namespace, name in world.test_pods
    )
    if world.pool and "deletionTimestamp" not in world.pool["metadata"]:
        # A static pool never grows, and takes no CPU limit.
        if not world.fenced and "replicas" not in world.pool["spec"]:
            change = Fence(str(dig(world.pool, "spec", "limits", "cpu", default="")))
            plan.append(Step("fence", target(NODE_POOL, spec.name), "it must launch no more nodes", change, fence=True))
        impact = (DISRUPTIVE, DESTRUCTIVE) if world.claims else (DESTRUCTIVE,)
        retirement = replace(world.retirement, pods=[pod for pod in world.pods if TEST_LABEL not in pod.labels])
        plan += retirement.plan(REASON, _deletion(spec, NODE_POOL, world.pool, impact))
    # The pool vanishes at once, while its instances still run.
    if world.claims:
        plan.append(Wait(f"the pool's NodeClaims to terminate: {some(claim.name for claim in world.claims)}"))

    # Before the class, so that a finalizer that is stuck cannot prolong the bill.
    plan += plan_absent(spec.reservation, world.reservation, leaving=world.instances)

    class_goes = world.node_class is not None and not world.class_users
    if world.node_class and class_goes and "deletionTimestamp" not in world.node_class["metadata"]:
        plan.append(_deletion(spec, class_kind, world.node_class, (DESTRUCTIVE,)))
    if world.instances:
        plan.append(Wait(f"the pool's instances, which still bill, to terminate: {some(world.instances)}"))
    if world.node_class and class_goes:
        name = target(class_kind, world.node_class["metadata"]["name"])
        plan.append(Wait(f"Karpenter to release {name} (nothing bills any more; if it stays, {STUCK_FINALIZER})"))
    return plan


def _deletion(spec: PoolSpec, kind: Kind, item: Json, impact: tuple[str, ...]) -> Step:
    consent, name = adoption(spec, kind, item), item["metadata"]["name"]
    step = Step(
        "delete",
        target(kind, name),
        REASON,
        Delete(kind, name),
        impact,
        before=comparable(item),
        consents=(consent,) if consent else (),
    )
    # A purge does not know whether the pool kept its spec.
    return without_user_data(step)
