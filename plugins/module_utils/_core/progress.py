"""The module's half of live progress: a heartbeat written to a file that the action plugin follows."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

PROGRESS_VARIABLE = "GPUFLEET_PROGRESS_FILE"
FIRST_BEAT_SECONDS = 5.0
BEAT_SECONDS = 10.0
READING = "reading the current state"


class Progress:
    """A reporter of what the module is doing. It runs in a thread, so that a call that blocks still shows."""

    def __init__(self) -> None:
        self.activity = READING
        # Ansible does not mask these lines, so each goes through all of these.
        self.scrubbers: list[Callable[[str], str]] = []
        self._is_reporting = False

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Write heartbeats while the block runs. Within another such block, that one's go on."""
        path, self.activity = os.environ.get(PROGRESS_VARIABLE), READING
        if not path or self._is_reporting:
            yield
            return
        done, self._is_reporting = threading.Event(), True
        heart = threading.Thread(target=self._beat, args=(path, done), daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()
            self._is_reporting = False

    def _beat(self, path: str, done: threading.Event) -> None:
        started = time.monotonic()
        if done.wait(FIRST_BEAT_SECONDS):
            return
        # Progress is optional: a full or read-only disk must not fail the task.
        # Mode "x" refuses a link that someone planted under our name in the shared directory.
        with contextlib.suppress(OSError), open(path, "x", encoding="utf-8", buffering=1) as file:
            try:
                # Under become the login user reads what root writes.
                os.fchmod(file.fileno(), 0o644)
                while not done.is_set():
                    line = self.activity
                    for scrub in self.scrubbers:
                        line = scrub(line)
                    file.write(f"{' '.join(line.split())} ({time.monotonic() - started:.0f} s)\n")
                    done.wait(BEAT_SECONDS)
            finally:
                os.unlink(path)
