"""The rules for a Crusoe node pool. Pure."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from ...._core.errors import FleetError, some, unknown_key
from ...._core.marks import KUBERNETES_PREFIX, other_fleets
from ...._core.steps import BILLABLE, DESTRUCTIVE, DISRUPTIVE, Consent, Plan, Step, Wait, steps_in, together
from ...._core.values import Json, counted
from ...._kube.nodes.pods import work_in
from ...._kube.nodes.retire_plan import plan_cordon, plan_uncordon
from ...._kube.nodes.sharing import MIG_LABEL, MIG_STATE_LABEL, await_partitions, changes_sharing, with_words
from ...._kube.nodes.state import Node
from ...._kube.nodes.tainting import plan_taints
from .pool import TOKEN_LABEL, Pool, instance_of
from .requests import still_awaited
from .settings import Settings, own_labels, wanted_settings
from .shrink import plan_shrink, shrinks, surplus
from .spec import CrusoePoolSpec
from .world import CREATE, DELETE, GROW, SHRINK, UPDATE, CrusoePoolWorld, Forget, Relabel, Send

CONTAINERD = "ephemeral_storage_for_containerd"


def plan_pool(spec: CrusoePoolSpec, world: CrusoePoolWorld) -> Plan:
    for pool in world.pools:
        if pool.mark and pool.mark.fleet not in spec.mark.fleets:
            raise FleetError(other_fleets(f"The {spec.target} ({pool.id})", pool.mark.fleet))
    if awaited := still_awaited(spec, world):
        # Nodes join while Crusoe is still at work, and should not stand untainted until it is done.
        joining = world.written_pool if spec.present else None
        plan: Plan = [*(_plan_nodes(spec, world, joining) if joining else ()), Wait(awaited)]
        # Someone else's operation may leave steps to do. A request of our own already covers them.
        with contextlib.suppress(FleetError):
            later = [] if world.request else steps_in(_plan_settled(spec, world))
            plan += [replace(step, deferred=True) for step in later]
        return plan
    return _plan_settled(spec, world)


def _plan_settled(spec: CrusoePoolSpec, world: CrusoePoolWorld) -> Plan:
    if len(world.pools) > 1 and (spec.present or not all(pool.mark for pool in world.pools)):
        plan = _plan_twins(spec, world)
    elif not spec.present:
        plan = [stage for pool in world.pools for stage in _plan_removal(spec, world, pool, "it is declared absent")]
    elif world.pools:
        plan = _plan_update(spec, world, world.pools[0])
    else:
        plan = _plan_creation(spec, world)
    if world.request and not any(isinstance(step.change, Send) for step in steps_in(plan)):
        plan.append(Step("record", spec.target, "its request has ended", Forget(), quiet=True))
    return plan


def _plan_creation(spec: CrusoePoolSpec, world: CrusoePoolWorld) -> Plan:
    if spec.product_name is None or spec.count is None:
        raise FleetError(f"The cluster {spec.cluster} has no {spec.target}. To create it, set product_name and count.")
    if spec.product_name not in world.product_names:
        raise unknown_key(spec.product_name, world.product_names, "Crusoe's products (product_name)")
    settings = wanted_settings(spec, world, None)
    body: Json = {
        "name": spec.name,
        "product_name": spec.product_name,
        "count": spec.count,
        "node_labels": settings.labels,
        "node_taints": [taint.as_json() for taint in settings.pool_taints] or None,
        "node_pool_version": settings.new_version,
        CONTAINERD: spec.containerd_on_nvme,
        **spec.creation_settings,
    }
    body = {key: value for key, value in body.items() if value is not None}
    reason = with_words(f"{counted(spec.count, 'node')} of {spec.product_name}", spec.sharing)
    step = Step(CREATE, spec.target, reason, Send(CREATE, body=body), (BILLABLE,) if spec.count else (), after=body)
    step = replace(step, hourly_cost=world.cost(spec.product_name, spec.count or 0))
    if "-ib." in spec.product_name and "transport_partition_id" not in body:
        advice = "Set transport_partition_id if jobs span nodes: it cannot be added later."
        step = replace(step, warning=f"The {spec.target} joins no InfiniBand partition. {advice}")
    return [step, *(_taint_later(spec, settings) if spec.count else ())]


def _plan_update(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool) -> Plan:
    _refuse_fixed_changes(spec, pool)
    settings, nodes = wanted_settings(spec, world, pool), world.nodes_of(pool)
    update = _update_step(spec, world, pool, settings)
    lasting = {"", *pool.instance_ids}.difference(world.going, surplus(spec, world, pool))
    staying = [node for node in nodes if instance_of(node) in lasting]
    fenced = [
        replace(node, cordoned=True) for node in staying if node.fenced or (_reshares(spec, node) and not node.cordoned)
    ]
    # The nodes come before the pool, which is the only record of the taints that they must lose.
    plan = _plan_nodes(spec, world, pool) + await_partitions(fenced) + plan_uncordon(fenced, "it stays")
    if shrinks(spec, pool):
        _refuse_if_protected(spec, pool, SHRINK)
        return plan + plan_shrink(spec, world, pool, [update] if update else [])
    if update and spec.count is None and pool.count < len(pool.instance_ids):
        # The request carries a count, and either number would be a resize that nobody declared.
        advice = f"if no autoscaler is at work, set count to {pool.count} or {len(pool.instance_ids)}"
        plan.append(Wait(f"{spec.target} to finish scaling down to {pool.count} ({advice})"))
    if update:
        return [*plan, update, *(_taint_later(spec, settings) if update.action == GROW else ())]
    if world.request and world.request.action in (CREATE, GROW):
        late = [*world.retirement(pool).unseen, *(node.name for node in staying if not node.ready)]
        if late:
            plan.append(Wait(f"instances of {spec.target}, which are billing, to become Ready nodes: {some(late)}"))
    return plan


def _update_step(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool, settings: Settings) -> Step | None:
    count = pool.count
    before: Json = {
        "count": count,
        "node_labels": own_labels(pool),
        "node_taints": [taint.as_json() for taint in sorted(pool.taints, key=str)],
        CONTAINERD: bool(pool.document.get(CONTAINERD)),
    }
    # Crusoe may read a missing field as zero, so what stays the same is sent too.
    body: Json = {
        "count": count if spec.count is None else spec.count,
        "node_labels": settings.labels,
        "node_taints": [taint.as_json() for taint in sorted(settings.pool_taints, key=str)],
        CONTAINERD: before[CONTAINERD] if spec.containerd_on_nvme is None else spec.containerd_on_nvme,
        **({"node_pool_version": settings.new_version} if settings.new_version else {}),
    }
    running, changed = len(pool.instance_ids), [key for key in body if body[key] != before.get(key)]
    resizing = spec.count not in (None, running) and not (shrinks(spec, pool) and spec.count == count)
    if not (changed or resizing):
        return None
    reasons = [f"it has {counted(running, 'node')} and should have {spec.count}"] if resizing else []
    if others := [key for key in changed if key != "count" or not resizing]:
        reasons.append(f"{some(others)} must change")
    action = UPDATE if not resizing else SHRINK if shrinks(spec, pool) else GROW
    impacts: dict[str, tuple[str, ...]] = {SHRINK: (), GROW: (BILLABLE,), UPDATE: ()}
    if spec.count is None and count > running:
        reasons.append(f"the request repeats its count of {count}, of which {running} run")
        impacts[UPDATE] = (BILLABLE,)
    marked = own_labels(pool) | spec.mark.fields(KUBERNETES_PREFIX)
    adopts = not (pool.mark or resizing or impacts[action]) and body == before | {"node_labels": marked}
    return Step(
        "adopt" if adopts else action,
        spec.target,
        "it lacks this fleet's mark" if adopts else ", and ".join(reasons),
        Send(action, pool.id, body),
        impacts[action],
        world.cost(pool.product_name, body["count"] - running) if impacts[action] else None,
        before=_shown(before | ({"count": running} if resizing else {})),
        after=_shown(body),
        consents=_adoption(spec, pool),
    )


def _plan_nodes(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool) -> Plan:
    """Plan the labels and taints of existing nodes. Crusoe gives a pool's only to the nodes that it makes later."""
    nodes = world.nodes_of(pool)
    relabelling = []
    for node in nodes:
        if wrong := {key: value for key, value in spec.labels.items() if node.labels.get(key) != value}:
            before = {"labels": {key: node.labels.get(key) for key in wrong}}
            # In the same write, or the last profile's success would pass for this one's.
            state = {MIG_STATE_LABEL: "pending"} if MIG_LABEL in wrong and MIG_STATE_LABEL in node.labels else {}
            change, reason = Relabel(node.name, wrong | state), f"{some(wrong)} must change"
            target = f"labels of node {node.name}"
            step = Step("update", target, reason, change, before=before, after={"labels": wrong})
            if _reshares(spec, node):
                work = work_in([pod for pod in world.pods if pod.node == node.name])
                step = replace(step, reason=with_words(reason, spec.sharing), impact=(DISRUPTIVE,), busy=work)
            relabelling.append(step)
    taints = plan_taints(wanted_settings(spec, world, pool).node_taints, nodes, world.pods)
    fence = plan_cordon((node for node in nodes if _reshares(spec, node)), "its GPUs are about to be divided anew")
    return taints + fence + together(relabelling)


