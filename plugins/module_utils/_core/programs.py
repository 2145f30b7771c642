"""Runs a host's programs: with no shell, in the C locale, and never for longer than allowed."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .errors import FleetError, TimedOut

# sudo and SSH differ on whether these are on the path, and dpkg insists on them.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
GRACE_SECONDS = 3


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str
    errors: str

    def last_words(self, lines: int = 8) -> str:
        """Return the last lines of the program's output and errors, joined into one."""
        said = [text.strip().splitlines()[-lines:] for text in (self.output, self.errors)]
        return " ".join(" ".join(said[0] + said[1]).split()) or f"exit status {self.status}"


def find(program: str) -> str | None:
    return shutil.which(program, path=_path())


def run(command: Sequence[str], seconds: float, environment: Mapping[str, str] | None = None) -> Outcome:
    """Run a command, and raise TimedOut after `seconds`. The caller judges a non-zero exit status."""
    variables = {**os.environ, "PATH": _path(), "LC_ALL": "C", "LANGUAGE": "C", **(environment or {})}
    # Output goes to files, because a daemon that a package starts would hold a pipe open for ever.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=variables, start_new_session=True
            )
        except OSError as error:
            raise FleetError(f"Cannot run {command[0]}: {error.strerror}. Check that it is installed.") from None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            _end(process)
            raise TimedOut(f"{os.path.basename(command[0])} did not finish in {seconds:.0f} s.") from None
        output.seek(0)
        errors.seek(0)
        return Outcome(status, output.read().decode(errors="replace"), errors.read().decode(errors="replace"))


def _path() -> str:
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), SYSTEM_PATH]))


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kill the process group. A process that is stuck in a driver survives even SIGKILL, so each wait is short."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
