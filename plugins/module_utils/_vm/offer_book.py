"""The offers that one run has read, less those that a refusal has ruled out since."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from .._journal.send import Refused
from .cloud import Hardware, Offer

# Nothing is bought at a price that was read longer ago.
FRESH_SECONDS = 30.0


class OfferBook:
    def __init__(self, read: Callable[[], list[Offer]], fresh_seconds: float = FRESH_SECONDS) -> None:
        self._read, self._fresh_seconds = read, fresh_seconds
        self._offers: list[Offer] = []
        self._read_at: float | None = None
        # By provider and quota, where a quota of None stands for the whole provider.
        self._refusals: dict[tuple[str, str | None], str] = {}

    @property
    def is_fresh(self) -> bool:
        return self._read_at is not None and time.monotonic() - self._read_at < self._fresh_seconds

    @property
    def offers(self) -> tuple[Offer, ...]:
        def refusal(offer: Offer) -> str | None:
            provider = offer.hardware.provider
            return self._refusals.get((provider, None)) or self._refusals.get((provider, offer.quota))

        return tuple(replace(each, obstacle=refusal(each) or each.obstacle) for each in self._offers)

    def refresh(self) -> None:
        self._offers, self._read_at = self._read(), time.monotonic()

    def rule_out(self, hardware: Hardware, refusal: Refused) -> None:
        """Note how far a refusal reaches. No stock is one offer's, and anything else a quota's or a provider's."""
        if refusal.is_quota:
            for offer in (each for each in self._offers if each.hardware == hardware and each.quota):
                self._refusals[hardware.provider, offer.quota] = f"the quota is used up ({refusal.code})"
        elif not refusal.try_next:
            self._refusals[hardware.provider, None] = str(refusal.__cause__ or refusal).rstrip(".")
