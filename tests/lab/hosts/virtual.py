"""Hosts made of the real Debian root: a container, where builds are fast, and a virtual machine, which has a kernel."""

from __future__ import annotations

import shutil
from pathlib import Path

from .. import system
from ..commands import run, write_tree
from ..system import wait_until
from .image import USER
from .machine import BRIDGE, Host

GRUB_MODULES = "usr/lib/grub/i386-pc"
CONSOLE = "console=ttyS0 net.ifnames=0"
BOOT_SECONDS = 400
EARLY_CONFIG = "serial\nterminal_input serial\nterminal_output serial\nset root=(hd1)\nset prefix=(hd1)/boot/grub\n"


class Container(Host):
    """Has no stand-ins, and no boot loader."""

    def _own_files(self) -> dict[str, str | bytes]:
        return {
            "etc/hostname": f"{self.name}\n",
            "etc/hosts": f"127.0.0.1 localhost {self.name}\n",
            "etc/resolv.conf": "",
            "etc/sudoers.d/lab": f"{USER} ALL=(ALL) NOPASSWD: ALL\n",
            f"home/{USER}/.ssh/authorized_keys": (self._image / "key.pub").read_text(),
        }

    def write_disks(self, directory: Path, kernel: str, address: str) -> None:
        """Make this root into the disks of a machine at `address`, whose first menu boots `kernel`."""
        self.run(
            f"mkdir -p /boot/grub && cp -r /{GRUB_MODULES} /boot/grub/ && "
            f"printf '{EARLY_CONFIG}' > /boot/early.cfg && systemctl enable systemd-networkd && "
            "grub-mkimage -O i386-pc -c /boot/early.cfg -p '(hd1)/boot/grub' -o /boot/core.img "
            "biosdisk ext2 serial terminal normal linux"
        )
        menu = f"linux /boot/vmlinuz-{kernel} root=/dev/vda rw {CONSOLE}\ninitrd /boot/initrd.img-{kernel}\nboot\n"
        files = {
            "boot/grub/grub.cfg": menu,
            "etc/default/grub": f'GRUB_TIMEOUT=0\nGRUB_TERMINAL=serial\nGRUB_CMDLINE_LINUX="{CONSOLE}"\n',
            "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
            "etc/systemd/network/lab.network": f"[Match]\nName=eth0\n[Network]\nAddress={address}/24\n",
        }
        write_tree(self._root, files)
        run("mke2fs", "-q", "-t", "ext4", "-d", self._root, directory / "root.raw", "8G")
        first_sectors = b"".join(
            (self._root / name).read_bytes() for name in (f"{GRUB_MODULES}/boot.img", "boot/core.img")
        )
        (directory / "boot.raw").write_bytes(first_sectors.ljust(1 << 20, b"\0"))


class VirtualMachine(Host):
    """Emulated, since a machine that has /dev/kvm may still be unable to use it."""

    connect_seconds = 30

    def boot(self, disks: Path) -> None:
        tap = f"lab-{self._number}"
        run("ip", "tuntap", "add", tap, "mode", "tap")
        self._cleanup.callback(run, "ip", "link", "delete", tap)
        run("ip", "link", "set", tap, "master", BRIDGE, "up")
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "1024", "-display", "none", "-monitor", "none"),
            *("-serial", f"file:{disks / 'console.log'}", "-device", "virtio-rng-pci"),
            *("-drive", f"file={disks / 'root.raw'},format=raw,if=none,id=root,cache=unsafe"),
            *("-device", "virtio-blk-pci,drive=root,bootindex=1"),
            *("-drive", f"file={disks / 'boot.raw'},format=raw,if=none,id=boot"),
            *("-device", "virtio-blk-pci,drive=boot,bootindex=0"),
            # Without this option, QEMU would give the guest a route out.
            *("-netdev", f"tap,id=net,ifname={tap},script=no,downscript=no"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        self._process = self._cleanup.enter_context(system.running(command, log=self._log))
        wait_until(self._answers, f"{self.name} to boot (see {disks / 'console.log'})", BOOT_SECONDS, interval=2)


def unavailable() -> str | None:
    missing = [program for program in ("qemu-system-x86_64", "mke2fs") if not shutil.which(program)]
    return f"Virtual machines need {' and '.join(missing)}" if missing else None
