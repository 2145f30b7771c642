"""Helpers that read values as people write them, and as services nest them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from .errors import FleetError
from .times import moment_in

Json = dict[str, Any]


def dig(document: Any, *path: str, default: Any = None) -> Any:
    """Return the value at `path` in nested mappings, or `default` if any part of it is missing or null."""
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    return default if document is None else document


def distinct(items: Iterable[str] | None) -> tuple[str, ...]:
    """Clean a list option of stray spaces, blanks and repeats, keeping its order."""
    return tuple(dict.fromkeys(item.strip() for item in items or () if item and item.strip()))


def named(value: str | None, option: str) -> str:
    if not value or not value.strip():
        raise FleetError(f"{option} is empty. Give it a value.")
    return value.strip()


def parse_time(value: object, option: str) -> datetime:
    moment = moment_in(value)
    if moment is None:
        raise FleetError(f"{option} is '{value}', which is not a date. Write it like 2027-03-01T18:00:00Z.")
    return moment


def format_time(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def label_value(value: object) -> str:
    """Return a value as label text. YAML reads an unquoted true as a boolean, but the label must say 'true'."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def merged(base: Any, overrides: Any) -> Any:
    """Apply `overrides` to `base`: mappings merge, null removes a key, and anything else replaces."""
    if not isinstance(overrides, Mapping):
        return overrides
    result = dict(base) if isinstance(base, Mapping) else {}
    for key, value in overrides.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


def version_order(version: str) -> list[int]:
    """Return a key that sorts versions by their numbers, so that 1.10 comes after 1.9."""
    return [int(number) for number in re.findall(r"\d+", version)]
