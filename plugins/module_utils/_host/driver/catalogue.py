"""Where NVIDIA publishes its packages, and what it calls them. To support another distribution, add to these tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..._core.errors import FleetError
from ..packages.model import Archive
from ..system.host import Platform

CUDA_REPOSITORIES = "https://developer.download.nvidia.com/compute/cuda/repos"
TOOLKIT_REPOSITORIES = "https://nvidia.github.io/libnvidia-container"
TOOLKIT_FINGERPRINT = "C95B321B61E88C1809C4F759DDCAE044F796ECB0"
EPEL = "https://dl.fedoraproject.org/pub/epel"
FIRST_OPEN_ONLY_BRANCH = 615


SOURCES = ("nvidia", "distribution", "mirror")


@dataclass(frozen=True)
class DriverNames:
    """The compute-only driver, from one branch on. What these packages depend on comes with them."""

    first_branch: int
    open: str
    # Empty if there is none.
    proprietary: str
    libraries: tuple[str, ...]
    # The packages of each component. Of "a|b", the first that is on offer is taken.
    components: Mapping[str, tuple[str, ...]]
    # Installed where the repository has them.
    optional: tuple[str, ...] = ()
    # Packages whose version need not be the driver's.
    independent: tuple[str, ...] = ("nvlsm", "infiniband-diags")
    # The module comes built, and signed for Secure Boot. Otherwise DKMS builds it.
    prebuilt: bool = False


@dataclass(frozen=True)
class KernelNames:
    """Kernel package names: {kernel} is the release, {series} its first two numbers, {variant} rpm's "-64k" if any."""

    required: tuple[str, ...]
    # A regular expression for what else is held if it is installed: the kernel's parts, and what would pull in another.
    followers: str
    # Globs that cover all of these.
    patterns: tuple[str, ...]
    optional: tuple[str, ...] = ()


@dataclass(frozen=True)
class Family:
    package_format: str
    # In NVIDIA's repository and in the distribution's own, each newest first.
    nvidia: tuple[DriverNames, ...]
    archive: tuple[DriverNames, ...]
    kernel: KernelNames
    # The repository in which a dnf distribution keeps its own driver.
    archive_repository: Archive | None = None


@dataclass(frozen=True)
class Epel:
    directory: str
    key_file: str
    key_fingerprint: str


@dataclass(frozen=True)
class Distribution:
    directory: str
    key_file: str
    key_fingerprint: str
    family: Family
    has_streams: bool = False
    # Set if the distribution has no dkms of its own.
    epel: Epel | None = None

    def cuda_repository(self, machine: str) -> str:
        return f"{CUDA_REPOSITORIES}/{self.directory}/{'sbsa' if machine == 'aarch64' else machine}"

    def toolkit_repository(self, machine: str) -> str:
        kind = self.family.package_format
        return f"{TOOLKIT_REPOSITORIES}/stable/{kind}/{ARCHITECTURES[machine] if kind == 'deb' else machine}"


# NVIDIA dropped the branch from these names at 580, and on rpm the hyphen too.
NVIDIA_COMPONENTS = {
    "persistenced": ("nvidia-persistenced|nvidia-compute-utils-{branch}",),
    "fabric_manager": (
        "nvidia-fabricmanager|nvidia-fabricmanager-{branch}|nvidia-fabric-manager",
        "libnvidia-nscq|libnvidia-nscq-{branch}",
    ),
    "nvlsm": ("nvlsm", "infiniband-diags"),
    "imex": ("nvidia-imex|nvidia-imex-{branch}",),
}
# From branch 620 Fabric Manager and IMEX have versions of their own. Only their libraries have the driver's.
DIRECT_PACKAGES = ("nvidia-fabricmanager-direct", "nvidia-imex-direct")
DIRECT_COMPONENTS = NVIDIA_COMPONENTS | {
    "fabric_manager": ("nvidia-fabricmanager-direct", "libnvidia-fmdrv1|libnvidia-fmdrv", "libnvidia-nscq"),
    "imex": ("nvidia-imex-direct", "libnvidia-imex1|libnvidia-imex"),
}
UBUNTU_COMPONENTS = {
    "persistenced": ("nvidia-compute-utils-{branch}-server",),
    "fabric_manager": ("nvidia-fabricmanager-{branch}", "libnvidia-nscq-{branch}"),
    "imex": ("nvidia-imex-{branch}",),
}
DEB_KERNEL = KernelNames(
    ("linux-image-{kernel}|linux-image-{kernel}-unsigned|linux-image-unsigned-{kernel}", "linux-headers-{kernel}"),
    r"linux-modules(-extra)?-{kernel}"
    r"|(?!.*\d+\.\d+\.\d+)linux-(image|headers|generic|virtual|lowlatency|aws|azure|gcp|oracle|nvidia|kvm)(-.+)?",
    ("linux-image-*", "linux-headers-*", "linux-modules-*"),
    # On Ubuntu it has the InfiniBand drivers, and those of some network cards.
    ("linux-modules-extra-{kernel}",),
)
RPM_FOLLOWERS = r"kernel[\d.]*(-[a-z64-]+)?-{kernel}"
EL_KERNEL = KernelNames(
    ("kernel{variant}-core-{kernel}", "kernel{variant}-devel-{kernel}"),
    RPM_FOLLOWERS,
    ("kernel*",),
    (
        # If this were left out it would be unlocked, and a system upgrade would fail on its locked parts.
        "kernel{variant}-{kernel}",
        "kernel{variant}-modules-{kernel}",
        # dkms asks for it, and left to dnf it would bring the newest kernel along.
        "kernel{variant}-devel-matched-{kernel}",
    ),
)
AMAZON_KERNEL = KernelNames(
    ("kernel{series}-{kernel}|kernel-{kernel}", "kernel{series}-devel-{kernel}|kernel-devel-{kernel}"),
    RPM_FOLLOWERS,
    ("kernel*",),
    ("kernel{series}-modules-extra-{kernel}", "kernel-modules-extra-{kernel}"),
)


