"""Pools, subnets and VM sizes as Azure reports them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ...._core.marks import TAG_PREFIX, Mark
from ...._core.values import Json, dig
from ...._kube.nodes.taints import Taint
from ..client import Fault
from ..pool_map import AZURE_PREFIX, size_has_gpus

PROTECTED_TAG = f"{TAG_PREFIX}protected"
# On an empty pool that only shows whether Azure accepts its settings: the fleet that made it.
TRIAL_TAG = f"{TAG_PREFIX}trial"
# On a pool whose autoscaler we have stopped: its limits, as "0-4".
PAUSED_TAG = f"{TAG_PREFIX}paused"
# Our keys, and Azure's properties for them.
FIXED = {
    "vm_size": "vmSize",
    "vnet_subnet_id": "vnetSubnetID",
    "zones": "availabilityZones",
    "priority": "scaleSetPriority",
    "eviction_policy": "scaleSetEvictionPolicy",
    "spot_max_price": "spotMaxPrice",
    "gpu_driver": "gpuProfile",
    "gpu_instance_profile": "gpuInstanceProfile",
    "max_pods": "maxPods",
    "os_disk_size_gb": "osDiskSizeGB",
    "os_disk_type": "osDiskType",
    "capacity_reservation_group_id": "capacityReservationGroupID",
}
MUTABLE = {
    "mode": "mode",
    "should_enable_auto_scaling": "enableAutoScaling",
    "node_count": "count",
    "min_count": "minCount",
    "max_count": "maxCount",
    "node_labels": "nodeLabels",
    "node_taints": "nodeTaints",
    "tags": "tags",
}
# These stand under upgradeSettings, and change in place.
UPGRADE = {
    "max_surge": "maxSurge",
    "max_unavailable": "maxUnavailable",
    "undrainable_node_behavior": "undrainableNodeBehavior",
}
FAILED = ("Failed", "Canceled")


@dataclass(frozen=True)
class Resource:
    id: str
    name: str
    properties: Json

    @property
    def state(self) -> str:
        return str(self.properties.get("provisioningState") or "Succeeded")

    @property
    def failed(self) -> bool:
        return self.state in FAILED

    @property
    def in_progress(self) -> bool:
        return self.state not in ("Succeeded", *FAILED)


@dataclass(frozen=True)
class LivePool(Resource):
    @classmethod
    def parse(cls, item: Json) -> LivePool:
        return cls(item.get("id", ""), item["name"], item["properties"])

    @cached_property
    def settings(self) -> Json:
        """Return the settings under our keys, with Azure's defaults filled in, and without what AKS or we add."""
        found = {key: self.properties.get(name) for key, name in (FIXED | MUTABLE).items()}
        found |= {key: dig(self.properties, "upgradeSettings", name) for key, name in UPGRADE.items()}
        spot, scaling = found["priority"] == "Spot", bool(found["should_enable_auto_scaling"])
        return found | {
            "zones": sorted(found["zones"] or ()),
            "priority": found["priority"] or "Regular",
            "eviction_policy": (found["eviction_policy"] or "Delete") if spot else None,
            "spot_max_price": (found["spot_max_price"] or -1) if spot else None,
            "gpu_driver": dig(found, "gpu_driver", "driver", default="Install") if self.has_gpus else None,
            "should_enable_auto_scaling": scaling,
            "node_count": found["node_count"] or 0,
            "min_count": (found["min_count"] or 0) if scaling else None,
            "max_count": (found["max_count"] or 0) if scaling else None,
            "node_labels": without(found["node_labels"] or {}, AZURE_PREFIX),
            "node_taints": sorted(each for each in found["node_taints"] or () if not each.startswith(AZURE_PREFIX)),
            "tags": without(self.tags, TAG_PREFIX),
            "protected": PROTECTED_TAG in self.tags,
        }

    @property
    def tags(self) -> Json:
        return dict(self.properties.get("tags") or {})

    @property
    def taints(self) -> tuple[Taint, ...]:
        return tuple(map(taint_of, self.properties.get("nodeTaints") or ()))

    @property
    def mark(self) -> Mark | None:
        return Mark.read(self.tags, TAG_PREFIX)

    @property
    def paused(self) -> Json:
        """Return the settings that restart the autoscaler if we stopped it, and otherwise nothing."""
        limits = re.fullmatch(r"(\d+)-(\d+)", self.tags.get(PAUSED_TAG) or "")
        if not limits or self.settings["should_enable_auto_scaling"]:
            return {}
        return {"should_enable_auto_scaling": True, "min_count": int(limits[1]), "max_count": int(limits[2])}

    @property
    def count(self) -> int:
        return int(self.settings["node_count"])

    @property
    def has_gpus(self) -> bool:
        return size_has_gpus(self.properties.get("vmSize") or "")

    @property
    def is_system(self) -> bool:
        return self.properties.get("mode") == "System"

    @property
    def etag(self) -> str:
        return str(self.properties.get("eTag") or "")

    @property
    def error(self) -> str | None:
        reason = Fault.parse(dig(self.properties, "status", "provisioningError", default={})).text
        return (reason or "Azure gives no reason") if self.failed else None

    def uses(self, subnet: Subnet) -> bool:
        return subnet.id.lower() in (str(self.properties.get(key)).lower() for key in ("vnetSubnetID", "podSubnetID"))

    def describe(self) -> Json:
        fleet = self.mark.fleet if self.mark else None
        return self.settings | {"provisioning_state": self.state, "error": self.error, "fleet": fleet}


@dataclass(frozen=True)
class Subnet(Resource):
    @classmethod
    def parse(cls, item: Json) -> Subnet:
        return cls(item["id"], item["name"], item["properties"])

    @property
    def prefixes(self) -> tuple[str, ...]:
        listed = self.properties.get("addressPrefixes") or [self.properties.get("addressPrefix")]
        return tuple(sorted(filter(None, listed)))

    @property
    def addresses_in_use(self) -> int:
        return len(self.properties.get("ipConfigurations") or ())

    def attached(self, key: str) -> str:
        return str(dig(self.properties, key, "id", default=""))


@dataclass(frozen=True)
class VmSize:
    name: str
    family: str
    capabilities: Mapping[str, str]
    zones: frozenset[str]
    # Azure's reason if the subscription may not use it in this location.
    restriction: str = ""

    @classmethod
    def parse(cls, item: Json) -> VmSize:
        restrictions = item.get("restrictions") or ()
        zones = {zone for place in item.get("locationInfo") or () for zone in place.get("zones") or ()}
        for each in restrictions:
            zones -= set(dig(each, "restrictionInfo", "zones", default=()) if each["type"] == "Zone" else ())
        barred = (each.get("reasonCode") or "restricted" for each in restrictions if each["type"] == "Location")
        capabilities = {each["name"]: each["value"] for each in item.get("capabilities") or ()}
        return cls(item["name"], item.get("family") or "", capabilities, frozenset(zones), next(barred, ""))

    def amount(self, capability: str) -> float:
        """Return a capability as a number, or zero if Azure does not give it."""
        return float(self.capabilities.get(capability) or 0)

    def lacks(self, capability: str) -> bool:
        return self.capabilities.get(capability, "").lower() == "false"


def taint_of(text: str) -> Taint:
    """Parse a taint that Azure has accepted, and that therefore needs no validation."""
    pair, _colon, effect = text.rpartition(":")
    key, _equals, value = pair.partition("=")
    return Taint(key, value, effect)


def without(values: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {key: value for key, value in values.items() if not key.startswith(prefix)}
