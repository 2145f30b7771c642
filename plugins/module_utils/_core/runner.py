"""The runner: it observes, plans, applies one stage, and repeats until the plan is empty.

Fallback, read-back and resuming after a crash are all this one loop. It alone knows about check mode,
diff, consent and results.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from .approval import needs_approval
from .deadline import Deadline
from .errors import FleetError, NotAllowed, Replan, ServiceError, TimedOut, some
from .policy import Policy, work_at_risk
from .steps import BILLABLE, Plan, SelfContained, Step, Wait, steps_in
from .values import Json

World = TypeVar("World")

THREADS = 8
# How long a step that succeeded may take to show in what we observe.
READ_BACK_SECONDS = 60.0


class JournalRecord(Protocol):
    """A reconciler's record in the journal."""

    def prepared(self, plan: Plan) -> Plan:
        """Put the record's own steps before a plan, or refuse the plan."""


class Reconciler(ABC, Generic[World]):
    """The rules of one subject, as the runner sees them."""

    # False for a test, which takes steps but leaves the world as it found it.
    leaves_changes = True
    # Where the reconciler acts, such as a cloud account or a cluster. An approval holds only there.
    account = ""
    # False if it cannot look for running work itself, and so cannot wait for that work to end.
    sees_work = True
    # True if what it creates or starts is a host, which the same run goes on to set up.
    makes_hosts = False
    # Its records in the journal. The runner carries them over, and buys nothing on a private one.
    records: Sequence[JournalRecord] = ()

    @abstractmethod
    def observe(self) -> World:
        """Read the world. Check mode runs this too, so it changes nothing."""

    @abstractmethod
    def plan(self, world: World) -> Plan:
        """Plan all that is still to do, with no side effects. Raise FleetError for what must never be done."""

    @abstractmethod
    def apply(self, step: Step) -> None:
        """Carry out one step, or raise Replan if the world has changed since it was observed."""

    @abstractmethod
    def result(self, world: World) -> Json:
        """Build the module's return values. This is also called after a failure, with the last world seen."""

    def saving(self, step: Step, world: World) -> float | None:
        """Say by how much a step lowers the hourly cost, or None if that is unknown. Only a fleet's plan asks."""
        return 0.0

    def most_cost(self, step: Step, world: World) -> float | None:
        """Say what a step adds to the hourly cost once its pool has scaled to its limit. Only a fleet's plan asks."""
        return None

    def withheld(self, world: World) -> list[Step]:
        """List the steps that `plan` omits for lack of an option, so that a fleet's plan can have them approved."""
        return []

    def lock(self) -> bool:
        """Lock other runs out before the first step. Return True if the world must then be observed again."""
        return False

    def abandon(self) -> str | None:
        """Undo what must not outlast a failed run, such as our fences. Return a note on what stays on purpose."""

    def unlock(self) -> None:
        """Let other runs in."""


class Settled(Reconciler[Json]):
    """A reconciler with no steps, or one `blocked` step that fails. In check mode an earlier task may unblock it."""

    def __init__(self, result: Json, blocked: Step | None = None) -> None:
        self._result = result
        self._blocked = blocked

    def observe(self) -> Json:
        return self._result

    def plan(self, world: Json) -> Plan:
        return [self._blocked] if self._blocked else []

    def apply(self, step: Step) -> None:
        raise FleetError(f"Cannot {step.action} {step.label}: {step.reason}.")

    def result(self, world: Json) -> Json:
        return dict(world)


