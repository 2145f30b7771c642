"""The rules for buying and extending a Capacity Block, which nothing can undo. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta

from ...._core.errors import FleetError
from ...._core.marks import TAG_PREFIX, Mark
from ...._core.steps import BILLABLE, Plan, Step, Wait
from ...._core.values import Json, parse_time
from ...._journal.acquire_plan import Create, NoCapacity, Record, plan_holding, priced
from ...._journal.ledger import Ledger, Status, with_status
from ..ec2 import BlockOffering, Extension, Reservation
from ..reservations.plan import Retag
from .spec import LONGEST_HOURS, BlockSpec, sold_hours

# EC2 sells an extension only this long before the block's end.
EXTENDABLE_FROM, EXTENDABLE_UNTIL = timedelta(days=56), timedelta(hours=1)
# A payment usually takes seconds, and may take 12 hours.
PAYMENT_SECONDS = 120


@dataclass(frozen=True)
class Extend:
    """A purchase of an extension. The journal holds it from before the request until EC2's history shows it."""

    block_id: str
    offering_id: str
    token: str = ""
    sent_at: float = 0


@dataclass(frozen=True)
class BlockWorld:
    ledger: Ledger
    blocks: Mapping[str, Reservation]
    # Blocks on sale if none is held, and otherwise extensions. Looked up only when a purchase is due.
    offerings: tuple[BlockOffering, ...] = ()
    extensions: tuple[Extension, ...] = ()
    last_extend: Extend | None = None
    extended_in_this_run: bool = False

    @property
    def held(self) -> Reservation | None:
        return self.blocks.get(self.ledger.held_id() or "")

    @property
    def ended(self) -> bool:
        return not self.ledger.held_id() and any(each.status is Status.LOST for each in self.ledger.attempts())


def plan_block(spec: BlockSpec, world: BlockWorld) -> Plan:
    ledger = world.ledger
    for attempt in ledger.attempts():
        if attempt.status is Status.SENT and attempt.account == ledger.account:
            settled = Record(with_status(ledger.attempts(), Status.SENT, Status.ABANDONED))
            cleared = Step("clear", f"purchase {attempt.token}", "not_bought says that it never happened", settled)
            afterwards = replace(world, ledger=replace(ledger, recorded=settled.attempts))
            return _uncertain(spec, ledger, attempt.token, attempt.sent_at) or [cleared, *plan_block(spec, afterwards)]
    if world.ended and not spec.allow_replace:
        return []
    if ledger.held_id():
        plan = plan_holding(ledger, spec.target, (), _describe)
        if _is_payment_slow(world):
            return [stage for stage in plan if not isinstance(stage, Wait)]
        return plan + (_remark(spec, world.held) + _extend(spec, world, world.held) if world.held else [])

    offering = _affordable(spec, world.offerings, "block")
    try:
        plan = plan_holding(ledger, spec.target, [asdict(offering)], _describe)
    except NoCapacity:
        raise FleetError(
            f"EC2 did not sell {spec.target}: the offering has gone, or the payment failed. Nothing was charged. "
            "Check the account's payment method, then run again."
        ) from None
    if spec.extend_to and spec.extend_to > offering.end_date and _is_extendable(offering.end_date, ledger.now):
        most = spec.max_upfront_fee
        reason = f"to {spec.extend_to}, for up to {most:.2f} USD up front, which cannot be undone"
        plan.append(Step("extend", spec.target, reason, impact=(BILLABLE,), deferred=True, upfront_cost=most))
    return [
        _as_purchase(stage) if isinstance(stage, Step) and isinstance(stage.change, Create) else stage for stage in plan
    ]


def block_warnings(spec: BlockSpec, world: BlockWorld) -> list[str]:
    block, now = world.held, world.ledger.now
    if _is_payment_slow(world):
        return [f"The payment for {spec.target} is pending, which can take 12 hours. A later run shows its outcome."]
    if block and block.end_date and (spec.extend_to or "") > block.end_date and not _is_extendable(block.end_date, now):
        return [f"{spec.target} is not extended: EC2 sells that only from 56 days to 1 hour before {block.end_date}."]
    if block and _is_extension_slow(world, block):
        return [f"The payment for extending {spec.target} is pending, which can take 12 hours."]
    return []


def _is_payment_slow(world: BlockWorld) -> bool:
    block = world.held
    return bool(
        block
        and block.state == "payment-pending"
        and world.ledger.now > block.create_date.timestamp() + PAYMENT_SECONDS
    )


def _is_extension_slow(world: BlockWorld, block: Reservation) -> bool:
    sent_at = world.last_extend.sent_at if world.last_extend else 0
    return extension_is_open(world, block) and world.ledger.now > sent_at + PAYMENT_SECONDS


