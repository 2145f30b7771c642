"""EKS as a managed Kubernetes service: how to connect to a cluster by name, and how to recognise its nodes."""

from __future__ import annotations

import base64
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError
from ..._core.values import Json, dig
from ..._kube.access import Access, temporary_file
from ..._kube.api import Kube
from ..._kube.connection import given_connection, with_own_settings
from ..._kube.nodes.karpenter import class_reference
from ..._kube.service import ManagedKubernetes, NodeImage
from .client import AWS_OPTIONS, Aws
from .compute import AUTO_MODE, COMPUTES, SELF_MANAGED, compute_of, listed_reservations
from .ec2 import Ec2

# An EKS token lasts 15 minutes, which is less than a long wait.
EKS_TOKEN_RENEWAL_SECONDS = 300


class Eks(ManagedKubernetes):
    cluster_option, options = "eks_cluster", AWS_OPTIONS
    gpu_labels: ClassVar = {compute.label("instance-gpu-manufacturer"): "nvidia" for compute in COMPUTES}
    node_images = (NodeImage("auto_mode", has_device_plugin=True, takes_operator=False),)
    node_class_kinds = tuple(compute.class_kind.kind for compute in COMPUTES)

    def connect(self, options: Json, deadline: Deadline) -> Kube:
        return connect_eks(options, deadline, Aws(options, deadline), options["eks_cluster"])

    def platform_of(self, labels: Mapping[str, str]) -> str | None:
        return "auto_mode" if labels.get(AUTO_MODE.label("compute-type")) == "auto" else None

    def usual_platform(self, options: Json, nodes: Sequence[Mapping[str, str]]) -> str | None:
        return "al2023" if options.get("eks_cluster") else None

    def platform_of_class(self, kube: Kube, reference: Json) -> str | None:
        if reference.get("group") != SELF_MANAGED.group:
            return "auto_mode" if reference.get("group") == AUTO_MODE.group else None
        spec = dig(kube.get(SELF_MANAGED.class_kind, reference["name"]), "spec", default={})
        hints = [spec.get("amiFamily", ""), *(term.get("alias", "") for term in spec.get("amiSelectorTerms", ()))]
        families = (hint.lower().partition("@")[0] for hint in hints)
        return next((family for family in families if family in ("al2023", "bottlerocket")), None)

    def free_reserved_slots(self, kube: Kube, pool: Json, options: Json, deadline: Deadline) -> int | None:
        if (compute := compute_of(pool)) is None:
            return None
        ids = listed_reservations(kube.get(compute.class_kind, class_reference(pool)["name"]))
        # Ask EC2, because Karpenter's status has no counts.
        ec2 = Ec2(Aws(options, deadline))
        found = [reservation for each in ids if (reservation := ec2.reservation(each))]
        return sum(each.available_instance_count for each in found) if found else None


def connect_eks(options: Json, deadline: Deadline, aws: Aws, name: str) -> Kube:
    """Connect to the named EKS cluster, and to no other, whatever kubeconfig is present."""
    access = eks_access(aws, name)
    authority = Path(access.ca_cert or "").read_bytes()
    given = given_connection(options, deadline, f"EKS cluster {name}", access.host, authority, "Region")
    return given or Kube(with_own_settings(access, options), deadline)


def eks_access(aws: Aws, name: str) -> Access:
    cluster = _describe_cluster(aws, name)
    authority = base64.b64decode(cluster["certificateAuthority"]["data"])
    return Access(cluster["endpoint"], ca_cert=temporary_file(authority), token=_renewing_token(aws, name))


def _describe_cluster(aws: Aws, name: str) -> Json:
    try:
        cluster: Json = aws.call("eks", "describe_cluster", name=name)["cluster"]
    except ServiceError as error:
        if error.code != "ResourceNotFoundException":
            raise
        raise FleetError(
            f"There is no EKS cluster '{name}' in {aws.region} for these credentials. Check the name, Region and "
            "account. If it was deleted, ec2_capacity_reservation_info lists the reservations that outlived it."
        ) from error
    if not cluster.get("endpoint") or not dig(cluster, "certificateAuthority", "data"):
        raise FleetError(f"The EKS cluster {name} is {cluster.get('status')} and has no endpoint. Wait for ACTIVE.")
    return cluster


def _renewing_token(aws: Aws, cluster: str) -> Callable[[bool], str]:
    header, signed_at = "", 0.0

    def token(new: bool) -> str:
        nonlocal header, signed_at
        if new or time.time() - signed_at > EKS_TOKEN_RENEWAL_SECONDS:
            header, signed_at = f"Bearer {aws.eks_token(cluster)}", time.time()
        return header

    return token