def _reshares(spec: CrusoePoolSpec, node: Node) -> bool:
    return changes_sharing(node.labels, {**node.labels, **spec.labels})


def _taint_later(spec: CrusoePoolSpec, settings: Settings) -> Plan:
    if settings.native_taints or not settings.node_taints.add:
        return []
    return [Step("taint", f"the new nodes of {spec.name}", "the pool's version has no taints", deferred=True)]


def _plan_removal(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool, reason: str) -> Plan:
    _refuse_if_protected(spec, pool, DELETE)
    deletion = Step(
        DELETE,
        spec.target,
        reason,
        Send(DELETE, pool.id),
        (DISRUPTIVE, DESTRUCTIVE) if pool.instance_ids else (DESTRUCTIVE,),
        before=pool.describe(),
        consents=_adoption(spec, pool),
        resource_id=pool.id if len(world.pools) > 1 else "",
    )
    return world.retirement(pool).plan("the pool is being removed", deletion)


def _plan_twins(spec: CrusoePoolSpec, world: CrusoePoolWorld) -> Plan:
    """Resolve twin pools, made by runs that share no journal. The oldest wins, and a run removes only its own."""
    oldest, made, request = world.pools[0], world.written_pool, world.request
    if spec.present and made and request and request.action == CREATE:
        if made is not oldest:
            if hidden := world.retirement(made).unseen:
                return [Wait(f"{some(hidden)} to join, so that the twin {made.id}, which is billing, can be checked")]
            return _plan_removal(spec, world, made, f"it is a twin of {oldest.id}")
        if world.now - world.ended_at < spec.settle_timeout:
            return [Wait(f"the run that made a twin of {spec.target} to remove it")]
    raise FleetError(
        f"Crusoe has more than one {spec.target} in {spec.cluster}, and each may be billing: "
        f"{some(pool.id for pool in world.pools)}. Delete all but one at Crusoe, then run again."
    )


