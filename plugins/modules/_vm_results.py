#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _vm_results
short_description: Private. List, hash and pack a VM's results, and look for work on it
version_added: 0.2.0
description:
  - Only the role C(gpufleet.core.gpu_vm) uses it, and it may change in any release. It runs on the VM, as root.
author: The gpufleet.core developers (!UNKNOWN)
options:
  step:
    description: V(work) looks for work. V(list) also lists O(paths), and V(hash) hashes them. V(pack) makes a parcel.
    type: str
    required: true
    choices: [work, list, hash, pack]
  paths:
    description: Files and directories on the VM, as absolute paths.
    type: list
    elements: str
    default: []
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
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._host.results.disk import FILE_OPTIONS, read


def main() -> None:
    FleetModule(FILE_OPTIONS).report(read)


if __name__ == "__main__":
    main()
