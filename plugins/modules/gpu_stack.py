#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_stack
short_description: Keep the NVIDIA GPU Operator or device plugin at pinned versions
version_added: 0.1.0
description:
  - Installs the chart with what the nodes already have switched off, and waits for allocatable GPUs on each GPU node.
  - A version that is not given stays as it is installed. A first install takes this collection's default.
  - A change that may restart a driver or a container runtime, or redefine the GPUs, goes through O(when_busy).
    So does removal. The GPU nodes stay cordoned from that check until the rollout is over.
  - An operator or a device plugin that something else or another fleet installed is left alone.
author: The gpufleet.core developers (!UNKNOWN)
requirements: [Helm 3.13 or later or Helm 4]
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.tenant
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.helm
  - gpufleet.core.common.state
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  kind:
    description: What to install. V(none) installs and removes nothing, and only waits for the GPUs.
    type: str
    required: true
    choices: [operator, device_plugin, none]
  name:
    description: The release's name. Defaults to C(gpu-operator) or C(nvidia-device-plugin).
    type: str
  namespace:
    description: The release's namespace, with the same defaults. A new one is labelled to allow privileged pods.
    type: str
  chart:
    description: Another source for the chart, in any form that M(gpufleet.core.helm_release) takes, such as a path.
    type: str
  chart_version:
    description: The chart's exact version.
    type: raw
  repository:
    description: A mirror of NVIDIA's chart repository.
    type: str
    aliases: [chart_repo_url]
  driver_version:
    description: The version of the operator's driver, in quotes.
    type: raw
  toolkit_version:
    description: The version of the operator's container toolkit.
    type: raw
  device_plugin_version:
    description: The version of the device plugin's image.
    type: raw
  platform:
    description:
      - What the GPU nodes already have. V(auto) reads that from the nodes and from Karpenter's pools.
      - V(bare) has nothing, and V(host_driver) has a driver. V(host), V(al2023) and V(aks) have the toolkit too.
        V(bottlerocket), V(auto_mode) and V(gke) also have a device plugin.
      - An AKS pool that was made without its driver cannot be told from its nodes. Use V(bare) for it.
    type: str
    choices: [auto, bare, host_driver, host, al2023, aks, bottlerocket, auto_mode, gke]
    default: auto
  hosts_with_driver:
    description: The names of machines whose driver is pinned on the host, for O(platform=auto).
    type: list
    elements: str
  hosts_with_toolkit:
    description: Likewise for the container toolkit.
    type: list
    elements: str
  taint:
    description: The GPU nodes' taint, as kubectl spells it or as a mapping. Every list of tolerations derives from it.
    type: raw
    default: nvidia.com/gpu=present:NoSchedule
  label_selector:
    description: The GPU nodes. Without it they are known by their GPUs, their taint and the providers' labels.
    type: raw
  time_slicing:
    description: How many pods may share each GPU.
    type: int
  mig_strategy:
    description: How MIG slices are offered to pods.
    type: str
    choices: [none, single, mixed]
  mig_profile:
    description: The operator's MIG profile for the GPU nodes that exist now, such as C(all-1g.10gb).
    type: str
  pool_time_slicing:
    description:
      - The numbers of pods for each GPU that some nodes ask for, by the label C(nvidia.com/device-plugin.config) with a
        value like C(time-slicing-4). The role takes them from the cluster's pools.
    type: list
    elements: int
  pool_mig_profiles:
    description: The MIG profiles that pools set as the label C(nvidia.com/mig.config). The task waits for them.
    type: list
    elements: str
  pool_taints:
    description: Further taints of GPU nodes, which the stack must tolerate. The role takes them from the pools.
    type: list
    elements: raw
  values:
    description: More values for the chart. They win over the module's own, but may not set a pinned version.
    type: dict
    default: {}
    aliases: [release_values]
"""

EXAMPLES = r"""
- name: Run the operator with a pinned driver
  gpufleet.core.gpu_stack:
    context: research
    kind: operator
    chart_version: v26.7.0
    driver_version: "580.173.02"

- name: Share each GPU of an EKS cluster four ways
  gpufleet.core.gpu_stack:
    eks_cluster: ml-east
    region: us-east-2
    kind: device_plugin
    time_slicing: 4
"""

RETURN = r"""
platform:
  description: The platform that the values were made for, or null if none was needed.
  returned: success
  type: str
  sample: al2023
versions:
  description: The version of each part that the release runs.
  returned: success
  type: dict
  sample: {driver: 580.173.02, toolkit: v1.20.0, device_plugin: v0.20.0}
nodes:
  description: The GPU nodes, each with its allocatable GPUs.
  returned: success
  type: list
  elements: dict
  sample: [{name: gpu01, gpus: 8}]
release:
  description: The release, or null if there is none to manage. Its values are left out, as they may be secret.
  returned: success
  type: dict
  sample: {name: demo, namespace: demo, chart: demo, chart_version: 1.2.3, revision: 2, status: deployed}
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.gpu_stack.catalogue import BRINGS
from ..module_utils._cluster.gpu_stack.reconciler import StackReconciler
from ..module_utils._cluster.helm.module import HelmModule
from ..module_utils._cluster.helm.spec import HELM_OPTIONS
from ..module_utils._core.module import BUSY_OPTION, STATE_OPTION, TIMEOUT_OPTION, WAIT_OPTION
from ..module_utils._core.options import EMPTY_IS_NONE, SELECTOR
from ..module_utils._kube.nodes.sharing import SHARING_OPTIONS
from ..module_utils._kube.nodes.taints import DEFAULT_GPU_TAINT
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {
        "kind": {"type": "str", "required": True, "choices": ["operator", "device_plugin", "none"]},
        "name": {"type": "str"},
        "namespace": {"type": "str"},
        "chart": {"type": "str"},
        "driver_version": {"type": "raw", **EMPTY_IS_NONE},
        "toolkit_version": {"type": "raw", **EMPTY_IS_NONE},
        "device_plugin_version": {"type": "raw"},
        "platform": {"type": "str", "choices": ["auto", *BRINGS], "default": "auto"},
        "hosts_with_driver": {"type": "list", "elements": "str"},
        "hosts_with_toolkit": {"type": "list", "elements": "str"},
        "taint": {"type": "raw", "default": DEFAULT_GPU_TAINT, **EMPTY_IS_NONE},
        "label_selector": {"type": "raw", **SELECTOR},
        "mig_strategy": {"type": "str", "choices": ["none", "single", "mixed"]},
        "pool_time_slicing": {"type": "list", "elements": "int"},
        "pool_mig_profiles": {"type": "list", "elements": "str"},
        "pool_taints": {"type": "list", "elements": "raw"},
        **SHARING_OPTIONS,
    }
    HelmModule(
        options | HELM_OPTIONS | STATE_OPTION | WAIT_OPTION | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS
    ).converge(StackReconciler)


if __name__ == "__main__":
    main()
