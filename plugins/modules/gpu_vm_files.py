#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_vm_files
short_description: Save a VM's results, and take the evidence that it is idle
version_added: 0.1.0
description:
  - A part of the role C(gpufleet.core.gpu_vm). It runs on the VM, as root. In check mode it copies nothing.
author: The gpufleet.core developers (!UNKNOWN)
options:
  step:
    description:
      - V(copy) waits for or refuses running work, copies O(paths) to the controller, and compares checksums.
      - V(verify) refuses if a result has changed since, and returns RV(evidence).
      - V(work), V(list), V(hash) and V(pack) are the parts of those two that run on the VM.
    type: str
    required: true
    choices: [copy, verify, work, list, hash, pack]
  id:
    description: For V(copy) and V(verify), the VM's id.
    type: str
  paths:
    description: Files and directories on the VM, as absolute paths.
    type: list
    elements: str
    default: []
  dest:
    description: This VM's directory on the controller.
    type: str
  missing:
    description: What to do about one of O(paths) that does not exist, or a link to data outside them.
    type: str
    choices: [fail, skip]
    default: fail
  when_busy:
    description: What to do about running work. With V(evict) and no O(paths), a VM that cannot be reached passes too.
    type: str
    choices: [fail, wait, evict]
    default: fail
  wait_timeout:
    description: Seconds to wait for running work to end.
    type: int
    default: 1200
  pieces:
    description: For V(pack), the parts of files to put in one parcel, each with C(name), C(offset) and C(length).
    type: list
    elements: dict
    default: []
  owner:
    description: For V(pack), the id of the user who fetches the parcel.
    type: int
    default: 0
"""

EXAMPLES = r"""
- name: Save the checkpoints
  become: true
  gpufleet.core.gpu_vm_files:
    step: copy
    id: "{{ created.vm.id }}"
    paths: [/data/checkpoints]
    dest: results/train-01
"""

RETURN = r"""
evidence:
  description: The value for the option C(evidence) of a VM's module. Null if the VM could not be reached.
  returned: for V(verify)
  type: dict
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._host.results.disk import read
from ..module_utils._host.results.options import FILE_OPTIONS


def main() -> None:
    FleetModule(FILE_OPTIONS).report(read)


if __name__ == "__main__":
    main()
