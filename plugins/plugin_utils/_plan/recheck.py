"""Plans the fleet once more before an approved run changes anything, and records that the plan has been used."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

from ansible import constants as C

from ...module_utils._core.errors import FleetError, some
from ...module_utils._core.files import write_json
from ...module_utils._core.progress import BEAT_SECONDS
from ...module_utils._core.values import Json, format_time
from ...module_utils._journal.entry import JournalEntry
from .._output.text import printable

# Set for the recheck alone: a directory with the plan that it is held to, and where it leaves what it found.
RECHECK_VARIABLE = "GPUFLEET_RECHECK"
APPROVED, FOUND = "approved.json", "found.json"
LONGEST_SECONDS = 4 * 3600


def recheck(plan: Json | None, answers: Sequence[str], say: Callable[[str], None]) -> Json:
    """Run this very command in check mode, and return its plan. `answers` are for its password prompts.

    With no approved `plan` to compare with, it plans only the capacity.
    It is a process of its own, because check mode would otherwise leave its facts and notes to the real run.
    """
    with tempfile.TemporaryDirectory(dir=C.DEFAULT_LOCAL_TMP) as name:
        directory, started = Path(name), time.monotonic()
        if plan:
            write_json(directory / APPROVED, plan)
        mode = ["--check"] if plan else ["--check", "--skip-tags", "hosts,cluster,validate"]
        aim = "comparing the fleet with the approved plan" if plan else "working out this run's cost"
        # ansible-runner's callback would report the recheck's tasks as the job's own.
        settings = {RECHECK_VARIABLE: name, "ANSIBLE_STDOUT_CALLBACK": "default", "ANSIBLE_NOCOLOR": "1"}
        with (directory / "output").open("wb") as output:
            # With no terminal of its own, it reads passwords from its input.
            process = subprocess.Popen(
                [sys.executable, sys.argv[0], *mode, *sys.argv[1:]],
                env={**os.environ, **settings},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            typed: bytes | None = "".join(f"{answer}\n" for answer in answers).encode()
            while process.poll() is None:
                if (elapsed := time.monotonic() - started) > LONGEST_SECONDS:
                    raise FleetError("Nothing was changed: planning again took too long. Try it with --check.")
                say(f"{aim} ({elapsed:.0f} s)")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(typed, timeout=BEAT_SECONDS)
                typed = None
        finally:
            process.terminate()
        if not (directory / FOUND).exists():
            lines = (directory / "output").read_text(errors="replace").partition("PLAY RECAP")[0].split()
            raise FleetError(
                f"Nothing was changed, because {aim} failed. "
                f"Run with --check to see why. It ended with: {printable(' '.join(lines))[-600:]}"
            )
        return dict(json.loads((directory / FOUND).read_text()))


def spend(entries: Mapping[str, JournalEntry]) -> None:
    """Record in each host's journal that the plan is used, or refuse if any of them says that it was."""
    _require_unspent({host: entry.read() for host, entry in entries.items()})
    for host, entry in entries.items():
        entry.lock()
        try:
            _require_unspent({host: entry.read()})
            entry.save({"spent_at": format_time(datetime.now(timezone.utc))})
        finally:
            entry.unlock()


def _require_unspent(records: Mapping[str, Json]) -> None:
    if spent := [f"{host} (at {record['spent_at']})" for host, record in records.items() if record.get("spent_at")]:
        raise FleetError(
            f"Nothing was changed. A plan buys once, and an earlier run has used this one for {some(spent)}. "
            "Make a new plan with --check, and have that approved."
        )
