"""Runs a module's own `main()` in a fork of a process that has its libraries loaded.

Ansible spends about two seconds on starting, packing and importing. The tests that need thousands of runs skip that
and nothing else: the options are parsed, the secrets masked and the result printed by the module, in a process of
its own that can be killed.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from ansible.module_utils.testing import patch_module_args

from lab import system
from lab.ansible import Overrides, Run
from lab.module_server import NO_AWS_SETTINGS, load_libraries

MODULES = "ansible_collections.gpufleet.core.plugins.modules"


class WarmJob:
    """A module in the background, with the `kill` and `wait` of an Ansible job."""

    def __init__(self, module: str, pid: int, directory: Path) -> None:
        self._module, self._directory = module, directory
        self._process: int | None = os.pidfd_open(pid)
        # A stand-in's thread kills while the test waits. Once closed, the descriptor's number goes to another job.
        self._open = threading.Lock()

    def kill(self) -> None:
        with self._open:
            if self._process is not None:
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(self._process, signal.SIGKILL)
                select.select([self._process], [], [])

    def wait(self, timeout: float = 600) -> Run:
        if (process := self._process) is not None:
            ended = select.select([process], [], [], timeout)[0]
            self.kill()
            with self._open:
                self._process = None
                os.close(process)
            if not ended:
                raise system.LabError(f"{self._module} still ran after {timeout:g} s")
        stdout, stderr, status = (self._read(name) for name in ("stdout", "stderr", "status"))
        tasks = []
        if status and stdout.strip():
            result = {"changed": False, "failed": False} | json.loads(stdout)
            tasks.append({"host": "localhost", "task": self._module, "result": result})
        return Run(int(status) if status else -signal.SIGKILL, stdout, stderr, {}, tasks)

    def _read(self, name: str) -> str:
        path = self._directory / name
        return path.read_text(errors="replace") if path.exists() else ""


class WarmModules:
    """Has the `module` and `start_module` of `lab.ansible.Ansible`. `environment` is read at each start."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self._directory = directory
        self._jobs: list[WarmJob] = []
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        path = os.pathsep.join(str(system.REPOSITORY / name) for name in ("collections", "tests"))
        self._server = system.start(
            [sys.executable, "-m", __name__],
            env={"PYTHONPATH": path, "LANG": "C.UTF-8", "PYTHONWARNINGS": "ignore"} | NO_AWS_SETTINGS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=1,
            text=True,
        )
        return self

    def __exit__(self, *_error: object) -> None:
        self.reset()
        self._server.communicate()

    def module(self, module: str, /, **options: Any) -> dict[str, Any]:
        return self.start_module(module, **options).wait().result

    def start_module(
        self,
        module: str,
        /,
        *,
        check: bool = False,
        diff: bool = False,
        env: Overrides = None,
        verbose: bool = False,
        **arguments: Any,
    ) -> WarmJob:
        directory = Path(tempfile.mkdtemp(prefix="warm-", dir=self._directory))
        settings = {"check_mode": check, "diff": diff, "verbosity": 3 * verbose, "module_name": module}
        variables = {**self.environment, **(env or {})}
        request = {
            "module": module,
            "arguments": arguments | {f"_ansible_{name}": value for name, value in settings.items()},
            "environment": {name: str(value) for name, value in variables.items() if value is not None},
            "directory": directory,
        }
        with self._turn:
            print(json.dumps(request, default=str), file=self._server.stdin)
            job = WarmJob(module, int(self._server.stdout.readline()), directory)
        self._jobs.append(job)
        return job

    def reset(self) -> None:
        while self._jobs:
            job = self._jobs.pop()
            job.kill()
            job.wait()


def _serve() -> None:
    """One fork for each line of the input. This process has no threads, so a fork inherits no held lock."""
    load_libraries()
    for found in pkgutil.iter_modules(importlib.import_module(MODULES).__path__):
        importlib.import_module(f"{MODULES}.{found.name}")
    # Otherwise each fork's first collection touches, and so copies, all that is loaded.
    gc.freeze()
    for line in sys.stdin:
        # Only now, so that the caller has had the time to take hold of the last one.
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not (pid := os.fork()):
            _run(**json.loads(line))
        print(pid, flush=True)


def _run(module: str, arguments: dict[str, Any], environment: dict[str, str], directory: str) -> NoReturn:
    status = 1
    try:
        os.chdir(directory)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), descriptor)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = directory
        with patch_module_args(arguments):
            importlib.import_module(f"{MODULES}.{module}").main()
    except SystemExit as end:
        status = int(end.code or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        Path(directory, "status").write_text(str(status))
        os._exit(status)


if __name__ == "__main__":
    _serve()
