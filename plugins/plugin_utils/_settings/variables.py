# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The variables that the roles read, and their clean forms.

A variable is tidied where it is read, and is never replaced, so its spelling has no say in which of two settings wins.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from ansible import template
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._core.errors import FleetError
from ...module_utils._core.module import BUSY_OPTION, REPLACE_OPTION, TIMEOUT_OPTION
from ...module_utils._core.options import by_name, is_blank, is_named, is_unset, tidied, tidy
from ...module_utils._core.values import Json
from ...module_utils._providers.aws.blocks.spec import BLOCK_OPTIONS
from ...module_utils._providers.aws.karpenter.spec import POOL_OPTIONS
from ...module_utils._providers.crusoe.pools import spec as crusoe

Lookup = Callable[[str], Any]

ROLES = Path(__file__).resolve().parents[2] / "roles"
# Defined nowhere. They only feed the roles' defaults.
FLEET_VARIABLES: Json = {
    "gpufleet_allow_duplicate": REPLACE_OPTION["allow_replace"],
    "gpufleet_allow_reboot": REPLACE_OPTION["allow_replace"],
    "gpufleet_allow_replace": REPLACE_OPTION["allow_replace"],
    "gpufleet_approved_plan": {"type": "path"},
    "gpufleet_confirm": {"type": "raw"},
    "gpufleet_connection": {"type": "dict"},
    "gpufleet_gpu_selector": {"type": "raw"},
    "gpufleet_gpu_taint": {"type": "raw"},
    "gpufleet_journal": {"type": "str"},
    "gpufleet_moved_from": {"type": "str"},
    "gpufleet_name": {"type": "str"},
    "gpufleet_plan": {"type": "raw"},
    "gpufleet_plan_file": {"type": "path"},
    "gpufleet_plan_lifetime": {"type": "raw"},
    "gpufleet_require_approval": {"type": "raw"},
    "gpufleet_wait_timeout": {**TIMEOUT_OPTION["wait_timeout"], "type": "raw"},
    "gpufleet_when_busy": BUSY_OPTION["when_busy"],
}
MOVED_FROM = "moved_from"


def _settings(options: Json, *from_role: str) -> Json:
    from_role += ("fleet", "fleet_moved_from", "cluster", "name")
    return {key: rules for key, rules in options.items() if key not in from_role} | {MOVED_FROM: {"type": "str"}}


# What each entry of these maps may set.
ENTRIES = {
    "eks_node_pools": _settings(POOL_OPTIONS),
    "eks_capacity_blocks": _settings(BLOCK_OPTIONS),
    # One GPU taint for the whole cluster, because one mechanism keeps it on every pool that cannot.
    "cmk_node_pools": _settings(crusoe.POOL_OPTIONS, "gpu_taint"),
}


@cache
def role_options() -> dict[str, Json]:
    return {
        path.parents[1].name: _load(path)["argument_specs"]["main"]["options"]
        for path in ROLES.glob("*/meta/argument_specs.yml")
    }


@cache
def known_variables() -> Json:
    return FLEET_VARIABLES | {name: rules for options in role_options().values() for name, rules in options.items()}


def entries(variable: str, declared: object) -> dict[str, Json]:
    """A map of pools or blocks. AKS's entries are left to their own parser."""
    if is_blank(declared):
        return {}
    if isinstance(declared, str):
        declared = tidy(variable, {"type": "dict"}, declared)
    if not isinstance(declared, Mapping) or not all(is_blank(e) or isinstance(e, Mapping) for e in declared.values()):
        raise FleetError(f"{variable} must map each pool's name to its settings, like {{gpu-inf: {{}}}}.")
    found = {name: {} if is_blank(entry) else dict(entry) for name, entry in by_name(declared, variable).items()}
    if variable not in ENTRIES:
        return found
    return {name: tidied(ENTRIES[variable], entry, f"{variable}.{name}") for name, entry in found.items()}