class Runner(Generic[World]):
    def __init__(self, reconciler: Reconciler[World], policy: Policy, deadline: Deadline) -> None:
        self._reconciler = reconciler
        self._policy = replace(policy, account=reconciler.account, sees_work=reconciler.sees_work)
        self._deadline = deadline
        self._world: World | None = None
        self._taken: list[Step] = []
        # Billable steps taken since `_world` was read, of which a failure's result would otherwise show no trace.
        self._unseen: list[Step] = []
        self._changes_made: dict[tuple[str, str], list[object]] = {}
        self._last_change = 0.0
        self._locked = False
        self._cleanup_failed = False
        # What held the last stage up, for the error if time runs out before its next try.
        self._awaited = ""

    def run(self) -> None:
        self._world = self._reconciler.observe()
        if self._policy.check_mode:
            self._taken = steps_in(self._plan(self._world))
            return
        try:
            while self._advance(self._plan(self._world)):
                self._world = self._observe_again()
                self._unseen.clear()
        except Exception as error:
            if self._locked:
                self._abandon(error)
            raise
        finally:
            self._reconciler.unlock()

    def result(self, with_diff: bool) -> Json:
        """Report what was done, or in check mode what would be. The report is accurate after a failure too."""
        steps = _each_once(step for step in self._taken if not step.quiet or self._policy.lacking(step))
        result = {} if self._world is None else self._reconciler.result(self._world)
        result["changed"] = bool(steps) and self._reconciler.leaves_changes
        result["plan"] = [self._describe(step) for step in steps]
        warnings = [*result.get("warnings", ()), *(step.warning for step in steps if step.warning)]
        warnings += [
            f"The run ended before it saw the outcome of '{step.action} {step.label}', which may be billing. "
            "Run again to find out."
            for step in self._unseen
        ]
        result["warnings"] = list(dict.fromkeys(warnings))
        if self._cleanup_failed:
            result["cleanup_failed"] = True
        if with_diff and steps:
            result["diff"] = {
                "before": {step.label: step.before for step in reversed(steps) if step.before is not None},
                "after": {step.label: step.after for step in steps if step.after is not None},
            }
        return result

    def entries(self) -> list[Json]:
        """Return the steps of a check run, as entries for a fleet's plan."""
        if self._world is None:
            return []
        return [
            self._policy.entry_for(step)
            | {
                **self._range(step, self._world),
                "hourly_saving": self._saving(step, self._world),
                "test": not self._reconciler.leaves_changes,
                "makes_host": self._reconciler.makes_hosts,
                "needs": self._policy.lacking(step),
                "unapproved": self._policy.unapproved(step),
            }
            for step in (*self._taken, *self._reconciler.withheld(self._world))
            if not step.quiet or needs_approval(step)
        ]

    def _plan(self, world: World) -> Plan:
        plan = self._reconciler.plan(world)
        for record in self._reconciler.records:
            plan = record.prepared(plan)
        return plan

    def _take(self, step: Step) -> None:
        if isinstance(step.change, SelfContained):
            step.change.carry_out()
        else:
            self._reconciler.apply(step)

    def _range(self, step: Step, world: World) -> Json:
        try:
            most = self._reconciler.most_cost(step, world)
        except ServiceError:
            most = None
        return {"most_hourly_cost": round(most, 4)} if most and most > (step.hourly_cost or 0) else {}

    def _saving(self, step: Step, world: World) -> float | None:
        try:
            return self._reconciler.saving(step, world) if step.impact else 0.0
        except ServiceError:
            # The plan then lists the step as having no known price.
            return None

    def _advance(self, plan: Plan) -> bool:
        """Act on the plan's first stage. Return False when nothing is left to do."""
        steps = steps_in(plan)
        if not plan or not (steps or self._policy.wait):
            return False
        # A stale read can bring a step back, with its own effect looking like work at risk. It will not run again.
        untried = self._untried(steps)
        self._policy.require_consent(untried)
        if steps and not self._locked:
            self._locked = True
            if self._reconciler.lock():
                return True

        stage = steps_in(plan[:1])
        work = work_at_risk(untried) if self._policy.when_busy == "wait" else []
        if isinstance(plan[0], Wait):
            self._deadline.pause(plan[0].awaited)
        elif work and not all(step.fence for step in stage):
            self._await_work(work)
        elif stage[0].handed_over:
            self._taken += stage
            return False
        else:
            self._apply(stage)
        return True

    def _await_work(self, work: list[str]) -> None:
        try:
            self._deadline.pause(f"work to finish: {some(work)}")
        except TimedOut as error:
            raise NotAllowed(str(error), ["when_busy"]) from None

    def _untried(self, steps: list[Step]) -> list[Step]:
        return [step for step in steps if step.change not in self._changes_made.get((step.action, step.label), ())]

    def _apply(self, stage: list[Step]) -> None:
        untried = self._untried(stage)
        if not untried:
            self._await_read_back(stage[0])
            return
        activity = f"{untried[0].action} {some((step.label for step in untried), limit=3)}"
        if self._deadline.remaining <= 0 and not untried[0].quiet:
            if self._awaited:
                self._deadline.pause(self._awaited)
            raise TimedOut(f"Timed out before this step: {activity}. Run again to carry on, or raise wait_timeout.")
        self._deadline.doing(f"working: {activity}")

        with ThreadPoolExecutor(THREADS) as pool:
            errors = [task.exception() for task in [pool.submit(self._take, step) for step in untried]]
        for step in (step for step, error in zip(untried, errors) if error is None):
            self._taken.append(step)
            self._unseen += [step] if BILLABLE in step.impact else []
            self._changes_made.setdefault((step.action, step.label), []).append(step.change)
        self._last_change = time.monotonic()
        for error in errors:
            if error is not None and not isinstance(error, Replan):
                raise error
        awaited = (error.awaited for error in errors if isinstance(error, Replan) and error.awaited)
        self._awaited = some(dict.fromkeys(awaited), limit=5)
        if self._awaited:
            self._deadline.pause(self._awaited)

    def _await_read_back(self, step: Step) -> None:
        """Wait for a finished step to show, and never repeat it: the read is stale, or someone else undid it."""
        if time.monotonic() - self._last_change > READ_BACK_SECONDS:
            raise FleetError(
                f"The step '{step.action} {step.label}' succeeded, but the change does not show: {step.reason}. "
                "Find what undoes it, then run again."
            )
        self._deadline.pause(f"{step.label} to show the change")

    def _observe_again(self) -> World:
        """Observe again, and wait out a transient outage, since the service has already answered once."""
        while True:
            try:
                return self._reconciler.observe()
            except ServiceError as error:
                if not error.transient:
                    raise
                self._deadline.pause(f"the service to answer again ({error})")

    def _abandon(self, cause: Exception) -> None:
        try:
            note = self._reconciler.abandon()
        except FleetError as error:
            self._cleanup_failed = True
            note = f"Cleaning up then failed too: {error}"
        if note:
            message = f"{cause} {note}"
            raise (
                NotAllowed(message, cause.needs) if isinstance(cause, NotAllowed) else FleetError(message)
            ) from cause

    def _describe(self, step: Step) -> Json:
        entry: Json = {"action": step.action, "target": step.label, "reason": step.reason, "impact": list(step.impact)}
        if BILLABLE in step.impact:
            entry["hourly_cost"] = step.hourly_cost
        if step.deferred and self._policy.check_mode:
            entry["deferred"] = True
        if step.warning:
            entry["warning"] = step.warning
        if step.busy:
            entry["busy"] = list(step.busy)
        if needs := self._policy.lacking(step):
            entry["needs"] = needs
        if needs and step.busy:
            entry["needs_when_idle"] = self._policy.lacking(replace(step, busy=()))
        if step.resource_id:
            entry["id"] = step.resource_id
        return entry


def _each_once(steps: Iterable[Step]) -> list[Step]:
    """List each step once, as it last ran, even if it was tried on several candidates."""
    once: dict[tuple[str, str], Step] = {}
    for step in steps:
        earlier = once.get((step.action, step.label), step)
        # A harmless later step must not hide what the first one did, or the consent that it needs.
        hides = (earlier.impact or earlier.consents) and not (step.impact or step.consents)
        listed = earlier if hides else step
        if listed.deferred and not earlier.deferred:
            listed = replace(
                step, reason=f"{earlier.reason}; {step.reason}", before=earlier.before, after=earlier.after
            )
        once[step.action, step.label] = listed
    return list(once.values())
