# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Checks a host's variables on the controller."""

from __future__ import annotations

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.errors import FleetError
from ..module_utils._core.values import Json
from ..plugin_utils._checks.inventory import check_groups, check_names, check_role
from ..plugin_utils._settings.variables import check_values, task_settings

NAMES = {"type": "list", "elements": "str", "default": []}
OPTIONS = {"roles": NAMES, "groups": NAMES}


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        _result, options = self.validate_argument_spec(OPTIONS)
        try:
            doubts = check_groups(options["groups"], variables["groups"], variables["ansible_play_hosts_all"])
            doubts += check_names(variables)
            check_values(self._templar, variables)
            for role in options["roles"]:
                check_role(role, task_settings(self._templar, variables))
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        for doubt in doubts:
            Display().warning(doubt)
        return {"changed": False}
