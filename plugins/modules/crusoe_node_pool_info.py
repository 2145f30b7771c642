#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: crusoe_node_pool_info
short_description: List the node pools of a Crusoe Managed Kubernetes cluster
version_added: 0.1.0
description:
  - Lists pools with their owners and instances. It asks only Crusoe, so the cluster need not be reachable.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.connection.crusoe
options:
  cluster:
    description: The cluster's name or id at Crusoe.
    type: str
    required: true
  name:
    description: Only the pools with this name.
    type: str
  fleet:
    description: Only the pools of this fleet.
    type: str
"""

EXAMPLES = r"""
- name: List the pools
  gpufleet.core.crusoe_node_pool_info:
    cluster: training
"""

RETURN = r"""
cluster:
  description: The cluster's C(id), C(name), C(version), C(location) and C(add_ons).
  returned: success
  type: dict
pools:
  description: The pools that match. C(fleet) and C(node_pool_version) are null for one that gpufleet did not make.
  returned: success
  type: list
  elements: dict
  sample:
    - id: 3f0c6a52-7d1e-4b58-9a44-2c9e5d7b1f60
      name: h100
      fleet: research
      product_name: h100-80gb-sxm-ib.8x
      count: 1
      state: STATE_RUNNING
      protected: false
      node_pool_version: 1.33.4-cmk.12
      node_labels: {team: vision}
      node_taints: ["nvidia.com/gpu=present:NoSchedule"]
      instance_ids: [b81d2e47-50aa-4c0f-8e13-6f4a9c3d7e25]
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.crusoe.config import CRUSOE_OPTIONS
from ..module_utils._providers.crusoe.pools.info import list_pools


def main() -> None:
    options = {"cluster": {"type": "str", "required": True}, "name": {"type": "str"}, "fleet": {"type": "str"}}
    FleetModule(options | CRUSOE_OPTIONS).report(list_pools)


if __name__ == "__main__":
    main()
