"""Looks for Capacity Blocks on sale, within EC2's limits on that search."""

from __future__ import annotations

from datetime import timedelta

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, ServiceError, some
from ...._core.values import format_time, parse_time
from ..ec2 import BlockOffering, Ec2
from .spec import Search

# EC2 answers with only the earliest offerings, whatever their zones.
MOST_OFFERINGS = 6
# It also allows few searches, and gives them back slowly.
MOST_SEARCHES, LIMIT_CODE, LIMIT_TRIES, LIMIT_PAUSE_SECONDS = 3, "CapacityBlockDescribeLimitExceeded", 3, 5


def find_offerings(search: Search, ec2: Ec2, deadline: Deadline) -> tuple[BlockOffering, ...]:
    """List the offerings that fit. If a full answer has none, look on from its last date."""
    start = search.earliest_start
    for _search in range(MOST_SEARCHES):
        found = _ask(search, start, ec2, deadline)
        if (fitting := search.fitting(found)) or len(found) < MOST_OFFERINGS:
            return fitting
        last = max(each.start_date for each in found)
        # Other zones may have offerings of the last date, unless this search has begun there already.
        start = last if last != start else format_time(parse_time(last, "a block's start") + timedelta(days=1))
    raise FleetError(
        f"EC2's earliest blocks of {search.instance_type} are all outside {some(search.zones)}, up to {start}. "
        "Nothing was bought. Set earliest_start to that date to look further, or allow other zones."
    )


def _ask(search: Search, start: str | None, ec2: Ec2, deadline: Deadline) -> list[BlockOffering]:
    for attempt in range(LIMIT_TRIES):
        if attempt:
            deadline.pause("EC2 to allow another search for Capacity Blocks", LIMIT_PAUSE_SECONDS)
        try:
            return ec2.block_offerings(
                search.instance_type, search.instance_count, search.hours, start, search.latest_end
            )
        except ServiceError as error:
            if error.code != LIMIT_CODE:
                raise
    raise FleetError(
        f"EC2 refuses to search for Capacity Blocks ({LIMIT_CODE}). Either this account has searched too often, so run "
        "again in some minutes, or its quota of blocks for this instance type is zero, so ask for more."
    )
