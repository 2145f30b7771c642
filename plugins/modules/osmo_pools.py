#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: osmo_pools
short_description: Keep NVIDIA OSMO's pools true to a map of AKS node pools
version_added: 0.1.0
description:
  - Gives each node pool an OSMO pool and a pod template, points the shared pool at the default one, and reads back
    until OSMO serves the change. What it did not make stays.
  - A pool that goes is first closed to new workflows. Every user's live ones count as running work.
  - It never touches a node pool. M(gpufleet.core.aks_node_pools) changes both, in the right order.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.osmo
  - gpufleet.core.connection.any_cluster
options:
  node_pools:
    description:
      - The map that M(gpufleet.core.aks_node_pools) takes.
      - An entry's C(osmo) may hold C(pool), C(platform) and C(pod_template), which merge on top of what is generated,
        or C(enabled=false) to keep the node pool out of OSMO.
      - A pool that another one C(replaces) is left alone here.
    type: dict
    required: true
  fleet:
    description: The owner's name. With O(cluster), it marks what this module made.
    type: str
    required: true
  cluster:
    description: The AKS cluster's name.
    type: str
    required: true
  state:
    description: V(absent) removes the OSMO pool of every entry.
    type: str
    choices: [present, absent]
    default: present
  allow_adopt:
    description: Let a removal take the declared pools that no fleet has marked, such as a deployment script's.
    type: bool
    default: false
  purge:
    description: Remove the OSMO pools with this fleet's and this cluster's mark that have left O(node_pools).
    type: bool
    default: true
  default_pool:
    description: The node pool that gets what is submitted to O(shared_pool). Unset, it is the first by name.
    type: str
  shared_pool:
    description: The OSMO pool that follows O(default_pool). Each backend needs its own.
    type: str
    default: default
  backend:
    description: The OSMO backend of this cluster. Its operator registers it, so it must exist.
    type: str
    default: default
  backend_settings:
    description: Fields to merge into the backend, such as C(router_address) and C(scheduler_settings).
    type: dict
  mode:
    description:
      - Where to write. Reading always goes through the API.
      - V(api) suits OSMO 6.2 and 6.3, unless its configs come from a ConfigMap.
      - V(configmap) edits that ConfigMap. Only this mode uses the Kubernetes connection.
      - V(values) edits a Helm values file, and waits for something else to apply it.
    type: str
    choices: [api, configmap, values]
    default: api
  namespace:
    description: The namespace of OSMO's service, for O(mode=configmap).
    type: str
  config_map:
    description: The ConfigMap's name, for O(mode=configmap).
    type: str
    default: osmo-service-configs
  values_file:
    description: The file, for O(mode=values). Its other keys stay, and its comments do not.
    type: path
  values_root:
    description: Where the chart takes its configs. For the unified chart, V(configuration).
    type: str
    default: services.configs
"""

EXAMPLES = r"""
- name: Bring OSMO up to date after terraform apply
  gpufleet.core.osmo_pools:
    url: https://osmo.example.com
    fleet: research
    cluster: robotics
    node_pools: "{{ lookup('gpufleet.core.tfvars', 'terraform.tfvars').node_pools }}"
    default_pool: gpu
    when_busy: wait
"""

RETURN = r"""
pools:
  description: The backend's pools, as OSMO last served them. C(fleet) is null for one that is not a node pool's.
  returned: success
  type: list
  elements: dict
  sample:
    - name: gpu
      backend: default
      fleet: research
      cluster: robotics
      maintenance: false
      default_platform: gpu_platform
      platforms: [gpu_platform]
default_pool:
  description: The node pool that the shared pool follows.
  returned: success
  type: str
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._core.module import (
    ADOPT_OPTION,
    BUSY_OPTION,
    FLEET_MOVE_OPTION,
    STATE_OPTION,
    TIMEOUT_OPTION,
    WAIT_OPTION,
    FleetModule,
)
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._providers.azure.osmo.reconciler import OsmoReconciler
from ..module_utils._providers.azure.osmo.spec import OSMO_OPTIONS
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {
        **FLEET_MOVE_OPTION,
        **ADOPT_OPTION,
        "node_pools": {"type": "dict", "required": True},
        "fleet": {"type": "str", "required": True},
        "cluster": {"type": "str", "required": True},
        "purge": {"type": "bool", "default": True},
    }
    common = STATE_OPTION | WAIT_OPTION | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS
    FleetModule(options | OSMO_OPTIONS | common, kubeconfig_secrets).converge(OsmoReconciler)


if __name__ == "__main__":
    main()
