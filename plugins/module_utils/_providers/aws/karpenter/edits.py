"""Plans the edits of a pool and its class, with what they do to the nodes that exist. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from ...._core.errors import FleetError, some
from ...._core.marks import other_fleets
from ...._core.steps import DISRUPTIVE, Consent, Plan, steps_in
from ...._core.values import Json, counted, dig
from ...._kube.api import Kind
from ...._kube.nodes.karpenter import NODE_POOL, target
from ...._kube.nodes.sharing import with_words
from ...._kube.nodes.state import Node
from ...._kube.objects import Draft, apply_step
from ..compute import AUTO_MODE, listed_reservations
from .drift import drifted_by_class, drifted_by_pool, holds_drift_back
from .keeping import without_user_data
from .manifests import mark_of, strategy_of
from .spec import PoolSpec
from .world import PoolWorld

AUTO_MODE_LIMITS = (
    "Auto Mode ends every node within 21 days. Nodes of {name} start to drain at 14 days, and a pod marked "
    "karpenter.sh/do-not-disrupt then has 7 more, so only such a job of up to 7 days is safe on any node."
)
ADOPTED = "it gets our mark, and keeps its spec"
LIFETIME_FIELDS = ("expireAfter", "terminationGracePeriod")
OPEN_MATCHING = (
    "On Auto Mode, the first class that selects a reservation ends the use of open reservations by every other class."
)


@dataclass(frozen=True)
class Edits:
    node_class: Plan
    pool: Plan
    # The nodes that the edits replace.
    doomed: list[Node]
    # The doomed nodes that we retire ourselves, because the pool's budget holds Karpenter back.
    retired: list[Node]


def plan_edits(world: PoolWorld, pool_draft: Draft, staying: Collection[Node]) -> Edits:
    own = {node.name: node.labels for node in staying}
    own.update((instance, {}) for instance in world.retirement.unseen)
    others = {node.name: node.labels for node in world.other_nodes}
    held_before, held_after = holds_drift_back(world.pool), holds_drift_back(pool_draft.outcome)

    pool_drift = drifted_by_pool(world.pool, pool_draft.outcome, own)
    class_drift = (
        drifted_by_class(world.node_class, world.class_draft.outcome, own | others) if world.class_draft else {}
    )
    outdated = (pool_drift.keys() | class_drift.keys()) & own.keys()
    by_us = held_after and world.shape.replaces_outdated
    if by_us:
        # A longer life for new nodes is no reason to end an old one.
        pool_drift = drifted_by_pool(world.pool, pool_draft.outcome, own, ignored=LIFETIME_FIELDS)
    elif held_after:
        pool_drift = {}
        # The class is applied first, so only a budget that is there already covers it.
        class_drift = {name: field for name, field in class_drift.items() if name in others or not held_before}
    elif held_before:
        pool_drift |= {claim.node: "the budgets" for claim in world.claims if claim.drifted and claim.node in own}

    kind = world.shape.compute.class_kind
    doomed = [node for node in (*staying, *world.other_nodes) if node.name in class_drift or node.name in pool_drift]
    edits = Edits(
        _edit(world, kind, world.class_draft, class_drift) if world.class_draft else [],
        _edit(world, NODE_POOL, pool_draft, pool_drift),
        doomed,
        [node for node in doomed if by_us and node.name in own],
    )
    if spared := sorted(outdated - pool_drift.keys() - class_drift.keys()):
        note = f"The pool's budget spares {counted(len(spared), 'node')}, with the old settings: {some(spared)}."
        edits = replace(edits, pool=_warned(edits.pool, note), node_class=_warned(edits.node_class, note))
    return edits


def adoption(spec: PoolSpec, kind: Kind, item: Json | None) -> Consent | None:
    """Return the consent needed to touch an object that is not ours, if any. Refuse another fleet's outright."""
    if item is None:
        return None
    owner = mark_of(item)
    name = target(kind, item["metadata"]["name"])
    if owner is None:
        return Consent("allow_adopt", f"{name} exists, and gpufleet did not make it.")
    if owner.fleet not in spec.mark.fleets:
        raise FleetError(other_fleets(name, owner.fleet))
    return None


