#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: crusoe_vm
short_description: Hold exactly one GPU VM on Crusoe
version_added: 0.1.0
description:
  - Creates, adopts, replaces and terminates a VM. Each request is in the journal before it is sent, so a killed run
    or a lost reply does not leave a second VM.
  - The VM is ready when its SSH port answers. It then counts as handed over, and ending it needs O(evidence).
  - A profile is a whole type such as V(l40s-48gb.1x), or the part before the dot together with O(gpu_count).
    Crusoe's API has no prices and no spot VMs.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.moved_from
  - gpufleet.core.common.owner
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.common.allow_replace
  - gpufleet.core.common.prices
  - gpufleet.core.vm
  - gpufleet.core.vm.choice
  - gpufleet.core.vm.of_one_cloud
  - gpufleet.core.connection.crusoe
  - gpufleet.core.vm.crusoe
  - gpufleet.core.vm.ssh_port
options:
  state:
    description: Whether the VM should run, be stopped or be terminated. A stopped VM's disks still bill.
    type: str
    choices: [present, stopped, absent]
    default: present
  location:
    description: Where the VM runs, such as V(us-east1-a). It is needed to create one, and a change is a replacement.
    type: str
  image:
    description: The image of a new VM. Changing it does nothing to an existing one. If unset, Crusoe chooses.
    type: str
  transport_partition_id:
    description: The InfiniBand or RoCE partition of a new VM. Without it, the VM joins none.
    type: str
"""

EXAMPLES = r"""
- name: Rent a VM for a working day
  gpufleet.core.crusoe_vm:
    fleet: research
    name: train-01
    hardware_profile: [l40s-48gb.1x]
    location: us-east1-a
    ssh_public_key: "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
    expires_after: 8h

- name: Terminate it, whatever runs on it
  gpufleet.core.crusoe_vm:
    fleet: research
    name: train-01
    state: absent
    when_busy: evict
"""

RETURN = r"""
vm:
  description:
    - The VM, or null if there is none. C(status) is pending, ready, stopped, failed or terminating.
    - C(host) is null until the VM is handed over, which takes a run with O(wait=true).
    - C(address) is set as soon as the VM runs. It is for collecting O(evidence), and not for starting work.
  returned: once the provider has answered
  type: dict
ended:
  description: Whether the VM has gone with its lifetime over. Only O(allow_replace) then rents another.
  returned: once the provider has answered
  type: bool
plan:
  description: The steps that were taken, or in check mode would be.
  returned: once the provider has answered
  type: list
  elements: dict
candidates:
  description: What was considered for a new VM, in order, each with its C(hourly_cost) and C(outcome).
  returned: once the provider has answered
  type: list
  elements: dict
billing:
  description: The ids of all VMs of this name that may be billing.
  returned: once the provider has answered
  type: list
  elements: str
terminated:
  description: The ids of the VMs that this run terminated, as the provider has confirmed.
  returned: once the provider has answered
  type: list
  elements: str
volumes:
  description: The ids of their volumes, which go on billing.
  returned: once the provider has answered
  type: list
  elements: str
"""

from ..module_utils._providers.crusoe.vms import CrusoeCloud
from ..module_utils._providers.vm_modules import run_vm_module


def main() -> None:
    run_vm_module(CrusoeCloud)


if __name__ == "__main__":
    main()
