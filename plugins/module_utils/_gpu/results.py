"""The last result of a test, as a host keeps it in a file and a node in an annotation. Pure."""

from __future__ import annotations

import json
from datetime import datetime

from .._core.errors import FleetError
from .._core.values import Json, format_time, parse_time

FORMAT = 1
GPU_FIELDS = ("index", "uuid", "name", "verdict", "tflops", "memory_gb_s", "is_compared")


def result_text(status: str, health: list[Json], gpus: list[Json], now: datetime) -> str:
    kept = [{key: gpu.get(key) for key in GPU_FIELDS} for gpu in gpus]
    return json.dumps({"format": FORMAT, "at": format_time(now), "status": status, "health": health, "gpus": kept})


def parse_result(text: str | None) -> Json | None:
    """Read a stored result. One that cannot be read counts as none, since a new test replaces it."""
    try:
        stored = json.loads(text or "")
        gpus = [
            {key: gpu.get(key) for key in GPU_FIELDS} | {key: str(gpu[key]) for key in ("uuid", "name")}
            for gpu in stored["gpus"]
        ]
        health = [
            {key: str(each[key]) for key in ("check", "severity", "action", "message")}
            | {"evidence": list(map(str, each["evidence"]))}
            for each in stored["health"]
        ]
        is_sound = all(isinstance(gpu[key] or 0, (int, float)) for gpu in gpus for key in ("tflops", "memory_gb_s"))
        result = {
            "at": format_time(parse_time(stored["at"], "at")),
            "status": str(stored["status"]),
            "health": health,
            "gpus": gpus,
        }
        return result if is_sound and stored["format"] == FORMAT else None
    except (ValueError, TypeError, KeyError, FleetError):
        return None
