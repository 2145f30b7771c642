"""The steps that bring one VM to its declared state, with its work and its results looked after."""

from __future__ import annotations

import math
from dataclasses import asdict, replace

from ansible.errors import AnsibleConnectionFailure

from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import FleetError, TimedOut
from ...module_utils._core.values import Json
from .._output.text import printable
from .._plan.notes import latest
from .._task.task import Task
from .results import empty_vm
from .rules import GIVE_UP, Change, Declaration, Found, has_address, in_use, judge_change, lacks_no_consent, ssh_options

LOGIN_SECONDS = 300


class Rental:
    """One declared VM. A change comes in two halves, so that all hosts can ask for their VMs before any waits."""

    def __init__(self, task: Task, declaration: Declaration) -> None:
        if task.transport == "local":
            raise FleetError("The connection is local, so the VM's tasks would run on this machine. Drop -c local.")
        addresses = {"ansible_host", "ansible_ssh_host", "ansible_port", "ansible_ssh_port"}
        for name in addresses.intersection(task.extra_variables):
            raise FleetError(f"-e {name} would lead to another machine than the VM. Drop it.")
        self._task, self.declaration = task, declaration
        # The ids of the VMs that this run's own requests have made, which nobody else can have used.
        self.created: list[str] = []

    def listing(self, whole_fleet: bool = False) -> Json:
        declaration = self.declaration
        names = {
            key: declaration.options.get(key) for key in ("name", "moved_from", "fleet_moved_from") if not whole_fleet
        }
        options = declaration.connection | declaration.owner | names
        return self._task.on_controller(f"{declaration.module}_info", options)

    def locate(self, listing: Json, before_change: bool = False) -> Found:
        """Pick this name's VM from a listing, and point the task's connection at it."""
        task, name = self._task, self.declaration.name
        namesakes = [each for each in listing["vms"] if each["name"] == name]
        vm, login = in_use(name, namesakes, before_change), None
        if vm and has_address(vm):
            provider, user = self.declaration.provider_of(vm), task.value("ansible_user") or vm["user"]
            options = ssh_options(provider, vm["id"], task.value("gpu_vm_known_hosts"), task.ssh_options)
            login = {"host": vm["host"], "port": vm["port"], "user": user, "ssh_options": options}
            task.point_at(login)
        others = [each["id"] for each in namesakes if each["handed_over"] and vm and each["id"] != vm["id"]]
        return Found(vm, login, len(namesakes), others, name in listing.get("ended_names", ()))

    def request(self, found: Found) -> Json:
        """Empty the VM if it is to go, and send the request. Returns what `finish` needs, as plain data."""
        task = self._task
        preview = self._call(probe=True) if found.vm else {"plan": []}
        change = judge_change(self.declaration, found, preview["plan"], task.check_mode)
        must_copy = change.takes_vm_away and self.declaration.results and lacks_no_consent(preview["plan"])
        if found.vm and must_copy and not found.login:
            problem = (
                f"The VM {found.vm['id']} is {found.vm['status']}, so its results cannot be copied, and it "
                f"stays. Get it running. {GIVE_UP}"
            )
            if not task.check_mode:
                raise FleetError(problem)
            task.warn(f"A real run would stop: {problem}")
        # Before a successor is bought too: a VM that is busy or cannot be emptied then costs no second one.
        guard = self._guard(found, change, "create" if change.successor_first else "all")
        if change.is_needed and not task.check_mode:
            self._call(wait=False, **guard)
        planned = preview if task.check_mode else {}
        return {
            "found": asdict(found),
            "change": asdict(change),
            "guard": guard,
            "preview": planned,
            "created": self.created,
        }

    def finish(self, requested: Json) -> tuple[Json, Found]:
        """Wait for the outcome of `request`. Returns the module's result, and the VM that the name now has."""
        task, found, change = self._task, Found(**requested["found"]), Change(**requested["change"])
        self.created = list(requested["created"])
        if task.check_mode and not change.is_needed:
            task.count(result := requested["preview"])
        else:
            result = self._call(**requested["guard"])
        if change.successor_first:
            # Work may have started, and results changed, while the successor booted.
            result = self._call(**self._guard(found, change, "terminate"))
        has_vm = result["vm"] and not (task.check_mode and change.takes_vm_away)
        vms = [result["vm"] | {"name": self.declaration.name}] if has_vm else []
        now = replace(self.locate({"vms": vms}), ended=result["ended"])
        earlier = found.login if found.vm and found.vm["handed_over"] else None
        if now.vm and now.login and now.login != earlier and not task.check_mode:
            self._await_login(now.vm["id"])
        return result, now

    def converge(self, found: Found) -> Found:
        return self.finish(self.request(found))[1]

    def terminate_unasked(self) -> None:
        """End a VM that only this run has used, even if it does not answer."""
        self._call(when_busy="evict")

    def _guard(self, found: Found, change: Change, phase: str) -> Json:
        """Return the options that let the module take the VM away, after a look at it if one is due."""
        evidence = None
        if change.empties and found.vm and found.login:
            self._task.point_at(found.login)
            evidence = empty_vm(self._task, self.declaration, found.vm["id"])
        return {"when_busy": change.when_busy, "evidence": evidence, "replace_phase": phase}

    def _call(self, probe: bool = False, **more: object) -> Json:
        options = self.declaration.connection | self.declaration.options | more
        # An offer that the fleet's ceiling was not checked against may have appeared since.
        if (cap := latest("caps").get(self._task.host)) is not None:
            options["max_hourly_cost"] = min(
                max(cap, 0.01), self.declaration.options.get("max_hourly_cost") or math.inf
            )
        result = self._task.on_controller(self.declaration.module, options, probe)
        self.created += [each["id"] for each in result.get("candidates", ()) if each["outcome"] == "created"]
        return result

    def _await_login(self, vm_id: str) -> None:
        """Wait until SSH lets us in. Its port answers before the provider has installed the key."""
        task = self._task
        deadline = Deadline(min(LOGIN_SECONDS, self.declaration.options["wait_timeout"]))
        # A shared connection to an earlier VM at this address may still be open.
        task.reconnect()
        while True:
            try:
                outcome = task.shell("true", as_root=False)
                if not outcome["rc"]:
                    return
                answer = outcome["stderr"] or outcome["stdout"]
            except AnsibleConnectionFailure as error:
                answer = str(error)
            task.say("waiting for a login")
            try:
                deadline.pause("a login", 5)
            except TimedOut:
                raise FleetError(
                    f"The VM {vm_id} runs and bills, but allowed no login for {deadline.seconds:g} s: "
                    f"{printable(answer)[-300:].strip()} Check that SSH has the private half of gpu_vm_ssh_public_key."
                ) from None
