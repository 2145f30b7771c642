"""Builds and parses a fleet's plan, in the format that docs/plans.md describes. Pure."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from ...module_utils._core.approval import inert
from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import as_duration
from ...module_utils._core.steps import BILLABLE, DESTRUCTIVE
from ...module_utils._core.times import LONGEST_LIFETIME
from ...module_utils._core.values import Json, format_time, parse_time
from .._output.text import printable

FORMAT_VERSION = 1
DEFAULT_LIFETIME = "24h"
CREATING = ("create", "buy")
_PRICE = (int, float, type(None))
_TEXTS = ("impact", "jobs", "job_ids", "consents", "outcomes", "warnings", "consequences")
_STEP_FIELDS: Json = {
    **dict.fromkeys(("host", "module", "account", "action", "target", "name", "reason"), str),
    **dict.fromkeys((*_TEXTS, "candidates"), list),
    **dict.fromkeys(("price_ceiling", "upfront_cost"), _PRICE),
    "deferred": bool,
}


def lifetime_of(text: object) -> timedelta:
    try:
        seconds = as_duration(str(text or "").strip() or DEFAULT_LIFETIME)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= LONGEST_LIFETIME:
        raise FleetError(f"gpufleet_plan_lifetime is '{text}'. Write it like 90m, 8h or 2d: every plan expires.")
    return timedelta(seconds=seconds)


def build_plan(
    playbook: str,
    steps: Iterable[Json],
    failures: Mapping[str, str],
    now: datetime,
    life: timedelta,
    leftovers: Iterable[str] = (),
) -> Json:
    merged = merge(steps)
    by_host: dict[str, list[Json]] = {}
    namesakes: dict[tuple[str, str], list[Json]] = {}
    for step in merged:
        by_host.setdefault(step["host"], []).append(step)
        namesakes.setdefault((step["host"], step["name"]), []).append(step)
    listed: list[Json] = [
        step | {"kind": _kind(step, namesakes[host, step["name"]])}
        for host, own in sorted(by_host.items())
        for step in own
    ]
    savings = sum(step["hourly_saving"] or 0 for step in listed)
    plan = {
        "format_version": FORMAT_VERSION,
        "id": uuid.uuid4().hex,
        "playbook": playbook,
        "created_at": format_time(now),
        "expires_at": format_time(now + life),
        "steps": listed,
        "new_hosts": vm_hosts(listed, "create"),
        "started_hosts": vm_hosts(listed, "start"),
        "hourly_cost": {
            "change": round(sum(step["hourly_cost"] or 0 for step in listed) - savings, 4),
            "at_most": round(
                sum(step.get("most_hourly_cost") or step["price_ceiling"] or 0 for step in listed) - savings, 4
            ),
            "unpriced": [f"{step['host']}: {step['target']}" for step in listed if _is_unpriced(step)],
        },
        "jobs_at_risk": [
            f"{host}: {job}" for host, own in sorted(by_host.items()) for job in _jobs_by_id(own).values()
        ],
        "leftovers": list(dict.fromkeys(leftovers)),
        "failures": [{"host": host, "message": message} for host, message in sorted(failures.items())],
    }
    return dict(inert(plan))


def merge(steps: Iterable[Json]) -> list[Json]:
    """Make one step of those that are the same. A role may plan a thing twice, perhaps once as deferred."""
    merged: dict[tuple[str, ...], Json] = {}
    for step in steps:
        key = (step["host"], step["account"], step["action"], step["target"])
        earlier = merged.get(key, step)
        lists = (*_TEXTS, "needs", "unapproved")
        real = earlier if step["deferred"] and not earlier["deferred"] else step
        merged[key] = real | {name: list(dict.fromkeys([*earlier[name], *step[name]])) for name in lists}
        jobs = _jobs_by_id([earlier, step])
        merged[key] |= {"jobs": list(jobs.values()), "job_ids": list(jobs)}
    return list(merged.values())


def parse_plan(given: Any, source: str) -> Json:
    """Parse and check a saved plan, given as JSON text or as data."""
    try:
        plan = json.loads(given if isinstance(given, (str, bytes)) else json.dumps(given))
        if int(plan["format_version"]) != FORMAT_VERSION:
            raise FleetError(
                f"{source} has format {printable(plan['format_version'])}, and this release reads {FORMAT_VERSION}. "
                "Make the plan again with this release."
            )
        datetime.strptime(plan["expires_at"], "%Y-%m-%dT%H:%M:%S%z")
        sound = plan["id"].isalnum() and isinstance(plan["playbook"], str) and isinstance(plan["steps"], list)
        sound = sound and all(isinstance(plan[key], list) for key in ("new_hosts", "started_hosts"))
        plan["steps"] = [_with_identities(step) for step in plan["steps"]]
        if sound and all(map(_is_step, plan["steps"])):
            return dict(plan)
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise FleetError(f"{source} is not a plan that gpufleet.core saved. Make one with --check, and pass it unchanged.")


def expiry(plan: Json, now: datetime) -> str:
    """Say that the plan has expired, or return an empty text if it has not."""
    return f"the plan expired at {plan['expires_at']}" if now >= parse_time(plan["expires_at"], "expires_at") else ""


def difference(found: Json) -> list[str]:
    """List what a fresh plan needs beyond the approved one."""
    lines = [
        f"[{step['host']}] {step['action']} {step['target']}: {'; '.join(step['unapproved'])}."
        for step in found["steps"]
        if step["unapproved"]
    ]
    lines += [
        f"[{step['host']}] {step['action']} {step['target']}: it now needs {' and '.join(step['needs'])}."
        for step in found["steps"]
        if step["needs"] and not step["unapproved"]
    ]
    lines += [f"[{each['host']}] cannot be planned: {each['message']}" for each in found["failures"]]
    return list(map(printable, lines))


def buyers(steps: Iterable[Json]) -> list[str]:
    """List the hosts for which the steps buy something that lasts."""
    return sorted({step["host"] for step in steps if BILLABLE in step["impact"] and not step.get("test")})


def vm_hosts(steps: Iterable[Json], *actions: str) -> list[str]:
    return sorted({step["host"] for step in steps if step["makes_host"] and step["action"] in actions})


def _jobs_by_id(steps: Iterable[Json]) -> dict[str, str]:
    return {job_id: job for step in steps for job_id, job in zip(step["job_ids"], step["jobs"])}


def _with_identities(step: Json) -> Json:
    """Migrate a step that 0.1.0 saved, which has a name and its jobs' ids only inside texts."""
    ids = [found[1] if (found := re.search(r" \[id ([\w.:-]+)\]$", job)) else job for job in step["jobs"]]
    return {"name": step["target"].partition(" (")[0], "job_ids": ids, **step}


def _is_step(step: Json) -> bool:
    return (
        all(isinstance(step[name], kind) for name, kind in _STEP_FIELDS.items())
        and all(isinstance(text, str) for name in _TEXTS for text in step[name])
        and all(
            isinstance(each["name"], str) and isinstance(each["hourly_cost"], _PRICE) for each in step["candidates"]
        )
        and (step["price_ceiling"] is not None or all(each["hourly_cost"] is None for each in step["candidates"]))
    )


def _is_unpriced(step: Json) -> bool:
    if BILLABLE in step["impact"]:
        # A test's node goes with the test.
        return step["hourly_cost"] is None and not step["test"]
    return DESTRUCTIVE in step["impact"] and step["hourly_saving"] is None


def _kind(step: Json, namesakes: Sequence[Json]) -> str:
    def removes(each: Json) -> bool:
        return DESTRUCTIVE in each["impact"] and each["action"] not in ("update", "shrink")

    if step["action"] in CREATING:
        return "replace" if any(map(removes, namesakes)) else "create"
    if removes(step):
        return "replace" if any(each["action"] in CREATING for each in namesakes) else "destroy"
    return "replace" if "allow_replace" in step["consents"] else "change"
