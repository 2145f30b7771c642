"""The three repairs that a person can ask for, and when each is refused. Pure."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.steps import DESTRUCTIVE, DISRUPTIVE, Plan, Step, Wait
from ..._core.values import Json
from ..._journal.lease import LEASE_SECONDS
from .entries import DAMAGED, NEWER, Entry
from .purchases import ENDED, NEVER_MADE, settled

RELEASED, SETTLED, SET_ASIDE = "released", "settled", "set_aside"

REPAIR_OPTIONS: Json = {
    "entry": {"type": "str", "required": True},
    "state": {"type": "str", "required": True, "choices": [RELEASED, SETTLED, SET_ASIDE]},
    "lease_id": {"type": "str"},
    "token": {"type": "str", "no_log": False},
    "outcome": {"type": "str", "choices": [NEVER_MADE, ENDED]},
}


@dataclass(frozen=True)
class Repair:
    state: str
    lease_id: str = ""
    token: str = ""
    outcome: str = ""

    @classmethod
    def from_options(cls, options: Json) -> Repair:
        state = options["state"]
        for option, its_state in {"lease_id": RELEASED, "token": SETTLED, "outcome": SETTLED}.items():
            if options[option] and state != its_state:
                raise FleetError(f"{option} goes with state: {its_state}, and state is {state}. Do one at a time.")
        repair = cls(state, *((options[name] or "").strip() for name in ("lease_id", "token", "outcome")))
        if state == SETTLED and not (repair.token and repair.outcome):
            raise FleetError(
                "Settling needs the request's token, as journal_entry_info lists it, and the outcome that you found "
                f"at the provider: {NEVER_MADE} or {ENDED}."
            )
        return repair


@dataclass(frozen=True)
class Rewrite:
    """A change that replaces exactly this version of a record with `content`, and drops its lease."""

    version: str
    content: Json
    # The key and the bytes of a copy to save first.
    copy: tuple[str, bytes] | None = None


def plan_repair(repair: Repair, entry: Entry) -> Plan:
    if entry.condition == NEWER:
        raise FleetError(f"A newer gpufleet.core wrote {entry.location}, so it stays as it is. Upgrade the collection.")
    if repair.state != SET_ASIDE and entry.condition == DAMAGED:
        raise FleetError(f"{entry.location} is damaged. Restore it, or give state: {SET_ASIDE}.")
    if repair.state == RELEASED:
        return _release(repair, entry)
    steps = _settle(repair, entry) if repair.state == SETTLED else _set_aside(entry)
    if steps and entry.lease and not entry.lease_lapsed:
        return [Wait(f"another run (process {entry.lease.pid} on {entry.lease.host}) to finish with it"), *steps]
    return steps


def warnings_about(repair: Repair, entry: Entry) -> list[str]:
    """Explain why a repair had nothing to do, where that may come as a surprise."""
    if repair.state == SET_ASIDE and entry.condition not in (DAMAGED, NEWER) and entry.content:
        return [f"{entry.location} is not damaged, so it stays."]
    if repair.lease_id and entry.lease and entry.lease.id != repair.lease_id:
        return [f"The lease is not {repair.lease_id} but {entry.lease.id}, so it stays."]
    return []


def _release(repair: Repair, entry: Entry) -> Plan:
    lease = entry.lease
    if not lease or repair.lease_id not in ("", lease.id):
        return []
    holder = f"process {lease.pid} on {lease.host}"
    if not (entry.lease_lapsed or repair.lease_id):
        raise FleetError(
            f"{entry.location} is held by {holder}, which may still be running. If it has died, its lease lapses "
            f"within {LEASE_SECONDS:g} s. To take it now, and make that run fail, give lease_id: {lease.id}."
        )
    step = Step(
        "release",
        entry.key,
        f"its lease was held by {holder}",
        Rewrite(entry.stored.version, entry.content),
        impact=() if entry.lease_lapsed else (DISRUPTIVE,),
        before={"lease": lease.id},
        after={"lease": None},
    )
    return [step]


def _settle(repair: Repair, entry: Entry) -> Plan:
    content = settled(entry.content, repair.token, repair.outcome)
    if content == entry.content:
        return []
    reason = f"the request {repair.token} {'made nothing' if repair.outcome == NEVER_MADE else 'no longer bills'}"
    change = Rewrite(entry.stored.version, content)
    warning = f"The provider was not asked. If the request {repair.token} does bill, the next run may pay twice."
    return [Step("settle", entry.key, reason, change, before=entry.content, after=content, warning=warning)]


def _set_aside(entry: Entry) -> Plan:
    if entry.condition != DAMAGED:
        return []
    # The copy is named for its bytes, so that a repair that was cut off makes the same copy again.
    copy = f"{entry.key}.damaged-{hashlib.sha256(entry.stored.data).hexdigest()[:12]}"
    step = Step(
        "set aside",
        entry.key,
        f"it is damaged; its bytes are kept as {copy}",
        Rewrite(entry.stored.version, {}, (copy, entry.stored.data)),
        impact=(DESTRUCTIVE,),
        before={"condition": DAMAGED},
        after={"condition": "empty"},
        warning="The journal no longer knows what this entry bought. Check at the provider for anything still pending.",
    )
    return [step]
