#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: verda_vm_info
short_description: List a fleet's GPU VMs on Verda
version_added: 0.2.0
description:
  - Lists the VMs that carry the fleet's mark or are in its journal, and may be billing. It contacts none of them.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.with_cost
  - gpufleet.core.vm.info
  - gpufleet.core.connection.verda
  - gpufleet.core.vm.ssh_port
"""

EXAMPLES = r"""
- name: List the fleet's VMs
  gpufleet.core.verda_vm_info:
    fleet: research
"""

RETURN = r"""
vms:
  description:
    - The VMs, as M(gpufleet.core.verda_vm) returns one.
    - They are sorted by name, and then oldest first. A name occurs twice during a replacement.
  returned: success
  type: list
  elements: dict
ended_names:
  description: The names whose VM has gone with its lifetime over.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._providers.verda.vms import VerdaCloud
from ..module_utils._providers.vm_modules import run_info_module


def main() -> None:
    run_info_module(VerdaCloud)


if __name__ == "__main__":
    main()
