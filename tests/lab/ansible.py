"""Runs real Ansible in the lab's clean environment."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import yaml

from lab import system
from lab.aws.identity import ACCOUNT, REGION
from lab.cluster import programs
from lab.forked_playbooks import ForkedPlaybooks
from lab.web import Json

# Additions to the lab's environment. None removes a variable.
Overrides = Mapping[str, str | Path | None] | None
# With either of these changed, a run has other libraries or another copy of the collection.
WHICH_CODE = ("PYTHONPATH", "ANSIBLE_COLLECTIONS_PATH")


class Target(Protocol):
    name: str
    variables: Json


@dataclass(frozen=True)
class Run:
    rc: int
    stdout: str
    stderr: str
    recap: dict[str, dict[str, int]]  # by host: ok, changed, failures, unreachable, skipped, rescued, ignored
    tasks: list[Json]  # host, task and result, in order

    def __repr__(self) -> str:
        """Short, with the failures first, because pytest cuts it."""
        failures = [task["result"].get("msg") for task in self.tasks if task["result"]["failed"]]
        return f"Run(rc={self.rc}, failures={failures})"

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def changed(self) -> int:
        return sum(counts["changed"] for counts in self.recap.values())

    @property
    def result(self) -> Json:
        """The last task's result, which always has `changed` and `failed`."""
        if not self.tasks:
            raise system.LabError(f"Ansible ended with {self.rc} before any task did:\n{self.output}")
        return dict(self.tasks[-1]["result"])


class Job:
    """Ansible in the background. Its output can be read while it runs, unless `echo` sends it to our own."""

    def __init__(
        self,
        command: list[str | Path],
        directory: Path,
        env: dict[str, str],
        cwd: Path,
        echo: bool,
        forks: ForkedPlaybooks | None,
    ) -> None:
        self._stdout, self._stderr, self._record = (directory / name for name in ("stdout", "stderr", "record"))
        self._record.touch()
        callbacks = [str(Path(__file__).parent / "callback_plugins"), env.get("ANSIBLE_CALLBACK_PLUGINS")]
        env = {**env, "ANSIBLE_CALLBACK_PLUGINS": os.pathsep.join(filter(None, callbacks))}
        own = {"LAB_RECORD_FILE": str(self._record)}
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            capture = {} if echo else {"stdout": stdout, "stderr": stderr}
            fork = forks and forks.start(command, env, own, [stdout, stderr])
            self.process = fork or system.start(command, env=env | own, cwd=cwd, **capture)

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    def kill(self) -> None:
        """SIGKILL Ansible and all below it. Its workers start sessions of their own, so a group would miss them."""
        system.kill_tree(self.process)

    def wait(self, timeout: float = 600) -> Run:
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise system.LabError(f"Ansible still ran after {timeout:g} s:\n{self.stdout}{self.stderr}") from None
        finally:
            self.kill()
        entries = [json.loads(line) for line in self._record.read_text().split("\n")[:-1]]
        recaps = [entry["recap"] for entry in entries if "recap" in entry]
        tasks = [entry for entry in entries if "task" in entry]
        return Run(self.process.returncode, self.stdout, self.stderr, recaps[-1] if recaps else {}, tasks)


