"""Saves a VM's results on the controller, and takes the evidence that it is idle."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.module_utils.common.text.formatters import bytes_to_human

from ...module_utils._core.approval import inert
from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import FleetError, NotAllowed, some
from ...module_utils._core.jobs import unnamed
from ...module_utils._core.values import Json
from .._output.text import printable
from .._plan.notes import note
from .._task.task import Failed, Task
from .archive import Archive, parcels
from .rules import GIVE_UP, Declaration

LOOK_AGAIN_SECONDS = 5


def empty_vm(task: Task, declaration: Declaration, vm_id: str) -> Json | None:
    """Wait for or refuse work, copy and verify the results, and return the evidence for the VM's module."""
    directory = Path(task.value("gpu_vm_results_dir") or ".").expanduser() / declaration.name
    saver = _Saver(task, declaration, Archive(directory / re.sub(r"[^A-Za-z0-9-]", "-", vm_id)), vm_id)
    stays = f"The VM {vm_id} stays, and goes on billing."
    try:
        saver.require_idle()
        if declaration.results:
            saver.copy()
        return saver.evidence()
    except AnsibleConnectionFailure as error:
        if declaration.when_busy == "evict" and not declaration.results:
            return None
        problem = f"It cannot be reached: {printable(error)[-300:].strip()} Mend that. {GIVE_UP}"
    except OSError as error:
        problem = (
            f"The controller cannot save to {saver.archive.directory}: {error.strerror}. Mend that, then run again."
        )
    except NotAllowed as error:
        raise NotAllowed(f"{stays} {printable(error)}", error.needs) from None
    except (FleetError, AnsibleError) as error:
        problem = printable(error)
    raise FleetError(f"{stays} {problem}")


@dataclass(frozen=True)
class _Saver:
    task: Task
    declaration: Declaration
    archive: Archive
    vm_id: str

    def require_idle(self) -> None:
        """Wait for running work, or refuse it. A job that still runs has not written its last result."""
        task, when_busy = self.task, self.declaration.when_busy
        deadline = Deadline(self.declaration.options["wait_timeout"])
        while when_busy != "evict" and (work := (seen := self._look("work"))["work"]):
            if when_busy == "fail" and (task.check_mode or self._may_interrupt(seen)):
                return
            if when_busy == "fail":
                advice = "Let it finish, or set gpu_vm_when_busy to 'wait', or to 'evict' to interrupt it."
                raise NotAllowed(f"Work may be running: {some(work)}. {advice}", ["when_busy"])
            task.say(f"{'would wait' if task.check_mode else 'waiting'} for {some(work)} to finish")
            if task.check_mode:
                return
            deadline.pause(f"{some(work)} to finish", LOOK_AGAIN_SECONDS)

    def copy(self) -> None:
        task, archive, listing = self.task, self.archive, self._look("hash")
        self._require_complete(listing)
        archive.require_lasting(os.environ)
        wanted = archive.lacking(listing["files"])
        task.count({"changed": bool(wanted)})
        if task.check_mode:
            size = sum(entry["size"] for entry in wanted.values())
            task.say(f"would copy {len(wanted)} files, {bytes_to_human(size)}, to {archive.directory}")
            return
        archive.begin()
        self._fetch(wanted)
        archive.seal(listing, wanted)
        task.say(f"saved and verified {len(listing['files'])} files in {archive.directory}")
        note("done", {"host": task.host, "action": "save", "target": f"the results in {archive.directory}"})

    def evidence(self) -> Json:
        # Before the look, so that the evidence never seems fresher than it is.
        started, listing = int(time.time()), self._look("list")
        if self.declaration.results and not self.task.check_mode:
            self.archive.require_current(listing)
        return {"id": self.vm_id, "checked_at": started, "work": listing["work"], "job_ids": listing["job_ids"]}

    def _require_complete(self, listing: Json) -> None:
        """Refuse to go on if a declared path or a link's target would not be saved, unless the user allows that."""
        lost = [f"{link} -> {target}" for link, target in listing["unsaved"].items()]
        if self.task.value("gpu_vm_missing_results") == "fail" and listing["missing"]:
            raise FleetError(
                f"It has no {some(listing['missing'])}. Correct gpu_vm_results, or set gpu_vm_missing_results to skip."
            )
        if self.task.value("gpu_vm_missing_results") == "fail" and lost:
            raise FleetError(
                f"These links lead to data that is not saved: {some(lost)}. Add the targets to "
                "gpu_vm_results, or set gpu_vm_missing_results to skip to give them up."
            )
        if lost:
            self.task.warn(f"On the VM {self.vm_id}, the targets of these links are not saved: {', '.join(lost)}")
        if listing["missing"]:
            self.task.warn(f"The VM {self.vm_id} has no {some(listing['missing'])} to save.")

    def _may_interrupt(self, seen: Json) -> bool:
        approval = self.task.approval()
        named = (
            {each for step in approval.steps for each in step["job_ids"]} if approval and not approval.void else set()
        )
        return not unnamed(seen["work"], inert(seen["job_ids"]), named)

    def _fetch(self, files: Json) -> None:
        task, archive = self.task, self.archive
        # A login script may print lines of its own first.
        answer = task.shell("id -u", as_root=False)["stdout"].split()
        if not answer or not answer[-1].isdigit():
            raise FleetError("The login does not answer 'id -u'. Check its shell, then run again.")
        done, total = 0, sum(entry["size"] for entry in files.values())
        for pieces in parcels(files):
            task.say(f"copying results: {100 * done // (total or 1)}% of {bytes_to_human(total)}")
            parcel = self._look("pack", pieces=pieces, owner=int(answer[-1]))["parcel"]
            try:
                with tempfile.TemporaryDirectory(prefix=".parcel-", dir=archive.directory) as scratch:
                    local = Path(scratch, "parcel").absolute()
                    task.fetch(parcel, local)
                    archive.unpack(local, pieces)
            finally:
                task.shell(f"rm -f -- {shlex.quote(parcel)}", as_root=False)
            done += sum(piece["length"] for piece in pieces)

    def _look(self, step: str, **options: object) -> Json:
        try:
            return self.task.on_host(
                "_vm_results", {"step": step, "paths": self.declaration.results, **options}, probe=True
            )
        except Failed as error:
            raise FleetError(f"{error} {error.result.get('module_stderr', '')[-300:]}".strip()) from None
