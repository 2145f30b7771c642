#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_driver
short_description: Install the NVIDIA driver at one exact version, and keep it there
version_added: 0.1.0
description:
  - Installs, upgrades or downgrades the compute-only driver in one simulated transaction, then pins and holds every
    package of it. After a failure the old pin and holds are back in force.
  - Pins the kernel too. Its image and headers are held, the module is built for it, and it boots next.
  - Blocks nouveau, and runs the persistence daemon, and Fabric Manager where the hardware needs it.
  - Before any change it checks the GPUs, O(cuda_version), Secure Boot, a leftover C(.run) install and disk space.
  - A first install on the running kernel loads the module. Any other change needs a reboot to take effect.
  - A change is refused while GPU work runs. With O(when_busy=evict) it goes ahead, and the reboot ends the work.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.when_busy
requirements:
  - Debian 12 or 13, Ubuntu 22.04 to 26.04, RHEL, Rocky or Alma 8 to 10, or Amazon Linux 2023
  - root, in check mode too
options:
  version:
    description:
      - The exact version, in quotes, such as V(580.178.04). Required unless O(state=absent).
      - One that the repository does not offer fails before any change, with a list of those that it does.
    type: raw
  state:
    description: V(absent) removes the driver with its services, pins and holds, and lets the kernel move again.
    type: str
    choices: [present, absent]
    default: present
  source:
    description:
      - Where the packages come from. V(mirror) is a copy of NVIDIA's repository at O(repository_url).
      - V(distribution) is for Debian, Ubuntu, AlmaLinux 9 and 10, and Amazon Linux.
    type: str
    choices: [nvidia, distribution, mirror]
    default: nvidia
  kernel:
    description: The kernel release to pin, as C(uname -r) prints it. Unset, the running kernel is pinned.
    type: str
  cuda_version:
    description:
      - The CUDA version that the driver must support, in quotes, such as V(12.8). It is checked, not installed.
      - A major version alone, such as V(12), relies on minor-version compatibility.
    type: raw
  fabric_manager:
    description: Whether to install and run Fabric Manager. Unset, it runs where the host has NVSwitches of its own.
    type: bool
  persistence_daemon:
    description: Whether to install and run C(nvidia-persistenced). V(false) leaves one that is there alone.
    type: bool
    default: true
  repository_url:
    description:
      - The directory that holds C(InRelease) or C(repodata). Defaults to NVIDIA's for this host.
      - If another of the host's sources names it already, that entry and its key are used.
    type: str
  key_url:
    description: Where the host fetches the repository's signing key. Defaults to NVIDIA's key in O(repository_url).
    type: str
  key_fingerprint:
    description: The fingerprint of the one key that is trusted for the repository. Defaults to that of NVIDIA's key.
    type: str
  epel_url:
    description:
      - The top directory of EPEL or of a mirror, which holds C(RPM-GPG-KEY-EPEL-9) and the like.
      - On Enterprise Linux it is added for C(dkms) alone, if no repository of the host has the one that is needed.
      - Defaults to the Fedora Project's. With O(repository_url) there is no default.
    type: str
  epel_key_fingerprint:
    description: The fingerprint of the one key that is trusted for O(epel_url). Defaults to that of EPEL's key.
    type: str
  package_versions:
    description:
      - Packages of the driver to have at one revision, such as V(580.178.04-1), by name. A baseline lists them.
      - Any other gets the newest revision. Entries for another O(version) or O(module_flavour) are ignored.
    type: dict
  module_flavour:
    description: Which kernel module to use. Unset, it is the one that the GPUs need, else the host's, else V(open).
    type: str
    choices: [open, proprietary]
  allow_uninstall:
    description: Consent to remove a driver that came from NVIDIA's C(.run) installer, so that packages take its place.
    type: bool
    default: false
  allow_reboot:
    description: Consent to reboot when another module or kernel is running. Without it, RV(reboot_required) tells you.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Pin the driver, and reboot once the GPUs are idle
  become: true
  gpufleet.core.nvidia_driver:
    version: "580.178.04"
    allow_reboot: true
    when_busy: wait
    wait_timeout: 7200

- name: Pin Debian's own driver and a kernel, for CUDA 12.2
  become: true
  gpufleet.core.nvidia_driver:
    version: "535.261.03"
    source: distribution
    kernel: 6.1.0-50-cloud-amd64
    cuda_version: "12.2"

- name: Remove the driver
  become: true
  gpufleet.core.nvidia_driver:
    state: absent
"""

RETURN = r"""
declared_version:
  description: The version that was asked for.
  returned: success
  type: str
installed_version:
  description: The version of the installed packages. Null if there are none, or if they disagree.
  returned: success
  type: str
packages:
  description: The full version of each installed package of the set, by name.
  returned: success
  type: dict
plan:
  description: The steps taken, or in check mode those that would be, each with its action, target, reason and impact.
  returned: always
  type: list
  elements: dict
loaded_version:
  description: The version of the module in the running kernel, or null.
  returned: success
  type: str
next_version:
  description: In check mode, the version that the run would load in place of RV(loaded_version). Otherwise null.
  returned: success
  type: str
module_flavour:
  description: The flavour that was declared, kept or chosen.
  returned: success
  type: str
kernel:
  description: The C(declared) and the C(running) kernel, and the one that boots C(next), which is null if unknown.
  returned: success
  type: dict
components:
  description: What comes with the driver here, out of V(persistenced), V(fabric_manager), V(nvlsm) and V(imex).
  returned: success
  type: list
  elements: str
reboot_required:
  description: Whether only a reboot can start the declared kernel and module, or unload a removed one.
  returned: success
  type: bool
"""

from ..module_utils._host.driver.module import nvidia_driver


def main() -> None:
    nvidia_driver()


if __name__ == "__main__":
    main()
