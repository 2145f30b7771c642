#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _nvidia_dcgm
short_description: Private. Pin DCGM, and start its service
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.when_busy
options:
  version:
    description: The exact version.
    type: raw
    required: true
  cuda_version:
    description: The CUDA version of the host's driver.
    type: str
    required: true
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import BUSY_OPTION, TIMEOUT_OPTION, FleetModule
from ..module_utils._host.driver.dcgm import DcgmReconciler


def main() -> None:
    options = {"version": {"type": "raw", "required": True}, "cuda_version": {"type": "str", "required": True}}
    FleetModule(options | BUSY_OPTION | TIMEOUT_OPTION).converge(DcgmReconciler)


if __name__ == "__main__":
    main()
