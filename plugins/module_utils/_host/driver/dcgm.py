"""Installs DCGM at one version from the host's own repositories, holds it there, and starts its service."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..system import host, services
from ..system.work import find_work
from . import catalogue
from .package_plan import PackageWorld, plan_packages
from .pinning import Pinning
from .spec import PackageSet

UNIT = "nvidia-dcgm"
STEM = "datacenter-gpu-manager"


@dataclass(frozen=True)
class DcgmSpec(PackageSet):
    subject, name, patterns = "DCGM", "nvidia-dcgm", (f"{STEM}*",)
    shunned_url = ""
    # From version 4 on there is a package for each major version of CUDA.
    cuda_major: str

    def is_member(self, name: str, version: str) -> bool:
        return name == STEM or name.startswith(f"{STEM}-4-")

    def required(self, version: str) -> tuple[str, ...]:
        return (STEM,) if version.startswith("3.") else (f"{STEM}-4-core", f"{STEM}-4-cuda{self.cuda_major}")

    @property
    def origin(self) -> str:
        return "The driver's repository"

    @property
    def pin(self) -> None:
        """Rely on the holds alone. DCGM's versions have an epoch, which our form of a pin leaves out."""


def dcgm_version(value: object, option: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[34]\.\d+\.\d+", value.strip()):
        raise FleetError(f'{option} is {value!r}. Give one exact version of DCGM 3 or 4 in quotes, like "4.6.0".')
    return value.strip()


class DcgmReconciler(Reconciler[PackageWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        version, cuda_major = dcgm_version(options["version"], "version"), options["cuda_version"].partition(".")[0]
        self._spec = DcgmSpec(version, True, None, catalogue.look_up(host.read_platform()), cuda_major)
        host.require_root()
        self._pinning, self._deadline = Pinning(self._spec, deadline), deadline
        self._is_running = False

    def observe(self) -> PackageWorld:
        world = self._pinning.observe()
        self._is_running = services.read(UNIT).active
        return replace(world, busy=find_work(self._deadline)) if world.simulated else world

    def plan(self, world: PackageWorld) -> Plan:
        start = [] if self._is_running else [Step("start", f"service {UNIT}", "the diagnostics need it", UNIT)]
        return [*plan_packages(self._spec, world), *start]

    def apply(self, step: Step) -> None:
        if step.change == UNIT:
            services.start(UNIT, self._deadline.request_timeout, reload_first=False)
        else:
            self._pinning.apply(step)

    def result(self, world: PackageWorld) -> Json:
        return self._pinning.result(world)

    def lock(self) -> bool:
        self._pinning.lock()
        return True

    def abandon(self) -> None:
        self._pinning.restore()

    def unlock(self) -> None:
        self._pinning.unlock()
