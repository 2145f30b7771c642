"""What code for any cluster needs to know about a managed Kubernetes service."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from .._core.deadline import Deadline
from .._core.values import Json
from .api import Kube


@dataclass(frozen=True)
class NodeImage:
    """A kind of node that comes with NVIDIA's driver and container toolkit."""

    # A choice of the option `platform`.
    name: str
    has_device_plugin: bool = False
    # The name under which its toolkit is known to the container runtime, if that is not the usual one.
    runtime_class: str = ""
    # False if the service runs the whole stack itself, and the GPU Operator cannot run beside that.
    takes_operator: bool = True


class ManagedKubernetes(ABC):
    """One provider's managed Kubernetes: how to connect to its clusters, and how to recognise their nodes."""

    # The option that names one of its clusters, and the options for its credentials.
    cluster_option: ClassVar[str]
    options: ClassVar[Json]
    # Taints that it may put on GPU nodes, which the GPU stack must tolerate.
    node_taints: ClassVar[tuple[str, ...]] = ()
    # Labels that show an NVIDIA GPU before any device plugin runs.
    gpu_labels: ClassVar[Mapping[str, str]] = {}
    node_images: ClassVar[tuple[NodeImage, ...]] = ()
    # The kinds from which its Karpenter launches nodes.
    node_class_kinds: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def connect(self, options: Json, deadline: Deadline) -> Kube:
        """Connect to the cluster that `cluster_option` names, and to no other."""

    def has_nvidia_gpus(self, labels: Mapping[str, str]) -> bool | None:
        """Say whether a node has NVIDIA GPUs, if its labels settle that either way."""
        return None

    def platform_of(self, labels: Mapping[str, str]) -> str | None:
        """Name a node's platform, if its labels show one of `node_images`."""
        return None

    def usual_platform(self, options: Json, nodes: Sequence[Mapping[str, str]]) -> str | None:
        """Name the platform that new nodes get by default, if the options or the nodes' labels show this service."""
        return None

    def platform_of_class(self, kube: Kube, reference: Json) -> str | None:
        """Name the platform of the nodes that Karpenter would launch from a node class."""
        return None

    def driver_directory(self, labels: Mapping[str, str]) -> str | None:
        """Say where a pod that holds a GPU finds the driver, if the node leaves that off the pod's paths."""
        return None

    def gives_one_share(self, labels: Mapping[str, str]) -> bool:
        """Say whether the node's GPUs are divided, and a container may ask for only one part."""
        return False

    def capacity_type(self, labels: Mapping[str, str]) -> str | None:
        """Say whether a node is spot or on-demand, if it is this service's."""
        return None

    def free_reserved_slots(self, kube: Kube, pool: Json, options: Json, deadline: Deadline) -> int | None:
        """Count the unused places in a Karpenter pool's reservations. None if it has no reservation."""
        return None
