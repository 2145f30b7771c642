"""The stand-in repositories for dnf: signed packages with NVIDIA's names, and module streams for EL 9."""

from __future__ import annotations

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from ..commands import FILES, cached, run, write_tree
from . import enterprise, packages
from .packages import DRIVERS, TOOLKITS, Package
from .repository import signing_keys

KERNELS = (enterprise.KERNEL_VERSION, "5.14.0-611.el")
# The repository in which a distribution keeps its own driver.
ARCHIVES = {"almalinux": "almalinux-nvidia", "amzn": "amazonlinux-nvidia"}
MODULES = {"open": "kmod-nvidia-open-dkms", "proprietary": "kmod-nvidia-latest-dkms"}
# On an upgrade rpm runs the old package's scripts after the new one's, so the build comes last of all.
SCRIPTS = {"posttrans": "dkms autoinstall || :", "preun": '[ "$1" != 0 ] || dkms remove'}


def build(image: Path) -> Path:
    sources = (Path(__file__), Path(packages.__file__), FILES / "nvml.c", FILES / "dkms")
    recipe = "".join([image.name, enterprise.KERNEL, *(path.read_text() for path in sources)])
    return cached("host-rpms", recipe, functools.partial(_publish, image))


def _publish(image: Path, directory: Path) -> None:
    program = (image / "nvidia-smi").read_bytes()
    with tempfile.TemporaryDirectory(dir="/tmp") as name, signing_keys(Path(name), directory) as gpg:
        scratch = Path(name)
        for version in KERNELS:
            _build(list(_kernel(version)), directory / "baseos", scratch)
        _build(list(_base()), directory / "baseos", scratch)
        _build([_dkms("3.2.1-1")], directory / "tools", scratch)
        epel = directory / f"epel/9/Everything/{os.uname().machine}"
        # EPEL's bash stands for all that must not come from there.
        _build([_dkms("3.2.2-1"), Package("bash", "9.9-1", provides="/bin/sh")], epel, scratch)
        shutil.copy(directory / "distribution.pub", directory / "epel/RPM-GPG-KEY-EPEL-9")
        for version in TOOLKITS:
            _build(list(packages.toolkit(version)), directory / "toolkit", scratch)
        drivers = {
            each: list(_driver(each, program, packages.compile_library(program, each, scratch))) for each in DRIVERS
        }
        for offered in drivers.values():
            # The two modules own the same file, so they cannot share a build.
            for batch in (offered[:1], offered[1:]):
                _build(batch, directory / "rhel10", scratch)
        signer = (
            f"--define=_gpg_path {scratch}",
            f"--define=__gpg {shutil.which('gpg')}",
        )
        for folder, key in ((directory / "rhel10", "nvidia@"), (epel, "distribution@")):
            run("rpmsign", *signer, f"--define=_gpg_name {key}", "--addsign", *folder.glob("*.rpm"))
        shutil.copytree(directory / "rhel10", directory / "rhel9")
        _add_archives(directory, scratch)
        for repository in ("baseos", "tools", epel, "toolkit", "rhel9", "rhel10", *ARCHIVES.values()):
            run("createrepo_c", directory / repository)
        (scratch / "modules.yaml").write_text(yaml.safe_dump_all(_streams(drivers)))
        for repository in ("rhel9", ARCHIVES["almalinux"]):
            run("modifyrepo_c", "--mdtype=modules", scratch / "modules.yaml", directory / repository / "repodata")
        gpg("--local-user", "nvidia@", "--armor", "--detach-sign", directory / "toolkit/repodata/repomd.xml")


def _add_archives(directory: Path, scratch: Path) -> None:
    for name in ARCHIVES.values():
        shutil.copytree(directory / "rhel10", directory / name)
    for version, kernel in zip(("580.178.04", "595.91.07"), KERNELS, strict=True):
        _build(list(_signed_module(version, kernel)), directory / ARCHIVES["almalinux"], scratch)
    # Amazon's name for the kernel's image, and one package with a second revision.
    extras = [Package("kernel", KERNELS[0]), Package("nvidia-modprobe", "3:580.178.04-2.el")]
    _build(extras, directory / ARCHIVES["amzn"], scratch)


def _base() -> Iterator[Package]:
    yield Package("bash", "5.1.8-9", provides="/bin/sh")
    yield Package("python3-dnf-plugin-versionlock", "4.3.0-16")


def _dkms(version: str) -> Package:
    return Package("dkms", version, "kernel-devel-matched", files={"usr/sbin/dkms": (FILES / "dkms").read_text()})


def _signed_module(version: str, kernel: str) -> Iterator[Package]:
    """AlmaLinux's, which comes built for one kernel."""
    full, path = f"3:{version}-1.el", f"usr/lib/modules/{kernel}.{os.uname().machine}/updates/dkms/nvidia.ko"
    needs = f"kernel-core >= {kernel}, nvidia-kmod-common (=)"
    yield Package("kmod-nvidia-open", full, needs, files={path: f"{version} open\n"})
    yield Package("nvidia-open-kmod", full, "kmod-nvidia-open (=)")


