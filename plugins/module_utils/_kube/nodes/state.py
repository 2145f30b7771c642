"""The facts about nodes that the planners need."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._core.marks import KUBERNETES_PREFIX
from ..._core.values import Json, dig
from ..api import NODE, Kube
from .devices import gpus_in

GPU_RESOURCE = "nvidia.com/gpu"
# Marks a cordon as ours. Its value says what the cordon is for, so that only the module that set it lifts it.
FENCE_ANNOTATION = f"{KUBERNETES_PREFIX}fenced"
FOR_REMOVAL, FOR_REPLACEMENT, FOR_GPU_STACK = "true", "replacement", "gpu-stack"
FOR_REPAIR, FOR_LOAD_TEST = "repair", "load-test"
# Says, for people, why we cordoned a node.
REASON_ANNOTATION = f"{KUBERNETES_PREFIX}reason"
# Up to this many nodes, a query for each is cheaper than reading every pod of the cluster.
FEW_NODES = 4


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Json, ...]
    version: str
    provider_id: str
    ready: bool
    cordoned: bool
    # What our cordon is for. Empty for anyone else's.
    fence: str
    gpus: int
    # The devices that its plugin has marked unhealthy, which stay in the capacity and are not allocatable.
    unhealthy_gpus: int = 0
    # The allocatable resources that `gpus` adds up.
    gpu_amounts: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    # The status of each condition, by its type.
    conditions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, item: Json) -> Node:
        allocatable, capacity = (
            _gpus_among(dig(item, "status", part, default={})) for part in ("allocatable", "capacity")
        )
        return cls(
            name=item["metadata"]["name"],
            labels=dig(item, "metadata", "labels", default={}),
            taints=tuple(dig(item, "spec", "taints", default=())),
            version=item["metadata"]["resourceVersion"],
            provider_id=dig(item, "spec", "providerID", default=""),
            ready=condition(item, "Ready").get("status") == "True",
            cordoned=dig(item, "spec", "unschedulable", default=False),
            fence=dig(item, "metadata", "annotations", FENCE_ANNOTATION, default=""),
            gpus=gpus_in(allocatable),
            unhealthy_gpus=_unhealthy(capacity, allocatable),
            gpu_amounts={name: amount for name, amount in allocatable.items() if gpus_in({name: amount})},
            annotations=dig(item, "metadata", "annotations", default={}),
            conditions={each["type"]: each["status"] for each in dig(item, "status", "conditions", default=())},
        )

    @property
    def gpu_resources(self) -> tuple[str, ...]:
        return tuple(sorted(self.gpu_amounts))

    @property
    def is_in_repair(self) -> bool:
        return self.cordoned and self.fence == FOR_REPAIR

    @property
    def fenced(self) -> bool:
        """Say whether we cordoned it on the way to removing it."""
        return self.fence == FOR_REMOVAL


def read_nodes(kube: Kube, selector: str = "") -> tuple[Node, ...]:
    return tuple(Node.parse(item) for item in kube.find(NODE, labels=selector))


def condition(item: Json | None, name: str) -> Json:
    """Return an object's status condition of this type, or an empty one."""
    return next((each for each in dig(item, "status", "conditions", default=()) if each.get("type") == name), {})


def _unhealthy(capacity: Mapping[str, str], allocatable: Mapping[str, str]) -> int:
    # After a change of MIG or sharing, the former resource keeps its capacity for a while, with nothing allocatable.
    offered = {name: amount for name, amount in capacity.items() if gpus_in({name: allocatable.get(name, "0")})}
    return max(0, gpus_in(offered or capacity) - gpus_in(allocatable))


def _gpus_among(resources: Mapping[str, str]) -> dict[str, str]:
    # NVIDIA's prefix also covers its network cards. A pod that holds one is work, but the card is not a GPU.
    return {name: amount for name, amount in resources.items() if re.search(r"/(gpu|mig-)|^gpu\.", name)}