class Ansible:
    def __init__(self, directory: Path, aws_url: str) -> None:
        self._directory = directory
        self._jobs: list[Job] = []
        # Ends other runs that share this journal.
        self.on_reset: list[Callable[[], None]] = []
        # Set where Ansible has the aids of lab.quick.
        self.forks: ForkedPlaybooks | None = None
        self.journal = directory / "journal"
        for name in ("home", "tmp"):
            (directory / name).mkdir(parents=True)
        # Built from nothing, so that no credential, proxy or kubeconfig of the user's can get in.
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{programs.directory()}:/usr/local/bin:{os.defpath}:/usr/sbin:/sbin",
            "HOME": str(directory / "home"),
            "LANG": "C.UTF-8",
            "PYTHONWARNINGS": "ignore:DSA is deprecated",  # ansible-core 2.19 imports it at every start
            "ANSIBLE_COLLECTIONS_PATH": str(system.REPOSITORY / "collections"),
            "ANSIBLE_LOCAL_TEMP": str(directory / "tmp"),
            "ANSIBLE_REMOTE_TMP": "$HOME/.ansible/tmp",  # for a local task, the default's ~ is the user's real home
            **ACCOUNT.environment,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": aws_url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "GPUFLEET_JOURNAL": str(self.journal),
        }

    def module(self, module: str, /, **options: Any) -> Json:
        """Run one task and return its result, failed or not. Takes what `start_module` takes."""
        return self.start_module(module, **options).wait().result

    def start_module(
        self,
        module: str,
        /,
        *,
        check: bool = False,
        diff: bool = False,
        env: Overrides = None,
        on: Target | None = None,
        verbose: bool = False,
        **arguments: Any,
    ) -> Job:
        """A short module name is one of this collection's. It runs on localhost, or `on` a lab host."""
        task = {module if "." in module else f"gpufleet.core.{module}": arguments}
        play = {"hosts": on.name if on else "localhost", "gather_facts": False, "tasks": [task]}
        playbook = self._new_directory() / "play.yml"
        playbook.write_text(yaml.dump([play], Dumper=_LiteralDumper))
        inventory = {"all": {"hosts": {on.name: on.variables} if on else {}}}
        flags = [flag for flag, wanted in (("--check", check), ("--diff", diff), ("-vvv", verbose)) if wanted]
        # One task gains little from pipelining, so these runs cover Ansible's default, which is a file.
        settings = {"ANSIBLE_LOCALHOST_WARNING": "0", "ANSIBLE_PIPELINING": None}
        return self.start_playbook(playbook, inventory, *flags, env={**settings, **(env or {})})

    def playbook(self, playbook: str | Path | list[Json], inventory: Any, *arguments: str, **options: Any) -> Run:
        return self.start_playbook(playbook, inventory, *arguments, **options).wait()

    def start_playbook(
        self,
        playbook: str | Path | list[Json],
        inventory: Json | str | Path | list[Json | str | Path],
        *arguments: str,
        env: Overrides = None,
        cwd: Path = system.REPOSITORY,
        echo: bool = False,
    ) -> Job:
        """The playbook is a path, a name or a list of plays. Each inventory source is a path or a mapping."""
        directory = self._new_directory()

        def as_path(source: Any, name: str) -> str | Path:
            if isinstance(source, str | Path):
                return source
            (directory / name).write_text(json.dumps(source, default=str))
            return directory / name

        command = ["ansible-playbook", as_path(playbook, "play.yml"), *arguments]
        for number, source in enumerate(inventory if isinstance(inventory, list) else [inventory]):
            command += ["--inventory", as_path(source, f"inventory-{number}.json")]
        variables = {
            name: str(value) for name, value in {**self.environment, **(env or {})}.items() if value is not None
        }
        is_usual = all(variables.get(name) == self.environment.get(name) for name in WHICH_CODE)
        may_fork = is_usual and cwd == system.REPOSITORY and not echo
        job = Job(command, directory, variables, cwd, echo, self.forks if may_fork else None)
        self._jobs.append(job)
        return job

    @property
    def last_output(self) -> str:
        return self._jobs[-1].stdout + self._jobs[-1].stderr if self._jobs else ""

    def lose_journal(self) -> None:
        shutil.rmtree(self.journal, ignore_errors=True)

    def reset(self) -> None:
        while self._jobs:
            self._jobs.pop().kill()
        if self.forks:
            self.forks.trim()
        for action in self.on_reset:
            action()
        self.lose_journal()

    def _new_directory(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="run-", dir=self._directory))


class _LiteralDumper(yaml.SafeDumper):
    """Hands a module its arguments as they are, with no templating."""


def _represent_text(dumper: yaml.SafeDumper, text: str | Path) -> yaml.Node:
    is_template = any(opening in str(text) for opening in ("{{", "{%", "{#"))
    return dumper.represent_scalar("!unsafe", str(text), '"') if is_template else dumper.represent_str(str(text))


_LiteralDumper.add_representer(str, _represent_text)
_LiteralDumper.add_multi_representer(Path, _represent_text)
