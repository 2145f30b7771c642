"""Reads a host's variables in their clean forms.

A variable is tidied where it is read, and is never replaced, so its spelling has no say in which of two settings wins.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import has_form, is_blank, is_unset, tidy
from ...module_utils._core.prices import parse_prices
from ...module_utils._core.values import Json
from .variables import DEFAULTS, ENTRY_MAP, NOT_EMPTY, PIN, PRICES, ROLE_VARIABLES, VARIABLES, VERSION

# Gives a variable's clean value, or None if it is not set.
Settings = Callable[[str], Any]


def read_settings(templar: Any, variables: Mapping[str, Any]) -> Settings:
    """Make the reader for one host's variables. One that is unset or empty gets its role's default."""
    blanks = {name for name in VARIABLES if name in variables and _is_empty(name, variables[name])}
    visible = DEFAULTS | {name: variables[name] for name in variables if name not in blanks}
    render = templar.copy_with_new_env(available_variables=visible).template

    @cache
    def value(name: str) -> Any:
        written = render(variables[name]) if name in variables else None
        if name not in VARIABLES:
            return written
        if name in variables and not _is_empty(name, written):
            return clean_form(name, written)
        if name in variables:
            _check_empty(name, written)
        default = render(DEFAULTS[name]) if name in DEFAULTS else None
        return None if default is None or _is_empty(name, default) else clean_form(name, default)

    return value


def with_overrides(value: Settings, overrides: Json) -> Settings:
    return lambda name: overrides[name] if name in overrides else value(name)


def role_options(value: Settings, role: str, *left_out: str) -> Json:
    """Turn each variable ROLE_NAME that is set into the module option NAME."""
    names = (name.removeprefix(f"{role}_") for name in ROLE_VARIABLES[role])
    return named_options(value, role, *(name for name in names if name not in left_out))


def named_options(value: Settings, role: str, *names: str) -> Json:
    return without_unset({name: value(f"{role}_{name}") for name in names})


def without_unset(options: Json) -> Json:
    return {name: each for name, each in options.items() if each is not None}


def fleet_options(value: Settings) -> Json:
    """Return the options that name the fleet, for a module that needs no name."""
    return without_unset({"fleet": value("gpufleet_name"), "fleet_moved_from": value("gpufleet_moved_from")})


def clean_form(name: str, written: Any) -> Any:
    """Return what a variable means, or raise FleetError."""
    rules = VARIABLES[name]
    if has_form(rules, ENTRY_MAP):
        return written
    if has_form(rules, PIN) and is_blank(written):
        return ""
    if has_form(rules, VERSION, PIN) and isinstance(written, float):
        raise FleetError(f"{name} was read as the number {written}, which may have lost digits. Put it in quotes.")
    clean = tidy(name, rules, written)
    if rules["type"] == "dict" and not isinstance(written, Mapping):
        raise FleetError(f"{name} is text, and must be a mapping. Set it in YAML or JSON, not INI or key=value.")
    return parse_prices(clean) if has_form(rules, PRICES) else clean


def plain(value: Any) -> Any:
    """Copy data into Python's own types, out of Ansible's."""
    return json.loads(json.dumps(value, default=lambda each: dict(each) if isinstance(each, Mapping) else str(each)))


def _is_empty(name: str, written: object) -> bool:
    return is_unset(VARIABLES[name], written) and not has_form(VARIABLES[name], PIN)


def _check_empty(name: str, blank: object) -> None:
    """Refuse an empty variable that has no default to stand for. The role's own check deals with a required one."""
    rules = VARIABLES[name]
    is_accepted = not ArgumentSpecValidator({name: rules}).validate({name: blank}).error_messages
    if has_form(rules, NOT_EMPTY) or not (
        name in DEFAULTS or "default" in rules or rules.get("required") or is_accepted
    ):
        wanted = f"one of {', '.join(rules['choices'])}" if "choices" in rules else "a value"
        raise FleetError(f"{name} is empty. Give it {wanted}, or remove it.")
