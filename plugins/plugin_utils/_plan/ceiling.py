# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Holds a run's purchases to the ceiling on what the whole fleet costs an hour. Pure."""

from __future__ import annotations

import math

from ...module_utils._core.errors import FleetError, some
from ...module_utils._core.steps import BILLABLE
from ...module_utils._core.values import Json
from .._settings.reading import Settings

NAME = "gpufleet_max_hourly_cost"


def ceiling_of(value: Settings) -> float | None:
    if (ceiling := value(NAME)) is not None and not 0 < float(ceiling) < math.inf:
        raise FleetError(f"{NAME} is {ceiling}. Give USD above 0, or unset it.")
    return None if ceiling is None else float(ceiling)


def is_buying(plan: Json) -> bool:
    return bool(_purchases(plan))


def require_plan_within(ceiling: float, survey: Json, plan: Json) -> dict[str, float]:
    """Count each purchase at its dearest fallback, and return the most that each host's new VM may then cost.

    What does not add to the cost is allowed even above the ceiling.
    """
    purchases = _purchases(plan)
    choices = [(step, each) for step in purchases for each in step["candidates"] or [step]]
    if unpriced := [f"{step['host']}: {each['name']}" for step, each in choices if each["hourly_cost"] is None]:
        raise _unknown(unpriced)
    change = sum(step["price_ceiling"] for step in purchases) - sum(
        step["hourly_saving"] or 0 for step in plan["steps"]
    )
    share = (require_within(ceiling, survey, change) if change > 0 else 0) / len(purchases)
    return {step["host"]: step["price_ceiling"] + share for step in purchases if step["makes_host"]}


def require_within(ceiling: float, survey: Json, change: float) -> float:
    """Refuse a change that the ceiling has no room for, and return the room that is left."""
    for host, error in survey["unread"].items():
        raise FleetError(f"Nothing was bought: {NAME} needs the whole bill, and that of {host} cannot be read. {error}")
    if unpriced := [
        f"{line['kind']} {line['title']} ({line['size']})" for line in survey["bill"] if line["hourly_cost"] is None
    ]:
        raise _unknown(unpriced)
    now = sum(line["hourly_cost"] for line in survey["bill"])
    if now + change > ceiling:
        raise FleetError(
            f"Nothing was bought: the fleet costs {now:,.2f} USD an hour, this run could add {change:,.2f}, and {NAME} "
            f"is {ceiling:g}. Raise it, end something, or rule the dearer fallbacks out with their own max_hourly_cost."
        )
    return float(ceiling - now - change)


def _purchases(plan: Json) -> list[Json]:
    """List the steps that add to the hourly cost. A test's node goes with the test, and a block is prepaid."""
    return [
        step
        for step in plan["steps"]
        if BILLABLE in step["impact"] and not step["test"] and step["upfront_cost"] is None
    ]


def _unknown(things: list[str]) -> FleetError:
    return FleetError(
        f"Nothing was bought: {NAME} needs every price, and none is known for {some(things)}. "
        "Add the machine type to gpufleet_prices."
    )
