"""Plans the changes to an existing GKE pool, by what each does to its nodes. Pure."""

from __future__ import annotations

from dataclasses import replace

from ...._core.errors import FleetError, some
from ...._core.steps import BILLABLE, DESTRUCTIVE, DISRUPTIVE, Consent, Plan, Step, steps_in
from ...._core.values import Json, counted, dig, merged, version_order
from ...._kube.nodes.pods import work_in
from ...._kube.nodes.retire_plan import plan_uncordon
from ...._kube.nodes.sharing import with_words
from .bodies import NO_SURGE, accelerator_of, as_sent, autoscaling_of, exclusion, labels_of, taints_of
from .creation import require_even
from .live import LivePool, machine_of
from .removal import adoption, pauses, plan_retirement, plan_shrink, refuse_if_protected, surplus
from .spec import ClusterSpec, PoolSpec
from .world import GROW, RECREATE, SCALE, GkeWorld, Write


def plan_update(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld, pool: LivePool, is_prepaid: bool) -> Plan:
    """Plan the harmless changes, then those that take nodes, and last those that buy. `is_prepaid` buys nothing."""
    plan = _plan_management(spec, world, pool) + _plan_labels(cluster, spec, pool)
    plan = (plan if pool.mark else _as_adoption(spec, pool, plan)) + _plan_taints(cluster, spec, world, pool)
    renewal, leaving = _plan_recreation(spec, world, pool), surplus(spec, world, pool)
    scaling = _plan_autoscaling(spec, world, pool, bool(renewal), is_prepaid)
    if not renewal:
        lasting = {each.name for each in pool.instances if not each.is_going} - {*leaving, *world.terminated}
        fenced = (node for node in pool.nodes_among(world.nodes) if node.fenced and machine_of(node) in lasting)
        plan += plan_uncordon(fenced, "it stays")
    # An autoscaler that is to go must not undo the shrink.
    first, last = ([], scaling) if renewal else (scaling, [])
    return [
        *plan,
        *first,
        *plan_shrink(spec, world, pool),
        *renewal,
        *last,
        *_plan_growth(spec, world, pool, is_prepaid),
    ]


def refuse_fixed_changes(spec: PoolSpec, pool: LivePool, reservation: str) -> None:
    duration = pool.config.get("maxRunDuration", "").removesuffix("s")
    actual = {
        "machine_type": pool.machine_type,
        "accelerator_type": pool.accelerator.get("acceleratorType"),
        "accelerator_count": int(pool.accelerator.get("acceleratorCount", 0)),
        "capacity_type": pool.capacity_type,
        "service_account": pool.config.get("serviceAccount", "default"),
        "max_run_duration": int(float(duration or 0)),
    }
    changes = [(option, had, spec[option]) for option, had in actual.items() if spec[option] not in (None, had)]
    if reservation not in ("", pool.reservation_name):
        changes.append(("the reservation", pool.reservation_name, reservation))
    if spec.zones and pool.zones not in (spec.zones, *((zone,) for zone in spec["fallback_zones"] or ())):
        changes.append(("zones", some(pool.zones), some(spec.zones)))
    for option, had, declared in changes:
        raise FleetError(
            f"The {spec.target} has {option} {had or 'none'}, and {declared} takes a new pool. Give the entry "
            f"another name and 'replaces: {spec.name}'. The old pool then goes once the new one is ready."
        )


def _put(pool: LivePool, action: str, body: Json) -> Write:
    return Write(pool.name, action, "PUT", f"/{pool.name}", body, etag=pool.document.get("etag", ""))


def _post(pool: LivePool, action: str, method: str, body: Json) -> Write:
    return Write(pool.name, action, "POST", f"/{pool.name}:{method}", body)


def _plan_labels(cluster: ClusterSpec, spec: PoolSpec, pool: LivePool) -> Plan:
    if (labels := labels_of(cluster, spec, pool)) == pool.labels:
        return []
    changed = sorted(key for key in {*labels, *pool.labels} if labels.get(key) != pool.labels.get(key))
    write, reason = _put(pool, "label", {"labels": {"labels": labels}}), f"{some(changed)} must change"
    return [Step("update", f"labels of {spec.target}", reason, write, before=pool.labels, after=labels, fence=True)]