def with_dates_as_text(value: Any) -> Any:
    """ansible-core 2.16 turns a template's list or mapping into text if it holds a date."""
    if isinstance(value, Mapping):
        return {with_dates_as_text(key): with_dates_as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_dates_as_text(each) for each in value]
    return value.isoformat() if isinstance(value, date) else value


def plain(value: Any) -> Any:
    """Copy data into Python's own types, out of Ansible's."""
    return json.loads(json.dumps(value, default=lambda each: dict(each) if isinstance(each, Mapping) else str(each)))


def task_settings(templar: Any, variables: Json) -> Lookup:
    """Read the variables that a task sees, in their clean forms. An empty one gets the role's default."""

    def render(name: str, default: Any) -> Any:
        blanks = {name, *(each for each in known_variables() if each in variables and is_blank(variables[each]))}
        stated = {each: variables[each] for each in variables if each not in blanks}
        # From ansible-core 2.19 on, only text that is marked as trusted is a template.
        trusted = getattr(template, "trust_as_template", str)(default) if isinstance(default, str) else default
        return templar.copy_with_new_env(available_variables=stated).template(trusted)

    return lambda name: clean_form(name, templar.template(variables[name]), render) if name in variables else None


def host_settings(variables: Mapping[str, Any]) -> Lookup:
    """Read a host's own variables in their clean forms. Roles' defaults are out of sight, so an empty one is None."""

    def value(name: str) -> Any:
        written = variables[name] if name in variables else None  # noqa: SIM401  # only indexing renders a template
        return None if written is None or is_unset(name, written) else clean_form(name, written, lambda *_: None)

    return value


def check_values(templar: Any, variables: Json) -> None:
    """Refuse any value that has no clean form. A template may rest on a later task, and is checked when it is read."""
    value = task_settings(templar, variables)
    for name in known_variables():
        if name in variables and not templar.is_template(variables[name]):
            value(name)


def clean_form(name: str, written: Any, render: Callable[[str, Any], Any]) -> Any:
    """Return what a variable means, or raise FleetError. `render` works out a role's default."""
    if name not in known_variables():
        return written
    rules = known_variables()[name]
    if is_unset(name, written):
        return _in_place_of_nothing(name, written, render)
    if name in ENTRIES or (name.endswith("_pools") and rules["type"] != "list"):
        return entries(name, written)
    if is_named(name, ["version"]) and isinstance(written, float):
        raise FleetError(f"{name} was read as the number {written}, which may have lost digits. Put it in quotes.")
    clean = tidy(name, rules, written)
    if rules["type"] == "dict" and not isinstance(written, Mapping):
        raise FleetError(f"{name} is text, and must be a mapping. Set it in YAML or JSON, not INI or key=value.")
    return clean


def _in_place_of_nothing(name: str, blank: object, render: Callable[[str, Any], Any]) -> Any:
    """A variable cannot be unset, and an empty one hides the role's default. So it gets that default."""
    rules = known_variables()[name]
    if "default" in rules:
        return rules["default"]
    if rules.get("required"):
        # The check of the role that needs it says so.
        return blank
    if name in _role_defaults():
        # Neither a connection nor leave to remove things is derived from an empty value.
        if not is_named(name, ["connection", "purge"]) and name != "osmo_node_pools":
            default = render(name, _role_defaults()[name])
            return default if is_blank(default) else tidy(name, rules, default)
    elif _is_accepted(name, blank):
        return blank
    wanted = f"one of {', '.join(rules['choices'])}" if "choices" in rules else "a value"
    raise FleetError(f"{name} is empty. Give it {wanted}, or remove it.")


def _is_accepted(name: str, value: object) -> bool:
    """By Ansible's own check of a role's variables."""
    return not ArgumentSpecValidator({name: known_variables()[name]}).validate({name: value}).error_messages


@cache
def _role_defaults() -> Json:
    return {name: value for path in ROLES.glob("*/defaults/main.yml") for name, value in _load(path).items()}


def _load(path: Path) -> Json:
    return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
