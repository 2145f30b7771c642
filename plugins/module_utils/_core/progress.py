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


class Progress:
    """A reporter of what the module is doing. It runs in a thread, so that a call that blocks still shows."""

    def __init__(self) -> None:
        self.activity = "reading the current state"

    @contextlib.contextmanager
    def reporting(self, scrub: Callable[[str], str]) -> Iterator[None]:
        """Write heartbeats while the block runs. Ansible does not mask these lines, so each goes through `scrub`."""
        path = os.environ.get(PROGRESS_VARIABLE)
        if not path:
            yield
            return
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(path, scrub, done), daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()

    def _beat(self, path: str, scrub: Callable[[str], str], done: threading.Event) -> None:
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
                    line = " ".join(scrub(self.activity).split())
                    file.write(f"{line} ({time.monotonic() - started:.0f} s)\n")
                    done.wait(BEAT_SECONDS)
            finally:
                os.unlink(path)
