#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: karpenter_node_pool_info
short_description: List an EKS cluster's Karpenter pools and their nodes
version_added: 0.1.0
description:
  - Lists NodePools with their readiness, reservations and NodeClaims.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.kubernetes
options:
  cluster:
    description: The EKS cluster's name.
    type: str
    required: true
  name:
    description: Only the pool with this name.
    type: str
  fleet:
    description: Only the pools of this fleet.
    type: str
"""

EXAMPLES = r"""
- name: List the pools
  gpufleet.core.karpenter_node_pool_info:
    cluster: ml-east
    region: us-east-2
"""

RETURN = r"""
pools:
  description:
    - The pools that match. C(fleet) is null for one that gpufleet did not make.
    - C(awaited) says why a pool is not ready, and a claim's C(trouble) says why its node is not.
    - A claim's C(remaining_hours) is the time until Karpenter drains it for its age, or null for never.
  returned: success
  type: list
  elements: dict
  sample:
    - name: gpu-inf
      fleet: research
      strategy: reserved-spot-ondemand
      compute: karpenter
      protected: false
      replicas: null
      ready: true
      awaited: null
      node_class: gpu-inf
      ami_alias: al2023@v20260818
      limits: {nvidia.com/gpu: "64"}
      reservation_ids: [cr-0123456789abcdef0]
      node_claims:
        - name: gpu-inf-x7k2p
          node: ip-10-0-1-17.us-east-2.compute.internal
          instance_id: i-0123456789abcdef0
          instance_type: g6e.4xlarge
          zone: us-east-2b
          capacity_type: reserved
          reservation_id: cr-0123456789abcdef0
          expires_at: "2027-01-24T09:30:00Z"
          remaining_hours: 612.5
          drifted: false
          terminating: false
          trouble: null
missing_pools:
  description: Names that have a reservation of the fleet's and no pool. Null unless O(fleet) is the only filter.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._kube.connection import KUBE_OPTIONS, kubeconfig_secrets
from ..module_utils._providers.aws.client import AWS_OPTIONS
from ..module_utils._providers.aws.karpenter.info import list_pools


def main() -> None:
    options = {"cluster": {"type": "str", "required": True}, "name": {"type": "str"}, "fleet": {"type": "str"}}
    FleetModule(options | AWS_OPTIONS | KUBE_OPTIONS, kubeconfig_secrets).report(list_pools)


if __name__ == "__main__":
    main()
