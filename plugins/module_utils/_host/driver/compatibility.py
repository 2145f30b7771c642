"""What a host's GPUs need, and the checks that come before any change to its driver. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.values import version_order
from ..system.hardware import Filesystem, Hardware


@dataclass(frozen=True)
class Generation:
    name: str
    first_device: int
    first_branch: int = 0
    last_branch: int | None = None
    only_flavour: str | None = None
    last_cuda: int | None = None


# NVIDIA hands out PCI device ids in rising order. Newest first.
GENERATIONS = (
    Generation("Blackwell or later", 0x2900, first_branch=570, only_flavour="open"),
    Generation("Ada", 0x2680, first_branch=520),
    Generation("Ampere", 0x2400, first_branch=450),
    Generation("Grace Hopper", 0x2340, first_branch=520, only_flavour="open"),
    Generation("Hopper", 0x2300, first_branch=520),
    Generation("Ampere", 0x2200, first_branch=450),
    Generation("Turing", 0x2180, first_branch=410),
    Generation("Ampere", 0x2000, first_branch=450),
    Generation("Turing", 0x1E00, first_branch=410),
    Generation("Maxwell, Pascal or Volta", 0x1340, last_branch=580, only_flavour="proprietary", last_cuda=12),
    Generation("Kepler or earlier", 0, last_branch=470, only_flavour="proprietary", last_cuda=11),
)
# The first branch whose release notes name a model. An earlier one may work, so these only warn.
MODELS = {
    0x2335: ("H200", 550),
    0x233B: ("H200", 550),
    0x2342: ("GH200", 545),
    0x2348: ("GH200", 545),
    0x26B9: ("L40S", 535),
    0x27B8: ("L4", 530),
    0x2BB5: ("RTX PRO 6000", 575),
    0x3182: ("B300", 580),
    0x31C2: ("GB300", 580),
}
# GB200 and GB300: the rack's switch trays run Fabric Manager, and the hosts run IMEX.
RACK_SCALE = frozenset({0x2941, 0x31C2})

# The oldest driver for each CUDA. A major version alone stands for minor-version compatibility.
CUDA_DRIVERS = {
    "11": "450.80.02", "11.0": "450.51.05", "11.1": "455.23", "11.2": "460.27.03", "11.3": "465.19.01",
    "11.4": "470.42.01", "11.5": "495.29.05", "11.6": "510.39.01", "11.7": "515.43.04", "11.8": "520.61.05",
    "12": "525.60.13", "12.0": "525.60.13", "12.1": "530.30.02", "12.2": "535.54.03", "12.3": "545.23.06",
    "12.4": "550.54.14", "12.5": "555.42.02", "12.6": "560.28.03", "12.8": "570.26", "12.9": "575.51.03",
    "13": "580", "13.0": "580.65.06", "13.1": "590.44.01", "13.2": "595", "13.3": "610", "13.4": "615",
    "13.5": "620",
}  # fmt: skip
# Estimates: the installed files; the downloads and the build; a kernel with its initramfs.
DRIVER_MIB = {"/usr": 1536, "/var": 1024}
KERNEL_MIB = {"/usr": 512, "/boot": 150}


@dataclass(frozen=True)
class Obstacles:
    rejects_built_modules: bool = False
    has_run_installer: bool = False
    filesystems: tuple[Filesystem, ...] = ()


def components_for(hardware: Hardware, fabric_manager: bool | None, persistence_daemon: bool) -> frozenset[str]:
    rack_scale = not RACK_SCALE.isdisjoint(hardware.gpus)
    if fabric_manager is None:
        fabric_manager = (hardware.has_nvswitch or hardware.has_managed_switch) and not rack_scale
    wanted = {
        "persistenced": persistence_daemon,
        "fabric_manager": fabric_manager,
        "nvlsm": fabric_manager and hardware.has_managed_switch,
        "imex": rack_scale,
    }
    return frozenset(name for name, needed in wanted.items() if needed)


def needed_flavour(hardware: Hardware) -> str | None:
    return next(filter(None, (_generation(device).only_flavour for device in hardware.gpus)), None)


def check_gpus(hardware: Hardware, version: str, flavour: str) -> None:
    branch = version_order(version)[0]
    for device in hardware.gpus:
        generation = _generation(device)
        if branch < generation.first_branch:
            raise FleetError(
                f"Driver {version} is too old for {_named(device)}. "
                f"Choose a version from branch {generation.first_branch} on."
            )
        if generation.last_branch and branch > generation.last_branch:
            raise FleetError(
                f"Driver {version} no longer supports {_named(device)}. "
                f"Choose a version from branch {generation.last_branch} or before."
            )
        if generation.only_flavour not in (None, flavour):
            raise FleetError(
                f"The {flavour} kernel module cannot drive {_named(device)}. "
                f"Set module_flavour to '{generation.only_flavour}'."
            )


def model_warnings(hardware: Hardware, version: str) -> list[str]:
    models = sorted({MODELS[device] for device in hardware.gpus if device in MODELS})
    return [
        f"NVIDIA lists the {name} from branch {branch} on, so driver {version} may not find it."
        for name, branch in models
        if version_order(version)[0] < branch
    ]


def check_cuda(declared: object, hardware: Hardware, version: str) -> None:
    if declared is None or declared == "":
        return
    if isinstance(declared, float):
        raise FleetError(f'cuda_version was read as the number {declared}. Put it in quotes, like "12.8".')
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:\.\d+)?", str(declared).strip(), re.ASCII)
    if not match or match[1] not in CUDA_DRIVERS:
        raise FleetError(f"cuda_version is {declared!r}. Leave it unset, or choose one of {', '.join(CUDA_DRIVERS)}.")
    cuda, major = match[1], match[1].partition(".")[0]
    if version_order(version) < version_order(CUDA_DRIVERS[cuda]):
        compatible = version_order(version) >= version_order(CUDA_DRIVERS[major])
        other = (
            f'set cuda_version to "{major}" to rely on minor-version compatibility' if compatible else "an older CUDA"
        )
        raise FleetError(
            f"CUDA {cuda} needs driver {CUDA_DRIVERS[cuda]} or later, and {version} is declared. "
            f"Choose a newer driver, or {other}."
        )
    for device in hardware.gpus:
        if (last := _generation(device).last_cuda) and int(major) > last:
            raise FleetError(f"CUDA {cuda} no longer supports {_named(device)}. Use CUDA {last}.")


def check_secure_boot(obstacles: Obstacles) -> None:
    if obstacles.rejects_built_modules:
        raise FleetError(
            "Secure Boot is on, and mokutil shows no enrolled DKMS key, so the kernel would reject the module. Enrol "
            "the key with 'mokutil --import' and confirm it at the boot console, or turn Secure Boot off."
        )


def check_space(obstacles: Obstacles, driver: bool, kernel: bool) -> None:
    for filesystem in obstacles.filesystems:
        needs = {
            name: DRIVER_MIB.get(name, 0) * driver + KERNEL_MIB.get(name, 0) * kernel for name in filesystem.directories
        }
        if filesystem.free_mib < sum(needs.values()):
            raise FleetError(
                f"The filesystem of {' and '.join(filter(needs.get, needs))} has {filesystem.free_mib} MiB free, "
                f"and this change needs about {sum(needs.values())} MiB. Free some space, then run again."
            )


def _generation(device: int) -> Generation:
    return next(generation for generation in GENERATIONS if device >= generation.first_device)


def _named(device: int) -> str:
    return f"this host's GPU 10de:{device:04x} ({_generation(device).name})"
