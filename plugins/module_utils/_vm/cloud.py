"""What the VM reconciler needs from a provider, which supplies one subclass of `Cloud`."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from typing import ClassVar

from .._core.deadline import Deadline
from .._core.errors import FleetError, ServiceError
from .._core.values import Json, format_time, parse_time

ON_DEMAND = "on-demand"


class State(str, Enum):
    PENDING = "pending"  # also any state that we do not know, since it may bill
    READY = "ready"
    STOPPED = "stopped"
    FAILED = "failed"
    TERMINATING = "terminating"
    TERMINATED = "terminated"


@dataclass(frozen=True)
class Hardware:
    hardware_profile: str = ""
    gpu_count: int = 0
    capacity_type: str = ON_DEMAND
    location: str | None = None

    def is_a(self, profile: str) -> bool:
        """Say whether this is the profile. One with a size, like l40s-48gb.1x, also matches the part before the dot."""
        return profile.lower() in (self.hardware_profile.lower(), self.hardware_profile.lower().partition(".")[0])

    def __str__(self) -> str:
        place = f" in {self.location}" if self.location else ""
        return f"{self.gpu_count} x {self.hardware_profile}, {self.capacity_type}{place}"


@dataclass(frozen=True)
class Offer:
    hardware: Hardware
    available: bool
    hourly_cost: float | None = None


@dataclass(frozen=True)
class Vm:
    id: str
    state: State
    # The provider's own word for the state.
    status: str
    # The name at the provider.
    label: str = ""
    created: float = 0.0
    hardware: Hardware = Hardware()
    host: str | None = None
    port: int = 22
    # Disks that outlive the VM.
    volumes: tuple[str, ...] = ()


class Cloud(ABC):
    # The value of gpu_vm_provider, which also begins the names of its three modules.
    provider: ClassVar[str]
    # The login on its VMs.
    user: ClassVar[str]
    # The options for its credentials, those that only its VM module has, and those that narrow a list of offers.
    connection_options: ClassVar[Json]
    vm_options: ClassVar[Json]
    offer_options: ClassVar[Json]
    lists_prices = True
    bills_when_stopped = True
    can_rename = False
    needs_location = False

    @abstractmethod
    def __init__(self, options: Json, deadline: Deadline) -> None:
        """Check the credentials' form. Send nothing."""

    @abstractmethod
    def account(self) -> str:
        """Name the account whose VMs the credentials see."""

    @abstractmethod
    def offers(self) -> list[Offer]:
        """List everything that is sold, in stock or not."""

    @abstractmethod
    def listing(self) -> list[Vm]:
        """List all the account's VMs. The list may lag, but it is never cut short."""

    @abstractmethod
    def find(self, vm_id: str) -> Vm | None:
        """Look up a VM by id. Return None only if the provider says that there is no such VM."""

    @abstractmethod
    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        """Send one request and return the id. Raise Refused, or ServiceError when the outcome is unknown."""

    @abstractmethod
    def terminate(self, vm_id: str) -> None:
        """Terminate a VM, which is safe to repeat. Raise Replan if the provider will accept it only later."""

    def rename(self, vm_id: str, label: str) -> None:
        raise FleetError(f"A VM on {self.provider} cannot be renamed.")

    def set_power(self, vm_id: str, running: bool) -> None:
        raise FleetError(f"The VM {vm_id} is stopped, and {self.provider} cannot start it. Terminate it, or ask them.")


@contextlib.contextmanager
def reading(unexpected: Callable[[], ServiceError]) -> Iterator[None]:
    """Turn a malformed reply into a ServiceError, or it would look like an empty fleet or end in a traceback."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError):
        raise unexpected() from None


def epoch(text: str) -> float:
    """Parse a provider's time stamp. The fraction is read apart, since Python 3.9 accepts only some lengths of it."""
    whole, _dot, rest = text.partition(".")
    zone = rest.lstrip("0123456789")
    return parse_time(whole + zone, "A VM's creation time").timestamp() + float(f"0.{rest[: len(rest) - len(zone)]}0")


def time_text(moment: float | None) -> str | None:
    return format_time(datetime.fromtimestamp(moment, timezone.utc)) if moment else None
