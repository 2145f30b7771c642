"""Which offers to ask for, and in what order. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._core.errors import FleetError, some
from .._core.values import Json
from .._journal.acquire_plan import NoCapacity
from .._journal.ledger import Status
from .cloud import ON_DEMAND, Hardware, Offer
from .spec import VmSpec
from .world import VmWorld

ADVICE = {
    "not_offered": "Choose from what is offered",
    "sold_out": "List more candidates, or run again later",
    "too_expensive": "Raise max_hourly_cost",
    "price_unknown": "Set hourly_price, since a ceiling needs a price",
}


@dataclass(frozen=True)
class Candidate:
    hardware: Hardware
    hourly_cost: float | None
    # Why it is not worth a request, as a key of ADVICE. None if it is.
    obstacle: str | None


def candidates(spec: VmSpec, offers: Sequence[Offer]) -> list[Candidate]:
    found = []
    for profile in spec.profiles:
        for kind in spec.capacity_types or (ON_DEMAND,):
            place = (kind, spec.location)
            sizes = [o for o in offers if o.hardware.is_a(profile) and _place(o.hardware) == place]
            count = spec.gpu_count or (sizes[0].hardware.gpu_count if sizes and "." in profile else 1)
            offer = next((each for each in sizes if each.hardware.gpu_count == count), None)
            if offer is None:
                found.append(Candidate(Hardware(profile, count, *place), None, "not_offered"))
                continue
            cost = cost_of(spec, offers, offer.hardware)
            found.append(Candidate(offer.hardware, cost, over_ceiling(spec, cost) if offer.available else "sold_out"))
    return list(dict.fromkeys(found))


def cost_of(spec: VmSpec, offers: Sequence[Offer], hardware: Hardware) -> float | None:
    return next((each.hourly_cost for each in offers if each.hardware == hardware), None) or spec.hourly_price


def over_ceiling(spec: VmSpec, cost: float | None) -> str | None:
    if spec.max_hourly_cost is None:
        return None
    return "price_unknown" if cost is None else "too_expensive" if cost > spec.max_hourly_cost else None


def requests(spec: VmSpec, world: VmWorld) -> list[Json]:
    """List the requests to try. Each carries the terms, so that a VM has its lifetime however the run ends."""
    needed = {"hardware_profile": spec.profiles, "ssh_public_key": spec.public_key}
    needed |= {"location": spec.location} if world.needs_location else {}
    if missing := [option for option, value in needed.items() if not value]:
        raise FleetError(f"Cannot create {spec.target} without {' and '.join(missing)}. Set that, or give an id.")
    considered = candidates(spec, world.offers)
    # The VM of an unanswered request may be the very one that took the last of the stock.
    wanted = [each.hardware for each in considered if not over_ceiling(spec, each.hourly_cost)]
    unanswered = [each.request for each in world.ledger.recorded if each.status is Status.SENT and each.request]
    again = [request for request in unanswered if hardware_of(request) in wanted]
    terms = {"lifetime": spec.lifetime or None, "protected": bool(spec.protected)}
    fresh = [vars(each.hardware) | terms for each in considered if not each.obstacle]
    return again + [request for request in fresh if request not in again]


def nothing_to_ask_for(spec: VmSpec, offers: Sequence[Offer]) -> NoCapacity:
    considered = candidates(spec, offers)
    outcomes = "; ".join(f"{each.hardware}: {_in_words(each)}" for each in considered)
    advice = dict(ADVICE)
    similar = [str(each.hardware) for each in offers if any(map(each.hardware.is_a, spec.profiles))]
    advice["not_offered"] += (
        f": {'; '.join(similar) or some(sorted({o.hardware.hardware_profile for o in offers}), 40)}"
    )
    steps = dict.fromkeys(advice[each.obstacle] for each in considered if each.obstacle)
    return NoCapacity(f"No VM can be had for {spec.name}. {outcomes}. {'. '.join(steps)}.")


def hardware_of(request: Json) -> Hardware:
    return Hardware(**{key: request[key] for key in vars(Hardware()) if key in request})


def _place(hardware: Hardware) -> tuple[str, str | None]:
    return hardware.capacity_type, hardware.location


def _in_words(candidate: Candidate) -> str:
    words = (candidate.obstacle or "refused").replace("_", " ")
    return f"{words} at {candidate.hourly_cost:g} USD an hour" if candidate.obstacle == "too_expensive" else words
