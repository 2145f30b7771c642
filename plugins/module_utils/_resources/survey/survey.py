"""Sets all that a fleet holds beside all that its inventory declares."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ..._clients.journal import journal_location, open_journal
from ..._clients.kube_connection import CLUSTER_OPTIONS, kubeconfig_secrets
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, some
from ..._core.records import Journal
from ..._core.runner import THREADS
from ..._core.steps import Json
from ..journal.entries import Entry, read_entries
from . import journals, rules
from .model import Holding, Member
from .providers import confirmed, list_holdings

SURVEY_OPTIONS: Json = {
    "members": {"type": "list", "elements": "dict", "default": []},
    "step": {"type": "str", "required": True, "choices": ["names", "report", "prepare", "guard"]},
    "partial": {"type": "bool", "default": False},
}
SECRET_OPTIONS = [
    key for name, rule in CLUSTER_OPTIONS.items() if rule.get("no_log") for key in (name, *rule.get("aliases", ()))
]


@dataclass(frozen=True)
class Reading:
    holdings: tuple[Holding, ...] = ()
    entries: tuple[Entry, ...] = ()
    journal: Journal | None = None
    error: str = ""


def connection_secrets(options: Json) -> Iterator[str]:
    for connection in (member.get("connection") or {} for member in options.get("members") or ()):
        yield from kubeconfig_secrets(connection)
        yield from (str(connection[key]) for key in SECRET_OPTIONS if connection.get(key))


def take_survey(options: Json, deadline: Deadline, check_mode: bool) -> Json:
    members = [Member.parse(each) for each in options["members"]]
    readings = _read_all([member for member in members if member.in_play], deadline)
    entries = [entry for reading in readings.values() for entry in reading.entries]
    holdings = journals.joined((each for reading in readings.values() for each in reading.holdings), entries)
    holdings = journals.with_aliases(holdings, entries)
    names = {member.host: rules.pool_names(member, holdings) for member in members if member.cluster}
    members = [rules.with_names(member, names.get(member.host, {})) for member in members]

    sees_all = not options["partial"] and options["step"] != "names"
    leftovers = list(_still_billing(rules.undeclared(members, holdings), members, deadline)) if sees_all else []
    refusals, errors = {}, {}
    for member in (each for each in members if each.in_play):
        reading = readings[_source(member)]
        if reading.error:
            errors[member.host] = reading.error
            names.pop(member.host, None)
            continue
        try:
            rules.check_names(member, members)
            rules.check_fleet_move(member, leftovers)
            rules.check_blocks(member, holdings)
            rules.check_purchases(member, holdings, leftovers)
            if reading.journal and options["step"] in ("prepare", "guard") and not check_mode:
                journals.remember(reading.journal, member, names.get(member.host, {}), deadline)
        except FleetError as refusal:
            refusals[member.host] = str(refusal)

    ours = [each for each in leftovers if any(member.in_play and member.owns(each) for member in members)]
    return {
        "names": names,
        "leftovers": [f"{rules.describe(each)}. {rules.removal_advice(each)}" for each in ours],
        "refusals": refusals,
        "errors": errors,
        "warnings": [
            f"Cannot tell what the fleet still pays for beside {some(h for h in errors if errors[h] == error)}. {error}"
            for error in dict.fromkeys(errors.values())
            if sees_all
        ],
    }


def _source(member: Member) -> str:
    """One reading serves all the hosts that share an account, a cluster, a fleet and their journals."""
    return json.dumps([member.provider, member.cluster, member.fleets, member.connection, member.journals], default=str)


def _read_all(members: Sequence[Member], deadline: Deadline) -> dict[str, Reading]:
    sources = {_source(member): member for member in members}
    with ThreadPoolExecutor(THREADS) as pool:
        return dict(zip(sources, pool.map(lambda member: _read(member, deadline), sources.values())))


def _read(member: Member, deadline: Deadline) -> Reading:
    try:
        listing = list_holdings(member, deadline)
        opened = [
            open_journal(member.connection | {"journal": location}, deadline, listing.cluster)
            for location in member.journals
        ]
        # If this fleet has been renamed without a word, its renamed pools are on record under another fleet's name.
        others = {each.fleet for each in listing.holdings if member.cluster and each.fleet and not member.owns(each)}
        wanted = [{"fleet": fleet} for fleet in member.fleets]
        wanted += [{"fleet": fleet, "kind": journals.POOL_NAME} for fleet in sorted(others)]
        found = (read_entries(journal, names) for journal in opened for names in wanted)
        return Reading(listing.holdings, tuple(entry for entries in found for entry in entries), opened[0])
    except FleetError as error:
        # A host that buys nothing needs no journal, and under AWX it cannot have this machine's.
        return Reading(error=str(error) if member.provider or journal_location({"journal": member.journals[0]}) else "")


def _still_billing(leftovers: Sequence[Holding], members: Sequence[Member], deadline: Deadline) -> Iterator[Holding]:
    for holding in leftovers:
        found: Holding | None = holding
        if holding.recorded_in:
            member = next((each for each in members if each.in_play and each.provider == holding.provider), None)
            try:
                found = confirmed(holding, member, deadline)
            except FleetError:
                # It may bill, and its description says that only the journal shows it.
                found = holding
        yield from [found] if found else []
