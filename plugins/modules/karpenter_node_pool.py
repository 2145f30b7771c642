#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: karpenter_node_pool
short_description: Manage a Karpenter GPU pool on EKS, with its node class and reservation
version_added: 0.1.0
description:
  - Keeps a NodePool, a node class of the same name and, for a reserved strategy, a capacity reservation.
  - It works with self-managed Karpenter and with Auto Mode, whose own class it uses where it can and never writes.
  - It is done when Karpenter calls the current generation Ready, and lists the reservation in the class's status.
  - Removal stops the pool's growth, cordons and drains its nodes, deletes the pool, waits for its NodeClaims, cancels
    the reservation and deletes the class. It ends when EC2 shows that none of it bills.
  - Removal and a change of strategy are refused while work runs on the pool. An edit that replaces nodes also
    needs O(allow_replace).
  - O(cluster) and O(region) are enough to connect. A O(kubeconfig) or O(host) must lead to that cluster.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.state
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.pool_sharing
  - gpufleet.core.common.allow_replace
  - gpufleet.core.ec2.pool_reservation
  - gpufleet.core.connection.aws
  - gpufleet.core.connection.kubernetes
options:
  name:
    description: The name of the pool and of its class.
    type: str
    required: true
  cluster:
    description: The EKS cluster's name.
    type: str
    required: true
  strategy:
    description:
      - V(spot-ondemand) launches Spot, and then On-Demand. V(reserved-spot-ondemand) fills a reservation first.
      - V(static) keeps one node for each active slot of the reservation. V(general-purpose) has no GPUs and no taint.
      - Going back to V(spot-ondemand) retires the reserved nodes, and then cancels the reservation.
      - Unset, a pool with a O(reservation) is reserved, an existing one keeps its strategy, and a new one is
        V(spot-ondemand).
    type: str
    choices: [general-purpose, spot-ondemand, reserved-spot-ondemand, static]
  ami_alias:
    description:
      - A dated AL2023 release, or one of Bottlerocket like V(bottlerocket@v1.63.0).
      - V(al2023@latest) is refused, because it replaces nodes with no edit.
      - Unset, an existing class keeps its release, and a new one gets V(al2023@v20260818).
    type: str
  node_role:
    description:
      - The IAM role of the nodes.
      - Unset, it is the role that the cluster's node classes use, or else C(KarpenterNodeRole-) and the cluster's name.
    type: str
  gpu_limit:
    description: The most GPUs that the pool may launch.
    type: int
    default: 64
  instance_categories:
    description: The categories that it may launch. Unset, the reservation's, else V(g), or C(c, m, r) with no GPUs.
    type: list
    elements: str
  min_instance_generation:
    description: The oldest instance generation that it may launch. Unset, it is 5, or an older one that it reserves.
    type: int
  compute:
    description: Which to use for a new pool, on a cluster that has both. Unset, it is detected, and Karpenter wins.
    type: str
    choices: [karpenter, auto-mode]
  protected:
    description:
      - Refuses removal, giving up reserved capacity, and edits that replace nodes.
      - It is stored with the pool, so only a run that sets it to false lifts it.
    type: bool
  long_jobs:
    description:
      - Chooses expiry, grace period and budgets so that Karpenter takes no node from under a job.
      - GPU pools and protected pools have that unless this is V(false). Auto Mode still ends every node within 21 days.
      - With V(true) or O(protected), nodes that an edit outdates stay until they are empty, and are not replaced.
    type: bool
  labels:
    description: Labels for the pool's nodes.
    type: dict
  taints:
    description: Taints beside the GPU taint, as kubectl spells them or as mappings.
    type: list
    elements: raw
  efa:
    description: Give each node all the EFA interfaces of the reservation's instance type. Needs Karpenter 1.11.
    type: bool
    default: false
  fsx:
    description:
      - An existing FSx for Lustre file system. The pool launches and reserves only in its zone.
      - The module makes a volume and a claim for it, which stay when the pool goes.
    type: dict
    suboptions:
      file_system_id:
        description: The file system's id.
        type: str
        required: true
      namespace:
        description: The namespace of the claim, which must exist.
        type: str
        default: default
      claim:
        description: The name by which pods claim the volume.
        type: str
        default: fsx
  extra_user_data:
    description: A shell script that each node runs at boot, or settings in TOML for Bottlerocket. Not on Auto Mode.
    type: str
  pool_overrides:
    description:
      - Merged into the NodePool's C(spec). A null removes a key, and a list replaces a list.
      - A requirement replaces only the one with the same key.
    type: dict
    default: {}
  class_overrides:
    description: Merged into the class's C(spec) in the same way.
    type: dict
    default: {}
  check_device_plugin:
    description: Whether a purchase needs a device plugin that will run on the nodes, and a static pool its GPUs.
    type: bool
    default: true
  keep_spec:
    description:
      - Leave an existing pool and its class as they are, so that adopting them replaces no node. It makes no pool.
      - Only O(pool_overrides) and O(class_overrides) then change them, and they may set C(replicas) and select
        reservations. The other options that shape a pool are refused.
      - Its O(reservation) must exist and be one that the class selects. O(strategy) only says whether the pool has
        GPUs, and whether it holds that reservation.
    type: bool
    default: false
  node_class:
    description:
      - With O(keep_spec), the name of the pool's class, which is then adopted too. It goes with the last pool that
        uses it.
      - Unset, a class that is not this fleet's is never written or removed.
    type: str
  allow_adopt:
    description: Consent to take over a pool or class that gpufleet did not make.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: A pool that fills one reserved instance before it uses Spot
  gpufleet.core.karpenter_node_pool:
    fleet: research
    cluster: ml-east
    region: us-east-2
    name: gpu-inf
    strategy: reserved-spot-ondemand
    reservation:
      instance_types: [g6e.4xlarge, g6e.2xlarge]
      instance_count: 1

- name: Remove it once its jobs have finished
  gpufleet.core.karpenter_node_pool:
    fleet: research
    cluster: ml-east
    region: us-east-2
    name: gpu-inf
    state: absent
    when_busy: wait
    wait_timeout: 7200
"""

RETURN = r"""
pool:
  description: The pool, as M(gpufleet.core.karpenter_node_pool_info) describes it. Null if there is none.
  returned: success
  type: dict
  sample: {name: gpu-inf, strategy: reserved-spot-ondemand, ready: true, reservation_ids: [cr-0123456789abcdef0]}
node_claims:
  description: The pool's NodeClaims.
  returned: success
  type: list
  elements: dict
reservation:
  description: The pool's reservation, as M(gpufleet.core.ec2_capacity_reservation) returns it. Null if it has none.
  returned: success
  type: dict
attempts:
  description: The reservation's candidates that this run tried or skipped.
  returned: success
  type: list
  elements: dict
zones:
  description: The zones in which the pool can launch. Null unless the run had to check them.
  returned: success
  type: list
  elements: str
billing:
  description: The ids of the pool's instances and reservations that EC2 still shows. Empty after a removal.
  returned: success
  type: list
  elements: str
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._kube.connection import KUBE_OPTIONS, kubeconfig_secrets
from ..module_utils._providers.aws.client import AWS_OPTIONS
from ..module_utils._providers.aws.karpenter.reconciler import pool_reconciler
from ..module_utils._providers.aws.karpenter.spec import POOL_OPTIONS


def main() -> None:
    FleetModule(POOL_OPTIONS | AWS_OPTIONS | KUBE_OPTIONS, kubeconfig_secrets).converge(pool_reconciler)


if __name__ == "__main__":
    main()
