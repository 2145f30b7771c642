"""Builds the properties that a write to a pool carries. Pure."""

from __future__ import annotations

from ...._core.marks import TAG_PREFIX, Mark
from ...._core.values import Json
from ..pool_map import AZURE_PREFIX
from .live import FIXED, MUTABLE, PAUSED_TAG, PROTECTED_TAG, UPGRADE, LivePool, Subnet
from .targets import Target

# Azure reports these fields, and we do not send them back: nodeImageVersion could start a rollback.
NOT_ECHOED = ("provisioningState", "eTag", "currentOrchestratorVersion", "status", "nodeImageVersion")


def pool_properties(target: Target, mark: Mark, subnet: Subnet | None, pod_network: Json) -> Json:
    """Build a pool's properties. Collections are sent even if empty, because AKS keeps one that is left out."""
    wanted = target.wanted
    # Changing someone else's pool does not make it ours to remove.
    is_ours = not target.kept or target.kept.mark or target.gains_mark
    properties = _echo(target.kept.properties) if target.kept else _new(target, subnet) | pod_network
    # AKS's own label and taint on a Spot pool must be carried through.
    labels = {key: value for key, value in (properties.get("nodeLabels") or {}).items() if key.startswith(AZURE_PREFIX)}
    taints = [each for each in properties.get("nodeTaints") or () if each.startswith(AZURE_PREFIX)]
    properties |= {name: wanted[key] for key, name in MUTABLE.items() if target.kept or wanted[key] is not None}
    if upgrades := _upgrade_settings(target):
        properties["upgradeSettings"] = (properties.get("upgradeSettings") or {}) | upgrades
    return properties | {
        "nodeLabels": {**wanted["node_labels"], **labels},
        "nodeTaints": [*wanted["node_taints"], *taints],
        "tags": {
            **wanted["tags"],
            **(mark.fields(TAG_PREFIX) if is_ours else {}),
            **({PROTECTED_TAG: "true"} if wanted["protected"] else {}),
        },
    }


def _upgrade_settings(target: Target) -> Json:
    return {name: target.wanted[key] for key, name in UPGRADE.items() if key in target.changes}


def paused_properties(pool: LivePool) -> Json:
    """Build the properties that stop the autoscaler. A tag keeps its limits, so a later run can undo a killed one."""
    tags = pool.tags | {PAUSED_TAG: f"{pool.settings['min_count']}-{pool.settings['max_count']}"}
    return _echo(pool.properties) | {"enableAutoScaling": False, "minCount": None, "maxCount": None, "tags": tags}


def resumed_properties(pool: LivePool) -> Json:
    tags = {key: value for key, value in pool.tags.items() if key != PAUSED_TAG}
    return _echo(pool.properties) | {MUTABLE[key]: value for key, value in pool.paused.items()} | {"tags": tags}


def resized_properties(pool: LivePool, count: int) -> Json:
    return _echo(pool.properties) | {"count": count}


def _echo(properties: Json) -> Json:
    """Copy the live properties to send back, since Azure does not say what leaving most of them out does."""
    dropped = (*NOT_ECHOED, *(["upgradeSettings"] if properties.get("scaleSetPriority") == "Spot" else []))
    echoed = {key: value for key, value in properties.items() if key not in dropped}
    return echoed | {"type": properties.get("type") or "VirtualMachineScaleSets"}


def _new(target: Target, subnet: Subnet | None) -> Json:
    wanted = target.wanted | {"vnet_subnet_id": subnet and subnet.id}
    driver = wanted.pop("gpu_driver", None)
    properties = {name: wanted[key] for key, name in FIXED.items() if wanted.get(key)}
    properties |= {"osType": "Linux", "type": "VirtualMachineScaleSets"}
    if driver and target.declared.has_gpus:
        properties["gpuProfile"] = {"driver": driver}
    if wanted["priority"] != "Spot":
        properties.pop("spotMaxPrice", None)
        properties["upgradeSettings"] = {"maxSurge": "10%"}
    return properties
