"""What a fleet pays for and no longer declares, and which purchases must wait until that is settled. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from ..._core.errors import FleetError
from ..._core.values import Json
from ..._gpu.models import identify
from ..._journal.holdings import BLOCK, POOL, RESERVATION, VM, Holding, Item, Member

REBUILD_PREFIX = "rebuild-"


def pool_names(member: Member, holdings: Sequence[Holding]) -> dict[str, str]:
    """Map each renamed pool's key to the name that it keeps, since no provider can rename a pool."""
    here = (each for each in holdings if each.kind != BLOCK and member.shares_place_with(each) and not each.ended)
    ours = [each for each in here if member.owns(each) or not each.fleet]
    existing = {each.title for each in ours}
    names = {}
    for item in (each for each in member.items or () if each.kind == POOL):
        earlier = (each.title for each in ours if {item.name, *item.former_names} & set(each.aliases))
        kept = next((name for name in (*earlier, *item.former_names) if name in existing), None)
        if kept and item.name not in existing:
            names[item.name] = kept
    return names


def unmarked_pools(member: Member, holdings: Sequence[Holding]) -> dict[str, str]:
    """Map the keys of the declared pools that have no mark, such as those that Terraform made, to their names."""
    unmarked = [each for each in holdings if not each.is_marked]
    declared = (item for item in member.items or () if item.present)
    return {item.name: each.title for item in declared for each in unmarked if _is(member, item, each)}


def with_names(member: Member, names: Mapping[str, str]) -> Member:
    if member.items is None:
        return member
    return replace(
        member,
        items=tuple(
            replace(item, name=names.get(item.name, item.name), former_names=()) if item.kind == POOL else item
            for item in member.items
        ),
    )


def undeclared(members: Sequence[Member], holdings: Sequence[Holding]) -> list[Holding]:
    """Find what bills and no host declares, whichever fleet it belongs to."""

    def is_declared(holding: Holding) -> bool:
        here = [member for member in members if member.shares_place_with(holding)]
        # Nobody has looked into the cluster of a host that --limit leaves out.
        if holding.cluster and here and not any(member.in_play for member in here):
            return True
        return any(member.items is None or any(_is(member, item, holding) for item in member.items) for member in here)

    return [holding for holding in holdings if holding.fleet and holding.bills and not is_declared(holding)]


def bill(members: Sequence[Member], holdings: Sequence[Holding], leftovers: Sequence[Holding]) -> Iterator[Json]:
    """Describe all that the run's hosts pay for: what they declare, and then their fleet's leftovers, in order."""
    hosts = [member for member in members if member.in_play]
    for holding in (each for each in holdings if each.bills):
        owners = ((member, item) for member in hosts for item in member.items or () if _is(member, item, holding))
        if owner := next(owners, None):
            yield _bill_line(holding, owner[0].host, owner[1].hourly_price or owner[0].prices.get(holding.hardware))
    for holding in leftovers:
        can_purge = holding.cluster and holding.is_marked and holding.kind != BLOCK and holding.recorded_in is None
        here = (member.host for member in hosts if can_purge and member.shares_place_with(holding))
        price = next(filter(None, (member.prices.get(holding.hardware) for member in hosts)), None)
        yield _bill_line(holding, next(here, ""), price) | {"leftover": True}


def _bill_line(holding: Holding, host: str, own_price: float | None) -> Json:
    cost = 0.0 if holding.kind == BLOCK else holding.hourly_cost()
    return {
        **{key: getattr(holding, key) for key in ("provider", "kind", "title", "id", "size", "address", "end_date")},
        "host": host,
        "hourly_cost": own_price * holding.machines if cost is None and own_price else cost,
        "most_hourly_cost": holding.most_hourly_cost(),
        "prepaid": holding.kind == BLOCK,
        "leftover": False,
    }


