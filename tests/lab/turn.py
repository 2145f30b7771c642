"""`python -m lab.turn COMMAND...` runs a command whose labs share one turn on the machine, and so run side by side."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys

from lab import system


def main(command: list[str]) -> int:
    system.schedule_as_batch()
    with system.machine_lock(), subprocess.Popen(command) as process:
        signal.signal(signal.SIGTERM, lambda number, _frame: process.send_signal(number))
        while True:
            # Ctrl-C reaches the command too. The turn lasts until it has cleaned up.
            with contextlib.suppress(KeyboardInterrupt):
                return process.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
