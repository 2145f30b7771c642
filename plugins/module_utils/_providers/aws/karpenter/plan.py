"""The rules for a pool that is to exist: the order of class, reservation and pool, and when it is done. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...._core.errors import FleetError, some
from ...._core.steps import DESTRUCTIVE, DISRUPTIVE, Plan, Step, Wait, steps_in, together
from ...._core.values import Json, counted, dig
from ...._kube.nodes.karpenter import NODE_CLAIM, NODE_POOL, Claim, target, unready
from ...._kube.nodes.retire_plan import plan_cordon, plan_drain, plan_evictions, plan_uncordon, to_evict
from ...._kube.nodes.state import FOR_REPLACEMENT, Node
from ...._kube.objects import Delete
from ..compute import listed_reservations
from ..reservations.plan import ReservationWorld, buys, plan_absent, plan_outdated, plan_purchase
from .chain import require_no_foreign_reservation, require_usable_reservation
from .edits import Edits, plan_edits, require_unprotected
from .spec import GENERAL, STATIC, WITH_RESERVATION, PoolSpec
from .world import LIMIT_ANNOTATION, PoolWorld, Unfence

REPLACED = "the edit replaces it"
STUCK_FINALIZER = "Karpenter's role probably lacks iam:ListInstanceProfiles or iam:GetInstanceProfile"


def plan_pool(world: PoolWorld) -> Plan:
    if world.pool_draft is None:
        raise ValueError("a pool that is to exist needs its draft")
    spec, pool = world.shape.spec, world.pool_draft.outcome
    reserves = world.shape.strategy in WITH_RESERVATION
    _require_not_terminating(world)
    if not spec.keep_spec:
        require_no_foreign_reservation(world)
    if world.chain:
        require_usable_reservation(world, pool, world.chain)

    surplus = _surplus(world, pool)
    purchase = plan_purchase(spec.reservation, world.reservation, leaving=surplus + world.departed) if reserves else []
    if spec.keep_spec and buys(purchase):
        raise FleetError(
            f"The pool {spec.name} has keep_spec, so its class would not select a new reservation. "
            "Give the reservation.id of one that it selects."
        )
    if reserves:
        release = plan_outdated(spec.reservation, world.reservation, purchase, leaving=world.instances)
    else:
        release = plan_absent(spec.reservation, world.reservation, leaving=world.instances)
    # Nodes on a reservation that the pool gives up. We retire them ourselves, so that the order is ours.
    kept = world.reservation.held_id if reserves else None
    keeps_all = reserves and not kept and not buys(purchase)
    leaving = [
        c
        for c in world.claims
        if c.capacity_type == "reserved" and not keeps_all and (not kept or c.reservation_id != kept)
    ]
    if spec.keep_spec:
        # Its class may select other reservations, and those are not ours to leave.
        ours = {seen.id for seen in world.reservation.ledger.billing()}
        leaving = [claim for claim in leaving if claim.reservation_id in ours]
    if surplus or leaving or any(DESTRUCTIVE in step.impact for step in steps_in(release)):
        require_unprotected(world, "give up reserved capacity")

    leaving_nodes = [node for node in world.nodes if node.name in {claim.node for claim in leaving}]
    staying = [node for node in world.nodes if node not in leaving_nodes]
    edits = plan_edits(world, world.pool_draft, staying)
    drain = plan_drain(leaving_nodes, world.pods, "the pool gives up its reservation")
    # They stay cordoned until they go: a job that landed meanwhile would be evicted.
    plan = world.volume + plan_cordon([node for node in edits.doomed if node not in edits.retired], REPLACED, fence="")
    plan += plan_cordon(edits.retired, REPLACED, fence=FOR_REPLACEMENT)

    if surplus:
        plan += _shrink(world, edits, surplus) + purchase
    elif buys(purchase):
        plan += _purchase_between_edits(world, edits, purchase, drain)
    elif reserves or not world.node_class:
        plan += purchase + drain + edits.node_class + edits.pool
    else:
        # The pool first, so that it launches no more reserved nodes.
        plan += drain + edits.pool + edits.node_class
    if not surplus:
        # Nodes are read before claims, so one that has just gone can still show.
        lasting = {claim.node for claim in world.claims if not claim.terminating}
        stale = (node for node in staying if node.fenced and node.name in lasting and node not in edits.doomed)
        plan += _unfence(world) + plan_uncordon(stale, "our fence is no longer needed")
    plan += _retire_outdated(world, edits, staying)
    plan += _delete_claims(world, leaving, "it runs on a reservation that the pool gives up") + release
    return plan + _readiness(world, pending=bool(steps_in(plan)))


def replicas_for(spec: PoolSpec, reservation: ReservationWorld, current: Json | None) -> int:
    """Count a static pool's replicas from its active capacity. A block that has not begun or has ended gives 0."""
    held, declared = reservation.held, spec.reservation.settings.get("instance_count")
    if held is None and reservation.outdated:
        return int(dig(current, "spec", "replicas", default=0))
    if held is None:
        return spec.reservation.count if reservation.candidates else 0
    if held.state != "active":
        return 0
    wanted = int(declared or held.instance_count)
    # A reservation of our own grows before the pool is edited, and the run stops if it cannot.
    return min(held.instance_count, wanted) if reservation.borrowed or reservation.standing_by else wanted


