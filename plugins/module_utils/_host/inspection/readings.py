"""Reads from a host all that the judge of health needs."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut
from ..._core.values import Json
from ..._gpu import health, nvlink, xids
from ..._gpu.details import at, read_details
from ..._gpu.diagnosis import LOST_STATUSES, diagnose
from ..._gpu.models import links_of
from ..._gpu.results import parse_result
from ..repair.plan import RECORD_PATH, RepairRecord
from ..system import gpus, host
from ..system.engines import QUERY_SECONDS, read_daemon
from ..system.hardware import read_hardware

# With no persistence daemon, nvidia-smi first wakes every GPU.
ANSWER_SECONDS = 90
# For this long after a boot, a link that is down may still be training.
TRAINING_SECONDS = 600
RESULT_PATH = "/var/lib/gpufleet/load-test.json"


class GpuLost(FleetError):
    """nvidia-smi failed because of a GPU, and not because of how the host is set up."""


def read_gpus(deadline: Deadline) -> health.Readings:
    """Read nvidia-smi. Just after a boot, wait until the deadline for the fabric and the links to come up."""
    while True:
        report = _ask_nvidia_smi(deadline)
        details = read_details(report)
        readings = health.Readings(report, nvlink=_link_status(details), counts={"the PCI bus": _on_the_bus(details)})
        links = nvlink.read_active_links(readings.nvlink or "")
        is_down = any(
            each.fatal for _gpu, each in nvlink.judge_links([gpu.get("product_name") for gpu in details], links)
        )
        if not (health.is_fabric_starting(details) or (is_down and _uptime() < TRAINING_SECONDS)):
            return readings
        try:
            deadline.pause("the GPUs to join the NVLink fabric")
        except TimedOut:
            return readings


def with_kernel_log(readings: health.Readings) -> health.Readings:
    """Add the errors of the fuller log, since the kernel's buffer drops old lines and the journal may be off."""
    logs = []
    for command in (["dmesg"], ["journalctl", "--dmesg", "--quiet", "--output=short-monotonic"]):
        with contextlib.suppress(FleetError):
            outcome = programs.run(command, QUERY_SECONDS)
            if outcome.status == 0:
                logs.append(xids.read_events(outcome.output))
    events = max(logs, key=len, default=None)
    with contextlib.suppress(FleetError):
        if events and (moment := RepairRecord.parse(host.read_text(RECORD_PATH)).last_reset(host.boot_id())):
            events = xids.after_reset(events, _uptime() - (time.time() - moment))
    return replace(readings, events=events, uptime=_uptime())


def last_result() -> Json | None:
    """Read the result of the last load test that ran on this host."""
    return parse_result(host.read_text(RESULT_PATH))


def repair_status(rules: health.Rules) -> Json:
    """Say whether a repair keeps this host out of service, and whether it has lost a GPU since that began."""
    try:
        record = RepairRecord.parse(host.read_text(RECORD_PATH))
    except FleetError:
        return {"in_repair": None, "lost_gpus": []}
    is_out = record.out_since is not None
    lost = record.missing_gpus(len(read_hardware().gpus)) if is_out and not rules.ignores("count") else []
    return {"in_repair": is_out, "lost_gpus": lost}


def fabric_manager_problems() -> list[str]:
    """Check that Fabric Manager runs on a host with NVSwitches, since an A100 reports nothing about its fabric."""
    switches = any(Path("/proc/driver/nvidia-nvswitch/devices").glob("*"))
    if not switches or read_daemon("nvidia-fabricmanager").active:
        return []
    return ["The host has NVSwitches and Fabric Manager is not running. Read 'journalctl -u nvidia-fabricmanager'."]


def _ask_nvidia_smi(deadline: Deadline) -> str:
    deadline.doing("waiting for nvidia-smi")
    try:
        outcome = gpus.nvidia_smi("--query", "--xml-format", seconds=ANSWER_SECONDS)
    except TimedOut as error:
        raise GpuLost(f"{error} A GPU or its driver hangs. Look for Xid errors in 'dmesg', then reboot.") from None
    if outcome is None:
        raise FleetError("nvidia-smi is not installed. Install a driver: set nvidia_driver_version.")
    if outcome.status:
        unknown = f"It says: {outcome.last_words(3)}. Run it on the host, and read 'dmesg'."
        meaning = diagnose(outcome.output + outcome.errors, outcome.status) or unknown
        kind = GpuLost if outcome.status in LOST_STATUSES else FleetError
        raise kind(f"nvidia-smi failed with status {outcome.status}. {meaning}")
    return outcome.output


def _link_status(details: Sequence[Json]) -> str | None:
    if len(details) > 1 and any(links_of(gpu.get("product_name")) for gpu in details):
        with contextlib.suppress(TimedOut):
            outcome = gpus.nvidia_smi("nvlink", "--status", seconds=QUERY_SECONDS)
            return outcome.output if outcome else None
    return None


def _on_the_bus(details: Sequence[Json]) -> int:
    """Count the GPUs of the reported models. A host may also have a display card that this driver does not serve."""
    ids = (str(at(gpu, "pci", "pci_device_id")) for gpu in details)
    models = {int(each[:4], 16) for each in ids if re.fullmatch(r"[0-9A-Fa-f]{4}10DE", each)}
    return sum(not models or device in models for device in read_hardware().gpus)


def _uptime() -> float:
    # The kernel's log counts on this clock.
    return time.monotonic()
