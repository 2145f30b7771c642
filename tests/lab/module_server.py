"""Runs the modules that Ansible packs, each in a fork of a process that has third-party libraries loaded.

Nothing of Ansible or of the collection is loaded here, so a file that a payload lacks is still missed.
quick_start/sitecustomize.py is the client.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import gc
import importlib
import marshal
import os
import select
import signal
import socket
import sys
import threading
import traceback
import types
from typing import NoReturn

LIBRARIES = ("boto3", "kubernetes", "kubernetes.dynamic", "azure.identity", "azure.mgmt.core", "yaml")
# What Ansible's own part of every payload imports.
STANDARD_LIBRARY = ("ctypes", "grp", "pwd", "runpy", "shlex", "syslog", "zipfile", "argparse", "encodings.cp437")
NO_AWS_SETTINGS = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
AWS_SERVICES = ("ec2", "eks", "pricing", "s3", "service-quotas", "sts")


def load_libraries() -> None:
    for library in LIBRARIES:
        importlib.import_module(library)
    _read_aws_descriptions()


def _read_aws_descriptions() -> None:
    """Every boto3 session parses megabytes of JSON anew, which costs more than the rest of a run."""
    import boto3
    from botocore import loaders, session

    loader = loaders.create_loader()
    session.create_loader = lambda _path: loader
    keys = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused", "region_name": "us-east-2"}
    for service in AWS_SERVICES:
        boto3.Session(**keys).client(service)


def _serve(listener: socket.socket) -> NoReturn:
    """One fork for each connection. This process has no threads, so a fork inherits no held lock."""
    load_libraries()
    for library in STANDARD_LIBRARY:
        importlib.import_module(library)
    # Otherwise each fork's first collection touches, and so copies, all that is loaded.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as connection:
            if not os.fork():
                try:
                    listener.close()
                    _stand_in_for(connection)
                finally:
                    os._exit(1)


def _stand_in_for(client: socket.socket) -> None:
    """Take on the client's files and surroundings, run its script, and tell it the exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    request, (*standard, lifeline), _flags, _address = socket.recv_fds(client, 1 << 18, 4)
    arguments, environment, directory, umask = marshal.loads(request)
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    os.umask(umask)

    # The kernel itself kills this group as the client dies, so a killed run makes no further call.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        return
    client.send(b"%d" % os.getpid())
    status = _run_script(arguments)
    # What a module leaves running on purpose outlives it.
    fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
    # Ansible reads until these close, and a process of this size takes a while to end.
    os.closerange(0, 3)
    client.send(b"%d" % status)


def _run_script(arguments: list[str]) -> int:
    """Do what `python` does with these arguments, which are one file or none."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = arguments[0] if arguments else "<stdin>"
    sys.argv = arguments or [""]
    status = 0
    try:
        with open(arguments[0] if arguments else 0, "rb", closefd=bool(arguments)) as script:
            source = script.read()
        exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))
    except SystemExit as end:
        if isinstance(end.code, int | None):
            status = end.code or 0
        else:
            print(end.code, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    return status


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
