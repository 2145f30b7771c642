#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _placed_vm_info
short_description: Private. List a fleet's GPU VMs at several clouds
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.with_cost
  - gpufleet.core.vm.info
  - gpufleet.core.vm.sellers
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._fleet.placement.modules import list_placed
from ..module_utils._fleet.placement.sellers import SELLER_OPTIONS, seller_secrets
from ..module_utils._vm.info import INFO_OPTIONS


def main() -> None:
    FleetModule(INFO_OPTIONS | SELLER_OPTIONS, seller_secrets).report(list_placed)


if __name__ == "__main__":
    main()
