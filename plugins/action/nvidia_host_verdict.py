# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The controller's half of a host's validation: users' rules, and the baseline."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.errors import FleetError
from ..module_utils._core.values import Json
from ..module_utils._host.system.host import read_text
from ..plugin_utils._output.text import printable
from ..plugin_utils._validation import baseline
from ..plugin_utils._validation.rules import compile_rules

OPTIONS = {
    "host": {"type": "dict", "required": True},
    "rules": {"type": "list", "elements": "raw", "default": []},
    "baseline": {"type": "raw"},
    "baseline_ignore": {"type": "list", "elements": "str", "default": []},
    "save_baseline": {"type": "path"},
}


class ActionModule(ActionBase):  # type: ignore[misc]  # Ansible ships no types
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        options = self.validate_argument_spec(OPTIONS)[1]
        try:
            result = _judge(options)
            for caution in result["cautions"]:
                Display().warning(f"[{(task_vars or {}).get('inventory_hostname')}] {printable(caution)}")
            if result["problems"]:
                return {**result, "failed": True, "msg": " ".join(result["problems"])}
            if options["save_baseline"]:
                result.update(self._save(Path(options["save_baseline"]), options["host"]["fingerprint"]))
        except FleetError as error:
            return {"changed": False, "failed": True, "msg": str(error)}
        return result

    def _save(self, path: Path, fingerprint: Json) -> Json:
        before, after = read_text(path), baseline.render(fingerprint)
        if before == after:
            return {}
        if before:
            # A slip in the path must not cost the user some other file.
            _parse(before, path)
        if not self._task.check_mode:
            # Hosts that share a path are saved by several processes at once.
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_text(after)
                draft.replace(path)
            except OSError as error:
                raise FleetError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
        diff = {"diff": {"before": before or "", "after": after, "after_header": str(path)}} if self._task.diff else {}
        return {"changed": True, **diff}


def _judge(options: Json) -> Json:
    host = options["host"]
    if not {"fingerprint", "problems", "cautions", "gpus"} <= host.keys():
        raise FleetError("host must be the registered result of gpufleet.core.nvidia_gpu_info.")
    rules, wanted = compile_rules(options["rules"]), _load(options["baseline"])
    problems, cautions, differences = list(host["problems"]), list(host["cautions"]), []
    # With no report, every rule and most fields would only repeat that nvidia-smi failed.
    if host["gpus"] is not None:
        # JMESPath tells types by their names, and Ansible's are subclasses.
        plain = json.loads(json.dumps(host))
        for rule in rules:
            if breach := rule.breach(plain):
                (problems if rule.severity == "fail" else cautions).append(breach)
        if wanted and (differences := baseline.differences(wanted, plain["fingerprint"], options["baseline_ignore"])):
            problems.append(baseline.describe(differences))
    return {"changed": False, "problems": problems, "cautions": cautions, "differences": differences}


def _load(source: object) -> Json | None:
    if source in (None, ""):
        return None
    if not isinstance(source, str):
        return baseline.fingerprint_in(source, "The value of baseline")
    path = Path(source).expanduser()
    text = read_text(path)
    if text is None:
        raise FleetError(f"The controller has no baseline at {path.absolute()}. Check the path, or save one first.")
    return _parse(text, path)


def _parse(text: str, path: Path) -> Json:
    try:
        document = json.loads(text)
    except ValueError:
        raise FleetError(f"{path} is not a baseline, since it is not JSON. Check the path.") from None
    return baseline.fingerprint_in(document, str(path))
