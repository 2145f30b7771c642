"""Reads a map of pools or blocks, and recognises a key at the wrong indentation."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import by_name, is_blank, tidied, tidy
from ...module_utils._core.values import Json, dig
from .variables import VARIABLES

MOVED_FROM = "moved_from"


def entry_spec(options: Json, *from_role: str) -> Json:
    """Return what an entry may set: a module's options, less those that the role supplies."""
    from_role += ("fleet", "fleet_moved_from", "cluster", "name")
    return {key: rules for key, rules in options.items() if key not in from_role} | {MOVED_FROM: {"type": "str"}}


def entries_in(variable: str, declared: object, keys: Collection[str], spec: Json | None = None) -> dict[str, Json]:
    """Return each entry by its name. `keys` are those that an entry may have, and `spec` tidies their values."""
    if is_blank(declared):
        return {}
    if isinstance(declared, str):
        declared = tidy(variable, {"type": "dict"}, declared)
    shape = f"{variable} must map each pool's name to its settings, like {{gpu-inf: {{}}}}."
    if not isinstance(declared, Mapping):
        raise FleetError(shape)
    found = {}
    for name, entry in by_name(declared, variable).items():
        _check_indentation(variable, name, entry, keys, spec or {})
        if not (is_blank(entry) or isinstance(entry, Mapping)):
            raise FleetError(f"{shape} Its key '{name}' has no mapping.")
        found[name] = {} if is_blank(entry) else tidied(spec, entry, f"{variable}.{name}") if spec else dict(entry)
    return found


def _check_indentation(variable: str, name: str, entry: object, keys: Collection[str], spec: Json) -> None:
    own = list(entry) if isinstance(entry, Mapping) else []
    if name in keys and not is_blank(entry) and not (own and set(own) <= set(keys)) and entry != {}:
        raise FleetError(
            f"{variable}.{name} stands where a pool's name belongs, but '{name}' is a setting of a pool. "
            "Indent it under the pool's name."
        )
    for path, key in ((variable, name), *((f"{variable}.{name}", key) for key in own)):
        if key in VARIABLES:
            raise FleetError(f"{path}.{key} is indented too far: '{key}' is a variable. Put it level with {variable}.")
    for parent in (key for key in own if isinstance(entry, Mapping) and isinstance(entry[key], Mapping)):
        inner = dig(spec, parent, "options")
        for key in (key for key in dig(entry, parent) if inner and key not in inner and key in keys):
            raise FleetError(
                f"{variable}.{name}.{parent}.{key} is indented too far: '{key}' is a setting of the pool. "
                f"Put it level with {parent}."
            )
