"""What the user declares about OSMO."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...._core.errors import FleetError, some, unknown_key
from ...._core.marks import Mark
from ...._core.values import Json, dig, merged, named
from ..pool_map import AGENT_POOL_LABEL, NodePool
from .client import OSMO_CONNECTION
from .config import BACKEND_FIELDS, PLATFORM_FIELDS, POOL_FIELDS

OSMO_OPTIONS: Json = {
    **OSMO_CONNECTION,
    "backend": {"type": "str", "default": "default"},
    "backend_settings": {"type": "dict"},
    "default_pool": {"type": "str"},
    "shared_pool": {"type": "str", "default": "default"},
    "mode": {"type": "str", "choices": ["api", "configmap", "values"], "default": "api"},
    "namespace": {"type": "str"},
    "config_map": {"type": "str", "default": "osmo-service-configs"},
    "values_file": {"type": "path"},
    "values_root": {"type": "str", "default": "services.configs"},
}
OVERRIDES = {"enabled": bool, "pool": dict, "platform": dict, "pod_template": dict}
_ITEMS: dict[str, type] = {
    **dict.fromkeys(("pool.common_pod_template", "pool.common_resource_validations"), str),
    **dict.fromkeys(("platform.override_pod_template", "platform.resource_validations"), str),
    **dict.fromkeys(("pod_template.spec.containers", "pod_template.spec.tolerations"), dict),
}
TIMEOUTS = ("default_exec_timeout", "default_queue_timeout", "max_exec_timeout", "max_queue_timeout")
DURATION = re.compile(r"\d+(d|h|m|s|ms|us)|P(?=.)(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?", re.ASCII)
GPU_QUOTA = dict.fromkeys(("guarantee", "maximum", "weight"), int)
_TYPE_NAMES = {
    int: "a whole number, with no quotes",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
    str: "text",
}


@dataclass(frozen=True)
class OsmoSpec:
    # The node pools that OSMO is to have: not those that are absent, replaced or opted out.
    pools: Mapping[str, NodePool]
    default_pool: str | None
    default_is_named: bool
    backend: str
    # Empty if a node pool has that name, and so is the shared pool itself.
    shared_pool: str
    mark: Mark | None = None
    backend_settings: Json = field(default_factory=dict)
    connection: Json = field(default_factory=dict, repr=False)
    mode: str = "api"
    namespace: str = ""
    config_map: str = ""
    values_file: str = ""
    values_root: str = ""

    @classmethod
    def from_options(cls, options: Json, mark: Mark | None, pools: Mapping[str, NodePool]) -> OsmoSpec:
        """Parse the options. `mark` has the fleet and the cluster. For a teardown, pass no pools."""
        options = {key: rules.get("default") for key, rules in OSMO_OPTIONS.items()} | {
            key: value for key, value in options.items() if value is not None
        }
        for pool in pools.values():
            _check_overrides(pool)
        _check_fields(options["backend_settings"] or {}, BACKEND_FIELDS, "backend_settings")
        needed = {"configmap": "namespace", "values": "values_file"}.get(options["mode"])
        if needed and not options[needed]:
            raise FleetError(f"OSMO's mode '{options['mode']}' needs {needed}. Set it.")

        staying = {name: pool for name, pool in pools.items() if pool.present and pool.osmo.get("enabled") is not False}
        shared, given = _osmo_name(options, "shared_pool"), str(options["default_pool"] or "").strip()
        return cls(
            pools=staying,
            default_pool=_default_pool(given, shared, staying, pools),
            default_is_named=bool(given) or shared in staying,
            backend=_osmo_name(options, "backend"),
            shared_pool="" if shared in staying else shared,
            mark=mark,
            backend_settings=options["backend_settings"] or {},
            connection={key: options[key] for key in OSMO_CONNECTION},
            **{key: options[key] or "" for key in ("mode", "namespace", "config_map", "values_file", "values_root")},
        )

    @property
    def warnings(self) -> list[str]:
        if self.default_is_named or not self.default_pool:
            return []
        return [f"default_pool is unset, so OSMO's default pool is {self.default_pool}, the first by name."]


def require_no_default(given: str | None) -> None:
    """Refuse a default_pool in a run that leaves OSMO no node pool, and is not a teardown."""
    if given and given.strip():
        raise FleetError(
            f"default_pool is '{given}', but no node pool stays in OSMO. "
            "Add one and name it, or unset default_pool to remove the last."
        )


def _osmo_name(options: Json, option: str) -> str:
    name = named(options[option], option)
    if not re.fullmatch(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise FleetError(f"{option} is '{name}'. Use letters, digits, '_', '.' and '-', starting with a letter.")
    return name


def _default_pool(
    given: str, shared: str, staying: Mapping[str, NodePool], declared: Mapping[str, NodePool]
) -> str | None:
    if not staying:
        if declared:
            require_no_default(given)
        return None
    if shared in staying and given not in ("", shared):
        raise FleetError(
            f"The node pool {shared} has the name of OSMO's shared pool, which therefore cannot follow {given}. "
            "Unset default_pool, or set shared_pool to another name."
        )
    if given and given not in staying:
        problem = "is going, or is kept out of OSMO" if given in declared else "is not among the node pools that stay"
        raise FleetError(f"default_pool is '{given}', which {problem}. Set it to one of {some(staying)}.")
    return given or (shared if shared in staying else min(staying))


def _check_overrides(pool: NodePool) -> None:
    overrides, place = pool.osmo, f"node_pools.{pool.name}.osmo"
    _check_fields(overrides, OVERRIDES, place)
    settable = {
        key: kind for key, kind in POOL_FIELDS.items() if key not in ("backend", "platforms", "default_platform")
    }
    _check_fields(overrides.get("pool") or {}, settable, f"{place}.pool")
    _check_fields(overrides.get("platform") or {}, PLATFORM_FIELDS, f"{place}.platform")
    for path in ("metadata", "spec", "spec.nodeSelector"):
        if not isinstance(dig(overrides, "pod_template", *path.split("."), default={}), dict):
            raise FleetError(f"{place}.pod_template.{path} must be a mapping.")
    template = merged({"spec": {"nodeSelector": {AGENT_POOL_LABEL: pool.name}}}, overrides.get("pod_template") or {})
    if dig(template, "spec", "nodeSelector", AGENT_POOL_LABEL) != pool.name:
        raise FleetError(
            f"{place}.pod_template removes or changes the selector {AGENT_POOL_LABEL}, "
            "which keeps the pool's workflows on its nodes. Take that out of the override."
        )
    for path, kind in _ITEMS.items():
        items = dig(overrides, *path.split("."), default=[])
        if not isinstance(items, list) or not all(issubclass(type(item), kind) for item in items):
            raise FleetError(f"{place}.{path} must be a list of {'names' if kind is str else 'mappings'}.")
    _check_values(overrides, place)


def _check_values(overrides: Json, place: str) -> None:
    """Refuse values that OSMO stores and then fails on, which from a ConfigMap stops all its pools."""
    if not all(each.get("key") for each in dig(overrides, "pod_template", "spec", "tolerations", default=[])):
        raise FleetError(f"{place}.pod_template.spec.tolerations has one with no key, which OSMO cannot use. Name it.")
    for path, given in _text_fields(overrides):
        if given is not None and not isinstance(given, str):
            raise FleetError(f"{place}.{path} must be text, or OSMO stops. Put it in quotes.")
    for key in TIMEOUTS:
        if (given := dig(overrides, "pool", key)) and not DURATION.fullmatch(given):
            raise FleetError(
                f"{place}.pool.{key} is '{given}'. Give one number and its unit, like 36h, or like P1DT12H."
            )
    resources = dig(overrides, "pool", "resources", default={})
    _check_fields(resources, {"gpu": dict}, f"{place}.pool.resources")
    _check_fields(resources.get("gpu") or {}, GPU_QUOTA, f"{place}.pool.resources.gpu")


def _text_fields(overrides: Json) -> Iterator[tuple[str, object]]:
    """List the values that OSMO copies into fields of its own that hold text. No call can mend a pool with a number."""
    pod = dig(overrides, "pod_template", "spec", default={})
    yield from (
        (f"pod_template.spec.nodeSelector.{key}", each) for key, each in dig(pod, "nodeSelector", default={}).items()
    )
    for toleration in dig(pod, "tolerations", default=[]):
        keys = ("key", "operator", "value", "effect")
        yield from ((f"pod_template.spec.tolerations.{key}", toleration.get(key)) for key in keys)
    for container in dig(pod, "containers", default=[]):
        mounts = container["volumeMounts"] if isinstance(container.get("volumeMounts"), list) else []
        yield from (("pod_template.spec.containers.volumeMounts.mountPath", dig(each, "mountPath")) for each in mounts)
    actions = dig(overrides, "pool", "default_exit_actions", default={})
    yield from ((f"pool.default_exit_actions.{key}", each) for key, each in actions.items())


def _check_fields(given: Mapping[str, object], known: Mapping[str, type], place: str) -> None:
    """Refuse unknown keys and wrong types. OSMO would silently drop an unknown key."""
    for key, value in given.items():
        if key not in known:
            raise unknown_key(str(key), known, place)
        if value is not None and not isinstance(value, known[key]):
            raise FleetError(f"{place}.{key} must be {_TYPE_NAMES[known[key]]}.")