def _adoption(spec: CrusoePoolSpec, pool: Pool) -> tuple[Consent, ...]:
    if pool.mark:
        return ()
    return (Consent("allow_adopt", f"gpufleet did not make {spec.target} ({pool.id}), and this takes it over."),)


def _refuse_if_protected(spec: CrusoePoolSpec, pool: Pool, action: str) -> None:
    # A twin that this run has just made carries the declared protection, but is not what the user meant to keep.
    if action == DELETE and spec.present:
        return
    if spec.protected or (pool.protected and spec.protected is None):
        raise FleetError(f"Refusing to {action} {spec.target}, which is protected. Set protected to false first.")


def _refuse_fixed_changes(spec: CrusoePoolSpec, pool: Pool) -> None:
    actual = {**pool.document, "product_name": pool.product_name}
    for option, declared in {"product_name": spec.product_name, **spec.creation_settings}.items():
        if declared and actual.get(option) and actual[option] != declared:
            raise FleetError(
                f"The {spec.target} has {option} {actual[option]}, and Crusoe cannot change that to {declared}. "
                "Declare a pool with another name, then give this one state: absent."
            )


def _shown(body: Json) -> Json:
    return body | {"node_labels": {key: value for key, value in body["node_labels"].items() if key != TOKEN_LABEL}}
