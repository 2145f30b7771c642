#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: crusoe_vm_availability_info
short_description: List the GPU VMs that Crusoe offers
version_added: 0.1.0
description:
  - Lists each type and location, and whether it is in stock. Crusoe's API has no prices.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.vm.availability
  - gpufleet.core.connection.crusoe
  - gpufleet.core.vm.crusoe
options:
  location:
    description: Only this location.
    type: str
"""

EXAMPLES = r"""
- name: See what can be rented
  gpufleet.core.crusoe_vm_availability_info:
    gpu_count: 1
"""

RETURN = r"""
offers:
  description: What is offered. C(hourly_cost) is in USD for the whole VM, and null if it is not known.
  returned: success
  type: list
  elements: dict
  sample:
    - hardware_profile: l40s-48gb.1x
      gpu_count: 1
      capacity_type: on-demand
      location: us-east1-a
      available: true
      hourly_cost: null
"""

from ..module_utils._providers.crusoe.vms import OFFER_OPTIONS, CrusoeCloud
from ..module_utils._providers.vm_modules import run_availability_module


def main() -> None:
    run_availability_module(CrusoeCloud, OFFER_OPTIONS)


if __name__ == "__main__":
    main()
