"""Runs one of our modules with live progress and its part of an approved plan, and prints its steps."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import uuid
from collections.abc import Iterator
from typing import Any

from ansible import constants as C
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action.normal import ActionModule as NormalAction
from ansible.utils.display import Display
from ansible.utils.unsafe_proxy import wrap_var

from ...module_utils._core.approval import APPROVAL_ARGUMENT, STEPS_RESULT, Approval
from ...module_utils._core.environment import USER_DIRECTORY
from ...module_utils._core.errors import FleetError
from ...module_utils._core.progress import PROGRESS_VARIABLE
from ...module_utils._core.series import CALLS_ARGUMENT
from ...module_utils._core.values import Json
from .._output.text import passed_over, plan_lines, printable
from .._plan.notes import note
from .._plan.session import Session
from .progress import following
from .python import python_advice

# Our playbooks set this play variable to their name. They end with a summary.
PLAYBOOK = "__playbook"
HIDDEN_STEP = {"action": "change", "target": "what no_log hides"}


class ModuleAction(NormalAction):  # type: ignore[misc]  # Ansible ships no types
    # True for a call whose answer only decides what a later one does. Its steps are not printed or added to the plan.
    is_probe = False
    # The module's result, if it has already run as part of a series.
    answer: Json | None = None

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        variables = self._with_controller_python(task_vars or {})
        # A local module starts in the playbook's directory, which for our playbooks is inside the collection.
        is_local = self._connection.transport == "local"
        with self._environment({USER_DIRECTORY: wrap_var(os.getcwd())} if is_local else {}):
            # Nothing masks what we print, and an async module outlives this call.
            is_silent = self._task.no_log or self._task.async_val
            execute = self._execute if is_silent or self.answer else self._execute_with_progress
            result = execute(tmp, variables)
        if not self.is_probe:
            self._report({"changed": result.get("changed")} if is_silent else result, variables)
        return result

    def _execute_with_progress(self, tmp: str | None, variables: Json) -> Json:
        # Not under Ansible's own directory: with pipelining or become there is none that both users can reach.
        path = f"/tmp/.gpufleet-progress-{uuid.uuid4().hex}"

        def show(line: str) -> None:
            # Standard output waits for the task's end when it is a pipe.
            Display().display(f"[{variables.get('inventory_hostname')}] {printable(line)}", stderr=True)

        with self._environment({PROGRESS_VARIABLE: path}), following(path, self._connection, show):
            return self._execute(tmp, variables)

    def _report(self, result: Json, variables: Json) -> None:
        host, steps = variables.get("inventory_hostname"), result.get("plan", [])
        lines = plan_lines(steps, self._task.check_mode)
        if PLAYBOOK not in variables:
            lines = [*passed_over(result), *lines]
        elif Session.current().collects:
            lines = []
        elif result.get("changed") and not self._task.check_mode:
            note("done", *({"host": host, **step} for step in steps or [HIDDEN_STEP]))
        if PLAYBOOK in variables and not result.get("failed"):
            note("passed over", *({"host": host, "text": text} for text in passed_over(result)))
        for line in lines:
            Display().display(f"[{host}] {line}")

    @contextlib.contextmanager
    def _environment(self, more: Json) -> Iterator[None]:
        declared = self._task.environment
        self._task.environment = [*(declared if isinstance(declared, list) else [declared] if declared else []), more]
        try:
            yield
        finally:
            self._task.environment = declared

    def _execute(self, tmp: str | None, variables: Json) -> Json:
        if not (result := self.answer):
            try:
                self._arguments = self.arguments(variables)
            except FleetError as error:
                return {"failed": True, "changed": False, "msg": str(error)}
            try:
                result = dict(super().run(tmp, variables))
            except AnsibleConnectionFailure as error:
                # Without Python nothing reads a pipelined module, and Ansible may take that for a lost connection.
                if isinstance(error.__context__, BrokenPipeError) and (failure := self._python_failure(variables)):
                    return failure
                raise
        if steps := result.pop(STEPS_RESULT, []):
            origin = {"host": variables["inventory_hostname"], "module": self._module}
            note("planned", *(origin | step for step in steps))
        # A module that returned a plan has run, so only other failures are worth a look at the host's Python.
        if result.get("failed") and "plan" not in result:
            return self._python_failure(variables) or result
        return result

    def _python_failure(self, variables: Json) -> Json | None:
        """Return a failed result that says what is wrong with the host's Python, or None if nothing is."""
        interpreter = self._interpreter(variables)
        advice = interpreter and python_advice(interpreter, self._shell_output)
        return {"failed": True, "changed": False, "msg": advice} if advice else None

    @property
    def _module(self) -> str:
        return str(self._task.action).rpartition(".")[2]

    def approval(self, variables: Json) -> Approval | None:
        return Session.current().approval(self._module, variables, self._templar.template)

    def arguments(self, variables: Json) -> Json:
        """Return the task's arguments, and the approved plan as text. The task's own get printed, and so lack that."""
        if CALLS_ARGUMENT in self._task.args:
            return dict(self._task.args)
        approval = self.approval(variables)
        gather = Session.current().collects and self._task.check_mode and not (self._task.no_log or self.is_probe)
        plan = {"approval": approval and vars(approval), "gather": gather}
        return {**self._task.args, **({APPROVAL_ARGUMENT: json.dumps(plan)} if approval or gather else {})}

    def call(self, variables: Json) -> Json:
        """Describe the module's run for a series."""
        return {"module": self._module, "arguments": self.arguments(variables), "check_mode": self._task.check_mode}

    def _execute_module(self, **options: Any) -> Any:
        if "module_name" not in options:
            options["module_args"] = self._arguments
        return super()._execute_module(**options)

    def _interpreter(self, variables: Json) -> str | None:
        """Return the path of the Python that ran the module."""
        own = variables.get("ansible_delegated_vars", {}).get(self._task.delegate_to, variables)
        declared = C.config.get_config_value("INTERPRETER_PYTHON", variables=own)
        declared = str(self._templar.template(declared))
        if not declared.startswith("auto"):
            return declared
        discovered = own.get("ansible_facts", {}).get("discovered_interpreter_python")
        return str(self._discovered_interpreter or discovered or "") or None

    def _shell_output(self, script: str) -> str:
        try:
            return str(self._low_level_execute_command(script, sudoable=False)["stdout"])
        except AnsibleError:
            return ""

    def _with_controller_python(self, variables: Json) -> Json:
        """Make a local module run with Ansible's own Python, which has our libraries."""
        if self._connection.transport != "local":
            return variables
        python = {"ansible_python_interpreter": sys.executable}
        delegate = self._task.delegate_to
        delegated = variables.get("ansible_delegated_vars", {})
        if delegate in delegated:
            return {**variables, "ansible_delegated_vars": {**delegated, delegate: {**python, **delegated[delegate]}}}
        return {**python, **variables}
