# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The first and the last task of each of our playbooks."""

from __future__ import annotations

from ..module_utils._core.values import Json
from ..plugin_utils._playbook.begin import begin
from ..plugin_utils._playbook.finish import finish
from ..plugin_utils._playbook.offers import show_offers
from ..plugin_utils._playbook.terraform import import_terraform
from ..plugin_utils._task.task import Task

STEPS = {"begin": begin, "finish": finish, "offers": show_offers, "import_terraform": import_terraform}


class ActionModule(Task):
    def perform(self) -> Json:
        return STEPS[self._task.args["step"]](self)
