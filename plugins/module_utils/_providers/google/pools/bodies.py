"""Builds the settings that GKE is sent for a pool. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from ...._core.errors import FleetError
from ...._core.marks import KUBERNETES_PREFIX
from ...._core.values import Json, merged
from ...._kube.nodes.taints import DEFAULT_GPU_TAINT, Taint, parse_taint
from ..gke import PREFIX
from .live import EFFECTS, PROTECTED_LABEL, LivePool
from .spec import DRIVERS, FLEX_START, SPOT, ClusterSpec, PoolSpec
from .world import GkeWorld

LONGEST_LABELS = 1024
NO_SURGE = {"maxSurge": 0, "maxUnavailable": 1}
GKES_TAINT = parse_taint(DEFAULT_GPU_TAINT)
# What gcloud gives a node. The API alone gives no storage scope, and the driver's download then fails.
_NODE_SCOPES = "devstorage.read_only logging.write monitoring servicecontrol service.management.readonly trace.append"


def new_pool(cluster: ClusterSpec, spec: PoolSpec, world: GkeWorld, zones: tuple[str, ...], reservation: str) -> Json:
    accelerator = accelerator_of(spec, built_in(spec, world.machine_types[spec.machine_type][zones[0]]))
    taints = taints_of(cluster, spec, (), bool(accelerator))
    if accelerator and not all(pool.accelerator for pool in world.pools.values()):
        # GKE adds this one itself where a pool has no GPUs, and may refuse a second.
        taints = tuple(taint for taint in taints if taint != GKES_TAINT)
    is_flex, holds = spec["capacity_type"] == FLEX_START, not spec["auto_upgrade"]
    scopes = ["cloud-platform"] if spec["service_account"] else _NODE_SCOPES.split()
    affinity = {"consumeReservationType": "SPECIFIC_RESERVATION", "key": "compute.googleapis.com/reservation-name"}
    config = {
        "machineType": spec.machine_type,
        "accelerators": [accelerator] if accelerator else None,
        "labels": labels_of(cluster, spec, None),
        "taints": as_sent(taints) or None,
        "resourceLabels": spec["resource_labels"] or None,
        "diskType": spec["disk_type"],
        "diskSizeGb": spec["disk_size_gb"],
        "imageType": spec["image_type"],
        "serviceAccount": spec["service_account"],
        "oauthScopes": [f"https://www.googleapis.com/auth/{scope}" for scope in scopes],
        "spot": spec["capacity_type"] == SPOT or None,
        "flexStart": is_flex or None,
        "maxRunDuration": spec["max_run_duration"] and f"{spec['max_run_duration']}s",
        "reservationAffinity": affinity | {"values": [reservation]} if reservation else None,
    } | ({"reservationAffinity": {"consumeReservationType": "NO_RESERVATION"}} if is_flex else {})
    pool = {
        "name": spec.name,
        "version": spec["node_version"],
        "locations": list(zones),
        "initialNodeCount": (spec.count or spec["min_count"] or 0) // len(zones),
        "autoscaling": autoscaling_of(spec.range, {}) if spec.range else None,
        "config": config,
        "management": {
            # A release channel may insist on auto-upgrade, and has the exclusion in its place.
            "autoUpgrade": world.has_channel or not holds,
            "autoRepair": not is_flex if spec["auto_repair"] is None else spec["auto_repair"],
        },
        "maintenancePolicy": exclusion(True) if holds and world.has_channel else None,
        # A surge needs a spare machine, which a full reservation lacks.
        "upgradeSettings": NO_SURGE if reservation else None,
    }
    return dict(merged({}, pool))


def built_in(spec: PoolSpec, machine_type: Json) -> Json:
    """Return the GPUs of a new pool's machines: those that the type comes with, or else the declared ones."""
    own: Json = next(iter(machine_type.get("accelerators") or ()), {})
    found = {"accelerator_type": own.get("guestAcceleratorType"), "accelerator_count": own.get("guestAcceleratorCount")}
    for option, actual in found.items():
        if own and spec[option] not in (None, actual):
            raise FleetError(f"{spec.machine_type} comes with {option} {actual}, not {spec[option]}. Leave it unset.")
    kind, count = (actual or spec[option] for option, actual in found.items())
    return {"acceleratorType": kind, "acceleratorCount": str(count or 1)} if kind else {}


def accelerator_of(spec: PoolSpec, current: Json) -> Json:
    """Apply the declared driver and sharing to a pool's GPUs."""
    changes: Json = {}
    if driver := spec["gpu_driver_version"]:
        named = DRIVERS.get(driver.lower())
        changes["gpuDriverInstallationConfig"] = {
            "gpuDriverVersion": named or "SPECIFIC",
            "specificVersion": None if named else driver,
        }
    if pods := spec.sharing.time_slicing:
        shared = {"gpuSharingStrategy": "TIME_SHARING", "maxSharedClientsPerGpu": str(pods)}
        changes["gpuSharingConfig"] = shared if pods > 1 else None
    if profile := spec.sharing.mig_profile:
        changes["gpuPartitionSize"] = profile.removeprefix("all-") if spec.sharing.splits else None
    return dict(merged(current, changes)) if current else {}


def labels_of(cluster: ClusterSpec, spec: PoolSpec, pool: LivePool | None) -> dict[str, str]:
    """Return a pool's Kubernetes labels. Our mark is among them, since other labels change only with new nodes."""
    changes = {**(spec["labels"] or {}), **cluster.label_mark(spec.name).fields(KUBERNETES_PREFIX)}
    if spec["protected"] is not None:
        changes[PROTECTED_LABEL] = "true" if spec["protected"] else None
    labels: dict[str, str] = merged(pool.labels if pool else {}, changes)
    if (length := sum(len(key) + len(value) for key, value in labels.items())) > LONGEST_LABELS:
        raise FleetError(
            f"With our mark, the labels of {spec.target} have {length} characters. Keep to GKE's {LONGEST_LABELS}."
        )
    return labels


def taints_of(cluster: ClusterSpec, spec: PoolSpec, current: tuple[Taint, ...], has_gpus: bool) -> tuple[Taint, ...]:
    """Return a pool's taints: the declared ones or else its own, GKE's, and the GPU taint."""
    gkes = (taint for taint in current if taint == GKES_TAINT or taint.key.startswith(PREFIX))
    gpu_taint = [cluster.gpu_taint] if cluster.gpu_taint and has_gpus else []
    first: dict[tuple[str, str], Taint] = {}
    for taint in (*(current if spec.taints is None else spec.taints), *gkes, *gpu_taint):
        first.setdefault((taint.key, taint.effect), taint)
    return tuple(first.values())


def as_sent(taints: Iterable[Taint]) -> list[Json]:
    return [taint.as_json() | {"effect": EFFECTS[taint.effect]} for taint in taints]


def autoscaling_of(totals: tuple[int, int], current: Json) -> Json:
    policy = current.get("locationPolicy") or "ANY"
    return {"enabled": True, "totalMinNodeCount": totals[0], "totalMaxNodeCount": totals[1], "locationPolicy": policy}


def exclusion(enabled: bool) -> Json:
    return {"exclusionUntilEndOfSupport": {"enabled": enabled}}
