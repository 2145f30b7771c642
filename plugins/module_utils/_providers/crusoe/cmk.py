"""Crusoe Managed Kubernetes as a service: how to connect to a cluster, and how to recognise its nodes."""

from __future__ import annotations

from collections.abc import Mapping

from ..._core.deadline import Deadline
from ..._core.values import Json
from ..._kube.api import Kube
from ..._kube.connection import given_connection, issued_access
from ..._kube.service import ManagedKubernetes
from .client import Crusoe
from .cluster import CmkCluster
from .config import CRUSOE_OPTIONS


class Cmk(ManagedKubernetes):
    cluster_option, options = "cmk_cluster", CRUSOE_OPTIONS

    def connect(self, options: Json, deadline: Deadline) -> Kube:
        return connect_cmk(options, deadline, CmkCluster(Crusoe(options, deadline), options["cmk_cluster"].strip()))

    def has_nvidia_gpus(self, labels: Mapping[str, str]) -> bool | None:
        accelerator = labels.get("crusoe.ai/accelerator")
        return accelerator.startswith("nvidia") if accelerator else None


def connect_cmk(options: Json, deadline: Deadline, cluster: CmkCluster) -> Kube:
    """Connect to this Crusoe cluster, and to no other, whatever kubeconfig is present."""
    access, title = cluster.access(), f"Crusoe cluster {cluster.name}"
    if given := given_connection(options, deadline, title, access.address, access.authority, "project"):
        return given

    return Kube(issued_access(options, access.address, access.authority, (access.certificate, access.key)), deadline)
