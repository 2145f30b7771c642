"""The registry of cluster providers, and the one way to ask which provider a host has."""

from __future__ import annotations

from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import tidy
from ...module_utils._fleet.placement.cloud import Placement
from ...module_utils._fleet.providers import CLOUDS
from ...module_utils._vm.cloud import Cloud
from .._providers.aws.provider import EksProvider
from .._providers.azure.provider import AksProvider
from .._providers.base import ClusterProvider, Provider
from .._providers.crusoe.provider import CmkProvider
from .._providers.google.provider import GkeProvider
from .._settings.reading import Settings

CLUSTER_PROVIDERS: tuple[ClusterProvider, ...] = (EksProvider(), AksProvider(), CmkProvider(), GkeProvider())
PLAIN_CLUSTER = Provider()
VMS, HOSTS = "gpu_vms", "gpu_hosts"
CLUSTER_GROUPS = tuple(provider.group for provider in (*CLUSTER_PROVIDERS, PLAIN_CLUSTER))


class VmProvider(Provider):
    """A cloud that rents VMs. All that is particular to it is in its `Cloud`."""

    group, role = VMS, "gpu_vm"

    def __init__(self, cloud: type[Cloud]) -> None:
        self.cloud = cloud
        self.name, self.title = cloud.provider, f"{cloud.title or cloud.provider.title()} VMs"


VM_PROVIDERS = {name: VmProvider(cloud) for name, cloud in CLOUDS.items()}
ANY_PROVIDER = VmProvider(Placement)


def provider_of(value: Settings) -> Provider:
    """Return a host's provider. Its group decides, and for a host in none of ours, the variables that it sets."""
    host, groups = value("inventory_hostname"), set(value("group_names") or ())
    by_group = [each for each in CLUSTER_PROVIDERS if each.group in groups]
    if len(by_group) > 1:
        raise FleetError(f"{host} is in both {by_group[0].group} and {by_group[1].group}. Keep it in one.")
    if by_group:
        return by_group[0]
    defined = [each for each in CLUSTER_PROVIDERS if value(f"{each.role}_node_pools") is not None]
    with_pools = [each for each in defined if value(f"{each.role}_node_pools")]
    if PLAIN_CLUSTER.group in groups and with_pools:
        raise FleetError(
            f"{host} is in gpu_clusters, where nothing reads {with_pools[0].role}_node_pools. "
            f"Move the host to {with_pools[0].group}, or set that variable only for that group."
        )
    cloud = tidy("gpu_vm_provider", {"choices": sorted(VM_PROVIDERS)}, value("gpu_vm_provider"))
    if cloud and value("gpu_vm_providers"):
        raise FleetError("gpu_vm_provider and gpu_vm_providers are both set. Unset one for this host.")
    of_vm = VM_PROVIDERS[cloud] if cloud else ANY_PROVIDER if value("gpu_vm_providers") else None
    possible = [] if {PLAIN_CLUSTER.group, HOSTS, VMS} & groups else with_pools or ([] if of_vm else defined)
    if len(possible) > 1:
        raise FleetError(
            f"{host} has both {possible[0].role}_node_pools and {possible[1].role}_node_pools. "
            f"Put it in its provider's group, such as {possible[0].group}."
        )
    return possible[0] if possible else of_vm or PLAIN_CLUSTER


def cloud_of(value: Settings) -> type[Cloud]:
    """Return the cloud of a host that must be a VM."""
    if not isinstance(provider := provider_of(value), VmProvider):
        names = ", ".join(sorted(VM_PROVIDERS))
        raise FleetError(f"gpu_vm_provider is not set. Set it to one of {names}, or list several in gpu_vm_providers.")
    return provider.cloud
