#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _node_repair
short_description: Private. Take a host's node out of service for a repair, or bring it back
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.nodes
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  state:
    description: As for M(gpufleet.core.k8s_node_drain).
    type: str
    choices: [drained, cordoned, uncordoned]
    required: true
  reason:
    description: What is wrong, for the node's annotation.
    type: str
    default: ""
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._cluster.nodes.repair import NodeRepair
from ..module_utils._core.module import BUSY_OPTION, TIMEOUT_OPTION, FleetModule
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._kube.nodes.selection import SELECTION_OPTIONS
from ..module_utils._providers.clusters import CLUSTER_OPTIONS

OPTIONS = {
    "state": {"type": "str", "choices": ["drained", "cordoned", "uncordoned"], "required": True},
    "reason": {"type": "str", "default": ""},
}


def main() -> None:
    common = SELECTION_OPTIONS | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS
    FleetModule(OPTIONS | common, kubeconfig_secrets).converge(NodeRepair)


if __name__ == "__main__":
    main()
