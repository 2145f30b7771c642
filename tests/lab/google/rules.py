"""What GKE accepts in a node pool, what it adds to one, and what a change does to its nodes."""

from __future__ import annotations

import copy
import re

from lab.cluster.api import timestamp
from lab.google.books import GkeCluster
from lab.google.catalog import (
    ACCELERATORS,
    ATTACHABLE,
    END_OF_SUPPORT,
    MACHINE_TYPES,
    SCOPES,
    Settings,
    require,
)
from lab.google.nodes import EFFECTS
from lab.google.wire import without_defaults
from lab.web import Json

GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NO_SCHEDULE"}
QUEUED_TAINT = {"key": "cloud.google.com/gke-queued", "value": "true", "effect": "NO_SCHEDULE"}
RESERVATION_KEY = "compute.googleapis.com/reservation-name"
# An update's fields, by where they land in the pool.
_WRAPPED = {"labels": "labels", "resourceLabels": "labels", "taints": "taints", "tags": "tags"}
_OF_POOL = ("locations", "upgradeSettings", "maintenancePolicy", "nodeDrainConfig", "queuedProvisioning")
_OF_CONFIG = (
    *("machineType", "diskType", "diskSizeGb", "imageType", "kubeletConfig", "linuxNodeConfig", "gvnic"),
    *("gcfsConfig", "accelerators", "flexStart", "maxRunDuration", "workloadMetadataConfig", "fastSocket"),
)
_ADDRESSING = ("name", "etag", "projectId", "zone", "clusterId", "nodePoolId")
_OUTPUT_ONLY = ("status", "statusMessage", "conditions", "etag", "selfLink", "instanceGroupUrls")


