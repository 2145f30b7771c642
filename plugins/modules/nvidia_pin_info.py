#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_pin_info
short_description: Compare a host with its driver and toolkit pins, and see whether they are still on offer
version_added: 0.1.0
description:
  - Reads the installed packages and their holds, and asks the repositories for the pinned versions and a pinned
    kernel, as a new host would. It fetches private package lists, and leaves the host's own alone.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
requirements:
  - root
options:
  driver:
    description:
      - The driver's pin, with these options of M(gpufleet.core.nvidia_driver). Without a version it is left out.
      - The keys are C(version), C(source), C(kernel), C(module_flavour), C(package_versions), C(repository_url),
        C(key_url) and C(key_fingerprint).
    type: dict
    default: {}
  toolkit:
    description:
      - The toolkit's pin, with these options of M(gpufleet.core.nvidia_toolkit). Without a version it is left out.
      - The keys are C(version), C(repository_url), C(key_url) and C(key_fingerprint).
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: See whether this host could be rebuilt
  become: true
  gpufleet.core.nvidia_pin_info:
    driver: {version: "580.178.04"}
    toolkit: {version: "1.19.1"}
"""

RETURN = r"""
driver:
  description:
    - The driver's state, or null if it has no pin. C(versions) are those of the installed packages.
    - C(downloadable) is null if the repository gave no answer. Unless it is true, C(why_not) explains it.
  returned: success
  type: dict
  sample: {declared_version: 580.178.04, versions: [580.178.04], held: true, downloadable: true, why_not: null}
toolkit:
  description: The same for the container toolkit.
  returned: success
  type: dict
reboot_reason:
  description: Why the driver or its kernel needs a reboot, or null.
  returned: success
  type: str
reboot_requested:
  description: Whether any package has left C(/run/reboot-required). No role reboots for that.
  returned: success
  type: bool
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._host.inspection.pins import describe_pins, secrets_in_pins


def main() -> None:
    options = {subject: {"type": "dict", "default": {}} for subject in ("driver", "toolkit")}
    FleetModule(options, secrets_in_pins).report(describe_pins)


if __name__ == "__main__":
    main()
