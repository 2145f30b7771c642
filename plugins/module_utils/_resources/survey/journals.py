"""What journals add to the providers' listings: what no host leads to any more, and the names of renamed pools."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.journal import JournalEntry, record_key
from ..._core.ledger import Status
from ..._core.records import Journal
from ..journal.entries import Entry, names_in
from ..reservations import holding as ec2
from ..vms.info import PROVIDERS
from .model import BLOCK, EKS, RESERVATION, VM, Holding, Member, spelt

POOL_NAME = "pool-name"
KINDS = {
    ec2.RESERVATION: (EKS, RESERVATION),
    ec2.BLOCK: (EKS, BLOCK),
    **{f"{provider}-vm": (provider, VM) for provider in PROVIDERS},
}


def joined(listed: Iterable[Holding], entries: Iterable[Entry]) -> list[Holding]:
    """Add what only the records show. A VM that cannot be renamed goes by the name of the record that holds it."""
    found = {_key(each): each for each in listed}
    for recorded in (each for entry in entries for each in _recorded(entry)):
        seen = found.get(_key(recorded))
        if seen is None or (recorded.ended and not seen.bills):
            found[_key(recorded)] = recorded
        elif not (seen.bills or recorded.ended):
            # It has ended, and the next run to look will say so in the record.
            found[_key(recorded)] = replace(recorded, bills=False, ended=True)
        elif seen.kind == VM and not recorded.ended:
            found[_key(recorded)] = replace(seen, fleet=recorded.fleet, name=recorded.name, title=recorded.title)
    # What was cancelled on purpose, or never worked, neither bills nor stands in the way of a purchase.
    return [each for each in found.values() if each.bills or each.ended or each.kind not in (VM, RESERVATION, BLOCK)]


def with_aliases(holdings: Iterable[Holding], entries: Iterable[Entry]) -> list[Holding]:
    """Give each renamed pool, and its reservation, the keys that the records have for it."""
    keys: dict[tuple[str, str, str], list[str]] = {}
    for entry in entries:
        parts, name = names_in(entry.key), entry.content.get("name")
        if parts["kind"] == POOL_NAME and len(parts["scope"]) == 2 and isinstance(name, str):
            provider, cluster = parts["scope"]
            keys.setdefault((provider, spelt(provider, cluster), name), []).append(parts["name"])
    found = ((each, keys.get((each.provider, each.cluster, each.title))) for each in holdings)
    return [replace(each, aliases=tuple(known)) if known and each.kind != BLOCK else each for each, known in found]


def remember(journal: Journal, member: Member, names: Mapping[str, str], deadline: Deadline) -> None:
    """Record the names that renamed pools keep, so that `moved_from` can leave the inventory."""
    for key, name in names.items():
        path = record_key(member.fleet, POOL_NAME, member.provider, member.cluster, key)
        entry = JournalEntry(journal.store, path, deadline)
        if entry.read().get("name") != name:
            entry.lock()
            try:
                entry.save({"name": name})
            finally:
                entry.unlock()


def _key(holding: Holding) -> tuple[str, ...]:
    return (holding.provider, *([holding.id] if holding.id else [holding.scope, holding.cluster, holding.name]))


def _recorded(entry: Entry) -> Iterator[Holding]:
    parts = names_in(entry.key)
    provider, kind = KINDS.get(parts["kind"], ("", ""))
    region, cluster = [*parts["scope"], "", ""][:2]
    # A reservation without a cluster was made by the module alone, and is nothing that an inventory can declare.
    for purchase in entry.purchases if kind == VM or (kind and cluster) else ():
        request = purchase.request or {}
        hardware = request.get("instance_type") or request.get("hardware_profile") or ""
        count = request.get("instance_count") or request.get("gpu_count")
        if purchase.may_bill or purchase.status == Status.LOST:
            yield Holding(
                *(provider, kind, spelt(provider, parts["fleet"]), spelt(provider, parts["name"]), parts["name"]),
                id=purchase.id or f"token {purchase.token}",
                cluster=cluster,
                scope=region,
                hardware=hardware,
                size=f"{count} x {hardware}" if hardware else "",
                bills=purchase.may_bill,
                ended=not purchase.may_bill,
                recorded_in=purchase.account if purchase.id else "",
            )
