#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: check_inventory
short_description: Check a host's gpufleet variables before anything changes
version_added: 0.1.0
description:
  - Refuses a misspelt variable or key with the nearest valid one, a missing variable, and a pool that could not work.
  - It runs on the controller and connects to nothing. The collection's playbooks start with it.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
options:
  roles:
    description: The roles that are about to run on this host.
    type: list
    elements: str
    default: []
  groups:
    description: Groups that the playbook acts on. The play must have a host in one.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Check the variables
  gpufleet.core.check_inventory:
    roles: [eks, validate_cluster]
"""

RETURN = r"""#"""