def _kernel(version: str) -> Iterator[Package]:
    release, side_by_side = f"{version}.{os.uname().machine}", "installonlypkg(kernel)"
    yield Package("kernel-core", version, provides=side_by_side, files={f"boot/vmlinuz-{release}": ""})
    headers: dict[str, str | bytes] = {f"usr/lib/modules/{release}/build/Makefile": ""}
    yield Package("kernel-devel", version, provides=side_by_side, files=headers)
    yield Package("kernel-devel-matched", version, "kernel-core (=), kernel-devel (=)")
    yield Package("kernel-modules-extra", version, "kernel-core (=)", provides=side_by_side)
    if version == KERNELS[0]:
        # It stands for a part that a later kernel does not have.
        yield Package("kernel-modules-internal", version, "kernel-core (=)", provides=side_by_side)


def _driver(version: str, program: bytes, library: bytes) -> Iterator[Package]:
    full, flavours = f"3:{version}-1.el", packages.flavours(version)
    for flavour in flavours:
        rivals = ", ".join(name for name in MODULES.values() if name != MODULES[flavour])
        source: dict[str, str | bytes] = {"usr/src/nvidia/source": f"{version} {flavour}\n"}
        yield Package(MODULES[flavour], full, "dkms, nvidia-kmod-common (=)", rivals, files=source)
    yield Package("nvidia-kmod-common", full, "nvidia-modprobe (>=)")
    yield Package("nvidia-modprobe", full)
    tools = "nvidia-driver-cuda-libs (=), nvidia-persistenced (=)"
    yield Package("nvidia-driver-cuda", full, tools, files={"usr/bin/nvidia-smi": program})
    yield Package("nvidia-driver-cuda-libs", full, files={packages.LIBRARY: library})
    yield Package("nvidia-persistenced", full, files=packages.service("nvidia-persistenced"))
    older = version < "580"
    manager = "nvidia-fabric-manager" if older else "nvidia-fabricmanager"
    if version >= "620":
        yield Package("libnvidia-fmdrv", full)
        yield Package(f"{manager}-direct", "2.0.0-1", files=packages.service(manager))
    else:
        yield Package(manager, f"{version}-1", files=packages.service("nvidia-fabricmanager"))
    yield Package(f"libnvidia-nscq-{version[:3]}" if older else "libnvidia-nscq", f"{version}-1")


def _streams(drivers: dict[str, list[Package]]) -> Iterator[dict[str, object]]:
    streams: dict[str, list[str]] = {}
    for version, offered in drivers.items():
        for flavour in packages.flavours(version):
            rivals = set(MODULES.values()) - {MODULES[flavour]}
            names = [
                f"{each.name}-{'' if ':' in each.version else '0:'}{each.version}.{os.uname().machine}"
                for each in offered
                if each.name not in rivals
            ]
            branch = version[:3]
            for stream in (f"{branch}-open", "open-dkms") if flavour == "open" else (f"{branch}-dkms", "latest-dkms"):
                streams.setdefault(stream, []).extend(names)
    for stream, names in streams.items():
        identity = {
            "name": "nvidia-driver",
            "stream": stream,
            "version": 1,
            "context": "0000",
            "arch": os.uname().machine,
        }
        texts = {"summary": "stand-in", "description": "stand-in", "license": {"module": ["MIT"]}}
        yield {"document": "modulemd", "version": 2, "data": {**identity, **texts, "artifacts": {"rpms": names}}}
    yield {"document": "modulemd-defaults", "version": 1, "data": {"module": "nvidia-driver", "stream": "open-dkms"}}


def _build(offered: Sequence[Package], folder: Path, scratch: Path) -> None:
    """As the subpackages of one spec, which is much quicker than one build each."""
    work = Path(tempfile.mkdtemp(dir=scratch))
    text = "Name: stand-in\nVersion: 1\nRelease: 1\nSummary: stand-in\nLicense: MIT\n%description\nstand-in\n"
    for package in offered:
        write_tree(work / "root", package.files)
        text += _subpackage(package)
    (work / "root").mkdir(exist_ok=True)
    (work / "spec").write_text(text)
    settings = (f"_topdir {work}", f"_rpmdir {folder}", "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.rpm")
    settings += (f"_dbpath {work}/db", "_build_id_links none", "_binary_payload w1.gzdio")
    run("rpmbuild", "-bb", f"--buildroot={work / 'root'}", *(f"--define={each}" for each in settings), work / "spec")


def _subpackage(package: Package) -> str:
    epoch, _colon, rest = package.version.rpartition(":")
    version, release = rest.split("-")
    fields = {
        "Epoch": epoch,
        "Version": version,
        "Release": release,
        "Summary": "stand-in",
        "AutoReqProv": "no",
        "Requires": re.sub(r"\((>?=)\)", rf"\1 {package.version}", package.depends),
        "Conflicts": package.conflicts,
        "Provides": package.provides,
    }
    sections = {
        "package": "\n".join(f"{key}: {value}" for key, value in fields.items() if value),
        "description": "stand-in",
        **(SCRIPTS if package.name in MODULES.values() else {}),
        "files": "\n".join(f"/{path}" for path in package.files),
    }
    return "".join(f"%{section} -n {package.name}\n{body}\n" for section, body in sections.items())
