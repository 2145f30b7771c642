"""The driver's systemd services. Nothing here reloads systemd unasked, since that can cut containers off their GPUs."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..._core import programs
from ..._core.errors import FleetError
from . import host

QUERY_SECONDS = 30
TARGET = "multi-user.target"


@dataclass(frozen=True)
class Service:
    enabled: bool = False
    active: bool = False
    masked: bool = False
    # The start command, as systemd has it loaded.
    command: str = ""
    stops_when_unneeded: bool = False
    # The content of our own drop-in.
    override: bytes | None = None


def is_systemd_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def read(unit: str) -> Service:
    properties = "--property=ActiveState,ExecStart,StopWhenUnneeded"
    shown = programs.run(["systemctl", "show", properties, unit], QUERY_SECONDS).output
    command = re.search(r"argv\[\]=(.*?) ;", shown)
    state = _file_state(unit)
    return Service(
        enabled=state == "enabled" or os.path.islink(_link(unit)),
        active="ActiveState=active" in shown,
        masked=state.startswith("masked"),
        command=command[1] if command else "",
        stops_when_unneeded="StopWhenUnneeded=yes" in shown,
        override=host.read_bytes(override_path(unit)),
    )


def override_path(unit: str) -> str:
    return f"/etc/systemd/system/{unit}.d/gpufleet.conf"


def enable(unit: str, seconds: float) -> None:
    # A static unit says nothing about when it should start.
    verb = ("add-wants", TARGET) if _file_state(unit) == "static" else ("enable",)
    _systemctl(unit, ["--no-reload", *verb, unit], seconds)


def disable(unit: str, seconds: float) -> None:
    if _file_state(unit) not in ("", "not-found"):
        _systemctl(unit, ["--no-reload", "disable", "--now", unit], seconds)
    host.write_file(_link(unit), None)
    host.write_file(override_path(unit), None)


def start(unit: str, seconds: float, reload_first: bool) -> None:
    if reload_first:
        _systemctl(unit, ["daemon-reload"], seconds)
    _systemctl(unit, ["restart" if reload_first else "start", unit], seconds)


def stop(unit: str, seconds: float) -> None:
    _systemctl(unit, ["stop", unit], seconds)


def _link(unit: str) -> str:
    return f"/etc/systemd/system/{TARGET}.wants/{unit}"


def _file_state(unit: str) -> str:
    return programs.run(["systemctl", "is-enabled", unit], QUERY_SECONDS).output.strip()


def _systemctl(unit: str, arguments: list[str], seconds: float) -> None:
    outcome = programs.run(["systemctl", *arguments], seconds)
    if outcome.status:
        raise FleetError(
            f"'systemctl {' '.join(arguments)}' failed: {outcome.last_words()} "
            f"Read 'journalctl -u {unit}', put that right, then run again."
        )
