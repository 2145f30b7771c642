"""What a planner returns: stages, each a step, several steps that may run together, or a wait."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Union

from .values import Json

BILLABLE = "billable"
DISRUPTIVE = "disruptive"
DESTRUCTIVE = "destructive"
# The reason for a creation that needs no other. A real run does not repeat it.
MISSING = "it does not exist"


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
    # The step depends on something that does not exist yet, so `impact` is the worst case.
    deferred: bool = False
    # A caution about the step that no option can remove.
    warning: str | None = None
    # The step keeps new work away, and so may run while `when_busy=wait` holds the rest back.
    fence: bool = False
    # The step is our own housekeeping: it is not listed, and does not count as a change.
    quiet: bool = False
    # A module cannot take the step, as with a reboot. The run ends here, and the action plugin takes over.
    handed_over: bool = False
    # For a purchase: what it asks for now, and then its fallbacks.
    choices: tuple[Choice, ...] = ()
    # The step loses no work, and only prepares for other steps or tidies up after them. Their approval covers it.
    incidental: bool = False
    # The one-off charge in USD, if no hourly cost covers it. For a deferred step, the most that it may be.
    upfront_cost: float | None = None
    # What an approval compares in place of `after`, if `after` holds values that are generated anew in each check run.
    asked_for: Any = None
    # The provider's id for the target, where a replacement or a twin may share its name.
    resource_id: str = ""

    @property
    def label(self) -> str:
        """Name the target for people, with its id if it has one."""
        return with_id(self.target, self.resource_id)


class SelfContained(ABC):
    """A change that carries itself out, with no help from the reconciler."""

    @abstractmethod
    def carry_out(self) -> None: ...


@dataclass(frozen=True)
class Wait:
    """A stage in which nothing can be done until the world changes. `awaited` completes "waiting for ..."."""

    awaited: str
    resource_id: str = ""


Stage = Union[Step, tuple[Step, ...], Wait]
Plan = list[Stage]


def with_id(name: str, resource_id: str | None) -> str:
    return f"{name} ({resource_id})" if resource_id else name


def unpriced_saving(step: Step) -> float | None:
    """Say what a step saves where machines have no known price: an unknown amount if it removes some, else nothing."""
    return None if {DISRUPTIVE, DESTRUCTIVE} <= set(step.impact) else 0.0


def together(steps: Iterable[Step]) -> Plan:
    """Group steps into one stage that runs in parallel, or into no stage if there are none."""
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
