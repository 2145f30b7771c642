"""What the VM reconciler needs from a provider, which supplies one subclass of `Cloud`."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from enum import Enum
from typing import ClassVar

from .._core.deadline import Deadline
from .._core.errors import FleetError, ServiceError
from .._core.values import Json, format_time, parse_time
from .._gpu.models import Gpu, identify
from .._journal.ledger import Attempt
from .._journal.send import Refused

ON_DEMAND, SPOT, RESERVED = "on-demand", "spot", "reserved"
# In place of a provider's name, for a request that may go to any of several.
PLACED = "placed"
SSH_PORT_OPTION: Json = {"ssh_port": {"type": "int", "default": 22}}
IMAGE_OPTIONS: Json = {"location": {"type": "str"}, "image": {"type": "str"}}
DISK_OPTION: Json = {"disk_gib": {"type": "int", "default": 200}}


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
    reservation: str = ""
    # Set only where a request may go to any of several providers.
    provider: str = ""
    # What follows from the rest, and is not stored: the provider's words for the GPU, and an ISO code.
    gpu_name: str = field(default="", compare=False)
    country: str | None = field(default=None, compare=False)

    @classmethod
    def of_request(cls, request: Json) -> Hardware:
        return cls(**{key: request[key] for key in _STORED if key in request})

    def fields(self) -> Json:
        """Return what a request and a result say of it."""
        return {key: getattr(self, key) for key in _STORED if key in _STORED[:4] or getattr(self, key)}

    @property
    def gpu(self) -> Gpu | None:
        return identify(self.gpu_name or self.hardware_profile)

    @property
    def machine_type(self) -> str:
        """Name it as a price list does. Most profiles hold their size already."""
        profile = self.hardware_profile
        return profile if "." in profile or "_" in profile else f"{profile}.{self.gpu_count}x"

    def is_a(self, profile: str) -> bool:
        """Say whether this is the profile. One with a size, like l40s-48gb.1x, also matches the part before the dot."""
        return profile.lower() in (self.hardware_profile.lower(), self.hardware_profile.lower().partition(".")[0])

    def __str__(self) -> str:
        place = (f" on {self.provider}" if self.provider else "") + (f" in {self.location}" if self.location else "")
        payment = f"{self.capacity_type} {self.reservation}".strip()
        return f"{self.gpu_count} x {self.hardware_profile}, {payment}{place}"


_STORED = ("hardware_profile", "gpu_count", "capacity_type", "location", "reservation", "provider")
IsWanted = Callable[[Hardware], bool]


@dataclass(frozen=True)
class Offer:
    hardware: Hardware
    available: bool
    hourly_cost: float | None = None
    # Why this account cannot have it, whatever the stock.
    obstacle: str = ""
    # Offers with the same name here count against one quota.
    quota: str = ""
    # False where only a request can tell.
    is_stock_known: bool = True
    # When a reservation ends, in seconds since 1970.
    ends_at: float | None = None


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
    # It has failed because the provider, having accepted the request, found no machine for it.
    is_sold_out: bool = False
    # Its login, if that is not the cloud's usual one.
    user: str = ""


class Cloud(ABC):
    # The value of gpu_vm_provider, which also begins the names of its modules.
    provider: ClassVar[str]
    # Its name for people, if capitalising `provider` does not give it.
    title = ""
    # The login on its VMs.
    user: ClassVar[str]
    # The options for its credentials, and those that only its VM module has.
    connection_options: ClassVar[Json]
    vm_options: ClassVar[Json]
    bills_when_stopped = True
    can_rename = False
    needs_location = False
    names_account = True

    @abstractmethod
    def __init__(self, options: Json, deadline: Deadline) -> None:
        """Check the credentials' form. Send nothing."""

    @abstractmethod
    def account(self) -> str:
        """Name the account whose VMs the credentials see."""

    @abstractmethod
    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        """List everything that is sold, in stock or not. What is not wanted may lack its price."""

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

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        """List the offers for one who will not buy, and so need not wait for the reads that find their obstacles."""
        return self.offers(is_wanted)

    def recall(self, attempts: Sequence[Attempt]) -> list[Vm]:
        """Take in the places that these requests went to, and list the VMs of any that `listing` did not cover."""
        return []

    def account_for(self, hardware: Hardware) -> str:
        """Name the account that holds this hardware, if there are several."""
        return ""

    def other_accounts(self) -> frozenset[str]:
        return frozenset()

    def unanswered(self) -> dict[str, str]:
        """Say why each provider that was left out gave no answer."""
        return {}

    def proof_of_account(self, hardware: Hardware, public_key: str) -> str:
        """Return something that only this account has, where `account` cannot tell accounts apart."""
        return ""

    def confirm_account(self, account: str, proof: str) -> None:
        """Raise FleetError unless the credentials are those of the account that gave this proof."""
        return

    def renames(self, vms: Collection[Vm]) -> bool:
        return self.can_rename

    def rename(self, vm_id: str, label: str) -> None:
        raise FleetError(f"A VM on {self.provider} cannot be renamed.")

    def set_power(self, vm_id: str, running: bool) -> None:
        raise FleetError(f"The VM {vm_id} is stopped, and {self.provider} cannot start it. Terminate it, or ask them.")


def ssh_port(options: Json) -> int:
    if not 0 < (port := int(options.get("ssh_port", 22))) < 65536:
        raise FleetError(f"ssh_port is {port}. Give a port from 1 to 65535.")
    return port


@contextlib.contextmanager
def preparing(hardware: Hardware, local_codes: Collection[str] = ()) -> Iterator[None]:
    """Mark the calls that come before a create. Whatever goes wrong in them, no VM has been made."""
    try:
        yield
    except ServiceError as error:
        raise Refused(
            f"Cannot create a VM ({hardware}). {error}", error.code or "no reply", error.code in local_codes
        ) from error


@contextlib.contextmanager
def reading(unexpected: Callable[[], ServiceError]) -> Iterator[None]:
    """Turn a malformed reply into a ServiceError, or it would look like an empty fleet or end in a traceback."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise unexpected() from None


def epoch(text: str) -> float:
    """Parse a provider's time stamp. The fraction is read apart, since Python 3.9 accepts only some lengths of it."""
    whole, _dot, rest = text.partition(".")
    zone = rest.lstrip("0123456789")
    return parse_time(whole + zone, "A VM's creation time").timestamp() + float(f"0.{rest[: len(rest) - len(zone)]}0")


def time_text(moment: float | None) -> str | None:
    return format_time(datetime.fromtimestamp(moment, timezone.utc)) if moment else None
