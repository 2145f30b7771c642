"""Spares the tests what Ansible and Python would do again for every task. Benchmarks and the demo run without it.

A module is packed once, its files are compiled once, and it starts with them and its libraries loaded.
What runs is still the payload that Ansible packed.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab import module_server, system

START = Path(__file__).with_name("quick_start")
NO_FILTER = "[Service]\nSystemCallFilter=\n"
# All that `aids` sets but pipelining, which is Ansible's own setting.
VARIABLES = (
    *("PYTHONPATH", "ANSIBLE_CALLBACK_PLUGINS", "LAB_COMPILED_CODE", "LAB_PACKED_MODULES"),
    *("LAB_MODULE_SERVER", "LAB_MODULE_SERVER_PREFIX", "SSL_CERT_FILE", "GOGC"),
)


def compiled_code() -> Path:
    """The cache of compiled files, in which every user of an SSH host may write."""
    path = system.turn_directory() / "compiled"
    path.mkdir(exist_ok=True)
    path.chmod(0o777)
    return path


@contextlib.contextmanager
def aids() -> Iterator[dict[str, str]]:
    """Yield the environment in which Ansible is quick."""
    with serving_modules(Path(sys.executable)) as server:
        yield {
            **for_python(compiled_code()),
            **server,
            "ANSIBLE_CALLBACK_PLUGINS": str(START / "callback_plugins"),
            "ANSIBLE_PIPELINING": "true",
            # Every HTTPS client would read the public authorities, none of which signs for the lab.
            "SSL_CERT_FILE": os.devnull,
            # Helm would collect its garbage several times as it starts.
            "GOGC": "400",
            "LAB_PACKED_MODULES": str(system.turn_directory() / "packed"),
        }


@contextlib.contextmanager
def serving_modules(python: Path) -> Iterator[dict[str, str]]:
    """Start a module server for a virtual environment's Python, and yield the variables that lead to it."""
    with contextlib.ExitStack() as stack:
        # A socket's path must be short.
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-modules-", dir="/tmp"))
        address = f"{directory}/socket"
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen(128)
            # With -P, the lab's own ansible.py and the like stay off the modules' path.
            command = [python, "-P", module_server.__file__, str(listener.fileno()), directory, "--libraries"]
            environment = for_python(compiled_code()) | module_server.NO_AWS_SETTINGS | {"LANG": "C.UTF-8"}
            stack.enter_context(system.running(command, env=environment, pass_fds=[listener.fileno()], grace=0))
        yield {"LAB_MODULE_SERVER": address, "LAB_MODULE_SERVER_PREFIX": str(python.parents[1])}


def host_files(python: str) -> dict[str, str]:
    """What gives an SSH host the aids. `python` is the name of its Python's directory in /etc."""
    units = "etc/systemd/system"
    return {
        f"etc/{python}/sitecustomize.py": (START / "sitecustomize.py").read_text(),
        "usr/local/lib/lab/module_server.py": Path(module_server.__file__).read_text(),
        f"{units}/ssh.service.d/quick.conf": "[Unit]\nWants=lab-modules.socket\nAfter=lab-modules.socket\n",
        # The default would also compute a post-quantum key at each login.
        "etc/ssh/sshd_config.d/quick.conf": "KexAlgorithms curve25519-sha256\n",
        # Debian's asks each package for its questions, in Perl.
        "etc/apt/apt.conf.d/70debconf": "",
        # Each boot would compile their filters.
        **{f"{units}/systemd-{name}.service.d/quick.conf": NO_FILTER for name in ("journald", "logind")},
        # The server is root's. Another user's module cannot connect, and so starts by itself.
        f"{units}/lab-modules.socket": "[Socket]\nListenSequentialPacket=/run/lab-modules/socket\nSocketMode=0600\n",
        f"{units}/lab-modules.service": (
            "[Service]\nEnvironment=LANG=C.UTF-8\n"
            "ExecStart=/usr/bin/python3 -P /usr/local/lib/lab/module_server.py 3 /run/lab-modules\n"
        ),
    }


def for_python(cache: Path) -> dict[str, str]:
    """The environment in which Python keeps in `cache` what it would compile again. It needs no lab."""
    return {"PYTHONPATH": str(START), "LAB_COMPILED_CODE": str(cache)}
