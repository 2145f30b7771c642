"""Renders an audit's document for a terminal and for a browser. Both stay short however large the fleet is."""

from __future__ import annotations

import textwrap
from collections import Counter

import jinja2

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json, counted, dig
from ...module_utils._gpu.findings import PASSED
from ...module_utils._gpu.load.yardsticks import SPEEDS, speeds_by_model
from .._output.commands import limited
from .._output.text import HOURS_A_MONTH, printable, table
from .._settings.variables import ROLES
from .hosts import STATES
from .model import LISTED

TEMPLATE = ROLES / "audit/templates/report.html.j2"
VERSIONS = ("driver", "toolkit", "kernel")
# More than this many findings of one kind are left to the JSON and the page.
LONGEST_LIST = 10
WIDTH = 118


def terminal_text(report: Json) -> str:
    spend, parts = report["spend"], []
    rows = []
    for provider in spend["providers"]:
        title = provider["title"]
        rows += [[title, pool["pool"], pool["machines"], money(pool), pool_notes(pool)] for pool in provider["pools"]]
        if provider["unread"] or not provider["pools"]:
            rows.append([title, None, None, *(("unknown", "not read") if provider["unread"] else ("0.00", ""))])
    if rows:
        rows.append(["Total", "", spend["machines"], money(spend), ""])
        monthly = f"\nThat is {spend['hourly_cost'] * HOURS_A_MONTH:,.0f} USD a month." if spend["hourly_cost"] else ""
        parts.append(table(["PROVIDER", "POOL", "MACHINES", "USD/H", "NOTE"], rows) + monthly)
    if spend.get("groups"):
        rows = [[group["tag"] or "(none)", group["machines"], money(group)] for group in spend["groups"]]
        parts.append(table([printable(spend["group_by"]).upper(), "MACHINES", "USD/H"], rows))
    if report["hosts"]:
        rows = [
            [*(row[key] or "unknown" for key in VERSIONS), len(row["hosts"]), row["states"]]
            for row in version_rows(report["hosts"])
        ]
        parts.append(table(["DRIVER", "TOOLKIT", "KERNEL", "HOSTS", "STATE"], rows))
    if models := load_rows(report["load_tests"]):
        rows = [
            [row["model"], len(row["machines"]), *(row[key] and f"{row[key]:g}" for key in SPEEDS), len(row["failed"])]
            for row in models
        ]
        parts.append(table(["LOAD TEST", "MACHINES", "TFLOP/S", "GB/S", "FAILED"], rows))
    for (severity, check), groups in finding_groups(report).items():
        for group in groups[:LONGEST_LIST]:
            lines = textwrap.wrap(printable(group["message"]), WIDTH, break_long_words=False, break_on_hyphens=False)
            heading = f"{severity.upper()} {check}: {printable(some(group['subjects'], limit=5))}"
            parts.append("\n  ".join([heading, *lines, f"Run: {printable(group['run'])}"]))
        if rest := groups[LONGEST_LIST:]:
            parts.append(f"{severity.upper()} {check}: {len(rest)} more, which the JSON and the page list.")
    return "\n\n".join([*parts, verdict(report)])


def page(report: Json) -> str:
    """Render the HTML page with plain Jinja. Ansible's templating escapes nothing and may evaluate what it inserts."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(money=money, notes=pool_notes, some=some, counted=counted)
    costs = [pool["hourly_cost"] or 0 for provider in report["spend"]["providers"] for pool in provider["pools"]]
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        report,
        titles={each["provider"]: each["title"] for each in report["spend"]["providers"]},
        states=STATES,
        largest_cost=max(costs, default=0) or 1,
        version_rows=version_rows(report["hosts"]),
        finding_groups=finding_groups(report),
        load_rows=load_rows(report["load_tests"]),
    )


def verdict(report: Json) -> str:
    counts = ", ".join(f"{count} {severity}" for severity, count in report["counts"].items() if count)
    scope = f" {counted(report['hosts_left_out'], 'host')} left out." if report["hosts_left_out"] else ""
    return (f"Findings: {counts}." if counts else "No findings.") + scope


def money(total: Json) -> str:
    if total["hourly_cost"] is None:
        return "unknown"
    return f"{total['hourly_cost']:,.2f}" + ("" if total["complete"] else " + unknown")


def pool_notes(pool: Json) -> str:
    idle = [f"{pool['idle_cost']:,.2f} idle"] if pool["idle_cost"] else []
    unpriced = some(dict.fromkeys(each["machine_type"] for each in pool["charges"] if each["hourly_cost"] is None))
    bases = (each["basis"] + (f" for {unpriced}" if each["hourly_cost"] is None else "") for each in pool["charges"])
    most = [f"up to {each['most_hourly_cost']:,.2f}" for each in pool["charges"] if each["most_hourly_cost"]]
    return ", ".join([*idle, *most, *dict.fromkeys(basis for basis in bases if basis != LISTED)])


def version_rows(hosts: list[Json]) -> list[Json]:
    """Group hosts into one row per combination of versions: the commonest first, and in each the worst hosts first."""
    alike: dict[tuple[str, ...], list[Json]] = {}
    for host in sorted(hosts, key=lambda each: STATES.index(each["state"])):
        alike.setdefault(tuple(host[key] for key in VERSIONS), []).append(host)
    return [
        {
            **dict(zip(VERSIONS, versions)),
            "hosts": members,
            "states": ", ".join(f"{count} {state}" for state, count in Counter(h["state"] for h in members).items()),
        }
        for versions, members in sorted(alike.items(), key=lambda pair: -len(pair[1]))
    ]


def load_rows(tests: list[Json]) -> list[Json]:
    """Group the load tests by model, with the median speeds, and the machines that failed, the slowest first."""
    medians = speeds_by_model(gpu for test in tests for gpu in test["gpus"])
    alike: dict[str, list[Json]] = {}
    for test in sorted(tests, key=lambda each: each["share"] or 0):
        alike.setdefault(test["model"], []).append(test)
    return [
        {"model": model, "machines": own, "failed": [test for test in own if test["status"] != PASSED]}
        | {key: dig(medians, model, key) for key in SPEEDS}
        for model, own in sorted(alike.items())
    ]


def finding_groups(report: Json) -> dict[tuple[str, str], list[Json]]:
    """Group findings by severity and check. Those that differ only in their subject become one, with one command."""
    alike: dict[tuple[str, ...], list[Json]] = {}
    for each in report["findings"]:
        alike.setdefault((each["severity"], each["check"], each["message"], each["command"]), []).append(each)
    groups: dict[tuple[str, str], list[Json]] = {}
    for (severity, check, message, command), members in alike.items():
        limits = list(dict.fromkeys(each["limit"] for each in members))
        # Drop a long --limit, unless the command would then reach hosts that were not audited, or give them consent.
        widen = len(limits) > LONGEST_LIST and not report["hosts_left_out"] and "_allow_" not in command
        run = limited(command, [] if widen else limits)
        subjects = [each["subject"] for each in members]
        groups.setdefault((severity, check), []).append({"subjects": subjects, "message": message, "run": run})
    return groups
