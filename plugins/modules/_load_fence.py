#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _load_fence
short_description: Private. Keep new pods off a host's node during its load test
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.connection.any_cluster
options:
  node:
    description: The node's name.
    type: str
    required: true
  state:
    description: V(present) cordons a node whose GPUs no pod may use, and V(absent) lifts that cordon and no other.
    type: str
    choices: [present, absent]
    default: present
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._cluster.nodes.load_fence import LoadFence
from ..module_utils._core.module import TIMEOUT_OPTION, FleetModule
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._providers.clusters import CLUSTER_OPTIONS

OPTIONS = {
    "node": {"type": "str", "required": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


def main() -> None:
    FleetModule(OPTIONS | TIMEOUT_OPTION | CLUSTER_OPTIONS, kubeconfig_secrets).converge(LoadFence)


if __name__ == "__main__":
    main()
