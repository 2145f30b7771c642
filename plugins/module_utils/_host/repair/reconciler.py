"""Carries out one stage of a host's repair."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import asdict, replace
from typing import IO

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..._gpu.findings import RESET
from ..._gpu.repair import finished
from ..system import gpus, host, services, slurm
from ..system.hardware import read_hardware
from ..system.work import find_work
from .plan import (
    CLIMB,
    RECORD_PATH,
    STAGES,
    RepairRecord,
    RepairWorld,
    Reset,
    Restart,
    SetSlurm,
    attempt,
    plan_repair,
    rung_for,
)

REPAIR_OPTIONS: Json = {
    "stage": {"type": "str", "choices": list(STAGES), "required": True},
    "faults": {"type": "list", "elements": "dict", "default": []},
    "found_after": {"type": "float", "default": 0},
    "uuids": {"type": "list", "elements": "str", "default": []},
    "speeds": {"type": "dict", "default": {}},
    "slurm_node": {"type": "str"},
    "allow_reboot": {"type": "bool", "default": False},
}
# These hold every GPU open, and nvidia-smi resets none that is.
HOLDERS = ("nvidia-dcgm-exporter", "nvidia-dcgm", "nvidia-persistenced")
RESET_SECONDS = 300
LOCK_FILE = "/run/gpufleet-repair.lock"


class HostRepair(Reconciler[RepairWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        if os.geteuid() != 0:
            raise FleetError("A repair needs root, in check mode too. Check that the login can become root.")
        self._options, self._deadline = options, deadline
        self._has_climbed = False
        self._lock: IO[bytes] | None = None

    def observe(self) -> RepairWorld:
        record = RepairRecord.parse(host.read_text(RECORD_PATH))
        # Just after a reboot, slurmd may not run yet.
        node = slurm.read_node(self._options["slurm_node"] or record.slurm_node)
        work = find_work(self._deadline) if self._options["stage"] == CLIMB else ()
        if node and node.has_jobs and not work:
            work = (f"the jobs that Slurm has on {node.name}",)
        on_the_bus = len(read_hardware().gpus)
        self._world = RepairWorld(record, node, work, host.boot_id(), time.time(), on_the_bus, self._has_climbed)
        return self._world

    def plan(self, world: RepairWorld) -> Plan:
        return plan_repair(self._options, world)

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, RepairRecord):
            _save(change)
        elif isinstance(change, SetSlurm) and change.reason:
            slurm.drain(change.node, change.reason)
        elif isinstance(change, SetSlurm):
            slurm.resume(change.node)
        elif isinstance(change, Restart):
            self._restart(self._world.record)
        elif isinstance(change, Reset):
            self._reset(change.uuids)

    def result(self, world: RepairWorld) -> Json:
        node = world.slurm
        return {
            "is_out": world.record.out_since is not None,
            "tried": [asdict(each) for each in finished(world.record.tried, world.boot)],
            "missing": world.record.missing_gpus(world.gpus),
            "speeds": world.record.speeds,
            "rung": RESET if world.has_climbed else rung_for(self._options, world),
            "claimed_by": f"Slurm's reason '{node.reason}'" if node and node.is_closed and not node.is_ours else None,
        }

    def lock(self) -> bool:
        while not (lock := host.try_lock(LOCK_FILE)):
            self._deadline.pause("another run to finish its step of this host's repair")
        self._lock = lock
        return True

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()

    def _reset(self, uuids: tuple[str, ...]) -> None:
        """Reset the GPUs. A reset that fails is a rung that did not help, and no error."""
        running = [unit for unit in HOLDERS if services.is_systemd_running() and services.read(unit).active]
        _save(record := replace(self._world.record, stopped=running))
        try:
            for unit in running:
                services.stop(unit, RESET_SECONDS)
            done = gpus.nvidia_smi("--gpu-reset", f"--id={','.join(uuids)}", seconds=RESET_SECONDS)
            error = "nvidia-smi is not installed" if done is None else done.last_words(2) if done.status else ""
        except TimedOut as timeout:
            error = str(timeout)
        self._has_climbed = True
        _save(record := replace(record, tried=(*record.tried, attempt(RESET, self._options, self._world, error))))
        self._restart(record)

    def _restart(self, record: RepairRecord) -> None:
        for unit in reversed(record.stopped):
            # On a dead GPU it cannot start, and the next rung's reboot starts it.
            with contextlib.suppress(FleetError):
                services.start(unit, RESET_SECONDS, reload_first=False)
        _save(replace(record, stopped=()))


def _save(record: RepairRecord) -> None:
    host.write_file(RECORD_PATH, record.text().encode())
