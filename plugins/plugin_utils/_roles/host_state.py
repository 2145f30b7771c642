# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Reads which Kubernetes node a host is, and whether a change of it was left unfinished."""

from __future__ import annotations

from ...module_utils._core.errors import FleetError
from .._output.text import printable
from .._task.task import Task
from .rolling_rules import RECORD_PATH, RollRecord, node_to_drain

# Each answer is labelled, because a login or sudo may print lines of its own.
INSPECT = f"""
echo "hostname=$(uname -n)"
if [ -d /var/lib/kubelet/pods ] || grep -qsxE 'kubelet|kubelite|k3s-agent|k3s-server' /proc/[0-9]*/comm
then echo kubelet=yes; fi
if [ -e {RECORD_PATH} ]; then echo "record=$(cat {RECORD_PATH})"; fi
""".strip()


def inspect_host(task: Task) -> tuple[str | None, RollRecord | None]:
    """Return the Kubernetes node that the host is, and the record of any change that it has not finished."""
    answers = run_script(task, INSPECT, "read the host's state").splitlines()
    seen = dict(line.strip().split("=", 1) for line in answers if "=" in line)
    record = RollRecord.parse(seen["record"]) if "record" in seen else None
    drain, declared = task.value("rolling_drain"), task.value("rolling_node_name")
    return node_to_drain(drain, declared, seen["hostname"], "kubelet" in seen, record), record


def run_script(task: Task, script: str, purpose: str) -> str:
    outcome = task.shell(script)
    if outcome["rc"]:
        words = printable((outcome["stderr"].strip() or outcome["stdout"].strip())[-300:])
        raise FleetError(f"Could not {purpose}: {words}. Check that the login can become root, then run again.")
    return str(outcome["stdout"])
