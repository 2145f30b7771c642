"""GKE as a managed Kubernetes service: how to connect to a cluster, and how to recognise its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.values import Json
from ..._kube.access import Access, temporary_file
from ..._kube.api import Kube
from ..._kube.connection import given_connection, with_own_settings
from ..._kube.service import ManagedKubernetes, NodeImage
from .cluster import GkeCluster
from .login import GOOGLE_OPTIONS

PREFIX = "cloud.google.com/"
POOL_LABEL = f"{PREFIX}gke-nodepool"
# A pool with this label is left to the GPU Operator.
NO_PLUGIN_LABEL = "gke-no-default-nvidia-gpu-device-plugin"


class Gke(ManagedKubernetes):
    cluster_option, options = "gke_cluster", GOOGLE_OPTIONS
    node_taints = (f"{PREFIX}gke-spot:NoSchedule", f"{PREFIX}gke-queued:NoSchedule")
    node_images = (NodeImage("gke", has_device_plugin=True, takes_operator=False),)

    def connect(self, options: Json, deadline: Deadline) -> Kube:
        return connect_gke(options, deadline, GkeCluster(options, options["gke_cluster"], deadline))

    def has_nvidia_gpus(self, labels: Mapping[str, str]) -> bool | None:
        return labels.get(f"{PREFIX}gke-accelerator", "").startswith("nvidia") or None

    def platform_of(self, labels: Mapping[str, str]) -> str | None:
        return "gke" if _has_own_plugin(labels) else None

    def usual_platform(self, options: Json, nodes: Sequence[Mapping[str, str]]) -> str | None:
        return "gke" if any(POOL_LABEL in labels for labels in nodes) else None

    def driver_directory(self, labels: Mapping[str, str]) -> str | None:
        return "/usr/local/nvidia" if _has_own_plugin(labels) else None

    def gives_one_share(self, labels: Mapping[str, str]) -> bool:
        return any(labels.get(f"{PREFIX}gke-gpu-{key}") for key in ("sharing-strategy", "partition-size"))

    def capacity_type(self, labels: Mapping[str, str]) -> str | None:
        if POOL_LABEL not in labels:
            return None
        marked = (kind for kind in ("spot", "flex-start") if labels.get(f"{PREFIX}gke-{kind}") == "true")
        return next(marked, "reserved" if f"{PREFIX}reservation-name" in labels else "on-demand")


def connect_gke(options: Json, deadline: Deadline, cluster: GkeCluster) -> Kube:
    """Connect to this GKE cluster, and to no other. It takes the same token as Google's APIs."""
    address, authority = cluster.endpoint()
    if given := given_connection(options, deadline, f"GKE cluster {cluster.name}", address, authority, "location"):
        return given
    access = with_own_settings(Access(address, ca_cert=temporary_file(authority) if authority else None), options)
    return Kube(access if access.token or access.client_cert else replace(access, token=cluster.login.header), deadline)


def _has_own_plugin(labels: Mapping[str, str]) -> bool:
    return POOL_LABEL in labels and labels.get(NO_PLUGIN_LABEL) != "true"
