"""The role gpu_repair on hosts and VMs: examine them all, and then take each faulty one up the ladder."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json, dig, format_time
from ...module_utils._gpu.findings import DCGM, FAILED, LOAD, PASSED, REBOOT, REPLACE, faults_in, grouped
from ...module_utils._gpu.health import Rules
from ...module_utils._gpu.load.yardsticks import fleet_medians, fleet_outliers
from ...module_utils._gpu.repair import reason_for, require_few, suspects
from ...module_utils._host.repair.plan import RETEST
from .._inventory.providers import HOSTS, VMS
from .._output.commands import playbook
from .._plan.notes import note, notes, shared
from .._repair.report import save_report
from .._settings.reading import named_options
from .._task.reboot import reboot
from .._task.task import Task
from .._vm.rules import Found
from .gpu_vm import lacks_vm, own_rental
from .host_state import inspect_host
from .hosts import HEALTH_RULES, load_test, pin_host
from .new_vms import VmJournal, judged_gpus, rent_successor, validate_or_rent_again
from .rolling_rules import obstacles


def examine_host(task: Task) -> Json:
    """Test a host, and note the outcome for the step that sees all the hosts."""
    if _is_vm(task):
        rental = own_rental(task)
        found = rental.locate(rental.listing())
        faulty_id = VmJournal(rental.declaration).replacement.read().get("faulty_id")
        if faulty_id not in (None, dig(found.vm, "id")) and rental.declaration.options["state"] == "present":
            _note(task, {"host": task.host, "faults": [], "speeds": [], "is_out": True, "faulty_id": faulty_id})
            return {}
        if not found.login:
            note(f"vm {task.host}", {"has_login": False})
            return {"skipped": True}
    _note(task, _examine(task))
    return {}


def repair_host(task: Task) -> Json:
    # One answer for all, since the hosts that are repaired first note new results.
    fleet = shared(f"repairs {task.play_id}", lambda: _with_outliers(_examined(task)))
    if not (own := fleet.get(task.host)):
        return {"skipped": True}
    if not (own["faults"] or own["is_out"]):
        _note_sound(task, own)
        return {}
    if own["faults"] and not own["is_out"] and not own["claimed_by"]:
        out = [host for host, each in fleet.items() if each["faults"] or each["is_out"]]
        # One that could not be examined serves nobody either.
        out += [host for host in task.hosts_in(HOSTS, VMS) if host not in fleet and not lacks_vm(host)]
        require_few(out, len(task.variables["groups"].get(HOSTS) or fleet), task.value("gpu_repair_max_out"))
    rental = own_rental(task) if _is_vm(task) else None
    found = rental.locate(rental.listing(), before_change=True) if rental else Found()
    if "faulty_id" in own:
        return _replace(task, found, own["faulty_id"])
    node = _node_of(task)
    if claim := own["claimed_by"] or (node and _set_node(task, node, "cordoned", probe=True)["claimed_by"]):
        task.attention(f"Left alone, since it has {claim}. When that is lifted:", playbook("repair"))
        return {}
    while own["faults"]:
        rung = _climb(task, node, own)
        if rung == REPLACE:
            return _give_up(task, found, own)
        if task.check_mode:
            then = " and replace the VM if all else fails" * bool(rental and _for_vm(task, "allow_replace"))
            task.say(f"would run the load test, return the host to service if it passes{then} [deferred]")
            return {}
        own = _with_outliers(_examined(task) | {task.host: _examine(task)})[task.host]
    _return_to_service(task, node, own)
    return {}


def _examine(task: Task) -> Json:
    """Read the host, and load it if it looks sound. Where that cannot be done, the last result still holds."""
    state = _stage(task, "read", probe=True)
    options = {"expect": named_options(task.value, "validate_host", "gpu_count"), "find_sources": False}
    options |= named_options(task.value, "validate_host", *HEALTH_RULES)
    host = task.on_host("nvidia_gpu_info", options)
    level = DCGM if task.value("validate_host_level") == DCGM else LOAD
    loaded = {} if host["problems"] else load_test(task, host, level, state["speeds"])
    last_rung = format_time(datetime.fromtimestamp(_last_rung_at(state["tried"]), timezone.utc))
    stored = host["last_load_test"] if dig(host, "last_load_test", "at", default="") > last_rung else None
    known = loaded if loaded.get("status") in (PASSED, FAILED) else stored or {}
    missing = [] if Rules.from_options(options).ignores("count") else state["missing"]
    return {
        "host": task.host,
        **{key: state[key] for key in ("is_out", "tried", "claimed_by")},
        "faults": faults_in([*missing, *host["health"], *known.get("health", ())]),
        "problems": host["problems"] + loaded.get("problems", []),
        "has_passed": (known if task.check_mode else loaded).get("status") == PASSED,
        "why_untested": loaded.get("reason"),
        "gpus": judged_gpus(host | {"load_test": known}),
        "speeds": known.get("gpus", []),
        "shown": [gpu | {"driver_version": host["driver_version"]} for gpu in host["gpus"] or ()],
    }


def _last_rung_at(tried: list[Json]) -> float:
    return float(max((each["at"] for each in tried), default=0))


def _with_outliers(fleet: dict[str, Json]) -> dict[str, Json]:
    sound = {host: each["speeds"] for host, each in fleet.items() if not each["faults"]}
    medians = fleet_medians(sound)
    for host, slow in fleet_outliers(sound).items():
        uuids = {gpu["uuid"] for gpu, _finding in slow}
        gpus = [gpu | {"verdict": FAILED} if gpu["uuid"] in uuids else gpu for gpu in fleet[host]["gpus"]]
        fleet[host] |= {"faults": grouped([(f"GPU {gpu['index']}", each) for gpu, each in slow]), "gpus": gpus}
        fleet[host]["fleet_speeds"] = medians
    return fleet


def _climb(task: Task, node: str | None, own: Json) -> str:
    """Close the host to new work, and take one rung. Returns it, and leaves a replacement to the caller."""
    faults = {"faults": own["faults"], "uuids": suspects(own["gpus"]), "found_after": _last_rung_at(own["tried"])}
    if _stage(task, "out", **faults, speeds=own.get("fleet_speeds"))["rung"] == RETEST:
        return RETEST
    if node:
        _set_node(task, node, "cordoned", reason_for(own["faults"]))
    # A job is evicted only for a rung that is allowed.
    planned = _stage(task, "climb", probe=True, **faults)
    if planned["rung"] == RETEST:
        return RETEST
    if planned["rung"] == REPLACE:
        is_allowed = _is_vm(task) and _may_replace(task)
    else:
        is_allowed = all(set(step.get("needs", ())) <= {"when_busy"} for step in planned["plan"])
    if node and (is_allowed or task.check_mode):
        _set_node(task, node, "drained", reason_for(own["faults"]))
    climbed = _stage(task, "climb", **faults)
    if climbed["rung"] == REBOOT and not task.check_mode:
        seconds = int(task.value("gpu_repair_wait_timeout"))
        if failure := reboot(task, task.variables, seconds, "Rebooting to repair a GPU"):
            raise FleetError(failure)
    return str(climbed["rung"])


def _give_up(task: Task, found: Found, own: Json) -> Json:
    if not found.vm:
        save_report(task, task.host, {"host": task.host}, own["faults"], own["gpus"], own["tried"])
        cause = f"The host stays out of service, since only new hardware can cure it: {reason_for(own['faults'])}."
        if not task.check_mode:
            raise FleetError(f"{cause} Send its report to whoever looks after the machine, and run again afterwards.")
        task.attention(f"{cause} Afterwards:", playbook("repair"))
        return {}
    if not task.check_mode:
        journal = VmJournal(own_rental(task).declaration)
        journal.condemn(task, found, own["faults"], own["gpus"], own["tried"])
        journal.replacement.replace({"faulty_id": found.vm["id"]})
    return _replace(task, found, found.vm["id"])


def _replace(task: Task, found: Found, faulty_id: str) -> Json:
    rental = own_rental(task)
    options = rental.declaration.options | {"allow_replace": _for_vm(task, "allow_replace")}
    vm = replace(rental.declaration, options=options, when_busy=_for_vm(task, "when_busy"))
    if not (found.count or _may_replace(task)):
        task.attention("Its faulty VM has gone, and it has no other. To rent one:", playbook("site"))
        return {}
    if task.check_mode:
        rent_successor(task, vm, found, faulty_id)
        task.say("would pin the new VM, and run the load test on it [deferred]")
        return {}
    record = VmJournal(vm).replacement
    try:
        rent_successor(task, vm, found, faulty_id)
    except FleetError:
        # A replacement that never began must not make a later repair rent a VM that was removed on purpose.
        if [each["id"] for each in rental.listing()["vms"]] == [faulty_id]:
            record.replace({})
        raise
    try:
        tested = validate_or_rent_again(task, pin_host(task).values())["load_test"]
    finally:
        record.replace({})
    if dig(tested, "status") != PASSED:
        task.attention(
            "The new VM has not had a load test. To give it one:",
            playbook("validate", "-e", "validate_host_level=load"),
        )
    return {}


def _may_replace(task: Task) -> bool:
    return bool(_for_vm(task, "allow_replace") or task.approval())


def _for_vm(task: Task, name: str) -> Any:
    """Read a consent for a VM's replacement. What the user has set for VMs comes before what is set for repairs."""
    return task.value(f"gpu_vm_{name}" if f"gpu_vm_{name}" in task.variables_of(task.host) else f"gpu_repair_{name}")


