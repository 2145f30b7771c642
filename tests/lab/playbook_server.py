"""Runs `ansible-playbook` in a fork of a process that has Ansible and the collection loaded.

Ansible reads its settings as it is imported, so a server takes only runs with the very settings that it has itself.
lab/forked_playbooks.py is the client.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import tempfile

PR_SET_PDEATHSIG = 1
STEPS = ("_roles.steps", "_playbook.begin", "_playbook.finish", "_playbook.offers", "_playbook.terraform")
PLUGINS = {
    "action": [*(f"gpufleet.core.{name}" for name in ("_playbook", "_role", "_run")), "ansible.builtin.reboot"],
    "lookup": ["gpufleet.core.setting", "gpufleet.core._next", "ansible.builtin.env", "ansible.builtin.vars"],
}


def load() -> None:
    """Do what every run does before it reads its playbook."""
    import ansible.cli.playbook
    from ansible.plugins import loader

    loader.init_plugin_loader()
    ansible.cli.init_plugin_loader = lambda _paths: None
    for kind in ("connection", "shell", "become", "callback", "inventory", "strategy", "vars", "cache"):
        list(getattr(loader, f"{kind}_loader").all(class_only=True))
    for kind, names in PLUGINS.items():
        for name in names:
            getattr(loader, f"{kind}_loader").get(name, class_only=True)
    for plugins in (loader.filter_loader, loader.test_loader):
        list(plugins.all())
    for name in STEPS:
        importlib.import_module(f"ansible_collections.gpufleet.core.plugins.plugin_utils.{name}")
    # Otherwise each fork's first collection touches, and so copies, all that is loaded.
    gc.freeze()


def serve(requests: socket.socket) -> list[str]:
    """Fork for each request, and tell its sender the process id and later the exit status. Only a fork returns."""
    running: dict[int, tuple[int, int]] = {}
    while True:
        for ready in select.select([requests, *running], [], [])[0]:
            if ready is not requests:
                pid, reply = running.pop(ready)
                os.write(reply, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(reply)
                os.close(ready)
                continue
            request, (reply, *outputs), _flags, _address = socket.recv_fds(requests, 1 << 18, 3)
            if not (pid := os.fork()):
                for number, descriptor in enumerate(outputs, 1):
                    os.dup2(descriptor, number)
                for descriptor in (requests.detach(), reply, *outputs, *running, *(own for _, own in running.values())):
                    os.close(descriptor)
                arguments, variables = json.loads(request)
                os.environ.update(variables)
                return list(arguments)
            for descriptor in outputs:
                os.close(descriptor)
            running[os.pidfd_open(pid)] = pid, reply
            os.write(reply, b"%d" % pid)


def run(arguments: list[str]) -> None:
    from ansible import constants
    from ansible.cli.playbook import main
    from ansible.utils.path import cleanup_tmp_file

    os.setsid()
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # Ansible made the server's as it was imported, and each run needs its own.
    atexit.unregister(cleanup_tmp_file)
    constants.DEFAULT_LOCAL_TMP = tempfile.mkdtemp(dir=os.path.dirname(constants.DEFAULT_LOCAL_TMP))
    atexit.register(cleanup_tmp_file, constants.DEFAULT_LOCAL_TMP)
    sys.argv = [os.path.join(os.path.dirname(sys.executable), arguments[0]), *arguments[1:]]
    main()


if __name__ == "__main__":
    load()
    run(serve(socket.socket(fileno=int(sys.argv[1]))))
