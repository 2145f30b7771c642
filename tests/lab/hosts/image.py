"""The root filesystem that every host starts from, and Debian's real nvidia-smi."""

from __future__ import annotations

import inspect
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..commands import FILES, cached, run, write_tree

USER = "admin"
MEMORY_MIB = {"NVIDIA L40S": 46068, "NVIDIA H100 80GB HBM3": 81559, "NVIDIA A10G": 23028, "Tesla T4": 15360}

BOOTSTRAP = (
    "mmdebstrap",
    "--quiet",
    "--mode=root",
    "--variant=apt",
    "--dpkgopt=force-unsafe-io",
    "--components=main contrib non-free non-free-firmware",
    "--include=systemd,systemd-sysv,dbus,openssh-server,python3,sudo,iproute2,ca-certificates,procps",
    '--customize-hook=chroot "$1" sh -c "cd /opt && apt-get download nvidia-smi"',
    f'--customize-hook=chroot "$1" useradd --create-home --password "*" --shell /bin/bash {USER}',
    '--customize-hook=chroot "$1" systemctl mask apt-daily.timer apt-daily-upgrade.timer',
    "bookworm",
)


@dataclass(frozen=True)
class Image:
    """The base with more of Debian's packages. `customise` is then called with the root directory."""

    name: str
    packages: tuple[str, ...] = ()
    customise: Callable[[Path], None] | None = None

    def build(self) -> Path:
        """A directory like the base's. It is built again when the packages or the text of `customise` change."""
        stocked = cached(f"{self.name}-packages", repr((build().name, self.packages)), self._install)
        if not self.customise:
            return stocked

        def finish(directory: Path) -> None:
            run("cp", "--archive", f"{stocked}/.", directory)
            self.customise(directory / "root")

        return cached(f"{self.name}-image", stocked.name + inspect.getsource(self.customise), finish)

    def _install(self, directory: Path) -> None:
        run("cp", "--archive", f"{build()}/.", directory)
        root = directory / "root"
        write_tree(root, {"usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n"})
        shutil.copy("/etc/resolv.conf", root / "etc/resolv.conf")
        script = 'apt-get update && apt-get install --yes --no-install-recommends "$@" && apt-get clean'
        inside = ("chroot", root, "env", "DEBIAN_FRONTEND=noninteractive", "sh", "-c", script, "sh", *self.packages)
        with_proc = ("sh", "-c", 'mount -t proc proc "$0/proc" && exec "$@"', root)
        run("unshare", "--mount", "--pid", "--fork", *with_proc, *inside)
        (root / "usr/sbin/policy-rc.d").unlink()
        for index in (root / "var/lib/apt/lists").glob("*_*"):
            index.unlink()


def build() -> Path:
    """A directory with `root`, `nvidia-smi`, the login key `key`, and `known_hosts`."""
    return cached("host-image", repr(BOOTSTRAP), _bootstrap)


def own_files(image: Path, name: str) -> dict[str, str | bytes]:
    """What makes the image into one host."""
    return {
        "etc/hostname": f"{name}\n",
        "etc/hosts": f"127.0.0.1 localhost {name}\n",
        "etc/machine-id": "",
        "etc/resolv.conf": "",
        "etc/sudoers.d/lab": f"{USER} ALL=(ALL) NOPASSWD: ALL\n",
        f"home/{USER}/.ssh/authorized_keys": (image / "key.pub").read_text(),
        "usr/sbin/modprobe": (FILES / "modprobe").read_text(),
        "usr/sbin/modinfo": (FILES / "modinfo").read_text(),
        "etc/systemd/system/lab-gpu.service": (FILES / "lab-gpu.service").read_text(),
        "etc/systemd/system/ssh.service.d/lab.conf": "[Unit]\nWants=lab-gpu.service\nAfter=lab-gpu.service\n",
    }


def _bootstrap(directory: Path) -> None:
    root = directory / "root"
    run(*BOOTSTRAP, root)
    [package] = (root / "opt").glob("nvidia-smi_*.deb")
    unpacked = directory / "unpacked"
    run("dpkg-deb", "--extract", package, unpacked)
    shutil.copy(next(path for path in unpacked.rglob("nvidia-smi") if _is_program(path)), directory)
    shutil.rmtree(unpacked)
    package.unlink()
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", directory / "key")
    (directory / "known_hosts").write_text("* " + (root / "etc/ssh/ssh_host_ed25519_key.pub").read_text())


def _is_program(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"\x7fELF")
