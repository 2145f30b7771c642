"""What AKS makes of a pool's PUT: its defaults, and its refusals."""

from __future__ import annotations

import re

from lab.azure.catalog import SYSTEM_SUBNET, VERSION, VNET_ID, Settings, require, size_named
from lab.web import Json

SPOT_KEY = "kubernetes.azure.com/scalesetpriority"
SPOT_TAINT = f"{SPOT_KEY}=spot:NoSchedule"
NODE_IMAGE = "AKSUbuntu-2404gen2containerd-202608.01.0"
IMMUTABLE = (
    *("vmSize", "maxPods", "osDiskType", "osDiskSizeGB", "osType", "gpuInstanceProfile", "gpuProfile", "type"),
    *("scaleSetPriority", "scaleSetEvictionPolicy", "spotMaxPrice", "hostGroupID", "availabilityZones"),
    *("vnetSubnetID", "podSubnetID", "capacityReservationGroupID"),
)
KEPT_WHEN_OMITTED = ("nodeLabels", "nodeTaints", "tags", "orchestratorVersion", "osSKU", "nodeImageVersion")
MUTABLE = ("count", "enableAutoScaling", "minCount", "maxCount", "mode", "upgradeSettings", "scaleDownMode")
READ_ONLY = ("provisioningState", "eTag", "currentOrchestratorVersion", "status")
_INERT = ("powerState", "kubeletDiskType", "enableNodePublicIP", "enableFIPS", "enableEncryptionAtHost")
_MUTABLE_DEFAULTS = {"count": 1, "enableAutoScaling": False, "mode": "User", "scaleDownMode": "Delete"}
_DEFAULTS = _MUTABLE_DEFAULTS | {
    "maxPods": 250,
    "osDiskSizeGB": 128,
    "osDiskType": "Managed",
    "osType": "Linux",
    "osSKU": "Ubuntu",
    "type": "VirtualMachineScaleSets",
    "vnetSubnetID": f"{VNET_ID}/subnets/{SYSTEM_SUBNET}",
    "orchestratorVersion": VERSION,
    "nodeImageVersion": NODE_IMAGE,
    "powerState": {"code": "Running"},
}


def is_spot(properties: Json) -> bool:
    return properties.get("scaleSetPriority") == "Spot"


def created(name: str, body: Json, settings: Settings) -> Json:
    longest = 6 if body.get("osType") == "Windows" else 12
    require(re.fullmatch(r"[a-z][a-z0-9]*", name) and len(name) <= longest, f"The pool name {name} is invalid.")
    given = _given(body)
    size = size_named(given.get("vmSize", ""))
    properties = _DEFAULTS | ({"gpuProfile": {"driver": "Install"}} if size.gpus else {}) | given
    if is_spot(properties):
        properties = {"scaleSetEvictionPolicy": "Delete", "spotMaxPrice": -1} | properties
        properties["nodeLabels"] = properties.get("nodeLabels", {}) | {SPOT_KEY: "spot"}
        properties["nodeTaints"] = list(dict.fromkeys([*properties.get("nodeTaints", []), SPOT_TAINT]))
    _check(properties, given)
    if properties["enableAutoScaling"]:
        within = properties["minCount"] <= properties["count"] <= properties["maxCount"]
        require(within, "The count must lie between minCount and maxCount.")
    zones = set(properties.get("availabilityZones", []))
    require(zones <= {"1", "2", "3"}, f"The zones {sorted(zones)} are not supported.", "AvailabilityZoneNotSupported")
    closed = settings.restricted.get(properties["vmSize"])
    offered = closed is None or (closed and zones.isdisjoint(closed))
    require(offered, f"The size {properties['vmSize']} is not available there.", "SkuNotAvailable")
    return properties