def _with_direct(newest: DriverNames, *older: DriverNames) -> tuple[DriverNames, ...]:
    """Put the row for branch 620 before a repository's other rows."""
    independent = (*newest.independent, *DIRECT_PACKAGES)
    return replace(newest, first_branch=620, components=DIRECT_COMPONENTS, independent=independent), newest, *older


UBUNTU = Family(
    "deb",
    _with_direct(
        DriverNames(
            590, "nvidia-dkms-open", "nvidia-dkms", ("libnvidia-compute",), NVIDIA_COMPONENTS, ("nvidia-utils",)
        ),
        DriverNames(
            0,
            "nvidia-dkms-{branch}-open",
            "nvidia-dkms-{branch}",
            ("libnvidia-compute-{branch}",),
            NVIDIA_COMPONENTS,
            ("nvidia-utils-{branch}",),
        ),
    ),
    (
        DriverNames(
            0,
            "nvidia-dkms-{branch}-server-open",
            "nvidia-dkms-{branch}-server",
            ("libnvidia-compute-{branch}-server", "nvidia-utils-{branch}-server"),
            UBUNTU_COMPONENTS,
        ),
    ),
    DEB_KERNEL,
)
DEBIAN = Family(
    "deb",
    _with_direct(
        DriverNames(
            0,
            "nvidia-kernel-open-dkms",
            "nvidia-kernel-dkms",
            ("nvidia-driver-cuda",),
            NVIDIA_COMPONENTS,
            ("nvidia-smi",),
        ),
    ),
    (
        DriverNames(
            0,
            "nvidia-open-kernel-dkms",
            "nvidia-kernel-dkms",
            ("nvidia-smi", "libcuda1"),
            {"persistenced": ("nvidia-persistenced",)},
            independent=("nvidia-persistenced", "nvidia-modprobe", "nvidia-settings", "nvidia-xconfig", "libxnvctrl0"),
        ),
    ),
    DEB_KERNEL,
)
RPM_NAMES = _with_direct(
    DriverNames(0, "kmod-nvidia-open-dkms", "kmod-nvidia-latest-dkms", ("nvidia-driver-cuda",), NVIDIA_COMPONENTS),
)
EL = Family("rpm", RPM_NAMES, (), EL_KERNEL)
ALMA = Family(
    "rpm",
    RPM_NAMES,
    _with_direct(DriverNames(0, "nvidia-open-kmod", "", ("nvidia-driver-cuda",), NVIDIA_COMPONENTS, prebuilt=True)),
    EL_KERNEL,
    Archive("almalinux-nvidia", "almalinux-release-nvidia-driver"),
)
AMAZON = Family("rpm", RPM_NAMES, RPM_NAMES, AMAZON_KERNEL, Archive("amazonlinux-nvidia", "nvidia-release"))

# Ubuntu's archive has each branch twice, and the desktop's packages conflict with the server's.
DESKTOP_PACKAGES = r"(?!.*(fabricmanager|nscq|imex)).+-\d{3}(-open)?"

