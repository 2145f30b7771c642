"""Finds the work that a change to this host would interrupt."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut, some
from ..._core.jobs import job
from ..._gpu.report import parse_report
from . import gpus, processes
from .processes import OpenFile, Process

ANSWER_SECONDS = 15
# Daemons that hold the devices open on an idle host. The kernel cuts a process's name to 15 characters.
DAEMONS = {
    name[:15]
    for name in (
        "dcgm-exporter",
        "nv-fabricmanager",
        "nv-hostengine",
        "nvidia-device-plugin",
        "nvidia-gridd",
        "nvidia-imex",
        "nvidia-persistenced",
        "nvidia-powerd",
        "nvidia-smi",
        "nvidia-topologyd",
        "nvlsm",
    )
}

# The devices of NVIDIA, AMD, Intel and Neuron, and any that is passed through to a virtual machine.
ACCELERATOR = re.compile(r"/dev/(nvidia|kfd|dri/renderD|accel|hl\d|neuron|vfio/(\d|devices/))")
# The title of the process that runs one step of a job. The one that only keeps a control group has no number.
SLURM_STEP = re.compile(r"\[(\d+\.\w+)")
# A command line can hold a token, so only these words of it are shown: options, small numbers, and scripts.
SHOWN_WORD = re.compile(r"--[\w-]{1,40}=?|-[a-zA-Z]|\d{1,5}|[\w./-]+\.(py|sh|ipynb|jl|R|ya?ml|json|toml)")


def find_work(deadline: Deadline, is_result: Callable[[str], bool] | None = None) -> tuple[str, ...]:
    """Describe each process that uses an accelerator or writes a result, or say why nobody can tell."""
    has_driver = gpus.loaded_module() is not None
    # A job may have been given a GPU that it has not opened yet.
    steps = [each for each in processes.named("slurmstepd") if SLURM_STEP.search(" ".join(each.arguments))]
    scheduled = [job(f"Slurm's job {SLURM_STEP.findall(' '.join(each.arguments))[0]}", each.id) for each in steps]
    if not (has_driver or is_result or _has_accelerator()):
        return tuple(scheduled)
    deadline.doing("looking for work")
    listed, doubts = _compute_processes() if has_driver else ({}, [])
    signs = dict.fromkeys(listed, "on a GPU")
    # Open devices still show the work when nvidia-smi fails.
    for pid, files in processes.open_files():
        if files is None:
            doubts.append(f"unknown, since process {pid} cannot be inspected")
        elif sign := _sign_of_work(files, is_result):
            signs[pid] = sign
    work = []
    for pid, sign in signs.items():
        process = processes.read_process(pid)
        if process and (pid in listed or process.name not in DAEMONS):
            work.append(describe_process(process, sign))
        elif pid in listed:
            work.append(f"{listed[pid]} (pid {pid})")
    return (*work, *scheduled, *doubts)


def describe_process(process: Process, sign: str) -> str:
    words = f"of {process.user}, {sign}, running for {_age(process.age)}: {_command(process.arguments) or process.name}"
    return job(f"{process.name} (pid {process.pid}) {words}", process.id)


def _compute_processes() -> tuple[dict[int, str], list[str]]:
    try:
        outcome = gpus.nvidia_smi("--query-compute-apps=pid,process_name", "--format=csv", seconds=ANSWER_SECONDS)
        found = parse_report(outcome.output)["processes"] if outcome and outcome.status == 0 else []
    except TimedOut:
        return {}, [f"unknown, since nvidia-smi gave no answer in {ANSWER_SECONDS} s"]
    except FleetError:
        return {}, ["unknown, since nvidia-smi's list of processes is unreadable"]
    return {each["pid"]: each["name"] or "a process" for each in found}, []


def _has_accelerator() -> bool:
    return any(ACCELERATOR.match(str(path)) for pattern in ("*", "*/*") for path in Path("/dev").glob(pattern))


def _sign_of_work(files: Sequence[OpenFile], is_result: Callable[[str], bool] | None) -> str:
    if devices := sorted({file.path for file in files if ACCELERATOR.match(file.path)}):
        numbers = [found[1] for path in devices if (found := re.fullmatch(r"/dev/nvidia(\d+)", path))]
        return f"on GPU {some(numbers, limit=16)}" if numbers else f"on {some(devices, limit=2)}"
    written = (file.path for file in files if is_result and is_result(file.path) and file.is_written)
    return next((f"writing {os.fsencode(path).decode(errors='replace')}" for path in written), "")


def _command(arguments: Sequence[str]) -> str:
    shown = list(arguments[:1])
    for before, word in zip(arguments, arguments[1:13]):
        option = word[: word.find("=") + 1] if word.startswith("--") and "=" in word else word
        is_module = before == "-m" and re.fullmatch(r"[a-z_][\w.]*", word)
        hidden = re.search("key|token|pass|secret", before, re.IGNORECASE) and not word.startswith("--")
        shown.append(option if (is_module or SHOWN_WORD.fullmatch(option)) and not hidden else "...")
    return " ".join(shown)


def _age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"
