"""Every call that is served, with the IAM permission that it needs."""

from __future__ import annotations

import re
from typing import NamedTuple

from lab.web import Json, Request

# Without it a cluster is shown, but not its masterAuth.
CREDENTIALS_PERMISSION = "container.clusters.getCredentials"


class Route(NamedTuple):
    method: str
    path: str
    # Our name for it in `calls()` and in planted faults.
    operation: str
    permission: str = ""

    @property
    def service(self) -> str:
        return self.permission.partition(".")[0] or "oauth"

    @property
    def writes(self) -> bool:
        return self.method != "GET" and not self.operation.startswith(("get_", "list_"))


_LOCATION = "/v1/projects/{project}/locations/{location}"
_CLUSTER = _LOCATION + "/clusters/{cluster}"
_POOL = _CLUSTER + "/nodePools/{name}"
_COMPUTE = "/compute/v1/projects/{project}"
_ZONE = _COMPUTE + "/zones/{zone}"
_GROUP = _ZONE + "/instanceGroupManagers/{name}"
_RESERVATION = _ZONE + "/reservations/{name}"
ROUTES = [
    Route("POST", "/token", "get_token"),
    Route("GET", _CLUSTER, "get_cluster", "container.clusters.get"),
    Route("GET", f"{_CLUSTER}/nodePools", "list_pools", "container.clusters.get"),
    Route("POST", f"{_CLUSTER}/nodePools", "create_pool", "container.clusters.update"),
    Route("GET", _POOL, "get_pool", "container.clusters.get"),
    Route("PUT", _POOL, "update_pool", "container.clusters.update"),
    Route("DELETE", _POOL, "delete_pool", "container.clusters.update"),
    Route("POST", f"{_POOL}:setSize", "set_size", "container.clusters.update"),
    Route("POST", f"{_POOL}:setAutoscaling", "set_autoscaling", "container.clusters.update"),
    Route("POST", f"{_POOL}:setManagement", "set_management", "container.clusters.update"),
    Route("GET", f"{_LOCATION}/operations", "list_operations", "container.operations.list"),
    Route("GET", f"{_LOCATION}/operations/{{name}}", "get_operation", "container.operations.get"),
    Route("GET", _GROUP, "get_group", "compute.instanceGroupManagers.get"),
    Route("POST", f"{_GROUP}/listManagedInstances", "list_instances", "compute.instanceGroupManagers.get"),
    Route("POST", f"{_GROUP}/deleteInstances", "delete_instances", "compute.instanceGroupManagers.update"),
    Route("POST", f"{_GROUP}/recreateInstances", "recreate_instances", "compute.instanceGroupManagers.update"),
    Route("POST", f"{_GROUP}/resize", "resize_group", "compute.instanceGroupManagers.update"),
    Route("GET", f"{_ZONE}/machineTypes/{{name}}", "get_machine_type", "compute.machineTypes.get"),
    Route("GET", f"{_ZONE}/operations/{{name}}", "get_zone_operation", "compute.zoneOperations.get"),
    Route("GET", f"{_COMPUTE}/aggregated/reservations", "list_all_reservations", "compute.reservations.list"),
    Route("GET", f"{_ZONE}/reservations", "list_reservations", "compute.reservations.list"),
    Route("POST", f"{_ZONE}/reservations", "create_reservation", "compute.reservations.create"),
    Route("GET", _RESERVATION, "get_reservation", "compute.reservations.get"),
    Route("POST", f"{_RESERVATION}/resize", "resize_reservation", "compute.reservations.resize"),
    Route("DELETE", _RESERVATION, "delete_reservation", "compute.reservations.delete"),
]
PERMISSIONS = frozenset({CREDENTIALS_PERMISSION, *(route.permission for route in ROUTES if route.permission)})


def find(request: Request) -> tuple[Route, Json]:
    """Find a request's route, and the names in its path."""
    for route in ROUTES:
        found = re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/:]+)", route.path), request.path)
        if found and route.method == request.method:
            return route, found.groupdict()
    return Route(request.method, request.path, "unknown", "google.unknown"), {}
