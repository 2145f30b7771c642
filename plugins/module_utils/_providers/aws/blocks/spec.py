"""A Capacity Block as the user declared it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ...._core.errors import FleetError
from ...._core.module import MOVE_OPTIONS, OWNER_OPTIONS, REPLACE_OPTION, TIMEOUT_OPTION, WAIT_OPTION
from ...._core.options import HOURS, LABELS, SECONDS
from ...._core.values import Json, distinct, format_time, named, parse_time
from ..ec2 import BlockOffering
from ..reservations.spec import ReservationSpec, mark_from

DAY_HOURS, WEEK_HOURS = 24, 168
LONGEST_IN_DAYS_HOURS, LONGEST_HOURS = 14 * DAY_HOURS, 182 * DAY_HOURS

SEARCH_OPTIONS: Json = {
    "instance_type": {"type": "str", "required": True},
    "instance_count": {"type": "int", "default": 1},
    "duration_hours": {"type": "int", "required": True, **HOURS},
    "availability_zones": {"type": "list", "elements": "str"},
    "earliest_start": {"type": "str"},
    "latest_end": {"type": "str"},
}
BLOCK_OPTIONS: Json = {
    **OWNER_OPTIONS,
    **MOVE_OPTIONS,
    **WAIT_OPTION,
    **TIMEOUT_OPTION,
    **REPLACE_OPTION,
    **SEARCH_OPTIONS,
    "name": {"type": "str", "required": True},
    "cluster": {"type": "str"},
    "max_upfront_fee": {"type": "float", "required": True},
    "extend_to": {"type": "str"},
    "tags": {"type": "dict", **LABELS},
    "settle_timeout": {"type": "float", "default": 30, **SECONDS},
    "not_bought": {"type": "str"},
}


@dataclass(frozen=True)
class Search:
    instance_type: str
    instance_count: int
    hours: int
    zones: tuple[str, ...]
    earliest_start: str | None
    latest_end: str | None

    @classmethod
    def from_options(cls, options: Json) -> Search:
        hours, count = options["duration_hours"], options["instance_count"]
        if not 0 < hours <= LONGEST_HOURS or hours != sold_hours(hours):
            raise FleetError(f"duration_hours is {hours}. EC2 sells whole days up to 14, then whole weeks up to 26.")
        if not 1 <= count <= 64:
            raise FleetError(f"instance_count is {count}, but a block has 1 to 64 instances.")
        instance_type, zones = named(options["instance_type"], "instance_type"), distinct(options["availability_zones"])
        return cls(instance_type, count, hours, zones, _date(options, "earliest_start"), _date(options, "latest_end"))

    def fitting(self, found: Iterable[BlockOffering]) -> tuple[BlockOffering, ...]:
        """List the offerings that fit: the earliest first, and of those the cheapest."""
        # Every block ends at 11:30 UTC, so for a start today EC2 also offers one that falls short, and costs less.
        whole = (each for each in found if each.hours >= self.hours)
        usable = (each for each in whole if not self.zones or each.availability_zone in self.zones)
        return tuple(sorted(usable, key=lambda each: (each.start_date, each.upfront_fee)))


@dataclass(frozen=True)
class BlockSpec:
    reservation: ReservationSpec
    search: Search
    max_upfront_fee: float
    extend_to: str | None
    allow_replace: bool
    # The token of an uncertain purchase that a person has found not to exist.
    not_bought: str | None

    @classmethod
    def from_options(cls, options: Json) -> BlockSpec:
        if not options["max_upfront_fee"] > 0:
            raise FleetError("max_upfront_fee must be the most that one purchase may cost, in USD.")
        return cls(
            ReservationSpec.from_options(mark_from(options), {key: options[key] for key in ("tags", "settle_timeout")}),
            Search.from_options(options),
            options["max_upfront_fee"],
            _date(options, "extend_to"),
            options["allow_replace"],
            (options["not_bought"] or "").strip() or None,
        )

    @property
    def target(self) -> str:
        return f"Capacity Block {self.reservation.mark.name}"


def sold_hours(hours: float) -> int:
    """Return the shortest duration on sale that covers these hours."""
    unit = DAY_HOURS if hours <= LONGEST_IN_DAYS_HOURS else WEEK_HOURS
    return int(-(-hours // unit) * unit)


def _date(options: Json, name: str) -> str | None:
    return format_time(parse_time(options[name], name)) if options[name] else None
