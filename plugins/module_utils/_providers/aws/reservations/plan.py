"""The rules for one EC2 capacity reservation. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta, timezone

from ...._core.errors import FleetError, some
from ...._core.marks import TAG_PREFIX, Mark
from ...._core.steps import BILLABLE, DESTRUCTIVE, Consent, Plan, Step, Wait, steps_in
from ...._core.values import Json, counted, format_time, parse_time
from ...._journal.acquire_plan import Create, NoCapacity, plan_holding, plan_release, priced, release_step
from ...._journal.ledger import Ledger, Observation
from ..ec2 import Reservation
from .spec import ReservationSpec, is_reserved_tag

# EC2 takes a block's instances back 30 minutes before its end, and Karpenter drains them 10 minutes before that.
BLOCK_DRAIN_LEAD = timedelta(minutes=40)


@dataclass(frozen=True)
class Candidate:
    instance_type: str
    availability_zone: str
    offered: bool
    hourly_price: float | None = None
    # How many vCPUs the quota lacks for it.
    quota_shortfall: int = 0


@dataclass(frozen=True)
class ReservationWorld:
    ledger: Ledger
    reservations: Mapping[str, Reservation]
    # In order of preference. Looked up only while nothing is held.
    candidates: tuple[Candidate, ...] = ()
    # The instances on what is to go, as far as EC2 names them.
    occupants: tuple[str, ...] = ()
    # The reservation that the user named by its id.
    named: Reservation | None = None
    # The price of one instance of the held reservation. Looked up only when that is to grow.
    hourly_price: float | None = None
    # The declared block has no capacity now, so whatever else is held stays as it is.
    standing_by: bool = False

    @property
    def held(self) -> Reservation | None:
        return self.borrowed or self.reservations.get(self.ledger.held_id() or "")

    @property
    def borrowed(self) -> Reservation | None:
        """Return the named reservation if it is a block or another account's: ours to use, not change or cancel."""
        named = self.named
        return named if named and (named.is_block or named.owner_id != self.ledger.account) else None

    @property
    def outdated(self) -> list[Observation]:
        return [seen for seen in self.ledger.billing() if seen.id in self.ledger.outdated]

    @property
    def held_id(self) -> str | None:
        return self.borrowed.id if self.borrowed else self.ledger.held_id()


@dataclass(frozen=True)
class Modify:
    id: str
    settings: Json


@dataclass(frozen=True)
class Retag:
    id: str
    add: dict[str, str]
    remove: tuple[str, ...]


@dataclass(frozen=True)
class NextRound:
    last_try: float


def plan_present(spec: ReservationSpec, world: ReservationWorld) -> Plan:
    plan = plan_purchase(spec, world)
    return plan + plan_outdated(spec, world, plan)


def plan_purchase(spec: ReservationSpec, world: ReservationWorld, leaving: int = 0) -> Plan:
    """Plan the steps to hold what is declared. `leaving` is how many of its instances the caller ends first."""
    if world.standing_by:
        return []
    if spec.id:
        _require_adoptable(spec, world)
    if world.borrowed:
        return []
    requests = [] if world.ledger.held_id() else requests_for(spec, world)
    try:
        plan = plan_holding(world.ledger, spec.target, requests, describe_request)
    except NoCapacity as shortage:
        return _without_capacity(spec, world.ledger, shortage)
    held = world.held
    if held and held.state == "active":
        plan += _modify(spec, world, held, leaving) + _retag(spec, held)
    return [_priced(stage, world) if isinstance(stage, Step) else stage for stage in plan]


def plan_outdated(
    spec: ReservationSpec, world: ReservationWorld, purchase: Plan, leaving: Collection[str] | None = None
) -> Plan:
    """Plan the release of replaced reservations. They go last, and not at all if no new one can be had."""
    if not (world.held_id or buys(purchase)):
        return []
    plan: Plan = []
    for seen in world.outdated:
        old = shape_of(world.reservations[seen.id])
        reason = f"{describe_request(old)} is no longer a candidate"
        consent = Consent("allow_replace", f"EC2 cannot change the type or zone of {seen.id}, so this replaces it.")
        plan += _vacancy(spec, world, seen, leaving)
        plan.append(replace(release_step(spec.target, seen, reason), before=old, consents=(consent,)))
    return plan


