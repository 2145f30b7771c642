# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: setting
short_description: Read one of the collection's variables in its clean form
version_added: 0.2.0
description:
  - Gives a variable as the collection's roles read it, so that C(Absent) means V(absent) and C("yes") means true.
  - An empty variable gives the role's default, and one that is not defined gives null.
author: The gpufleet.core developers (!UNKNOWN)
options:
  _terms:
    description: The names of variables.
    required: true
"""

EXAMPLES = r"""
- name: Say whether the pools are to go
  ansible.builtin.debug:
    msg: "{{ lookup('gpufleet.core.setting', 'eks_state') == 'absent' }}"
"""

RETURN = r"""
_raw:
  description: The value of each variable.
  type: list
  elements: raw
"""

from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.errors import FleetError
from ..module_utils._core.values import Json
from ..plugin_utils._settings.reading import read_settings


class LookupModule(LookupBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, terms: list[str], variables: Json | None = None, **_options: Any) -> list[Any]:
        try:
            return list(map(read_settings(self._templar, variables or {}), terms))
        except FleetError as error:
            raise AnsibleLookupError(str(error)) from None
