"""Decides what is imported: only what a provider can take over, and Terraform can let go of on its own. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .addresses import Address
from .findings import Importer, LeftOut, Pool, State
from .state import Resource

TWICE = "the state has another pool of that name for the same cluster"
INSEPARABLE = (
    "other instances of its block stay, and only one with a plain for_each key can go alone. "
    "Move it to a block of its own"
)


@dataclass(frozen=True)
class Selection:
    pools: list[Pool]
    left_out: list[LeftOut]
    # The managed resources that no provider has anything to say about.
    unrelated: list[Resource]

    @property
    def taken(self) -> list[Resource]:
        return list(dict.fromkeys(resource for pool in self.pools for resource in pool.resources))

    @property
    def staying(self) -> list[Resource]:
        return [*(left.resource for left in self.left_out), *self.unrelated]

    @property
    def split_blocks(self) -> set[str]:
        """Return the blocks of which something stays with Terraform."""
        return {each.address.block for each in self.staying}


def select(state: State, importers: Sequence[Importer]) -> Selection:
    """Ask the providers until nothing more is barred. A pool that must stay may keep its class there too."""
    while True:
        findings = [finding for importer in importers for finding in importer(state)]
        pools = [each for each in findings if isinstance(each, Pool)]
        left_out = [each for each in findings if isinstance(each, LeftOut)]
        known = {*(resource for pool in pools for resource in pool.resources), *(each.resource for each in left_out)}
        selection = Selection(pools, left_out, [r for r in state.resources if r.is_managed and r not in known])
        if not (barred := dict(_barred(selection))):
            return selection
        resources = [replace(each, obstacle=barred[each]) if each in barred else each for each in state.resources]
        state = replace(state, resources=resources)


def _barred(selection: Selection) -> Iterator[tuple[Resource, str]]:
    split = selection.split_blocks
    # A for_each inside a module is shared by all its instances, so taking a key out would destroy the others'.
    keys_in_use = {(each.address.block, each.address.key) for each in selection.staying}
    for each in selection.taken:
        block, key = each.address.block, each.address.key
        if (block in split and not _can_go_alone(each.address)) or (block, key) in keys_in_use:
            yield each, INSEPARABLE
    names = Counter((repr(pool.cluster), pool.name) for pool in selection.pools)
    yield from ((pool.resources[0], TWICE) for pool in selection.pools if names[repr(pool.cluster), pool.name] > 1)


def _can_go_alone(address: Address) -> bool:
    """Under `count`, the instances after a missing one would be renumbered, and so replaced."""
    return isinstance(address.key, str) and not address.is_hidden
