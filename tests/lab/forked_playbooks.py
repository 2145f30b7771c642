"""Starts `ansible-playbook` from a server, for each Ansible and settings that the tests use again and again."""

from __future__ import annotations

import collections
import json
import select
import shutil
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from lab import playbook_server, system

# Until then runs start as a user's do, so the tests go on covering that.
RUNS_BEFORE_A_SERVER = 1
SERVERS_KEPT = 8

# What Ansible and Python read as they start. A run takes its other variables into the fork.
SETTINGS = (
    "ANSIBLE_",
    "_ANSIBLE_",
    "PYTHON",
    "LAB_",
    "HOME",
    "LANG",
    "LC_",
    "NO_COLOR",
    "PAGER",
    "EDITOR",
    "TMP",
    "TZ",
)

Environment = frozenset[tuple[str, str]]


class Fork:
    """As much of a Popen as a job needs."""

    def __init__(self, replies: socket.socket) -> None:
        self._replies, self._reading = replies, threading.Lock()
        self.pid = int(replies.recv(16))
        self.returncode: int | None = None

    def poll(self) -> int | None:
        # A stand-in's thread may kill a job while the test waits for it.
        with self._reading:
            if self.returncode is None and select.select([self._replies], [], [], 0)[0]:
                self.returncode = int(self._replies.recv(16))
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        # Once the server has closed its end, this returns at once.
        select.select([self._replies], [], [], timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired("ansible-playbook", timeout or 0)
        return status

    def __del__(self) -> None:
        self._replies.close()


class ForkedPlaybooks:
    def __init__(self) -> None:
        self._runs = collections.Counter[Environment]()
        # The last used comes last.
        self._servers: dict[Environment, tuple[subprocess.Popen[bytes], socket.socket]] = {}
        self._turn = threading.Lock()

    def start(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        own: Mapping[str, str],
        outputs: Sequence[IO[bytes]],
    ) -> Fork | None:
        """Return None if the run is to start by itself. `own` has the variables that differ for every run."""
        program = str(shutil.which(command[0], path=env["PATH"]))
        settings = {name: value for name, value in env.items() if name.startswith(SETTINGS)}
        key = frozenset([*settings.items(), ("", program)])
        with self._turn:
            self._runs[key] += 1
            if self._runs[key] <= RUNS_BEFORE_A_SERVER:
                return None
            self._servers[key] = server = self._servers.pop(key, None) or _start_server(Path(program), settings)
        replies, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            request = json.dumps([list(map(str, command)), {**env, **own}]).encode()
            socket.send_fds(server[1], [request], [each.fileno() for each in (theirs, *outputs)])
        return Fork(replies)

    def trim(self, kept: int = SERVERS_KEPT) -> None:
        """End the servers that have lain idle longest. Their runs end with them."""
        while len(self._servers) > kept:
            process, requests = self._servers.pop(next(iter(self._servers)))
            system.stop(process, grace=0)
            requests.close()


def _start_server(program: Path, env: Mapping[str, str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        # With -P, the lab's own ansible.py and the like stay off its path.
        command = [program.with_name("python"), "-P", playbook_server.__file__, str(theirs.fileno())]
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return system.start(command, env=env, cwd=system.REPOSITORY, pass_fds=[theirs.fileno()], **silent), requests
