#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: crusoe_node_pool
short_description: Keep a node pool of Crusoe Managed Kubernetes
version_added: 0.1.0
description:
  - Creates, resizes, labels, taints and deletes a pool. Labels and taints reach its existing nodes too.
  - An option that is unset leaves an existing pool alone.
  - A shrink terminates idle VMs first. Every node that goes is first cordoned, checked and drained.
  - An instance that Kubernetes does not show is busy.
  - The cluster's credentials come from Crusoe. The AWS options serve only a journal in S3.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.state
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.pool_sharing
  - gpufleet.core.common.prices
  - gpufleet.core.connection.crusoe
  - gpufleet.core.connection.kubernetes
  - gpufleet.core.connection.aws
options:
  name:
    description: The pool's name.
    type: str
    required: true
  cluster:
    description: The cluster's name or id at Crusoe. A O(kubeconfig) or O(host) that is given must lead to it.
    type: str
    required: true
  product_name:
    description: The VM type, such as V(h100-80gb-sxm-ib.8x). Needed to create the pool, and fixed from then on.
    type: str
  count:
    description: The number of nodes. Needed to create the pool. Leave it unset while an autoscaler sizes the pool.
    type: int
  node_labels:
    description: Labels for the nodes. Other labels stay, and a null value removes one.
    type: dict
  node_taints:
    description:
      - The pool's taints beside O(gpu_taint), as kubectl spells them or as mappings. They replace the pool's list.
      - A pool whose version has no taints keeps no list. There, a dash at the end takes a taint off the nodes.
    type: list
    elements: raw
  gpu_taint:
    description: The taint for a pool with NVIDIA GPUs. An empty value adds none.
    type: raw
    default: nvidia.com/gpu=present:NoSchedule
  node_pool_version:
    description:
      - A version's name, or its start such as V(1.33) for the newest build. It applies to nodes made later.
      - A new pool defaults to the newest build of the cluster's minor version.
    type: raw
  ephemeral_storage_for_containerd:
    description: Whether containerd uses the first local NVMe disk. It applies to nodes made later.
    type: bool
  ssh_public_key:
    description: The nodes' SSH key. Used only at creation, because Crusoe does not report it.
    type: str
  subnet_id:
    description: The nodes' subnet. Fixed at creation.
    type: str
  transport_partition_id:
    description: The InfiniBand or RoCE partition. Used only at creation, because Crusoe does not report it.
    type: str
  nvlink_domain_id:
    description: The NVLink domain. Fixed at creation.
    type: str
  public_ip_type:
    description: The kind of public address that nodes get. Fixed at creation.
    type: str
    choices: [dynamic, static, none]
  protected:
    description: Refuse to shrink or delete the pool. It is stored with the pool, and only V(false) lifts it.
    type: bool
  allow_adopt:
    description: Consent to change or delete a pool that gpufleet did not make. Another fleet's is always refused.
    type: bool
    default: false
  settle_timeout:
    description: How many seconds to look for the outcome of a request that got no clear answer.
    type: float
    default: 120
"""

EXAMPLES = r"""
- name: Keep two H100 nodes
  gpufleet.core.crusoe_node_pool:
    fleet: research
    cluster: training
    name: h100
    product_name: h100-80gb-sxm-ib.8x
    count: 2
    node_labels: {team: vision}

- name: Remove them once their jobs have ended
  gpufleet.core.crusoe_node_pool:
    fleet: research
    cluster: training
    name: h100
    state: absent
    when_busy: wait
"""

RETURN = r"""
pool:
  description: The pool as M(gpufleet.core.crusoe_node_pool_info) lists it, or null if there is none.
  returned: success
  type: dict
nodes:
  description: Its nodes in Kubernetes, each with its allocatable GPUs.
  returned: success
  type: list
  elements: dict
  sample: [{name: np-1a2b3c4d-1, ready: true, gpus: 8}]
needs_tainter:
  description: Whether future nodes will lack O(gpu_taint) unless the role C(gpu_taint) adds it.
  returned: success
  type: bool
billing:
  description: The ids of the pool's instances.
  returned: when Crusoe could be asked
  type: list
  elements: str
plan:
  description: The steps taken, or in check mode those that would be. Crusoe gives them no price.
  returned: always
  type: list
  elements: dict
"""

from collections.abc import Iterator

from ..module_utils._core.module import FleetModule
from ..module_utils._core.prices import PRICES_OPTION
from ..module_utils._core.ssh_keys import misplaced_secrets
from ..module_utils._core.values import Json
from ..module_utils._kube.connection import KUBE_OPTIONS, kubeconfig_secrets
from ..module_utils._providers.aws.client import AWS_OPTIONS
from ..module_utils._providers.crusoe.config import CRUSOE_OPTIONS
from ..module_utils._providers.crusoe.pools.reconciler import CrusoePoolReconciler
from ..module_utils._providers.crusoe.pools.spec import POOL_OPTIONS


def find_secrets(options: Json) -> Iterator[str]:
    yield from kubeconfig_secrets(options)
    yield from misplaced_secrets(options)


def main() -> None:
    FleetModule(POOL_OPTIONS | PRICES_OPTION | CRUSOE_OPTIONS | KUBE_OPTIONS | AWS_OPTIONS, find_secrets).converge(
        CrusoePoolReconciler
    )


if __name__ == "__main__":
    main()
