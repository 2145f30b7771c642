#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: _nvidia_host
short_description: Private. Plan a host's driver and toolkit, and read its GPUs, in one execution
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
  - It runs M(gpufleet.core.nvidia_driver) and M(gpufleet.core.nvidia_toolkit) in check mode.
  - M(gpufleet.core.nvidia_gpu_info) follows, unless the run is about to change what that would read.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common.series
"""

EXAMPLES = r"""
# None, since it is private.
"""

RETURN = r"""
# Private.
"""

from ..module_utils._core.payload import compile_each_file_once
from ..module_utils._core.series import Series


def answer_calls(series: Series) -> None:
    compile_each_file_once()
    from ..module_utils._host.driver.module import nvidia_driver
    from ..module_utils._host.inspection.module import nvidia_gpu_info
    from ..module_utils._host.toolkit.module import nvidia_toolkit

    next_driver, will_change = None, False
    for call in series.calls:
        if call["module"] == "nvidia_driver":
            result = series.answer(call, nvidia_driver)
            next_driver = result.get("next_version")
        elif call["module"] == "nvidia_toolkit":
            result = series.answer(call, nvidia_toolkit, next_driver_version=next_driver)
        elif call["check_mode"] or not will_change:
            result = series.answer(call, nvidia_gpu_info)
        if result.get("failed"):
            return
        will_change |= bool(result["changed"] or result.get("reboot_required"))


def main() -> None:
    Series({}).serve(answer_calls)


if __name__ == "__main__":
    main()
