#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _host_repair
short_description: Private. Carry out one stage of a host's repair
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.when_busy
options:
  stage:
    description: V(out) and V(back) close and open the host, and V(climb) takes the next rung. A reboot is handed over.
    type: str
    required: true
    choices: [read, out, climb, back]
  faults:
    description: The findings that call for a repair.
    type: list
    elements: dict
    default: []
  found_after:
    description: The time of the last rung that was on record when the faults were found, in seconds since 1970.
    type: float
    default: 0
  speeds:
    description: The fleet's speeds by model, which the host must reach to come back.
    type: dict
    default: {}
  uuids:
    description: The GPUs to reset.
    type: list
    elements: str
    default: []
  slurm_node:
    description: The host's name in Slurm.
    type: str
  allow_reboot:
    description: Whether the host may reboot.
    type: bool
    default: false
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import BUSY_OPTION, TIMEOUT_OPTION, FleetModule
from ..module_utils._host.repair.reconciler import REPAIR_OPTIONS, HostRepair


def main() -> None:
    FleetModule(REPAIR_OPTIONS | BUSY_OPTION | TIMEOUT_OPTION).converge(HostRepair)


if __name__ == "__main__":
    main()
