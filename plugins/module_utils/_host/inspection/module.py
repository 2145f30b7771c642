"""The options and the entry point of the module nvidia_gpu_info."""

from __future__ import annotations

from ..._core.module import FleetModule
from ..._core.options import EMPTY_IS_NONE
from ..._gpu.health import IGNORE_OPTION, XID_OPTION
from ..toolkit.engines import PROGRAMS
from .containers import CONTAINER_OPTIONS
from .info import describe_host

EXPECTATIONS = {
    "gpu_count": {"type": "int"},
    "gpu_model": {"type": "str"},
    "gpu_memory_mib": {"type": "int"},
    "engines": {"type": "list", "elements": "str", "choices": sorted(PROGRAMS)},
    "driver_version": {"type": "raw", **EMPTY_IS_NONE},
    "toolkit_version": {"type": "raw", **EMPTY_IS_NONE},
}
OPTIONS = {
    "expect": {"type": "dict", "options": EXPECTATIONS},
    **IGNORE_OPTION,
    **XID_OPTION,
    "find_sources": {"type": "bool", "default": True},
    "container_test": {"type": "dict", "options": CONTAINER_OPTIONS},
}


def nvidia_gpu_info() -> None:
    module = FleetModule(OPTIONS)
    module.report(lambda options, deadline: describe_host(options, deadline, module.check_mode))
