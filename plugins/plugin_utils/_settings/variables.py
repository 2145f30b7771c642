"""The catalogue of inventory variables: each one's rules, and its default."""

from __future__ import annotations

from pathlib import Path

import yaml
from ansible import template

from ...module_utils._core.module import BUSY_OPTION, TIMEOUT_OPTION
from ...module_utils._core.options import EMPTY_IS_NONE, SELECTOR, form
from ...module_utils._core.values import Json

ROLES = Path(__file__).resolve().parents[3] / "roles"
# A version that YAML may have misread as a number, and one for which an empty value means "not pinned".
VERSION, PIN = form("version"), form("pin")
# Its default is worked out from other variables, which an empty value must not stand for.
NOT_EMPTY = form("not_empty")
# A map of pools or blocks, which its provider reads.
ENTRY_MAP = form("entry_map")
PRICES = form("prices")

_CONSENT = {"type": "bool", "default": False}
# No role defines these. They feed the roles' defaults, or belong to a whole run.
FLEET_VARIABLES: Json = {
    "gpufleet_allow_duplicate": _CONSENT,
    "gpufleet_allow_reboot": _CONSENT,
    "gpufleet_allow_replace": _CONSENT,
    "gpufleet_approved_plan": {"type": "path"},
    "gpufleet_confirm": {"type": "raw"},
    "gpufleet_connection": {"type": "dict"},
    "gpufleet_gpu_selector": {"type": "raw", **SELECTOR},
    "gpufleet_gpu_taint": {"type": "raw", **EMPTY_IS_NONE},
    "gpufleet_journal": {"type": "str"},
    "gpufleet_max_hourly_cost": {"type": "float"},
    "gpufleet_moved_from": {"type": "str"},
    "gpufleet_name": {"type": "str"},
    "gpufleet_plan": {"type": "raw"},
    "gpufleet_plan_file": {"type": "path"},
    "gpufleet_plan_lifetime": {"type": "raw"},
    "gpufleet_prices": {"type": "dict", **PRICES},
    "gpufleet_require_approval": {"type": "raw"},
    "gpufleet_tags": {"type": "dict"},
    "gpufleet_wait_timeout": {**TIMEOUT_OPTION["wait_timeout"], "type": "raw"},
    "gpufleet_when_busy": BUSY_OPTION["when_busy"],
}


def load_yaml(path: Path) -> Json:
    return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))) if path.exists() else {}


def _variables_of(role: Path) -> Json:
    """Read a role's argument spec, with the forms that such a spec has no place for."""
    forms = load_yaml(role / "meta/forms.yml")
    options = load_yaml(role / "meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    return {name: rules | (form(forms[name]) if name in forms else {}) for name, rules in options.items()}


def _as_template(default: object) -> object:
    # From ansible-core 2.19 on, only text that is marked as trusted is a template.
    return getattr(template, "trust_as_template", str)(default) if isinstance(default, str) else default


# Read on import, which happens before Ansible forks a worker for each host.
ROLE_VARIABLES = {
    path.parents[1].name: _variables_of(path.parents[1]) for path in ROLES.glob("*/meta/argument_specs.yml")
}
VARIABLES: Json = FLEET_VARIABLES | {name: rules for role in ROLE_VARIABLES.values() for name, rules in role.items()}
DEFAULTS = {
    name: _as_template(default)
    for path in ROLES.glob("*/defaults/main.yml")
    for name, default in load_yaml(path).items()
}
