#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: aks_node_pools_info
short_description: List the node pools of an AKS cluster
version_added: 0.1.0
description:
  - Lists every pool, whoever made it. It asks only Azure, so it needs no route to a private cluster.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.with_cost
  - gpufleet.core.azure
  - gpufleet.core.azure.cluster
"""

EXAMPLES = r"""
- name: List the pools
  gpufleet.core.aks_node_pools_info:
    cluster_name: robotics
    resource_group: rg-robotics
  register: found
"""

RETURN = r"""
pools:
  description:
    - The pools by name, each with the keys that M(gpufleet.core.aks_node_pools) takes for it.
    - Each also has C(provisioning_state), C(error) with Azure's reason for a failure, and C(fleet) if it has a mark.
    - With O(with_cost), C(hourly_price) is that of one node.
  returned: success
  type: dict
  sample: {gpu: {vm_size: Standard_NV36ads_A10_v5, priority: Spot, node_count: 1, provisioning_state: Succeeded}}
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._core.prices import COST_OPTION
from ..module_utils._providers.azure.login import AZURE_OPTIONS
from ..module_utils._providers.azure.pools.info import CLUSTER_NAME_OPTIONS, list_pools


def main() -> None:
    FleetModule(CLUSTER_NAME_OPTIONS | COST_OPTION | AZURE_OPTIONS).report(list_pools)


if __name__ == "__main__":
    main()
