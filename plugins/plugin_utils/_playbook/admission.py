"""Starts a plan in check mode, and otherwise holds the run to the approved plan, if there is one."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

from ansible.utils.display import Display

from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import as_boolean, read, validated
from ...module_utils._core.values import Json
from ...module_utils._fleet.records.opening import JOURNAL_OPTIONS, chosen_journal
from ...module_utils._journal.entry import JournalEntry, record_key
from ...module_utils._providers.journals import open_journal
from .._inventory.providers import provider_of
from .._inventory.survey import read_bill
from .._output.text import printable
from .._plan.ceiling import ceiling_of, is_buying, require_plan_within
from .._plan.document import buyers, difference, expiry, lifetime_of, parse_plan
from .._plan.notes import note
from .._plan.recheck import APPROVED, RECHECK_VARIABLE, recheck, spend
from .._plan.session import APPLYING, PLANNING, RECHECKING, Session
from .._providers.base import ClusterProvider
from .._settings.reading import Settings
from .._task.task import Task

JOURNAL_SECONDS = 600


def start_session(task: Task, settings_of: Callable[[str], Settings]) -> None:
    if not task.check_mode:
        approved = _admit(task, settings_of)
        session = Session(APPLYING, approved) if approved else Session()
    elif directory := os.environ.get(RECHECK_VARIABLE):
        path = Path(directory, APPROVED)
        session = Session(RECHECKING, parse_plan(path.read_bytes(), "The approved plan") if path.exists() else None)
    else:
        lifetime_of(task.value("gpufleet_plan_lifetime"))
        session = Session(PLANNING)
    session.start()


def _admit(task: Task, settings_of: Callable[[str], Settings]) -> Json | None:
    if (plan := task.given_plan()) is None:
        if any(_requires_approval(settings_of(host)) for host in task.play_hosts):
            raise FleetError(
                "Nothing was changed: gpufleet_require_approval is true, and this run has no approved plan. Make "
                "one with --check -e gpufleet_plan_file=plan.json, then pass -e gpufleet_approved_plan=plan.json."
            )
        _keep_ceiling(task, lambda: _plan_again(task, None))
        return None
    if plan["playbook"] != task.playbook:
        made_by = printable(plan["playbook"])
        raise FleetError(f"Nothing was changed: the plan is for {made_by}. Make one with {task.playbook} and --check.")
    if expired := expiry(plan, datetime.now(timezone.utc)):
        raise FleetError(f"Nothing was changed: {expired}. Make a new one with --check, and have that approved.")
    found = _plan_again(task, plan)
    if beyond := difference(found):
        opening = "Nothing was changed, because the fleet now needs more than the approved plan allows:"
        closing = "Make a new plan with --check, and have that approved."
        raise FleetError("\n".join([opening, *(f"  {line}" for line in beyond), closing]))
    _keep_ceiling(task, lambda: found)
    spend({host: _spending_record(plan, host, settings_of(host)) for host in buyers(found["steps"])})
    Display().display(f"The approved plan {plan['id']} covers all that the fleet needs.")
    return plan


def _plan_again(task: Task, approved: Json | None) -> Json:
    return recheck(approved, task.typed_passwords(), lambda line: Display().display(line, stderr=True))


def _keep_ceiling(task: Task, make_plan: Callable[[], Json]) -> None:
    if task.playbook != "site" or (ceiling := ceiling_of(task.value)) is None or not task.runs_tag("capacity"):
        return
    plan = make_plan()
    for failure in plan["failures"]:
        raise FleetError(
            f"Nothing was bought, since the cost of {failure['host']} cannot be planned. {failure['message']}"
        )
    if is_buying(plan):
        # What --limit leaves out counts too.
        note("caps", require_plan_within(ceiling, read_bill(task, task.variables["groups"]["all"]), plan))


def _requires_approval(value: Settings) -> bool:
    return read("gpufleet_require_approval", as_boolean, value("gpufleet_require_approval") or False)


def _spending_record(plan: Json, host: str, value: Settings) -> JournalEntry:
    provider, deadline = provider_of(value), Deadline(JOURNAL_SECONDS)
    journal = {"journal": provider.journals(value)[0] or None}
    if isinstance(provider, ClusterProvider):
        opened = chosen_journal(
            validated(JOURNAL_OPTIONS, provider.connection(value) | journal, "gpufleet_connection"), deadline
        )
    else:
        opened = open_journal((value("gpufleet_connection") or {}) | journal, deadline)
    return JournalEntry(opened.store, record_key("_plans", plan["id"], host), deadline)
