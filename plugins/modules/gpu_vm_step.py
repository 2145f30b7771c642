#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_vm_step
short_description: Take one decision about a GPU VM
version_added: 0.1.0
description:
  - A part of the role C(gpufleet.core.gpu_vm) and the collection's playbooks, and of no use outside them.
  - It runs on the controller.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
options:
  step:
    description:
      - V(declare) checks the role's variables, and turns them into a module's options.
      - V(declare_rebuild) does so for a disposable VM like the host's, and V(declare_removal) for the end of O(name).
      - V(locate) picks the host's VM, and says how to log in to it.
      - V(judge) says whether a plan takes the VM away, and whether a successor comes first.
      - V(login) waits until a new VM lets Ansible in.
      - V(expired) lists the host's VMs that have outlived their lifetime.
      - V(report) saves the outcome of a rebuild.
    type: str
    required: true
    choices: [declare, declare_rebuild, declare_removal, locate, judge, login, expired, report]
  name:
    description: For V(declare_removal), the VM's name. Defaults to the host's own.
    type: str
  vms:
    description: For V(locate) and V(expired), the fleet's VMs.
    type: list
    elements: dict
    default: []
  plan:
    description: For V(judge), the plan of the VM's module.
    type: list
    elements: dict
    default: []
  before_change:
    description: For V(locate), also pick a VM that was never handed over, so that it can be asked for work.
    type: bool
    default: false
  ended:
    description: For V(locate), whether the host's rental has ended as declared.
    type: bool
    default: false
  failure:
    description: For V(report), why the rebuild failed, if it did.
    type: str
"""

EXAMPLES = r"""
- name: Check the VM's variables
  gpufleet.core.gpu_vm_step:
    step: declare
"""

RETURN = r"""#"""
