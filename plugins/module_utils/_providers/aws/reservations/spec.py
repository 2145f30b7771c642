"""A capacity reservation as the user declared it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...._core.errors import FleetError
from ...._core.marks import TAG_PREFIX, Mark
from ...._core.options import LABELS, SECONDS
from ...._core.values import Json, distinct, format_time, named, parse_time

NO_END = "never"
LARGEST_COUNT = 1000

# No defaults for what can change in place: a line that leaves the inventory must not shrink anything.
RESERVATION_OPTIONS: Json = {
    "instance_types": {"type": "list", "elements": "str", "aliases": ["instance_type"]},
    "availability_zones": {"type": "list", "elements": "str", "aliases": ["availability_zone", "az"]},
    "instance_count": {"type": "int"},
    "instance_match_criteria": {"type": "str", "choices": ["open", "targeted"]},
    "end_date": {"type": "str"},
    "tags": {"type": "dict", **LABELS},
    "purge_tags": {"type": "bool", "default": True},
    "settle_timeout": {"type": "float", "default": 30, **SECONDS},
    "id": {"type": "str"},
    "when_no_capacity": {"type": "str", "choices": ["fail", "wait", "continue"], "default": "fail"},
    "retry_interval": {"type": "int", "default": 60, **SECONDS},
    "max_hourly_cost": {"type": "float"},
    "hourly_price": {"type": "float"},
}


@dataclass(frozen=True)
class ReservationSpec:
    mark: Mark
    # Empty means no preference, so whatever is held stays.
    instance_types: tuple[str, ...]
    zones: tuple[str, ...]
    # The fields that change in place, as far as they are declared.
    settings: Json
    # What a new reservation gets where `settings` is silent.
    defaults: Json
    tags: dict[str, str] | None
    purge_tags: bool
    settle_timeout: float
    # An existing reservation to use. With it nothing is ever bought.
    id: str | None
    when_no_capacity: str
    retry_interval: int
    max_hourly_cost: float | None
    hourly_price: float | None
    # Its owner waits for a Capacity Block that EC2 does not show, so nothing is bought or given up.
    awaits_block: bool = False

    @classmethod
    def from_options(cls, mark: Mark, options: Json, default_match: str = "open") -> ReservationSpec:
        options = {name: rules.get("default") for name, rules in RESERVATION_OPTIONS.items()} | options
        for name in ("settle_timeout", "retry_interval", "max_hourly_cost", "hourly_price"):
            if not (options[name] or 0) >= 0:
                raise FleetError(f"{name} is {options[name]}. Give a number, 0 or more.")
        given_id = (options["id"] or "").strip() or None
        if given_id and not re.fullmatch(r"cr-[0-9a-f]+", given_id):
            raise FleetError(f"'{given_id}' is not a reservation's id, which looks like cr-0123456789abcdef0.")
        return cls(
            mark=mark,
            instance_types=distinct(options["instance_types"]),
            zones=distinct(options["availability_zones"]),
            settings=_settings(options),
            defaults={"instance_count": 1, "instance_match_criteria": default_match, "end_date": None},
            tags=None if options["tags"] is None else _tags(options["tags"]),
            purge_tags=options["purge_tags"],
            settle_timeout=options["settle_timeout"],
            id=given_id,
            when_no_capacity=options["when_no_capacity"],
            retry_interval=options["retry_interval"],
            max_hourly_cost=options["max_hourly_cost"],
            hourly_price=options["hourly_price"] or None,
        )

    @property
    def target(self) -> str:
        return f"reservation {self.mark.name}"

    @property
    def count(self) -> int:
        """Return the instance count for a new reservation."""
        return int((self.defaults | self.settings)["instance_count"])

    def allows(self, instance_type: str, zone: str) -> bool:
        return instance_type in (self.instance_types or [instance_type]) and zone in (self.zones or [zone])

    @property
    def user_tags(self) -> dict[str, str]:
        """Return the declared tags, with a Name for the console if they have none."""
        return {"Name": "-".join(filter(None, (self.mark.cluster, self.mark.name))), **(self.tags or {})}


def _settings(options: Json) -> Json:
    settings = {key: options[key] for key in ("instance_count", "instance_match_criteria") if options[key] is not None}
    if not 1 <= settings.get("instance_count", 1) <= LARGEST_COUNT:
        raise FleetError(
            f"instance_count is {settings['instance_count']}, but EC2 reserves 1 to {LARGEST_COUNT} instances. "
            "To hold none, use state: absent."
        )
    if end := (options["end_date"] or "").strip():
        settings["end_date"] = None if end.lower() == NO_END else format_time(parse_time(end, "end_date"))
    return settings


def _tags(tags: Json) -> dict[str, str]:
    for key in tags:
        if is_reserved_tag(str(key)):
            raise FleetError(f"The tag '{key}' has a prefix that gpufleet or AWS owns. Choose another key.")
    return {str(key): "" if value is None else str(value) for key, value in tags.items()}


def mark_from(options: Json) -> Mark:
    fleet, name = named(options["fleet"], "fleet"), named(options["name"], "name")
    return Mark(fleet, (options["cluster"] or "").strip(), name).moved(options)


def is_reserved_tag(key: str) -> bool:
    return key.startswith((TAG_PREFIX, "aws:"))
