#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_taint
short_description: Keep a taint on every matching node, present and future
version_added: 0.1.0
description:
  - Taints the matching nodes at once, and installs what taints later ones.
  - A MutatingAdmissionPolicy taints a node as it is created, so no pod can get there first. It counts only if a
    dry-run node comes back tainted.
  - A DaemonSet taints nodes where there is no such policy or the label comes late, and puts a lost taint back.
    The task fails unless its pods are allowed to do that, and are ready on every matching node that is Ready.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.tenant
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.state
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  taint:
    description: As kubectl spells it, or as a mapping of C(key), C(value) and C(effect).
    type: raw
    default: nvidia.com/gpu=present:NoSchedule
  label_selector:
    description:
      - The nodes, by a selector as kubectl takes it, a list of its terms, or a mapping of labels.
      - It may be set-based, such as V(pool in (a,b\)). It need not match a node yet.
    type: raw
    default: nvidia.com/gpu.present=true
  name:
    description:
      - Tells this installation's objects from those of others in the cluster.
      - The default comes from the taint's key and effect and the selector's label keys. After changing one of those,
        remove the earlier installation with O(state=absent).
    type: str
  mechanism:
    description:
      - V(auto) uses the admission policy where it acts, and the DaemonSet elsewhere.
      - V(admission_policy) fails where the policy does not act. V(daemonset) installs no such policy.
    type: str
    choices: [auto, admission_policy, daemonset]
    default: auto
  cover_late_labels:
    description:
      - Run the DaemonSet beside the admission policy, for nodes that get their label after they join.
      - Switch it off only if nodes register with the label. The GPU Operator sets its labels later.
    type: bool
    default: true
  evict_strays:
    description:
      - Evict the pods on matching nodes that do not tolerate the taint. O(when_busy) decides about those with work.
      - Pods of DaemonSets are listed, but never evicted.
    type: bool
    default: false
  remove_taints:
    description: With O(state=absent), also take the taint off the matching nodes.
    type: bool
    default: false
  image:
    description: The DaemonSet's image. Any with C(python3) 3.9 or later on its path will do.
    type: str
    default: public.ecr.aws/docker/library/python:3.13.11-alpine3.23
  image_pull_policy:
    description: When a node pulls that image.
    type: str
    choices: [Always, IfNotPresent, Never]
    default: IfNotPresent
"""

EXAMPLES = r"""
- name: Keep other pods off two pools
  gpufleet.core.gpu_taint:
    label_selector: pool in (train,infer)

- name: Stop doing so, and open the nodes again
  gpufleet.core.gpu_taint:
    label_selector: pool in (train,infer)
    state: absent
    remove_taints: true
"""

RETURN = r"""
name:
  description: The installation's name. Its objects have it in the label C(gpufleet.core/tainter).
  returned: success
  type: str
mechanisms:
  description: Those that were seen to work.
  returned: success
  type: list
  elements: str
  sample: [admission_policy, daemonset]
why_no_policy:
  description: Why the admission policy is not in force. Null if it is, or has yet to be tried.
  returned: success
  type: str
nodes:
  description: The matching nodes, as last read.
  returned: success
  type: list
  elements: dict
  sample: [{name: gpu-1, taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}]
strays:
  description: The pods on those nodes that do not tolerate the taint.
  returned: success
  type: list
  elements: dict
  sample: [{namespace: default, name: web-0, node: gpu-1}]
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.gpu_taint.reconciler import GpuTaintReconciler
from ..module_utils._cluster.gpu_taint.spec import TAINT_OPTIONS
from ..module_utils._core.module import BUSY_OPTION, STATE_OPTION, TIMEOUT_OPTION, FleetModule
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    common = STATE_OPTION | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS
    FleetModule(TAINT_OPTIONS | common, kubeconfig_secrets).converge(GpuTaintReconciler)


if __name__ == "__main__":
    main()
