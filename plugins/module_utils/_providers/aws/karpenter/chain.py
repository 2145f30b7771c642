"""Checks that a pool could use its reservation, through its class, before anything is bought. Pure.

Karpenter reports none of these faults. The reservation just bills idle.
"""

from __future__ import annotations

import re

from ...._core.errors import FleetError, some
from ...._core.values import Json, dig
from ...._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, ZONE_LABEL
from ...._kube.nodes.state import GPU_RESOURCE
from ...._kube.nodes.taints import Taint
from ..compute import DISCOVERY_TAG, ZONE_ID_LABEL, listed_reservations
from .drift import admits
from .labels import labels_of_type
from .manifests import requirements_of
from .spec import STATIC
from .world import Chain, PoolWorld

# The kubelet, Karpenter, the image or feature discovery give a node these labels, so a pool need not set them.
GIVEN_LABELS = ("kubernetes.io/", "k8s.io/", "karpenter.", "nvidia.com/", "eks.amazonaws.com/", "k8s.aws/")
WITHOUT_MIG = re.compile(r"gr?[3-6]|p[23]")


def require_no_foreign_reservation(world: PoolWorld) -> None:
    """Refuse a class that selects a reservation not ours. Dropped, it would bill idle and its nodes be replaced."""
    spec, reservation = world.shape.spec, world.reservation
    ours = {attempt.id for attempt in reservation.ledger.attempts()} | {*reservation.reservations, reservation.held_id}
    # What we selected by id ourselves is borrowed, and costs the same whether or not we keep it.
    if dig(world.node_class, "metadata", "labels", "app.kubernetes.io/managed-by") == "gpufleet":
        ours |= {
            term.get("id") for term in dig(world.node_class, "spec", "capacityReservationSelectorTerms", default=())
        }
    if foreign := [each for each in listed_reservations(world.node_class) if each not in ours]:
        raise FleetError(
            f"The class {spec.name} selects {some(foreign)}, which this fleet did not reserve. "
            "Give it as the pool's reservation.id to take it over, or take it out of the class first."
        )


def require_usable_reservation(world: PoolWorld, pool: Json, chain: Chain) -> None:
    """Refuse a reservation that the pool could never use. `pool` is the NodePool as it is about to be."""
    spec = world.shape.spec
    _require_gates(world, chain)
    if chain.zones == ():
        raise FleetError(
            f"No subnet has the tag {DISCOVERY_TAG}={spec.mark.cluster}, so the pool could launch nothing. "
            "Tag the subnets for its nodes."
        )
    for instance_type, zone in chain.places:
        if spec.fsx and zone != world.shape.zone:
            raise FleetError(
                f"The file system {spec.fsx.file_system_id} is in {world.shape.zone}, so nodes in {zone} would pay "
                f"for every byte and read slowly. Reserve in {world.shape.zone}, or leave out availability_zones."
            )
        if chain.zones and zone not in chain.zones:
            raise FleetError(
                f"The cluster has no node subnet in {zone}, so a reservation there would bill unused. "
                f"Choose availability_zones from {some(chain.zones)}."
            )
        for rule in requirements_of(pool) if instance_type in chain.sizes else ():
            if _rules_out(rule, world, chain, instance_type, zone):
                raise FleetError(
                    f"The pool {spec.name} could never use a {instance_type} reservation in {zone}: it requires "
                    f"{rule['key']} {rule['operator']} {some(rule.get('values', ()))}. Reserve something else, "
                    "or change instance_categories, min_instance_generation or pool_overrides."
                )
    _require_room(world, pool, chain)
    if chain.device_plugins is not None:
        _require_device_plugin(spec.name, pool["spec"]["template"], chain)


def _rules_out(rule: Json, world: PoolWorld, chain: Chain, instance_type: str, zone: str) -> bool:
    compute, reservation = world.shape.compute, world.reservation
    is_block = world.shape.spec.capacity_block or (reservation.held and reservation.held.is_block)
    labels = labels_of_type(compute, instance_type, chain.sizes[instance_type].description) | {
        ZONE_LABEL: zone,
        ZONE_ID_LABEL: chain.zone_ids.get(zone, ""),
        "topology.kubernetes.io/region": chain.region,
        CAPACITY_TYPE_LABEL: "reserved",
        compute.label("capacity-reservation-id"): reservation.held_id or "",
        compute.label("capacity-reservation-type"): "capacity-block" if is_block else "default",
    }
    # Any other key is the user's own, and Karpenter gives the node whatever value the rule asks for.
    if rule["key"] not in labels and not rule["key"].startswith(compute.label("instance-")):
        return False
    # A static pool has one type in one zone to choose from.
    return not admits(rule, labels) or (world.shape.strategy == STATIC and rule.get("minValues", 1) > 1)


