"""What an inventory declares, and what providers and journals show, in terms that all providers share. Pure."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .._core.deadline import Deadline
from .._core.marks import Mark
from .._core.values import Json
from .._kube.access import Access
from .._kube.nodes.machines import PoolMachines

VM, POOL, RESERVATION, BLOCK = "VM", "node pool", "reservation", "Capacity Block"


@dataclass(frozen=True)
class Item:
    """A VM, a pool or a block that a host declares."""

    kind: str
    name: str
    # The names that `moved_from` may stand for.
    former_names: tuple[str, ...] = ()
    present: bool = True
    # The kind that a run buys for it, if any, and the machine types that it may buy.
    buys: str = ""
    hardware: tuple[str, ...] = ()
    # Whether it may be bought again once it has ended.
    rebuys: bool = False
    # The id of an existing resource that it adopts.
    id: str = ""
    # For a pool, the Capacity Block that it selects. For a block, the end that it is to reach.
    block: str = ""
    extend_to: str = ""
    # The price of one machine, if the inventory states it.
    hourly_price: float | None = None


@dataclass(frozen=True)
class Member:
    """An inventory host. One without a provider only leads to the fleet's journal."""

    host: str
    provider: str
    fleet: str
    former_fleet: str = ""
    cluster: str = ""
    # Where the cluster's name is unique, such as a region or a resource group. Empty if the inventory leaves it open.
    scope: str = ""
    # None if the host's variables cannot be read, so that it may declare anything in its cluster.
    items: tuple[Item, ...] | None = ()
    # False if --limit leaves it out. It is not contacted, and what it declares still counts.
    in_play: bool = True
    connection: Json = field(default_factory=dict)
    journals: tuple[str, ...] = ("",)
    purge: bool = False
    allow_duplicate: bool = False
    # Its host's VM may go to any of several providers, and is one member for each.
    is_placed: bool = False
    # The declared prices, by machine type.
    prices: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(cls, fields: Json) -> Member:
        def frozen(values: Json) -> Json:
            return {key: tuple(each) if isinstance(each, list) else each for key, each in values.items()}

        items = None if fields["items"] is None else tuple(Item(**frozen(each)) for each in fields["items"])
        return cls(**frozen({**fields, "items": items}))

    @property
    def fleets(self) -> tuple[str, ...]:
        return Mark(self.fleet, "", "", self.former_fleet).fleets

    def shares_place_with(self, holding: Holding) -> bool:
        if self.is_placed and holding.is_placed:
            return True
        same_scope = not (self.scope and holding.scope) or self.scope.lower() == holding.scope.lower()
        return holding.provider == self.provider and holding.cluster == holding.spelt(self.cluster) and same_scope

    def owns(self, holding: Holding) -> bool:
        return holding.fleet in map(holding.spelt, self.fleets)


@dataclass(frozen=True)
class Holding:
    """Something that a provider or a journal shows. `fleet`, `cluster` and `name` are spelt as its mark spells them."""

    provider: str
    kind: str
    fleet: str
    name: str
    # Its name for people.
    title: str
    id: str = ""
    cluster: str = ""
    scope: str = ""
    hardware: str = ""
    # The provider's words for its GPU, where the machine type does not name it.
    gpu_name: str = ""
    # Its count and type of machines, in words.
    size: str = ""
    bills: bool = True
    # It has expired, or was ended from outside, so buying it again takes consent.
    ended: bool = False
    end_date: str = ""
    machines: int = 1
    address: str = ""
    # False for a pool without a mark, which only the journal can tie to a fleet.
    is_marked: bool = True
    # Its mark cannot change, so after a fleet's rename only its record says whose it is.
    is_mark_final: bool = False
    # The record of a request that may go to any of several providers has it.
    is_placed: bool = False
    # The keys under which the journal has seen it declared.
    aliases: tuple[str, ...] = ()
    # Set if only the journal shows it: the account that it was bought in.
    recorded_in: str | None = None
    hourly_cost: Callable[[], float | None] = field(default=lambda: None, compare=False)
    # What a pool that scales would cost at its limit.
    most_hourly_cost: Callable[[], float | None] = field(default=lambda: None, compare=False)
    # Spells a name as this provider's marks do.
    spell: Callable[[str], str] = field(default=str, compare=False)

    def spelt(self, text: str) -> str:
        return text and self.spell(text)


@dataclass(frozen=True)
class Listing:
    holdings: tuple[Holding, ...] = ()
    # Returns the access to the member's cluster, which may keep its journal.
    cluster: Callable[[], Access] | None = None


class Surveyor(ABC):
    """A reader of what one provider holds under our marks."""

    provider: str
    # For each kind of journal record that stands for a purchase, the kind of holding that it buys.
    record_kinds: Mapping[str, str] = {}

    @abstractmethod
    def listing(self, member: Member, deadline: Deadline) -> Listing:
        """List every fleet's holdings that the member's credentials can see."""

    def spell(self, text: str) -> str:
        """Spell a name as this provider's marks do."""
        return text

    def machines(self, options: Json, pool: str, deadline: Deadline) -> PoolMachines:
        """Open a pool for a repair, by the options of a module for any cluster. Only clusters have pools."""
        raise NotImplementedError

    def confirm(self, recorded: Holding, connection: Json, deadline: Deadline) -> Holding | None:
        """Look up what only a journal shows. Return None if it has gone, or `recorded` if it is in another account."""
        return recorded
