"""Packs the load test into one command, which a host and a test pod both run, and reads what it prints."""

from __future__ import annotations

import inspect
import json
from dataclasses import dataclass
from functools import cache

from ..._core.errors import FleetError
from ..._core.options import SECONDS
from ..._core.values import Json
from . import cuda, ptx, supervisor, worker

LOAD_OPTIONS: Json = {
    "duration": {"type": "int", "default": 30, **SECONDS},
    "hang_timeout": {"type": "int", **SECONDS},
    "if_not_tested": {"type": "str", "choices": ["fail", "warn"], "default": "fail"},
    "dcgm_run": {"type": "int", "choices": [1, 2, 3, 4], "default": 2},
}
# The sources are plain text in the command, so that whoever looks at the pod can read what it runs.
LOADER = """
import json, sys, types
sys.modules["load"] = types.ModuleType("load")
for name, source in json.loads(sys.argv[3]).items():
    module = sys.modules["load." + name] = types.ModuleType("load." + name)
    module.__package__ = "load"
    exec(compile(source, name + ".py", "exec"), vars(module))
module.main(float(sys.argv[1]), float(sys.argv[2]))
"""
# With no persistence daemon, starting CUDA on eight GPUs can take a minute.
STARTING_SECONDS = 120


@dataclass(frozen=True)
class LoadTest:
    duration: int
    hang_timeout: int

    @classmethod
    def from_options(cls, options: Json) -> LoadTest:
        duration, timeout = options["duration"], options["hang_timeout"]
        if duration < 1:
            raise FleetError("duration must be 1 second or more.")
        if timeout is not None and timeout <= duration:
            raise FleetError(f"hang_timeout is {timeout} s, and the test takes up to {duration} s. Make it longer.")
        return cls(duration, timeout or duration + STARTING_SECONDS)

    @property
    def longest_seconds(self) -> int:
        """Return how long the command takes at the most, which is if nvidia-smi hangs too."""
        return 2 * self.hang_timeout + 4 * supervisor.ANSWER_SECONDS

    def command(self, python: str) -> list[str]:
        return [python, "-I", "-c", LOADER, str(self.duration), str(self.hang_timeout), _sources()]


@cache
def _sources() -> str:
    """Return the program's files, once for the pods of all nodes. Each comes after those that it imports."""
    modules = (ptx, cuda, worker, supervisor)
    return json.dumps({module.__name__.rpartition(".")[2]: inspect.getsource(module) for module in modules})


def document_in(output: str) -> Json | None:
    try:
        return dict(json.loads(output.rpartition(supervisor.MARKER)[2].partition("\n")[0]))
    except (ValueError, TypeError):
        return None