def plan_absent(spec: ReservationSpec, world: ReservationWorld, leaving: Collection[str] | None = None) -> Plan:
    """Plan the release. `leaving` is the instances that the caller ends first; without it any occupant is refused."""
    plan = [stage for seen in world.ledger.billing() for stage in _vacancy(spec, world, seen, leaving)]
    return plan + plan_release(world.ledger, spec.target, lambda seen: shape_of(world.reservations[seen.id]))


def buys(plan: Plan) -> bool:
    return any(isinstance(step.change, Create) for step in steps_in(plan))


def passed_over(spec: ReservationSpec, candidate: Candidate) -> str | None:
    """Return why a candidate is skipped without asking EC2, or None if it is not."""
    if not candidate.offered:
        return "not_offered"
    if candidate.quota_shortfall:
        return "quota"
    return None if _affordable(spec, candidate.hourly_price, spec.count) else "too_expensive"


def describe(reservation: Reservation) -> Json:
    """Describe a reservation as modules return it."""
    end = reservation.end_date if reservation.is_block else None
    drain = end and format_time(parse_time(end, "a block's end") - BLOCK_DRAIN_LEAD)
    return {**asdict(reservation), "create_date": format_time(reservation.create_date), "drain_date": drain}


def shape_of(reservation: Reservation) -> Json:
    fields = ("instance_type", "availability_zone", "instance_count", "instance_match_criteria", "end_date")
    return {field: getattr(reservation, field) for field in fields}


def requests_for(spec: ReservationSpec, world: ReservationWorld) -> list[Json]:
    if not spec.instance_types and not world.candidates:
        raise FleetError(f"There is no {spec.target} yet. Give instance_types to create it.")
    _require_future(spec, world.ledger.now)
    requests = [
        spec.defaults
        | spec.settings
        | {"instance_type": each.instance_type, "availability_zone": each.availability_zone}
        for each in world.candidates
        if not passed_over(spec, each)
    ]
    if requests:
        return requests
    offered = {each.instance_type: each for each in world.candidates if each.offered}
    if not offered:
        types = spec.instance_types or dict.fromkeys(each.instance_type for each in world.candidates)
        zones = some(dict.fromkeys(each.availability_zone for each in world.candidates)) or "this Region"
        raise FleetError(
            f"EC2 does not offer {some(types)} in {zones}. "
            "Check the spelling and the Region, or list other types or zones."
        )
    reasons = (
        f"{name} needs {each.quota_shortfall} more vCPUs of On-Demand quota: raise it in Service Quotas."
        if each.quota_shortfall
        else _too_dear(spec, name, each.hourly_price, spec.count)
        for name, each in offered.items()
    )
    raise FleetError(f"No candidate is left for {spec.target}. {' '.join(reasons)}")


def describe_request(request: Json) -> str:
    return f"{request['instance_count']} x {request['instance_type']} in {request['availability_zone']}"


def _affordable(spec: ReservationSpec, price: float | None, count: int) -> bool:
    return spec.max_hourly_cost is None or (price is not None and price * count <= spec.max_hourly_cost)


def _too_dear(spec: ReservationSpec, instance_type: str, price: float | None, count: int) -> str:
    if price is None:
        return (
            f"The price of {instance_type} is unknown, so max_hourly_cost cannot be kept: "
            "allow pricing:GetProducts, or state hourly_price."
        )
    cost = f"{count} x {instance_type} costs {price * count:.2f} USD an hour"
    return f"{cost}, and max_hourly_cost is {spec.max_hourly_cost:g}."


def _priced(step: Step, world: ReservationWorld) -> Step:
    def cost_of(request: Json) -> float | None:
        prices = (each.hourly_price for each in world.candidates if each.instance_type == request["instance_type"])
        price = next(filter(None, prices), None)
        return price and round(price * request["instance_count"], 4)

    return priced(step, cost_of) if isinstance(step.change, Create) else step


def _without_capacity(spec: ReservationSpec, ledger: Ledger, shortage: NoCapacity) -> Plan:
    if spec.when_no_capacity == "fail":
        raise shortage
    if spec.when_no_capacity == "continue":
        return []
    last_try = max(attempt.sent_at for attempt in ledger.recorded if attempt.token in ledger.tried)
    again = Step("try again", spec.target, "no candidate had capacity", NextRound(last_try), quiet=True)
    pause = Wait(f"capacity for {spec.target}, asking every {spec.retry_interval} s")
    return [pause, again] if ledger.now < last_try + spec.retry_interval else [again]


