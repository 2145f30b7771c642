"""Pure pieces of a plan. A pool goes by `plan_close`, then whatever empties its nodes, then `plan_drop`.

Each piece is empty once OSMO serves its outcome. Until then it is one step, or a wait for OSMO to load what is stored.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...._core.errors import FleetError, some
from ...._core.steps import DESTRUCTIVE, Plan, Step, Wait, steps_in, together
from ...._core.values import Json, dig
from ...._kube.nodes.taints import Taint
from .config import Config, Gaps, Write, differences, known_fields, shows, template_name
from .edits import CLOSED, closed, current_default, donor, dropped, gained, is_ours, marked, pools_reaching, users_of
from .generate import needs_a_node, takes_work_without_nodes
from .spec import OsmoSpec
from .stores import from_elsewhere


@dataclass(frozen=True)
class OsmoWorld:
    served: Config
    # What the next write edits. It is ahead of `served` while OSMO has yet to load a ConfigMap or values file.
    stored: Config
    workflows: tuple[Json, ...] = ()
    # Why the workflows could not be listed.
    doubt: str = ""
    # By pool, the workflows that were live when it was first seen closed.
    live_at_closing: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # KAI's queues, if they could be listed.
    queues: frozenset[str] | None = None
    gaps: Gaps = field(default_factory=Gaps)
    # By node pool, the taints that its nodes are known to have.
    taints: Mapping[str, Collection[Taint]] = field(default_factory=dict)


@dataclass(frozen=True)
class OsmoChange:
    action: str
    names: tuple[str, ...]
    # Tells one edit of the same pools from another.
    outcome: str
    # The workflows that are still live in the pool, which the step has named as its work at risk.
    cancels: tuple[str, ...] = field(default=(), compare=False)


def edited(config: Config, spec: OsmoSpec, action: str, names: Collection[str]) -> Config:
    if action == "record":
        return config
    return {"configure": gained, "close": closed, "drop": dropped}[action](config, spec, names)


def check_osmo(world: OsmoWorld, spec: OsmoSpec, leaving: Collection[str]) -> None:
    """Refuse now what would stop the run halfway. `leaving` is every pool that goes for good."""
    if foreign := sorted(world.gaps.elsewhere.intersection([*spec.pools, *leaving])):
        raise from_elsewhere(spec, foreign)
    default = current_default(world.stored, spec)
    successor = spec.pools.get(spec.default_pool or "")
    if default in leaving and successor and not spec.default_is_named and successor.replaces != default:
        raise FleetError(
            f"Refusing to remove {default}: it is OSMO's default pool. Set default_pool to the pool that takes over, "
            f"one of {some(spec.pools)}."
        )
    gained(world.stored, spec, spec.pools)


def plan_gain(world: OsmoWorld, spec: OsmoSpec, names: Iterable[str]) -> Plan:
    """Add, update or reopen these pools. Leave out one that is not ready, or that this plan closes."""
    wanted = sorted(set(names) & set(spec.pools))
    changing = [name for name in wanted if differences(world.stored, gained(world.stored, spec, [name]))]
    notes = [note for name in changing for note in _notes(world, spec, name)]
    # A fence, because it steers new work to these pools, and so must not wait for the work on others.
    piece = _piece(world, spec, "configure", changing, wanted, fence=True, warning=" ".join(notes) or None)
    return _plan_record(world, spec) + piece


def plan_close(world: OsmoWorld, spec: OsmoSpec, name: str) -> Plan:
    """Stop the pool taking work, through the shared pool too. Running work is not touched."""
    return _piece(world, spec, "close", [name], [name], fence=True)


def plan_drop(world: OsmoWorld, spec: OsmoSpec, name: str) -> Plan:
    template = template_name(name)
    users = users_of(dropped(world.stored, spec, [name]), template)
    warning = f"OSMO's template {template} stays, because {some(users)} uses it." if users else None
    busy = live_work(world, spec, name)
    cancels = tuple(each["name"] for each in world.workflows if each["pool"] == name and name not in users)
    return _piece(world, spec, "drop", [name], [name], cancels, impact=(DESTRUCTIVE,), busy=busy, warning=warning)


def plan_osmo(world: OsmoWorld, spec: OsmoSpec, leaving: Collection[str]) -> Plan:
    """Plan OSMO's changes on their own, when no node has to come or go in between."""
    check_osmo(world, spec, leaving)
    plan = plan_gain(world, spec, spec.pools)
    for piece in (plan_close, plan_drop):
        plan += [stage for name in leaving for stage in piece(world, spec, name)]
    return in_sequence(world, spec, plan)


def in_sequence(world: OsmoWorld, spec: OsmoSpec, plan: Plan) -> Plan:
    """Redescribe each step by what it writes after the earlier ones, as each was planned from the stored config."""
    stored = world.stored
    told: Plan = []
    for stage in plan:
        steps = []
        for step in steps_in([stage]):
            if not isinstance(change := step.change, OsmoChange) or change.action == "record":
                steps.append(step)
                continue
            before, stored = stored, edited(stored, spec, change.action, change.names)
            if writes := differences(before, stored):
                steps.append(replace(step, **_told(writes)))
        told += [stage] if isinstance(stage, Wait) else together(steps)
    return told