def _as_adoption(spec: PoolSpec, pool: LivePool, plan: Plan) -> Plan:
    """Present the requests that take a pool over as one step. The mark is the last of them."""
    reason = "it keeps its nodes, and gets the fleet's mark" + ("" if spec["auto_upgrade"] else " and no auto-upgrade")
    consents = adoption(spec, pool)
    return [
        replace(each, action="adopt", target=spec.target, reason=reason, consents=consents) for each in steps_in(plan)
    ]


def _plan_taints(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld, pool: LivePool) -> Plan:
    taints = taints_of(cluster, spec, pool.taints, bool(pool.accelerator))
    if set(taints) == set(pool.taints):
        return []
    evicting = [taint for taint in taints if taint.effect == "NoExecute" and taint not in pool.taints]
    pods = world.retirement(pool).pods_on()
    evicted = [pod for pod in pods if not all(taint.tolerated_by(pod.tolerations) for taint in evicting)]
    before, after = sorted(map(str, pool.taints)), sorted(map(str, taints))
    step = Step(
        "update",
        f"taints of {spec.target}",
        f"they become {some(after) or 'none'}",
        _put(pool, "taint", {"taints": {"taints": as_sent(taints)}}),
        (DISRUPTIVE,) if evicted else (),
        before=before,
        after=after,
    )
    return [replace(step, busy=work_in(evicted), fence=not evicted)]


def _plan_management(spec: PoolSpec, world: GkeWorld, pool: LivePool) -> Plan:
    current = {key: bool(dig(pool.document, "management", key)) for key in ("autoUpgrade", "autoRepair")}
    wanted, upgrades = dict(current), bool(spec["auto_upgrade"])
    plan: Plan = []
    reason = "GKE may upgrade its nodes" if upgrades else "an upgrade ends jobs after an hour, and may move the driver"
    is_excluded = bool(pool.exclusion.get("enabled"))
    if (is_excluded and upgrades) or (pool.upgrades_itself and not upgrades and world.has_channel):
        write = _put(pool, "hold", {"maintenancePolicy": exclusion(not upgrades)})
        before, after = {"held_off": is_excluded}, {"held_off": not upgrades}
        plan.append(Step("update", f"upgrades of {spec.target}", reason, write, before=before, after=after, fence=True))
    if upgrades or not world.has_channel:
        wanted["autoUpgrade"] = upgrades
    if spec["auto_repair"] is not None:
        wanted["autoRepair"] = spec["auto_repair"]
    if wanted != current:
        reason = reason if wanted["autoUpgrade"] != current["autoUpgrade"] else "auto_repair must change"
        write, target = _post(pool, "manage", "setManagement", {"management": wanted}), f"management of {spec.target}"
        plan.append(Step("update", target, reason, write, before=current, after=wanted, fence=True))
    return plan


