#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_load_test
short_description: Prove under load that a host's GPUs compute right, and are as fast as their kind
version_added: 0.2.0
description:
  - Checks the memory, the tensor cores and the links of every GPU or MIG slice at once. It needs only the driver.
  - It never runs beside a job, nor in check mode. It then returns V(not tested), with a warning.
  - The task fails if a GPU does. As root it keeps the result on the host, for the audit and for repairs.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.info
  - gpufleet.core.common.health
  - gpufleet.core.common.xids
  - gpufleet.core.common.load
attributes:
  check_mode:
    description: Puts no load on the GPUs, and returns V(not tested).
options:
  level:
    description: V(dcgm) also runs NVIDIA's own diagnostics, which must be installed, with their service running.
    type: str
    choices: [load, dcgm]
    default: load
  speeds:
    description: The RV(speeds) of a good machine. A GPU of the same model must reach 80% of them.
    type: dict
    default: {}
  slurm_node:
    description:
      - The host's name in Slurm. Defaults to its short hostname, if it runs C(slurmd).
      - The node is drained during the test, so that no job starts beside it.
    type: str
"""

EXAMPLES = r"""
- name: Load the GPUs for two minutes
  gpufleet.core.nvidia_load_test:
    duration: 2m
  become: true
"""

RETURN = r"""
status:
  description: V(passed), V(failed) or V(not tested).
  returned: always
  type: str
reason:
  description: Why it failed, or did not run.
  returned: always
  type: str
gpus:
  description: Each GPU or slice, with its C(verdict), its C(action), its speeds and its C(readings) under load.
  returned: always
  type: list
  elements: dict
  sample:
    - {index: 0, name: NVIDIA L40S, verdict: passed, tflops: 170, memory_gb_s: 650, from_host_gb_s: 25}
pairs:
  description: Each copy between two GPUs, with C(from), C(to), C(is_direct), C(gb_s) and C(wrong_words).
  returned: always
  type: list
  elements: dict
health:
  description: What the test found, as M(gpufleet.core.nvidia_gpu_info) returns it.
  returned: always
  type: list
  elements: dict
speeds:
  description: The median C(tflops) and C(memory_gb_s) of each model.
  returned: always
  type: dict
skipped_tests:
  description: The tests that DCGM left out, as it does on a model that it does not list.
  returned: when DCGM has run
  type: list
  elements: str
problems:
  description: Why the task fails, each with a next step.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._core.module import FleetModule
from ..module_utils._gpu.findings import DCGM, LOAD
from ..module_utils._gpu.health import IGNORE_OPTION, XID_OPTION
from ..module_utils._gpu.load.program import LOAD_OPTIONS
from ..module_utils._host.inspection.load import load_host

OPTIONS = {
    "level": {"type": "str", "choices": [LOAD, DCGM], "default": LOAD},
    "speeds": {"type": "dict", "default": {}},
    "slurm_node": {"type": "str"},
}


def main() -> None:
    module = FleetModule(OPTIONS | LOAD_OPTIONS | IGNORE_OPTION | XID_OPTION)
    module.report(lambda options, deadline: load_host(options, deadline, module.check_mode))


if __name__ == "__main__":
    main()
