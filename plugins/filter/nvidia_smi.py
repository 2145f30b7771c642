# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The nvidia_smi filter."""

from __future__ import annotations

DOCUMENTATION = r"""
name: nvidia_smi
short_description: Read a report of nvidia-smi
version_added: 0.1.0
author: The gpufleet.core developers (!UNKNOWN)
description:
  - Reads the XML, the plain table, C(--query-gpu) and C(--query-compute-apps) CSV with a header, and C(--version).
  - The report may lie inside a log, with other lines around it and a timestamp on each line.
  - Any other text is an error. If it is a known failure of C(nvidia-smi), the error names the cause.
options:
  _input:
    description: What C(nvidia-smi) printed.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Require eight GPUs
  ansible.builtin.assert:
    that: (pod_log | gpufleet.core.nvidia_smi).gpus | length == 8
"""

RETURN = r"""
_value:
  description: The report. What the text does not state is null.
  type: dict
  contains:
    format:
      description: V(xml), V(table), V(query-gpu), V(compute-apps) or V(version).
      type: str
    driver_version:
      description: The loaded driver's version.
      type: str
    cuda_version:
      description: The newest CUDA version that the driver supports.
      type: str
    gpus:
      description: Each with C(name), C(uuid), C(memory_total_mib) and C(processes).
      type: list
      elements: dict
    processes:
      description: Those of all GPUs, each with C(pid), C(type), C(name) and C(used_memory_mib).
      type: list
      elements: dict
"""

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._core.errors import FleetError
from ..module_utils._gpu.report import parse_report


def nvidia_smi(text: object) -> Any:
    if not isinstance(text, str):
        # An undefined variable raises its own, better error when it is turned into text.
        raise AnsibleFilterError(f"nvidia_smi reads text, such as a command's stdout, but got: {str(text)[:60]}")
    try:
        # A process may be named "{{ anything }}", which must never be templated.
        return wrap_var(parse_report(text))
    except FleetError as error:
        failure = str(error)
    raise AnsibleFilterError(failure)


class FilterModule:
    def filters(self) -> dict[str, Callable[[object], Any]]:
        return {"nvidia_smi": nvidia_smi}