def _vacancy(
    spec: ReservationSpec, world: ReservationWorld, seen: Observation, leaving: Collection[str] | None
) -> Plan:
    if not seen.in_use:
        return []
    staying = [instance for instance in world.occupants if instance not in (leaving or ())]
    if staying or leaving is None:
        names = f": {some(staying)}" if staying else ""
        raise FleetError(
            f"Refusing to cancel {spec.target} ({seen.id}), which has "
            f"{counted(world.reservations[seen.id].used, 'instance')} on it{names}. Stop or move them, then run again."
        )
    return [Wait(f"the instances on {spec.target} ({seen.id}) to end")]


def _require_adoptable(spec: ReservationSpec, world: ReservationWorld) -> None:
    named = world.named
    if named is None:
        raise FleetError(f"This account sees no reservation {spec.id} in this Region. Check the id, and its sharing.")
    if not named.is_block and named.state not in ("active", "pending"):
        raise FleetError(f"{spec.id} is {named.state}. Give another id, or instance_types to reserve anew.")
    owner = Mark.read(named.tags, TAG_PREFIX)
    if owner and owner not in spec.mark.spellings and not world.borrowed:
        raise FleetError(f"{spec.id} belongs to {owner.name} of the fleet {owner.fleet}. Give another id.")


def _require_future(spec: ReservationSpec, now: float) -> None:
    end = spec.settings.get("end_date")
    if end and end <= format_time(datetime.fromtimestamp(now, timezone.utc)):
        raise FleetError(f"The end_date of {spec.target}, {end}, has passed. Give a later one, or state: absent.")


def _modify(spec: ReservationSpec, world: ReservationWorld, held: Reservation, leaving: int) -> Plan:
    before = shape_of(held)
    changes = {key: value for key, value in spec.settings.items() if before[key] != value}
    if not changes:
        return []
    count = changes.get("instance_count", held.instance_count)
    if count < held.used - leaving:
        raise FleetError(
            f"Refusing to shrink {spec.target} ({held.id}) to {count}: it has {counted(held.used, 'instance')} on it. "
            "Stop some of them first."
        )
    if held.used and "instance_match_criteria" in changes:
        raise FleetError(
            f"EC2 changes instance_match_criteria only on an empty reservation, and {spec.target} ({held.id}) has "
            f"{counted(held.used, 'instance')} on it. Stop them first, or keep '{held.instance_match_criteria}'."
        )
    if "end_date" in changes:
        _require_future(spec, world.ledger.now)
    price, added = world.hourly_price, count - held.instance_count
    if added > 0 and not _affordable(spec, price, count):
        raise FleetError(f"Refusing to grow {spec.target}. {_too_dear(spec, held.instance_type, price, count)}")

    # Dates in this format sort as text, and no end sorts last.
    old_end, new_end = held.end_date or "never", changes.get("end_date", held.end_date) or "never"
    grows = count > held.instance_count or new_end > old_end
    shrinks = count < held.instance_count or new_end < old_end
    return [
        *([Wait(f"instances to leave {spec.target}")] if count < held.used else []),
        Step(
            "update",
            spec.target,
            ", ".join(f"{key} {before[key] or 'never'} -> {value or 'never'}" for key, value in changes.items()),
            Modify(held.id, changes),
            impact=(BILLABLE,) * grows + (DESTRUCTIVE,) * shrinks,
            hourly_cost=round(price * added, 4) if price and added > 0 else None,
            before=before,
            after=before | changes,
        ),
    ]


def _retag(spec: ReservationSpec, held: Reservation) -> Plan:
    current = {key: value for key, value in held.tags.items() if not is_reserved_tag(key)}
    wanted = current if spec.tags is None else spec.user_tags if spec.purge_tags else current | spec.tags
    # The mark is repaired too, because it is all that a run without the journal has to go by.
    add = {key: value for key, value in (wanted | spec.mark.fields(TAG_PREFIX)).items() if held.tags.get(key) != value}
    remove = tuple(sorted(current.keys() - wanted.keys()))
    if not add and not remove:
        return []
    reason = f"these differ: {some([*add, *remove])}"
    change = Retag(held.id, add, remove)
    if spec.id and Mark.read(held.tags, TAG_PREFIX) is None:
        return [Step("adopt", spec.target, "it gets our mark, so a removal cancels it", change, resource_id=held.id)]
    return [Step("update", f"tags of {spec.target}", reason, change, before=current, after=wanted)]
