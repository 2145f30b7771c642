"""Plans and tables as a terminal shows them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from ...module_utils._core.errors import some
from ...module_utils._core.steps import MISSING
from ...module_utils._core.values import Json

LONGEST_PLAN = 25
HOURS_A_MONTH = 730
_IRREGULAR = {
    "build": "built",
    "buy": "bought",
    "grow": "grew",
    "hold": "held",
    "rebuild": "rebuilt",
    "reset": "reset",
    "run": "ran",
    "set": "set",
    "shrink": "shrank",
    "try": "tried",
    "unhold": "unheld",
    "write": "wrote",
    "cancel": "cancelled",
    **{verb: f"{verb}{verb[-1]}ed" for verb in ("drop", "pin", "stop", "unpin", "retag")},
}


def printable(value: object) -> str:
    """Put text from outside on one line, without control codes."""
    return "".join(character if character.isprintable() else " " for character in str(value))


def plan_lines(plan: Sequence[Json], check_mode: bool) -> list[str]:
    lines = [_step_line(step, check_mode) for step in plan[:LONGEST_PLAN]]
    if len(plan) > LONGEST_PLAN:
        lines.append(f"and {len(plan) - LONGEST_PLAN} more steps, which -v shows")
    return lines


def passed_over(result: Json) -> list[str]:
    """Describe the candidates that a module tried or considered, and did not get."""
    reservations = [
        (f"{each['instance_type']} in {each['availability_zone']}", each["outcome"])
        for each in result.get("attempts", ())
        if each["outcome"] not in ("active", "not_asked")
    ]
    vms = [
        (f"{each['gpu_count']} x {each['hardware_profile']}, {each['capacity_type']}", each["outcome"])
        for each in takewhile(
            lambda each: each["outcome"] not in ("available", "created"), result.get("candidates", ())
        )
    ]
    if explained := [each for each in result.get("candidates", ()) if "reason" in each]:
        return _with_reasons(explained)
    return [printable(f"tried {what}: {outcome.replace('_', ' ')}") for what, outcome in (*reservations, *vms)]


def _with_reasons(candidates: Sequence[Json]) -> list[str]:
    """Give each offer its reason. Those that differ only in their location share a line."""
    places: dict[tuple[str, str], list[str]] = {}
    for each in candidates:
        seller = f" on {each['provider']}" if "provider" in each else ""
        what = f"{each['hardware_profile']}, {each['capacity_type']}{seller}"
        places.setdefault((what, each["reason"]), []).extend(filter(None, [each["location"]]))
    return [printable(f"{what}{' in ' * bool(own)}{some(own)}: {reason}") for (what, reason), own in places.items()]


def past(action: str) -> str:
    """Put a step's verb into the past tense."""
    verb, _space, rest = action.partition(" ")
    regular = verb + "d" if verb.endswith("e") else re.sub(r"(?<![aeiou])y$", "i", verb) + "ed"
    return f"{_IRREGULAR.get(verb, regular)} {rest}".strip()


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [list(headings), *(["-" if value is None else printable(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _step_line(step: Json, check_mode: bool) -> str:
    if check_mode:
        return printable(f"would {step['action']} {step['target']}: {step['reason']}{step_notes(step)}")
    reason = "" if step["reason"] == MISSING else f": {step['reason']}"
    return printable(f"{past(step['action'])} {step['target']}{reason}{step_notes(step)}")


def step_notes(step: Json) -> str:
    notes = list(step["impact"])
    if step.get("most_hourly_cost"):
        notes.append(f"{step['hourly_cost'] or 0:.2f} to {step['most_hourly_cost']:.2f} USD/h")
    elif step.get("hourly_cost") is not None:
        notes.append(f"{step['hourly_cost']:.2f} USD/h")
    if step.get("hourly_saving"):
        notes.append(f"saves {step['hourly_saving']:.2f} USD/h")
    if step.get("deferred"):
        notes.append("deferred")
    if step.get("needs"):
        notes.append(f"needs {' and '.join(step['needs'])}")
    if step.get("busy"):
        notes.append(f"at risk: {some(step['busy'], limit=3)}")
    return f" [{', '.join(notes)}]" if notes else ""
