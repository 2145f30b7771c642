"""One Ansible task in which a role runs as many modules as it needs, on the controller and on its host."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ansible import context as cli
from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure, AnsibleError
from ansible.parsing.vault import PromptVaultSecret
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import action_loader, connection_loader
from ansible.utils.display import Display

from ...module_utils._core.approval import Approval
from ...module_utils._core.errors import FleetError, NotAllowed
from ...module_utils._core.series import CALLS_ARGUMENT
from ...module_utils._core.values import Json
from ...module_utils._gpu.findings import faults_in
from .._output.summary import item
from .._output.text import printable
from .._plan.notes import latest, note
from .._plan.session import Session, given_plan
from .._settings.reading import Settings, read_settings, without_unset
from .._settings.variables import ROLES, load_yaml
from .module import PLAYBOOK

PLUGINS = Path(__file__).resolve().parents[2]
ACTION_GROUPS = load_yaml(ROLES.parent / "meta/runtime.yml")["action_groups"]

# Not a variable: a task's settings answer to it with the names that the survey found renamed pools to keep.
KEPT_NAMES = "__kept_names"


def settings_in_run(templar: Any, variables: Json) -> Settings:
    """Read a host's variables, with what this run's survey has found."""
    value, host = read_settings(templar, variables), variables["inventory_hostname"]
    return lambda name: latest(f"survey {host}").get("names") if name == KEPT_NAMES else value(name)


class Call(NamedTuple):
    module: str
    options: Json
    probe: bool = False


class Failed(FleetError):
    """A module or a check failed, and has more to return than its message."""

    def __init__(self, result: Json, message: str = "") -> None:
        super().__init__(message or str(result.get("msg") or "The module failed."))
        self.result = result


class _PrintedOnce(AnsibleActionFail):  # type: ignore[misc]  # Ansible ships no types
    """From ansible-core 2.19 on, a failure is otherwise printed twice, with a pointer into our own YAML."""

    omit_exception_key = True


class Task(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    """The base of our private actions. Its result adds up those of the modules that it ran."""

    def perform(self) -> Json:
        """Do the task's work, and return what it adds to the result. Raises FleetError."""
        raise NotImplementedError

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self.variables: Json = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        self.check_mode = bool(self._task.check_mode)
        self.wants_diff = bool(self._task.diff)
        self.playbook = str(self.variables.get(PLAYBOOK, ""))
        self.value = settings_in_run(self._templar, self.variables)
        self._total: Json = {"changed": False}
        # How many of its modules have changed something.
        self.changes = 0
        try:
            result = self.perform()
        except AnsibleConnectionFailure as error:
            # Ansible would drop the host, and with it perhaps the summary.
            if not self.playbook:
                raise
            return self._fail(FleetError(f"The host cannot be reached: {printable(error).strip()}"))
        except (FleetError, AnsibleError) as error:
            return self._fail(error)
        return {key: each for key, each in (result | self._total).items() if key != "invocation"}

    def on_controller(self, module: str, options: Json, probe: bool = False) -> Json:
        """Run a module on this machine. A probe runs in check mode, and is left out of the result and the plan."""
        [result] = self.each_on_controller(module, [options], probe)
        return result

    def each_on_controller(self, module: str, all_options: Iterable[Json], probe: bool = False) -> list[Json]:
        """Run a module with each set of options in turn. Runs that change nothing share one process."""
        context = self._play_context.copy()
        context.become, context.connection = False, "local"
        connection = connection_loader.get("ansible.builtin.local", context)
        connection.set_options(direct={"pipelining": True})
        connection._shell.set_options()
        variables, defaults = self.variables | {"ansible_python_interpreter": sys.executable}, self._defaults_of(module)
        actions = [self._action(module, defaults | options, probe, connection) for options in all_options]
        results: list[Json] = []
        while waiting := actions[len(results) :]:
            answered = self._in_series("_on_controller", {"plugins": str(PLUGINS)}, waiting, variables)
            results += [self._result_of(action, variables) for action in answered]
        return results

    def on_host(self, module: str, options: Json, probe: bool = False) -> Json:
        return self._result_of(self._action(module, options, probe, self._connection), self.variables)

    def together_on_host(self, series: str, calls: Iterable[Call]) -> dict[str, Callable[[], Json]]:
        """Have one module run others that only read. For each that it ran, a function then stands for `on_host`."""
        actions = {call.module: self._action(*call, self._connection) for call in calls}
        answered = self._in_series(series, {}, list(actions.values()), self.variables)
        return {name: partial(self._result_of, action, self.variables) for name, action in zip(actions, answered)}

    def read(self, module: str, options: Json, on_host: bool = False) -> Json:
        """Run a module that only reads, and return its result even if it failed."""
        try:
            return (self.on_host if on_host else self.on_controller)(module, options, probe=True)
        except Failed as error:
            return {"failed": True, "msg": str(error)}
        except AnsibleConnectionFailure as error:
            return {"unreachable": True, "msg": str(error)}

    def shell(self, script: str, as_root: bool = True) -> Json:
        """Run a script on the host, which costs less than a module. The result has rc, stdout and stderr."""
        return dict(self._low_level_execute_command(script, sudoable=as_root))

    def fetch(self, remote: str, local: Path) -> None:
        self._connection.fetch_file(remote, str(local))

    def point_at(self, login: Json) -> None:
        """Lead this task's connection to another machine, by its host, port, user and ssh_options."""
        connection, context = self._connection, self._play_context
        connection.close()
        context.remote_addr, context.port, context.remote_user = login["host"], login["port"], login["user"]
        options = {"host": login["host"], "remote_addr": login["host"], "port": login["port"]}
        options |= {"remote_user": login["user"], "ssh_common_args": login["ssh_options"]}
        for option in filter(connection.has_option, options):
            connection.set_option(option, options[option])
        connection.host = login["host"]

    def reconnect(self) -> None:
        self._connection.reset()

    @property
    def ssh_options(self) -> str:
        return str(self._connection.get_option("ssh_common_args") or "") if self.transport == "ssh" else ""

    @property
    def transport(self) -> str:
        return str(self._connection.transport)

    @property
    def extra_variables(self) -> Json:
        return dict(self._task.get_variable_manager().extra_vars)

    @property
    def play_hosts(self) -> list[str]:
        return list(self.variables["ansible_play_hosts_all"])

    def hosts_in(self, *groups: str) -> list[str]:
        """List the play's hosts that are in any of these groups."""
        members = {host for group in groups for host in self.variables["groups"].get(group, ())}
        return [host for host in self.play_hosts if host in members]

    @property
    def strategy(self) -> str:
        return str(self._task.get_play().strategy).rpartition(".")[2]

    @property
    def play_id(self) -> str:
        return str(self._task.get_play()._uuid)

    def variables_of(self, host: str) -> Json:
        """Return any host's variables, untemplated. Only in our own playbooks do a play's apply to all its hosts."""
        own = {key: self.variables[key] for key in ("hostvars", "ansible_search_path") if key in self.variables}
        of_play = self._task.get_play().get_vars() if self.playbook else {}
        return {**own, **self.variables["hostvars"].raw_get(host), **of_play, **self.extra_variables}

    def settings_of(self, host: str) -> Settings:
        return settings_in_run(self._templar, self.variables_of(host))

    def is_template(self, written: object) -> bool:
        return bool(self._templar.is_template(written))

    def lookup(self, plugin: str, term: str, **options: object) -> Any:
        """Use one of Ansible's lookups, with this task's variables and search path."""
        found = self._shared_loader_obj.lookup_loader.get(plugin, loader=self._loader, templar=self._templar)
        return found.run([term], variables=self.variables, **options)[0]

    def runs_tag(self, tag: str) -> bool:
        """Say whether --tags and --skip-tags would let a task with this tag run here."""
        tagged = copy.copy(self._task)
        # Beside our own `always`, the task has the tags on an import of our playbook.
        tagged.tags = [tag, *(each for each in self._task.tags if each != "always")]
        only, skipped = self.variables["ansible_run_tags"], self.variables["ansible_skip_tags"]
        return bool(tagged.evaluate_tags(only, skipped, self.variables))

    def ask(self, prompt: str) -> str:
        pause = copy.copy(self._task)
        pause.action, pause.args = "ansible.builtin.pause", {"prompt": prompt}
        answer = self._load_action(pause.action, pause, self._connection).run(task_vars=self.variables)
        return str(answer.get("user_input", ""))

    def typed_passwords(self) -> list[str]:
        """List what this run was told at its prompts, in the order in which Ansible asks."""
        asked = {"ask_pass": self._play_context.password, "become_ask_pass": self._play_context.become_pass}
        vault = (secret for _name, secret in self._loader._vault.secrets or () if isinstance(secret, PromptVaultSecret))
        logins = [str(password or "") for flag, password in asked.items() if cli.CLIARGS.get(flag)]
        return [*logins, *(secret.bytes.decode() for secret in vault)]

    def given_plan(self) -> Json | None:
        return given_plan(self.variables, self._templar.template)

    def approval(self) -> Approval | None:
        return Session.current().approval("", self.variables, self._templar.template)

    def count(self, result: Json) -> None:
        """Add a module's changes, steps, diff and warnings to the task's own."""
        self.changes += bool(result.get("changed"))
        self._total["changed"] = bool(self.changes)
        for key in ("plan", "diff", "warnings", "deprecations"):
            if key in result:
                more = result[key] if isinstance(result[key], list) else [result[key]]
                self._total[key] = [*self._total.get(key, ()), *more]

    @property
    def steps(self) -> list[Json]:
        """List the steps that its modules have taken so far, or in check mode would take."""
        return list(self._total.get("plan", ()))

    def say(self, text: str) -> None:
        """Print a line at once. Standard output waits for the task's end when it is a pipe."""
        if not self._task.no_log:
            Display().display(printable(f"[{self.host}] {text}"), stderr=True)

    def warn(self, text: str) -> None:
        Display().warning(printable(f"[{self.host}] {text}"))

    def attention(self, text: str, command: str) -> None:
        """Have the summary name something, with a command that deals with it on this host."""
        if self.playbook:
            note("attention", item(self.host, text, command))
        else:
            self.warn(text)

    def _defaults_of(self, module: str) -> Json:
        """Return what the user's module_defaults say for the module's action group."""
        groups = [f"group/gpufleet.core.{name}" for name, members in ACTION_GROUPS.items() if module in members]
        declared = {key: each for level in self._task.module_defaults or () for key, each in level.items()}
        return {key: each for group in groups for key, each in self._templar.template(declared.get(group, {})).items()}

    def _action(self, module: str, options: Json, probe: bool, connection: Any) -> Any:
        task = copy.copy(self._task)
        task.action, task.args = f"gpufleet.core.{module}", without_unset(options)
        task.check_mode = self.check_mode or probe
        if connection is not self._connection:
            task.delegate_to = None
        name = task.action if action_loader.has_plugin(task.action) else "gpufleet.core._run"
        action = self._load_action(name, task, connection)
        action.is_probe = probe
        return action

    def _in_series(self, series: str, options: Json, actions: list[Any], variables: Json) -> list[Any]:
        """Run the actions' modules in one execution, and return the actions that it got to."""
        try:
            options = options | {CALLS_ARGUMENT: [action.call(variables) for action in actions]}
        except FleetError as error:
            raise Failed({}, str(error)) from None
        result = self._result_of(self._action(series, options, True, actions[0]._connection), variables)
        self.count(result)
        for action, answer in zip(actions, result["answers"]):
            action.answer = dict(answer)
        return actions[: len(result["answers"])]

    def _result_of(self, action: Any, variables: Json) -> Json:
        try:
            result = dict(action.run(task_vars=variables))
        finally:
            action.cleanup()
        if action._connection is self._connection and "ansible_facts" in result:
            self._total["ansible_facts"] = result["ansible_facts"]
        if not action.is_probe:
            self.count(result)
        if result.get("failed"):
            raise Failed(result)
        return result

    def _load_action(self, name: str, task: Any, connection: Any) -> Any:
        shared = {"loader": self._loader, "templar": self._templar, "shared_loader_obj": self._shared_loader_obj}
        context = connection._play_context
        return action_loader.get(name, task=task, connection=connection, play_context=context, **shared)

    def _fail(self, error: Exception) -> Json:
        details = error.result if isinstance(error, Failed) else {}
        if isinstance(error, NotAllowed):
            details = {"refused": error.refused, "needs": error.needs}
        if not self.playbook:
            return {**details, **self._total, "failed": True, "msg": str(error)}
        cause = {"needs": details.get("needs", []), "is_hardware": bool(faults_in(details.get("health", ())))}
        note("failure", {"host": self.host, "message": printable(error), **cause})
        # All of this is printed, so it keeps only what helps to find the cause.
        shown = ("refused", "module_stderr", "module_stdout", "exception" if "module_stderr" in details else "")
        result = {key: details[key] for key in shown if details.get(key)} | self._total
        result = {key: each for key, each in result.items() if each != [] and key != "diff"}
        if hasattr(AnsibleActionFail, "omit_exception_key"):
            raise _PrintedOnce(str(error), result=result) from None
        return {**result, "failed": True, "msg": str(error)}
