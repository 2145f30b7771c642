"""AKS as a managed Kubernetes service: how to connect to a cluster, and how to recognise its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Unreachable
from ..._core.values import Json
from ..._kube.api import Kube
from ..._kube.connection import given_connection, issued_access
from ..._kube.service import ManagedKubernetes, NodeImage
from .client import Azure
from .cluster import AksCluster
from .login import AZURE_OPTIONS

_PREFIX = "kubernetes.azure.com/"


class Aks(ManagedKubernetes):
    cluster_option, options = "aks_cluster", AZURE_OPTIONS | {"resource_group": {"type": "str"}}
    node_taints = (f"{_PREFIX}scalesetpriority:NoSchedule",)
    gpu_labels: ClassVar = {f"{_PREFIX}accelerator": "nvidia"}
    node_images = (NodeImage("aks", runtime_class="nvidia-container-runtime"),)

    def connect(self, options: Json, deadline: Deadline) -> Kube:
        cluster = AksCluster(Azure(options, deadline), options["resource_group"], options["aks_cluster"])
        return connect_aks(options, deadline, cluster)

    def platform_of(self, labels: Mapping[str, str]) -> str | None:
        # A node does not say whether its pool was made without the driver. Installing over one is the worse mistake.
        return "aks" if f"{_PREFIX}agentpool" in labels or f"{_PREFIX}cluster" in labels else None

    def usual_platform(self, options: Json, nodes: Sequence[Mapping[str, str]]) -> str | None:
        return next(filter(None, map(self.platform_of, nodes)), None)

    def capacity_type(self, labels: Mapping[str, str]) -> str | None:
        # AKS labels only its Spot nodes, so one in a reservation group shows as on-demand.
        if f"{_PREFIX}agentpool" not in labels:
            return None
        return "spot" if labels.get(f"{_PREFIX}scalesetpriority") == "spot" else "on-demand"


def connect_aks(options: Json, deadline: Deadline, cluster: AksCluster) -> Kube:
    """Connect to this AKS cluster, and to no other, and prove that it answers."""
    access, title = cluster.access(), f"AKS cluster {cluster.name}"
    kube = given_connection(options, deadline, title, access.address, access.authority, "resource group")
    if not kube:
        identity = (access.certificate, access.key) if access.key else None
        issued = issued_access(options, access.address, access.authority, identity)
        if access.application and not (issued.token or options["client_cert"]):
            issued = replace(issued, token=partial(cluster.azure.login.header, access.application))
        kube = Kube(issued, deadline)
    try:
        kube.kinds("policy/v1")
    except ServiceError as error:
        if error.status == 401:
            raise FleetError(f"The {title} does not accept this identity. Check that it is of its tenant.") from error
        if not (cluster.private and isinstance(error, Unreachable)):
            raise
        raise FleetError(
            f"The {title} is private, and its endpoint {kube.host} cannot be reached from this machine. "
            "Connect the VPN, run from a peered network, or set proxy. Nothing was changed."
        ) from error
    return kube