def _is_extendable(end_date: str, now: float) -> bool:
    left = timedelta(seconds=parse_time(end_date, "the block's end").timestamp() - now)
    return EXTENDABLE_UNTIL <= left <= EXTENDABLE_FROM


def missing_hours(spec: BlockSpec, block: Reservation, now: float) -> int:
    """Return how many hours an extension needs to reach the declared date, if one can be bought now."""
    if not (spec.extend_to and block.end_date and block.state in ("active", "scheduled")):
        return 0
    if not _is_extendable(block.end_date, now):
        return 0
    gap = parse_time(spec.extend_to, "extend_to") - parse_time(block.end_date, "the block's end")
    return min(LONGEST_HOURS, sold_hours(max(0.0, gap.total_seconds() / 3600)))


def extension_is_open(world: BlockWorld, block: Reservation) -> bool:
    """Return whether an extension is bought and has not moved the block's end yet. EC2 then offers no other."""
    return any(each.status != "payment-failed" and each.end_date > (block.end_date or "") for each in world.extensions)


def _remark(spec: BlockSpec, block: Reservation) -> Plan:
    """Give a block that has moved its new mark, by which its pool and a run without the journal find it."""
    mark, old = spec.reservation.mark, Mark.read(block.tags, TAG_PREFIX)
    if old is None or old == mark:
        return []
    before, after = old.fields(TAG_PREFIX), mark.fields(TAG_PREFIX)
    reason = f"it is marked as {old.name} of the fleet {old.fleet}"
    change = Retag(block.id, after, ())
    return [Step("rename", spec.target, reason, change, before=before, after=after, resource_id=block.id)]


def _extend(spec: BlockSpec, world: BlockWorld, block: Reservation) -> Plan:
    if not missing_hours(spec, block, world.ledger.now) or _is_extension_slow(world, block):
        return []
    if extension_is_open(world, block):
        return [Wait(f"the payment for the extension of {spec.target}")]
    last = world.last_extend
    if last and last.block_id == block.id:
        statuses = [each.status for each in world.extensions if each.offering_id == last.offering_id]
        if not statuses and (plan := _uncertain(spec, world.ledger, last.token, last.sent_at)):
            return plan
        if world.extended_in_this_run:
            raise FleetError(f"The payment for extending {spec.target} failed. Check the account's payment method.")
    offering = _affordable(spec, world.offerings, "extension")
    reason = f"to {offering.end_date}, for {offering.upfront_fee:.2f} USD up front, which cannot be undone"
    before, after = {"end_date": block.end_date}, {"end_date": offering.end_date}
    change, fee = Extend(block.id, offering.id), offering.upfront_fee
    return [Step("extend", spec.target, reason, change, (BILLABLE,), before=before, after=after, upfront_cost=fee)]


def _uncertain(spec: BlockSpec, ledger: Ledger, token: str, sent_at: float) -> Plan:
    """Wait for a purchase that got no clear answer, then fail. Plan nothing once a person has set not_bought."""
    if ledger.settling(sent_at):
        return [Wait(f"a sign of the purchase for {spec.target}: its request got no answer"), _look(spec)]
    if spec.not_bought != token:
        raise FleetError(
            f"A purchase for {spec.target} got no clear answer, and may have been charged. It will not be sent again. "
            f"Look for it in the EC2 console. If it is not there, run once with not_bought: {token}."
        )
    return []


def _look(spec: BlockSpec) -> Step:
    """Build a no-op step that keeps a run with `wait: false` from ending before the outcome is known."""
    return Step("settle", spec.target, "a purchase is uncertain", quiet=True)


def _affordable(spec: BlockSpec, offerings: Sequence[BlockOffering], what: str) -> BlockOffering:
    priced = [each for each in offerings if each.currency == "USD"]
    if not priced:
        raise FleetError(
            f"EC2 offers no {what} for {spec.target} in USD. Try other dates, zones or a shorter time: "
            "ec2_capacity_block_info lists the blocks on offer."
        )
    if chosen := next((each for each in priced if each.upfront_fee <= spec.max_upfront_fee), None):
        return chosen
    raise FleetError(
        f"The cheapest {what} for {spec.target} costs {min(each.upfront_fee for each in priced):.2f} USD, and "
        f"max_upfront_fee is {spec.max_upfront_fee:.2f}. Nothing was bought. Raise it, or ask for less."
    )


def _describe(offering: Json) -> str:
    return (
        f"{offering['instance_count']} x {offering['instance_type']} in {offering['availability_zone']} from "
        f"{offering['start_date']} to {offering['end_date']}, for {offering['upfront_fee']:.2f} USD up front, "
        "which cannot be undone"
    )


def _as_purchase(step: Step) -> Step:
    offering = BlockOffering(**step.after)
    hourly = offering.upfront_fee / offering.hours
    return priced(replace(step, action="buy"), lambda _offering: round(hourly, 4))