def updated(old: Json, body: Json, settings: Settings) -> Json:
    given = _given(body)
    for key in IMMUTABLE:
        same = key not in given or _comparable(given[key]) == _comparable(old.get(key, _UNSHOWN.get(key)))
        allowed = same or (key == "vmSize" and settings.size_change_rolls)
        require(allowed, f"Changing property 'properties.{key}' is not allowed.", "PropertyChangeNotAllowed")
    # Stricter than Azure may be: the field can start a rollback, and nobody has said what an unchanged one does.
    require("nodeImageVersion" not in given, "nodeImageVersion asks for a rollback, and there is no earlier image.")
    kept = {key: value for key, value in old.items() if body.get(key, "") is not None or key not in MUTABLE}
    if settings.omitted_fields_reset:
        kept = {key: value for key, value in old.items() if key not in MUTABLE}
    properties = _MUTABLE_DEFAULTS | kept | given
    _check(properties, given)
    if is_spot(properties):
        carried = SPOT_TAINT in properties["nodeTaints"] and SPOT_KEY in properties["nodeLabels"]
        require(carried, f"A Spot pool's label and taint {SPOT_KEY} cannot be removed.")
    if properties["enableAutoScaling"]:
        steady = properties["count"] == old["count"] or not settings.refuses_count_with_autoscaling
        require(steady, "The count cannot be changed along with the autoscaler.")
        if settings.update_enforces_range:
            properties["count"] = min(max(properties["count"], properties["minCount"]), properties["maxCount"])
    return properties


_UNSHOWN = {"scaleSetPriority": "Regular", "availabilityZones": []}


def _comparable(value: object) -> object:
    return sorted(value) if isinstance(value, list) else value.lower() if isinstance(value, str) else value


def _given(body: Json) -> Json:
    unknown = set(body) - {*IMMUTABLE, *KEPT_WHEN_OMITTED, *MUTABLE, *READ_ONLY, *_INERT}
    require(not unknown, f"The request has the unknown fields {sorted(unknown)}.", "UnmarshalError")
    return {key: value for key, value in body.items() if value is not None and key not in READ_ONLY}


def _check(properties: Json, given: Json) -> None:
    require(properties["mode"] in ("User", "System"), "The mode must be User or System.")
    least = int(properties["mode"] == "System")
    require(least <= properties["count"] <= 1000, f"The count must lie between {least} and 1000.")
    low, high = properties.get("minCount"), properties.get("maxCount")
    if properties["enableAutoScaling"]:
        require(None not in (low, high) and least <= low <= high <= 1000, "minCount and maxCount are not a range.")
    else:
        require(low is None and high is None, "minCount and maxCount need the autoscaler.")
    for key in set(properties.get("nodeLabels", {})) - ({SPOT_KEY} if is_spot(properties) else set()):
        require(not key.startswith(("kubernetes.azure.com/", "kubernetes.io/")), f"The label {key} is reserved.")
    for text in [*properties.get("nodeLabels", {}).values(), *properties.get("tags", {}).values()]:
        require(isinstance(text, str) and len(text) <= 256, "A label's or tag's value must be a short string.")
    for key in properties.get("tags", {}):
        require(not re.search(r"[<>%&\\?/]", key), f"The tag name {key} has a reserved character.", "InvalidTagName")
    for taint in properties.get("nodeTaints", []):
        well_formed = re.fullmatch(r"[\w./-]+(=[\w.-]*)?:(NoSchedule|PreferNoSchedule|NoExecute)", str(taint))
        require(well_formed, f"The taint {taint} is invalid.")
    require(properties.get("gpuProfile", {}).get("driver", "None") in ("Install", "None"), "The GPU driver is invalid.")
    if is_spot(properties):
        require(properties["mode"] == "User", "A Spot pool must be in User mode.")
        surges = {"maxSurge", "maxUnavailable"} & set(properties.get("upgradeSettings", {}))
        require(not surges and "type" in given, "Spot pools can't set max surge or max unavailable.")
        require(properties["spotMaxPrice"] == -1 or properties["spotMaxPrice"] > 0, "spotMaxPrice is invalid.")
        require("capacityReservationGroupID" not in properties, "A Spot pool cannot use a capacity reservation.")
    else:
        upgrades = properties.get("upgradeSettings", {})
        above_zero = [key for key in ("maxSurge", "maxUnavailable") if upgrades.get(key, "0") not in ("0", "0%")]
        require(len(above_zero) < 2, "maxSurge and maxUnavailable cannot both be above zero.")
        require(not {"scaleSetEvictionPolicy", "spotMaxPrice"} & set(properties), "The pool is not a Spot pool.")
