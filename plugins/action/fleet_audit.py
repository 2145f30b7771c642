# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Shares out an audit's reading, and reports what was read."""

from __future__ import annotations

import json
import os
from datetime import datetime, timezone
from pathlib import Path

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.errors import FleetError, unknown_key
from ..module_utils._core.values import Json
from ..plugin_utils._audit.model import Tally
from ..plugin_utils._audit.report import FAILS_ON, audit, summary
from ..plugin_utils._audit.view import page, terminal_text, verdict
from ..plugin_utils._output.text import printable
from ..plugin_utils._roles.audit_inventory import Inventory, parse_prices

NAMES = {"type": "list", "elements": "str", "default": []}
SETTINGS = {
    "json": {"type": "path"},
    "html": {"type": "path"},
    "fail_on": {"type": "str", "choices": list(FAILS_ON), "default": "never"},
    "horizon_hours": {"type": "float", "default": 24},
    "prices": {"type": "dict", "default": {}},
}
OPTIONS = {
    "step": {"type": "str", "required": True, "choices": ["prepare", "report"]},
    **dict.fromkeys(("clusters", "vms", "hosts"), NAMES),
    **SETTINGS,
}
PREFIX = "gpufleet_audit_"


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        try:
            options = _checked(self._task.args, variables)
            inventory = Inventory(
                variables["hostvars"].__getitem__,
                set(variables["ansible_play_hosts_all"]),
                *(list(dict.fromkeys(options[key])) for key in ("clusters", "vms", "hosts")),
            )
            if options["step"] == "prepare":
                return {"changed": False, "journals": inventory.journals(), "listers": inventory.listers()}
            return _report(inventory, options)
        except FleetError as error:
            return {"changed": False, "failed": True, "msg": str(error)}


def _checked(arguments: Json, variables: Json) -> Json:
    """A survey sends text, with whatever spaces were typed, and empty text for no answer."""
    known = [PREFIX + name for name in SETTINGS]
    if strange := [name for name in variables if name.startswith(PREFIX) and name not in known]:
        raise unknown_key(strange[0], known, "the audit's variables")
    trimmed = {key: value.strip() if isinstance(value, str) else value for key, value in arguments.items()}
    given = {key: value for key, value in trimmed.items() if value not in (None, "")}
    given["fail_on"] = str(given.get("fail_on", "never")).lower()
    result = ArgumentSpecValidator(OPTIONS).validate(given)
    if result.error_messages:
        raise FleetError(f"In the {PREFIX} variables: {result.error_messages[0]}.")
    options = dict(result.validated_parameters)
    if not options["horizon_hours"] >= 0:
        raise FleetError(f"{PREFIX}horizon_hours must be a number of hours, like 24.")
    if options["json"] and options["json"] == options["html"]:
        raise FleetError(f"{PREFIX}json and {PREFIX}html name one file. Give each its own.")
    for key in (each for each in ("json", "html") if options[each]):
        path = Path(options[key]).absolute()
        nearest = next(parent for parent in path.parents if os.path.exists(parent))
        if os.path.isdir(path) or not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise FleetError(f"Cannot write {path}. Set {PREFIX}{key} to a file in a directory that you may write.")
    return {**options, "prices": parse_prices(options["prices"])}


def _report(inventory: Inventory, options: Json) -> Json:
    report = audit(inventory.fleet(), Tally(datetime.now(timezone.utc), options["horizon_hours"], options["prices"]))
    Display().display(terminal_text(report))
    if options["json"]:
        _save(Path(options["json"]), json.dumps(report, indent=2) + "\n")
    if options["html"]:
        _save(Path(options["html"]), page(report))
    fails = any(report["counts"][severity] for severity in FAILS_ON[options["fail_on"]])
    totals = summary(report)
    return {
        "changed": False,
        "summary": totals,
        "failure": f"{verdict(report)} The report above says what to run." if fails else None,
        "ansible_stats": {"data": {"gpufleet_audit": totals}, "per_host": False, "aggregate": False},
    }


def _save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise FleetError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    Display().display(printable(f"Saved {path.absolute()}"))
