"""The NVIDIA driver as the running kernel and nvidia-smi show it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..._core import programs
from ..._core.errors import FleetError
from . import host

# Debian's own packages rename the module.
MODULE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")
QUERY_SECONDS = 10
UNINSTALLER = "/usr/bin/nvidia-uninstall"
LOAD_SECONDS = 120


@dataclass(frozen=True)
class KernelModule:
    version: str
    flavour: str


def loaded_module() -> KernelModule | None:
    text = host.read_text("/proc/driver/nvidia/version") or ""
    match = re.search(r"Kernel Module(?: for \S+)?\s+(\d+(?:\.\d+)+)", text)
    return KernelModule(match[1], "open" if "Open Kernel Module" in text else "proprietary") if match else None


def built_version(kernel: str | None = None) -> str | None:
    """Return the version of the module that a kernel, by default the running one, would load now."""
    if not programs.find("modinfo"):
        return None
    query = ["modinfo", "-k", kernel or os.uname().release, "-F", "version"]
    outcomes = (programs.run([*query, name], QUERY_SECONDS) for name in MODULE_NAMES)
    return next((outcome.output.strip() for outcome in outcomes if outcome.status == 0), None)


def can_build() -> bool:
    return bool(programs.find("dkms"))


def build_module(kernel: str, version: str, seconds: float) -> None:
    outcome = programs.run(["dkms", "autoinstall", "-k", kernel], seconds)
    # dkms's exit status also covers other modules, and is zero when it skips ours.
    if built_version(kernel) != version:
        raise FleetError(
            f"DKMS built no module {version} for the kernel {kernel}: {outcome.last_words()} "
            "Read make.log under /var/lib/dkms. The driver may be too old for that kernel."
        )


def has_run_installer() -> bool:
    return Path(UNINSTALLER).exists()


def uninstall_run_driver(seconds: float) -> None:
    outcome = programs.run([UNINSTALLER, "--silent"], seconds)
    if outcome.status:
        raise FleetError(f"nvidia-uninstall failed: {outcome.last_words()}. Read /var/log/nvidia-uninstall.log.")


def is_loaded(module: str) -> bool:
    return Path("/sys/module", module).exists()


def is_nouveau_loaded() -> bool:
    return is_loaded("nouveau")


def load_module(name: str = "nvidia") -> None:
    outcome = programs.run(["modprobe", name], LOAD_SECONDS)
    if outcome.status:
        raise FleetError(
            f"The driver is installed, but the kernel module {name} does not load: {outcome.last_words()}. "
            "Check that Secure Boot trusts the module's key. 'dmesg' has the kernel's reason."
        )


def nvidia_smi(*arguments: str, seconds: float) -> programs.Outcome | None:
    """Run nvidia-smi, or return None if it is not installed. Raise TimedOut if it hangs."""
    return programs.run(["nvidia-smi", *arguments], seconds) if programs.find("nvidia-smi") else None