def _require_gates(world: PoolWorld, chain: Chain) -> None:
    # The feature gates that must be on, each with Karpenter's default for it.
    needed = {"ReservedCapacity": True} | ({"StaticCapacity": False} if world.shape.strategy == STATIC else {})
    for gate, default in needed.items():
        if chain.gates is not None and not chain.gates.get(gate, default):
            raise FleetError(
                f"Karpenter's feature gate {gate} is off, so the pool would be Ready and never use its reservation. "
                f"Set settings.featureGates.{gate[0].lower()}{gate[1:]} in Karpenter's Helm values."
            )


def _require_room(world: PoolWorld, pool: Json, chain: Chain) -> None:
    spec, held = world.shape.spec, world.reservation.held
    has_gpu_limit = not (world.shape.strategy == STATIC or spec.keep_spec)
    limited, source = (pool["spec"], "its spec") if spec.keep_spec else (spec.pool_overrides, "pool_overrides")
    count = spec.reservation.settings.get("instance_count") or (held.instance_count if held else spec.reservation.count)
    for instance_type, size in chain.sizes.items():
        gpus = size.gpus
        if not gpus:
            raise FleetError(f"Karpenter sees no whole GPU on a {instance_type}. Reserve another type.")
        spec.sharing.require_fit(instance_type, has_gpus=True, lacks_mig=bool(WITHOUT_MIG.match(instance_type)))
        # Karpenter holds what the nodes offer against the limit.
        gpus *= spec.sharing.most_shares
        if count * gpus > spec.gpu_limit and has_gpu_limit and not world.reservation.borrowed:
            amount = f"{count * gpus} {'shares' if spec.sharing.divides else 'GPUs'}"
            raise FleetError(
                f"{count} x {instance_type} is {amount}, but gpu_limit is {spec.gpu_limit}, so part of the "
                "reservation would bill idle. Raise gpu_limit, or reserve less."
            )
        needs = {GPU_RESOURCE: gpus, "cpu": size.vcpus, "nodes": 1}
        for resource, each in needs.items() if not world.reservation.borrowed else ():
            limit = str(dig(limited, "limits", resource))
            if limit.isdigit() and int(limit) < count * each:
                raise FleetError(
                    f"The pool {spec.name} could never use all of {count} x {instance_type}: {source} limits "
                    f"{resource} to {limit}. Raise that, or reserve less."
                )


def _require_device_plugin(name: str, template: Json, chain: Chain) -> None:
    obstacles = {plugin: _obstacle(pod, template) for plugin, pod in (chain.device_plugins or {}).items()}
    if all(obstacles.values()):
        found = "; ".join(f"{plugin} {obstacle}" for plugin, obstacle in obstacles.items()) or "the cluster has none"
        raise FleetError(
            f"No NVIDIA device plugin would run on the nodes of {name} ({found}), so they would bill and offer no GPU. "
            "Install one, as gpu_stack_kind does, or set check_device_plugin to false."
        )


def _obstacle(pod: Json, template: Json) -> str | None:
    for taint in map(Taint.of, template["spec"].get("taints", ())):
        if taint.effect != "PreferNoSchedule" and not taint.tolerated_by(pod.get("tolerations", ())):
            return f"does not tolerate {taint}"
    labels = dig(template, "metadata", "labels", default={})
    selector = [{"key": key, "operator": "In", "values": [value]} for key, value in pod.get("nodeSelector", {}).items()]
    affinity = dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    unmet = [
        [
            rule["key"]
            for rule in (*selector, *term.get("matchExpressions", ()))
            if (rule["key"] in labels or not any(part in rule["key"] for part in GIVEN_LABELS))
            and not admits(rule, labels)
        ]
        for term in dig(affinity, "nodeSelectorTerms", default=[{}])
    ]
    return f"needs the label {unmet[0][0]}" if all(unmet) else None
