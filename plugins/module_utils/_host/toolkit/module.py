"""The options and the entry point of the module nvidia_toolkit."""

from __future__ import annotations

from ..._core.module import BUSY_OPTION, STATE_OPTION, TIMEOUT_OPTION, FleetModule
from ..driver.spec import PACKAGE_OPTIONS, secrets_in
from .plan import ENGINE_OPTIONS
from .reconciler import ToolkitReconciler


def nvidia_toolkit() -> None:
    options = PACKAGE_OPTIONS | ENGINE_OPTIONS | STATE_OPTION | BUSY_OPTION | TIMEOUT_OPTION
    options["version"] = {"type": "raw"}
    options["next_driver_version"] = {"type": "str"}
    module = FleetModule(options, secrets_in, required_if=[("state", "present", ["version"])])
    if not module.check_mode:
        module.params["next_driver_version"] = None
    module.converge(ToolkitReconciler)