def describe(holding: Holding) -> str:
    place = f" of {holding.cluster}" if holding.cluster else f" on {holding.provider.title()}"
    name = f"{holding.kind} {holding.title}{f' ({holding.id})' if holding.id else ''}{place}"
    if holding.kind == BLOCK:
        cost = f"paid in advance until {holding.end_date}" if holding.end_date else "paid in advance"
    else:
        cost = "price unknown" if (price := holding.hourly_cost()) is None else f"{price:.2f} USD/h"
    doubt = "only the journal shows it" if holding.recorded_in is not None else ""
    return f"{name}: {', '.join(filter(None, (holding.size, cost, doubt)))}"


def removal_advice(holding: Holding) -> str:
    if holding.kind == BLOCK:
        return "A block cannot be cancelled."
    how = "gpu_vm_state: absent" if holding.kind == VM else "state: absent"
    settle = " If it has gone, settle its record with journal_entry." if holding.recorded_in is not None else ""
    return f"To remove it, declare {holding.title} again with {how}.{settle}"


def check_names(member: Member, members: Sequence[Member]) -> None:
    """Refuse two declarations of one thing, which a `moved_from` that names something still declared would make."""
    neighbours = [
        (other, item)
        for other in members
        if (other.provider, other.cluster, other.scope, other.fleet)
        == (member.provider, member.cluster, member.scope, member.fleet)
        for item in other.items or ()
    ]
    for item in member.items or ():
        for other, twin in neighbours:
            shared = {item.name, *item.former_names} & {twin.name, *twin.former_names}
            is_move = item.former_names or twin.former_names or other is member
            if twin is not item and twin.kind == item.kind and shared and is_move:
                raise FleetError(
                    f"The {item.kind} {min(shared)} is declared twice, since an entry has moved from that name and "
                    "another still uses it. Remove the old entry, or give the new one another name."
                )


def check_fleet_move(member: Member, leftovers: Sequence[Holding]) -> None:
    """Refuse a fleet's new name while something would keep the old one, and be forgotten with `gpufleet_moved_from`."""
    for each in leftovers if member.former_fleet not in ("", member.fleet) else ():
        if each.fleet == each.spelt(member.former_fleet):
            raise FleetError(
                f"The fleet's former name, {member.former_fleet}, is on something that no host declares, and that "
                f"later runs will not find: {describe(each)}. Declare {each.title} again for one run, to move or "
                "remove it."
            )


def check_blocks(member: Member, holdings: Sequence[Holding]) -> None:
    """Refuse to pay for a block that no pool would use, and a pool that would wait for a block that nothing buys."""
    items = member.items or ()
    blocks, pools = ([item for item in items if item.kind == kind] for kind in (BLOCK, POOL))
    names = [block.name for block in blocks]
    for pool in (each for each in pools if each.block and each.block not in names):
        if not any(_is(member, Item(BLOCK, pool.block), each) for each in holdings):
            nearest = get_close_matches(pool.block.lower(), names, n=1)
            hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Declare it in {member.provider}_capacity_blocks."
            raise FleetError(
                f"The pool {pool.name} selects the Capacity Block '{pool.block}', which is neither declared nor "
                f"bought. {hint}"
            )
    for block in blocks:
        held = [each for each in holdings if each.bills and _is(member, block, each)]
        extends = any(each.end_date and block.extend_to > each.end_date for each in held)
        is_used = any(pool.block == block.name or (pool.id and pool.id in (each.id for each in held)) for pool in pools)
        if (extends or _is_to_be_bought(member, block, holdings)) and not is_used:
            raise FleetError(
                f"No pool would use the Capacity Block {block.name}, and a block cannot be cancelled. Give a pool "
                f"reservation.capacity_block: {block.name}, with the strategy static or reserved-spot-ondemand."
            )


