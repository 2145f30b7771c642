# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gathers a check run into one plan, and admits a real run that an approved plan covers."""

from __future__ import annotations

import json
import os
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ansible import context
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.parsing.vault import PromptVaultSecret
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import FleetError
from ..module_utils._core.options import validated
from ..module_utils._core.values import Json
from ..module_utils._fleet.records.opening import JOURNAL_OPTIONS, chosen_journal
from ..module_utils._journal.entry import JournalEntry, record_key
from ..module_utils._providers.journals import open_journal
from ..plugin_utils._output.text import printable
from ..plugin_utils._plan import document as _plan
from ..plugin_utils._plan.recheck import APPROVED, FOUND, REHEARSAL_VARIABLE, rehearse, spend
from ..plugin_utils._plan.session import APPLYING, PLANNING, REHEARSING, Session, given_plan
from ..plugin_utils._providers.declarations import member_of
from ..plugin_utils._settings.variables import host_settings
from ..plugin_utils._vm.archive import write_json

OPTIONS = {
    "step": {"type": "str", "required": True, "choices": ["begin", "note_failure", "finish"]},
    "playbook": {"type": "str", "default": "site"},
}
JOURNAL_VARIABLES = ("eks_journal", "cmk_journal", "gpu_vm_journal", "gpufleet_journal")
JOURNAL_SECONDS = 600


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        _result, options = self.validate_argument_spec(OPTIONS)
        try:
            return {"changed": False, **getattr(self, f"_{options['step']}")(options["playbook"])}
        except FleetError as error:
            return {"changed": False, "failed": True, "msg": str(error)}

    def _value(self, name: str) -> Any:
        return self._templar.template(self._variables.get(name))

    def _begin(self, playbook: str) -> Json:
        if not self._task.check_mode:
            approved = self._admit(playbook)
            session = Session(APPLYING, approved) if approved else Session()
        elif directory := os.environ.get(REHEARSAL_VARIABLE):
            session = Session(REHEARSING, _plan.parse(Path(directory, APPROVED).read_bytes(), "The approved plan"))
        else:
            _plan.lifetime_of(self._value("gpufleet_plan_lifetime"))
            session = Session(PLANNING)
        session.start()
        return {"planning": session.collects}

    def _note_failure(self, _playbook: str) -> Json:
        result = self._variables.get("ansible_failed_result") or {}
        items = [each for each in result.get("results", ()) if each.get("failed")] or [result]
        message = " ".join(dict.fromkeys(str(each.get("msg") or "A task failed.") for each in items))
        Session.current().note([{"host": self._variables["inventory_hostname"], "failure": printable(message)}])
        return {}

    def _finish(self, playbook: str) -> Json:
        session = Session.current()
        notes = session.notes()
        failures = {each["host"]: each["failure"] for each in notes if "failure" in each}
        for host in set(self._variables["ansible_play_hosts_all"]) - set(self._variables["ansible_play_hosts"]):
            failures.setdefault(host, "It failed or could not be reached. The run's output says why.")
        steps = [each for each in notes if "action" in each]
        leftovers = [each["leftover"] for each in notes if "leftover" in each]
        lifetime = _plan.lifetime_of(self._value("gpufleet_plan_lifetime"))
        plan = _plan.build(playbook, steps, failures, datetime.now(timezone.utc), lifetime, leftovers)
        if session.mode == REHEARSING:
            write_json(Path(os.environ[REHEARSAL_VARIABLE], FOUND), plan)
            return {}
        Display().display(_plan.summary(plan))
        if path := str(self._value("gpufleet_plan_file") or "").strip():
            try:
                write_json(Path(path).expanduser(), plan)
            except (OSError, ValueError) as error:
                why = getattr(error, "strerror", "it is no file")
                raise FleetError(f"Cannot save the plan as {path}: {why}. Correct gpufleet_plan_file.") from None
            Display().display(printable(f"Saved as {path}. To apply it, pass that path as gpufleet_approved_plan."))
        # As text: AWX tags each string of an artifact !unsafe, and ansible-core 2.19 then reads an id as a number.
        return {"ansible_stats": {"data": {"gpufleet_plan": json.dumps(plan)}, "per_host": False, "aggregate": False}}

    def _admit(self, playbook: str) -> Json | None:
        plan = given_plan(self._variables, self._templar.template)
        if plan is None:
            if any(map(self._requires_approval, self._variables["ansible_play_hosts_all"])):
                raise FleetError(
                    "Nothing was changed: gpufleet_require_approval is true, and this run has no approved plan. Make "
                    "one with --check -e gpufleet_plan_file=plan.json, then pass -e gpufleet_approved_plan=plan.json."
                )
            return None
        if plan["playbook"] != playbook:
            made_by = printable(plan["playbook"])
            raise FleetError(f"Nothing was changed: the plan is for {made_by}. Make one with {playbook} and --check.")
        if expired := _plan.expiry(plan, datetime.now(timezone.utc)):
            raise FleetError(f"Nothing was changed: {expired}. Make a new one with --check, and have that approved.")
        found = rehearse(plan, self._passwords(), lambda line: Display().display(line, stderr=True))
        if difference := _plan.difference(found):
            opening = "Nothing was changed, because the fleet now needs more than the approved plan allows:"
            closing = "Make a new plan with --check, and have that approved."
            raise FleetError("\n".join([opening, *(f"  {line}" for line in difference), closing]))
        spend({host: self._spending_record(plan, host) for host in _plan.buyers(found["steps"])})
        Display().display(f"The approved plan {plan['id']} covers all that the fleet needs.")
        return plan

    def _requires_approval(self, host: str) -> bool:
        answer = self._variables["hostvars"][host].get("gpufleet_require_approval")
        try:
            return bool(boolean(answer or False))
        except TypeError:
            raise FleetError(f"gpufleet_require_approval is '{answer}'. Set it to true or false.") from None

    def _spending_record(self, plan: Json, host: str) -> JournalEntry:
        own, deadline = host_settings(self._variables["hostvars"][host]), Deadline(JOURNAL_SECONDS)
        journal = {"journal": next(filter(None, map(own, JOURNAL_VARIABLES)), None)}
        member = member_of(own, in_play=True)
        if member and member.cluster:
            connection = member.connection | {f"{member.provider}_cluster": member.cluster}
            opened = chosen_journal(validated(JOURNAL_OPTIONS, connection | journal, "gpufleet_connection"), deadline)
        else:
            opened = open_journal((own("gpufleet_connection") or {}) | journal, deadline)
        return JournalEntry(opened.store, record_key("_plans", plan["id"], host), deadline)

    def _passwords(self) -> list[str]:
        """What this run was told at its prompts, in the order in which Ansible asks."""
        asked = {"ask_pass": self._play_context.password, "become_ask_pass": self._play_context.become_pass}
        vault = (secret for _name, secret in self._loader._vault.secrets or () if isinstance(secret, PromptVaultSecret))
        logins = [str(password or "") for flag, password in asked.items() if context.CLIARGS.get(flag)]
        return [*logins, *(secret.bytes.decode() for secret in vault)]
