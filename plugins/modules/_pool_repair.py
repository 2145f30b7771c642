#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _pool_repair
short_description: Private. Take a pool's faulty nodes out of service, and replace their machines
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.tenant
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.journal
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.allow_replace
  - gpufleet.core.connection.any_cluster
options:
  stage:
    description: V(cordon) takes faulty nodes out and brings cured ones back. V(finish) also drains and replaces.
    type: str
    required: true
    choices: [cordon, finish]
  provider:
    description: The provider of O(pool).
    type: str
  pool:
    description: The pool's name at its provider.
    type: str
  size:
    description: The most machines that the pool is brought back to.
    type: int
  label_selector:
    description: In place of a pool, the nodes of a cluster whose machines cannot be replaced.
    type: raw
  max_out:
    description: How many nodes may be out at once, as a count or a percentage.
    type: str
    default: 20%
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import (
    BUSY_OPTION,
    OWNER_OPTIONS,
    REPLACE_OPTION,
    TENANT_OPTIONS,
    TIMEOUT_OPTION,
    FleetModule,
)
from ..module_utils._fleet.repair.reconciler import POOL_REPAIR_OPTIONS, NodesRepair, PoolRepair
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    common = OWNER_OPTIONS | TENANT_OPTIONS | BUSY_OPTION | REPLACE_OPTION | TIMEOUT_OPTION | CLUSTER_OPTIONS
    module = FleetModule(POOL_REPAIR_OPTIONS | common, kubeconfig_secrets)
    module.converge(PoolRepair if module.params["pool"] else NodesRepair)


if __name__ == "__main__":
    main()
