#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: k8s_node_drain
short_description: Drain, cordon or uncordon any number of nodes, without killing a job
version_added: 0.1.0
description:
  - Every pod is work, except node agents that hold no device, and replicas of a Deployment or a StatefulSet with no
    sign of an accelerator and no mark against disruption. The check is made again after the cordon.
  - It evicts in parallel, retries disruption budgets until the deadline, and succeeds only when the pods are gone.
    DaemonSet and mirror pods stay. No value of O(when_busy) overrides a budget.
  - It waits neither for a pod that is stuck on a dead node, nor for a replacement that tolerates the cordon.
  - A refusal or a time-out lifts the cordons that this task set, and no others.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.nodes
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  state:
    description: V(cordoned) only keeps new pods away. V(drained) also empties the nodes.
    type: str
    choices: [drained, cordoned, uncordoned]
    default: drained
"""

EXAMPLES = r"""
- name: Empty a pool once its jobs have finished
  gpufleet.core.k8s_node_drain:
    label_selector: pool=a100
    when_busy: wait
    wait_timeout: 14400

- name: Put two nodes back in service
  gpufleet.core.k8s_node_drain:
    names: [gpu-1, gpu-2]
    state: uncordoned
"""

RETURN = r"""
nodes:
  description: The selected nodes, as last read.
  returned: success
  type: list
  elements: dict
  sample: [{name: gpu-1, cordoned: true}]
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.nodes.drain import DrainReconciler
from ..module_utils._core.module import BUSY_OPTION, TIMEOUT_OPTION, FleetModule
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._kube.nodes.selection import SELECTION_OPTIONS, SELECTION_RULES
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {"state": {"type": "str", "choices": ["drained", "cordoned", "uncordoned"], "default": "drained"}}
    common = SELECTION_OPTIONS | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS
    FleetModule(options | common, kubeconfig_secrets, **SELECTION_RULES).converge(DrainReconciler)


if __name__ == "__main__":
    main()
