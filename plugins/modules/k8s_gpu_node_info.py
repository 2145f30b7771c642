#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: k8s_gpu_node_info
short_description: List a cluster's GPU nodes, with their taints and healthy GPUs
version_added: 0.1.0
description:
  - Lists each node that reports GPUs or matches O(label_selector). It only reads nodes.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.connection.any_cluster
options:
  label_selector:
    description: Nodes that count even while no device plugin reports their GPUs.
    type: raw
    default: nvidia.com/gpu.present=true
"""

EXAMPLES = r"""
- name: List the GPU nodes
  gpufleet.core.k8s_gpu_node_info:
    eks_cluster: ml-east
    region: us-east-2
"""

RETURN = r"""
nodes:
  description:
    - The GPU nodes. C(gpus) is less than C(gpu_capacity) when the device plugin calls some unhealthy.
    - C(faults) and C(last_load_test) are what tests have left on the node, and C(in_repair) is true if it is out.
  returned: success
  type: list
  elements: dict
  sample: [{name: gpu-1, ready: true, gpus: 7, gpu_capacity: 8, taints: [{key: nvidia.com/gpu, effect: NoSchedule}]}]
"""

from ..module_utils._cluster.nodes.info import list_gpu_nodes
from ..module_utils._core.module import FleetModule
from ..module_utils._core.options import SELECTOR
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._kube.nodes.selection import DEFAULT_GPU_SELECTOR
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {"label_selector": {"type": "raw", "default": DEFAULT_GPU_SELECTOR, **SELECTOR}}
    FleetModule(options | CLUSTER_OPTIONS, kubeconfig_secrets).report(list_gpu_nodes)


if __name__ == "__main__":
    main()
