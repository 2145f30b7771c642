"""A playbook's last task: prints one summary of the run, and in check mode saves its plan."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

from ansible.utils.display import Display

from ...module_utils._core.errors import FleetError
from ...module_utils._core.files import write_json
from ...module_utils._core.values import Json
from ...module_utils._gpu.load.yardsticks import fleet_outliers
from .._inventory.providers import CLUSTER_GROUPS, CLUSTER_PROVIDERS, VMS
from .._inventory.survey import read_bill
from .._output.commands import consent_flags, extra_variable, playbook, this_run_again
from .._output.summary import attention_text, bill_text, changes_text, gpu_rows, gpus_text, item
from .._output.text import printable
from .._plan.ceiling import ceiling_of, is_buying, require_plan_within
from .._plan.document import build_plan, lifetime_of
from .._plan.notes import latest, notes
from .._plan.recheck import FOUND, RECHECK_VARIABLE
from .._plan.session import APPLYING, RECHECKING, Session
from .._plan.view import plan_text, validity
from .._task.task import Task


def finish(task: Task) -> Json:
    session, failures = Session.current(), _failures(task)
    plan = _plan(task, failures) if session.collects else None
    if plan and session.mode == RECHECKING:
        write_json(Path(os.environ[RECHECK_VARIABLE], FOUND), plan)
        return {}
    survey, rows = _current_bill(task), gpu_rows(notes("gpus"))
    whose = "Cost of these hosts" if task.variables.get("ansible_limit") else "Cost"
    slow = list(_slow_machines())
    attention = [*_retries(task, failures), *slow, *_leftovers(task, survey), *notes("attention")]
    parts = [
        plan_text(plan) if plan else changes_text(notes("done")),
        bill_text(survey["bill"], survey["unread"], plan and plan["hourly_cost"], whose) if survey else [],
        gpus_text(rows, notes("speeds")),
        attention_text("Passed over:", _passed_over(task, rows, failures)),
        attention_text("Needs attention:", attention),
        _logins(failures),
    ]
    Display().display("\n\n".join("\n".join(map(printable, part)) for part in parts if part))
    if slow:
        raise FleetError("Some GPUs are far slower than the fleet's others of their model. The summary names them.")
    if not plan:
        return {"rows": rows}
    if task.playbook == "site" and (ceiling := ceiling_of(task.value)) is not None and is_buying(plan):
        require_plan_within(ceiling, read_bill(task, task.variables["groups"]["all"]), plan)
    Display().display("\n".join(map(printable, ["", validity(plan), *_save(task, plan)])))
    # As text: AWX tags each string of an artifact !unsafe, and ansible-core 2.19 then reads an id as a number.
    stats = {"data": {"gpufleet_plan": json.dumps(plan)}, "per_host": False, "aggregate": False}
    return {"rows": rows, "ansible_stats": stats}


def _failures(task: Task) -> dict[str, Json]:
    noted = {each["host"]: each for each in notes("failure")}
    unexplained = {"message": "It failed or could not be reached. The run's output says why.", "needs": []}
    alive = set(task.variables["ansible_play_hosts"])
    return {host: noted.get(host, unexplained) for host in task.play_hosts if host not in alive}


def _plan(task: Task, failures: Mapping[str, Json]) -> Json:
    messages = {host: failure["message"] for host, failure in failures.items()}
    lifetime, leftovers = lifetime_of(task.value("gpufleet_plan_lifetime")), latest("bill").get("leftovers", ())
    return build_plan(task.playbook, notes("planned"), messages, datetime.now(timezone.utc), lifetime, leftovers)


def _current_bill(task: Task) -> Json:
    """Return the first task's survey, or a new one if a host that pays for something has been changed since."""
    survey, surveyed = latest("bill"), set(latest("run")["surveyed"])
    touched = {each["host"] for each in (*notes("done"), *notes("failure"))}
    # A test pod may have launched a node.
    touched |= {gpu["host"] for gpu in notes("gpus") if "node" in gpu}
    payers = task.hosts_in(VMS, *(each.group for each in CLUSTER_PROVIDERS))
    if not survey or task.check_mode or touched.isdisjoint(payers):
        return survey
    try:
        return read_bill(task, surveyed)
    except FleetError as error:
        return {"bill": [], "leftovers": [], "errors": {task.host: str(error)}, "unread": {task.host: str(error)}}


