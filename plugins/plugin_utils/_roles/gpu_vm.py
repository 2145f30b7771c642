"""The role gpu_vm, and the playbooks that end VMs or rebuild one."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._core.errors import FleetError
from ...module_utils._core.files import write_json
from ...module_utils._core.options import as_boolean, read
from ...module_utils._core.values import Json, dig
from .._checks.inventory import check_names
from .._inventory.survey import guard_purchases, read_bill
from .._output.commands import playbook
from .._output.text import printable
from .._plan.ceiling import ceiling_of, require_within
from .._plan.notes import latest, note
from .._settings.reading import Settings, with_overrides
from .._task.task import Failed, Task
from .._validation.verdict import load_baseline
from .._vm.access import hand_over
from .._vm.archive import RESULTS_FORMAT
from .._vm.rental import Rental
from .._vm.rules import Declaration, Found, declared, disposable, expired_names, for_removal
from .hosts import pin_driver, pin_toolkit, validate_host


def request_vm(task: Task) -> Json:
    """Find the host's VM, and send the request for any change."""
    rental = own_rental(task)
    found = rental.locate(rental.listing(), before_change=True)
    options = rental.declaration.options
    if task.playbook != "teardown" and (not found.count or "moved_from" in options or "fleet_moved_from" in options):
        guard_purchases(task)
    note(f"requested {task.host}", rental.request(found))
    return {}


def await_vm(task: Task) -> Json:
    """Wait for the outcome of `request_vm`, and return the module's result with the VM's login."""
    rental = own_rental(task)
    result, found = rental.finish(requested := latest(f"requested {task.host}"))
    is_new = bool(found.vm) and dig(found.vm, "id") != dig(requested, "found", "vm", "id")
    if found.login:
        hand_over(task, found.login, is_new and not task.check_mode)
    return result | _settle(task, rental, found, is_planned=task.check_mode and result["changed"], is_new=is_new)


def find_vm(task: Task) -> Json:
    """Find the host's VM, and change nothing."""
    rental = own_rental(task)
    found = rental.locate(rental.listing())
    is_due = rental.declaration.options["state"] == "present" and not (found.login or found.ended or task.check_mode)
    if is_due and task.playbook in ("validate", "validate_hosts"):
        raise FleetError("The host has no running VM, so it was not validated. Run site.yml to create it.")
    return _settle(task, rental, found, is_planned=False)


def lacks_vm(host: str) -> bool:
    """Say whether this run has found that a host is a VM with nothing to log in to."""
    return latest(f"vm {host}").get("has_login") is False


def reap_vms(task: Task) -> Json:
    """Save the results of the host's VMs whose lifetime is over, and terminate them."""
    model = own_rental(task)
    expired = expired_names(model.declaration.options, model.listing(whole_fleet=True)["vms"], time.time())
    # The host's own VM is always looked up by its name, which also finds one that has a former name.
    for name in dict.fromkeys((*(each for each in expired if each != model.declaration.name), model.declaration.name)):
        rental = Rental(task, for_removal(model.declaration, name))
        listing = rental.listing()
        # Other VMs' copies may have taken hours, in which this one was replaced or given more time.
        if name in expired_names(rental.declaration.options, listing["vms"], time.time()):
            rental.converge(rental.locate(listing, before_change=True))
    return {}


def verify_rebuild(task: Task) -> Json:
    """Create a disposable VM like the host's, pin it, compare it with the baseline, and terminate it."""
    value = task.value
    if read("gpufleet_require_approval", as_boolean, value("gpufleet_require_approval") or False):
        raise FleetError(
            "Nothing was created: gpufleet_require_approval is true, and a disposable VM is in no plan. "
            "To rent and end one even so, pass -e gpufleet_require_approval=false."
        )
    if not load_baseline(value("validate_host_baseline")) or not value("nvidia_driver_version"):
        raise FleetError("A rebuild needs a baseline and its pin. Pass a saved one: -e @baseline.json")
    rental = Rental(task, disposable(declared(value), value("gpu_vm_rebuild_lifetime")))
    name, found = rental.declaration.name, rental.locate(rental.listing())
    if found.count:
        raise FleetError(f"A VM named {name} exists already, and was not touched. Run again for another name.")
    if (ceiling := ceiling_of(value)) is not None:
        require_within(
            ceiling, read_bill(task, task.variables["groups"]["all"]), rental.declaration.options["max_hourly_cost"]
        )
    if task.check_mode:
        rental.converge(found)
        task.say("would pin the VM, compare it with the baseline, save the report and terminate it [deferred]")
        return {}
    host, failure = dict[str, Any](), ""
    try:
        try:
            found = rental.converge(found)
            host = _pin_and_validate(task, found)
            _require_container_test(task.value, host)
        except (FleetError, AnsibleError) as error:
            host, failure = host or (error.result if isinstance(error, Failed) else {}), printable(error)
        _save_report(task, rental.declaration, found, host, failure)
    finally:
        Rental(task, for_removal(rental.declaration, name)).terminate_unasked()
    if failure:
        raise FleetError(f"The rebuild failed, and no VM of it is left. {failure}")
    return {}


def own_rental(task: Task) -> Rental:
    check_names(task.variables)
    return Rental(task, declared(task.value))


def _settle(task: Task, rental: Rental, found: Found, is_planned: bool, is_new: bool = False) -> Json:
    """Note whether the host can be logged in to, and say why not if it should be."""
    is_unused = dig(found.vm, "id") in rental.created
    note(f"vm {task.host}", {"has_login": bool(found.login), "is_new": is_new, "is_unused": is_unused})
    if task.playbook and not (found.login or is_planned) and rental.declaration.options["state"] == "present":
        if found.ended:
            task.attention(
                "The rental has ended, as declared. To rent a VM again:",
                playbook("site", "-e", "gpufleet_allow_replace=true"),
            )
        else:
            task.attention("The host has no running VM, and was left out. To create it:", playbook("site"))
    return {"login": found.login or {}}


def _pin_and_validate(task: Task, found: Found) -> Json:
    if not found.login:
        raise FleetError("The VM has no address, so it was never validated.")
    task.value = with_overrides(task.value, {"nvidia_driver_allow_reboot": True, "validate_host_save_baseline": None})
    driver = pin_driver(task)
    if task.value("nvidia_toolkit_version") is not None:
        pin_toolkit(task, driver)
    return validate_host(task)


def _require_container_test(value: Settings, host: Json) -> None:
    if value("validate_host_container_test") and all(each["outcome"] != "passed" for each in host["containers"]):
        raise FleetError(
            "The test container did not run, as none of Docker, podman and containerd on the VM is set up for GPUs. "
            "Use an image that has one, and set nvidia_toolkit_version and nvidia_toolkit_engines. "
            "To verify without a container, set validate_host_container_test to false."
        )


def _save_report(task: Task, declaration: Declaration, found: Found, host: Json, failure: str) -> None:
    path = Path(task.value("gpu_vm_results_dir") or "results").expanduser() / declaration.name / "report.json"
    report = {
        "format_version": RESULTS_FORMAT,
        "name": declaration.name,
        "provider": declaration.provider_of(found.vm),
        "vm": found.vm,
        "passed": not failure,
        "failure": failure or None,
        **{key: host.get(key) for key in ("fingerprint", "gpus", "health", "containers")},
    }
    try:
        write_json(path, report)
    except OSError as error:
        raise FleetError(f"Cannot write {path}: {error.strerror}. Correct gpu_vm_results_dir.") from None
    task.say(f"saved {path}")
    note("done", {"host": task.host, "action": "save", "target": str(path)})
