# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs nvidia_driver, and carries out the reboot that a module cannot outlive."""

from __future__ import annotations

import time

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._core.approval import Approval
from ..module_utils._core.errors import FleetError
from ..module_utils._core.module import TIMEOUT_OPTION
from ..module_utils._core.options import validated
from ..module_utils._core.values import Json
from ..plugin_utils._task.module import ModuleAction
from ..plugin_utils._task.reboot import reboot

# A reboot that has begun is worth seeing through, however little of the deadline is left.
SHORTEST_SECONDS = 60


class ActionModule(ModuleAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        variables = task_vars or {}
        declared = self._task.args
        try:
            self._task.args = {**declared, **self._approved_reboot(variables)}
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        try:
            return self._run_and_reboot(tmp, variables)
        finally:
            self._task.args = declared

    def call(self, variables: Json) -> Json:
        call = super().call(variables)
        return call | {"arguments": call["arguments"] | self._approved_reboot(variables)}

    def _approved_reboot(self, variables: Json) -> Json:
        approval = self.approval(variables)
        return (
            {"allow_reboot": True} if approval and not self._obstacle_to_reboot() and _covers_reboot(approval) else {}
        )

    def _run_and_reboot(self, tmp: str | None, variables: Json) -> Json:
        options = self._task.args
        if boolean(options.get("allow_reboot", False), strict=False) and (obstacle := self._obstacle_to_reboot()):
            advice = "Set it to false, and reboot yourself."
            return {"failed": True, "msg": f"allow_reboot cannot work {obstacle}. {advice}"}

        started = time.monotonic()
        first = super().run(tmp, variables)
        # The module looks for GPU work just before it hands the reboot over.
        handed_over = any(step["action"] == "reboot" for step in first.get("plan", ()))
        if first.get("failed") or self._task.check_mode or not handed_over:
            return first

        def seconds_left() -> int:
            # The module has accepted the value by now, in whatever way it is written.
            allowed = validated(TIMEOUT_OPTION, {"wait_timeout": options.get("wait_timeout")}, "")["wait_timeout"]
            return max(SHORTEST_SECONDS, int(allowed - (time.monotonic() - started)))

        if failure := reboot(self, variables, seconds_left(), "Rebooting to load the NVIDIA driver"):
            return {**first, "failed": True, "msg": failure}

        self._task.args = {**options, "allow_reboot": False, "wait_timeout": seconds_left()}
        return _joined(first, super().run(tmp, variables))

    def _obstacle_to_reboot(self) -> str | None:
        if self._connection.transport == "local":
            return "on the machine that runs Ansible"
        return "in an async task" if self._task.async_val else None


def _covers_reboot(approval: Approval) -> bool:
    named = any(step["action"] == "reboot" for step in approval.steps)
    return not approval.void and (named or (approval.admitted and approval.first_setup))


def _joined(before: Json, after: Json) -> Json:
    """Join the module's results from before and after the reboot."""
    result = {**after, "changed": True, "plan": [*before["plan"], *after.get("plan", ())]}
    if "diff" in before:
        result["diff"] = [before["diff"], after["diff"]] if "diff" in after else before["diff"]
    if after.get("reboot_required") and not after.get("failed"):
        result.pop("warnings", None)
        result["failed"] = True
        result["msg"] = _why_unfinished(after)
    return result


def _why_unfinished(after: Json) -> str:
    kernel = after["kernel"]
    if kernel["declared"] not in (None, kernel["running"]):
        return (
            f"The host rebooted into the kernel {kernel['running']}, not {kernel['declared']}. "
            "Find what chooses its kernel, such as the provider's boot settings, then run again."
        )
    return (
        f"The host rebooted, but loaded {after['loaded_version'] or 'nouveau'}, which is not what is declared. Its "
        "initramfs may hold the old module: run 'update-initramfs -u' or 'dracut --force' there, then run again."
    )
