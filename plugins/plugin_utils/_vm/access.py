# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Lets the declared people into a VM, and says how to log in."""

from __future__ import annotations

import shlex

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json, counted
from .._output.text import printable
from .._plan.notes import note
from .._task.task import Task
from .rules import public_keys

# Our lines end so, which is how a key that leaves the list is found again.
ENDING = " gpufleet-key"
KEYS_FILE = "~/.ssh/authorized_keys"


def hand_over(task: Task, login: Json, is_new: bool) -> None:
    if task.value("gpu_vm_ssh_public_keys") is not None:
        _keep_keys(task, [key + ENDING for key in public_keys(task.value)])
    if is_new:
        port = ["-p", str(login["port"])] if login["port"] != 22 else []
        note("logins", {"host": task.host, "command": shlex.join(["ssh", *port, f"{login['user']}@{login['host']}"])})


def _keep_keys(task: Task, wanted: list[str]) -> None:
    lines = _run(task, f"if [ -e {KEYS_FILE} ]; then cat {KEYS_FILE}; fi").splitlines()
    if (present := [line for line in lines if line.endswith(ENDING)]) == wanted:
        return
    if not task.check_mode:
        others = f"{{ grep -v {shlex.quote(ENDING + '$')} {KEYS_FILE} || :; }}"
        ours = f"printf '%s\\n' {shlex.join(wanted)}" if wanted else ":"
        draft = f"{KEYS_FILE}.new"
        _run(task, f"umask 077 && mkdir -p ~/.ssh && {{ {others}; {ours}; }} > {draft} && mv {draft} {KEYS_FILE}")
        note("done", {"host": task.host, "action": "set", "target": counted(len(wanted), "SSH key")})
    else:
        task.say(f"would set {counted(len(wanted), 'SSH key')}")
    diff = {"diff": {"before": {"keys": present}, "after": {"keys": wanted}}} if task.wants_diff else {}
    task.count({"changed": True, **diff})


def _run(task: Task, script: str) -> str:
    outcome = task.shell(script, as_root=False)
    if outcome["rc"]:
        raise FleetError(
            f"Could not keep {KEYS_FILE}: {printable(outcome['stderr'].strip()[-300:])}. Check the VM's disk."
        )
    return str(outcome["stdout"])
