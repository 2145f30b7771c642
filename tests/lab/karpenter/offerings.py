"""Which machines a pool could launch, and whether one suits a pod."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass

from lab.aws import catalog
from lab.aws.books import Reservation
from lab.cluster.api import name_of
from lab.cluster.kubelet import GPU_MODELS
from lab.cluster.pods import GPU
from lab.karpenter.world import (
    CAPACITY_TYPE_LABEL,
    POOL_LABEL,
    TYPE_LABEL,
    ZONE_LABEL,
    World,
)
from lab.web import Json

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}


@dataclass(frozen=True)
class Machine:
    name: str
    cpus: int
    memory_mib: int
    gpus: int
    model: str
    labels: dict[str, str]

    @property
    def resources(self) -> dict[str, int]:
        return {"cpu": self.cpus, "memory": self.memory_mib * 2**20, GPU: self.gpus}


@dataclass(frozen=True)
class Offering:
    machine: Machine
    labels: dict[str, str]
    reservation: Reservation | None


@functools.cache
def machines(prefix: str = "karpenter.k8s.aws/") -> dict[str, Machine]:
    """Smallest first, which stands in for cheapest. GPU models that the kubelet cannot report are left out."""
    every = (_machine(data, prefix) for data in catalog.INSTANCE_TYPES.values())
    known = [each for each in every if not each.gpus or each.model in GPU_MODELS]
    return {each.name: each for each in sorted(known, key=lambda m: (m.gpus, m.cpus, m.memory_mib, m.name))}


def offerings(world: World, pool: Json, needs: dict[str, float]) -> Iterator[Offering]:
    """Those that the pool admits and that are large enough, in launch order: reserved, Spot, On-Demand."""
    template, status = pool["spec"]["template"], world.class_of(pool)["status"]
    zones = sorted({subnet["zone"] for subnet in status["subnets"]})
    requirements = template["spec"]["requirements"]
    pool_labels = {**template.get("metadata", {}).get("labels", {}), POOL_LABEL: name_of(pool)}
    listed = [world.aws.ec2.reservations.get(each["id"]) for each in status.get("capacityReservations", [])]
    large_enough = {
        name: machine
        for name, machine in machines(world.label("")).items()
        if all(machine.resources[resource] >= amount for resource, amount in needs.items())
        and satisfies(machine.labels, [each for each in requirements if each["key"] in machine.labels])
    }
    places = [
        ("reserved", each.instance_type, each.zone, each)
        for each in listed
        if each and each.instance_type in large_enough and each.zone in zones and world.aws.ec2.free(each)
    ]
    places += [
        (capacity_type, name, zone, None)
        for capacity_type in (["on-demand"] if world.settings.no_spot else ["spot", "on-demand"])
        for name in large_enough
        for zone in zones
        if (name, zone) in catalog.offerings(world.aws.region)
    ]
    for capacity_type, name, zone, reservation in places:
        labels = {**large_enough[name].labels, **pool_labels, CAPACITY_TYPE_LABEL: capacity_type, ZONE_LABEL: zone}
        labels["topology.k8s.aws/zone-id"] = catalog.zone_id(zone)
        if reservation:
            labels.update(
                {
                    world.label("capacity-reservation-id"): reservation.id,
                    world.label("capacity-reservation-type"): "default",
                }
            )
        if satisfies(labels, requirements):
            yield Offering(large_enough[name], labels, reservation)


def satisfies(labels: dict[str, str], requirements: list[Json]) -> bool:
    def holds(requirement: Json) -> bool:
        value, values = labels.get(requirement["key"]), requirement.get("values", [])
        if compare := _COMPARISONS.get(requirement["operator"]):
            return value is not None and value.isdigit() and compare(int(value), int(values[0]))
        return {
            "In": value in values,
            "NotIn": value not in values,
            "Exists": value is not None,
            "DoesNotExist": value is None,
        }[requirement["operator"]]

    return all(map(holds, requirements))


def selects(pod: Json, labels: dict[str, str]) -> bool:
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    # Karpenter's Provisioner.Validate drops a pod whose affinity has this key, with any operator.
    if any(rule["key"] == "kubernetes.io/hostname" for term in terms for rule in term.get("matchExpressions", [])):
        return False
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items() and any(
        "matchFields" not in term and satisfies(labels, term.get("matchExpressions", [])) for term in terms
    )


def _machine(data: Json, prefix: str) -> Machine:
    name, cpus, memory = data["InstanceType"], data["VCpuInfo"]["DefaultVCpus"], data["MemoryInfo"]["SizeInMiB"]
    family, _, size = name.partition(".")
    category, generation = re.match(r"([a-z]+)\D*(\d*)", family).groups()
    gpu = next((each for each in data.get("GpuInfo", {}).get("Gpus", []) if each["Manufacturer"] == "NVIDIA"), {})
    traits = {"category": category, "generation": generation, "family": family, "size": size}
    traits.update(cpu=cpus, memory=memory)
    if gpu.get("Count"):
        traits["gpu-name"] = gpu["Name"].lower().replace(" ", "-")
        traits.update({"gpu-manufacturer": "nvidia", "gpu-count": gpu["Count"]})
        traits["gpu-memory"] = gpu["MemoryInfo"]["SizeInMiB"]
    labels = {f"{prefix}instance-{trait}": str(value) for trait, value in traits.items()}
    architecture = "amd64" if "x86_64" in data["ProcessorInfo"]["SupportedArchitectures"] else "arm64"
    labels.update({TYPE_LABEL: name, "kubernetes.io/arch": architecture, "kubernetes.io/os": "linux"})
    return Machine(name, cpus, memory, gpu.get("Count", 0), gpu.get("Name", ""), labels)
