# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Plans and tables as a terminal shows them."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json

LONGEST_PLAN = 25


def printable(value: object) -> str:
    """Text from outside, on one line and without control codes."""
    return "".join(character if character.isprintable() else " " for character in str(value))


def plan_lines(plan: Sequence[Json], check_mode: bool) -> list[str]:
    lines = [_step_line(step, check_mode) for step in plan[:LONGEST_PLAN]]
    if len(plan) > LONGEST_PLAN:
        lines.append(f"and {len(plan) - LONGEST_PLAN} more steps, which -v shows")
    return lines


def attempt_lines(attempts: Sequence[Json]) -> list[str]:
    """The candidates that were passed over."""
    return [
        printable(f"tried {each['instance_type']} in {each['availability_zone']}: {each['outcome'].replace('_', ' ')}")
        for each in attempts
        if each["outcome"] not in ("active", "not_asked")
    ]


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [list(headings), *(["-" if value is None else printable(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _step_line(step: Json, check_mode: bool) -> str:
    verb = "would" if check_mode else "did"
    return printable(f"{verb} {step['action']} {step['target']}: {step['reason']}{step_notes(step)}")


def step_notes(step: Json) -> str:
    notes = list(step["impact"])
    if step.get("hourly_cost") is not None:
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
