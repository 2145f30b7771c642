#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: k8s_node_taints
short_description: Add or remove taints on any number of nodes
version_added: 0.1.0
description:
  - Each write is guarded by the node's C(resourceVersion), so a taint that someone adds or removes at the same moment
    is neither lost nor brought back.
  - A new C(NoExecute) taint evicts the pods that do not tolerate it, so it looks for running work first.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.nodes
  - gpufleet.core.common.state
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  taints:
    description:
      - Each as kubectl spells it, such as V(nvidia.com/gpu=present:NoSchedule), or as a mapping of C(key), C(value)
        and C(effect). A dash at the end removes that taint.
      - A taint is known by its key and effect. A removal that gives no effect takes every taint with that key.
    type: list
    elements: raw
    required: true
"""

EXAMPLES = r"""
- name: Keep other pods off the GPU nodes
  gpufleet.core.k8s_node_taints:
    label_selector: nvidia.com/gpu.present=true
    taints:
      - nvidia.com/gpu=present:NoSchedule
      - {key: team, value: research, effect: PreferNoSchedule}
"""

RETURN = r"""
nodes:
  description: The selected nodes, as last read.
  returned: success
  type: list
  elements: dict
  sample: [{name: gpu-1, taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}]
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.nodes.taint import TaintReconciler
from ..module_utils._core.module import BUSY_OPTION, STATE_OPTION, TIMEOUT_OPTION, FleetModule
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._kube.nodes.selection import SELECTION_OPTIONS, SELECTION_RULES
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {"taints": {"type": "list", "elements": "raw", "required": True}, **SELECTION_OPTIONS}
    common = STATE_OPTION | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS
    FleetModule(options | common, kubeconfig_secrets, **SELECTION_RULES).converge(TaintReconciler)


if __name__ == "__main__":
    main()