def _return_to_service(task: Task, node: str | None, own: Json) -> None:
    # One that is no longer out has passed another run's test.
    if own["is_out"] and (not own["has_passed"] or own["problems"]):
        if task.check_mode:
            task.say("would run the load test, and return the host to service if it passes [deferred]")
            return
        cause = " ".join(own["problems"]) or f"The load test did not run: {own['why_untested']}."
        raise FleetError(f"The host stays out of service until it passes the load test. {cause}")
    if node:
        _set_node(task, node, "uncordoned")
    _stage(task, "back")
    _note_sound(task, own)


def _note_sound(task: Task, own: Json) -> None:
    if own["problems"]:
        raise FleetError(f"This is no fault that a reset or a reboot cures. {' '.join(own['problems'])}")
    note("gpus", *(gpu | {"host": task.host} for gpu in own["shown"]))
    note("speeds", *(gpu | {"host": task.host} for gpu in own["speeds"]))


def _node_of(task: Task) -> str | None:
    node, _unfinished_change = inspect_host(task)
    if lack := obstacles([], node, bool(task.value("rolling_connection"))):
        raise FleetError(f"The host has a faulty GPU, and is untouched. {lack[0]}")
    return node


def _stage(task: Task, stage: str, probe: bool = False, **faults: object) -> Json:
    options = named_options(task.value, "gpu_repair", "allow_reboot", "slurm_node", "when_busy", "wait_timeout")
    return task.on_host("_host_repair", options | faults | {"stage": stage}, probe)


def _set_node(task: Task, node: str, state: str, reason: str = "", probe: bool = False) -> Json:
    options = named_options(task.value, "gpu_repair", "when_busy", "wait_timeout")
    options |= {"names": [node], "state": state, "reason": reason}
    return task.on_controller("_node_repair", task.value("rolling_connection") | options, probe)


def _is_vm(task: Task) -> bool:
    return VMS in task.value("group_names")


def _note(task: Task, examined: Json) -> None:
    note(f"examined {task.play_id}", examined)


def _examined(task: Task) -> dict[str, Json]:
    return {each["host"]: each for each in notes(f"examined {task.play_id}")}
