# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What the tasks of one run share about its plan, and which part of an approved plan each task gets."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ansible import constants as C

from ...module_utils._core.approval import Approval, inert
from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json
from .._output.text import printable
from .._vm.archive import write_json
from . import document as _plan

# A run plans, rehearses an approved plan for the run that started it, or applies one that has passed its rehearsal.
PLANNING, REHEARSING, APPLYING = "planning", "rehearsing", "applying"
HOST_SETUP, NODE_SETUP = ("nvidia_driver", "nvidia_toolkit"), ("gpu_stack", "gpu_taint")
TEST_MODULE = "k8s_gpu_test"


@dataclass(frozen=True)
class Session:
    """Kept in Ansible's own temporary directory, which the run's workers share. Facts would lose a failed task's."""

    mode: str = ""
    approved: Json | None = None

    @classmethod
    def current(cls) -> Session:
        path = _shared("session.json")
        return cls(**json.loads(path.read_text())) if path.exists() else cls()

    def start(self) -> None:
        _shared("notes.jsonl").unlink(missing_ok=True)
        _shared("session.json").unlink(missing_ok=True)
        if self.mode:
            write_json(_shared("session.json"), vars(self))

    @property
    def collects(self) -> bool:
        return self.mode in (PLANNING, REHEARSING)

    def note(self, entries: Iterable[Json]) -> None:
        with _shared("notes.jsonl").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.writelines(f"{json.dumps(entry)}\n" for entry in entries)

    def notes(self) -> list[Json]:
        path = _shared("notes.jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def approval(self, module: str, variables: Json, render: Callable[[Any], Any]) -> Approval | None:
        """None if this task is held to no plan."""
        # A test buys nothing that lasts. The rehearsal has judged it, and a later validation needs no approval.
        if module == TEST_MODULE and self.mode != REHEARSING:
            return None
        unopened = not self.mode and not variables.get("ansible_check_mode")
        plan = given_plan(variables, render) if unopened else self.approved
        if plan is None:
            return None
        host = inert(str(variables["inventory_hostname"]))
        steps = tuple(step for step in plan["steps"] if step["host"] == host)
        if unopened:
            # Only fleet_plan records that a plan has been spent.
            no_purchases = "only the playbook site buys on a plan's approval"
            return Approval(steps, void=_plan.expiry(plan, datetime.now(timezone.utc)), no_purchases=no_purchases)
        new_host = module in HOST_SETUP and bool(_plan.vm_hosts(steps, "create", "start"))
        new_nodes = module in NODE_SETUP and bool(_plan.buyers(steps))
        rehearsal, admitted = self.mode == REHEARSING, self.mode == APPLYING
        return Approval(steps, rehearsal=rehearsal, admitted=admitted, first_setup=new_host or new_nodes)


def given_plan(variables: Json, render: Callable[[Any], Any]) -> Json | None:
    """The approved plan. `render` gets only the path: nothing in a plan is ever templated."""
    handed_on, path = variables.get("gpufleet_plan"), str(render(variables.get("gpufleet_approved_plan")) or "").strip()
    if handed_on and path:
        raise FleetError("Both gpufleet_plan and gpufleet_approved_plan are set. Pass the one that was approved.")
    if not path:
        return _plan.parse(handed_on, "gpufleet_plan") if handed_on else None
    try:
        return _plan.parse(Path(path).expanduser().read_bytes(), path)
    except OSError as error:
        raise FleetError(f"Cannot read the plan {path}: {error.strerror}. Correct gpufleet_approved_plan.") from None


def unreachable(error: Exception) -> Json:
    """A failure, which the plan can report. Ansible ends the run when all hosts of a play are unreachable."""
    return {"failed": True, "changed": False, "msg": f"The host cannot be reached: {printable(error).strip()}"}


def _shared(name: str) -> Path:
    return Path(C.DEFAULT_LOCAL_TMP, f"gpufleet-{name}")
