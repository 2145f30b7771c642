"""Which offers to ask for, and in what order."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._core.errors import FleetError, some
from .._core.values import Json
from .._journal.acquire_plan import NoCapacity
from .._journal.ledger import Status
from .cloud import ON_DEMAND, RESERVED, Hardware, Offer, time_text
from .spec import VmSpec
from .world import VmWorld

ADVICE = {
    "not_offered": "Choose from what is offered",
    "sold_out": "List more candidates, set wait_for_stock, or run again later",
    "too_expensive": "Raise max_hourly_cost",
    "price_unknown": "Set hourly_price or gpufleet_prices, since a ceiling needs a price",
    "other_country": "Widen countries",
    "country_unknown": "List the provider in gpu_vm_providers, and state its country in gpu_vm_provider_options",
    "unusable": "Mend what keeps the account from an offer",
}


@dataclass(frozen=True)
class Candidate:
    hardware: Hardware
    hourly_cost: float | None
    # Why it is not worth a request, as a key of ADVICE. None if it is.
    obstacle: str | None
    detail: str = ""

    @property
    def reason(self) -> str:
        if self.obstacle == "too_expensive":
            return f"too expensive at {self.hourly_cost:g} USD an hour"
        return self.detail or (self.obstacle or "refused").replace("_", " ")


def candidates(spec: VmSpec, offers: Sequence[Offer]) -> list[Candidate]:
    """List what could meet the request, the best first, each with what stands in its way."""
    kinds = spec.capacity_types or (RESERVED, ON_DEMAND)
    here = [each for each in offers if spec.location in (None, each.hardware.location) or not each.hardware.location]
    if spec.gpus:
        fitting = (each for each in here if spec.is_about(each.hardware) and each.hardware.capacity_type in kinds)
        ranked = cheapest_first([judged(spec, each) for each in fitting])
        return sorted(ranked, key=lambda each: spec.preference(each.hardware) or 0)
    found = []
    for profile in spec.profiles:
        for kind in kinds:
            sizes = [each for each in here if each.hardware.is_a(profile) and each.hardware.capacity_type == kind]
            is_sized = sizes and sizes[0].hardware.machine_type.lower() == profile.lower()
            count = spec.gpu_count or (sizes[0].hardware.gpu_count if is_sized else 1)
            own = [judged(spec, each) for each in sizes if each.hardware.gpu_count == count]
            is_missed = not own and (kind != RESERVED or spec.capacity_types)
            missing = Candidate(Hardware(profile, count, kind, spec.location), None, "not_offered")
            found += [missing] if is_missed else cheapest_first(own)
    return list(dict.fromkeys(found))


def judged(spec: VmSpec, offer: Offer) -> Candidate:
    hardware, cost = offer.hardware, _or_declared(spec, offer.hourly_cost, offer.hardware)
    if spec.countries and hardware.country not in spec.countries and (hardware.country or offer.available):
        detail = f"it is in the country {hardware.country}" if hardware.country else ""
        return Candidate(hardware, cost, "other_country" if detail else "country_unknown", detail)
    if not offer.available:
        return Candidate(hardware, cost, "sold_out")
    if obstacle := over_ceiling(spec, cost):
        return Candidate(hardware, cost, obstacle)
    if offer.ends_at and spec.lifetime and offer.ends_at < time.time() + spec.lifetime:
        return Candidate(hardware, cost, "unusable", f"it ends at {time_text(offer.ends_at)}, before the VM would")
    return Candidate(hardware, cost, "unusable" if offer.obstacle else None, offer.obstacle)


def cheapest_first(found: Sequence[Candidate]) -> list[Candidate]:
    """Sort by price, with an unknown one last. A reserved slot is paid for already, and so comes first."""
    return sorted(found, key=lambda each: math.inf if each.hourly_cost is None else each.hourly_cost)


def listed_cost(offers: Sequence[Offer], hardware: Hardware) -> float | None:
    """Find the provider's price. Some list a location only while it has stock, and have one price for all."""
    if hardware.capacity_type == RESERVED:
        return 0.0
    anywhere = replace(hardware, location=None)
    alike = [each for each in offers if replace(each.hardware, location=None) == anywhere]
    prices = {each.hourly_cost for each in [each for each in alike if each.hardware == hardware] or alike}
    return prices.pop() if len(prices) == 1 else None


