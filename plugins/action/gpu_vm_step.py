# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The decisions of the role gpu_vm and of the playbooks that act on VMs."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import FleetError, TimedOut
from ..module_utils._core.options import as_boolean, read
from ..module_utils._core.values import Json
from ..plugin_utils._checks.inventory import check_names, check_vm
from ..plugin_utils._output.text import printable
from ..plugin_utils._settings.variables import task_settings
from ..plugin_utils._vm import rules
from ..plugin_utils._vm.archive import FORMAT_VERSION, write_json
from .nvidia_host_verdict import _load as load_baseline

STEPS = ["declare", "declare_rebuild", "declare_removal", "locate", "judge", "login", "expired", "report"]
OPTIONS = {
    "step": {"type": "str", "required": True, "choices": STEPS},
    "name": {"type": "str"},
    "vms": {"type": "list", "elements": "dict", "default": []},
    "plan": {"type": "list", "elements": "dict", "default": []},
    "failure": {"type": "str"},
    "before_change": {"type": "bool", "default": False},
    "ended": {"type": "bool", "default": False},
}
# Where the role keeps the declaration, and registers the step `locate`.
DECLARED, LOCATED = "__gpu_vm", "__gpu_vm_found"
LOGIN_SECONDS = 300


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        self._value = task_settings(self._templar, self._variables)
        _result, options = self.validate_argument_spec(OPTIONS)
        try:
            return {"changed": False, **getattr(self, f"_{options['step']}")(options)}
        except FleetError as error:
            return {"changed": False, "failed": True, "msg": str(error)}

    def _declare(self, _options: Json) -> Json:
        return self._checked(rules.declared(self._value))

    def _declare_removal(self, options: Json) -> Json:
        return self._checked(rules.for_removal(rules.declared(self._value), options["name"]))

    def _declare_rebuild(self, _options: Json) -> Json:
        if read("gpufleet_require_approval", as_boolean, self._value("gpufleet_require_approval") or False):
            raise FleetError(
                "Nothing was created: gpufleet_require_approval is true, and a disposable VM is in no plan. "
                "To rent and end one even so, pass -e gpufleet_require_approval=false."
            )
        if not load_baseline(self._value("validate_host_baseline")) or not self._value("nvidia_driver_version"):
            raise FleetError("A rebuild needs a baseline and its pin. Pass a saved one: -e @baseline.json")
        lifetime = self._value("gpu_vm_rebuild_lifetime")
        return self._checked(rules.disposable(rules.declared(self._value), lifetime))

    def _checked(self, declaration: rules.Declaration) -> Json:
        if self._connection.transport == "local":
            raise FleetError("The connection is local, so the VM's tasks would run on this machine. Drop -c local.")
        for name in ("ansible_host", "ansible_ssh_host", "ansible_port", "ansible_ssh_port"):
            if name in self._task.get_variable_manager().extra_vars:
                raise FleetError(f"-e {name} would lead to another machine than the VM. Drop it.")
        check_names(self._variables)
        check_vm(declaration)
        # The variable ansible_check_mode knows of --check, but not of a play's or a role's check_mode keyword.
        return {**asdict(declaration), "check_mode": bool(self._task.check_mode)}

    def _locate(self, options: Json) -> Json:
        declared = self._variables[DECLARED]
        name = declared["options"]["name"]
        vm = rules.in_use(name, options["vms"], options["before_change"])
        namesakes = [each for each in options["vms"] if each["name"] == name]
        others = [each["id"] for each in namesakes if each["handed_over"] and each is not vm]
        found = {"vm": vm, "exists": bool(namesakes), "several": len(namesakes) > 1, "others": others}
        found["ended"] = options["ended"]
        if not vm or not rules.has_address(vm):
            return {**found, "login": None}
        # Only SSH's own client knows these options.
        current = self._connection.get_option("ssh_common_args") if self._connection.transport == "ssh" else ""
        known_hosts = self._value("gpu_vm_known_hosts")
        login = {
            "host": vm["host"],
            "port": vm["port"],
            "user": self._value("ansible_user") or vm["user"],
            "ssh_options": rules.ssh_options(declared["provider"], vm["id"], known_hosts, current),
        }
        return {**found, "login": login}

    def _judge(self, options: Json) -> Json:
        declared, found = self._variables[DECLARED], self._variables[LOCATED]
        # The module will refuse a plan that lacks consent, so nothing is copied or waited for.
        allowed = not any(step.get("needs") for step in options["plan"])
        leaves = bool(found["vm"]) and rules.takes_vm_away(options["plan"], found["vm"]["id"])
        if leaves and allowed and declared["results"] and not found["login"]:
            problem = (
                f"The VM {found['vm']['id']} is {found['vm']['status']}, so its results cannot be copied, and it "
                f"stays. Get it running. {rules.GIVE_UP}"
            )
            if not self._task.check_mode:
                raise FleetError(problem)
            Display().warning(printable(f"A real run would stop: {problem}"))
        when_busy = rules.module_when_busy(declared, found, options["plan"]) if leaves else "fail"
        return {
            "changes": bool(options["plan"] or not found["vm"]),
            "leaves": leaves,
            # Check mode looks at the VM even so, or its plan would ask for evidence that a real run collects.
            "ready_to_leave": leaves and (allowed or declared["check_mode"]),
            "successor_first": leaves and allowed and rules.successor_comes_first(declared, found),
            "when_busy": when_busy,
        }

    def _login(self, _options: Json) -> Json:
        """An SSH port answers before the provider has installed the key."""
        deadline = Deadline(min(LOGIN_SECONDS, int(self._variables[DECLARED]["options"]["wait_timeout"])))
        vm = self._variables[LOCATED]["vm"]
        # A shared connection to an earlier VM at this address may still be open.
        self._connection.reset()
        while True:
            try:
                outcome = self._low_level_execute_command("true", sudoable=False)
                if not outcome["rc"]:
                    return {}
                answer = outcome["stderr"] or outcome["stdout"]
            except AnsibleConnectionFailure as error:
                answer = str(error)
            Display().display(f"[{self._variables['inventory_hostname']}] waiting for a login", stderr=True)
            try:
                deadline.pause("a login", 5)
            except TimedOut:
                raise FleetError(
                    f"The VM {vm['id']} runs and bills, but allowed no login for {deadline.seconds:g} s: "
                    f"{printable(answer)[-300:].strip()} Check that SSH has the private half of gpu_vm_ssh_public_key."
                ) from None

    def _expired(self, options: Json) -> Json:
        declared = self._variables[DECLARED]["options"]
        names = rules.expired_names(declared, options["vms"], time.time())
        return {"names": names, "candidates": [*(each for each in names if each != declared["name"]), declared["name"]]}

    def _report(self, options: Json) -> Json:
        declared, host = self._variables[DECLARED], self._variables.get("validate_host_result", {})
        name = declared["options"]["name"]
        path = Path(self._value("gpu_vm_results_dir") or "results").expanduser() / name / "report.json"
        report = {
            "format_version": FORMAT_VERSION,
            "name": name,
            "provider": declared["provider"],
            "vm": self._variables[LOCATED].get("vm"),
            "passed": not options["failure"],
            "failure": options["failure"] or None,
            **{key: host.get(key) for key in ("fingerprint", "gpus", "health", "containers")},
        }
        try:
            write_json(path, report)
        except OSError as error:
            raise FleetError(f"Cannot write {path}: {error.strerror}. Correct gpu_vm_results_dir.") from None
        Display().display(printable(f"[{self._variables['inventory_hostname']}] saved {path}"))
        return {"changed": True, "path": str(path)}
