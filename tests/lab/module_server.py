"""Runs the modules that Ansible packs, each in a fork of a process that has imported that very payload.

Every payload has a process of its own, so a file that a payload lacks is still missed. SSH hosts run this file too,
also for dnf. quick_start/sitecustomize.py is the client.
"""

from __future__ import annotations

import ast
import atexit
import binascii
import contextlib
import fcntl
import gc
import importlib.util
import marshal
import os
import re
import select
import signal
import socket
import sys
import threading
import traceback
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

PLUGINS = "ansible_collections.gpufleet.core.plugins"
ZIP_IN_BASE64 = b"UEsDB"
MODULE_NAME = re.compile(rb"module_fqn='([\w.]+)'")
LIBRARIES = (
    *("boto3", "kubernetes", "kubernetes.dynamic", "azure.identity", "azure.mgmt.core", "yaml"),
    *("google.auth.transport.requests", "google.oauth2.service_account"),
)
# What Ansible's own part of every payload imports.
STANDARD_LIBRARY = (
    *("argparse", "base64", "ctypes", "dataclasses", "datetime", "encodings.cp437", "grp", "hashlib", "json", "locale"),
    *("logging", "pkgutil", "platform", "pwd", "runpy", "shlex", "subprocess", "syslog", "tempfile", "zipfile"),
)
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


def _serve(listener: socket.socket, directory: Path) -> NoReturn:
    """Pass each client on to its payload's server. No server has threads, so a fork inherits no held lock."""
    for library in STANDARD_LIBRARY:
        importlib.import_module(library)
    # Otherwise each fork's first collection touches, and so copies, all that is loaded.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    servers: dict[int, socket.socket] = {}
    while True:
        with listener.accept()[0] as client:
            # A client that was killed has sent nothing.
            request, descriptors, _flags, _address = socket.recv_fds(client, 1 << 18, 5)
            if request:
                script = _read(descriptors[-1])
                if (key := hash(_payload_in(script))) not in servers:
                    held = [*descriptors, *(each.fileno() for each in (listener, client, *servers.values()))]
                    servers[key] = _start_payload_server(script, directory / f"{key}_payload.zip", held)
                try:
                    socket.send_fds(servers[key], [request], [client.fileno(), *descriptors])
                except OSError:
                    # That server has died. This client starts by itself, and the next gets a new one.
                    servers.pop(key).close()
            _close(descriptors)


def _start_payload_server(script: bytes, zip_file: Path, held: Iterable[int]) -> socket.socket:
    """Fork a server for this script's payload, which lets go of what is `held` here, and return its socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, _in_fork() as is_fork:
        if is_fork:
            ours.close()
            _close(held)
            _load(script, zip_file)
            _serve_payload(theirs)
    return ours


def _payload_in(script: bytes) -> bytes:
    """A packed module's zip, without the arguments that differ from run to run. Another program is taken whole."""
    start = script.find(ZIP_IN_BASE64)
    return script if start < 0 else script[start : script.index(script[start - 1], start)]


def _load(script: bytes, zip_file: Path) -> None:
    """Import what the script will. If that fails, so will each run, which then shows why."""
    with contextlib.suppress(Exception, SystemExit):
        if found := MODULE_NAME.search(script):
            zip_file.write_bytes(binascii.a2b_base64(_payload_in(script)))
            sys.path.insert(0, str(zip_file))
            _load_module(found[1].decode())
        else:
            _run_imports(script, package="")
    gc.freeze()


def _load_module(name: str) -> None:
    spec = importlib.util.find_spec(name)
    _run_imports(spec.loader.get_source(name), spec.parent)
    if name == f"{PLUGINS}.modules._on_controller":
        _load_collection()
    importlib.import_module("ansible.module_utils._internal._ansiballz._loader")  # from ansible-core 2.19 on


def _run_imports(source: str | bytes, package: str) -> None:
    """Run only the top-level imports, since the rest may do the program's work."""
    imports = [each for each in ast.parse(source).body if isinstance(each, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), "<imports>", "exec"), {"__package__": package})


def _load_collection() -> None:
    """Import what the modules need that _on_controller takes from the checkout. It must still find them itself."""
    plugins = Path(__file__).resolve().parents[2] / "plugins"
    packages = {name: sys.modules[f"{PLUGINS}.{name}"] for name in ("modules", "module_utils", "module_utils._core")}
    for name, package in packages.items():
        package.__path__ = [*package.__path__, str(plugins.joinpath(*name.split(".")))]
    for name in {path.stem for path in plugins.glob("modules/*.py")} - {"_on_controller"}:
        del sys.modules[importlib.import_module(f"{PLUGINS}.modules.{name}").__name__]
    for package in packages.values():
        package.__path__.pop()


def _serve_payload(requests: socket.socket) -> None:
    """Fork for each request, until the main server ends."""
    while (received := socket.recv_fds(requests, 1 << 18, 6))[0]:
        request, descriptors, _flags, _address = received
        with _in_fork() as is_fork:
            if is_fork:
                requests.close()
                _stand_in_for(request, *descriptors)
        _close(descriptors)


@contextlib.contextmanager
def _in_fork() -> Iterator[bool]:
    """Run the block here and in a fork, which ends with it."""
    is_fork = not os.fork()
    try:
        yield is_fork
    finally:
        if is_fork:
            os._exit(1)


def _close(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _read(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def _stand_in_for(request: bytes, client: int, *descriptors: int) -> None:
    """Take on the client's files and surroundings, run its script, and tell it the exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    *standard, lifeline, script = descriptors
    arguments, environment, directory, umask = marshal.loads(request)
    source = _read(script)
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
    _close([*standard, script])
    for descriptor in (client, lifeline):
        os.set_inheritable(descriptor, False)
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
    os.write(client, b"%d" % os.getpid())
    status = _run_script(source, arguments)
    # What a module leaves running on purpose outlives it.
    fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
    # Ansible reads until these close, and a process of this size takes a while to end.
    os.closerange(0, 3)
    os.write(client, b"%d" % status)


def _run_script(source: bytes, arguments: list[str]) -> int:
    """Do what `python` does with these arguments, which are none, or a file and its own."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = arguments[0] if arguments else "<stdin>"
    sys.argv = arguments or [""]
    status = 0
    try:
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
    if "--libraries" in sys.argv:
        load_libraries()
    _serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
