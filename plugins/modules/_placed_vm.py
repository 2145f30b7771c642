#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _placed_vm
short_description: Private. Hold exactly one GPU VM, at whichever of several clouds is cheapest
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.state
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.allow_replace
  - gpufleet.core.common.prices
  - gpufleet.core.vm
  - gpufleet.core.vm.choice
  - gpufleet.core.vm.sellers
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._fleet.placement.modules import PLACED_OPTIONS, placed_vm
from ..module_utils._fleet.placement.sellers import seller_secrets


def main() -> None:
    FleetModule(PLACED_OPTIONS, seller_secrets).converge(placed_vm)


if __name__ == "__main__":
    main()