def created(cluster: GkeCluster, body: Json, settings: Settings) -> Json:
    pool = {key: value for key, value in without_defaults(copy.deepcopy(body)).items() if key not in _OUTPUT_ONLY}
    named = re.fullmatch(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?", pool.get("name", ""))
    require(named, "Node_pool.name must be at most 40 lowercase letters, digits and hyphens, and begin with a letter.")
    pool = {
        "locations": list(cluster.zones),
        "version": cluster.version,
        "management": {"autoUpgrade": True, "autoRepair": True},
        "upgradeSettings": {"maxSurge": 1},
        "maxPodsConstraint": {"maxPodsPerNode": "110"},
    } | pool
    config = pool["config"] = {
        "machineType": "e2-medium",
        "diskSizeGb": 100,
        "diskType": "pd-balanced",
        "imageType": "COS_CONTAINERD",
        "serviceAccount": "default",
        "oauthScopes": [f"{SCOPES}logging.write", f"{SCOPES}monitoring"],
    } | pool.get("config", {})
    config["metadata"] = {"disable-legacy-endpoints": "true"} | config.get("metadata", {})
    size = MACHINE_TYPES.get(config["machineType"])
    if size and size.gpus:
        config.setdefault("accelerators", [{"acceleratorType": size.accelerator, "acceleratorCount": str(size.gpus)}])
    if size and size.local_ssds and "localNvmeSsdBlockConfig" not in config:
        config.setdefault("ephemeralStorageLocalSsdConfig", {}).setdefault("localSsdCount", size.local_ssds)
    if config.get("accelerators") and any(not each.accelerator for each in cluster.pools.values()):
        doubled = any(_identity(each) == _identity(GPU_TAINT) for each in config.get("taints", []))
        require(not (doubled and settings.refuses_duplicate_taint), "Found more than one taint nvidia.com/gpu.")
        _add_taint(config, GPU_TAINT)
    if pool.get("queuedProvisioning", {}).get("enabled"):
        _add_taint(config, QUEUED_TAINT)
    count = pool.get("initialNodeCount", 0)
    require(count >= 0, "Node_pool.initial_node_count must not be negative.")
    require(not (count and _waits_for_capacity(pool)), "A flex-start or queued pool must be created with 0 nodes.")
    return checked(cluster, pool, settings)


def updated(cluster: GkeCluster, old: Json, body: Json, settings: Settings) -> Json:
    pool, changes = copy.deepcopy(old), {key: value for key, value in body.items() if key not in _ADDRESSING}
    complete = {"nodeVersion", "imageType"} <= changes.keys()
    require(complete or not settings.update_needs_version_and_image, "node_version and image_type are required.")
    require(changes, "At least one field to update must be given.")
    for key, value in copy.deepcopy(changes).items():
        if key in _WRAPPED:
            require(set(value) <= {_WRAPPED[key]}, f"Invalid JSON payload received. Unknown name in '{key}'.")
            pool["config"][key] = value.get(_WRAPPED[key])
        elif key in _OF_CONFIG:
            pool["config"][key] = int(value) if key == "diskSizeGb" else value
        elif key == "nodeVersion":
            pool["version"] = cluster.version if value in ("-", "latest") else value
        else:
            require(key in _OF_POOL, f'Invalid JSON payload received. Unknown name "{key}": Cannot find field.')
            pool[key] = value
    pool = without_defaults(pool)
    require(old["config"].get("accelerators") or "accelerators" not in pool["config"], "GPUs cannot be added.")
    for own in (GPU_TAINT, QUEUED_TAINT):
        if own in old["config"].get("taints", []) and settings.keeps_own_taints:
            _add_taint(pool["config"], own)
    if _is_excluded(old) and _is_excluded(pool):
        pool["maintenancePolicy"] = old["maintenancePolicy"]
    return checked(cluster, pool, settings)


def recreates(old: Json, new: Json) -> bool:
    changed = any(old["config"].get(key) != new["config"].get(key) for key in (*_OF_CONFIG, "resourceLabels"))
    return changed or any(old.get(key) != new.get(key) for key in ("version", "queuedProvisioning"))


def auto_upgrades(cluster: GkeCluster, pool: Json) -> bool:
    held = _is_excluded(pool) or cluster.exclusion in ("NO_UPGRADES", "NO_MINOR_OR_NODE_UPGRADES")
    return bool(pool["management"].get("autoUpgrade")) and not held


def checked(cluster: GkeCluster, pool: Json, settings: Settings) -> Json:
    """Refuse a pool that breaks a rule, and fill in what GKE derives."""
    config = pool["config"]
    require(pool.get("locations"), "A node pool needs a location.")
    for zone in pool["locations"]:
        offered = settings.offers(zone, config["machineType"])
        require(offered, f'Machine type "{config["machineType"]}" does not exist in zone "{zone}".')
    config["imageType"] = config["imageType"].upper()
    require(config["imageType"] in ("COS_CONTAINERD", "UBUNTU_CONTAINERD"), "The image type is not supported.")
    _check_accelerators(config, settings)
    _check_marks(config)
    _check_scaling(pool.get("autoscaling", {}))
    _check_purchase(pool)
    managed = pool["management"].get("autoUpgrade") or not cluster.release_channel
    message = f"Auto_upgrade cannot be false when release_channel {cluster.release_channel} is set."
    require(managed or not settings.channel_needs_auto_upgrade, message)
    surge = pool["upgradeSettings"]
    moves = surge.get("maxSurge") or surge.get("maxUnavailable") or surge.get("strategy", "SURGE") != "SURGE"
    require(moves, "max_surge and max_unavailable cannot both be 0.")
    surge.setdefault("strategy", "SURGE")
    if _is_excluded(pool):
        exclusion = pool["maintenancePolicy"]["exclusionUntilEndOfSupport"]
        exclusion |= {"startTime": exclusion.get("startTime", timestamp()), "endTime": END_OF_SUPPORT}
    own = {"goog-gke-node-pool-provisioning-model": "spot" if config.get("spot") else "on-demand"}
    if config.get("accelerators"):
        own["goog-gke-accelerator-type"] = config["accelerators"][0]["acceleratorType"]
    config["resourceLabels"] = config.get("resourceLabels", {}) | own
    return pool


def _check_accelerators(config: Json, settings: Settings) -> None:
    name, accelerators = config["machineType"], config.get("accelerators", [])
    size = MACHINE_TYPES[name]
    require(len(accelerators) <= 1, "A node pool has at most one type of accelerator.")
    require(accelerators or not size.gpus, f"The machine type {name} needs its accelerators.")
    for each in accelerators:
        kind, count = each.get("acceleratorType"), int(each.get("acceleratorCount", 0))
        fitting = ATTACHABLE if name.startswith("n1-") else {(size.accelerator, size.gpus)}
        require((kind, count) in fitting, f"{count} of the accelerator {kind} do not fit the machine type {name}.")
        each["acceleratorCount"] = str(count)
        driver = each.setdefault("gpuDriverInstallationConfig", {})
        version = driver.setdefault("gpuDriverVersion", "DEFAULT")
        on_cos = config["imageType"] == "COS_CONTAINERD"
        require(on_cos or version not in ("LATEST", "SPECIFIC"), f"The driver version {version} needs COS.")
        require(version != "SPECIFIC" or settings.specific_driver_available, "SPECIFIC is not available.")
        require((version == "SPECIFIC") == ("specificVersion" in driver), "SPECIFIC and specific_version go together.")
        partition = each.get("gpuPartitionSize")
        require(not partition or partition in ACCELERATORS[kind][1], f"{kind} has no partition size {partition}.")
        if sharing := each.get("gpuSharingConfig"):
            clients = int(sharing.get("maxSharedClientsPerGpu", 0))
            require(sharing.get("gpuSharingStrategy") and 2 <= clients <= 48, "Sharing needs 2 to 48 clients.")
            sharing["maxSharedClientsPerGpu"] = str(clients)


def _check_marks(config: Json) -> None:
    labels, taints = config.get("labels", {}), config.get("taints", [])
    require(sum(len(key) + len(value) for key, value in labels.items()) <= 1024, "The labels are too long in all.")
    word = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
    for key, value in [*labels.items(), *((each.get("key", ""), each.get("value", "")) for each in taints)]:
        valid = re.fullmatch(rf"([-a-z0-9.]+/)?{word}", key) and re.fullmatch(f"({word})?", value)
        require(valid, f"Invalid label or taint {key}={value}.")
    for key in labels:
        require(not re.match(r"(.*\.)?(kubernetes|k8s)\.io/", key), f"The label {key} has a reserved prefix.")
    for key, value in config.get("resourceLabels", {}).items():
        valid = re.fullmatch(r"[a-z][-a-z0-9_]{0,62}", key) and re.fullmatch(r"[-a-z0-9_]{0,63}", value)
        require(valid, f"Invalid resource label {key}={value}.")
    require(all(each.get("effect") in EFFECTS for each in taints), "A taint has an invalid effect.")
    require(len(set(map(_identity, taints))) == len(taints), "Found more than one taint with a key and effect.")


def _check_scaling(limits: Json) -> None:
    zonal = (limits.get("minNodeCount", 0), limits.get("maxNodeCount", 0))
    total = (limits.get("totalMinNodeCount", 0), limits.get("totalMaxNodeCount", 0))
    require(not (any(zonal) and any(total)), "Limits for each zone and total limits exclude each other.")
    if limits.get("enabled"):
        least, most = total if any(total) else zonal
        require(0 <= least <= most and most, "The maximum node count must be positive, and at least the minimum.")
        limits.setdefault("locationPolicy", "BALANCED")


def _check_purchase(pool: Json) -> None:
    config, limits = pool["config"], pool.get("autoscaling", {})
    affinity = config.get("reservationAffinity", {})
    kind, spot = affinity.get("consumeReservationType"), config.get("spot") or config.get("preemptible")
    if kind == "SPECIFIC_RESERVATION":
        require(affinity.get("key") == RESERVATION_KEY and affinity.get("values"), "A reservation must be named.")
        require(not spot, "Spot VMs cannot consume a reservation.")
    else:
        require(not affinity.keys() & {"key", "values"}, "Only SPECIFIC_RESERVATION takes a key and values.")
    if _waits_for_capacity(pool):
        require(not spot, "Flex-start cannot be combined with Spot.")
        require(kind == "NO_RESERVATION", "Flex-start requires the reservation affinity NO_RESERVATION.")
        require(limits.get("enabled") and limits["locationPolicy"] == "ANY", "Flex-start requires autoscaling ANY.")
        require(not pool["management"].get("autoRepair"), "Flex-start requires auto-repair to be off.")
        seconds = float(config.get("maxRunDuration", "0s").removesuffix("s"))
        require(seconds <= 7 * 24 * 3600, "max_run_duration is at most seven days.")


def _waits_for_capacity(pool: Json) -> bool:
    return bool(pool["config"].get("flexStart") or pool.get("queuedProvisioning", {}).get("enabled"))


def _is_excluded(pool: Json) -> bool:
    return bool(pool.get("maintenancePolicy", {}).get("exclusionUntilEndOfSupport", {}).get("enabled"))


def _identity(taint: Json) -> tuple[str, str]:
    return taint.get("key", ""), taint.get("effect", "")


def _add_taint(config: Json, taint: Json) -> None:
    if _identity(taint) not in map(_identity, config.setdefault("taints", [])):
        config["taints"].append(dict(taint))
