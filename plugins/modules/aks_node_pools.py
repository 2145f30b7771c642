#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aks_node_pools
short_description: Add, resize, replace and remove the node pools of an AKS cluster
version_added: 0.1.0
description:
  - Keeps a map of node pools, each with its own subnet, and with O(osmo) keeps NVIDIA OSMO's pools in step.
  - The whole map is checked before the first write, against the VNet, the VM sizes on offer and the vCPU quota.
  - A key that is unset or null leaves an existing pool alone, so pools that Terraform made are taken over unchanged.
  - A removal, a lower count or maximum, and a new C(NoExecute) taint pass the busy check first.
  - The cluster's credentials come from Azure. A O(kubeconfig) or O(host) that is given must lead to this cluster.
  - A run can be stopped anywhere. The next one carries on from what Azure, Kubernetes and OSMO show.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.prices
  - gpufleet.core.azure
  - gpufleet.core.azure.cluster
  - gpufleet.core.connection.kubernetes
options:
  fleet:
    description: The owner's name. It marks the pools and subnets that the module makes, and the pools that it changes.
    type: str
    required: true
  wait_timeout:
    description: One deadline for the whole task, in seconds or like V(20m).
    type: int
    default: 3600
  node_pools:
    description:
      - The pools by name. A name is 1 to 12 lowercase letters and digits.
      - These keys change in place. C(node_count), C(should_enable_auto_scaling), C(min_count), C(max_count),
        C(node_labels), C(node_taints), C(tags) and C(mode). An empty list or mapping clears one. While the autoscaler
        is on, C(node_count) is only the count at creation.
      - So do C(undrainable_node_behavior), and C(max_surge) or C(max_unavailable). A Spot pool has none of these.
      - C(time_slicing) is how many pods share each GPU, and C(mig_profile) the GPU Operator's profile, such as
        C(all-1g.10gb). They become node labels, and a change needs idle nodes. V(1) and V(all-disabled) undo them.
      - C(subnet_pool_key) names another entry, whose subnet this pool shares.
      - These are fixed at creation. C(vm_size), C(subnet_address_prefixes) or an existing C(vnet_subnet_id), C(zones),
        C(priority), C(eviction_policy), C(spot_max_price), C(gpu_driver), C(gpu_instance_profile), C(max_pods),
        C(os_disk_size_gb), C(os_disk_type) and C(capacity_reservation_group_id).
      - C(replaces) names a pool to retire once this one has Ready nodes with their GPUs. Until the old pool is gone,
        the new one is held at the old one's capacity, and a new one with no count gets the matching one. One that
        cannot match it takes O(allow_replace).
      - C(state=absent) removes a pool, and then the subnet that this module made for it.
      - C(protected=true) is stored with the pool, and refuses to remove or shrink it until a run sets it to false.
      - C(osmo) holds overrides for the pool in OSMO, as in M(gpufleet.core.osmo_pools).
    type: dict
    required: true
  state:
    description: V(absent) removes every pool that O(node_pools) names.
    type: str
    choices: [present, absent]
    default: present
  allow_adopt:
    description: Give declared pools that no fleet has marked this fleet's mark. Without it, none is removed.
    type: bool
    default: false
  purge:
    description: Also remove the pools and subnets that have this fleet's mark and are not in O(node_pools).
    type: bool
    default: false
  allow_replace:
    description:
      - Consent to delete a pool and make it again when a fixed key differs. It has no nodes in between.
      - Also consent to retire a pool whose successor is too small for its work, or has no GPUs.
    type: bool
    default: false
  network_security_group_id:
    description: The NSG of the subnets that the module makes. A new subnet defaults to that of the system pool's.
    type: str
  nat_gateway_id:
    description: The NAT gateway of those subnets. A new subnet defaults to that of the system pool's.
    type: str
  osmo:
    description:
      - The connection to OSMO and its settings, with the keys of M(gpufleet.core.osmo_pools), such as C(url), C(token),
        C(backend) and C(default_pool).
      - OSMO then gains each pool once it has nodes. Before a pool goes, or loses busy nodes, it is closed to new
        workflows. The live ones count as work for O(when_busy).
    type: dict
"""

EXAMPLES = r"""
- name: Move from A10s to H100s with no gap
  gpufleet.core.aks_node_pools:
    fleet: research
    cluster_name: robotics
    resource_group: rg-robotics
    node_pools:
      h100:
        vm_size: Standard_NC40ads_H100_v5
        subnet_address_prefixes: [10.0.8.0/24]
        should_enable_auto_scaling: true
        min_count: 0
        max_count: 4
        node_taints: ["nvidia.com/gpu:NoSchedule"]
        replaces: a10
    osmo:
      url: https://osmo.example.com
      default_pool: h100
    when_busy: wait
    wait_timeout: 14400
"""

RETURN = r"""
pools:
  description: The declared pools that exist, by name, as M(gpufleet.core.aks_node_pools_info) lists them.
  returned: when Azure could be asked
  type: dict
changed_pools:
  description: The pools that were created or changed and that stay, or in check mode would be.
  returned: success
  type: list
  elements: str
plan:
  description: The steps taken, or in check mode those that would be. Azure gives them no price.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._core.prices import PRICES_OPTION
from ..module_utils._kube.connection import KUBE_OPTIONS
from ..module_utils._providers.azure.login import AZURE_OPTIONS
from ..module_utils._providers.azure.pools.reconciler import AksReconciler
from ..module_utils._providers.azure.pools.spec import POOLS_OPTIONS, find_secrets


def main() -> None:
    FleetModule(POOLS_OPTIONS | PRICES_OPTION | AZURE_OPTIONS | KUBE_OPTIONS, find_secrets).converge(AksReconciler)


if __name__ == "__main__":
    main()
