"""Runs several of our modules in one process, since starting one costs more than most of them do."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, ClassVar

from ansible.module_utils.basic import AnsibleModule

from .progress import Progress

# A list of calls, each with its `module`, `arguments` and `check_mode`. It holds secrets, and so is no option.
CALLS_ARGUMENT = "_gpufleet_calls"


class Answer(BaseException):
    """Ends a module of a series, as SystemExit ends one that runs alone."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__()
        self.result = result


class Series(AnsibleModule):  # type: ignore[misc]  # Ansible ships no types
    """A module that runs others. Each checks its own options and masks its own secrets, as it would alone."""

    # FleetModule looks here for its arguments.
    running: ClassVar[Series | None] = None

    def __init__(self, argument_spec: dict[str, Any]) -> None:
        # A module spends most of its time loading libraries, which the garbage collector would scan again and again.
        gc.set_threshold(100_000)
        super().__init__(argument_spec=argument_spec, supports_check_mode=True)
        self.progress = Progress()
        self.arguments: dict[str, Any] = {}
        self.answers: list[dict[str, Any]] = []

    def answer(self, call: dict[str, Any], main: Callable[[], None], **more: Any) -> dict[str, Any]:
        """Run a call's module, and return its result."""
        own = {"_ansible_check_mode": call["check_mode"], "_ansible_module_name": f"gpufleet.core.{call['module']}"}
        self.arguments, Series.running = self._internal | own | call["arguments"] | more, self
        try:
            main()
        except Answer as answer:
            self.answers.append(answer.result)
        finally:
            Series.running = None
        return self.answers[-1]

    def serve(self, answer_calls: Callable[[Series], None]) -> None:
        """Return the answers to as many calls as `answer_calls` makes. Progress is shown for them as a whole."""
        with self.progress.reporting():
            answer_calls(self)
        self.exit_json(changed=False, answers=self.answers)

    def _load_params(self) -> None:
        super()._load_params()
        self.calls: list[dict[str, Any]] = self.params.pop(CALLS_ARGUMENT, [])
        self._internal = {key: value for key, value in self.params.items() if key.startswith("_ansible_")}