def _purchase_between_edits(world: PoolWorld, edits: Edits, purchase: Plan, drain: Plan) -> Plan:
    """Buy after the class is Ready, which costs nothing and proves the image, the role and the subnets."""
    kind = world.shape.compute.class_kind
    name = target(kind, world.shape.spec.name)
    awaited = f"{name} to be Ready" if edits.node_class or not world.node_class else unready(kind, world.node_class)
    selection = Step("update", name, "it must select the reservation", deferred=True)
    plan = [*edits.node_class, *([Wait(awaited)] if awaited else []), *purchase, *drain, selection, *edits.pool]
    if _replicas_gained(world):
        reason = f"it gets {counted(world.shape.spec.reservation.count, 'replica')} once the reservation is held"
        plan.append(Step("update", target(NODE_POOL, world.shape.spec.name), reason, deferred=True))
    return plan


def _replicas_gained(world: PoolWorld) -> int:
    """Count the replicas that a static pool gains, or loses if negative, once its new reservation is held."""
    follows_reservation = world.shape.strategy == STATIC and not world.shape.spec.keep_spec
    if not (follows_reservation and world.pool and world.reservation.outdated):
        return 0
    held, declared = world.reservation.held, world.shape.spec.reservation
    wanted = replicas_for(world.shape.spec, world.reservation, world.pool) if held else declared.count
    return wanted - int(world.pool["spec"]["replicas"])


def _surplus(world: PoolWorld, pool: Json) -> int:
    keeps_spec = world.shape.spec.keep_spec
    if "replicas" not in pool["spec"] or (world.reservation.outdated and not keeps_spec):
        return 0
    # Terminating claims count, because their instances still fill the reservation.
    wanted, current = pool["spec"]["replicas"], dig(world.pool, "spec", "replicas", default=0)
    held = world.reservation.held
    if keeps_spec and "replicas" not in world.shape.spec.pool_overrides:
        return 0
    shrinking = wanted < current or (held is not None and wanted < held.instance_count)
    return max(0, len(world.claims) - wanted) if shrinking else 0


def _shrink(world: PoolWorld, edits: Edits, surplus: int) -> Plan:
    """Plan a static pool's shrink. Karpenter chooses which nodes go, so every node is fenced and checked."""
    pool_edit = [
        replace(step, impact=(DISRUPTIVE, DESTRUCTIVE), busy=world.retirement.work()) for step in steps_in(edits.pool)
    ]
    fence = plan_cordon((node for node in world.nodes if node not in edits.doomed), "the pool shrinks")
    plan = [*fence, *pool_edit, *edits.node_class, Wait(f"Karpenter to remove {counted(surplus, 'node')}")]
    ours = [node for node in world.nodes if node not in edits.doomed and (node.fenced or not node.cordoned)]
    if ours and surplus < len(world.claims):
        remaining = f"the remaining nodes of {world.shape.spec.name}"
        plan.append(Step("uncordon", remaining, "the shrink is over", deferred=True))
    return plan


def _unfence(world: PoolWorld) -> Plan:
    if not world.fenced:
        return []
    change = Unfence(dig(world.pool, "metadata", "annotations", LIMIT_ANNOTATION))
    name = target(NODE_POOL, world.shape.spec.name)
    return [Step("unfence", name, "an interrupted removal stopped its growth", change)]


