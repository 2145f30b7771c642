"""The rules that every repair shares: the ladder, and how many machines may be out at once. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .._core.errors import FleetError, some
from .._core.values import Json
from .findings import ACTIONS, FAILED, REPLACE, RESET, heaviest

# A fault that comes back within this time was not cured by what was tried on it.
MEMORY_SECONDS = 3 * 86400


@dataclass(frozen=True)
class Attempt:
    """One rung that was tried. These names are stored."""

    rung: str
    at: float
    checks: Sequence[str]
    # The boot in which it was asked for. A reboot has happened only once that is over.
    boot: str
    error: str = ""


def finished(tried: Sequence[Attempt], boot: str) -> list[Attempt]:
    """List the attempts that have taken effect: every reset, and each reboot whose boot is over."""
    return [each for each in tried if each.rung == RESET or each.boot != boot]


def next_rung(faults: Sequence[Json], tried: Sequence[Attempt], out_since: float, boot: str, now: float) -> str:
    """Choose what the faults call for, or the rung above the highest that has been tried on them."""
    checks = {fault["check"] for fault in faults}
    spent = [
        each.rung
        for each in finished(tried, boot)
        if each.at >= out_since or (now - each.at < MEMORY_SECONDS and not checks.isdisjoint(each.checks))
    ]
    above = ACTIONS[min(ACTIONS.index(heaviest(spent)) + 1, ACTIONS.index(REPLACE))]
    return heaviest((above, *(fault["action"] for fault in faults)))


def most_out(limit: object, size: int, option: str = "max_out") -> int:
    """Turn a count or a percentage into a number of machines, which is never under one."""
    if not (found := re.fullmatch(r"([1-9]\d*) ?(%?)", str(limit).strip())):
        raise FleetError(f"{option} is {limit!r}. Give a count or a percentage above zero, like 2 or 20%.")
    return max(1, int(found[1]) * size // 100 if found[2] else int(found[1]))


def require_few(out: Collection[str], size: int, limit: object) -> None:
    if len(out) > (most := most_out(limit, size)):
        raise FleetError(
            f"Refusing to take more out of service: {len(out)} of {size} machines fail or are out already "
            f"({some(sorted(out))}), and the limit is {most}. So many at once usually mean a bad driver or a bad test. "
            f"If they really are broken, pass -e gpu_repair_max_out={len(out)}."
        )


def suspects(gpus: Sequence[Json]) -> list[str]:
    """List the UUIDs of the GPUs that failed, or of all where the fault is the whole machine's."""
    failed = [gpu for gpu in gpus if gpu["verdict"] == FAILED]
    return list(dict.fromkeys(gpu["uuid"] for gpu in failed or gpus if gpu["uuid"]))


def proven_bad(gpus: Sequence[Json]) -> list[str]:
    """List the UUIDs of the GPUs that are themselves at fault. When several all fail, the machine or its image is."""
    failed = {gpu["uuid"] for gpu in gpus if gpu["verdict"] == FAILED and gpu["uuid"]}
    return [] if len(failed) == len({gpu["uuid"] for gpu in gpus}) > 1 else sorted(failed)


def reason_for(faults: Sequence[Json]) -> str:
    """Say in one line what is wrong, without the advice that is meant for a person."""
    return some(dict.fromkeys(fault["message"].partition(". ")[0].rstrip(".") for fault in faults), limit=3)
