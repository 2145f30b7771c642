"""Reads every kind of record as a list of requests to a provider, and settles one of them. Pure."""

from __future__ import annotations

from dataclasses import dataclass

from ..._core.errors import FleetError, some
from ..._core.values import Json
from ..._journal.acquire import attempts_in
from ..._journal.lease import is_epoch
from ..._journal.ledger import Attempt, Status

NEVER_MADE, ENDED = "never_made", "ended"


@dataclass(frozen=True)
class Purchase:
    token: str
    status: str
    sent_at: float
    id: str | None
    account: str | None
    request: Json | None
    # Whether it may bill, as far as the journal knows. Only the provider can be sure.
    may_bill: bool
    # No answer to it is on record.
    uncertain: bool


def purchases_in(content: Json) -> list[Purchase]:
    """List a record's requests. Raise TypeError, KeyError or ValueError if its own module would call it damaged."""
    found = [_from_attempt(attempt) for attempt in attempts_in(content)]
    if content.get("extension"):
        found.append(_from_extension(content["extension"]))
    if content.get("request"):
        found.append(_from_pool_request(content["request"]))
    if not all(isinstance(each.token, str) and is_epoch(each.sent_at) for each in found):
        raise ValueError("a request without a token or a time")
    return found


def settled(content: Json, token: str, outcome: str) -> Json:
    """Return the content with a person's outcome for this request recorded, or unchanged if it is settled already."""
    purchases = purchases_in(content)
    named = [each for each in purchases if each.token == token]
    if purchases and not named:
        raise FleetError(f"The record has no request with that token. It has {some(each.token for each in purchases)}.")
    still_open = [each for each in named if each.may_bill]
    if not still_open:
        return content
    # Twins from one request share its token, so an outcome for one would apply to both.
    if len(still_open) > 1:
        raise FleetError(
            f"The request made {some(str(each.id) for each in still_open)}. "
            "End all but one at the provider, and run its module again."
        )
    if outcome == NEVER_MADE and still_open[0].id:
        raise FleetError(
            f"The provider answered that request with {still_open[0].id}, so it was made. "
            f"If you have made sure that it no longer bills, give outcome: {ENDED}."
        )
    if "attempts" not in content:
        # An extension or a pool keeps only its last request, and asks the provider for the rest.
        return {name: value for name, value in content.items() if name not in ("extension", "request")}
    # What has ended leaves a tombstone, so that buying it again needs consent.
    status = Status.ABANDONED if outcome == NEVER_MADE else Status.LOST
    attempts = [
        {**fields, "status": status.value} if attempt.token == token and attempt.open else fields
        for fields, attempt in zip(content["attempts"], attempts_in(content))
    ]
    return {**content, "attempts": attempts}


def _from_attempt(attempt: Attempt) -> Purchase:
    return Purchase(
        attempt.token,
        attempt.status.value,
        attempt.sent_at,
        attempt.id,
        attempt.account,
        attempt.request,
        may_bill=attempt.open,
        uncertain=attempt.status is Status.SENT,
    )


def _from_extension(stored: Json) -> Purchase:
    """Read the extension of a Capacity Block. It gets no id, so its record is the same with and without an answer."""
    request = {key: stored[key] for key in ("block_id", "offering_id")}
    return Purchase(
        stored["token"], Status.SENT.value, stored["sent_at"], None, None, request, may_bill=True, uncertain=True
    )


def _from_pool_request(stored: Json) -> Purchase:
    """Read a node pool's last request, which a provider answers with an operation."""
    operation = stored["operation_id"] or None
    status = Status.CREATED if operation else Status.SENT
    request = {key: stored[key] for key in ("action", "pool_id", "count")}
    return Purchase(
        stored["token"],
        status.value,
        stored["sent_at"],
        operation,
        None,
        request,
        may_bill=True,
        uncertain=not operation,
    )
