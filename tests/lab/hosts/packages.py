"""What the stand-in repositories offer: NVIDIA's package names and dependency shapes, with tiny contents.

As at NVIDIA, packages at the top ask for `>=` and those below for `=`, so naming only the top gives a mixed driver.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..commands import FILES, run

# Each driver, and the CUDA version that it reports.
DRIVERS = {"570.211.01": 12080, "580.105.08": 13000, "580.178.04": 13000, "595.91.07": 13020, "615.71.09": 13040}
DRIVERS["620.70.06"] = 13050
TOOLKITS = ("1.18.2", "1.19.1", "1.20.0")
LIBRARY = "usr/lib/libnvidia-ml.so.1"
AUTOINSTALL = "#!/bin/sh\ndkms autoinstall\n"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    # In the relations, "=" and ">=" stand for this package's own version.
    depends: str = ""
    conflicts: str = ""
    provides: str = ""
    files: dict[str, str | bytes] = field(default_factory=dict)

    def control(self, architecture: str) -> str:
        relations = {"Depends": self.depends, "Conflicts": self.conflicts, "Replaces": self.conflicts}
        fields = {
            "Package": self.name,
            "Version": self.version,
            "Architecture": architecture,
            "Maintainer": "The lab <lab@example.invalid>",
            **{key: re.sub(r"\((>?=)\)", rf"(\1 {self.version})", text) for key, text in relations.items()},
            "Provides": self.provides,
            "Description": "stand-in",
        }
        return "".join(f"{key}: {value}\n" for key, value in fields.items() if value)


def catalogue(nvidia_smi: Path, scratch: Path) -> dict[str, list[Package]]:
    """The packages of each repository."""
    program = nvidia_smi.read_bytes()
    libraries = {version: compile_library(program, version, scratch) for version in DRIVERS}
    return {
        "distribution": list(_distribution()),
        "debian12": [
            Package("nvlsm", "2025.10.14-1"),
            *_dcgm(),
            *(each for version in DRIVERS for each in _debian(version, program, libraries[version])),
        ],
        "ubuntu2404": [each for version in DRIVERS for each in _ubuntu(version, program, libraries[version])],
        "toolkit": [each for version in TOOLKITS for each in toolkit(version)],
    }


def compile_library(program: bytes, version: str, scratch: Path) -> bytes:
    names = sorted({name.decode() for name in re.findall(rb"\bnvml[A-Z]\w+", program)})
    stubs, library = scratch / "stubs.c", scratch / "library.so"
    stubs.write_text("".join(f"__attribute__((weak)) int {name}(void) {{ return 3; }}\n" for name in names))
    settings = (f'-DVERSION="{version}"', f"-DCUDA={DRIVERS[version]}")
    # An old dialect keeps the library to symbols that the hosts' C library has, whatever this machine's is.
    run("gcc", "-std=gnu11", "-shared", "-fPIC", *settings, "-o", library, FILES / "nvml.c", stubs)
    return library.read_bytes()


def _distribution() -> Iterator[Package]:
    kernel = os.uname().release
    headers = {f"usr/lib/modules/{kernel}/build/Makefile": "", "DEBIAN/postinst": "#!/bin/sh\ndkms autoinstall || :\n"}
    yield Package("dkms", "3.0.10-8", files={"usr/sbin/dkms": (FILES / "dkms").read_text()})
    yield Package(f"linux-headers-{kernel.lower()}", "1.0-1", files=headers)
    yield Package(f"linux-image-{kernel.lower()}", "1.0-1", files={f"boot/vmlinuz-{kernel}": ""})
    yield Package("infiniband-diags", "44.0-2")
    yield Package("trainer", "1.0-1", "libcuda1 (<< 590)")


def _dcgm() -> Iterator[Package]:
    """Its dcgmi prints /etc/lab/diagnosis, if its service runs."""
    refusal = "echo 'Error: unable to establish a connection to the specified host: localhost'; exit 255"
    program = f"#!/bin/sh\nsystemctl -q is-active nvidia-dcgm || {{ {refusal}; }}\ncat /etc/lab/diagnosis\n"
    files, stem = service("nvidia-dcgm") | {"usr/bin/dcgmi": program}, "datacenter-gpu-manager"
    yield Package(stem, "1:3.3.9", files=files)
    for version in ("1:4.5.2-1", "1:4.6.0-1"):
        yield Package(f"{stem}-4-core", version, conflicts=stem, files=files)
        yield from (Package(f"{stem}-4-cuda{major}", version, f"{stem}-4-core (=)") for major in (12, 13))


def flavours(version: str) -> list[str]:
    return ["open", "proprietary"] if version < "615" else ["open"]


def _module(name: str, version: str, revision: str, flavour: str, depends: str) -> Package:
    files: dict[str, str | bytes] = {
        "usr/src/nvidia/source": f"{version} {flavour}\n",
        "DEBIAN/postinst": AUTOINSTALL,
        "DEBIAN/prerm": "#!/bin/sh\ndkms remove\n",
    }
    return Package(name, version + revision, f"dkms, {depends}", "nvidia-dkms-kernel", "nvidia-dkms-kernel", files)


def _fabric(version: str, revision: str) -> Iterator[Package]:
    if version >= "620":
        yield from _direct_fabric(version + revision)
        return
    branch = f"-{version[:3]}" if version < "580" else ""
    for stem in ("nvidia-fabricmanager", "libnvidia-nscq", "nvidia-imex"):
        files = {} if stem.startswith("lib") else service(stem)
        yield Package(stem + branch, version + revision, "", f"{stem}-any", f"{stem}-any", files)


def _direct_fabric(driver: str) -> Iterator[Package]:
    """From 620 the daemons have versions of their own, and the old names only lead to them."""
    yield Package("libnvidia-nscq", driver, "", "libnvidia-nscq-any", "libnvidia-nscq-any")
    for stem, library in (("nvidia-fabricmanager", "libnvidia-fmdrv1"), ("nvidia-imex", "libnvidia-imex1")):
        yield Package(library, driver)
        yield Package(f"{stem}-direct", "2.0.0.rel106-1", "", f"{stem}-any", f"{stem}-any", service(stem))
        yield Package(stem, "620-1", f"{stem}-direct")


def service(name: str) -> dict[str, str | bytes]:
    unit = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    return {f"usr/lib/systemd/system/{name}.service": unit}


def _debian(version: str, program: bytes, library: bytes) -> Iterator[Package]:
    full = f"{version}-1"
    for flavour in flavours(version):
        name = "nvidia-kernel-open-dkms" if flavour == "open" else "nvidia-kernel-dkms"
        yield _module(name, version, "-1", flavour, "firmware-nvidia-gsp (=), nvidia-kernel-support (=)")
    yield Package("nvidia-open", full, "nvidia-kernel-open-dkms (>=), nvidia-driver-cuda (>=)")
    # From 615 this one installs cleanly and brings no driver.
    proprietary = "nvidia-kernel-dkms (>=), nvidia-driver-cuda (>=)" if "proprietary" in flavours(version) else ""
    yield Package("cuda-drivers", full, proprietary)
    tools = "libcuda1 (=), libnvidia-ml1 (=), nvidia-persistenced (>=)"
    yield Package("nvidia-driver-cuda", full, tools, files={"usr/bin/nvidia-smi": program})
    yield Package("nvidia-kernel-support", full, "nvidia-modprobe (>=)")
    yield Package("libcuda1", full, "libnvidia-ptxjitcompiler1 (=)")
    yield Package("libnvidia-ml1", full, files={LIBRARY: library})
    for name in ("firmware-nvidia-gsp", "libnvidia-ptxjitcompiler1", "nvidia-modprobe"):
        yield Package(name, full)
    yield Package("nvidia-persistenced", full, files=service("nvidia-persistenced"))
    yield from _fabric(version, "-1")


def _ubuntu(version: str, program: bytes, library: bytes) -> Iterator[Package]:
    branch = f"-{version[:3]}" if version < "590" else ""
    full = f"{version}-1ubuntu1"

    def one_branch_only(stem: str, depends: str = "", files: dict[str, str | bytes] | None = None) -> Package:
        return Package(stem + branch, full, depends, f"{stem}-any", f"{stem}-any", files or {})

    for flavour in flavours(version):
        name = f"nvidia-dkms{branch}{'-open' if flavour == 'open' else ''}"
        yield _module(name, version, "-1ubuntu1", flavour, f"nvidia-kernel-common{branch} (=)")
    yield Package(f"nvidia-open{branch}", full, f"nvidia-dkms{branch}-open (>=), libnvidia-compute{branch} (>=)")
    yield Package("nvidia-modprobe", full)
    yield one_branch_only("nvidia-kernel-common", "nvidia-modprobe (>=)")
    yield from _fabric(version, "-1")
    daemon = f"nvidia-compute-utils{branch}" if branch else "nvidia-persistenced"
    yield Package(daemon, full, "", "persistenced-any", "persistenced-any", service("nvidia-persistenced"))
    if branch:
        yield one_branch_only("libnvidia-compute", files={LIBRARY: library})
        yield one_branch_only("nvidia-utils", f"libnvidia-compute{branch} (=)", {"usr/bin/nvidia-smi": program})
    else:
        yield one_branch_only("libnvidia-compute", files={LIBRARY: library, "usr/bin/nvidia-smi": program})


def toolkit(version: str) -> Iterator[Package]:
    full = f"{version}-1"
    ctk = {"usr/bin/nvidia-ctk": f"#!/bin/sh\necho 'NVIDIA Container Toolkit CLI version {version}'\n"}
    yield Package("nvidia-container-toolkit", full, "nvidia-container-toolkit-base (=), libnvidia-container-tools (>=)")
    yield Package("nvidia-container-toolkit-base", full, files=ctk)
    yield Package("libnvidia-container-tools", full, "libnvidia-container1 (>=)")
    yield Package("libnvidia-container1", full)
