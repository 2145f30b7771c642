"""One AKS cluster: its pools, its VNet, what its subscription may buy, and its credentials."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._core.errors import FleetError, ServiceError
from ..._core.values import Json, dig, named
from .client import Azure, Reply

AKS_VERSION = "2026-09-01"
NETWORK_VERSION = "2026-05-01"
USAGES_VERSION = "2026-04-01"
SKUS_VERSION = "2021-07-01"
# The Entra ID application that stands for every AKS API server.
AKS_SERVER_APPLICATION = "6dae42f8-4368-4678-94ff-3960e28e3630"


@dataclass(frozen=True)
class AksAccess:
    address: str
    authority: bytes
    # With Entra ID, the application to get tokens for. Without it, Azure hands out a certificate.
    application: str
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)


class AksCluster:
    def __init__(self, azure: Azure, resource_group: str | None, name: str) -> None:
        self.azure = azure
        self.name, group = named(name, "The cluster's name"), named(resource_group, "resource_group")
        if "/" in self.name + group:
            raise FleetError("Give the AKS cluster and its resource_group by their names, not by their ids.")
        providers = f"{azure.subscription}/resourceGroups/{group}/providers"
        self.id = f"{providers}/Microsoft.ContainerService/managedClusters/{self.name}"
        try:
            self.description = azure.get(self.id, AKS_VERSION)
        except ServiceError as error:
            if error.status != 404:
                raise
            raise FleetError(
                f"There is no AKS cluster '{self.name}' in the resource group '{group}' of the subscription "
                f"{azure.login.subscription}. Check all three."
            ) from error
        self.location: str = self.description["location"]

    @property
    def private(self) -> bool:
        return bool(dig(self.description, "properties", "apiServerAccessProfile", "enablePrivateCluster"))

    def access(self) -> AksAccess:
        import yaml

        if dig(self.description, "properties", "powerState", "code") == "Stopped":
            raise FleetError(f"The AKS cluster {self.name} is stopped. Start it with 'az aks start'.")
        reply = self.azure.ask(f"{self.id}/listClusterUserCredential", AKS_VERSION, {"format": "exec"})
        try:
            kubeconfig = yaml.safe_load(base64.b64decode(reply["kubeconfigs"][0]["value"]))
            cluster, user = kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]
            certificate, key = (
                base64.b64decode(user.get(f"client-{part}-data", "")) for part in ("certificate", "key")
            )
            # These are kubelogin's arguments. We get the same token without that program.
            arguments = dig(user, "exec", "args", default=[])
            application = dict(zip(arguments, arguments[1:])).get("--server-id", AKS_SERVER_APPLICATION)
            authority = base64.b64decode(cluster["certificate-authority-data"])
            return AksAccess(cluster["server"], authority, "" if key else application, certificate, key)
        except (LookupError, TypeError, ValueError, yaml.YAMLError):
            raise FleetError(f"Azure gave no usable credentials for {self.name}. Check the cluster's state.") from None

    def pools(self) -> list[Json]:
        return list(self.azure.find(f"{self.id}/agentPools", AKS_VERSION))

    def machines(self, pool: str) -> list[Json]:
        return list(self.azure.find(f"{self.id}/agentPools/{pool}/machines", AKS_VERSION))

    def put_pool(self, name: str, properties: Json, etag: str | None) -> Reply:
        """Create or update a pool. `etag` is None for one that must not exist yet, and empty if Azure gave none."""
        conditions = {"If-None-Match": "*"} if etag is None else _unchanged(etag)
        return self.azure.write(
            "PUT", f"{self.id}/agentPools/{name}", AKS_VERSION, {"properties": properties}, conditions
        )

    def delete_pool(self, name: str, etag: str) -> Reply:
        return self.azure.write("DELETE", f"{self.id}/agentPools/{name}", AKS_VERSION, None, _unchanged(etag))

    def delete_machine(self, pool: str, machine: str) -> Reply:
        path = f"{self.id}/agentPools/{pool}/deleteMachines"
        return self.azure.write("POST", path, AKS_VERSION, {"machineNames": [machine]}, {})

    def network(self, vnet_id: str) -> Json:
        return self.azure.get(vnet_id, NETWORK_VERSION)

    def subnets(self, vnet_id: str) -> list[Json]:
        return list(self.azure.find(f"{vnet_id}/subnets", NETWORK_VERSION))

    def put_subnet(self, subnet_id: str, properties: Json) -> Reply:
        return self.azure.write("PUT", subnet_id, NETWORK_VERSION, {"properties": properties}, {})

    def delete_subnet(self, subnet_id: str) -> Reply:
        return self.azure.write("DELETE", subnet_id, NETWORK_VERSION, None, {})

    def vm_sizes(self) -> list[Json]:
        path = f"{self.azure.subscription}/providers/Microsoft.Compute/skus"
        skus = self.azure.find(path, SKUS_VERSION, {"$filter": f"location eq '{self.location}'"})
        return [sku for sku in skus if sku.get("resourceType") == "virtualMachines"]

    def usages(self) -> list[Json]:
        path = f"{self.azure.subscription}/providers/Microsoft.Compute/locations/{self.location}/usages"
        return list(self.azure.find(path, USAGES_VERSION))


def _unchanged(etag: str) -> Mapping[str, str]:
    # Quoted, as the official client sends it.
    return {"If-Match": etag if etag.endswith('"') else f'"{etag}"'} if etag else {}