KEY_2022 = ("3bf863cc.pub", "EB693B3035CD5710E231E123A4B469963BF863CC")
RPM_KEY_2022 = ("D42D0685.pub", "610C7B14E068A878070DA4E99CD0A493D42D0685")
EPEL_8 = Epel("8", "RPM-GPG-KEY-EPEL-8", "94E279EB8D8F25B21810ADF121EA45AB2F86D6A1")
EPEL_9 = Epel("9", "RPM-GPG-KEY-EPEL-9", "FF8AD1344597106ECE813B918A3872BF3228467C")
# "10z" follows the newest released minor version, and "10" the one that is still to come.
EPEL_10 = Epel("10z", "RPM-GPG-KEY-EPEL-10", "7D8D15CBFC4E62688591FB2633D98517E37ED158")
EL_RELEASES = {
    "8": Distribution("rhel8", *RPM_KEY_2022, EL, has_streams=True, epel=EPEL_8),
    "9": Distribution("rhel9", *RPM_KEY_2022, EL, has_streams=True, epel=EPEL_9),
    "10": Distribution("rhel10", "CDF6BA43.pub", "327FC5D76A76DC2099AEF71F7ABC4241CDF6BA43", EL, epel=EPEL_10),
}
DISTRIBUTIONS = {
    ("ubuntu", "22.04"): Distribution("ubuntu2204", *KEY_2022, UBUNTU),
    ("ubuntu", "24.04"): Distribution("ubuntu2404", *KEY_2022, UBUNTU),
    ("ubuntu", "26.04"): Distribution("ubuntu2604", "60DF8A40.pub", "14BAFBC7562AD710CA04E69905FBB6DA60DF8A40", UBUNTU),
    ("debian", "12"): Distribution("debian12", *KEY_2022, DEBIAN),
    ("debian", "13"): Distribution("debian13", "8793F200.pub", "02182E60104FCDC26EAE1B8597A5D4CB8793F200", DEBIAN),
    **{(name, release): row for name in ("rhel", "rocky") for release, row in EL_RELEASES.items()},
    ("almalinux", "8"): EL_RELEASES["8"],
    **{("almalinux", release): replace(EL_RELEASES[release], family=ALMA) for release in ("9", "10")},
    ("amzn", "2023"): Distribution("amzn2023", *RPM_KEY_2022, AMAZON, has_streams=True),
}
# Each machine, and Debian's name for it.
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

STREAM_MODULE = "nvidia-driver"
STREAMS = {"open": "{branch}-open", "proprietary": "{branch}-dkms"}
# What the package manager needs before it can hold anything.
HOLDING_TOOLS = {"deb": (), "rpm": ("python3-dnf-plugin-versionlock",)}

# A package belongs to the driver if one of these fits its name and it is numbered like a driver.
DRIVER_PATTERNS = (
    "nvidia-*",
    "libnvidia-*",
    "cuda-drivers*",
    "libcuda*",
    "libnvcuvid*",
    "libnvoptix*",
    "libnvsdm*",
    "libxnvctrl*",
    "lib*-nvidia*",
    "firmware-nvidia-*",
    "kmod-nvidia-*",
    "xorg-x11-nvidia*",
    "xserver-xorg-video-nvidia*",
)
# Packages that hold a kernel module or demand one, and so cannot stay through a change of flavour.
FLAVOUR_PATTERNS = {
    "open": r"(kmod-)?nvidia-(.+-)?open(-.+)?",
    "proprietary": r"cuda-drivers(-.+)?|nvidia-kernel-dkms|nvidia-(dkms|kernel-source)(-\d+)?(-server)?"
    r"|nvidia-(driver|headless|headless-no-dkms)-\d+(-server)?|kmod-nvidia-latest-dkms",
}
# Modules that come built for one kernel. They would shadow the one that DKMS builds.
PREBUILT_MODULES = r"linux-(modules|objects|signatures)-nvidia-\d+.*|kmod-nvidia-(open-)?\d.*"
# The same holds between a distribution's signed module and the packages for DKMS.
SIGNED_MODULES = r"nvidia-open-kmod|kmod-nvidia-open"
DKMS_MODULES = r"kmod-nvidia-.+-dkms"

TOOLKIT_PACKAGES = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)


def look_up(platform: Platform) -> Distribution:
    releases = (platform.release, platform.release.partition(".")[0])
    rows = (DISTRIBUTIONS.get((platform.distribution, release)) for release in releases)
    distribution = next(filter(None, rows), None)
    if not distribution or platform.machine not in ARCHITECTURES:
        raise FleetError(
            f"This host runs {platform.distribution} {platform.release} on {platform.machine}, which is not supported. "
            f"Use {', '.join(map(' '.join, DISTRIBUTIONS))}, on {' or '.join(ARCHITECTURES)}."
        )
    return distribution
