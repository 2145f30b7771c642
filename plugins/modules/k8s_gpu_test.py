#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: k8s_gpu_test
short_description: Prove that a pod gets a working GPU
version_added: 0.1.0
description:
  - Runs C(nvidia-smi) in a pod that asks for GPUs, and judges their health. It always removes the pod, and
    reports no change. It leaves a fault, and the load test's result, in annotations of the node.
  - With O(node_pool), O(label_selector) or O(names) it tests every such node, with all its free GPUs. It reads the
    others too, where the node's runtime allows. A full node is busy, and not broken.
  - For a Karpenter pool that has no node it launches one, which it removes if that never initialises.
  - While the pod is Pending it says why, from the pod's events and the pool's NodeClaims.
  - The pod tolerates the taints of its pool or nodes, and meets the C(restricted) Pod Security level.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.health
  - gpufleet.core.common.load
  - gpufleet.core.common.nodes
  - gpufleet.core.connection.any_cluster
options:
  level:
    description:
      - V(load) adds the test of M(gpufleet.core.nvidia_load_test) on each idle node, and compares the nodes' speeds.
      - V(dcgm) then adds NVIDIA's diagnostics. O(namespace) must let their pod run as root with C(SYS_ADMIN).
    type: str
    choices: [report, load, dcgm]
    default: report
  load_image:
    description:
      - The load test's image, with glibc and Python 3.9 or later.
      - Defaults to O(image) if you have set that, and otherwise to C(public.ecr.aws/amazonlinux/amazonlinux:2023).
    type: str
  dcgm_image:
    description: The image of DCGM, with an exact tag.
    type: str
  node_pool:
    description: The Karpenter pool to test.
    type: str
  node_selector:
    description: Labels for a test of one node, which the scheduler chooses.
    type: dict
  namespace:
    description: Where the pod runs.
    type: str
    default: default
  gpu_count:
    description: The fewest GPUs that the pod asks for, and must see.
    type: int
    default: 1
  image:
    description: Any image with glibc. The container runtime supplies C(nvidia-smi).
    type: str
    default: public.ecr.aws/amazonlinux/amazonlinux:2023-minimal
  image_pull_policy:
    description: When the node pulls the image.
    type: str
    choices: [Always, IfNotPresent, Never]
    default: IfNotPresent
  runtime_class:
    description: The RuntimeClass, where NVIDIA's runtime is not the nodes' default.
    type: str
  overflow:
    description:
      - Run one more pod than the reservation of O(node_pool) has free slots, each on a new node. The test passes only
        if the slots fill, and the last pod lands on Spot or On-Demand. The image needs C(sh).
      - A pool with nothing to overflow gets the plain test, and a warning.
    type: bool
    default: false
  if_no_nodes:
    description: What to do when O(label_selector) matches no node, as on a pool that has scaled to zero.
    type: str
    choices: [fail, warn]
    default: fail
  workload:
    description: Your own container, which runs where C(nvidia-smi) has passed and must exit with 0.
    type: dict
    suboptions:
      image:
        description: Its image.
        type: str
        required: true
      command:
        description: Replaces the image's entry point.
        type: list
        elements: str
      args:
        description: Replaces the image's arguments.
        type: list
        elements: str
      resources:
        description:
          - Its C(requests) and C(limits). With no GPU limit it gets O(gpu_count) GPUs.
          - A GPU request that differs from its limit is refused.
        type: dict
"""

EXAMPLES = r"""
- name: Test a pool
  gpufleet.core.k8s_gpu_test:
    eks_cluster: ml-east
    region: us-east-2
    node_pool: gpu-inf

- name: Test every GPU node, with a workload of your own
  gpufleet.core.k8s_gpu_test:
    label_selector: nvidia.com/gpu.present=true
    workload: {image: registry.example.com/ml/smoke:3, args: [--steps, "10"]}
"""

RETURN = r"""
health:
  description: What the health checks found, as M(gpufleet.core.nvidia_gpu_info) returns it, each with its C(node).
  returned: success
  type: list
  elements: dict
gpus:
  description:
    - The GPUs that were seen, and where. What a node's labels do not state is null.
    - C(capacity_type) is V(reserved), V(spot) or V(on-demand). An AKS node that is not Spot is V(on-demand).
  returned: success
  type: list
  elements: dict
  sample:
    - name: NVIDIA L40S
      memory_total_mib: 46068
      processes: []
      driver_version: 580.178.04
      cuda_version: "13.0"
      node: ip-10-0-1-17.us-east-2.compute.internal
      instance_type: g6e.4xlarge
      zone: us-east-2b
      capacity_type: reserved
loaded_gpus:
  description: What the load test measured, as M(gpufleet.core.nvidia_load_test) returns it, each with its C(node).
  returned: always
  type: list
  elements: dict
nodes:
  description: Each selected node, with its C(status) of V(passed), V(failed), V(not tested), V(busy) or V(cordoned).
  returned: always
  type: list
  elements: dict
  sample: [{name: gpu-1, status: busy, detail: its GPUs are held by ml/training}]
launched:
  description: The NodeClaims that appeared during the test and still run.
  returned: always
  type: list
  elements: str
node_claims:
  description: The pool's NodeClaims after the test.
  returned: success
  type: list
  elements: dict
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.gpu_test.reconciler import GpuTestReconciler
from ..module_utils._cluster.gpu_test.spec import TEST_OPTIONS, TEST_RULES
from ..module_utils._core.module import TIMEOUT_OPTION, FleetModule
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = TEST_OPTIONS | TIMEOUT_OPTION | CLUSTER_OPTIONS
    FleetModule(options, kubeconfig_secrets, **TEST_RULES).converge(GpuTestReconciler)


if __name__ == "__main__":
    main()
