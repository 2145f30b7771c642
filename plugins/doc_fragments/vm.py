# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Options that the VM modules of every provider share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  name:
    description: The VM's name in the fleet. The provider shows a name made from it, with our mark and a token.
    type: str
    required: true
  wait_for_stock:
    description: If nothing can be had, ask again every 30 seconds until O(wait_timeout).
    type: bool
    default: false
  ssh_public_key:
    description: One OpenSSH public key, needed to create a VM. Changing it does nothing to an existing VM.
    type: str
  faulty_id:
    description: Replace the VM that has this id, though it is as declared. Once it has gone, the option does nothing.
    type: str
  protected:
    description:
      - Refuse to terminate the VM. It is stored with the VM, and only a run that sets it to V(false) lifts it.
      - Where the provider cannot rename a VM, one that the journal does not know is protected.
    type: bool
  expires_after:
    description:
      - The lifetime from the VM's creation, with its unit, like V(90m), V(8h) or V(2d). C(reap) enforces it.
      - It is stored in the journal and in the VM's name, and V(never) removes it.
    type: str
  create_before_destroy:
    description: In a replacement, terminate the old VM only once the new one is ready. Both bill meanwhile.
    type: bool
    default: false
  replace_phase:
    description:
      - Splits a replacement in two, so that O(evidence) can be taken once the successor is ready.
      - V(create) stops short of terminating the old VM, and does not hand the successor over.
      - V(terminate) does the rest, and fails if it would first have to buy a successor or wait for one.
    type: str
    choices: [all, create, terminate]
    default: all
  on_failure:
    description:
      - What to do with a new VM that fails, or is not ready within O(wait_timeout). The task fails either way.
      - A VM that is protected, adopted or handed over is always kept. So is one that has booted and was over
        O(settle_timeout) old when the task began, since another operator may be using it.
    type: str
    choices: [terminate, keep]
    default: terminate
  settle_timeout:
    description: Seconds to look for a VM whose request got no clear answer, before the request is sent again.
    type: float
    default: 180
  evidence:
    description:
      - What was last seen on the VM. The C(gpu_vm) role collects it.
      - Terminating or stopping a VM that has booted counts as busy without it, and O(when_busy) decides.
        The module cannot see work end, so V(wait) refuses as V(fail) does.
    type: dict
    suboptions:
      id:
        description: The id of the VM that was looked at.
        type: str
        required: true
      checked_at:
        description: When, in seconds since 1970. It counts for 300 seconds.
        type: float
        required: true
      work:
        description: The work that was running.
        type: list
        elements: str
        required: true
      job_ids:
        description: The id by which an approved plan knows each entry of O(evidence.work). Defaults to its text.
        type: list
        elements: str
"""

    OF_ONE_CLOUD = r"""
options:
  hardware_profile:
    description:
      - The hardware, or several kinds in order of preference. It is needed to create a VM.
      - A VM of any of them is left alone, and any other is replaced.
    type: list
    elements: str
  gpu_count:
    description: The number of GPUs. If unset, a new VM has one, or what its profile implies, and an existing one any.
    type: int
  id:
    description: Adopt the existing VM that has this id, and create none. It is ignored once the journal knows the id.
    type: str
  hourly_price:
    description: The price in USD to assume for the whole VM where the provider gives none.
    type: float
"""

    CHOICE = r"""
options:
  gpus:
    description:
      - The GPUs of one VM, like V(8 x H100), V(H100:8) or V(4 x A100 80GB SXM), or several in order of preference.
      - The cheapest offer of the first that can be had is taken. A VM with any of them is left alone.
    type: list
    elements: str
  countries:
    description: Where the VM may be, as ISO codes, V(eu), V(eea) or V(europe). An unknown country is none of them.
    type: list
    elements: raw
  capacity_types:
    description:
      - The ways to pay. For a hardware profile each is tried in turn, and for O(gpus) the price decides.
      - If unset, a new VM takes a free reserved slot or else is on-demand, and an existing one may be any.
    type: list
    elements: str
    choices: [spot, on-demand, reserved]
  max_hourly_cost:
    description: A ceiling in USD for the whole VM. An offer that costs more, or has no known price, is passed over.
    type: float
"""

    SELLERS = r"""
options:
  providers:
    description: The clouds to ask, of V(crusoe), V(ec2), V(lambda), V(lyceum) and V(verda).
    type: list
    elements: str
  provider_options:
    description:
      - By provider, the options that only its own module has, such as its credentials.
      - C(country) states where a provider's VMs are, if its API does not say.
    type: dict
    default: {}
"""

    SSH_PORT = r"""
options:
  ssh_port:
    description: The port on which the image's SSH server listens.
    type: int
    default: 22
"""

    DISK = r"""
options:
  disk_gib:
    description: The size of a new VM's disk, which is billed apart and goes with the VM.
    type: int
    default: 200
"""

    INFO = r"""
options:
  name:
    description: Only the VMs with this name.
    type: str
"""

    AVAILABILITY = r"""
options:
  hardware_profile:
    description: Only these profiles.
    type: list
    elements: str
  gpu_count:
    description: Only VMs with this many GPUs.
    type: int
"""

    CRUSOE = r"""
options:
  api_url:
    description: The same as O(crusoe_api_endpoint), and preferred to it.
    type: str
"""
