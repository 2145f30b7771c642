#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_gpu_info
short_description: Read a host's GPUs, driver and container toolkit
version_added: 0.1.0
description:
  - Runs C(nvidia-smi) and reads the installed packages. A failure of C(nvidia-smi) is given a cause and a next step.
  - Judges the GPUs' health, and takes the host's fingerprint.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.health
  - gpufleet.core.common.xids
options:
  expect:
    description:
      - What the host should have. Each difference is returned in RV(problems), and does not fail the task.
      - With this option a failure of C(nvidia-smi) is one of those problems. Without it, the task fails.
    type: dict
    suboptions:
      gpu_count:
        description: The number of GPUs.
        type: int
      gpu_model:
        description: Whole words that every GPU's name must have, in any case. V(A10) does not match an A100.
        type: str
      gpu_memory_mib:
        description: Each GPU's memory in MiB, to within 8%.
        type: int
      engines:
        description: The container engines that must be set up for GPUs.
        type: list
        elements: str
        choices: [containerd, crio, docker, k3s, podman, rke2]
      driver_version:
        description: The exact version, in quotes, of the loaded driver and of every driver package.
        type: raw
      toolkit_version:
        description: The exact version, in quotes, of the container toolkit.
        type: raw
  find_sources:
    description: Ask the package manager where each package is from, for RV(fingerprint). It may refresh its cache.
    type: bool
    default: true
  container_test:
    description:
      - Runs a container that must see every GPU, on each of O(expect.engines), or else on each engine that is set up
        for GPUs. A failure is one of the RV(problems).
      - It may pull an image, so it is left out in check mode. So it is on a host that has other problems.
    type: dict
    suboptions:
      image:
        description: Any image with glibc. The toolkit supplies C(nvidia-smi).
        type: str
        default: public.ecr.aws/amazonlinux/amazonlinux:2023-minimal
      pull:
        description: When to pull the images.
        type: str
        choices: [missing, always, never]
        default: missing
      workload_image:
        description: Your own image, which runs once with every GPU and no network, and must exit with 0.
        type: str
      workload_command:
        description: Replaces that image's entry point and arguments.
        type: list
        elements: str
        default: []
      timeout:
        description: Seconds for all pulls and containers together.
        type: int
        default: 600
"""

EXAMPLES = r"""
- name: Require eight H100s
  gpufleet.core.nvidia_gpu_info:
    expect:
      gpu_count: 8
      gpu_model: H100
  register: host
  failed_when: host.problems | length > 0
"""

RETURN = r"""
gpus:
  description:
    - Each with C(name), C(uuid), C(memory_total_mib) and C(processes). Null if C(nvidia-smi) failed.
    - Its C(verdict) is passed, warned or failed. It also has the C(action) that it needs, and its main C(readings).
  returned: success
  type: list
  elements: dict
driver_installed:
  description: Whether the host has any driver, working or not.
  returned: success
  type: bool
driver_version:
  description: The loaded driver's version, or null.
  returned: success
  type: str
cuda_version:
  description: The newest CUDA version that the driver supports, or null.
  returned: success
  type: str
toolkit_version:
  description: The container toolkit's version. Null if there is none, or if its packages disagree.
  returned: success
  type: str
packages:
  description: The full version of each driver and toolkit package, by name.
  returned: success
  type: dict
details:
  description: Each GPU's part of C(nvidia-smi -q -x) as nested mappings, with numbers for quantities and null for N/A.
  returned: success
  type: list
  elements: dict
xids:
  description:
    - The Xid and SXid errors since the boot. Null if the log is unreadable.
    - Each has C(pci), C(code), C(count), C(is_switch), C(cleared) and the last such C(line).
  returned: success
  type: list
  elements: dict
health:
  description: What the health checks found, each with C(check), C(severity), C(action), C(message) and C(evidence).
  returned: success
  type: list
  elements: dict
last_load_test:
  description: The last result of M(gpufleet.core.nvidia_load_test) here, with C(at), C(status), C(health) and C(gpus).
  returned: success
  type: dict
in_repair:
  description: Whether the playbook C(repair) keeps the host out of service. It is null if the record cannot be read.
  returned: success
  type: bool
lost_gpus:
  description: A finding as in C(health), if the host has fewer GPUs than when that repair began.
  returned: success
  type: list
  elements: dict
unread_checks:
  description: The checks that had nothing to read, and so prove nothing.
  returned: success
  type: list
  elements: str
containers:
  description: Each container test, with C(engine), C(image), C(outcome) and C(message).
  returned: success
  type: list
  elements: dict
fingerprint:
  description: What a rebuild must reproduce, which is the system, kernel, GPUs, driver, toolkit and engines.
  returned: success
  type: dict
cautions:
  description: What deserves a warning and no more.
  returned: success
  type: list
  elements: str
problems:
  description: How the host differs from O(expect) or is unhealthy, each with a next step.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._host.inspection.module import nvidia_gpu_info


def main() -> None:
    nvidia_gpu_info()


if __name__ == "__main__":
    main()
