"""The lab's subscription, and the switches for what Azure's documents leave open."""

from __future__ import annotations

from dataclasses import dataclass, field

from lab.calls import Refusal
from lab.web import Json

TENANT = "00000000-0000-4000-8000-00000000000a"
SUBSCRIPTION = "00000000-0000-4000-8000-00000000000b"
CLIENT_ID = "00000000-0000-4000-8000-00000000000c"
SECRET = "lab-azure-client-secret"
RESOURCE_GROUP = "rg-robotics"
CLUSTER = "robotics"
LOCATION = "westus3"
VERSION = "1.34.1"

GROUP_ID = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}"
CLUSTER_ID = f"{GROUP_ID}/providers/Microsoft.ContainerService/managedClusters/{CLUSTER}"
NODE_GROUP = f"MC_{RESOURCE_GROUP}_{CLUSTER}_{LOCATION}"
VNET_ID = f"{GROUP_ID}/providers/Microsoft.Network/virtualNetworks/vnet-robotics"
NSG_ID = f"{GROUP_ID}/providers/Microsoft.Network/networkSecurityGroups/nsg-robotics"
NAT_GATEWAY_ID = f"{GROUP_ID}/providers/Microsoft.Network/natGateways/nat-robotics"
VNET_RANGE = "10.0.0.0/16"
SYSTEM_SUBNET, SYSTEM_RANGE = "snet-aks", "10.0.5.0/24"


@dataclass(frozen=True)
class Size:
    family: str
    cpus: int
    memory_gb: int
    gpus: int = 0
    model: str = ""  # one of the simulated kubelet's


SIZES = {
    "Standard_B4ms": Size("standardBSFamily", 4, 16),
    "Standard_D4ds_v5": Size("standardDDSv5Family", 4, 16),
    "Standard_D8ds_v5": Size("standardDDSv5Family", 8, 32),
    "Standard_NC4as_T4_v3": Size("Standard NCASv3_T4 Family", 4, 28, 1, "T4"),
    "Standard_NV36ads_A10_v5": Size("StandardNVADSA10v5Family", 36, 440, 1, "A10G"),
    "Standard_NC24ads_A100_v4": Size("StandardNCADSA100v4Family", 24, 220, 1, "A100"),
    "Standard_NC40ads_H100_v5": Size("StandardNCadsH100v5Family", 40, 320, 1, "H100"),
    "Standard_ND96isr_H100_v5": Size("standardNDSH100v5Family", 96, 1900, 8, "H100"),
}


@dataclass
class Settings:
    operation_seconds: float = 0
    retry_after: int | None = 1  # on a long operation's answers
    page_size: int = 100
    token_lifetime: int = 3600
    private_address: str | None = None  # makes the cluster private, and puts this URL in its credentials
    cluster_busy: bool = False  # someone else's operation, such as an automatic upgrade
    # vCPU limits by a family's name, "cores" or "lowPriorityCores".
    quota: dict[str, int] = field(default_factory=dict)
    restricted: dict[str, list[str]] = field(default_factory=dict)  # a size's closed zones; [] closes the location
    disallowed_sizes: set[str] = field(default_factory=set)  # a policy denies their scale sets, even with no node
    sold_out: set[str] = field(default_factory=set)  # sizes whose operations end Failed with AllocationFailed
    nodes_join: bool = True
    gpus_appear: bool = True  # whether new nodes advertise their GPUs
    autoscaler_runs: bool = True
    scale_down_seconds: float | None = None  # how long an empty node stays; None is for ever
    # Left open by the documents.
    flat_errors: bool = True  # AKS's errors have no `error` wrapper
    async_header: bool = True  # otherwise only Location
    etags: bool = True
    etag_needs_quotes: bool = False
    omitted_fields_reset: bool = True  # a PUT resets the mutable fields that it leaves out
    size_change_rolls: bool = False  # a changed vmSize replaces every node, where otherwise it is refused
    refuses_count_with_autoscaling: bool = False
    update_enforces_range: bool = False  # an update moves the count into min..max
    deletion_honours_budgets: bool = True
    subnet_release_seconds: float = 0
    network_busy_is_429: bool = False
    lowercase_ids: bool = False
    lists_gpu_capability: bool = True


class Throttled(Refusal):
    def __init__(self, seconds: int) -> None:
        super().__init__("Throttled", "The request was throttled.", 429)
        self.seconds = seconds


def require(holds: object, message: str, code: str = "InvalidParameter", status: int = 400) -> None:
    if not holds:
        raise Refusal(code, message, status)


def size_named(name: str) -> Size:
    found = [size for key, size in SIZES.items() if key.lower() == name.lower()]
    require(found, f"Virtual Machine size: '{name}' is not supported in {LOCATION}.", "VMSizeNotSupported")
    return found[0]


def skus(settings: Settings) -> list[Json]:
    disk = {"resourceType": "disks", "name": "Premium_LRS", "locations": [LOCATION], "restrictions": []}
    return [disk, *(_sku(name, size, settings) for name, size in SIZES.items())]


def _sku(name: str, size: Size, settings: Settings) -> Json:
    capabilities = {"vCPUs": size.cpus, "MemoryGB": size.memory_gb, "EphemeralOSDiskSupported": True}
    capabilities["CapacityReservationSupported"] = "H100" not in name
    if settings.lists_gpu_capability:
        capabilities |= {"LowPriorityCapable": "_B" not in name} | ({"GPUs": size.gpus} if size.gpus else {})
    restrictions = []
    if (zones := settings.restricted.get(name)) is not None:
        where = {"locations": [LOCATION]} | ({"zones": zones} if zones else {})
        restriction = {"type": "Zone" if zones else "Location", "values": [LOCATION], "restrictionInfo": where}
        restrictions.append(restriction | {"reasonCode": "NotAvailableForSubscription"})
    return {
        "resourceType": "virtualMachines",
        "name": name,
        "family": size.family,
        "locations": [LOCATION],
        "locationInfo": [{"location": LOCATION, "zones": ["1", "2", "3"]}],
        "capabilities": [{"name": key, "value": str(value)} for key, value in capabilities.items()],
        "restrictions": restrictions,
    }
