"""Finds the AKS node pools in a Terraform state. Pure."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._core.errors import FleetError
from ....module_utils._providers.azure.pool_map import parse_pools
from ..._terraform.findings import Cluster, Finding, Pool, State, attempt, without_empty
from ..._terraform.state import Resource

POOL_ID = r"(?i)/subscriptions/([^/]+)/resourceGroups/([^/]+)/.+/managedClusters/([^/]+)/agentPools/([^/]+)"
# Our keys, and Terraform's attributes for them.
FIXED = {
    **{key: key for key in ("zones", "priority", "vnet_subnet_id", "gpu_driver")},
    "gpu_instance_profile": "gpu_instance",
    "capacity_reservation_group_id": "capacity_reservation_group_id",
}
FIXED_ON_SPOT = ("eviction_policy", "spot_max_price")


def find_pools(state: State) -> Iterator[Finding]:
    return (attempt(each, _pool) for each in state.managed("azurerm_kubernetes_cluster_node_pool"))


def _pool(resource: Resource) -> Pool:
    values = resource.values
    subscription, group, cluster, name = resource.parts("id", POOL_ID)
    if values.get("mode") == "System":
        raise FleetError("it is a system pool, which the cluster itself needs")
    entry = {"vm_size": resource.text("vm_size")} | {key: values.get(theirs) for key, theirs in FIXED.items()}
    entry = without_empty(entry | {key: values.get(key) for key in FIXED_ON_SPOT if entry["priority"] == "Spot"})
    parse_pools({name: entry})
    variables = {"aks_subscription_id": subscription, "aks_resource_group": group, "aks_allow_adopt": True}
    return Pool(Cluster("aks", cluster, variables), name, entry, (resource,))
