"""What the stand-in sells, and how it can be told to behave."""

from __future__ import annotations

from dataclasses import dataclass, field

PROJECT_ID, PROJECT_NAME = "5d1c0b7e-2f43-4a9b-8c66-0e7a1d94b3f2", "research"
OTHER_PROJECT_ID = "0b9f4e62-6a1d-4c35-b7e8-93d2c5a8f104"
LOCATIONS = ("us-east1-a", "us-southcentral1-a")
# GPUs, their model, and the accelerator label.
PRODUCTS = {
    "h100-80gb-sxm-ib.8x": (8, "H100", "nvidia-h100-80gb-sxm-ib"),
    "l40s-48gb.1x": (1, "L40S", "nvidia-l40s-48gb"),
    "mi300x-192gb-ib.8x": (8, "MI300X", "amd-mi300x-192gb-ib"),
    "c1a.8x": (0, "", ""),
}
# A name, its tags, and the locations that have it. Crusoe's description spells one without its zone.
IMAGES = (
    ("ubuntu22.04", ("2025-01-01",), LOCATIONS),
    ("ubuntu22.04", ("latest",), ("us-east1", "us-southcentral1")),
    ("ubuntu24.04", ("latest",), ("us-southcentral1-a",)),
)
CLUSTER_VERSION = "1.33.4-cmk.3"
# The last is the default.
POOL_VERSIONS = {
    "1.32.7-cmk.2": [],
    "1.33.4-cmk.9": ["ephemeral_storage_for_containerd"],
    "1.33.4-cmk.12": ["ephemeral_storage_for_containerd", "node_taints"],
}


@dataclass
class Settings:
    operation_seconds: float = 0.3
    # Instances that can still be made. None is no limit.
    stock: int | None = None
    nodes_join: bool = True
    ssh_answers: bool = True
    page_size: int = 2
    # Types of VM. What is `sold_out` shows so, and what is `refused` shows as available.
    sold_out: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)

    # Crusoe's documents leave each of these open.
    unique_names: bool = False
    missing_status: int = 404
    absent_count_means_zero: bool = False
    adds_own_labels: bool = False
    labels_at_registration: bool = True
    bare_results: bool = False
    operations_name_their_pool: bool = True
    listed_while_creating: bool = True
    shortfall_lowers_count: bool = False
    base64_credentials: bool = False
    listing_delay: float = 0.0
    keeps_deleted: bool = False
    refuses_at_once: bool = False
    stopped_state: str = "STATE_SHUTOFF"

    def flip_unconfirmed(self) -> None:
        self.missing_status = 403
        self.listing_delay, self.stopped_state = 0.3, "STATE_STOPPED"
        self.keeps_deleted = self.refuses_at_once = True
        self.unique_names = self.absent_count_means_zero = self.adds_own_labels = self.bare_results = True
        self.shortfall_lowers_count = self.base64_credentials = True
        self.labels_at_registration = self.operations_name_their_pool = self.listed_while_creating = False