def live_work(world: OsmoWorld, spec: OsmoSpec, name: str) -> tuple[str, ...]:
    """List every user's workflows that may be on this node pool, or bound for it, for `Step.busy`."""
    if world.doubt:
        return (f"cannot tell which OSMO workflows use {name} ({world.doubt})",)
    pools = pools_reaching(world.served, spec, name, world.taints.get(name, ()))
    bound = {name, *users_of(world.served, template_name(name))} - {spec.shared_pool}
    earlier = world.live_at_closing.get(name)

    def counts(workflow: Json) -> bool:
        # Behind a fence, other pools take work only for other nodes, and waiting for that would never end.
        is_later = workflow["pool"] not in bound and earlier is not None and workflow["name"] not in earlier
        return workflow["pool"] in pools and not is_later

    return tuple(
        f"OSMO workflow {each['name']} of {each['user']} in pool {each['pool']}"
        for each in filter(counts, world.workflows)
    )


def owned(world: OsmoWorld, spec: OsmoSpec) -> list[str]:
    """List the node pools for which OSMO holds, or still serves, something with our mark."""
    return sorted({*marked(world.stored, spec), *marked(world.served, spec)})


def osmo_warnings(world: OsmoWorld, spec: OsmoSpec) -> list[str]:
    unqueued = [name for name in spec.pools if name in world.served.pools and _lacks_queue(world, spec, name)]
    return [*spec.warnings, *(_queue_note(world, spec, name) for name in unqueued)]


def _plan_record(world: OsmoWorld, spec: OsmoSpec) -> Plan:
    after = {write.title: write.after for write in world.gaps.unrecorded}
    if not after:
        return []
    reason = f"it lacks {some(after)} as OSMO serves them, and applying it like that deletes them"
    change = OsmoChange("record", (), json.dumps(after, sort_keys=True, default=str))
    return [Step("record", f"OSMO's pools in {spec.values_file}", reason, change, after=after, fence=True)]


def _piece(
    world: OsmoWorld,
    spec: OsmoSpec,
    action: str,
    names: list[str],
    awaited: list[str],
    cancels: tuple[str, ...] = (),
    **traits: Any,
) -> Plan:
    if writes := differences(world.stored, edited(world.stored, spec, action, names)):
        told = _told(writes)
        change = OsmoChange(action, tuple(names), json.dumps(told["after"], sort_keys=True, default=str), cancels)
        return [
            Step(action, f"OSMO pool{'s' if len(names) > 1 else ''} {some(names)}", change=change, **told, **traits)
        ]
    if late := [name for name in awaited if not _is_served(world, spec, name)]:
        source = f"{spec.values_file}, which helm upgrade must apply" if spec.mode == "values" else "its ConfigMap"
        return [Wait(f"OSMO to serve the change to {some(late)} from {source}{world.doubt and f' ({world.doubt})'}")]
    return []


def _told(writes: Collection[Write]) -> Json:
    """Return the fields of a step that describe these writes."""
    return {
        "reason": some(f"{write.verb} {write.title}" for write in writes),
        "before": {write.title: write.before for write in writes if write.before is not None},
        "after": {write.title: write.after for write in writes if write.after is not None},
    }


def _is_served(world: OsmoWorld, spec: OsmoSpec, name: str) -> bool:
    served, stored, template = world.served, world.stored, template_name(name)
    if not (is_ours(served, spec, name) or is_ours(stored, spec, name)):
        return True
    return (
        served.pod_templates.get(template) == stored.pod_templates.get(template)
        and users_of(served, template) == users_of(stored, template)
        and all(shows(served.pools[user], known_fields(stored.pools[user])) for user in users_of(stored, template))
        and shows(served.backends.get(spec.backend), spec.backend_settings if name in spec.pools else {})
    )


def _notes(world: OsmoWorld, spec: OsmoSpec, name: str) -> list[str]:
    notes = []
    if name not in world.stored.pools and not donor(world.stored, spec):
        notes.append(
            f"OSMO has no default pool for {name} to inherit from, so it gets only the identity templates "
            "that osmo.platform.override_pod_template names."
        )
    if spec.mode != "api" and name not in world.served.pools and world.queues is None:
        notes.append(_queue_note(world, spec, name))
    if spec.mode != "api" and name not in world.served.pools and not takes_work_without_nodes(spec.pools[name]):
        shared = f", and so does {spec.shared_pool}" if name == spec.default_pool and spec.shared_pool else ""
        notes.append(
            f"OSMO finds the nodes of {name} only when they are next reported. Until then it refuses work{shared}. "
            "Restart the backend operator."
        )
    if takes_work_without_nodes(spec.pools[name]):
        source = world.stored.pools.get(name) or world.stored.pools.get(spec.shared_pool) or {}
        checks = (check for check in source.get("common_resource_validations") or () if check != CLOSED)
        if left_out := [check for check in checks if needs_a_node(world.stored, check)]:
            notes.append(f"OSMO pool {name} can be without nodes, so it does not use {some(left_out)}, which need one.")
    return notes


def _queue(world: OsmoWorld, spec: OsmoSpec, name: str) -> str:
    return f"osmo-pool-{dig(world.served.backends, spec.backend, 'k8s_namespace') or 'NAMESPACE'}-{name}"


def _lacks_queue(world: OsmoWorld, spec: OsmoSpec, name: str) -> bool:
    return world.queues is not None and _queue(world, spec, name) not in world.queues


def _queue_note(world: OsmoWorld, spec: OsmoSpec, name: str) -> str:
    return (
        f"OSMO pool {name} has no KAI queue yet ({_queue(world, spec, name)}), and its workflows wait until it does. "
        "OSMO 6.3 makes the queue only when the backend registers: restart the backend operator."
    )
