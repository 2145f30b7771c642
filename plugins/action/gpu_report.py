# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Prints the table of validated GPUs."""

from __future__ import annotations

from collections import Counter

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.values import Json
from ..plugin_utils._output.text import table

FACTS = ("validate_cluster_gpus", "validate_host_gpus")
COLUMNS = {
    "host": "HOST",
    "node": "NODE",
    "count": "GPUS",
    "name": "MODEL",
    "memory_total_mib": "MIB",
    "driver_version": "DRIVER",
    "instance_type": "TYPE",
    "zone": "ZONE",
    "capacity_type": "CAPACITY",
}


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        self.validate_argument_spec({})
        alike = Counter(
            tuple({**gpu, "host": host}.get(column) for column in COLUMNS)
            for host in variables["ansible_play_hosts"]
            for fact in FACTS
            for gpu in variables["hostvars"][host].get(fact, ())
        )
        rows = [dict(zip(COLUMNS, cells), count=count) for cells, count in alike.items()]
        if rows:
            filled = [column for column in COLUMNS if any(row[column] is not None for row in rows)]
            Display().display(
                table([COLUMNS[each] for each in filled], [[row[each] for each in filled] for row in rows])
            )
        elif not self._task.check_mode:
            Display().display("No GPU was tested in this run. The playbook gpufleet.core.validate tests every pool.")
        return {"changed": False, "rows": rows}
