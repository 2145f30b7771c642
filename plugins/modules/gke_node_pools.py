#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gke_node_pools
short_description: Keep the node pools of a GKE cluster, and their reservations
version_added: 0.2.0
description:
  - Creates, resizes, changes, replaces and deletes pools. A setting that is unset leaves an existing pool alone.
  - Every count is the total over all zones.
  - A new pool that meets a shortage is deleted before the next zone is tried, since it would keep trying to buy.
  - Every node that goes or is recreated is first cordoned, checked and drained.
  - It needs no kubeconfig and no C(gcloud). The AWS options serve only a journal in S3.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.state
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.prices
  - gpufleet.core.connection.google
  - gpufleet.core.connection.kubernetes
  - gpufleet.core.connection.aws
options:
  cluster:
    description: The cluster's name at Google. A O(kubeconfig) or O(host) that is given must lead to it.
    type: str
    required: true
  node_pools:
    description:
      - Maps each pool's name to its settings. C(state=absent) removes a pool, and C(replaces) names its predecessor.
      - The machines are set by C(machine_type), C(accelerator_type), C(accelerator_count), C(disk_type),
        C(disk_size_gb), C(image_type), C(node_version), C(service_account) and C(resource_labels).
      - The size is C(node_count), or C(min_count) and C(max_count). The place is C(zones) and C(fallback_zones).
      - C(capacity_type) is V(on-demand), V(spot), V(flex-start) or V(reserved). The last buys a reservation, unless
        C(reservation_name) names one. C(max_run_duration) limits a node's life.
      - The GPUs are set by C(gpu_driver_version), C(time_slicing) and C(mig_profile).
      - The rest are C(labels), C(taints), C(auto_upgrade), C(auto_repair), C(protected), and a pool's own
        C(allow_adopt) and C(allow_replace). The manual's page on GKE describes each.
    type: dict
    default: {}
  purge:
    description: Also remove this fleet's pools in this cluster that O(node_pools) lacks.
    type: bool
    default: false
  gpu_taint:
    description: The taint for a pool with GPUs. An empty value adds none, though GKE may add its own.
    type: raw
    default: nvidia.com/gpu=present:NoSchedule
  allow_adopt:
    description: Consent to change or delete a pool that gpufleet did not make. Another fleet's is always refused.
    type: bool
    default: false
  allow_replace:
    description: Consent to a change that recreates a pool's nodes, and to buying a lost reservation again.
    type: bool
    default: false
  wait_timeout:
    description: The deadline for the whole task, in seconds or like V(20m).
    type: int
    default: 3600
"""

EXAMPLES = r"""
- name: Keep two L4 nodes, in the first zone that has them
  gpufleet.core.gke_node_pools:
    fleet: research
    cluster: serving
    google_project: acme-research
    gke_location: us-central1
    node_pools:
      l4: {machine_type: g2-standard-8, node_count: 2}

- name: Move to Spot nodes with no gap, once the jobs on the old pool have ended
  gpufleet.core.gke_node_pools:
    fleet: research
    cluster: serving
    google_project: acme-research
    gke_location: us-central1
    when_busy: wait
    node_pools:
      l4-spot: {machine_type: g2-standard-8, node_count: 2, capacity_type: spot, replaces: l4}
"""

RETURN = r"""
pools:
  description: The declared pools that exist, as M(gpufleet.core.gke_node_pools_info) lists them.
  returned: when Google could be asked
  type: list
  elements: dict
reservations:
  description: The reservations that were bought for them.
  returned: when Google could be asked
  type: list
  elements: dict
changed_pools:
  description: The names of the pools that changed, or in check mode would.
  returned: when Google could be asked
  type: list
  elements: str
billing:
  description: The pools that have machines, and the reservations.
  returned: when Google could be asked
  type: list
  elements: str
plan:
  description: The steps taken, or in check mode those that would be. Their prices come from O(prices).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._kube.connection import KUBE_OPTIONS, kubeconfig_secrets
from ..module_utils._providers.aws.client import AWS_OPTIONS
from ..module_utils._providers.google.login import GOOGLE_OPTIONS
from ..module_utils._providers.google.pools.reconciler import GkePoolsReconciler
from ..module_utils._providers.google.pools.spec import POOLS_OPTIONS


def main() -> None:
    options = POOLS_OPTIONS | GOOGLE_OPTIONS | KUBE_OPTIONS | AWS_OPTIONS
    FleetModule(options, kubeconfig_secrets).converge(GkePoolsReconciler)


if __name__ == "__main__":
    main()
