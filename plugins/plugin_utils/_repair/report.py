"""Writes the report of a faulty machine, in a form that can go to the provider's support."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

from ...module_utils._core.files import write_text
from ...module_utils._core.values import Json, format_time
from ...module_utils._gpu.repair import reason_for
from .._output.text import printable, table
from .._plan.notes import note
from .._task.task import Task

GPU_COLUMNS = ("index", "name", "uuid", "serial", "driver", "verdict")


def report_text(
    machine: Mapping[str, object], faults: Sequence[Json], gpus: Sequence[Json], tried: Sequence[Json], now: datetime
) -> str:
    columns = [key for key in GPU_COLUMNS if any(gpu.get(key) is not None for gpu in gpus)]
    lines = [f"GPU fault report, {format_time(now)}", ""]
    lines += [f"{key[0].upper()}{key[1:]}: {each}" for key, each in machine.items() if each]
    lines += ["", "What was found:"]
    for fault in faults:
        lines += [f"- {reason_for([fault])}.", *(f"    {each}" for each in fault["evidence"])]
    if tried:
        lines += ["", "What was tried:", *map(_attempt_line, tried)]
    if gpus:
        lines += [
            "",
            *table([key.upper() for key in columns], [[gpu.get(k) for k in columns] for gpu in gpus]).split("\n"),
        ]
    return "".join(f"{printable(line)}\n" for line in lines)


def save_report(
    task: Task, name: str, machine: Json, faults: Sequence[Json], gpus: Sequence[Json], tried: Sequence[Json] = ()
) -> None:
    """Save the report of one machine and one day. Not being able to must not keep a bad machine in service."""
    if task.check_mode:
        return
    now = datetime.now(timezone.utc)
    stem = re.sub(r"[^\w.-]", "_", "-".join(dict.fromkeys((now.strftime("%Y-%m-%d"), task.host, name))))
    path = Path(task.value("gpu_repair_report_dir")).expanduser() / f"{stem}.txt"
    try:
        write_text(path, report_text(machine, faults, gpus, tried, now))
    except OSError as error:
        task.warn(f"Cannot write {path}: {error.strerror}. Correct gpu_repair_report_dir.")
    else:
        note("done", {"host": task.host, "action": "save", "target": str(path)})


def _attempt_line(attempt: Json) -> str:
    when = format_time(datetime.fromtimestamp(attempt["at"], timezone.utc))
    return f"- {when}: {attempt['rung']}" + (f", which failed: {attempt['error']}" if attempt["error"] else "")
