#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gke_node_pools_info
short_description: List the node pools of a GKE cluster, and their reservations
version_added: 0.2.0
description:
  - Lists pools with their owners and machines. It asks only Google, so the cluster need not be reachable.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.connection.google
options:
  cluster:
    description: The cluster's name at Google.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: List the pools
  gpufleet.core.gke_node_pools_info:
    cluster: serving
    google_project: acme-research
    gke_location: us-central1
"""

RETURN = r"""
cluster:
  description: The cluster's C(name), C(version) and default C(zones).
  returned: success
  type: dict
pools:
  description:
    - Every pool. Counts are totals, and C(fleet) is null for a pool that gpufleet did not make.
    - C(upgrades_held_until) is the time from which GKE upgrades the pool in spite of its exclusion.
  returned: success
  type: list
  elements: dict
  sample:
    - name: l4
      fleet: research
      status: RUNNING
      machine_type: g2-standard-8
      capacity_type: on-demand
      reservation_name: null
      zones: [us-central1-a]
      node_count: 1
      min_count: null
      max_count: null
      node_version: 1.34.1-gke.1829001
      auto_upgrade: false
      upgrades_held_until: "2027-06-30T00:00:00Z"
      protected: false
      labels: {team: vision}
      taints: ["nvidia.com/gpu=present:NoSchedule"]
      instances: [gke-serving-l4-5c1e9a70-x2kd]
reservations:
  description: The reservations that gpufleet bought for them, each with its C(pool), C(count) and C(in_use).
  returned: success
  type: list
  elements: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.google.login import GOOGLE_OPTIONS
from ..module_utils._providers.google.pools.holdings import list_pools


def main() -> None:
    FleetModule({"cluster": {"type": "str", "required": True}} | GOOGLE_OPTIONS).report(list_pools)


if __name__ == "__main__":
    main()
