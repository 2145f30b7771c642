"""GPU hosts for tests: Debian under systemd, reached over SSH, with real apt and the real nvidia-smi.

The stand-ins are NVIDIA's repositories, the NVML library, and the kernel module with the tools that build and load it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ..commands import run
from ..system import LabError, is_isolated
from . import debian_lists, enterprise, repository, rpms
from .image import MEMORY_MIB, Image
from .image import build as build_base
from .machine import BRIDGE, GATEWAY, Host

__all__ = ["Host", "HostLab", "Image", "prepare", "unavailable"]

# Each program, and the Debian package that has it.
TOOLS = {
    "mmdebstrap": "mmdebstrap",
    "systemd-nspawn": "systemd-container",
    "ip": "iproute2",
    "g++": "g++",
    "gpg": "gnupg",
    "apt-ftparchive": "apt-utils",
    "rpmbuild": "rpm",
    "createrepo_c": "createrepo-c",
    "ssh": "openssh-client",
}


def unavailable() -> str | None:
    """Why SSH hosts cannot run on this machine, if they cannot."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "SSH hosts need root on Debian or Ubuntu"
    missing = [package for program, package in TOOLS.items() if not shutil.which(program)]
    return f"SSH hosts need: apt-get install {' '.join(missing)}" if missing else None


def images() -> list[Image]:
    """Every image besides the base. Each is the `IMAGE` of a module here."""
    modules = ("engines", "enterprise", "slurm")
    return [importlib.import_module(f"{__name__}.{name}").IMAGE for name in modules]


def prepare() -> None:
    """Download and build whatever is not cached yet. Needs the network, so it comes before `isolate`."""
    for build in (repository.build, rpms.build, debian_lists.build):
        build(build_base())
    for image in images():
        image.build()


def _make_bridge(stack: contextlib.ExitStack) -> None:
    run("ip", "link", "add", BRIDGE, "address", "02:77:00:00:00:01", "type", "bridge")
    stack.callback(run, "ip", "link", "delete", BRIDGE)
    run("ip", "address", "add", f"{GATEWAY}/24", "dev", BRIDGE)
    run("ip", "link", "set", BRIDGE, "up")
    run("mount", "--mkdir", "-t", "tmpfs", "lab", "/run/systemd/nspawn")
    stack.callback(run, "umount", "--lazy", "/run/systemd/nspawn")


class HostLab:
    """A bridge with the package repositories on it, and the hosts that are added to it."""

    def __init__(self, directory: Path, joining: bool = False, compiled_code: Path | None = None) -> None:
        """With `joining`, the bridge is that of a lab which runs already, and which started this process.

        With `compiled_code`, the hosts' Python keeps there what it compiles of Ansible's payloads.
        """
        self._compiled_code = compiled_code
        self._directory = directory
        self._joining = joining
        self._numbers = itertools.count(200 if joining else 10)
        self._cleanup = contextlib.ExitStack()
        self.hosts: list[Host] = []

    def __enter__(self) -> HostLab:
        if not self._joining and not is_isolated():
            raise LabError("SSH hosts run only inside the lab's own namespaces: call isolate() first")
        self._directory.mkdir(parents=True, exist_ok=True)
        self._image = build_base()
        with contextlib.ExitStack() as stack:
            if not self._joining:
                _make_bridge(stack)
            # Not under `directory`, since a socket's path must be short.
            self._sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-ssh-", dir="/tmp")))
            self.repository = stack.enter_context(repository.Server(repository.build(self._image), GATEWAY))
            stack.callback(self._remove_all)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    @property
    def variables(self) -> dict[str, str]:
        """Inventory variables that point the roles at the lab's repositories."""
        return self.repository.variables("debian12")

    @functools.cached_property
    def rpm_repository(self) -> repository.Server:
        return self._cleanup.enter_context(repository.Server(rpms.build(self._image), GATEWAY))

    @functools.cached_property
    def debian_archive(self) -> repository.Server:
        return self._cleanup.enter_context(repository.Server(debian_lists.build(self._image), GATEWAY))

    def add(
        self,
        name: str,
        gpus: int = 1,
        model: str = "NVIDIA L40S",
        memory_mib: int | None = None,
        image: Image | None = None,
        files: Mapping[str, str] | None = None,
        original: Host | None = None,
    ) -> Host:
        """Boot a host that has GPUs and no driver, or else whatever is on the disk of `original`."""
        host = Host(name, next(self._numbers), self._directory, image.build() if image else self._image, self._sockets)
        self.hosts.append(host)
        own = {
            "etc/lab/gpus": f"{gpus} {memory_mib or MEMORY_MIB.get(model, 16384)} {model}\n",
            **self.repository.distribution_files(),
        }
        host.start({**own, **(files or {})}, original, self._compiled_code)
        return host

    def add_enterprise(self, name: str, release: int) -> Host:
        """Boot a host that has dnf, calls itself Rocky Linux, and has the packages of its running kernel."""
        host = self.add(name, image=enterprise.IMAGE, files=enterprise.own_files(release, self.rpm_repository.url))
        host.run(f"dnf --assumeyes install bash kernel-core-{enterprise.KERNEL}")
        return host

    def remove(self, host: Host) -> None:
        self.hosts.remove(host)
        host.stop()

    def _remove_all(self) -> None:
        with contextlib.ExitStack() as stack:
            for host in self.hosts:
                stack.callback(self.remove, host)
