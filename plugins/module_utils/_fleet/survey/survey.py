"""Compares all that a fleet holds with all that its inventory declares."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, some
from ..._core.runner import THREADS
from ..._core.values import Json
from ..._journal.holdings import Holding, Listing, Member
from ..._journal.records import Journal
from ..._kube.connection import kubeconfig_secrets
from ..._providers.clusters import CLUSTER_OPTIONS
from ..._providers.journals import journal_location, open_journal
from ..providers import CLOUDS, SURVEYORS
from ..records.entries import Entry
from . import journals, rules

SURVEY_OPTIONS: Json = {
    "members": {"type": "list", "elements": "dict", "default": []},
    "step": {"type": "str", "required": True, "choices": ["names", "report", "prepare", "guard"]},
    "partial": {"type": "bool", "default": False},
}
_SPECS = (CLUSTER_OPTIONS, *(cloud.connection_options for cloud in CLOUDS.values()))
SECRET_OPTIONS = {
    key
    for spec in _SPECS
    for name, rule in spec.items()
    if rule.get("no_log")
    for key in (name, *rule.get("aliases", ()))
}


@dataclass(frozen=True)
class Reading:
    holdings: tuple[Holding, ...] = ()
    entries: tuple[Entry, ...] = ()
    journal: Journal | None = None
    # Why the provider, or else the journal, could not be read.
    error: str = ""
    journal_error: str = ""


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
    refusals, errors, warnings = {}, {}, list[str]()
    for member in (each for each in members if each.in_play):
        reading = readings[_source(member)]
        # Placement itself decides whether it can do without a provider.
        if reading.error and member.is_placed:
            continue
        if reading.error:
            errors[member.host] = reading.error
            names.pop(member.host, None)
            continue
        # Without the journal, a pool that has moved looks undeclared, and a purge would take it.
        if reading.journal_error and any(member.owns(each) and member.shares_place_with(each) for each in leftovers):
            refusals[member.host] = reading.journal_error
            continue
        warnings += rules.namesakes(member, holdings, leftovers) if options["step"] == "report" else ()
        try:
            rules.check_names(member, members)
            rules.check_fleet_move(member, leftovers)
            rules.check_blocks(member, holdings)
            rules.check_purchases(member, holdings, leftovers, members)
            if reading.journal and options["step"] in ("prepare", "guard") and not check_mode:
                pools = rules.unmarked_pools(member, holdings) | names.get(member.host, {})
                journals.remember(reading.journal, member, pools, deadline)
        except FleetError as refusal:
            refusals[member.host] = str(refusal)

    ours = [each for each in leftovers if any(member.in_play and member.owns(each) for member in members)]
    return {
        "names": names,
        "leftovers": [f"{rules.describe(each)}. {rules.removal_advice(each)}" for each in ours],
        "bill": list(rules.bill(members, holdings, ours)) if options["step"] in ("prepare", "report") else [],
        "refusals": refusals,
        "errors": errors,
        "unread": {each.host: error for each in members if each.in_play and (error := readings[_source(each)].error)},
        "warnings": [*warnings, *_blind_spots(members, readings)] if sees_all else [],
    }


def _blind_spots(members: Sequence[Member], readings: Mapping[str, Reading]) -> Iterator[str]:
    hosts: dict[str, list[str]] = {}
    for member in (each for each in members if each.in_play):
        reading = readings[_source(member)]
        hosts.setdefault(reading.error or reading.journal_error, []).append(member.host)
    for error in filter(None, hosts):
        yield f"Cannot tell all that the fleet still pays for beside {some(hosts[error])}. {error}"


def _source(member: Member) -> str:
    """Return a key shared by the hosts that one reading serves: same account, cluster, fleet and journals."""
    return json.dumps([member.provider, member.cluster, member.fleets, member.connection, member.journals], default=str)


def _read_all(members: Sequence[Member], deadline: Deadline) -> dict[str, Reading]:
    sources = {_source(member): member for member in members}
    with ThreadPoolExecutor(THREADS) as pool:
        return dict(zip(sources, pool.map(lambda member: _read(member, deadline), sources.values())))


def _read(member: Member, deadline: Deadline) -> Reading:
    try:
        listing = SURVEYORS[member.provider].listing(member, deadline) if member.provider else Listing()
    except FleetError as error:
        return Reading(error=str(error))
    try:
        opened = [
            open_journal(member.connection | {"journal": location}, deadline, listing.cluster)
            for location in member.journals
        ]
        entries = (entry for journal in opened for entry in journals.entries_for(journal, member, listing.holdings))
        return Reading(listing.holdings, tuple(entries), opened[0])
    except FleetError as error:
        # A host that buys nothing needs no journal, and under AWX it cannot have this machine's.
        needs_one = member.provider or journal_location({"journal": member.journals[0]})
        return Reading(listing.holdings, journal_error=str(error) if needs_one else "")


def _still_billing(leftovers: Sequence[Holding], members: Sequence[Member], deadline: Deadline) -> Iterator[Holding]:
    for holding in leftovers:
        found: Holding | None = holding
        if holding.recorded_in:
            member = next((each for each in members if each.in_play and each.provider == holding.provider), None)
            try:
                found = SURVEYORS[holding.provider].confirm(holding, member.connection if member else {}, deadline)
            except FleetError:
                # It may bill, and its description says that only the journal shows it.
                found = holding
        yield from [found] if found and found.bills else []
