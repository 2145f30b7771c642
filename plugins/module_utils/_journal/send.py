"""Sends a request that may cost money exactly once, and records it in the journal before it goes out."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from .._core.errors import FleetError, ServiceError, TimedOut
from .entry import JournalEntry
from .lease import LEASE_SECONDS

# How old a request's record, and the lease written with it, may be when the request goes out.
FRESH_SECONDS = LEASE_SECONDS / 4


class Refused(FleetError):
    """The provider definitely made nothing. `try_next` says whether another candidate could do better."""

    def __init__(self, message: str, code: str, try_next: bool = False, is_quota: bool = False) -> None:
        super().__init__(message)
        # It holds for all that counts against the same quota.
        self.is_quota = is_quota
        self.code = code
        self.try_next = try_next


def made_nothing(error: ServiceError) -> bool:
    """Say whether a create was certainly turned down. A conflict may be with our own earlier request."""
    return error.status is not None and 400 <= error.status < 500 and error.status not in (408, 409)


@dataclass(frozen=True)
class Sent:
    """What is known of a request at one moment."""

    # The search for a request that got no answer starts here, since it may have acted at any time until then.
    at: float
    # The id that the provider answered with, if it has.
    id: str = ""
    error: str | None = None


def send_once(entry: JournalEntry, what: str, send: Callable[[], str], record: Callable[[Sent], None]) -> None:
    """Record a request, send it, and record its outcome. `record` writes to `entry`.

    `send` returns the provider's id for the request. It raises Refused, which goes on to the caller, if the provider
    made nothing. Any other ServiceError leaves the request on record as uncertain, and it is not sent again.
    """
    try:
        _record_afresh(entry, record)
    except TimedOut as error:
        raise Refused(str(error), "not sent") from error
    try:
        # Throttling can outlast both the lease and the time for which other runs look for the request.
        with entry.deadline.before_retries(lambda: _record_afresh(entry, record)):
            resource_id, problem = send(), None
    except ServiceError as error:
        resource_id, problem = "", error.code or "no reply"
    try:
        record(Sent(time.time(), resource_id, problem))
    except FleetError as error:
        # This message is now the only trace of the request's outcome.
        done = f"the provider had answered with {resource_id}" if resource_id else "no answer had come"
        raise FleetError(
            f"{error} By then a request had gone out {what}, and {done}, so it may be billing. "
            "The next run looks for it."
        ) from error


def _record_afresh(entry: JournalEntry, record: Callable[[Sent], None]) -> None:
    """Record that a request goes out now. A write that waited for its store lands with a lease that may have lapsed."""
    while True:
        now = time.time()
        record(Sent(now))
        if time.time() - now <= FRESH_SECONDS:
            return
        entry.deadline.pause(f"{entry.location} to take a write within {FRESH_SECONDS:g} s", 0)
