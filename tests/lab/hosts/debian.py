"""A Debian root with no stand-ins, and a partial mirror of Debian's own signed archive inside it."""

from __future__ import annotations

import json
import re
import shlex
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..commands import cached, run, write_tree
from ..system import LabError

MIRROR = "srv/mirror"
COMPONENTS = "main contrib non-free non-free-firmware"
PACKAGES = (
    "systemd,systemd-sysv,dbus,udev,kmod,openssh-server,python3,sudo,iproute2,procps,"
    "grub-pc-bin,grub2-common,initramfs-tools,zstd,dkms,linux-image-cloud-amd64"
)
BOOTSTRAP = (
    *("mmdebstrap", "--quiet", "--mode=root", "--variant=apt", "--dpkgopt=force-unsafe-io"),
    *("--skip=cleanup/apt/lists", '--aptopt=Acquire::Languages "none"'),
    *(f"--components={COMPONENTS}", f"--include={PACKAGES}"),
    '--customize-hook=chroot "$1" useradd --create-home --password "*" --shell /bin/bash admin',
    '--customize-hook=chroot "$1" systemctl mask apt-daily.timer apt-daily-upgrade.timer',
    "bookworm",
)


@dataclass(frozen=True)
class Versions:
    """The archive moves, so these are read from it. The root has the newest kernel, and no driver."""

    driver: str
    newest_driver: str
    kernel: str
    newest_kernel: str


def build() -> tuple[Path, Versions]:
    """A directory with `root`, the login key `key`, and `known_hosts`. Needs the network the first time."""
    base = cached("debian-root", repr(BOOTSTRAP), lambda directory: run(*BOOTSTRAP, directory / "root", timeout=1800))
    image = cached("debian-mirror", base.name, lambda directory: _add_mirror(base, directory))
    return image, Versions(**json.loads((image / "versions.json").read_text()))


def _add_mirror(base: Path, directory: Path) -> None:
    root = directory / "root"
    run("cp", "--archive", base / "root", root)
    versions, revision = _choose(root)
    pin = f"Package: src:nvidia-graphics-drivers\nPin: version {revision}\nPin-Priority: 1001\n"
    write_tree(root, {"etc/apt/preferences.d/download": pin})
    wanted = [f"linux-image-{versions.kernel}", f"linux-headers-{versions.kernel}", "nvidia-kernel-dkms"]
    wanted += ["nvidia-smi", "libcuda1", "nvidia-persistenced"]
    listing = run("chroot", root, "apt-get", "install", "-qq", "--no-install-recommends", "--print-uris", *wanted)
    (root / "etc/apt/preferences.d/download").unlink()
    indexes = run("chroot", root, "apt-get", "indextargets", "--format", "$(URI).xz", "Identifier: Packages")
    downloads = []
    for url in (*indexes.split(), *(shlex.split(line)[0] for line in listing.splitlines())):
        target = root / MIRROR / unquote(urlsplit(url).path).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        downloads += [url, target, ""]
    run("/usr/lib/apt/apt-helper", "-o", "APT::Sandbox::User=root", "download-file", *downloads)
    _switch_to_mirror(root)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", directory / "key")
    (directory / "known_hosts").write_text("* " + (root / "etc/ssh/ssh_host_ed25519_key.pub").read_text())
    (directory / "versions.json").write_text(json.dumps(asdict(versions)))


def _choose(root: Path) -> tuple[Versions, str]:
    """The oldest driver with its package's version, and the last kernel before the newest that still has headers."""

    def order(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    offers = run("chroot", root, "apt-cache", "madison", "nvidia-kernel-dkms")
    drivers = sorted({line.split("|")[1].strip() for line in offers.splitlines()}, key=order)
    names = set(run("chroot", root, "apt-cache", "pkgnames", "linux-").split())
    releases = re.findall(r"linux-headers-(6\.1\.0-\d+-cloud-amd64)\b", " ".join(names))
    kernels = sorted((release for release in releases if f"linux-image-{release}" in names), key=order)
    if len(drivers) < 2 or len(kernels) < 2:
        raise LabError(f"Debian offers no older pair to pin: drivers {drivers}, kernels {kernels}")
    return Versions(drivers[0].split("-")[0], drivers[-1].split("-")[0], kernels[-2], kernels[-1]), drivers[0]


def _switch_to_mirror(root: Path) -> None:
    """Add Debian's signed release files to the mirror, and make it the only source."""
    for path in (root / "var/lib/apt/lists").glob("*_dists_*"):
        if path.name.endswith("InRelease"):
            shutil.copy(path, root.joinpath(MIRROR, *path.name.split("_")[1:]))
        path.unlink()
    suites = sorted((root / MIRROR).glob("*/dists/*"))
    lines = (f"deb file:/{MIRROR}/{suite.parents[1].name} {suite.name} {COMPONENTS}\n" for suite in suites)
    # The cache outlives the week for which Debian's security suite is valid.
    settings = 'Acquire::Check-Valid-Until "false";\nAcquire::By-Hash "no";\n'
    write_tree(root, {"etc/apt/sources.list": "".join(lines), "etc/apt/apt.conf.d/mirror": settings})
