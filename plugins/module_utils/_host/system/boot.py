"""Which kernel boots next, and its initramfs: through GRUB's menu on Debian and Ubuntu, and grubby elsewhere."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._core import programs
from ..._core.errors import FleetError
from . import grub, host

GRUB_MENU = "/boot/grub/grub.cfg"
GRUB_ENVIRONMENT = "/boot/grub/grubenv"
# Named to come last: the files are read in order of name, and cloud images set a default in their own.
GRUB_SETTING = "/etc/default/grub.d/zz-gpufleet-kernel.cfg"
QUERY_SECONDS = 30


@dataclass(frozen=True)
class BootLoader:
    name: str
    kernels: tuple[str, ...]
    next_kernel: str | None
    # False while GRUB simply starts whichever kernel is the newest.
    is_fixed: bool = True


def read_loader() -> BootLoader | None:
    """Read the boot loader, or return None in a container and on a machine whose kernel is chosen from outside."""
    if programs.find("update-grub") and (menu := host.read_text(GRUB_MENU)):
        following = grub.next_kernel(menu, _grub_environment())
        return BootLoader("GRUB", tuple(grub.entry_paths(menu)), following, Path(GRUB_SETTING).exists())
    if programs.find("grubby"):
        entries = programs.run(["grubby", "--info=ALL"], QUERY_SECONDS).output
        if kernels := re.findall(r'^kernel="?\S*/vmlinuz-([^"\s]+)', entries, re.MULTILINE):
            default = programs.run(["grubby", "--default-kernel"], QUERY_SECONDS).output
            return BootLoader("grubby", tuple(kernels), default.strip().partition("vmlinuz-")[2] or None)
    return None


def set_default(loader: str, kernel: str, seconds: float) -> None:
    if loader == "grubby":
        _run(["grubby", f"--set-default=/boot/vmlinuz-{kernel}"], seconds)
    else:
        _set_grub_default(kernel, seconds)
    found = read_loader()
    if not found or found.next_kernel != kernel:
        raise FleetError(
            f"{loader} was told to boot {kernel}, but would still boot {found and found.next_kernel}. "
            "Find what overrides its default entry, then run again."
        )


def release_grub_default(seconds: float) -> None:
    _change_grub_setting(None, seconds)


def rebuild_initramfs(kernel: str, seconds: float) -> None:
    """Rebuild a kernel's initramfs, if it has one."""
    if Path(f"/boot/initrd.img-{kernel}").exists() and programs.find("update-initramfs"):
        _run(["update-initramfs", "-u", "-k", kernel], seconds)
    elif Path(f"/boot/initramfs-{kernel}.img").exists() and programs.find("dracut"):
        _run(["dracut", "--force", f"/boot/initramfs-{kernel}.img", kernel], seconds)


def _set_grub_default(kernel: str, seconds: float) -> None:
    def entry() -> str | None:
        return grub.entry_paths(host.read_text(GRUB_MENU) or "").get(kernel)

    if not entry():
        _run(["update-grub"], seconds)
    if not (path := entry()):
        raise FleetError(f"GRUB's menu has no entry for {kernel}. Check that its image is in /boot, then run again.")
    _change_grub_setting(f"# Managed by gpufleet.core.\nGRUB_DEFAULT={shlex.quote(path)}\n".encode(), seconds)
    if _grub_environment().get("next_entry"):
        _run(["grub-editenv", GRUB_ENVIRONMENT, "unset", "next_entry"], seconds)


def _change_grub_setting(content: bytes | None, seconds: float) -> None:
    before = host.read_bytes(GRUB_SETTING)
    host.write_file(GRUB_SETTING, content)
    try:
        _run(["update-grub"], seconds)
    except FleetError:
        host.write_file(GRUB_SETTING, before)
        raise


def _grub_environment() -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)$", host.read_text(GRUB_ENVIRONMENT) or "", re.MULTILINE))


def _run(command: Sequence[str], seconds: float) -> None:
    outcome = programs.run(command, seconds)
    if outcome.status:
        raise FleetError(f"{command[0]} failed: {outcome.last_words()} Put that right, then run again.")
