# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Saves a VM's results, and then takes the evidence that it is idle."""

from __future__ import annotations

import os
import shlex
import tempfile
import time
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.module_utils.common.text.formatters import bytes_to_human
from ansible.utils.display import Display

from ..module_utils._core.approval import inert
from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import FleetError, some
from ..module_utils._core.jobs import unnamed
from ..module_utils._core.values import Json
from ..module_utils._host.results.options import FILE_OPTIONS
from ..plugin_utils._output.text import printable
from ..plugin_utils._vm.archive import Archive, parcels
from ..plugin_utils._vm.rules import GIVE_UP
from .run import ActionModule as RunAction

LOOK_AGAIN_SECONDS = 5


class ActionModule(RunAction):
    reports_unreachable = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        _result, options = self.validate_argument_spec(FILE_OPTIONS)
        if options["step"] not in ("copy", "verify"):
            return super().run(tmp, task_vars)
        self._variables = task_vars or {}
        try:
            if not options["id"] or (options["paths"] and not options["dest"]):
                raise FleetError("id is required, and so is dest if there are paths. Set them.")
            return {"changed": False, **(self._copy if options["step"] == "copy" else self._verify)(options)}
        except AnsibleConnectionFailure as error:
            if options["when_busy"] == "evict" and not options["paths"]:
                return {"changed": False, "evidence": None}
            problem = f"It cannot be reached: {printable(error)[-300:].strip()} Mend that. {GIVE_UP}"
        except OSError as error:
            problem = f"The controller cannot save to {options['dest']}: {error.strerror}. Mend that, then run again."
        except (FleetError, AnsibleError) as error:
            problem = printable(error)
        return {
            "changed": False,
            "failed": True,
            "msg": f"The VM {options['id']} stays, and goes on billing. {problem}",
        }

    def _copy(self, options: Json) -> Json:
        self._require_idle(options)
        if not options["paths"]:
            return {}
        listing = self._on_host(step="hash", paths=options["paths"])
        if listing["missing"] and options["missing"] == "fail":
            raise FleetError(
                f"It has no {some(listing['missing'])}. Correct gpu_vm_results, or set gpu_vm_missing_results to skip."
            )
        if lost := [f"{link} -> {target}" for link, target in listing["unsaved"].items()]:
            if options["missing"] == "fail":
                raise FleetError(
                    f"These links lead to data that would not be saved: {some(lost)}. Add the targets to "
                    "gpu_vm_results, or set gpu_vm_missing_results to skip to give them up."
                )
            Display().warning(f"On the VM {options['id']}, the targets of these links are not saved: {', '.join(lost)}")
        if listing["missing"]:
            Display().warning(printable(f"The VM {options['id']} has no {some(listing['missing'])} to save."))
        archive = Archive(Path(options["dest"]))
        archive.require_lasting(os.environ)
        wanted = archive.lacking(listing["files"])
        if self._task.check_mode:
            size = sum(entry["size"] for entry in wanted.values())
            self._say(f"would copy {len(wanted)} files, {bytes_to_human(size)}, to {archive.directory}")
        else:
            archive.begin()
            self._fetch(archive, wanted)
            archive.seal(listing, wanted)
            self._say(f"saved and verified {len(listing['files'])} files in {archive.directory}")
        return {"changed": bool(wanted), "copied": len(wanted), "dest": str(archive.directory)}

    def _verify(self, options: Json) -> Json:
        # Before the look, so that the evidence never seems fresher than it is.
        started = int(time.time())
        listing = self._on_host(step="list", paths=options["paths"])
        if options["paths"] and not self._task.check_mode:
            Archive(Path(options["dest"])).require_current(listing)
        return {"evidence": {"id": options["id"], "checked_at": started, "work": listing["work"]}}

    def _require_idle(self, options: Json) -> None:
        """A job that still runs has not written its last result."""
        deadline = Deadline(options["wait_timeout"])
        while options["when_busy"] != "evict" and (work := self._on_host(step="work", paths=options["paths"])["work"]):
            if options["when_busy"] == "fail" and self._may_interrupt(work):
                return
            if self._task.check_mode:
                if options["when_busy"] == "wait":
                    self._say(f"would wait for {some(work)} to finish")
                return
            if options["when_busy"] == "fail":
                raise FleetError(
                    f"Work may be running: {some(work)}. "
                    "Let it finish, or set gpu_vm_when_busy to 'wait', or to 'evict' to interrupt it."
                )
            self._say(f"waiting for {some(work)} to finish")
            deadline.pause(f"{some(work)} to finish", LOOK_AGAIN_SECONDS)

    def _may_interrupt(self, work: list[str]) -> bool:
        approval = self._approval(self._variables)
        named = {job for step in approval.steps for job in step["jobs"]} if approval and not approval.void else set()
        return not unnamed(inert(work), named)

    def _fetch(self, archive: Archive, files: Json) -> None:
        # A login script may print lines of its own first.
        answer = self._low_level_execute_command("id -u", sudoable=False)["stdout"].split()
        if not answer or not answer[-1].isdigit():
            raise FleetError("The login does not answer 'id -u'. Check its shell, then run again.")
        done, total = 0, sum(entry["size"] for entry in files.values())
        for pieces in parcels(files):
            self._say(f"copying results: {100 * done // (total or 1)}% of {bytes_to_human(total)}")
            parcel = self._on_host(step="pack", pieces=pieces, owner=int(answer[-1]))["parcel"]
            try:
                with tempfile.TemporaryDirectory(prefix=".parcel-", dir=archive.directory) as scratch:
                    local = Path(scratch, "parcel").absolute()
                    self._connection.fetch_file(parcel, str(local))
                    archive.unpack(local, pieces)
            finally:
                self._low_level_execute_command(f"rm -f -- {shlex.quote(parcel)}", sudoable=False)
            done += sum(piece["length"] for piece in pieces)

    def _on_host(self, **arguments: object) -> Json:
        declared, self._task.args = self._task.args, arguments
        try:
            result = super().run(None, self._variables)
        finally:
            self._task.args = declared
        if result.get("failed"):
            raise FleetError(f"{result.get('msg')} {result.get('module_stderr', '')[-300:]}".strip())
        return result

    def _say(self, text: str) -> None:
        if not self._task.no_log:
            Display().display(printable(f"[{self._variables.get('inventory_hostname')}] {text}"), stderr=True)
