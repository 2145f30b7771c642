"""Crusoe Managed Kubernetes: one cluster, its credentials and its node pools."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, some
from ..._core.values import Json
from .client import Crusoe
from .vms import VMS

POOLS = ("kubernetes", "nodepools")
DELETED = "STATE_DELETED"


@dataclass(frozen=True)
class ClusterAccess:
    address: str
    authority: bytes
    certificate: bytes
    key: bytes = field(repr=False)


class CmkCluster:
    def __init__(self, crusoe: Crusoe, name: str) -> None:
        self.crusoe = crusoe
        self.name = name
        clusters = [each for each in crusoe.items("kubernetes", "clusters") if each["state"] != DELETED]
        matching = [each for each in clusters if name in (each["name"], each["id"])]
        if not matching:
            raise FleetError(
                f"There is no cluster '{name}' in the Crusoe project {crusoe.project_id}, which has: "
                f"{some(each['name'] for each in clusters) or 'none'}. Check the name, the project and the profile."
            )
        if len(matching) > 1:
            ids = some(each["id"] for each in matching)
            raise FleetError(f"Several Crusoe clusters are named '{name}': {ids}. Give one of these ids as the name.")
        self.description = matching[0]
        self.id: str = self.description["id"]

    def access(self) -> ClusterAccess:
        route = ("kubernetes", "clusters", self.id, "get-credentials")
        reply = self.crusoe.call("POST", *route, query={"auth_type": "admin_cert"}, read_only=True)
        try:
            address = reply["cluster_address"].rstrip("/")
            parts = [
                _pem(reply[key]) for key in ("cluster_ca_certificate", "user_client_certificate", "user_client_key")
            ]
        except (KeyError, ValueError, TypeError, AttributeError):
            address, parts = "", []
        if not (address and all(parts)):
            raise FleetError(
                f"Crusoe gave no usable credentials for the cluster {self.name}, which is in "
                f"{self.description['state']}. Run again once it is running."
            )
        return ClusterAccess(address if "://" in address else f"https://{address}", *parts)

    def project_pools(self) -> list[Json]:
        """List the pools of every cluster in the project, since operations are listed for all of them too."""
        return [pool for pool in self.crusoe.items(*POOLS) if pool["state"] != DELETED]

    def pool_versions(self, product_name: str) -> list[Json]:
        query = {"product_name": product_name, "show_deprecated": "true"}
        reply = self.crusoe.call("GET", "kubernetes", "versions", query=query)
        return list(reply.get("kubernetes_node_pool_versions") or [])

    def product_names(self) -> list[str]:
        return [each["product_name"] for each in self.crusoe.items("compute", "vms", "types")]

    def operations(self) -> list[Json]:
        return self.crusoe.items(*POOLS, "operations")

    def operation(self, operation_id: str) -> Json | None:
        """Read an operation, or return None once Crusoe has forgotten it, which it reports as 403."""
        try:
            return self.crusoe.call("GET", *POOLS, "operations", operation_id)
        except ServiceError as error:
            if error.status not in (403, 404):
                raise
            return None

    def create_pool(self, body: Json) -> Json:
        return self.crusoe.call("POST", *POOLS, body={**body, "cluster_id": self.id})

    def update_pool(self, pool_id: str, body: Json) -> Json:
        return self.crusoe.call("PATCH", *POOLS, pool_id, body={**body, "action": "UPDATE"})

    def delete_pool(self, pool_id: str) -> Json:
        return self.crusoe.call("DELETE", *POOLS, pool_id)

    def is_deleting_vm(self, vm_id: str) -> bool:
        """Say whether a VM is going or has gone. Crusoe may report one that has gone as 403."""
        try:
            return self.crusoe.call("GET", *VMS, vm_id).get("state") in ("STATE_DELETING", DELETED)
        except ServiceError as error:
            if error.status not in (403, 404):
                raise
            # A list that we may read tells that from a missing right.
            return error.status == 404 or all(each["id"] != vm_id for each in self.crusoe.paged_items(*VMS))

    def delete_vm(self, vm_id: str, deadline: Deadline) -> None:
        try:
            # The client repeats no write, but this one does no harm twice.
            deadline.retry(lambda: self.crusoe.call("DELETE", *VMS, vm_id))
        except ServiceError:
            if not self.is_deleting_vm(vm_id):
                raise


def _pem(text: str) -> bytes:
    """Decode a credential to PEM. The API does not say whether it is PEM, or base64 of that as in a kubeconfig."""
    return text.encode() if "-----BEGIN" in text else base64.b64decode(text)
