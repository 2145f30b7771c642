"""The role audit: shares the reading out, reads for each host, and reports."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ...module_utils._core.errors import FleetError, unknown_key
from ...module_utils._core.files import write_text
from ...module_utils._core.options import HOURS, validated
from ...module_utils._core.prices import parse_prices
from ...module_utils._core.values import Json
from ...module_utils._host.inspection.pins import PIN_KEYS
from ...module_utils._providers.journals import STORE_OPTIONS
from .._audit import report as audit_report
from .._audit.metrics import metrics_text
from .._audit.model import Tally
from .._audit.view import page, terminal_text, verdict
from .._inventory.providers import provider_of
from .._output.text import printable
from .._plan.notes import latest, note, shared
from .._providers.base import only_options_of
from .._settings.reading import named_options, role_options
from .._task.task import Task
from .._vm.rental import Rental
from .._vm.rules import Declaration, declared
from .audit_inventory import AuditScope
from .hosts import HEALTH_RULES

PREFIX = "gpufleet_audit_"
SETTINGS: Json = {
    "json": {"type": "path"},
    "html": {"type": "path"},
    "metrics": {"type": "path"},
    "fail_on": {"type": "str", "choices": list(audit_report.FAILS_ON), "default": "never"},
    "horizon_hours": {"type": "float", "default": 24, **HOURS},
    "prices": {"type": "dict", "default": {}},
    "group_by": {"type": "str"},
}

FILES: dict[str, Callable[[Json], str]] = {
    "json": lambda report: json.dumps(report, indent=2) + "\n",
    "html": page,
    "metrics": metrics_text,
}


def prepare_audit(task: Task) -> Json:
    """Check the audit's settings, and decide which host reads each journal and each account."""
    audit_settings(task)
    scope = _scope(task)
    note("audit", {"journals": scope.journals(), "readers": scope.account_readers()})
    return {}


def read_for_audit(task: Task) -> Json:
    """Read all that the audit needs of one host. A reading that fails shows in the report as unknown."""
    value, shares, readings = task.value, latest("audit"), dict[str, Any]()
    provider, is_host = provider_of(value), task.host in value("audit_hosts")
    if task.host in value("audit_clusters"):
        selector = {"label_selector": value("gpu_taint_label_selector")}
        readings |= provider.audit_readings(task)
        readings["nodes"] = task.read("k8s_gpu_node_info", provider.connection_for("gpu_taint", value) | selector)
    if reader := shares["readers"].get(task.host):
        rental = Rental(task, declared(value))
        account = shared(f"account {task.play_id} {reader}", lambda: _read_account(task, rental.declaration))
        readings |= account if reader == task.host else {}
        # A VM that was not listed gets no address, so the inventory's own is never tried.
        is_host &= bool(rental.locate({"vms": account[provider.name].get("vms", ())}).login)
    if is_host:
        readings |= _read_host(task)
    for number, owner in enumerate(shares["journals"].get(task.host, ())):
        # A journal that a cluster keeps is opened through it. A named one needs only the account.
        whole = provider.connection(value)
        connection = whole if owner["in_cluster"] else only_options_of(STORE_OPTIONS, whole)
        options = connection | {"fleet": owner["fleet"], "journal": owner["journal"] or None}
        readings[f"journal {number}"] = task.read("journal_entry_info", options)
    note(f"readings {task.play_id} {task.host}", readings)
    return {}


def report_audit(task: Task) -> Json:
    """Judge what was read, print the report and save it. `failure` says why the run must fail, if it must."""
    settings = audit_settings(task)
    tally = Tally(
        datetime.now(timezone.utc),
        settings["horizon_hours"],
        settings["prices"],
        task.value("gpufleet_prices") or {},
    )
    scope = _scope(task)
    if key := settings["group_by"]:
        tally.group_by, tally.tags = key, scope.tags(key)
    report = audit_report.audit(scope.fleet(), tally)
    Display().display(terminal_text(report))
    for key in filter(settings.get, FILES):
        _save(Path(settings[key]), FILES[key](report))
    fails = any(report["counts"][severity] for severity in audit_report.FAILS_ON[settings["fail_on"]])
    totals = audit_report.summary(report)
    return {
        "summary": totals,
        "failure": f"{verdict(report)} The report above says what to run." if fails else None,
        "ansible_stats": {"data": {"gpufleet_audit": totals}, "per_host": False, "aggregate": False},
    }


def _scope(task: Task) -> AuditScope:
    members = (list(dict.fromkeys(task.value(f"audit_{kind}"))) for kind in ("clusters", "vms", "hosts"))
    return AuditScope(
        cache(task.settings_of), lambda host: latest(f"readings {task.play_id} {host}"), set(task.play_hosts), *members
    )


def _read_account(task: Task, vm: Declaration) -> Json:
    return {vm.cloud.provider: task.read(f"{vm.module}_info", vm.connection | vm.owner | {"with_cost": True})}


def _read_host(task: Task) -> Json:
    value = task.value

    def pin(subject: str) -> Json:
        options = role_options(value, f"nvidia_{subject}")
        return {key: options[key] for key in PIN_KEYS[subject] if key in options and options["state"] != "absent"}

    readings = {"pins": task.read("nvidia_pin_info", {subject: pin(subject) for subject in PIN_KEYS}, on_host=True)}
    if readings["pins"].get("unreachable") or value("nvidia_driver_state") == "absent":
        return readings | {"gpus": {"skipped": True}}
    expected = named_options(value, "validate_host", "gpu_count", "gpu_model")
    rules = named_options(value, "validate_host", *HEALTH_RULES)
    options = {"expect": expected, **rules, "find_sources": False}
    return readings | {"gpus": task.read("nvidia_gpu_info", options, on_host=True)}


def audit_settings(task: Task) -> Json:
    known = [PREFIX + name for name in SETTINGS]
    if strange := [name for name in task.variables if name.startswith(PREFIX) and name not in known]:
        raise unknown_key(strange[0], known, "the audit's variables")
    given = {PREFIX + name: task.value(f"audit_{name}") for name in SETTINGS}
    checked = validated({PREFIX + name: rules for name, rules in SETTINGS.items()}, given, "")
    settings = {name: checked[PREFIX + name] for name in SETTINGS}
    if not settings["horizon_hours"] >= 0:
        raise FleetError(f"{PREFIX}horizon_hours must be a number of hours, like 24.")
    for key, other in itertools.combinations(filter(settings.get, FILES), 2):
        if settings[key] == settings[other]:
            raise FleetError(f"{PREFIX}{key} and {PREFIX}{other} name one file. Give each its own.")
    for key in filter(settings.get, FILES):
        path = Path(settings[key]).absolute()
        nearest = next(parent for parent in path.parents if os.path.exists(parent))
        if os.path.isdir(path) or not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise FleetError(f"Cannot write {path}. Set {PREFIX}{key} to a file in a directory that you may write.")
    return {**settings, "prices": parse_prices(settings["prices"])}


def _save(path: Path, text: str) -> None:
    try:
        write_text(path, text)
    except OSError as error:
        raise FleetError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    Display().display(printable(f"Saved {path.absolute()}"))
