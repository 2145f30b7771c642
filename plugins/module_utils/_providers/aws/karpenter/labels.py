"""The labels that Karpenter gives a node of an instance type, worked out before there is one. Pure."""

from __future__ import annotations

import re

from ...._core.values import Json, dig
from ...._kube.nodes.karpenter import INSTANCE_TYPE_LABEL
from ..compute import Compute


def labels_of_type(compute: Compute, instance_type: str, description: Json) -> dict[str, str]:
    """Derive a type's node labels from EC2's `description` of it. A trait that the type lacks has no label."""
    family, _dot, size = instance_type.partition(".")
    name = re.match(r"([a-z]+)(?:-\d+tb)?(\d+)", family)
    gpu = dig(description, "GpuInfo", "Gpus", default=[{}])[0]
    cards = dig(description, "NetworkInfo", "NetworkCards", default=())
    traits = {
        "category": name and name[1],
        "generation": name and name[2],
        "family": family,
        "size": size,
        "capability-flex": "-flex" in family,
        "tenancy": "default",
        "hypervisor": description.get("Hypervisor"),
        "cpu": dig(description, "VCpuInfo", "DefaultVCpus"),
        "cpu-manufacturer": dig(description, "ProcessorInfo", "Manufacturer"),
        "cpu-sustained-clock-speed-mhz": _thousands(dig(description, "ProcessorInfo", "SustainedClockSpeedInGhz")),
        "memory": dig(description, "MemoryInfo", "SizeInMiB"),
        "local-nvme": dig(description, "InstanceStorageInfo", "TotalSizeInGB"),
        "ebs-bandwidth": dig(description, "EbsInfo", "EbsOptimizedInfo", "MaximumBandwidthInMbps"),
        "network-bandwidth": _thousands(sum(card.get("BaselineBandwidthInGbps", 0) for card in cards)),
        "encryption-in-transit-supported": dig(description, "NetworkInfo", "EncryptionInTransitSupported"),
        "gpu-name": gpu.get("Name"),
        "gpu-manufacturer": gpu.get("Manufacturer"),
        "gpu-count": gpu.get("Count"),
        "gpu-memory": dig(gpu, "MemoryInfo", "SizeInMiB"),
    }
    is_arm = "arm64" in dig(description, "ProcessorInfo", "SupportedArchitectures", default=())
    return {
        INSTANCE_TYPE_LABEL: instance_type,
        "kubernetes.io/arch": "arm64" if is_arm else "amd64",
        "kubernetes.io/os": "linux",
        **{
            compute.label(f"instance-{trait}"): str(value).lower().replace(" ", "-")
            for trait, value in traits.items()
            if value is not None
        },
    }


def _thousands(amount: float | None) -> int | None:
    return round(amount * 1000) if amount else None
