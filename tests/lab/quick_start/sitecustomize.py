"""Shortens the start of the tests' thousands of Python processes. lab/quick.py says how; benchmarks run without it.

It also runs on the SSH hosts, and in every process, so it imports next to nothing.
"""

from __future__ import annotations

import _imp
import atexit
import gc
import marshal
import os
import sys
import zipimport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

# Where an SSH host has the cache and the module server, since a login there brings no environment.
ON_HOSTS = "/run/lab-compiled"
SERVER_ON_HOSTS = "/run/lab-modules/socket"


def kept(directory: str, source: bytes, make: Callable[[], Any]) -> Any:
    """What `make` makes of this source, made once for all processes."""
    path = f"{directory}/{sys.implementation.cache_tag}-{len(source)}-{_imp.source_hash(0, source).hex()}"
    try:
        with open(path, "rb") as file:
            return marshal.loads(file.read())
    except OSError:
        made = make()
    # Not named by process id, which hosts have in common.
    draft = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(marshal.dumps(made))
        os.replace(draft, path)
    except OSError:
        pass
    return made


def keep_payloads_compiled(directory: str) -> None:
    """Python compiles each file of a zip twice in every process that imports it, and keeps nothing."""
    compile_source, find = zipimport._compile_source, zipimport._get_module_code
    found: dict[tuple[str, str], Any] = {}

    def compile_once(pathname: str, source: bytes) -> CodeType:
        code = kept(directory, source, lambda: compile_source(pathname, source))
        _imp._fix_co_filename(code, pathname)
        return code

    def find_once(importer: zipimport.zipimporter, name: str) -> Any:
        if (key := (importer.archive, name)) not in found:
            found[key] = find(importer, name)
        return found[key]

    zipimport._compile_source, zipimport._get_module_code = compile_once, find_once


def keep_ansibles_reading(directory: str) -> None:
    """Every run of Ansible parses its own settings and routing table, and compiles the collection's plugins."""
    import importlib

    import yaml

    load = yaml.load

    def load_once(stream: Any, Loader: type) -> Any:
        if sys._getframe(1).f_code.co_name not in ("_meta_yml_to_dict", "_read_config_yaml_file"):
            return load(stream, Loader)
        text = stream if isinstance(stream, (bytes, str)) else stream.read()
        return kept(directory, Loader.__name__.encode() + os.fsencode(text), lambda: load(text, Loader))

    def compile_once(source: Any, filename: str, mode: str, *more: Any, **options: Any) -> Any:
        code = kept(directory, os.fsencode(source), lambda: compile(source, filename, mode, *more, **options))
        _imp._fix_co_filename(code, filename)
        return code

    yaml.load = load_once
    importlib.import_module("ansible.utils.collection_loader._collection_finder").compile = compile_once


def keep_dataclasses_compiled(directory: str) -> None:
    """Each method of each dataclass is compiled from text when its module is imported."""
    import dataclasses

    def run(text: str, *scopes: dict[str, Any]) -> None:
        exec(kept(directory, text.encode(), lambda: compile(text, "<string>", "exec", dont_inherit=True)), *scopes)

    dataclasses.exec = run


def is_packed_module() -> bool:
    """Ansible names a packed module's file, or with pipelining gives no argument and writes it to the input."""
    arguments = sys.argv if sys.argv != [""] else []
    if not arguments:
        return not os.isatty(0)
    return len(arguments) == 1 and os.path.basename(arguments[0]).startswith("AnsiballZ_")


def keep_input() -> int:
    """Put the input into a file, which can be read more than once."""
    copy = os.memfd_create("script")
    while chunk := os.read(0, 1 << 20):
        os.write(copy, chunk)
    os.lseek(copy, 0, os.SEEK_SET)
    return os.dup2(copy, 0)


def hand_over(server: str) -> None:
    """Have lab.module_server run what this process was to run, and end as that does. Without a server, return."""
    import _signal
    import _socket

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    if not os.access(server, os.W_OK):
        return
    script = os.open(sys.argv[0], os.O_RDONLY) if sys.argv[0] else keep_input()
    # Python may be given other scripts on its input.
    if not sys.argv[0] and b"_ansiballz_main" not in os.pread(script, 1 << 12, 0):
        return
    # Nothing is ever written to this pipe. It closes when this process dies, and that kills the fork.
    lifeline, _held = os.pipe()
    umask = os.umask(0)
    os.umask(umask)
    descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, lifeline, script))
    try:
        request = marshal.dumps((sys.argv if sys.argv[0] else [], dict(os.environ), os.getcwd(), umask))
        connection.connect(server)
        connection.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        fork = int(connection.recv(16))
    except (OSError, ValueError):
        return
    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, lambda received, _frame: os.killpg(fork, received))
    if status := connection.recv(16):
        os._exit(int(status))
    os.kill(os.getpid(), _signal.SIGKILL)


gc.set_threshold(100_000, 50, 100)
atexit.register(gc.freeze)
# Another Python, or another path, has other libraries than the server.
if is_packed_module() or sys.argv[0] == "/usr/bin/dnf":
    place = sys.prefix, os.environ.get("PYTHONPATH")
    if place == (os.environ.get("LAB_MODULE_SERVER_PREFIX"), os.path.dirname(__file__)):
        hand_over(os.environ["LAB_MODULE_SERVER"])
    elif place == ("/usr", None):
        hand_over(SERVER_ON_HOSTS)
if os.path.isdir(compiled := os.environ.get("LAB_COMPILED_CODE", ON_HOSTS)):
    keep_payloads_compiled(compiled)
    is_controller = sys.argv[0].endswith(("/ansible-playbook", "/playbook_server.py"))
    if is_controller or is_packed_module() or sys.argv[0].endswith("/module_server.py"):
        keep_dataclasses_compiled(compiled)
    if is_controller:
        keep_ansibles_reading(compiled)
