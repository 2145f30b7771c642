#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_toolkit
short_description: Install the NVIDIA container toolkit at one exact version, and keep it there
version_added: 0.1.0
description:
  - Installs, upgrades or downgrades the toolkit's four packages in one simulated transaction, then pins and holds
    them. After a failure the old pin and holds are back in force.
  - Adds the C(nvidia) runtime to Docker, containerd and CRI-O, keeps their other settings, and reads their effective
    configuration back. An edit that an engine rejects is undone.
  - An engine's restart is refused while GPU work runs. So is any change of packages, whose scripts reload systemd.
  - Removal takes the runtime out of every engine first, and deletes the CDI specification.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.state
  - gpufleet.core.common.when_busy
requirements:
  - Debian, Ubuntu, RHEL, Rocky Linux, AlmaLinux or Amazon Linux
  - root, in check mode too
options:
  version:
    description:
      - The exact version, in quotes, such as V(1.19.1). Required unless O(state=absent).
      - One with a known critical vulnerability gets a warning.
      - One that the repository does not offer fails before any change, with a list of those that it does.
    type: raw
  engines:
    description: The container engines to set up for GPUs. One that is not installed fails before any change.
    type: list
    elements: str
    choices: [containerd, crio, docker, k3s, podman, rke2]
    default: []
  set_as_default:
    description: Whether C(nvidia) is the default runtime of those engines. Unset leaves that as it is.
    type: bool
  cdi:
    description:
      - Keep a CDI specification that fits the driver and the GPUs, and enable CDI in the engines.
      - V(podman) in O(engines) implies it. False removes nothing.
    type: bool
    default: false
  next_driver_version:
    description:
      - For check mode, the driver that an earlier task would have loaded, so that the plan lists the CDI rewrite.
      - M(gpufleet.core.nvidia_driver) returns it as C(next_version). A real run ignores it.
    type: str
  repository_url:
    description:
      - The directory that holds C(InRelease) or C(repodata). Defaults to NVIDIA's for this host.
      - If another of the host's sources names it already, that entry and its key are used.
    type: str
  key_url:
    description:
      - Where the host fetches the repository's signing key.
      - Defaults to C(gpgkey) in O(repository_url), or above its C(stable) directory if it has NVIDIA's layout.
    type: str
  key_fingerprint:
    description: The fingerprint of the one key that is trusted for the repository. Defaults to that of NVIDIA's key.
    type: str
"""

EXAMPLES = r"""
- name: Pin the container toolkit
  become: true
  gpufleet.core.nvidia_toolkit:
    version: "1.19.1"
    engines: [docker]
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
engines:
  description: The effective C(nvidia_runtime), C(nvidia_is_default) and C(cdi) of each engine, by name.
  returned: success
  type: dict
cdi_specifications:
  description: The paths of the host's CDI specifications for NVIDIA GPUs.
  returned: success
  type: list
  elements: str
plan:
  description: The steps taken, or in check mode those that would be, each with its action, target, reason and impact.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._host.toolkit.module import nvidia_toolkit


def main() -> None:
    nvidia_toolkit()


if __name__ == "__main__":
    main()