def namesakes(member: Member, holdings: Sequence[Holding], leftovers: Sequence[Holding]) -> Iterator[str]:
    """Warn of another fleet's VM that has the name of a declared VM which is missing. A removal would skip it."""
    for item in (each for each in member.items or () if each.kind == VM):
        if not any(_is(member, item, each) for each in holdings):
            rivals = (each for each in _look_alikes(member, replace(item, buys=VM), leftovers) if not member.owns(each))
            for each in rivals:
                yield f"Another fleet's name is on {describe(each)}, so it stays. {_keeping_advice(member, each)}"


def check_purchases(
    member: Member, holdings: Sequence[Holding], leftovers: Sequence[Holding], members: Sequence[Member] = ()
) -> None:
    """Refuse a purchase while something that no host declares could be the same thing under its old name."""
    same_host = [member, *(each for each in members if member.is_placed and each.host == member.host)]
    for item in member.items or ():
        if member.allow_duplicate or not all(_is_to_be_bought(each, item, holdings) for each in same_host):
            continue
        for rival in _look_alikes(member, item, leftovers):
            whose = "this fleet still pays for" if member.owns(rival) else "another fleet's name is on"
            removal = f" {removal_advice(rival)}" if member.owns(rival) else ""
            raise FleetError(
                f"Refusing to buy {item.buys} {item.name}, because it may exist already: {whose} {describe(rival)}. "
                f"{_keeping_advice(member, rival)}{removal} To hold both, pass -e gpufleet_allow_duplicate=true."
            )


def _is(member: Member, item: Item, holding: Holding) -> bool:
    """Say whether the holding is what this item declares. A pool's reservation has the pool's name."""
    kinds = (POOL, RESERVATION) if item.kind == POOL else (item.kind,)
    is_named = holding.name in map(holding.spelt, (item.name, *item.former_names))
    is_marked = holding.kind in kinds and is_named and (member.owns(holding) or not holding.fleet)
    return member.shares_place_with(holding) and (is_marked or bool(item.id and item.id == holding.id))


def _is_to_be_bought(member: Member, item: Item, holdings: Sequence[Holding]) -> bool:
    own = [each for each in holdings if each.kind == item.buys and _is(member, item, each)]
    return bool(item.buys and item.present) and all(each.ended and item.rebuys for each in own)


def _look_alikes(member: Member, item: Item, leftovers: Sequence[Holding]) -> Iterator[Holding]:
    for each in (each for each in leftovers if each.kind == item.buys):
        if each.kind != VM and not member.shares_place_with(each):
            continue
        is_namesake = each.name in map(each.spelt, (item.name, *item.former_names)) or item.name in each.aliases
        if not member.owns(each):
            # A block costs too much to rely on its name alone.
            is_alike = is_namesake or (each.kind == BLOCK and each.hardware in item.hardware)
            yield from [each] if is_alike and each.provider == member.provider else []
        elif not (member.purge and each.is_marked and each.kind != BLOCK) and not each.title.startswith(REBUILD_PREFIX):
            same_hardware = each.hardware in ("", *item.hardware) or _model(each) in {
                _model(each, name) for name in item.hardware
            }
            yield from [each] if is_namesake or same_hardware else []


def _model(holding: Holding, hardware: str = "") -> str:
    """Reduce a VM's profile to its GPU, so that one cloud's l40s and another's l40s-48gb.1x are alike."""
    name = (hardware or holding.hardware).lower()
    gpu = identify(name if hardware else holding.gpu_name or name) if holding.kind == VM else None
    return gpu.model if gpu else re.split(r"[-.]", name)[0] if holding.kind == VM else name


def _keeping_advice(member: Member, rival: Holding) -> str:
    if not member.owns(rival):
        return "If this fleet has been renamed, set gpufleet_moved_from to its former name."
    if rival.provider != member.provider:
        how = (
            f"add {rival.provider} to gpu_vm_providers"
            if member.is_placed
            else f"set gpu_vm_provider to {rival.provider}"
        )
        return f"A VM cannot change its provider, so to keep it {how}."
    return f"To keep it under the new name, set {'gpu_vm_' * (rival.kind == VM)}moved_from: {rival.title}."
