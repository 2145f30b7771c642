"""What a planner returns: stages, each a step, several steps that may run together, or a wait."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Union

from .values import Json

BILLABLE = "billable"
DISRUPTIVE = "disruptive"
DESTRUCTIVE = "destructive"


@dataclass(frozen=True)
class Consent:
    """A boolean option that must be true before a step runs, and what would happen if it were."""

    option: str
    consequence: str


@dataclass(frozen=True)
class Choice:
    """One thing that a purchase may end up buying."""

    name: str
    request: Json
    hourly_cost: float | None = None


@dataclass(frozen=True)
class Step:
    """One change. Two steps do the same thing if their action, target and change are equal."""

    action: str
    target: str
    reason: str
    # What the reconciler's `apply` needs in order to carry the step out.
    change: object = None
    impact: tuple[str, ...] = ()
    hourly_cost: float | None = None
    before: Any = None
    after: Any = None
    consents: tuple[Consent, ...] = ()
    # Work that the step would interrupt, or the reason why nobody can tell. `when_busy` decides.
    busy: tuple[str, ...] = ()
    # It rests on something that does not exist yet, so `impact` is the worst case.
    deferred: bool = False
    # Something to know about it that no option can change.
    warning: str | None = None
    # It keeps new work away, and so may run while `when_busy=wait` holds the rest back.
    fence: bool = False
    # Our own housekeeping: not listed, and not a change.
    quiet: bool = False
    # A module cannot do it, as with a reboot. The run ends here, and the action plugin takes over.
    handed_over: bool = False
    # For a purchase: what it asks for now, and then its fallbacks.
    choices: tuple[Choice, ...] = ()
    # It loses no work, and only clears the way for other steps or tidies up after them. Their approval covers it.
    incidental: bool = False
    # What it charges at once, in USD, if no hourly cost stands for that. For a deferred step, the most that it may.
    upfront_cost: float | None = None
    # What an approval compares in place of `after`, if that holds values that are made up anew in each check run.
    asked_for: Any = None


@dataclass(frozen=True)
class Wait:
    """Nothing can be done until the world moves. `awaited` completes "waiting for ..."."""

    awaited: str


Stage = Union[Step, tuple[Step, ...], Wait]
Plan = list[Stage]


def together(steps: Iterable[Step]) -> Plan:
    """One stage of steps that may run side by side, or no stage if there are none."""
    stage = tuple(steps)
    return [stage] if stage else []


def steps_in(plan: Sequence[Stage]) -> list[Step]:
    steps: list[Step] = []
    for stage in plan:
        if isinstance(stage, Step):
            steps.append(stage)
        elif isinstance(stage, tuple):
            steps.extend(stage)
    return steps
