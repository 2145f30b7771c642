"""What a repair needs from a provider in order to replace one machine of a pool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..api import Kube
from .state import Node


@dataclass(frozen=True)
class PoolState:
    # The fleet in its mark, or empty if it has none.
    fleet: str
    # The provider's name for the machine of each node.
    machine_of: Mapping[str, str]
    machines: Collection[str]
    # The number of machines that it is set to have, or None if an autoscaler decides.
    size: int | None
    # The machines whose end has begun.
    going: Collection[str] = ()
    # An operation that must end before the pool takes another.
    awaited: str = ""


class PoolMachines(ABC):
    """One pool's machines, and the way into their cluster."""

    kube: Kube
    selector: str
    # False if the end of a machine lowers the pool's size.
    refills = True

    @abstractmethod
    def read(self, nodes: Sequence[Node], doomed: Collection[str]) -> PoolState | None:
        """Read the pool, or return None if there is none. `doomed` are the machines that may be going."""

    @abstractmethod
    def terminate(self, machine: str) -> None:
        """End one machine, and no other. It does not drain."""

    def resize(self, size: int) -> None:
        """Set the size of a pool that does not refill. The size is absolute, so a repeat buys nothing."""
        raise NotImplementedError
