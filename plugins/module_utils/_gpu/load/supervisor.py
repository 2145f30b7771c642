"""Runs the workers in child processes, watches the GPUs meanwhile, and prints one document.

It never calls CUDA itself, so it outlives a GPU that hangs its caller.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .worker import MULTIPLYING, Worker

MARKER = "gpufleet load test: "
ANSWER_SECONDS = 90
# The products take this part of the test's time. The rest is for starting CUDA, the patterns and the copies.
MULTIPLYING_SHARE = 1 / 3


class Child:
    """One worker. CUDA shows a process only one MIG slice, so each slice has a worker of its own."""

    def __init__(self, visible: str | None, duration: float, timeout: float) -> None:
        self._timeout, self._last_step = timeout, time.monotonic()
        self.state: dict[str, Any] = {"stage": "", "gpus": [], "pairs": []}
        self._visible = visible or ""
        self._pipe, writing = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)
            os.environ.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {}, CUDA_CACHE_DISABLE="1")
            try:
                Worker(os.fdopen(writing, "w"), duration * MULTIPLYING_SHARE).run()
            finally:
                os._exit(0)
        os.close(writing)
        self.follower = threading.Thread(target=self._follow, daemon=True)

    @property
    def is_running(self) -> bool:
        return self.follower.is_alive() and not self.state.get("is_finished")

    @property
    def hangs(self) -> bool:
        return self.is_running and time.monotonic() - self._last_step > self._timeout

    @property
    def is_multiplying(self) -> bool:
        return any(gpu["stage"] == MULTIPLYING for gpu in self.state["gpus"])

    def end(self) -> dict[str, Any]:
        outcome = self.state | {"is_slice": self._visible.startswith("MIG-"), "hangs": self.hangs}
        os.kill(self._pid, signal.SIGKILL)
        # The next test must find the GPUs idle. A process that is stuck in the driver may never end.
        _wait_until(lambda: os.waitpid(self._pid, os.WNOHANG)[0] != 0, time.monotonic() + 15)
        return outcome

    def _follow(self) -> None:
        for line in os.fdopen(self._pipe):
            with contextlib.suppress(ValueError):
                self.state, self._last_step = json.loads(line), time.monotonic()


def main(duration: float, timeout: float) -> None:
    before = _report()
    # All are forked before any thread starts.
    children = [Child(visible, duration, timeout) for visible in _groups(before)]
    # A large machine that is slow but takes its steps does not hang. It is cut short here, and is not tested.
    end = time.monotonic() + 2 * timeout
    for child in children:
        child.follower.start()

    def are_done() -> bool:
        return all(child.hangs or not child.is_running for child in children)

    _wait_until(lambda: are_done() or any(child.is_multiplying for child in children), end)
    _wait_until(are_done, min(end, time.monotonic() + duration * MULTIPLYING_SHARE / 2))
    during = _report()
    _wait_until(are_done, end)
    runs = [child.end() for child in children]
    sys.stdout.write(MARKER + json.dumps({"before": before, "during": during, "after": _report(), "runs": runs}) + "\n")
    sys.stdout.flush()


def _groups(report: str) -> list[str | None]:
    """List each worker's CUDA_VISIBLE_DEVICES. None stands for every GPU."""
    gpus = report.split("<gpu ")[1:]
    whole = [gpu for gpu in gpus if "<current_mig>Enabled" not in gpu]
    if len(whole) == len(gpus):
        return [None]
    together = ",".join(found for gpu in whole for found in re.findall(r"<uuid>(GPU-[^<]+)", gpu))
    return [*filter(None, [together]), *re.findall(r"UUID: (MIG-[^)\s]+)", _nvidia_smi("-L"))]


def _report() -> str:
    # The table of clock rates is nine tenths of a report.
    return re.sub(r"(?s)<supported_clocks>.*?</supported_clocks>", "", _nvidia_smi("-q", "-x"))


def _nvidia_smi(*arguments: str) -> str:
    with contextlib.suppress(OSError):
        process = subprocess.Popen(["nvidia-smi", *arguments], stdout=subprocess.PIPE, text=True, errors="replace")
        try:
            return process.communicate(timeout=ANSWER_SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.kill()
    return ""


def _wait_until(holds: Callable[[], bool], end: float) -> None:
    while not holds() and time.monotonic() < end:
        time.sleep(0.02)
