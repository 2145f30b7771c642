"""Joins the host to the driver's planners."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..packages.dnf_epel import Epel
from ..packages.manager import installed_packages
from ..packages.model import FileChange, Transaction
from ..system import boot, gpus, hardware, host, services
from ..system.work import find_work
from . import compatibility, driver_plan, service_plan
from .driver_plan import DriverWorld
from .pinning import Pinning
from .spec import DriverSpec, driver_version, installed_flavour

# The cluster's administrator writes this, and IMEX cannot start without it.
IMEX_NODES = "/etc/nvidia-imex/nodes_config.cfg"
SHORTEST_SECONDS = 30.0


class DriverReconciler(Reconciler[DriverWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._deadline = deadline
        self._hardware = hardware.read_hardware()
        platform, loaded = host.read_platform(), gpus.loaded_module()
        self._running_kernel = platform.kernel
        flavour = (
            compatibility.needed_flavour(self._hardware)
            or installed_flavour(installed_packages(deadline.request_timeout))
            or (loaded.flavour if loaded else None)
        )
        if options["state"] == "present":
            self._check_version(options, flavour, loaded)
        components = compatibility.components_for(
            self._hardware, options["fabric_manager"], options["persistence_daemon"]
        )
        self._spec = DriverSpec.from_options(options, platform, flavour, components)
        host.require_root()
        self._pinning = Pinning(self._spec, deadline, Epel(self._spec.epel, deadline))
        self._just_installed = False

    def observe(self) -> DriverWorld:
        spec = self._spec
        world = DriverWorld(
            self._pinning.observe(),
            gpus.loaded_module(),
            gpus.built_version(spec.kernel),
            gpus.is_nouveau_loaded(),
            can_build=gpus.can_build(),
            just_installed=self._just_installed,
            other_kernel=None if self._running_kernel == spec.kernel else self._running_kernel,
            has_kernel_image=self._running_kernel == spec.kernel or Path(f"/boot/vmlinuz-{spec.kernel}").exists(),
            loader=boot.read_loader(),
            has_gpus=bool(self._hardware.gpus or gpus.loaded_module()),
            lacks_umad="nvlsm" in spec.components and not gpus.is_loaded(driver_plan.UMAD_MODULE),
            file_changes=self._file_changes(),
            services={unit: services.read(unit) for unit in self._units()},
            kernel_note=host.read_bytes(driver_plan.KERNEL_NOTE),
            obstacles=compatibility.Obstacles(
                spec.present and hardware.rejects_built_modules(),
                gpus.has_run_installer(),
                hardware.filesystems(("/usr", "/var", "/boot")),
            ),
        )
        world = replace(world, module_kernels=self._pinning.kernels_of(driver_plan.unproven_modules(spec, world)))
        if self._may_interrupt(world):
            return replace(world, packages=replace(world.packages, busy=find_work(self._deadline)))
        return world

    def plan(self, world: DriverWorld) -> Plan:
        return driver_plan.plan_driver(self._spec, world)

    def withheld(self, world: DriverWorld) -> list[Step]:
        return driver_plan.withheld_reboot(self._spec, world, lambda: find_work(self._deadline))

    def apply(self, step: Step) -> None:
        change, spec, seconds = step.change, self._spec, max(SHORTEST_SECONDS, self._deadline.remaining)
        if isinstance(change, driver_plan.Build):
            gpus.build_module(spec.kernel, spec.version, seconds)
        elif isinstance(change, driver_plan.Uninstall):
            gpus.uninstall_run_driver(seconds)
        elif isinstance(change, driver_plan.Load):
            gpus.load_module(change.module)
        elif isinstance(change, driver_plan.SetBootKernel):
            boot.set_default(change.loader, spec.kernel, seconds)
        elif isinstance(change, driver_plan.ReleaseBootKernel):
            boot.release_grub_default(seconds)
        elif isinstance(change, FileChange):
            self._write(change, seconds)
        elif isinstance(change, service_plan.Enable):
            if change.override:
                host.write_file(services.override_path(change.unit), change.override)
            services.enable(change.unit, seconds)
        elif isinstance(change, service_plan.Start):
            services.start(change.unit, seconds, change.reload_first)
        elif isinstance(change, service_plan.Disable):
            services.disable(change.unit, seconds)
        else:
            self._pinning.apply(step)
            self._just_installed |= isinstance(change, Transaction)

    def result(self, world: DriverWorld) -> Json:
        spec, packages = self._spec, self._pinning.result(world.packages)
        doubts = compatibility.model_warnings(self._hardware, spec.version) if spec.present and not world.loaded else []
        return {
            **packages,
            "loaded_version": world.loaded.version if world.loaded else None,
            "next_version": driver_plan.next_version(spec, world),
            "module_flavour": spec.flavour,
            "kernel": {
                "declared": spec.kernel if spec.present else None,
                "running": self._running_kernel,
                "next": world.loader.next_kernel if world.loader else None,
            },
            "components": sorted(spec.components) if spec.present else [],
            "reboot_required": bool(driver_plan.reboot_reason(spec, world)),
            "warnings": [*packages.get("warnings", ()), *doubts, *driver_plan.warnings_for(spec, world)],
        }

    def lock(self) -> bool:
        self._pinning.lock()
        return True

    def abandon(self) -> None:
        self._pinning.restore()

    def unlock(self) -> None:
        self._pinning.unlock()

    def _check_version(self, options: Json, usual_flavour: str | None, loaded: gpus.KernelModule | None) -> None:
        version = driver_version(options["version"], "version")
        flavour = options["module_flavour"] or usual_flavour or "open"
        # If this module has loaded, it works with these GPUs, whatever our table says.
        if loaded != gpus.KernelModule(version, flavour):
            compatibility.check_gpus(self._hardware, version, flavour)
        compatibility.check_cuda(options["cuda_version"], self._hardware, version)

    def _units(self) -> list[str]:
        if not services.is_systemd_running():
            return []
        wanted = set(self._spec.components if self._spec.present else service_plan.UNITS)
        if self._spec.present and not Path(IMEX_NODES).exists():
            wanted.discard("imex")
        return [unit for component, unit in service_plan.UNITS.items() if component in wanted]

    def _file_changes(self) -> tuple[FileChange, ...]:
        wanted = driver_plan.wanted_files(self._spec)
        files = (FileChange(path, host.read_bytes(path), content) for path, content in wanted.items())
        return tuple(file for file in files if file.before != file.after)

    def _may_interrupt(self, world: DriverWorld) -> bool:
        if world.packages.simulated or (self._spec.allow_reboot and driver_plan.reboot_reason(self._spec, world)):
            return True
        if world.obstacles.has_run_installer:
            return True
        touch = service_plan.starting if self._spec.present else service_plan.disabling
        return bool(touch(world.services, ()))

    def _write(self, file: FileChange, seconds: float) -> None:
        host.write_file(file.path, file.after)
        if file.path != driver_plan.NOUVEAU_FILE:
            return
        try:
            boot.rebuild_initramfs(self._spec.kernel, seconds)
        except FleetError:
            # The file is what tells the next run that the initramfs has it too.
            host.write_file(file.path, file.before)
            raise
