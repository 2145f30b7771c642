"""Parses dates and durations, in the usual ways to write them. Pure."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

LONGEST_LIFETIME = 3650 * 86400  # in seconds, of a VM or a plan
MONTHS = "january february march april may june july august september october november december"
# 01/02/2027 is not accepted, since it is January to some and February to others.
_DAYS = (
    r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?:[a-z]{3,9},? )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ -](?P<month>[a-z]{3,9})\.?,?[ -](?P<year>\d{4})",
    r"(?:[a-z]{3,9},? )?(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_CLOCK = (
    r"(?:t|,? )(?P<hour>\d\d|\d(?=:))(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?)?(?: ?(?P<half>[ap])m)?"
)
# UTC is the only zone accepted by name: IST and CST each mean three places.
_ZONE = r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>[0-5]\d))?)"

_UNITS = (
    ("w|wks?|weeks?", 604800),
    ("d|days?", 86400),
    ("h|hrs?|hours?", 3600),
    ("m|mins?|minutes?", 60),
    ("s|secs?|seconds?", 1),
)
_AMOUNT = r"(\d{1,15}(?:\.\d{1,15})?)"
_DURATIONS = (
    "".join(f"(?:{_AMOUNT} ?(?:{names}) ?)?" for names, _seconds in _UNITS),
    # ISO 8601, in which an M before the T means months.
    f"p(?:{_AMOUNT}w)?(?:{_AMOUNT}d)?(?:t(?:{_AMOUNT}h)?(?:{_AMOUNT}m)?(?:{_AMOUNT}s)?)?",
    # 1:30 is not accepted, since it may be hours or minutes.
    r"()()(\d{1,9}):([0-5]\d):([0-5]\d)",
)


def moment_in(value: object) -> datetime | None:
    """Parse a time to the second, in UTC, or return None. No offset means UTC, so that all controllers agree."""
    text = _plain(value)
    found = next(filter(None, (re.fullmatch(f"{day}(?:{_CLOCK}(?:{_ZONE})?)?", text, re.ASCII) for day in _DAYS)), None)
    if not found:
        return None
    part = found.groupdict("0")
    hour = int(part["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    offset = timedelta(hours=int(part["hours"]), minutes=int(part["minutes"]))
    try:
        day = int(part["year"]), _month(part["month"]), int(part["day"])
        zone = timezone(-offset if found["sign"] == "-" else offset)
        return datetime(*day, hour, int(part["minute"]), int(part["second"]), tzinfo=zone).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def seconds_in(value: object) -> float | None:
    """Parse a duration with units into seconds, or return None. The caller decides what a bare number counts."""
    # Refuse 3M, which many read as three months.
    if re.fullmatch(rf"\s*{_AMOUNT}\s*M\s*", str(value)):
        return None
    for form in _DURATIONS:
        found = re.fullmatch(form, _plain(value), re.ASCII)
        if found and any(found.groups()):
            total = sum(float(amount or 0) * seconds for amount, (_names, seconds) in zip(found.groups(), _UNITS))
            # Round, or 1.1h would be a little over 3960 seconds.
            return round(total, 6)
    return None


def _plain(value: object) -> str:
    return " ".join(str(value).lower().split())


def _month(text: str) -> int:
    named = (number for number, name in enumerate(MONTHS.split(), 1) if name.startswith(text))
    return int(text) if text.isdigit() else next(named, 0)