def expiry_warnings(world: PoolWorld) -> list[str]:
    """Name the nodes that were launched with an expiry which the pool no longer has. A NodeClaim cannot be edited."""
    old = [f"{each.node or each.name} at {each.expires_at}" for each in world.claims if each.expires_at]
    if not old or dig(world.pool, "spec", "template", "spec", "expireAfter") != "Never":
        return []
    return [
        f"Karpenter still drains these older nodes of {world.shape.spec.name} for their age: {some(old)}. "
        "A pod that is marked karpenter.sh/do-not-disrupt outlasts that."
    ]


def require_unprotected(world: PoolWorld, what: str) -> None:
    if world.shape.protected:
        raise FleetError(
            f"Refusing to {what}: the pool {world.shape.spec.name} is protected. Set protected to false first."
        )


def _edit(world: PoolWorld, kind: Kind, draft: Draft, drift: dict[str, str]) -> Plan:
    shape = world.shape
    consents = [adoption(shape.spec, kind, draft.current)]
    step = apply_step(kind, draft, target(kind, draft.manifest["metadata"]["name"]))
    if step is None:
        return []
    if shape.spec.keep_spec:
        step = without_user_data(step)
        if draft.current and consents[0] and draft.current["spec"] == draft.outcome["spec"]:
            return [replace(step, action="adopt", reason=ADOPTED, consents=(consents[0],))]
    # Bottlerocket reads its sharing from the class, and other images from the pool's labels.
    if (kind == NODE_POOL) != shape.has_own_plugin:
        step = replace(step, reason=with_words(step.reason, shape.spec.sharing))
    notes = []
    if drift:
        fields, nodes = some(dict.fromkeys(drift.values())), some(drift)
        require_unprotected(world, f"replace {nodes}")
        consents.append(Consent("allow_replace", f"Changing {fields} replaces {nodes}."))
        step = replace(step, reason=f"{step.reason}; replaces {nodes}", impact=(DISRUPTIVE,))
        step = world.retirement.guarded(step, drift)
        if not shape.replaces_outdated:
            notes += [*_full_reservation(world, drift), *_tight_limit(world)]
    previous = strategy_of(world.pool)
    if kind == NODE_POOL and previous not in (None, shape.strategy) and not shape.spec.keep_spec:
        step = replace(
            step, reason=f"strategy {previous} -> {shape.strategy}; {step.reason}", busy=world.retirement.work()
        )
    if shape.compute == AUTO_MODE and kind == NODE_POOL and shape.long_jobs:
        notes.append(AUTO_MODE_LIMITS.format(name=shape.spec.name))
    if shape.compute == AUTO_MODE and "capacityReservationSelectorTerms" in draft.manifest["spec"]:
        notes += [] if listed_reservations(draft.current) else [OPEN_MATCHING]
    return [replace(step, consents=tuple(filter(None, consents)), warning=" ".join(notes) or None)]


def _full_reservation(world: PoolWorld, drift: Collection[str]) -> list[str]:
    held = world.reservation.held
    if not held or held.available_instance_count:
        return []
    on_it = [claim.node for claim in world.claims if claim.reservation_id == held.id and claim.node in drift]
    return [
        f"{held.id} is full, and a replacement must start before a node that has pods can go. Replacing "
        f"{some(filter(None, on_it))} may stall until it is drained, or land outside the reservation."
    ] * bool(on_it)


def _tight_limit(world: PoolWorld) -> list[str]:
    spec = world.pool_draft.outcome["spec"] if world.pool_draft else {}
    limit = str(dig(spec, "limits", "nodes"))
    if not limit.isdigit() or int(limit) > spec.get("replicas", len(world.claims)):
        return []
    return [f"limits.nodes is {limit}, which leaves no room for a replacement to start. Raise it, or they will stall."]


def _warned(plan: Plan, note: str) -> Plan:
    return [replace(step, warning=" ".join(filter(None, (step.warning, note)))) for step in steps_in(plan)]
