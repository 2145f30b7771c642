"""Gives a VM with a faulty GPU back, and rents another until one passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json, counted, dig
from ...module_utils._gpu.findings import FAILED, faults_in
from ...module_utils._gpu.repair import proven_bad, reason_for
from ...module_utils._journal.bad_gpus import BadGpus
from ...module_utils._journal.entry import JournalEntry, record_key
from ...module_utils._providers.journals import open_journal
from .._plan.notes import note
from .._repair.report import save_report
from .._task.task import Failed, Task
from .._vm.access import hand_over
from .._vm.rental import Rental
from .._vm.rules import Declaration, Found, declared
from .hosts import Reading, is_unused_vm, pin_host, validate_host

JOURNAL_SECONDS = 600


class VmJournal:
    """What the journal keeps of a VM's repairs."""

    def __init__(self, vm: Declaration) -> None:
        self._vm, self._options = vm, vm.connection | vm.owner

    @property
    def bad_gpus(self) -> BadGpus:
        deadline = Deadline(JOURNAL_SECONDS)
        return BadGpus(open_journal(self._options, deadline), self._vm.owner["fleet"], deadline)

    @property
    def replacement(self) -> JournalEntry:
        """Open the record that holds a faulty VM's id, from before its end until its successor has passed."""
        deadline = Deadline(JOURNAL_SECONDS)
        key = record_key(self._vm.owner["fleet"], "repair", self._vm.cloud.provider, self._vm.name)
        return JournalEntry(open_journal(self._options, deadline).store, key, deadline)

    def screen(self, gpus: Sequence[Json]) -> list[Json]:
        return list(self.bad_gpus.recall([gpu["uuid"] for gpu in gpus if gpu["uuid"]]).values())

    def condemn(
        self, task: Task, found: Found, faults: list[Json], gpus: list[Json], tried: Sequence[Json] = ()
    ) -> None:
        """Write the report for the provider, and remember the GPUs."""
        machine = {
            "provider": self._vm.provider_of(found.vm),
            "VM": dig(found.vm, "id"),
            "type": dig(found.vm, "hardware_profile"),
        }
        save_report(task, machine["VM"], machine, faults, gpus, tried)
        if new := [each for each in faults if each["check"] != "known_bad"]:
            self.bad_gpus.remember(proven_bad(gpus), f"{machine['provider']} VM {machine['VM']}", reason_for(new))


def validate_or_rent_again(
    task: Task, earlier: Iterable[Json | None] | None = None, reading: Reading | None = None
) -> Json:
    """Validate a host. If this run has rented it and a GPU is faulty, try other VMs, whose `login` is then returned."""
    if task.check_mode or not is_unused_vm(task):
        return validate_host(task, earlier, reading=reading)
    vm, login = declared(task.value), dict[str, object]()
    journal, most = VmJournal(vm), task.value("gpu_vm_most_rentals")
    rentals, shared_fault = 1, ""
    while True:
        try:
            return validate_host(task, earlier, journal.screen) | login
        except Failed as failure:
            faults = faults_in(failure.result.get("health", ()))
            if not faults or vm.options.get("on_failure") == "keep" or vm.options.get("protected"):
                raise
            gpus = judged_gpus(failure.result)
        task.say(f"giving the new VM back: {reason_for(faults)}")
        # It has no results yet. A process that hangs on its GPU is our own.
        unused = replace(
            vm, results=[], when_busy="evict" if {"hang", "lost"} & {f["check"] for f in faults} else "fail"
        )
        rental = Rental(task, unused)
        journal.condemn(task, found := rental.locate(rental.listing(), before_change=True), faults, gpus)
        # A fault of the whole machine that a second VM has too comes with the image or the driver.
        is_repeated = shared_fault == reason_for(faults)
        shared_fault = "" if proven_bad(gpus) or faults[-1]["check"] == "known_bad" else reason_for(faults)
        if rentals >= most or is_repeated:
            Rental(task, replace(unused, options=vm.options | {"state": "absent"})).converge(found)
            advice = "Check the image and the driver" if is_repeated else "Try another type or provider"
            raise FleetError(
                f"No VM is left: each of {counted(rentals, 'new VM')} had a faulty GPU, and was given back. The last: "
                f"{reason_for(faults)}. {advice}, or set gpu_vm_on_failure to keep to look at one."
            )
        allowed = replace(unused, options=vm.options | {"allow_replace": True})
        login, rentals = {"login": rent_successor(task, allowed, found, dig(found.vm, "id")).login}, rentals + 1
        earlier = pin_host(task).values()
        if not is_unused_vm(task):
            return validate_host(task, earlier, journal.screen) | login


def rent_successor(task: Task, vm: Declaration, found: Found, faulty_id: str) -> Found:
    """Replace a VM, and point the task at the new one."""
    rental = Rental(task, replace(vm, options=vm.options | {"faulty_id": faulty_id}))
    successor = rental.converge(found)
    if not (successor.login or task.check_mode):
        raise FleetError("The faulty VM has gone, and the host has no other that runs. Run site to rent one.")
    note(
        f"vm {task.host}",
        {"has_login": bool(successor.login), "is_new": True, "is_unused": dig(successor.vm, "id") in rental.created},
    )
    if successor.login and not task.check_mode:
        hand_over(task, successor.login, is_new=True)
    return successor


def judged_gpus(host: Json) -> list[Json]:
    """List a host's GPUs, each with its serial number and the worse of its two verdicts."""
    failed = {gpu["uuid"] for gpu in dig(host, "load_test", "gpus", default=()) if gpu["verdict"] == FAILED}
    serials = {each.get("uuid"): each.get("serial") for each in host["details"] or ()}
    return [
        {"index": index, "serial": serials.get(gpu["uuid"]), "driver": host["driver_version"]}
        | {"uuid": gpu["uuid"], "name": gpu["name"], "verdict": FAILED if gpu["uuid"] in failed else gpu["verdict"]}
        for index, gpu in enumerate(host["gpus"] or ())
    ]
