"""What the VM modules of all providers share."""

from __future__ import annotations

from .._core.approval import STEPS_RESULT
from .._core.module import FleetModule
from .._core.ssh_keys import misplaced_secrets
from .._core.values import Json
from .spec import VM_OPTIONS


class VmModule(FleetModule):
    def __init__(self, provider_options: Json) -> None:
        self._previewing = False
        super().__init__(VM_OPTIONS | provider_options, misplaced_secrets)
        if self.params["preview"]:
            self._previewing = self.check_mode = True

    def _prepared(self, result: Json) -> Json:
        """A preview's steps are another task's to take, so they must not be printed or counted here as well."""
        if self._previewing and "plan" in result:
            result.pop("diff", None)
            result.pop(STEPS_RESULT, None)
            result |= {"preview": result["plan"], "plan": [], "changed": False}
        return super()._prepared(result)
