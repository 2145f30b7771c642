# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Carries out one step of one of our roles. plugin_utils/_roles/steps.py lists them."""

from __future__ import annotations

from ..module_utils._core.values import Json
from ..plugin_utils._roles.steps import STEPS
from ..plugin_utils._settings.reading import with_overrides
from ..plugin_utils._task.task import Task


class ActionModule(Task):
    def perform(self) -> Json:
        step = self._task.args["step"]
        if self.playbook == "teardown":
            # Not as a variable, which one from the command line would beat.
            self.value = with_overrides(self.value, {f"{step.partition('.')[0]}_state": "absent"})
        return STEPS[step](self)
