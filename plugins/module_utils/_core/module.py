"""Joins an Ansible module to the runner, and keeps tracebacks and secrets out of what it prints."""

from __future__ import annotations

import atexit
import gc
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ansible.module_utils.basic import AnsibleModule, env_fallback
from ansible.module_utils.common.parameters import remove_values

from .approval import APPROVAL_ARGUMENT, STEPS_RESULT, Approval
from .deadline import Deadline
from .errors import FleetError, NotAllowed, some
from .options import SECONDS, tidied
from .policy import Policy
from .runner import Reconciler, Runner
from .series import Answer, Series
from .values import Json

INFO_TIMEOUT_SECONDS = 120

OWNER_OPTIONS: Json = {
    "fleet": {"type": "str", "required": True},
    "journal": {"type": "str", "fallback": (env_fallback, ["GPUFLEET_JOURNAL"])},
}
FLEET_MOVE_OPTION: Json = {"fleet_moved_from": {"type": "str"}}
MOVE_OPTIONS: Json = {**FLEET_MOVE_OPTION, "moved_from": {"type": "str"}}
# Options for what a fleet keeps in a cluster and does not pay for. Such a fleet needs no name.
TENANT_OPTIONS: Json = {"fleet": {"type": "str"}, **FLEET_MOVE_OPTION}
ADOPT_OPTION: Json = {"allow_adopt": {"type": "bool", "default": False}}
STATE_OPTION: Json = {"state": {"type": "str", "choices": ["present", "absent"], "default": "present"}}
WAIT_OPTION: Json = {"wait": {"type": "bool", "default": True}}
TIMEOUT_OPTION: Json = {"wait_timeout": {"type": "int", "default": 1200, **SECONDS}}
BUSY_OPTION: Json = {"when_busy": {"type": "str", "choices": ["fail", "wait", "evict"], "default": "fail"}}
REPLACE_OPTION: Json = {"allow_replace": {"type": "bool", "default": False}}


class FleetModule(AnsibleModule):  # type: ignore[misc]  # Ansible ships no types
    """Our Ansible module. `find_secrets` finds secrets in options that cannot be wholly `no_log`, like manifests."""

    def __init__(self, argument_spec: Json, find_secrets: Callable[[Json], Iterable[str]] | None = None, **rules: Any):
        # A module spends most of its time loading libraries, which the garbage collector would scan again and again.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        self._find_secrets = find_secrets
        self._refusal = ""
        self._series = Series.running
        super().__init__(argument_spec=argument_spec, supports_check_mode=True, **rules)
        if self._refusal:
            self.fail_json(self._refusal)

    def converge(self, build: Callable[[Json, Deadline], Reconciler[Any]]) -> None:
        """Run a module that changes things."""
        deadline = self._deadline(self.params["wait_timeout"])
        runner = None
        try:
            with deadline.progress.reporting():
                if deadline.seconds <= 0:
                    raise FleetError("wait_timeout must be a positive number of seconds.")
                policy = Policy.from_options(self.params, self.check_mode)
                if self._plan.get("approval"):
                    policy = replace(policy, approval=Approval(**self._plan["approval"]))
                policy = replace(policy, hide=self._masked)
                runner = Runner(build(self.params, deadline), policy, deadline)
                runner.run()
                gathered = {STEPS_RESULT: runner.entries()} if self._plan.get("gather") else {}
        except FleetError as error:
            failure = str(error)
            refusal = {"refused": error.refused, "needs": error.needs} if isinstance(error, NotAllowed) else {}
        else:
            self.exit_json(**runner.result(self._diff), **gathered)
            return
        # Fail outside the `except` block, or Ansible would attach the traceback.
        result = runner.result(self._diff) if runner else {}
        if result.get("changed") and result.get("billing"):
            failure += f" Billing meanwhile: {some(result['billing'])}."
        self.fail_json(msg=failure, **result, **refusal)

    def report(self, read: Callable[[Json, Deadline], Json]) -> None:
        """Run a module that only reads."""
        deadline = self._deadline(INFO_TIMEOUT_SECONDS)
        try:
            with deadline.progress.reporting():
                result = read(self.params, deadline)
        except FleetError as error:
            failure = str(error)
        else:
            self.exit_json(changed=False, **result)
            return
        self.fail_json(msg=failure)

    def _deadline(self, seconds: float) -> Deadline:
        deadline = Deadline(seconds, self._series.progress if self._series else None)
        deadline.progress.scrubbers.append(self._scrub)
        return deadline

    def _load_params(self) -> None:
        if self._series:
            self.params: Json = dict(self._series.arguments)
        else:
            super()._load_params()
        self._plan: Json = json.loads(self.params.pop(APPROVAL_ARGUMENT, "{}"))
        internal = {key: value for key, value in self.params.items() if key.startswith("_ansible_")}
        given = {key: value for key, value in self.params.items() if key not in internal}
        try:
            self.params = internal | tidied(self.argument_spec, given)
        except FleetError as error:
            # Fail later: Ansible learns which values to mask only as it validates them.
            self._refusal = str(error)

    # Ansible logs the options, and fails on bad ones, before the constructor returns.
    def log(self, msg: str, log_args: Json | None = None) -> None:
        self._hide_secrets()
        super().log(msg, remove_values(log_args, self.no_log_values))

    def fail_json(self, msg: str, **result: Any) -> None:
        super().fail_json(**self._prepared(result | {"failed": True, "msg": self._refusal or msg}))

    def exit_json(self, **result: Any) -> None:
        super().exit_json(**self._prepared(result))

    def _prepared(self, result: Json) -> Json:
        """Return the result for Ansible to print, or hand it to the series that this module is part of."""
        self._hide_secrets()
        if self._series:
            # As in Ansible, a secret that reads "True" must not hide `changed`.
            flags = {key: value for key, value in result.items() if value is None or isinstance(value, bool)}
            raise Answer(self._masked(result) | flags)
        for warning in result.pop("warnings", ()):
            self.warn(self._scrub(warning))
        return result

    def _hide_secrets(self) -> None:
        if self._find_secrets:
            self.no_log_values.update(secret for secret in self._find_secrets(self.params) if secret)
            self._find_secrets = None

    def _scrub(self, text: str) -> str:
        return str(self._masked(text))

    def _masked(self, value: Any) -> Any:
        self._hide_secrets()
        return remove_values(value, self.no_log_values)