def _retire_outdated(world: PoolWorld, edits: Edits, staying: Sequence[Node]) -> Plan:
    """Remove the nodes that an edit has outdated. Their cordon says so, which lets a later run finish the job."""
    marked = [node for node in staying if node.cordoned and node.fence == FOR_REPLACEMENT]
    names = {node.name for node in (*edits.retired, *marked)}
    claims = [claim for claim in world.claims if claim.node in names]
    if not all(claim.terminating for claim in claims):
        require_unprotected(world, f"replace {some(sorted(names))}")
    # A class that is Ready has found its image, role and subnets, so Karpenter can launch the replacements.
    awaited = _unready(world) if not all(claim.terminating for claim in claims) else None
    evictions = plan_evictions(to_evict(pod for pod in world.pods if pod.node in names))
    return (
        [Wait(f"{awaited}, before its old nodes go")] * bool(awaited)
        + evictions
        + _delete_claims(world, claims, "an edit of the pool has outdated its node")
    )


def _delete_claims(world: PoolWorld, claims: Sequence[Claim], reason: str) -> Plan:
    def deletion(claim: Claim) -> Step:
        change, impact = Delete(NODE_CLAIM, claim.name), (DISRUPTIVE, DESTRUCTIVE)
        # With fewer replicas Karpenter removes some of the drained nodes itself, and it chooses which.
        step = Step(
            "delete", target(NODE_CLAIM, claim.name), reason, change, impact, deferred=_replicas_gained(world) < 0
        )
        return world.retirement.guarded(step, [claim.node or ""])

    plan = together(deletion(claim) for claim in claims if not claim.terminating)
    return plan + ([Wait(f"nodes to terminate: {some(claim.name for claim in claims)}")] if claims else [])


def _readiness(world: PoolWorld, pending: bool) -> Plan:
    if pending or world.pool is None:
        return [Wait("the pool to be Ready")]
    shape, held = world.shape, world.reservation.held
    awaited = _unready(world)
    usable = held and held.state == "active" and shape.strategy in WITH_RESERVATION
    # Karpenter calls a class Ready even when its selector has matched nothing.
    if not awaited and held and usable and held.id not in listed_reservations(world.node_class):
        awaited = (
            f"Karpenter to find {held.id}, which is billing (it looks every minute or two, and needs the "
            "ReservedCapacity gate and ec2:DescribeCapacityReservations)"
        )
    # Replicas that we did not ask for are not ours to wait for.
    asked = shape.spec.pool_overrides if shape.spec.keep_spec else world.pool["spec"]
    awaited = awaited or _missing_replicas(world, int(asked.get("replicas") or 0))
    return [Wait(awaited)] if awaited else []


def _unready(world: PoolWorld) -> str | None:
    both = ((world.shape.compute.class_kind, world.node_class), (NODE_POOL, world.pool))
    return next(filter(None, (unready(kind, item) for kind, item in both if item)), None)


def _missing_replicas(world: PoolWorld, replicas: int) -> str | None:
    """Say which nodes a static pool lacks. It is Ready even with none, and its nodes are Ready with no GPU."""
    needs_gpus = world.shape.spec.check_device_plugin and world.shape.strategy != GENERAL
    fit = [node for node in world.nodes if node.ready and (node.gpus or not needs_gpus)]
    if len(fit) >= replicas:
        return None
    causes = [f"{claim.name} is {claim.trouble}" for claim in world.claims if claim.trouble]
    causes += [f"{node.name} offers no GPU, so check the device plugin" for node in world.nodes if node not in fit]
    why = some(causes, limit=3) or "none is being launched: check Karpenter's StaticCapacity gate"
    return f"{counted(replicas, 'node')} with GPUs, and {len(fit)} so far ({why})"


def _require_not_terminating(world: PoolWorld) -> None:
    for kind, item in ((NODE_POOL, world.pool), (world.shape.compute.class_kind, world.node_class)):
        if item and "deletionTimestamp" in item["metadata"]:
            raise FleetError(
                f"{target(kind, item['metadata']['name'])} is being deleted. Run again when it has gone. If it stays "
                f"with no NodeClaims, {STUCK_FINALIZER}."
            )
