"""Carries out the steps of `acquire_plan`, so that the journal always knows before the provider does."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Protocol

from .._core.errors import Replan, ServiceError
from .._core.values import Json
from .acquire_plan import Create, Record, Release
from .entry import JournalEntry
from .lease import is_epoch
from .ledger import Attempt, Ledger, Observation, Status
from .send import Refused, Sent, send_once


class Seller(Protocol):
    """The two calls by which something is bought and given back."""

    def create(self, request: Json, token: str) -> str:
        """Send one request and return the id. Raise Refused, or ServiceError when the outcome is unknown."""

    def release(self, resource_id: str) -> None:
        """End the resource. This is safe to repeat."""


def attempts_in(content: Json) -> tuple[Attempt, ...]:
    """Read a record's attempts. Raise TypeError, KeyError or ValueError if the record is damaged."""
    attempts = tuple(Attempt(**{**each, "status": Status(each["status"])}) for each in content.get("attempts", []))
    if not all(isinstance(each.token, str) and is_epoch(each.sent_at) for each in attempts):
        raise ValueError("a request without a token or a time")
    return attempts


class Acquirer:
    def __init__(self, provider: Seller, entry: JournalEntry, account: str, settle_timeout: float) -> None:
        self._provider = provider
        self._entry = entry
        self._account = account
        self._settle_timeout = settle_timeout
        # The attempts that this run has dealt with, by token, as it last recorded them.
        self.tried: dict[str, Attempt] = {}

    def recorded(self) -> tuple[Attempt, ...]:
        try:
            return attempts_in(self._entry.read())
        except (TypeError, KeyError, ValueError):
            raise self._entry.damaged() from None

    def ledger(self, recorded: Sequence[Attempt], observations: Sequence[Observation]) -> Ledger:
        tried = frozenset(self.tried)
        return Ledger(self._account, time.time(), self._settle_timeout, tuple(recorded), tuple(observations), tried)

    def apply(self, change: Record | Create | Release) -> None:
        if isinstance(change, Record):
            self._save(change.attempts)
        elif isinstance(change, Create):
            self._create(change)
        else:
            self._release(change)

    def _create(self, create: Create) -> None:
        token = create.again.token if create.again else uuid.uuid4().hex
        intent = Attempt(token, create.request.get("account", self._account), create.request, Status.SENT, 0)

        def record(sent: Sent) -> None:
            # A VM's or a reservation's age counts from its request, and not from the answer.
            at = self.tried[token].sent_at if sent.id else sent.at
            status = Status.CREATED if sent.id else Status.SENT
            self._note(replace(intent, status=status, sent_at=at, id=sent.id or None, error=sent.error))

        try:
            send_once(
                self._entry, f"with the token {token}", lambda: self._provider.create(create.request, token), record
            )
        except Refused as refusal:
            # Bad credentials on a second send say nothing about what the first one did.
            if refusal.try_next or not create.again:
                self._note(replace(self.tried[token], status=Status.REFUSED, error=refusal.code))
            if refusal.try_next:
                raise Replan from None
            raise

    def _release(self, release: Release) -> None:
        self._entry.renew()
        try:
            self._provider.release(release.id)
        except ServiceError:
            # A failed resource costs nothing, and providers do not promise that it can be cancelled.
            if release.outcome is not Status.FAILED:
                raise
        attempt = next(attempt for attempt in self.recorded() if attempt.id == release.id)
        self._note(replace(attempt, status=release.outcome))

    def _note(self, attempt: Attempt) -> None:
        """Store a new attempt, or the new state of a known one."""
        self.tried[attempt.token] = attempt
        # Drop the refusals of earlier runs: they no longer matter, and a day of retries would leave thousands.
        attempts = [each for each in self.recorded() if each.status is not Status.REFUSED or each.token in self.tried]
        for index, old in enumerate(attempts):
            if old.token == attempt.token and old.id in (None, attempt.id):
                attempts[index] = attempt
                break
        else:
            attempts.append(attempt)
        self._save(attempts)

    def _save(self, attempts: Sequence[Attempt]) -> None:
        stored = [{**asdict(attempt), "status": attempt.status.value} for attempt in attempts]
        # Keep the other keys, which the record's owner may have added.
        self._entry.save(self._entry.read() | {"attempts": stored})