def _plan_recreation(spec: PoolSpec, world: GkeWorld, pool: LivePool) -> Plan:
    """Plan the updates for which GKE recreates every node at once, whatever its maintenance window."""
    config, version = pool.config, pool.document.get("version", "")
    accelerator, tags = accelerator_of(spec, pool.accelerator), config.get("resourceLabels") or {}
    has_version = f"{version}.".replace("-", ".").startswith(f"{spec['node_version']}.".replace("-", "."))
    if spec["node_version"] and not has_version:
        wanted = version_order(spec["node_version"])
        if not version_order(version)[: len(wanted)] < wanted <= version_order(world.version):
            raise FleetError(
                f"The {spec.target} has version {version} and its cluster {world.version}, so it cannot be upgraded "
                f"to {spec['node_version']}. Set node_version between the two, or upgrade the cluster first."
            )
    # Each option's field in the request, what the pool has, and what it should have.
    fields = {
        "resource_labels": (
            "resourceLabels",
            {"labels": tags},
            {"labels": merged(tags, spec["resource_labels"] or {})},
        ),
        "disk_type": ("diskType", config.get("diskType"), spec["disk_type"]),
        "disk_size_gb": (
            "diskSizeGb",
            str(config.get("diskSizeGb")),
            spec["disk_size_gb"] and str(spec["disk_size_gb"]),
        ),
        "image_type": ("imageType", config.get("imageType", "").upper(), spec["image_type"]),
        "node_version": ("nodeVersion", version, None if has_version else spec["node_version"]),
        "the driver or the sharing": ("accelerators", [pool.accelerator], [accelerator]),
    }
    if not (changed := {option: each for option, each in fields.items() if each[2] and each[2] != each[1]}):
        return []
    before, body = ({each[0]: each[side] for each in changed.values()} for side in (1, 2))
    reason = with_words(f"{some(changed)} must change", spec.sharing) if "accelerators" in body else ""
    reason = reason or f"{some(changed)} must change"
    step = Step("update", spec.target, reason, _put(pool, RECREATE, body), before=before, after=body)
    # An autoscaler may add a node and a job at any moment, so only a pool that stays empty is exempt.
    if not (pool.size or pool.machines or world.autoscaling(pool).get("enabled")):
        return [replace(step, fence=True)]
    refuse_if_protected(spec, pool, "recreate the nodes of")
    consent = Consent("allow_replace", f"GKE recreates every node of {spec.target} to change {some(changed)}.")
    step = replace(step, action=RECREATE, target=f"the nodes of {spec.target}", impact=(DISRUPTIVE, DESTRUCTIVE))
    step = replace(step, consents=() if spec["allow_replace"] else (consent,))
    why = "the pool's nodes are being recreated"
    return _plan_surge(spec, pool) + plan_retirement(world.retirement(pool), world, pool, why, step)


def _plan_surge(spec: PoolSpec, pool: LivePool) -> Plan:
    """Recreate a reserved pool's nodes in place. A surge needs a spare machine, which a full reservation lacks."""
    before = pool.document.get("upgradeSettings") or {}
    if not (pool.reservation_name and before.get("maxSurge")):
        return []
    write, reason = _put(pool, "tune", {"upgradeSettings": NO_SURGE}), "its reservation may have no spare machine"
    return [Step("update", f"surge of {spec.target}", reason, write, before=before, after=NO_SURGE, fence=True)]


def _plan_autoscaling(spec: PoolSpec, world: GkeWorld, pool: LivePool, will_pause: bool, is_prepaid: bool) -> Plan:
    settings = world.autoscaling(pool)
    had = pool.range_of(settings)
    wanted = spec.range or (had if spec.count is None else None)
    if wanted == (None if will_pause and pauses(pool, world.retirement(pool)) else pool.range_of(pool.autoscaling)):
        return []
    body = (settings if wanted == had else autoscaling_of(wanted, settings)) if wanted else {"enabled": False}
    write = _post(pool, SCALE, "setAutoscaling", {"autoscaling": body})
    reason = "it keeps {} to {} nodes in total".format(*wanted) if wanted else "the pool gets a fixed size"
    step = Step("update", f"autoscaler of {pool.name}", reason, write, before=settings, after=body, fence=True)
    if wanted and any(new > old for new, old in zip(wanted, had or (pool.size, pool.size))):
        cost = world.cost(pool.machine_type, 0 if is_prepaid else wanted[0] - pool.size)
        step = replace(step, impact=(BILLABLE,), hourly_cost=cost)
    return [step]


def _plan_growth(spec: PoolSpec, world: GkeWorld, pool: LivePool, is_prepaid: bool) -> Plan:
    if spec.count is None or spec.count <= pool.size:
        return []
    # The size is set for every zone, and a lower one for any of them would end a machine of Compute's choice.
    require_even(spec, spec.count, pool.zones, max((group.target for group in pool.groups), default=0))
    write = _post(pool, GROW, "setSize", {"nodeCount": spec.count // len(pool.zones)})
    reason = f"it has {counted(pool.size, 'node')} and should have {spec.count} in total, in {some(pool.zones)}"
    cost = world.cost(pool.machine_type, 0 if is_prepaid else spec.count - pool.size)
    before, after = {"node_count": pool.size}, {"node_count": spec.count}
    return [Step(GROW, spec.target, reason, write, (BILLABLE,), cost, before, after, fence=True)]