def cost_of(spec: VmSpec, offers: Sequence[Offer], hardware: Hardware) -> float | None:
    return _or_declared(spec, listed_cost(offers, hardware), hardware)


def over_ceiling(spec: VmSpec, cost: float | None) -> str | None:
    if spec.max_hourly_cost is None:
        return None
    return "price_unknown" if cost is None else "too_expensive" if cost > spec.max_hourly_cost else None


def requests(spec: VmSpec, world: VmWorld) -> list[Json]:
    """List the requests to try. Each carries the terms, so that a VM has its lifetime however the run ends."""
    needed = {"hardware_profile": spec.profiles or spec.gpus, "ssh_public_key": spec.public_key}
    needed |= {"location": spec.location} if world.needs_location and not spec.gpus else {}
    if missing := [option for option, value in needed.items() if not value]:
        raise FleetError(f"Cannot create {spec.target} without {' and '.join(missing)}. Set that, or give an id.")
    considered = candidates(spec, world.offers)
    # The VM of an unanswered request may be the very one that took the last of the stock.
    wanted = [replace(each.hardware, location=None) for each in _within_bounds(spec, considered)]
    unanswered = [each.request for each in world.ledger.recorded if each.status is Status.SENT and each.request]
    asked = [(request, Hardware.of_request(request)) for request in unanswered]
    again = [
        request for request, each in asked if replace(each, location=None) in wanted and not spec.differences(each)
    ]
    fresh = [request_for(spec, world, each.hardware) for each in considered if not each.obstacle]
    return again + [request for request in fresh if request not in again]


def request_for(spec: VmSpec, world: VmWorld, hardware: Hardware) -> Json:
    account = {"account": world.accounts[hardware.provider]} if hardware.provider else {}
    return hardware.fields() | account | {"lifetime": spec.lifetime or None, "protected": bool(spec.protected)}


def awaitable(spec: VmSpec, world: VmWorld) -> list[Candidate]:
    """List what would do, once it is in stock."""
    return [
        each for each in _within_bounds(spec, candidates(spec, world.offers)) if each.obstacle in (None, "sold_out")
    ]


def nothing_to_ask_for(spec: VmSpec, world: VmWorld) -> NoCapacity:
    considered, offers = candidates(spec, world.offers), [each.hardware for each in world.offers]
    refusals = {Hardware.of_request(each.request): each.error for each in world.ledger.recorded if each.request}
    outcomes = [
        f"{each.hardware}: {each.reason if each.obstacle else refusals.get(each.hardware) or 'it failed'}"
        for each in considered
    ]
    outcomes = outcomes or [f"{' or '.join(map(str, spec.gpus))}: not offered"]
    outcomes += [f"{provider} was left out: {why.rstrip('.')}" for provider, why in world.unanswered.items()]
    advice = dict(ADVICE)
    if spec.gpus:
        models = {each.gpu.model for each in spec.gpus}
        known = [(each.gpu, each.gpu_count) for each in offers if each.gpu]
        similar = sorted({f"{count} x {gpu}" for gpu, count in known if gpu.model in models})
        others = {gpu.model for gpu, _count in known}
    else:
        similar, others = (
            [str(each) for each in offers if spec.is_about(each)],
            {each.hardware_profile for each in offers},
        )
    advice["not_offered"] += f": {'; '.join(similar[:20]) or some(sorted(others), 40) or 'nothing'}"
    steps = dict.fromkeys([advice[each.obstacle or "sold_out"] for each in considered] or [advice["not_offered"]])
    return NoCapacity(f"No VM can be had for {spec.name}. {'; '.join(outcomes)}. {'. '.join(steps)}.")


def _within_bounds(spec: VmSpec, considered: Sequence[Candidate]) -> list[Candidate]:
    near = (each for each in considered if each.obstacle not in ("other_country", "country_unknown"))
    return [each for each in near if not over_ceiling(spec, each.hourly_cost)]


def _or_declared(spec: VmSpec, listed: float | None, hardware: Hardware) -> float | None:
    known = (listed, spec.hourly_price, spec.prices.get(hardware.machine_type))
    return next((each for each in known if each is not None), None)
