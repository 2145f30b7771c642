"""The way into an EKS cluster's API server, from its name alone."""

from __future__ import annotations

import base64
import time
from collections.abc import Callable

from ..._core.errors import FleetError, ServiceError
from ..._core.values import Json, dig
from ..._kube.access import Access, temporary_file
from .client import Aws

# An EKS token lasts 15 minutes, which is less than a long wait.
EKS_TOKEN_RENEWAL_SECONDS = 300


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
