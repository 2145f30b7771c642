#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: lambda_vm
short_description: Hold exactly one GPU VM on Lambda
version_added: 0.2.0
description:
  - Creates, adopts, replaces and terminates a VM. Each request is in the journal before it is sent, so a killed run
    or a lost reply does not leave a second VM.
  - The VM is ready when its SSH port answers. It then counts as handed over, and ending it needs O(evidence).
  - Termination erases the local disk. Lambda has no spot VMs, and cannot stop one.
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
  - gpufleet.core.vm.of_one_cloud
  - gpufleet.core.connection.lambda_ai
  - gpufleet.core.vm.ssh_port
options:
  location:
    description: The Region, such as V(europe-central-1). If unset, the cheapest with stock. A change is a replacement.
    type: str
  image:
    description: The image family of a new VM, such as V(gpu-base-24-04). If unset, Lambda Stack.
    type: str
"""

EXAMPLES = r"""
- name: Rent a VM for a working day
  gpufleet.core.lambda_vm:
    fleet: research
    name: train-01
    gpus: 8 x H100 SXM
    countries: [eu]
    max_hourly_cost: 60
    ssh_public_key: "{{ lookup('ansible.builtin.file', '~/.ssh/id_ed25519.pub') }}"
    expires_after: 8h

- name: Terminate it, whatever runs on it
  gpufleet.core.lambda_vm:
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
  sample:
    id: 3f0c6a52-7d1e-4b58-9a44-2c9e5d7b1f60
    name: train-01
    fleet: research
    status: ready
    provider_status: ready
    provider_name: train-01-gf2-66f62d18a07e4c1b-5be0c1d27a94u7080
    host: 203.0.113.7
    address: 203.0.113.7
    port: 22
    user: ubuntu
    hardware_profile: gpu_8x_h100_sxm5
    gpu_count: 8
    capacity_type: on-demand
    location: europe-central-1
    created_at: "2027-03-01T10:00:00Z"
    expires_at: "2027-03-01T18:00:00Z"
    expired: false
    protected: false
    handed_over: true
    in_journal: true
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

from ..module_utils._providers.lambda_ai.vms import LambdaCloud
from ..module_utils._providers.vm_modules import run_vm_module


def main() -> None:
    run_vm_module(LambdaCloud)


if __name__ == "__main__":
    main()
