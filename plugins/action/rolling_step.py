# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The decisions and the bookkeeping of a roll. It uses the host's shell, so it costs no module execution."""

from __future__ import annotations

import posixpath
import shlex
from dataclasses import asdict

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.errors import FleetError
from ..module_utils._core.values import Json
from ..plugin_utils._output.text import printable
from ..plugin_utils._plan.session import REHEARSING, Session, unreachable
from ..plugin_utils._roles import rolling_rules as rules
from ..plugin_utils._roles.rolling_rules import RECORD_PATH, Record

OPTIONS = {
    "step": {"type": "str", "required": True, "choices": ["choose", "inspect", "sort", "admit", "begin", "finish"]},
    "results": {"type": "list", "elements": "dict", "default": []},
    "batches": {"type": "list", "elements": "raw", "default": [1]},
    "drain": {"type": "str", "choices": ["auto", "always", "never"], "default": "auto"},
    "node": {"type": "str"},
    "has_connection": {"type": "bool", "default": False},
    "uncordon": {"type": "bool", "default": False},
}
# Where the role registers the steps `inspect` and `sort`.
INSPECTED, SORTED = "__rolling_host", "__rolling_turn"
# Each answer is labelled, because a login or sudo may print lines of its own.
INSPECT = f"""
echo "hostname=$(uname -n)"
if [ -d /var/lib/kubelet/pods ] || grep -qsxE 'kubelet|kubelite|k3s-agent|k3s-server' /proc/[0-9]*/comm
then echo kubelet=yes; fi
if [ -e {RECORD_PATH} ]; then echo "record=$(cat {RECORD_PATH})"; fi
""".strip()


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        _result, options = self.validate_argument_spec(OPTIONS)
        steps = {
            "choose": self._choose,
            "inspect": self._inspect,
            "sort": self._sort,
            "admit": self._admit,
            "begin": self._begin,
            "finish": self._finish,
        }
        try:
            return {"changed": False, **steps[options["step"]](options, task_vars or {})}
        except FleetError as error:
            return {"failed": True, "msg": str(error)}
        except AnsibleConnectionFailure as error:
            if not Session.current().collects:
                raise
            return unreachable(error)

    def _choose(self, _options: Json, variables: Json) -> Json:
        hosts, sources = variables["ansible_play_hosts_all"], variables.get("ansible_inventory_sources") or ()
        return {"hosts": rules.hosts_to_pin(hosts, variables["groups"], sources, bool(variables.get("ansible_limit")))}

    def _inspect(self, options: Json, _variables: Json) -> Json:
        batches = rules.batch_sizes(options["batches"])
        lines = self._shell(INSPECT, "read the host's state").splitlines()
        seen = dict(line.strip().split("=", 1) for line in lines if "=" in line)
        record = Record.parse(seen["record"]) if "record" in seen else None
        node = rules.node_to_drain(options["drain"], options["node"], seen["hostname"], "kubelet" in seen, record)
        return {
            "unfinished": bool(record),
            "node": node,
            "uncordon": bool(record and record.uncordon),
            "batches": batches,
        }

    def _sort(self, options: Json, variables: Json) -> Json:
        host, results = variables[INSPECTED], options["results"]
        if not (host["unfinished"] or rules.is_disruptive(results)):
            return {"queued": False}
        # No approval supplies a connection, so the plan cannot be carried out.
        if Session.current().mode == REHEARSING and (
            lack := rules.obstacles([], host["node"], options["has_connection"])
        ):
            raise FleetError(" ".join(lack))
        if found := " ".join(rules.obstacles(results, host["node"], options["has_connection"])):
            refusal = f"{variables['inventory_hostname']} untouched. {found}"
            if not self._task.check_mode:
                raise FleetError(f"Leaving {refusal}")
            Display().warning(printable(f"A real run would leave {refusal}"))
        return {"queued": True}

    def _admit(self, _options: Json, variables: Json) -> Json:
        unread, stuck = [], []
        for name in variables["groups"]["_gpufleet_inspected"]:
            known = variables["hostvars"][name]
            unfinished = known.get(INSPECTED, {}).get("unfinished")
            if unfinished is None:
                unread.append(name)
            elif unfinished and not known.get(SORTED, {}).get("queued"):
                stuck.append(name)
        alive = set(variables["ansible_play_hosts"])
        rules.require_clear_road(
            [name for name in variables["ansible_play_hosts_all"] if name not in alive], unread, stuck
        )
        verb = "would change" if self._task.check_mode else "changing"
        Display().display(f"{verb} this batch: {', '.join(variables['ansible_play_batch'])}")
        return {}

    def _begin(self, options: Json, _variables: Json) -> Json:
        record = Record(options["node"] or None, options["uncordon"])
        if not self._task.check_mode:
            # Synced, because it must outlast a reboot that goes wrong.
            draft = f"{RECORD_PATH}.new"
            directory = posixpath.dirname(RECORD_PATH)
            write = f"mkdir -p {directory} && printf '%s\\n' {shlex.quote(record.text())} > {draft}"
            self._shell(
                f"{write} && sync {draft} && mv {draft} {RECORD_PATH} && sync {directory}", f"write {RECORD_PATH}"
            )
        return asdict(record)

    def _finish(self, _options: Json, _variables: Json) -> Json:
        if not self._task.check_mode:
            self._shell(f"rm -f {RECORD_PATH}", f"remove {RECORD_PATH}")
        return {}

    def _shell(self, script: str, purpose: str) -> str:
        outcome = self._low_level_execute_command(script)
        if outcome["rc"]:
            words = printable((outcome["stderr"].strip() or outcome["stdout"].strip())[-300:])
            raise FleetError(f"Could not {purpose}: {words}. Check that the login can become root, then run again.")
        return str(outcome["stdout"])
