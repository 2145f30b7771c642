"""The lab's Google project, its machine types, and the switches that a test can set."""

from __future__ import annotations

from dataclasses import dataclass, field

from lab.calls import Refusal
from lab.cluster.programs import KUBERNETES_VERSION

PROJECT, REGION, CLUSTER = "acme-research", "us-central1", "vision"
ZONES = tuple(f"{REGION}-{letter}" for letter in "abc")
# The region has a zone that its clusters do not use unless a pool asks for it.
ALL_ZONES = (*ZONES, f"{REGION}-f")
SYSTEM_POOL = "default-pool"
VERSION = f"{KUBERNETES_VERSION.removeprefix('v')}-gke.1000"
END_OF_SUPPORT = "2099-01-01T00:00:00Z"
COMPUTE_LINK = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
CONTAINER_LINK = f"https://container.googleapis.com/v1/projects/{PROJECT}"
SCOPES = "https://www.googleapis.com/auth/"
LOCAL_SSD_GB = 375


@dataclass(frozen=True)
class MachineType:
    cpus: int
    memory_gb: int
    accelerator: str = ""
    gpus: int = 0
    local_ssds: int = 0


MACHINE_TYPES = {
    "e2-medium": MachineType(2, 4),
    "e2-standard-4": MachineType(4, 16),
    "n1-standard-8": MachineType(8, 30),
    "g2-standard-4": MachineType(4, 16, "nvidia-l4", 1),
    "g2-standard-8": MachineType(8, 32, "nvidia-l4", 1),
    "g2-standard-12": MachineType(12, 48, "nvidia-l4", 1),
    "g2-standard-16": MachineType(16, 64, "nvidia-l4", 1),
    "g2-standard-24": MachineType(24, 96, "nvidia-l4", 2),
    "g2-standard-48": MachineType(48, 192, "nvidia-l4", 4),
    "g2-standard-96": MachineType(96, 384, "nvidia-l4", 8),
    "a2-highgpu-1g": MachineType(12, 85, "nvidia-tesla-a100", 1),
    "a2-highgpu-2g": MachineType(24, 170, "nvidia-tesla-a100", 2),
    "a2-highgpu-8g": MachineType(96, 680, "nvidia-tesla-a100", 8),
    "a2-ultragpu-1g": MachineType(12, 170, "nvidia-a100-80gb", 1, 1),
    "a3-highgpu-8g": MachineType(208, 1872, "nvidia-h100-80gb", 8, 16),
    "a3-megagpu-8g": MachineType(208, 1872, "nvidia-h100-mega-80gb", 8, 16),
    "a3-ultragpu-8g": MachineType(224, 2952, "nvidia-h200-141gb", 8, 32),
    "a4-highgpu-8g": MachineType(224, 3968, "nvidia-b200", 8, 32),
}
# An N1 machine has no GPU of its own, and takes these.
ATTACHABLE = {("nvidia-tesla-t4", count) for count in (1, 2, 4)}
# Each accelerator's model in the lab's kubelet, and the slices that each MIG size makes of one card.
_SLICES_80GB = {"1g.10gb": 7, "2g.20gb": 3, "3g.40gb": 2, "7g.80gb": 1}
ACCELERATORS: dict[str, tuple[str, dict[str, int]]] = {
    "nvidia-tesla-t4": ("T4", {}),
    "nvidia-l4": ("L4", {}),
    "nvidia-tesla-a100": ("A100", {"1g.5gb": 7, "2g.10gb": 3, "3g.20gb": 2, "7g.40gb": 1}),
    "nvidia-a100-80gb": ("A100-80GB", _SLICES_80GB),
    "nvidia-h100-80gb": ("H100", _SLICES_80GB | {"1g.20gb": 4}),
    "nvidia-h100-mega-80gb": ("H100", _SLICES_80GB | {"1g.20gb": 4}),
    "nvidia-h200-141gb": ("H200", {"1g.18gb": 7, "1g.35gb": 4, "2g.35gb": 3, "3g.71gb": 2, "7g.141gb": 1}),
    "nvidia-b200": ("B200", {"1g.23gb": 7, "1g.45gb": 4, "2g.45gb": 3, "3g.90gb": 2, "7g.180gb": 1}),
}


@dataclass
class Settings:
    token_lifetime: int = 3600
    # In place of the manual's role.
    permissions: set[str] | None = None
    page_size: int = 2
    operation_seconds: float = 0
    # How long an operation waits for machines before it fails. GKE's has been seen to wait 35 minutes.
    stockout_seconds: float = 0
    # How long an instance outlasts the operation that deletes or recreates it.
    instance_seconds: float = 0.3
    # How long budgets hold up the deletion of a pool that respects them.
    budget_seconds: float = 3600
    # Pairs of a zone and a machine type that it lacks.
    not_offered: set[tuple[str, str]] = field(default_factory=set)
    # GKE is running an operation of its own on every cluster.
    cluster_busy: bool = False
    concurrent_operations: int = 5
    nodes_join: bool = True
    gpus_appear: bool = True
    # Someone runs the driver's installer on pools with INSTALLATION_DISABLED.
    manual_driver: bool = False
    # What new nodes get for DEFAULT and LATEST, if not the kubelet's own version.
    drivers: dict[str, str] = field(default_factory=dict)
    autoscaler_runs: bool = True
    scale_down_seconds: float | None = None
    # The rest are unconfirmed.
    error_outlasts_recovery: bool = True
    channel_needs_auto_upgrade: bool = False
    refuses_duplicate_taint: bool = True
    # An update of the taints that leaves out GKE's own does not remove them.
    keeps_own_taints: bool = False
    specific_driver_available: bool = True
    update_needs_version_and_image: bool = False
    remembers_request_ids: bool = True
    # A reservation may leave out the GPUs and local SSDs that come with its machine type.
    completes_reservations: bool = False

    def offers(self, zone: str, machine_type: str) -> bool:
        return zone in ALL_ZONES and machine_type in MACHINE_TYPES and (zone, machine_type) not in self.not_offered


def require(holds: object, message: str, code: str = "INVALID_ARGUMENT", status: int = 400) -> None:
    if not holds:
        raise Refusal(code, message, status)
