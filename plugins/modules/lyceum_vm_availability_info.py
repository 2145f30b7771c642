#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: lyceum_vm_availability_info
short_description: List the GPU VMs that Lyceum offers
version_added: 0.1.0
description:
  - Lists each profile, size and way to pay, with its price and whether it is in stock.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.vm.availability
  - gpufleet.core.connection.lyceum
"""

EXAMPLES = r"""
- name: See what can be rented
  gpufleet.core.lyceum_vm_availability_info:
    gpu_count: 8
"""

RETURN = r"""
offers:
  description: What is offered. C(hourly_cost) is in USD for the whole VM, and null if it is not known.
  returned: success
  type: list
  elements: dict
  sample:
    - hardware_profile: h100
      gpu_count: 8
      capacity_type: on-demand
      location: null
      available: true
      hourly_cost: 22.32
"""

from ..module_utils._providers.lyceum.vms import LyceumCloud
from ..module_utils._providers.vm_modules import run_availability_module


def main() -> None:
    run_availability_module(LyceumCloud, LyceumCloud.connection_options)


if __name__ == "__main__":
    main()
