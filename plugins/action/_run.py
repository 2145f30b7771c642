# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs any of our modules. meta/runtime.yml routes them here."""

from __future__ import annotations

from ..plugin_utils._task.module import ModuleAction


class ActionModule(ModuleAction):
    pass
