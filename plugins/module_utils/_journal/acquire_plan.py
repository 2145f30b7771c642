"""The rules for holding exactly one of something that bills, or none of it. Pure."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from .._core.errors import FleetError, some
from .._core.steps import BILLABLE, DESTRUCTIVE, Choice, Consent, Plan, Step, Wait
from .._core.values import Json, counted
from .ledger import Attempt, Ledger, Observation, Phase, Status, with_status


class NoCapacity(FleetError):
    """Every candidate was tried, and nothing came of any."""


@dataclass(frozen=True)
class Record:
    attempts: tuple[Attempt, ...]


@dataclass(frozen=True)
class Create:
    request: Json
    # The uncertain attempt to send again, if this is not a first try.
    again: Attempt | None = None
    # The token of the last attempt with this request. The runner repeats no step, and this makes a new try a new step.
    follows: str = ""


@dataclass(frozen=True)
class Release:
    id: str
    outcome: Status


def plan_holding(ledger: Ledger, target: str, requests: Sequence[Json], describe: Callable[[Json], str]) -> Plan:
    """Plan the steps to hold one resource, made by the first of `requests` that the provider can serve."""
    holdings = ledger.holdings()
    attempts, plan = _tidy(ledger, target, () if holdings else requests)
    if any(seen.phase is Phase.LIVE for seen in holdings):
        attempts = with_status(attempts, Status.LOST, Status.RELEASED)
    plan = _record(ledger, target, attempts) + plan

    if pending := [seen for seen in holdings if seen.phase is Phase.PENDING]:
        return [*plan, Wait(f"{target} ({pending[0].id}) to leave the state '{pending[0].state}'", pending[0].id)]
    if holdings:
        return plan + _settle_twins(ledger, target, attempts)
    if ledger.held_id():
        return plan

    uncertain = next((attempt for attempt in attempts if attempt.status is Status.SENT), None)
    tried = [attempt for attempt in attempts if attempt.token in ledger.tried and attempt is not uncertain]
    spent = [attempt.request for attempt in tried if attempt.status is not Status.ABANDONED]
    remaining = [request for request in requests if request not in spent]
    if uncertain and uncertain.request in requests:
        create = Create(uncertain.request or {}, again=uncertain)
    elif remaining:
        earlier = (attempt.token for attempt in reversed(attempts) if attempt.request == remaining[0])
        create = Create(remaining[0], follows=next(earlier, ""))
    elif plan:
        return plan
    else:
        outcomes = (f"{describe(each.request or {})}: {each.error or each.status.value}" for each in tried)
        raise NoCapacity(
            f"No capacity for {target}. Tried {'; '.join(outcomes)}. "
            "Nothing new is billing. List more candidates, or run again later."
        )
    step = _create_step(target, create, len(remaining) - 1, attempts, describe)
    in_order = [create.request, *(request for request in remaining if request != create.request)]
    return [*plan, replace(step, choices=tuple(Choice(describe(request), request) for request in in_order))]


def priced(step: Step, cost_of: Callable[[Json], float | None]) -> Step:
    """Add the hourly cost of each choice to a purchase step."""
    choices = tuple(replace(choice, hourly_cost=cost_of(choice.request)) for choice in step.choices)
    return replace(step, hourly_cost=choices[0].hourly_cost, choices=choices)


def plan_release(ledger: Ledger, target: str, describe: Callable[[Observation], Json]) -> Plan:
    """Plan the steps to hold nothing. The caller decides what to do about a resource that is in use."""
    attempts, plan = _tidy(ledger, target, ())
    plan = _record(ledger, target, with_status(attempts, Status.LOST, Status.RELEASED)) + plan
    for seen in ledger.billing():
        if seen.phase is Phase.PENDING:
            plan.append(Wait(f"{target} ({seen.id}) to leave the state '{seen.state}', so that it can be cancelled"))
        plan.append(replace(release_step(target, seen, "it is no longer wanted"), before=describe(seen)))
    return plan


def plan_accounting(ledger: Ledger, target: str, forget: Collection[str] = ()) -> Plan:
    """Plan the steps that update the journal and buy nothing. `forget` holds the ids whose tombstones are dropped."""
    attempts, plan = _tidy(ledger, target, ())
    attempts = tuple(
        replace(each, status=Status.RELEASED) if each.status is Status.LOST and each.id in forget else each
        for each in attempts
    )
    return _record(ledger, target, attempts) + plan


def _tidy(ledger: Ledger, target: str, wanted: Sequence[Json]) -> tuple[tuple[Attempt, ...], Plan]:
    """Account for every open attempt before anything new is asked for."""
    attempts = []
    plan: Plan = []
    for attempt in ledger.attempts():
        seen = ledger.observation(attempt)
        if attempt.open and not ledger.covers(attempt):
            ours = some(sorted(ledger.other_accounts)) if ledger.other_accounts else ledger.account
            raise FleetError(
                f"The journal says that {target} ({attempt.id or 'token ' + attempt.token}) may be billing in account "
                f"{attempt.account}, but these credentials are for {ours}. "
                "Use that account's credentials, or give this account another fleet name."
            )
        if attempt.status is Status.SENT and ledger.settling(attempt.sent_at):
            plan.append(Wait(f"a sign of {target} (token {attempt.token}): its request got no answer and may bill"))
        elif attempt.status is Status.SENT and attempt.request not in wanted:
            attempts.append(replace(attempt, status=Status.ABANDONED))
            continue
        elif attempt.open and attempt.id and not seen:
            plan.append(Wait(f"the provider to show {target} ({attempt.id}), which may be billing", attempt.id))
        elif seen and attempt.open and seen.phase is Phase.FAILED:
            plan.append(Step("clean up", target, "it failed", Release(seen.id, Status.FAILED), quiet=True))
        elif seen and seen.may_bill and attempt.status is Status.RELEASED:
            plan.append(Wait(f"the provider to confirm that {target} ({seen.id}) has ended", seen.id))
        attempts.append(attempt)
    return tuple(attempts), plan


def _record(ledger: Ledger, target: str, attempts: tuple[Attempt, ...]) -> Plan:
    if attempts == ledger.recorded:
        return []
    return [Step("record", target, "the journal is behind", Record(attempts), quiet=True)]


def _settle_twins(ledger: Ledger, target: str, attempts: Sequence[Attempt]) -> Plan:
    """Keep the oldest of twins. Cancel another only if it is unused and we made it ourselves."""
    oldest, *twins = ledger.holdings()
    made_here = {attempt.id for attempt in attempts if attempt.request is not None}
    plan: Plan = []
    for twin in twins:
        if twin.id in made_here and not twin.in_use:
            plan.append(replace(release_step(target, twin, f"it is an unused twin of {oldest.id}"), incidental=True))
        elif ledger.settling(twin.created):
            plan.append(Wait(f"the run that made {twin.id}, a twin of {target} ({oldest.id}), to cancel it", oldest.id))
        else:
            raise FleetError(
                f"There is more than one {target}, and each is billing: "
                f"{some(seen.id + (' (in use)' if seen.in_use else '') for seen in (oldest, *twins))}. "
                "Cancel all but one at the provider, then run again."
            )
    return plan


def _create_step(
    target: str, create: Create, fallbacks: int, attempts: Sequence[Attempt], describe: Callable[[Json], str]
) -> Step:
    reason = describe(create.request)
    if fallbacks > 0:
        reason += f", with {counted(fallbacks, 'fallback')}"
    consents = tuple(consent_to_rebuy(attempt.id) for attempt in attempts if attempt.status is Status.LOST)
    return Step("create", target, reason, create, (BILLABLE,), after=create.request, consents=consents[-1:])


def consent_to_rebuy(lost_id: str | None) -> Consent:
    return Consent("allow_replace", f"{lost_id} expired or was ended from outside, and this buys another.")


def release_step(target: str, seen: Observation, reason: str) -> Step:
    return Step("cancel", target, reason, Release(seen.id, Status.RELEASED), (DESTRUCTIVE,), resource_id=seen.id)
