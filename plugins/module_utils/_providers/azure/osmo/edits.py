"""Each edit takes OSMO's configuration and returns the one that we want. Pure.

Our mark is on a node pool's pod template, which is written first and deleted last. So a run that is stopped between
two writes never leaves a pool that the next run cannot recognise.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import takewhile

from ...._core.errors import FleetError, some
from ...._core.marks import KUBERNETES_PREFIX, Mark
from ...._core.values import Json, dig, merged
from ...._kube.nodes.taints import Taint
from ..pool_map import AGENT_POOL_LABEL, NodePool
from .config import TEMPLATE_PREFIX, Config, platform_name, platforms, template_name, templates_of
from .generate import (
    GPU,
    STOCK_TEMPLATES,
    STOCK_VALIDATIONS,
    VARIABLES,
    pod_template,
    portable,
    suitable_templates,
    suitable_validations,
)
from .spec import OsmoSpec

# Maintenance covers a whole pool and lets administrators through. This validation closes one platform to everyone.
CLOSED = "gpufleet_closed"
NEVER = {
    "operator": "EQ",
    "left_operand": "0",
    "right_operand": "1",
    "assert_message": "This platform's nodes are being removed. Submit to another pool or platform.",
}
# Without this, OSMO may take a workflow that asks for GPUs, and run it on a CPU pool with none.
NO_GPU = "gpufleet_no_gpu"
ASKS_FOR_NONE = {
    "operator": "EQ",
    "left_operand": "{{USER_GPU}}",
    "right_operand": "0",
    "assert_message": "This platform's nodes have no GPU. Submit to another pool or platform.",
}
OUR_VALIDATIONS = (CLOSED, NO_GPU)
# Appended to a pool's description while we have it in maintenance, to show that we may lift that.
CLOSED_NOTE = " (closed by gpufleet)"
SHARED_DESCRIPTION = "Follows the default node pool (made by gpufleet)"
# Each list of a pool, with the list of a platform that continues it.
COMMON_LISTS = {"common_pod_template": "override_pod_template", "common_resource_validations": "resource_validations"}


def gained(config: Config, spec: OsmoSpec, names: Iterable[str]) -> Config:
    # The default pool comes first, because the others inherit from it.
    names = sorted(names, key=lambda name: name != spec.default_pool)
    new = reopened(config, spec, names)
    for name in names:
        _require_free(config, spec, name)
        pool, template = spec.pools[name], template_name(name)
        new.pod_templates[template] = pod_template(pool, spec.mark, config.pod_templates.get(template))
        new.pools[name] = _own_pool(new, spec, pool, _inheritance(config, new, spec))
        if _refuses_gpus(spec, pool):
            new.resource_validations[NO_GPU] = [ASKS_FOR_NONE]
        _require_references(new, name)
        if name == spec.default_pool and spec.shared_pool:
            new.pools[spec.shared_pool] = _shared_pool(new, spec, pool)
    if names and spec.backend_settings:
        new.backends[spec.backend] = merged(new.backends[spec.backend], spec.backend_settings)
    return _tidied(new)


def closed(config: Config, spec: OsmoSpec, names: Iterable[str]) -> Config:
    new = deepcopy(config)
    for name in (name for name in names if is_ours(config, spec, name)):
        for user, platform in _our_platforms(new, spec, name):
            new.resource_validations[CLOSED] = [NEVER]
            platform["resource_validations"] = _joined(platform.get("resource_validations"), [CLOSED])
            pool = new.pools[user]
            if user == name and not pool.get("enable_maintenance") and len(platforms(pool)) == 1:
                pool.update(enable_maintenance=True, description=(pool.get("description") or "") + CLOSED_NOTE)
    return new


def reopened(config: Config, spec: OsmoSpec, names: Iterable[str]) -> Config:
    new = deepcopy(config)
    for name in names:
        for _user, platform in _our_platforms(new, spec, name):
            if CLOSED in (checks := platform.get("resource_validations") or []):
                checks.remove(CLOSED)
        pool = new.pools.get(name) or {}
        if (pool.get("description") or "").endswith(CLOSED_NOTE):
            pool.update(enable_maintenance=False, description=pool["description"].removesuffix(CLOSED_NOTE))
    return _tidied(new)


def dropped(config: Config, spec: OsmoSpec, names: Iterable[str]) -> Config:
    names = [name for name in names if is_ours(config, spec, name)]
    new = reopened(config, spec, names)
    for name in names:
        template = template_name(name)
        for user in {name, spec.shared_pool}.intersection(users_of(new, template)):
            pool = new.pools[user]
            left = {key: each for key, each in platforms(pool).items() if template not in templates_of(pool, each)}
            if not left:
                # No platform remains to pass its identity on to the next pool.
                last = platforms(pool).get(pool.get("default_platform") or platform_name(name), {})
                pool["common_pod_template"] = _joined(
                    (each for each in pool.get("common_pod_template") or () if each != template),
                    (each for each in portable(new, last.get("override_pod_template")) if each != template),
                )
            pool["platforms"] = left
            if pool.get("default_platform") not in left:
                wanted = platform_name(spec.default_pool or "")
                pool["default_platform"] = wanted if wanted in left else min(left, default=None)
            if not left and (user == name or pool.get("description") == SHARED_DESCRIPTION):
                del new.pools[user]
        if not users_of(new, template):
            del new.pod_templates[template]
    return _tidied(new)


def is_closed(config: Config, spec: OsmoSpec, name: str) -> bool:
    checks = [platform.get("resource_validations") or () for _user, platform in _our_platforms(config, spec, name)]
    return bool(checks) and all(CLOSED in each for each in checks)


def is_ours(config: Config, spec: OsmoSpec, name: str) -> bool:
    """Return whether a pool's template has our mark, or none and is on our backend, as a deployment script's is."""
    return template_name(name) in config.pod_templates and not _other_owner(config, spec, name)


def marked(config: Config, spec: OsmoSpec) -> list[str]:
    names = (key.removeprefix(TEMPLATE_PREFIX) for key in config.pod_templates if key.startswith(TEMPLATE_PREFIX))
    return [name for name in names if spec.mark and mark_of(config, name) in replace(spec.mark, name=name).spellings]


def mark_of(config: Config, name: str) -> Mark | None:
    notes = dig(config.pod_templates, template_name(name), "metadata", "annotations", default={})
    return Mark.read(notes, KUBERNETES_PREFIX)


def users_of(config: Config, template: str) -> list[str]:
    def uses(pool: Json) -> bool:
        every: list[Json] = [{}, *platforms(pool).values()]
        return any(template in templates_of(pool, platform) for platform in every)

    return sorted(name for name, pool in config.pools.items() if uses(pool))


def current_default(config: Config, spec: OsmoSpec) -> str | None:
    """Return the node pool that gets what is submitted to the shared pool."""
    pool = config.pools.get(spec.shared_pool) or {}
    used = templates_of(pool, platforms(pool).get(pool.get("default_platform") or "", {}))
    names = (each.removeprefix(TEMPLATE_PREFIX) for each in used if each.startswith(TEMPLATE_PREFIX))
    return next((name for name in names if is_ours(config, spec, name)), None)


def pools_reaching(config: Config, spec: OsmoSpec, name: str, taints: Collection[Taint] = ()) -> set[str]:
    """Return the OSMO pools whose workflows may land on this node pool, whose nodes have these taints."""

    def reaches(pool_name: str, pool: Json, platform: Json) -> bool:
        selector: Json = {}
        tolerations: list[Json] = []
        for template in templates_of(pool, platform):
            selector |= dig(config.pod_templates, template, "spec", "nodeSelector", default={})
            tolerations += dig(config.pod_templates, template, "spec", "tolerations", default=[])
        if pinned := selector.get(AGENT_POOL_LABEL) or selector.get("agentpool"):
            return bool(pinned == name)
        # The cluster itself may give a pod that asks for GPUs the toleration for their taint.
        barriers = (each for each in taints if each.effect == "NoSchedule" and each.key != GPU)
        if not all(taint.tolerated_by(tolerations) for taint in barriers):
            return False
        # A platform that names no node pool may get any node that suits it.
        of_another = any(each.startswith(TEMPLATE_PREFIX) for each in templates_of(pool, platform))
        return pool_name == spec.shared_pool or not of_another

    found = {key for key, pool in config.pools.items() if any(reaches(key, pool, p) for p in platforms(pool).values())}
    return found | {name, *users_of(config, template_name(name))}


def donor(config: Config, spec: OsmoSpec) -> tuple[Json, Json] | None:
    """Return the pool and platform from which a new pool inherits: those that take the default work today."""
    pools = [config.pools[name] for name in (spec.shared_pool, spec.default_pool) if name in config.pools]
    for pool in pools:
        if pool.get("default_platform") in platforms(pool):
            return pool, platforms(pool)[pool["default_platform"]]
    return (pools[0], {}) if pools else None


def _joined(*lists: Iterable[str] | None) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names or ()))


def _our_platforms(config: Config, spec: OsmoSpec, name: str) -> Iterator[tuple[str, Json]]:
    for user in sorted({name, spec.shared_pool}.intersection(config.pools)):
        pool = config.pools[user]
        yield from (
            (user, each) for each in platforms(pool).values() if template_name(name) in templates_of(pool, each)
        )


def _tidied(config: Config) -> Config:
    every = [platform for pool in config.pools.values() for platform in platforms(pool).values()]
    for name in OUR_VALIDATIONS:
        if not any(name in (platform.get("resource_validations") or ()) for platform in every):
            config.resource_validations.pop(name, None)
    return config


def _refuses_gpus(spec: OsmoSpec, pool: NodePool) -> bool:
    # The Ansible filter, which has no mark, returns no validations.
    return bool(spec.mark and pool.vm_size and not pool.has_gpus)


def _other_owner(config: Config, spec: OsmoSpec, name: str) -> str:
    mark, backend = mark_of(config, name), dig(config.pools, name, "backend", default=spec.backend)
    if mark and spec.mark and mark not in replace(spec.mark, name=name).spellings:
        return f"the cluster {mark.cluster} of the fleet {mark.fleet}"
    return f"the backend {backend}" if backend != spec.backend else ""


def _require_free(config: Config, spec: OsmoSpec, name: str) -> None:
    if spec.backend not in config.backends:
        raise FleetError(
            f"OSMO has no backend '{spec.backend}'. Install its operator first, "
            f"or set backend to one of: {some(sorted(config.backends)) or 'none so far'}."
        )
    if owner := _other_owner(config, spec, name):
        raise FleetError(
            f"OSMO's pool {name} belongs to {owner}. Check backend and the cluster's name, "
            "or rename the node pool, or give it osmo: {enabled: false}."
        )
    if (backend := dig(config.pools, spec.shared_pool, "backend", default=spec.backend)) != spec.backend:
        raise FleetError(f"OSMO's pool {spec.shared_pool} belongs to the backend {backend}. Set another shared_pool.")
    shared, key = config.pools.get(spec.shared_pool) or {}, platform_name(name)
    theirs = key in platforms(shared) and template_name(name) not in templates_of(shared, platforms(shared)[key])
    if theirs and name == spec.default_pool:
        raise FleetError(
            f"OSMO's pool {spec.shared_pool} has a platform {key} that is not the node pool {name}'s. "
            f"Rename that platform, or add the template {template_name(name)} to it to hand it over, "
            "or set another shared_pool."
        )


def _require_references(config: Config, name: str) -> None:
    """Refuse a pool that names a missing template or validation. From a ConfigMap, OSMO would log it and run on."""
    pool = config.pools[name]
    platform = pool["platforms"][platform_name(name)]
    checks = [*(pool.get("common_resource_validations") or ()), *(platform.get("resource_validations") or ())]
    missing = [each for each in templates_of(pool, platform) if each not in config.pod_templates]
    missing += [each for each in checks if each not in config.resource_validations]
    # The Ansible filter has no OSMO to check against. Its templates have no mark, which exempts them.
    if missing and mark_of(config, name):
        raise FleetError(f"OSMO's pool {name} would refer to {some(missing)}, which OSMO lacks. Add or correct that.")


def _inheritance(config: Config, new: Config, spec: OsmoSpec) -> tuple[Json, Json]:
    """Return the default pool and platform for a new pool to copy, with the common entries this edit took out."""
    stock = {
        "common_pod_template": [name for name in STOCK_TEMPLATES if name in config.pod_templates],
        "common_resource_validations": [name for name in STOCK_VALIDATIONS if name in config.resource_validations],
    }
    earlier, _platform = donor(config, spec) or (stock, {})
    pool, platform = deepcopy(donor(new, spec) or (stock, {}))
    for common, specific in COMMON_LISTS.items():
        pool[common] = _joined(earlier.get(common), pool.get(common))
        platform[specific] = [
            each for each in platform.get(specific) or () if each not in (*pool[common], *OUR_VALIDATIONS)
        ]
    return pool, platform


def _own_pool(config: Config, spec: OsmoSpec, node_pool: NodePool, inheritance: tuple[Json, Json]) -> Json:
    """Build a node pool's OSMO pool. Fields that we do not decide, such as timeouts or maintenance, are kept."""
    name, (giver, given) = node_pool.name, inheritance
    pool = deepcopy(config.pools.get(name)) or {
        "description": f"The AKS node pool {name}",
        "backend": spec.backend,
        "common_default_variables": VARIABLES | (giver.get("common_default_variables") or {}),
        **{common: giver[common] for common in COMMON_LISTS},
    }
    variables = given.get("default_variables") or {}
    platform = platforms(pool).get(platform_name(name)) or {
        "description": f"The nodes of {name}",
        "privileged_allowed": bool(given.get("privileged_allowed")),
        "default_variables": {key: each for key, each in variables.items() if node_pool.has_gpus or key != "USER_GPU"},
        "override_pod_template": portable(config, given["override_pod_template"]),
        "resource_validations": given["resource_validations"],
    }
    ahead = _suit(config, pool, node_pool)
    for specific, suitable in zip(COMMON_LISTS.values(), (suitable_templates, suitable_validations)):
        platform[specific] = suitable(config, node_pool, platform.get(specific) or ())
    if node_pool.vm_size:
        checks = [each for each in platform["resource_validations"] if each != NO_GPU]
        platform["resource_validations"] = checks + [NO_GPU] * _refuses_gpus(spec, node_pool)
    if _refuses_gpus(spec, node_pool) and dig(pool, "common_default_variables", "USER_GPU"):
        platform["default_variables"] = (platform.get("default_variables") or {}) | {"USER_GPU": 0}

    # An override's templates follow the inherited ones. Null clears those, but not the one that finds the nodes.
    overrides = node_pool.osmo.get("platform") or {}
    added = overrides.get("override_pod_template", [])
    listed = [] if added is None else _joined((t for t in platform["override_pod_template"] if t not in added), added)
    ours = [] if template_name(name) in listed else [template_name(name)]
    ordered = _joined(ahead, ours, listed)
    # A later template wins, and OSMO's stock ones must not undo an override in ours.
    place = ordered.index(template_name(name))
    stock = [each for each in ordered[place:] if each in STOCK_TEMPLATES and each not in (added or ())]
    templates = {"override_pod_template": _joined(ordered[:place], stock, ordered)}
    pool["platforms"][platform_name(name)] = merged(platform, overrides) | templates
    return dict(merged(pool, node_pool.osmo.get("pool") or {}))


