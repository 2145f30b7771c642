"""OSMO's configuration as plain documents, and the writes that lead from one to another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...._core.values import Json

POOL_FIELDS: dict[str, type] = {
    **dict.fromkeys(("description", "backend", "default_platform", "download_type"), str),
    **dict.fromkeys(("default_exec_timeout", "default_queue_timeout", "max_exec_timeout", "max_queue_timeout"), str),
    **dict.fromkeys(("default_exit_actions", "resources", "common_default_variables", "platforms"), dict),
    **dict.fromkeys(("common_resource_validations", "common_pod_template", "common_group_templates"), list),
    "topology_keys": list,
    "enable_maintenance": bool,
}
PLATFORM_FIELDS: dict[str, type] = {
    **dict.fromkeys(("host_network_allowed", "privileged_allowed"), bool),
    **dict.fromkeys(("allowed_mounts", "resource_validations", "override_pod_template"), list),
    "description": str,
    "default_variables": dict,
}
BACKEND_FIELDS: dict[str, type] = {
    **dict.fromkeys(("description", "dashboard_url", "grafana_url", "router_address"), str),
    **dict.fromkeys(("scheduler_settings", "node_conditions"), dict),
    "tests": list,
}
# Each section with its name in OSMO's CLI. A pool refers to the others, so it is written last and deleted first.
SECTIONS = {
    "resource_validations": "RESOURCE_VALIDATION",
    "pod_templates": "POD_TEMPLATE",
    "backends": "BACKEND",
    "pools": "POOL",
}
TEMPLATE_PREFIX = "aks_"


@dataclass(frozen=True)
class Config:
    pools: Json = field(default_factory=dict)
    pod_templates: Json = field(default_factory=dict)
    resource_validations: Json = field(default_factory=dict)
    backends: Json = field(default_factory=dict)

    def section(self, name: str) -> Json:
        documents: Json = getattr(self, name)
        return documents


@dataclass(frozen=True)
class Write:
    section: str
    name: str
    before: Any
    after: Any

    @property
    def title(self) -> str:
        return f"{SECTIONS[self.section]} {self.name}"

    @property
    def verb(self) -> str:
        return "add" if self.before is None else "delete" if self.after is None else "update"


@dataclass(frozen=True)
class Gaps:
    """What OSMO serves and a values file lacks."""

    # Our documents that the file lacks, which the next write puts back.
    unrecorded: tuple[Write, ...] = ()
    # The node pools that some other values file defines.
    elsewhere: frozenset[str] = frozenset()


def template_name(node_pool: str) -> str:
    return TEMPLATE_PREFIX + node_pool


def platform_name(node_pool: str) -> str:
    return f"{node_pool}_platform"


def platforms(pool: Json) -> Json:
    return {name: platform or {} for name, platform in (pool.get("platforms") or {}).items()}


def known_fields(pool: Json) -> Json:
    """Copy a pool without the fields that OSMO computes, and without the keys that it drops."""
    listed = {
        name: {key: each[key] for key in PLATFORM_FIELDS if key in each} for name, each in platforms(pool).items()
    }
    return {key: pool[key] for key in POOL_FIELDS if key in pool} | {"platforms": listed}


def templates_of(pool: Json, platform: Json) -> list[str]:
    """List a platform's pod templates in the order in which OSMO merges them."""
    return [*(pool.get("common_pod_template") or ()), *(platform.get("override_pod_template") or ())]


def differences(old: Config, new: Config) -> list[Write]:
    """List the writes from `old` to `new`, in an order in which no document ever refers to a missing one."""
    writes = [
        write for section in SECTIONS for write in _differences(section, old.section(section), new.section(section))
    ]
    deletions = [write for write in reversed(writes) if write.after is None]
    return [write for write in writes if write.after is not None] + deletions


def shows(served: Any, stored: Any) -> bool:
    """Return whether OSMO serves what is stored, allowing for the defaults that it fills in."""
    if isinstance(stored, Mapping):
        found = served if isinstance(served, Mapping) else {}
        return all(shows(found.get(key), value) for key, value in stored.items())
    return bool(served == stored or stored in (None, "") or not (served or stored))


def _differences(section: str, old: Json, new: Json) -> Iterator[Write]:
    for name in {**new, **old}:
        before, after = old.get(name), new.get(name)
        # In a pod template even an empty mapping has a meaning, as in `emptyDir: {}`.
        if before != after and (section != "pools" or _without_blanks(before) != _without_blanks(after)):
            yield Write(section, name, before, after)


def _without_blanks(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    pruned = {key: _without_blanks(each) for key, each in value.items()}
    return {key: each for key, each in pruned.items() if each is not False and each not in (None, "", [], {})}