def _logins(failures: Collection[str]) -> list[str]:
    commands = {each["host"]: each["command"] for each in notes("logins") if each["host"] not in failures}
    return ["To log in:", *(f"  [{host}] {command}" for host, command in sorted(commands.items()))] if commands else []


def _retries(task: Task, failures: Mapping[str, Json]) -> Iterator[Json]:
    is_held = Session.current().mode == APPLYING
    for host, failure in failures.items():
        flags = [] if is_held else consent_flags(failure["needs"])
        if failure.get("is_hardware") and task.playbook != "repair":
            yield item(host, "A GPU has a fault. To take it out of service and repair it:", playbook("repair"))
            continue
        text = "It was refused. To allow the change:" if flags else "It failed. When its error above is mended:"
        yield item(host, text, this_run_again(task.playbook, *flags, *["--check"] * (task.check_mode or is_held)))


def _slow_machines() -> Iterator[Json]:
    """Compare the machines that passed their own load tests with each other, which only the run's end can do."""
    machines: dict[str, list[Json]] = {}
    for gpu in notes("speeds"):
        machines.setdefault(f"{gpu['host']} {gpu.get('node', '')}", []).append(gpu)
    for outliers in fleet_outliers(machines).values():
        [(gpu, finding), *_others] = outliers
        place = f" of {gpu['node']}" if "node" in gpu else ""
        text = f"GPU {gpu['index']}{place} {finding.text} ({finding.evidence}). To repair it:"
        # Without the rest of the fleet, a repair has nothing to compare it with.
        yield item(gpu["host"], text, playbook("repair"), limit=False)


def _leftovers(task: Task, survey: Json) -> Iterator[Json]:
    lines = [line for line in survey.get("bill", ()) if line["leftover"]]
    for text, line in zip(survey.get("leftovers", ()), lines):
        purge = ("--tags", "capacity", "-e", f"{line['provider']}_purge=true", *["--check"] * task.check_mode)
        # A purge is a run of site, which after a teardown buys the declared pools again.
        command = playbook("site", *purge) if line["host"] and task.playbook == "site" else playbook("audit")
        yield item(line["host"], f"Still billing, and no longer declared: {text}", command)
    for host in survey.get("errors", ()):
        yield item(host, "What it pays for could not be read.", playbook("audit"))


def _passed_over(task: Task, gpus: Sequence[Json], failures: Collection[str]) -> Iterator[Json]:
    tried: dict[str, list[str]] = {}
    for each in notes("passed over"):
        tried.setdefault(each["host"], []).append(each["text"])
    for host, texts in tried.items():
        *others, last = dict.fromkeys(texts)
        for text in (*(f"{each}." for each in others), f"{last}. After an edit of the candidates, plan again:"):
            yield item(host, text, playbook("site", "--check"))
    if task.playbook == "site" and not task.check_mode and "validate" in latest("run")["tags"]:
        for host in set(task.hosts_in(*CLUSTER_GROUPS)) - {row["host"] for row in gpus} - set(failures):
            text = "No GPU was tested, since site tests only what it changes. A test may launch a node:"
            yield item(host, text, playbook("validate"))


def _save(task: Task, plan: Json) -> list[str]:
    if not (path := task.value("gpufleet_plan_file")):
        return []
    try:
        write_json(Path(path).expanduser(), plan)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", "it is no file")
        raise FleetError(f"Cannot save the plan as {path}: {why}. Correct gpufleet_plan_file.") from None
    if plan["failures"]:
        return [f"Saved as {path}."]
    limit = task.variables.get("ansible_limit")
    arguments = [*(["--limit", limit] if limit else []), *extra_variable("gpufleet_approved_plan", path)]
    return [f"Saved as {path}. To apply it:", f"  {this_run_again(task.playbook, *arguments)}"]