def _shared_pool(config: Config, spec: OsmoSpec, node_pool: NodePool) -> Json:
    """Build the shared pool. An earlier default's platform stays until its node pool goes: workflows may need it."""
    own, key = config.pools[node_pool.name], platform_name(node_pool.name)
    pool = deepcopy(config.pools.get(spec.shared_pool)) or {
        **{field: deepcopy(value) for field, value in own.items() if field.startswith("common_")},
        "description": SHARED_DESCRIPTION,
        "backend": spec.backend,
    }
    platform = deepcopy(own["platforms"][key])
    ahead = _joined(_suit(config, pool, node_pool), _once_common(pool, node_pool.name))
    for common, specific in COMMON_LISTS.items():
        wanted = _joined(own.get(common), ahead if common == "common_pod_template" else (), platform.get(specific))
        platform[specific] = [each for each in wanted if each not in pool[common]]
    pool["platforms"][key] = platform
    return pool


def _once_common(pool: Json, name: str) -> list[str]:
    """List the templates that an earlier `_suit` moved to every platform, ahead of this node pool's own."""
    lists = {key: each.get("override_pod_template") or [] for key, each in platforms(pool).items()}
    ahead = takewhile(lambda each: each != template_name(name), lists.pop(platform_name(name), []))
    return [each for each in ahead if any(each in other for other in lists.values())]


def _suit(config: Config, pool: Json, node_pool: NodePool) -> list[str]:
    """Make this node pool's platform the default. What must leave the common lists stays with the other platforms.

    Returns the templates that left only to keep their order, which this node pool's platform must now name itself.
    """
    key = platform_name(node_pool.name)
    pool.update(default_platform=key, platforms=platforms(pool))
    others = [each for name, each in pool["platforms"].items() if name != key]
    templates = pool.get("common_pod_template") or []
    fit = suitable_templates(config, node_pool, templates if key in pool["platforms"] else portable(config, templates))
    # A later template overrides an earlier one, so all that follow one that leaves go with it.
    head = list(takewhile(lambda each: each in fit, templates)) if others else fit
    checks = suitable_validations(config, node_pool, pool.get("common_resource_validations") or ())
    for (common, specific), kept in zip(COMMON_LISTS.items(), (head, checks)):
        if moved := [each for each in pool.get(common) or () if each not in kept]:
            for other in others:
                other[specific] = _joined(moved, other.get(specific))
        pool[common] = kept
    return [each for each in fit if each not in head]
