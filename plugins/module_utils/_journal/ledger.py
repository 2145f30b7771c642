"""The ledger: our requests to a provider, matched with what it shows. Pure, and the same for every provider."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from .._core.values import Json

# Providers are eventually consistent. Before this age, "no such id" may only mean "not yet".
CONSISTENCY_SECONDS = 600.0


class Phase(Enum):
    PENDING = "pending"
    LIVE = "live"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class Status(str, Enum):
    """Where an attempt stands. These words are stored in journal records."""

    SENT = "sent"  # the request may have reached the provider
    CREATED = "created"  # the provider gave an id
    HELD = "held"  # seen usable
    REFUSED = "refused"  # the provider definitely made nothing
    ABANDONED = "abandoned"  # no reply, nothing showed, and the request is no longer wanted
    FAILED = "failed"  # it never became usable
    RELEASED = "released"  # we ended it
    LOST = "lost"  # it ended without us: a tombstone


@dataclass(frozen=True)
class Observation:
    """A resource as its provider shows it now."""

    id: str
    token: str
    created: float
    phase: Phase
    state: str
    in_use: bool
    # Where the ledger covers several accounts, the one that holds it.
    account: str = ""

    @property
    def may_bill(self) -> bool:
        return self.phase in (Phase.PENDING, Phase.LIVE)


@dataclass(frozen=True)
class Attempt:
    token: str
    account: str
    # None for a resource that we found by its mark and did not make.
    request: Json | None
    status: Status
    sent_at: float
    id: str | None = None
    error: str | None = None

    @property
    def open(self) -> bool:
        return self.status in (Status.SENT, Status.CREATED, Status.HELD)


@dataclass(frozen=True)
class Ledger:
    account: str
    now: float
    settle_timeout: float
    recorded: tuple[Attempt, ...] = ()
    observations: tuple[Observation, ...] = ()
    # Tokens that this run has dealt with. Their candidates are not tried again.
    tried: frozenset[str] = frozenset()
    # Ids that are ours but no longer what is declared. They go once their successor is held.
    outdated: frozenset[str] = frozenset()
    # The resource is paid for in full when bought, even if it vanishes before we see it usable.
    prepaid: bool = False
    # Further accounts that were observed. A request for one of them names it under `account`.
    other_accounts: frozenset[str] = frozenset()

    def covers(self, attempt: Attempt) -> bool:
        return attempt.account == self.account or attempt.account in self.other_accounts

    def observation(self, attempt: Attempt) -> Observation | None:
        if attempt.id:
            return next((seen for seen in self.observations if seen.id == attempt.id), None)
        return next((seen for seen in self.observations if seen.token == attempt.token), None)

    def settling(self, since: float) -> bool:
        return self.now < since + self.settle_timeout

    def attempts(self) -> tuple[Attempt, ...]:
        """Return the recorded attempts brought up to date, and one for each resource that the journal lacks."""
        attempts = [self._updated(attempt) for attempt in self.recorded]
        known = {attempt.id for attempt in attempts}
        for seen in self.observations:
            if seen.id not in known and (seen.may_bill or seen.phase is Phase.EXPIRED):
                found = Attempt(seen.token, seen.account or self.account, None, Status.CREATED, seen.created, seen.id)
                attempts.append(self._updated(found))
        return tuple(attempts)

    def billing(self) -> list[Observation]:
        """List our resources that may bill, oldest first. Every run agrees on this order."""
        ours = (self.observation(attempt) for attempt in self.attempts() if attempt.open)
        return sorted((seen for seen in ours if seen and seen.may_bill), key=lambda seen: (seen.created, seen.id))

    def holdings(self) -> list[Observation]:
        return [seen for seen in self.billing() if seen.id not in self.outdated]

    def held_id(self) -> str | None:
        """Return the id of the resource that we hold. A recorded id counts even if the provider's search misses it."""
        unseen = (attempt.id for attempt in self.attempts() if attempt.open and not self.observation(attempt))
        return next(iter([seen.id for seen in self.holdings()] + [each for each in unseen if each]), None)

    def _updated(self, attempt: Attempt) -> Attempt:
        seen = self.observation(attempt)
        if attempt.status is Status.RELEASED or not self.covers(attempt):
            return attempt
        if seen is None:
            forgotten = attempt.open and attempt.id and self.now > attempt.sent_at + CONSISTENCY_SECONDS
            return replace(attempt, status=Status.LOST if self.prepaid else _ending(attempt)) if forgotten else attempt
        return replace(attempt, id=seen.id, status=_status_given(attempt, seen.phase))


def _status_given(attempt: Attempt, phase: Phase) -> Status:
    if phase is Phase.LIVE:
        return Status.HELD
    if attempt.id and not attempt.open:
        return attempt.status
    if phase is Phase.EXPIRED:
        return Status.LOST
    if phase is Phase.CANCELLED:
        return _ending(attempt)
    # A failed resource stays open until it has been cleaned up.
    return Status.HELD if attempt.status is Status.HELD else Status.CREATED


def _ending(attempt: Attempt) -> Status:
    return Status.LOST if attempt.status is Status.HELD else Status.FAILED


def with_status(attempts: Sequence[Attempt], old: Status, new: Status) -> tuple[Attempt, ...]:
    return tuple(replace(attempt, status=new) if attempt.status is old else attempt for attempt in attempts)
