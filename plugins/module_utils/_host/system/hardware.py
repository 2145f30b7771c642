"""What a host is made of, read without any driver: PCI devices, Secure Boot and free space."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..._core import programs
from . import host

NVIDIA = 0x10DE
GPU_CLASSES = (0x0300, 0x0302)
NVSWITCH_CLASS = 0x0680
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
# Where DKMS keeps the certificate that it signs with, and where Ubuntu's does.
CERTIFICATES = ("/var/lib/dkms/mok.pub", "/var/lib/shim-signed/mok/MOK.der")
QUERY_SECONDS = 10


@dataclass(frozen=True)
class Hardware:
    # The PCI device id of each GPU.
    gpus: tuple[int, ...] = ()
    has_nvswitch: bool = False
    # From B200 on, the switches hide behind a network adapter that manages them.
    has_managed_switch: bool = False


@dataclass(frozen=True)
class Filesystem:
    directories: tuple[str, ...]
    free_mib: int


def read_hardware() -> Hardware:
    devices = [
        (_number(path / "class") >> 8, _number(path / "device"))
        for path in sorted(Path("/sys/bus/pci/devices").glob("*"))
        # A device that is passed through to a guest is not ours to drive.
        if _number(path / "vendor") == NVIDIA and (path / "driver").resolve().name != "vfio-pci"
    ]
    gpus = tuple(device for kind, device in devices if kind in GPU_CLASSES)
    return Hardware(
        gpus,
        has_nvswitch=any(kind == NVSWITCH_CLASS for kind, _device in devices),
        has_managed_switch=bool(gpus) and any(map(_manages_switch, Path("/sys/class/infiniband").glob("*/device/vpd"))),
    )


def rejects_built_modules() -> bool:
    """Say whether Secure Boot is on, and does not trust the key that DKMS signs with."""
    if not programs.find("mokutil"):
        return (host.read_bytes(SECURE_BOOT) or b"").endswith(b"\x01")
    state = programs.run(["mokutil", "--sb-state"], QUERY_SECONDS).output
    if "SecureBoot enabled" not in state or "validation is disabled" in state:
        return False
    answers = (programs.run(["mokutil", "--test-key", path], QUERY_SECONDS) for path in _certificates())
    return not any(re.search(r"is already (enrolled|in db)", answer.output) for answer in answers)


def filesystems(directories: Iterable[str]) -> tuple[Filesystem, ...]:
    shared: dict[int, list[str]] = {}
    for directory in filter(os.path.isdir, directories):
        shared.setdefault(os.stat(directory).st_dev, []).append(directory)
    return tuple(Filesystem(tuple(names), shutil.disk_usage(names[0]).free >> 20) for names in shared.values())


def _certificates() -> list[str]:
    files = [Path("/etc/dkms/framework.conf"), *sorted(Path("/etc/dkms/framework.conf.d").glob("*.conf"))]
    settings = "\n".join(host.read_text(path) or "" for path in files)
    chosen = re.findall(r"""^\s*mok_certificate=["']?([^"'\s]+)""", settings, re.MULTILINE)
    return [path for path in chosen[-1:] or CERTIFICATES if os.path.exists(path)]


def _number(path: Path) -> int:
    return int(host.read_text(path) or "0", 16)


def _manages_switch(product_data: Path) -> bool:
    # Many adapters have the file and refuse to be read.
    with contextlib.suppress(OSError):
        return b"SW_MNG" in product_data.read_bytes()
    return False
