"""Writes a fleet's plan for a person to read. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json, counted
from .._output.text import step_notes
from .document import CREATING

KINDS = {"create": "+", "change": "~", "replace": "-/+", "destroy": "-"}
ROUTINE_TESTS = 10


def plan_text(plan: Json) -> list[str]:
    """Write the plan's steps, what they do to the cost, and the jobs that they put at risk."""
    created = {(step["host"], step["name"]) for step in plan["steps"] if step["kind"] == "create"}
    by_kind: dict[str, list[Json]] = {kind: [] for kind in (*KINDS, "test")}
    for step in plan["steps"]:
        # What follows on a creation is a part of it.
        kind = "create" if step["kind"] == "change" and (step["host"], step["name"]) in created else step["kind"]
        by_kind["test" if step["test"] else kind].append(step)
    # A replacement is a removal and a creation, and counts once.
    counts = {kind: sum(step["action"] not in CREATING for step in by_kind[kind]) for kind in KINDS}
    counts["create"] = sum(step["kind"] == "create" for step in by_kind["create"])
    lines = [f"Plan: {', '.join(f'{count} to {kind}' for kind, count in counts.items())}."]
    tests = by_kind.pop("test")
    for kind, steps in by_kind.items():
        lines += ["", f"{kind.capitalize()}:", *_step_lines(KINDS[kind], steps)] if steps else []
    lines += ["", "Test:", *_test_lines(tests)] if tests else []
    lines += ["", *_cost_lines(plan["hourly_cost"])]
    lines += ["Jobs at risk:" if plan["jobs_at_risk"] else "Jobs at risk: none."]
    lines += [f"  {job}" for job in plan["jobs_at_risk"]]
    if plan["new_hosts"]:
        lines.append(f"New hosts, whose first set-up the plan covers: {', '.join(plan['new_hosts'])}.")
    if started := ", ".join(plan["started_hosts"]):
        lines.append(f"Stopped hosts, which the plan may pin and reboot once it has started them: {started}.")
    return lines


def validity(plan: Json) -> str:
    if failed := [each["host"] for each in plan["failures"]]:
        return f"Incomplete, because {counted(len(failed), 'host')} could not be planned: {some(failed)}."
    return f"Plan {plan['id']} can be applied until {plan['expires_at']}."


def _cost_lines(cost: Json) -> list[str]:
    ceiling = f", at most {cost['at_most']:+.2f}" if cost["at_most"] != cost["change"] else ""
    if not cost["unpriced"]:
        change = f"{cost['change']:+.2f} USD{ceiling}" if cost["change"] or ceiling else "no change"
        return [f"Hourly cost: {change}."]
    known = f"{cost['change']:+.2f} USD{ceiling}, and " if cost["change"] else ""
    return [f"Hourly cost: {known}an unknown change.", f"  No price is known for: {some(cost['unpriced'])}."]


def _test_lines(steps: Sequence[Json]) -> list[str]:
    """List every test that costs something or cannot run yet, and the first of the rest. Each node has several."""
    notable, routine = list[Json](), list[Json]()
    for step in steps:
        (notable if step["impact"] or step["consents"] or step["deferred"] else routine).append(step)
    lines = _step_lines("?", routine)
    if (more := len(lines) - ROUTINE_TESTS) > 1:
        lines[ROUTINE_TESTS:] = [f"  ? and {more} more, which cost nothing"]
    return _step_lines("?", notable) + lines


def _step_lines(sign: str, steps: Sequence[Json]) -> list[str]:
    """Write one line for all the hosts that take the same step. Only a harmless step's list of hosts is cut short."""
    hosts: dict[tuple[bool, tuple[str, ...]], list[str]] = {}
    for step in steps:
        text = [f"{step['action']} {step['target']}: {step['reason']}{step_notes(step)}"]
        if step["impact"] and step["account"]:
            text.append(f"in {step['account']}")
        text += [f"or else {each['name']}{_at(each['hourly_cost'])}" for each in step["candidates"][1:]]
        text += step["consequences"]
        text += [f"Warning: {each}" for each in step["warnings"] if each not in " ".join(step["consequences"])]
        hosts.setdefault((bool(step["impact"] or step["consents"]), tuple(text)), []).append(step["host"])
    lines = []
    for (weighty, (first, *details)), names in hosts.items():
        lines.append(f"  {sign} [{some(names, limit=len(names) if weighty else 5)}] {first}")
        lines += [f"      {detail}" for detail in details]
    return lines


def _at(price: float | None) -> str:
    return "" if price is None else f", at {price:.2f} USD/h"
