# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: _next
short_description: Private. What one of the collection's playbooks or roles takes next
version_added: 0.2.0
description:
  - Only the collection's own playbooks and roles use it, and it may change in any release.
author: The gpufleet.core developers (!UNKNOWN)
options:
  _terms:
    description:
      - V(hosts) gives the playbook's hosts, and V(clusters) the inventory's clusters.
      - V(roles) and a stage give the host's roles in that stage.
      - V(rounds) gives the rounds of the roll that the host waits for, and V(turn) and a round give its batch.
    required: true
"""

from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.errors import FleetError
from ..module_utils._core.values import Json
from ..plugin_utils._inventory.providers import CLUSTER_GROUPS
from ..plugin_utils._playbook.stages import hosts_of, roles_for
from ..plugin_utils._roles.rolling import rounds_of, turn_of
from ..plugin_utils._task.module import PLAYBOOK
from ..plugin_utils._task.task import settings_in_run


class LookupModule(LookupBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, terms: list[str], variables: Json | None = None, **_options: Any) -> list[Any]:
        try:
            return self._answer(variables or {}, *terms)
        except FleetError as error:
            raise AnsibleLookupError(str(error)) from None

    def _answer(self, variables: Json, subject: str, detail: str = "") -> list[Any]:
        if subject == "hosts":
            return hosts_of(variables[PLAYBOOK], variables)
        if subject == "clusters":
            return [host for group in CLUSTER_GROUPS for host in variables["groups"].get(group, ())]
        if subject == "roles":
            return roles_for(detail, settings_in_run(self._templar, variables))
        place = (variables["__rolling"]["roll"], variables["inventory_hostname"], variables["ansible_play_hosts_all"])
        return rounds_of(*place) if subject == "rounds" else turn_of(*place, detail)
