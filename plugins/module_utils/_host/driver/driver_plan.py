"""The rules for the driver's kernel, module and services, on top of those for its packages. Pure."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace

from ..._core.errors import FleetError, some
from ..._core.steps import DISRUPTIVE, Consent, Plan, Step, steps_in
from ..packages.model import FileChange, Transaction
from ..system.boot import BootLoader
from ..system.gpus import KernelModule
from ..system.services import Service
from . import catalogue, compatibility, kernel, service_plan
from .package_plan import Hold, PackageWorld, Release, plan_packages, write_step
from .spec import DriverSpec, installed_flavour

NOUVEAU_FILE = "/etc/modprobe.d/gpufleet-nouveau.conf"
# nvlsm reaches the switches through this module.
UMAD_FILE = "/etc/modules-load.d/gpufleet-nvlsm.conf"
UMAD_MODULE = "ib_umad"
# No package manager says who holds a package, so this lists the kernels that we may hold, one a line.
KERNEL_NOTE = "/var/lib/gpufleet/pinned-kernel"


@dataclass(frozen=True)
class DriverWorld:
    packages: PackageWorld
    loaded: KernelModule | None = None
    # The version of the module on disk, for the pinned kernel.
    built: str | None = None
    nouveau_loaded: bool = False
    can_build: bool = False
    # This run has installed packages, whose own scripts may have built for another kernel only.
    just_installed: bool = False
    # The running kernel, if it is not the pinned one.
    other_kernel: str | None = None
    has_kernel_image: bool = True
    loader: BootLoader | None = None
    has_gpus: bool = True
    lacks_umad: bool = False
    file_changes: tuple[FileChange, ...] = ()
    services: Mapping[str, Service] = field(default_factory=dict)
    # The content of KERNEL_NOTE.
    kernel_note: bytes | None = None
    # The kernels that `unproven_modules` were built for, as far as that is known.
    module_kernels: tuple[str, ...] = ()
    obstacles: compatibility.Obstacles = field(default_factory=compatibility.Obstacles)


@dataclass(frozen=True)
class Build:
    pass


@dataclass(frozen=True)
class Uninstall:
    pass


@dataclass(frozen=True)
class Load:
    module: str = "nvidia"


@dataclass(frozen=True)
class SetBootKernel:
    loader: str


@dataclass(frozen=True)
class ReleaseBootKernel:
    pass


def wanted_files(spec: DriverSpec) -> dict[str, bytes | None]:
    header = b"# Managed by gpufleet.core.\n"
    return {
        NOUVEAU_FILE: header + b"blacklist nouveau\noptions nouveau modeset=0\n" if spec.present else None,
        UMAD_FILE: header + f"{UMAD_MODULE}\n".encode() if spec.present and "nvlsm" in spec.components else None,
    }


def unproven_modules(spec: DriverSpec, world: DriverWorld) -> dict[str, str | None]:
    """Return the packages of a prebuilt module that a transaction needs, unless it is seen to fit the pinned kernel."""
    if not (spec.present and spec.prebuilt and (simulated := world.packages.simulated)):
        return {}
    staying = {} if world.built == spec.version else world.packages.installed
    versions = {**{name: package.version for name, package in staying.items()}, **simulated.install}
    return {name: version for name, version in versions.items() if re.fullmatch(catalogue.SIGNED_MODULES, name)}


def next_version(spec: DriverSpec, world: DriverWorld) -> str | None:
    """Return the version that the plan would load in place of what runs now, if any."""
    if not spec.present or not world.has_gpus or (world.loaded and world.loaded.version == spec.version):
        return None
    return spec.version if spec.allow_reboot or not reboot_reason(spec, world) else None


def reboot_reason(spec: DriverSpec, world: DriverWorld) -> str | None:
    """Say why only a reboot can bring the running system to what is declared, or return None."""
    if not spec.present and not world.loaded:
        return None
    is_wanted = spec.present and world.loaded == KernelModule(spec.version, spec.flavour)
    running = world.other_kernel or spec.kernel
    return kernel.reboot_reason(world.loaded, is_wanted, running, spec.kernel, world.nouveau_loaded)


def warnings_for(spec: DriverSpec, world: DriverWorld) -> list[str]:
    warnings = []
    if (reason := reboot_reason(spec, world)) and not spec.allow_reboot:
        subject = f"Driver {spec.version}" if spec.present else "The driver's removal"
        warnings.append(f"{subject} needs a reboot: {reason}. Reboot, or set allow_reboot to true.")
    if spec.present and world.other_kernel and not world.loader:
        warnings.append(
            f"This host has neither GRUB's menu nor grubby. Make sure yourself that it boots {spec.kernel}."
        )
    if spec.present and not world.has_gpus:
        warnings.append("This host shows no NVIDIA GPU, so the module is not loaded and no service is started.")
    return warnings


def plan_driver(spec: DriverSpec, world: DriverWorld) -> Plan:
    if not spec.present:
        removal = plan_packages(spec, world.packages)
        return [
            *service_plan.disabling(world.services, world.packages.busy),
            *_uninstalling(world),
            *removal,
            *_configure_epel(spec, world),
            *_release_former_kernels(spec, world, removal),
            *map(_file_step, world.file_changes),
            *_release_boot_kernel(world),
            *_reboot(spec, world),
        ]
    _check(spec, world)
    plan = [*_configure_epel(spec, world), *_noting_kernel(spec, world, plan_packages(spec, world.packages))]
    # As late as can be: by then the repository has been read, and the packages are known to install.
    installs = (
        n
        for n, stage in enumerate(plan)
        if any(isinstance(s.change, Transaction) or s.deferred for s in steps_in([stage]))
    )
    if (first := next(installs, None)) is not None:
        plan[first:first] = _uninstalling(world)
    # The kernel becomes the default only once it has its module.
    plan += _build(spec, world, packages_settled=not plan)
    plan += map(_file_step, world.file_changes)
    plan += _set_boot_kernel(spec, world)
    plan += _release_former_kernels(spec, world, plan)
    plan += service_plan.enabling(world.services)
    if reboot_reason(spec, world):
        return [*plan, *_reboot(spec, world)]
    if not world.has_gpus:
        return plan
    if world.loaded is None:
        wanted = asdict(KernelModule(spec.version, spec.flavour))
        plan.append(Step("load", "kernel module", "no driver is loaded", Load(), after=wanted))
    if world.lacks_umad:
        plan.append(Step("load", UMAD_MODULE, "nvlsm needs it", Load(UMAD_MODULE)))
    return [*plan, *service_plan.starting(world.services, world.packages.busy)]


def withheld_reboot(spec: DriverSpec, world: DriverWorld, find_work: Callable[[], tuple[str, ...]]) -> list[Step]:
    """Return the reboot that allow_reboot would add. If it is all that remains, nothing has looked for work yet."""
    steps = [] if spec.allow_reboot else _reboot(replace(spec, allow_reboot=True), world)
    consent = Consent("allow_reboot", "All that runs on the host stops.")
    return [replace(step, consents=(consent,), busy=step.busy or find_work()) for step in steps]


def _uninstalling(world: DriverWorld) -> list[Step]:
    consent = Consent(
        "allow_uninstall", "This host has a driver from NVIDIA's .run installer, which has to be removed."
    )
    reason = "no package manager knows its files"
    step = Step(
        "uninstall",
        "the .run driver",
        reason,
        Uninstall(),
        (DISRUPTIVE,),
        consents=(consent,),
        busy=world.packages.busy,
    )
    return [step] * world.obstacles.has_run_installer


def _check(spec: DriverSpec, world: DriverWorld) -> None:
    simulated = world.packages.simulated or Transaction()
    ready_made = f"{catalogue.SIGNED_MODULES}|{catalogue.PREBUILT_MODULES}"
    builds = (
        world.built != spec.version
        or installed_flavour(world.packages.installed) not in (None, spec.flavour)
        or any(re.fullmatch(ready_made, name) for name in simulated.remove)
    )
    if builds and not spec.prebuilt:
        compatibility.check_secure_boot(world.obstacles)
    if world.packages.simulated:
        compatibility.check_space(world.obstacles, driver=builds, kernel=not world.has_kernel_image)
    if spec.prebuilt and (others := _rival_kernels(spec, world, simulated)):
        raise FleetError(
            f"The distribution's module {spec.version} is not known to fit the kernel {spec.kernel}. "
            f"Set kernel to {others[-1]}, name a revision that fits in package_versions, "
            "or set source to 'nvidia', whose module is built on the host."
        )
    if world.other_kernel and not world.loader and spec.allow_reboot:
        raise FleetError(
            f"This host has neither GRUB's menu nor grubby, so a reboot might not start {spec.kernel}. "
            "Run without allow_reboot and boot that kernel yourself, or leave kernel unset to pin the running one."
        )


def _rival_kernels(spec: DriverSpec, world: DriverWorld, simulated: Transaction) -> list[str]:
    """List the kernels that a prebuilt module seems to be for, if it does not fit the pinned one."""
    pinned = spec.pinned_kernel
    if world.module_kernels and not any(map(pinned.takes_module_for, world.module_kernels)):
        return list(world.module_kernels)
    if (arriving := pinned.others_in(simulated.install)) or world.module_kernels:
        return arriving
    # Without the module's file list, suspect newer installed kernels: they would meet its dependencies unnoticed.
    return pinned.newer_in(world.packages.installed) if unproven_modules(spec, world) else []


def _build(spec: DriverSpec, world: DriverWorld, packages_settled: bool) -> list[Step]:
    if world.built == spec.version or world.packages.simulated:
        return []
    found = f"has the module {world.built}" if world.built else "has no module"
    if world.can_build and not spec.prebuilt:
        # After an installation the build is not listed, since it only finishes that step.
        reason = f"{spec.kernel} {found}"
        return [
            Step("build", "kernel module", reason, Build(), after={"built": spec.version}, quiet=world.just_installed)
        ]
    # Fail only once the packages are pinned and held, but before a reboot that would end with no driver.
    if packages_settled:
        remedy = (
            "The distribution built it for another: set kernel to that one, or source to 'nvidia'."
            if spec.prebuilt
            else "There is no dkms to build one. Install dkms, then run again."
        )
        raise FleetError(
            f"The packages of {spec.version} are installed, but the kernel {spec.kernel} {found}. {remedy}"
        )
    return []


def _configure_epel(spec: DriverSpec, world: DriverWorld) -> list[Step]:
    if not (files := world.packages.epel_changes):
        return []
    if not spec.epel or not any(file.after for file in files):
        return [write_step("remove", "EPEL repository", "dkms is not to come from there", files)]
    reason = f"dkms alone from {spec.epel.url}, with the key {spec.epel.key_fingerprint}"
    return [write_step("configure", "EPEL repository", reason, files)]


def _noting_kernel(spec: DriverSpec, world: DriverWorld, packages: Plan) -> Plan:
    """Note the kernel before it is held, so that a run which fails after that leaves no hold unrecorded."""
    noted = _noted_kernels(world)
    plan: Plan = []
    for stage in packages:
        if isinstance(stage, Step) and isinstance(stage.change, Hold) and spec.kernel not in noted:
            plan.append(_note(world, [*noted, spec.kernel]))
        plan.append(stage)
    return plan


def _release_former_kernels(spec: DriverSpec, world: DriverWorld, earlier: Plan) -> list[Step]:
    """Release formerly pinned kernels. The note changes last, so that a run which dies leaves the rest to the next."""
    noted, wanted = _noted_kernels(world), [spec.kernel] if spec.present else []
    if noted == wanted:
        return []
    formers = [replace(spec.pinned_kernel, release=release) for release in noted]
    held = {name for name, each in world.packages.installed.items() if each.held and not _stays_held(spec, world, name)}
    held.difference_update(*(step.change.names for step in steps_in(earlier) if isinstance(step.change, Release)))
    steps = []
    if names := tuple(sorted(name for name in held if any(former.holds(name) for former in formers))):
        reason = f"let upgrades reach {some(names, limit=3)}"
        steps.append(Step("release", "former kernel", reason, Release(names), before={"held": list(names)}))
    return [*steps, _note(world, wanted)]


def _stays_held(spec: DriverSpec, world: DriverWorld, name: str) -> bool:
    if not spec.present:
        return False
    if spec.also_holds(name):
        return True
    # dnf has one lock for all releases of a package. It passes to the pinned kernel, if that has the package.
    arriving = world.packages.simulated.install if world.packages.simulated else {}
    heir = spec.pinned_kernel.namesake(name)
    return spec.distribution.family.package_format == "rpm" and (heir in world.packages.installed or heir in arriving)


def _noted_kernels(world: DriverWorld) -> list[str]:
    return (world.kernel_note or b"").decode(errors="replace").split()


def _note(world: DriverWorld, releases: list[str]) -> Step:
    content = "".join(f"{release}\n" for release in releases).encode() or None
    change = FileChange(KERNEL_NOTE, world.kernel_note, content)
    return Step("note", "pinned kernel", "a later pin must release it", change, quiet=True)


def _file_step(file: FileChange) -> Step:
    if file.path == NOUVEAU_FILE:
        action, target = "block" if file.after else "unblock", "nouveau"
        reason = "it must not take the GPUs at boot" if file.after else "the driver goes"
    else:
        action, target = "write" if file.after else "remove", file.path
        reason = f"nvlsm needs {UMAD_MODULE} at boot" if file.after else "nvlsm is not wanted"
    before, after = ((text or b"").decode(errors="replace").splitlines() for text in (file.before, file.after))
    return Step(action, target, reason, file, before={file.path: before}, after={file.path: after})


def _set_boot_kernel(spec: DriverSpec, world: DriverWorld) -> list[Step]:
    loader = world.loader
    if not loader or (loader.next_kernel == spec.kernel and loader.is_fixed):
        return []
    # A menu that does not know the running kernel is not what booted this host.
    if not world.other_kernel and spec.kernel not in loader.kernels:
        return []
    change, reason = SetBootKernel(loader.name), f"{loader.name} must start {spec.kernel}"
    return [Step("select", "boot kernel", reason, change, before=loader.next_kernel, after=spec.kernel)]


def _release_boot_kernel(world: DriverWorld) -> list[Step]:
    if world.loader and world.loader.name == "GRUB" and world.loader.is_fixed:
        return [Step("release", "boot kernel", "the kernel is no longer pinned", ReleaseBootKernel())]
    return []


def _reboot(spec: DriverSpec, world: DriverWorld) -> list[Step]:
    reason = reboot_reason(spec, world)
    if not reason or not spec.allow_reboot:
        return []
    step = Step(
        "reboot",
        "the host",
        reason,
        impact=(DISRUPTIVE,),
        before=asdict(world.loaded) if world.loaded else None,
        after=asdict(KernelModule(spec.version, spec.flavour)) if spec.present else None,
        busy=world.packages.busy,
        handed_over=True,
    )
    return [step]
