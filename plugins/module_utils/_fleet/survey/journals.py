"""What journals add to the providers' listings: what no host leads to any more, and the names of renamed pools."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.values import Json
from ..._journal.entry import JournalEntry, record_key
from ..._journal.holdings import BLOCK, RESERVATION, VM, Holding, Member
from ..._journal.ledger import Status
from ..._journal.records import Journal, moved_ids
from ..._vm.cloud import PLACED
from ..providers import RECORD_KINDS, SURVEYORS
from ..records.entries import Entry, names_in, read_entries

POOL_NAME = "pool-name"


def entries_for(journal: Journal, member: Member, listed: Sequence[Holding]) -> Iterator[Entry]:
    """Read the fleet's records, and those of what is listed under another fleet, which may be its former name."""
    for fleet in member.fleets:
        yield from read_entries(journal, {"fleet": fleet})
    others = [each for each in listed if each.fleet and not member.owns(each)]
    if member.cluster:
        for fleet in sorted({each.fleet for each in others}):
            yield from read_entries(journal, {"fleet": fleet, "kind": POOL_NAME})
    elif ids := {each.id for each in others}:
        records = (each for kind in (member.provider, PLACED) for each in read_entries(journal, {"kind": f"{kind}-vm"}))
        yield from (entry for entry in records if any(each.id in ids for each in entry.purchases))


def joined(listed: Iterable[Holding], entries: Sequence[Entry]) -> list[Holding]:
    """Add what only the records show to the listings. A VM that cannot be renamed takes the name of its record."""
    found = {_key(each): each for each in listed}
    for recorded in _still_recorded(entries):
        seen = found.get(_key(recorded))
        if seen is None or (recorded.ended and not seen.bills):
            found[_key(recorded)] = recorded
        elif not (seen.bills or recorded.ended):
            # It has ended, and the next run to look will say so in the record.
            found[_key(recorded)] = replace(recorded, bills=False, ended=True)
        elif seen.kind == VM and not recorded.ended:
            found[_key(recorded)] = replace(
                seen,
                fleet=recorded.fleet,
                name=recorded.name,
                title=recorded.title,
                is_placed=recorded.is_placed,
                end_date=recorded.end_date or seen.end_date,
            )
        elif seen.is_mark_final and not recorded.ended:
            found[_key(recorded)] = replace(seen, fleet=recorded.fleet)
    # What was cancelled on purpose, or never worked, neither bills nor stands in the way of a purchase.
    return [each for each in found.values() if each.bills or each.ended or each.kind not in (VM, RESERVATION, BLOCK)]


def with_aliases(holdings: Iterable[Holding], entries: Iterable[Entry]) -> list[Holding]:
    """Give each pool on record its keys, and if it has no mark, the fleet that declared it."""
    records: dict[tuple[str, str, str], list[Json]] = {}
    for entry in entries:
        parts, name = names_in(entry.key), entry.content.get("name")
        if (
            parts["kind"] == POOL_NAME
            and len(parts["scope"]) == 2
            and parts["scope"][0] in SURVEYORS
            and isinstance(name, str)
        ):
            provider, cluster = parts["scope"]
            records.setdefault((provider, SURVEYORS[provider].spell(cluster), name), []).append(parts)

    def named(holding: Holding) -> Holding:
        known = records.get((holding.provider, holding.cluster, holding.title))
        if not known or holding.kind == BLOCK:
            return holding
        fleet = holding.fleet or holding.spelt(known[0]["fleet"])
        return replace(holding, fleet=fleet, aliases=tuple(each["name"] for each in known))

    return list(map(named, holdings))


def remember(journal: Journal, member: Member, names: Mapping[str, str], deadline: Deadline) -> None:
    """Record which pool each key stands for, so that `moved_from` can leave the inventory."""
    for key, name in names.items():
        path = record_key(member.fleet, POOL_NAME, member.provider, member.cluster, key)
        entry = JournalEntry(journal.store, path, deadline)
        if entry.read().get("name") != name:
            entry.replace({"name": name})


def _key(holding: Holding) -> tuple[str, ...]:
    return (holding.provider, *([holding.id] if holding.id else [holding.scope, holding.cluster, holding.name]))


def _still_recorded(entries: Sequence[Entry]) -> Iterator[Holding]:
    """Yield the recorded holdings, except those that a stale copy in someone's home shows under a former name."""
    moved = {(entry.key, each): entry.location for entry in entries for each in moved_ids(entry.content)}
    for entry in entries:
        yield from (each for each in _recorded(entry) if moved.get((entry.key, each.id)) in (None, entry.location))


def _recorded(entry: Entry) -> Iterator[Holding]:
    parts = names_in(entry.key)
    provider, kind = RECORD_KINDS.get(parts["kind"], ("", ""))
    is_placed = parts["kind"] == f"{PLACED}-vm"
    region, cluster = [*parts["scope"], "", ""][:2]
    # A reservation without a cluster was made by the module alone, and is nothing that an inventory can declare.
    for purchase in entry.purchases if is_placed or kind == VM or (kind and cluster) else ():
        account = purchase.account
        if is_placed:
            kind, (provider, _colon, account) = VM, (account or "").partition(":")
        request = purchase.request or {}
        hardware = request.get("instance_type") or request.get("hardware_profile") or ""
        count = request.get("instance_count") or request.get("gpu_count")
        if provider in SURVEYORS and (purchase.may_bill or purchase.status == Status.LOST):
            spell = SURVEYORS[provider].spell
            ends = (each["expires_at"] for each in entry.vms if each["id"] == purchase.id)
            yield Holding(
                *(provider, kind, spell(parts["fleet"]), spell(parts["name"]), parts["name"]),
                id=purchase.id or f"token {purchase.token}",
                cluster=cluster,
                scope=region or request.get("location") or "",
                hardware=hardware,
                size=f"{count} x {hardware}" if hardware else "",
                bills=purchase.may_bill,
                ended=not purchase.may_bill,
                recorded_in=account if purchase.id else "",
                end_date=next(ends, None) or "",
                is_placed=is_placed,
                spell=spell,
            )
