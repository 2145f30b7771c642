"""Container engines as systemd runs them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..._core import programs
from ..._core.errors import FleetError
from . import host

QUERY_SECONDS = 30


@dataclass(frozen=True)
class Daemon:
    active: bool = False
    # systemd's invocation id, which is new at every start.
    invocation: str = ""
    arguments: tuple[str, ...] = ()
    unit: str = ""

    def option(self, *spellings: str) -> str | None:
        words = [word for argument in self.arguments for word in argument.split("=", 1)]
        return next((value for name, value in zip(words, words[1:]) if name in spellings), None)


def read_daemon(name: str) -> Daemon:
    if not programs.find("systemctl"):
        return Daemon()
    shown = programs.run(["systemctl", "show", "--property=ActiveState,InvocationID,MainPID", name], QUERY_SECONDS)
    fields = dict(re.findall(r"^(\w+)=(.*)$", shown.output, re.MULTILINE))
    if fields.get("ActiveState") not in ("active", "reloading"):
        return Daemon(unit=name)
    command_line = host.read_text(f"/proc/{fields.get('MainPID')}/cmdline") or ""
    return Daemon(True, fields.get("InvocationID", ""), tuple(command_line.split("\0")), name)


def is_enabled(name: str) -> bool:
    return (
        bool(programs.find("systemctl")) and not programs.run(["systemctl", "is-enabled", name], QUERY_SECONDS).status
    )


def restart(name: str, seconds: float) -> None:
    # After a few failed starts, systemd refuses even a good one.
    programs.run(["systemctl", "reset-failed", name], QUERY_SECONDS)
    if programs.run(["systemctl", "restart", name], seconds).status:
        raise FleetError(f"{name} did not start. 'journalctl -u {name}' has its reason.")


def ask(command: Sequence[str]) -> str:
    outcome = programs.run(command, QUERY_SECONDS)
    if outcome.status:
        # Its output may be the configuration, logins included.
        said = programs.Outcome(outcome.status, "", outcome.errors).last_words(2)
        raise FleetError(f"'{' '.join(command)}' failed: {said}. Put that right, then run again.")
    return outcome.output


def version_of(program: str) -> str | None:
    match = re.search(r"\d+\.\d+\.\d+", programs.run([program, "--version"], QUERY_SECONDS).output)
    return match[0] if match else None
