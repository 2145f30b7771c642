"""The registry of managed Kubernetes services, and the function that connects to any cluster."""

from __future__ import annotations

from .._core.deadline import Deadline
from .._core.errors import FleetError
from .._core.values import Json
from .._kube.api import Kube
from .._kube.connection import KUBE_OPTIONS, connect_as_configured
from .._kube.service import ManagedKubernetes
from .aws.eks import Eks
from .azure.aks import Aks
from .crusoe.cmk import Cmk
from .google.gke import Gke

SERVICES: tuple[ManagedKubernetes, ...] = (Eks(), Aks(), Cmk(), Gke())

# The options of a module that works on any cluster.
CLUSTER_OPTIONS: Json = {
    **KUBE_OPTIONS,
    **{name: rules for service in SERVICES for name, rules in service.options.items()},
    **{service.cluster_option: {"type": "str"} for service in SERVICES},
    "cluster_name": {"type": "str"},
    "cluster_uid": {"type": "str"},
}
NODE_CLASS_KINDS = tuple(kind for service in SERVICES for kind in service.node_class_kinds)


def named_service(options: Json) -> ManagedKubernetes | None:
    """Return the service whose cluster the options name, if any."""
    named = [service for service in SERVICES if options.get(service.cluster_option)]
    if len(named) > 1:
        raise FleetError(
            f"{named[0].cluster_option} and {named[1].cluster_option} name two clusters. Give one of them."
        )
    return next(iter(named), None)


def connect(options: Json, deadline: Deadline) -> Kube:
    """Connect a module that takes CLUSTER_OPTIONS."""
    service = named_service(options)
    return service.connect(options, deadline) if service else connect_as_configured(options, deadline)
