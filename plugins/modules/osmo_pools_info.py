#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: osmo_pools_info
short_description: List NVIDIA OSMO's pools and their live workflows
version_added: 0.1.0
description:
  - Lists the pools and pod templates that OSMO serves, and every user's pending, waiting and running workflows.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.osmo
options:
  backend:
    description: Only the pools and workflows of this backend.
    type: str
"""

EXAMPLES = r"""
- name: List the pools
  gpufleet.core.osmo_pools_info:
    url: https://osmo.example.com
"""

RETURN = r"""
pools:
  description: The pools, as M(gpufleet.core.osmo_pools) returns them.
  returned: success
  type: list
  elements: dict
pod_templates:
  description: Every pod template, by name.
  returned: success
  type: dict
workflows:
  description: The live workflows of those pools.
  returned: success
  type: list
  elements: dict
  sample: [{name: train-41, user: ada, status: RUNNING, pool: gpu}]
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._providers.azure.osmo.client import OSMO_CONNECTION
from ..module_utils._providers.azure.osmo.reconciler import list_pools


def main() -> None:
    FleetModule(OSMO_CONNECTION | {"backend": {"type": "str"}}).report(list_pools)


if __name__ == "__main__":
    main()
