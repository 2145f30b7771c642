"""Joins the host's packages, engines and CDI files to the toolkit's planner."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..driver.package_plan import PackageWorld, plan_packages
from ..driver.pinning import Pinning
from ..driver.spec import ToolkitSpec
from ..packages.model import FileChange
from ..system import gpus, host
from ..system.engines import restart
from ..system.work import find_work
from . import cdi, engines
from .plan import (
    Configure,
    Discard,
    EngineWorld,
    Generate,
    Restart,
    advisories,
    desired_settings,
    engine_warnings,
    engines_to_manage,
    needs_restart,
    overridden,
    plan_toolkit,
)

# An engine must not be left stopped because the deadline is near.
SHORTEST_SECONDS = 60


@dataclass(frozen=True)
class ToolkitWorld:
    packages: PackageWorld
    engines: EngineWorld


class ToolkitReconciler(Reconciler[ToolkitWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._desired = desired_settings(options)
        self._spec = ToolkitSpec.from_options(options, host.read_platform())
        host.require_root()
        self._names = engines_to_manage(self._desired, options["engines"], engines.installed())
        self._deadline = deadline
        # In check mode, the driver that an earlier task would load.
        self._next_driver = options.get("next_driver_version")
        self._pinning = Pinning(self._spec, deadline)
        # An edit that its engine has not accepted yet, and the unit that was restarted with it.
        self._unproven: Configure | None = None
        self._restarted = ""

    def observe(self) -> ToolkitWorld:
        found = tuple(engines.read_engine(name, self._desired) for name in self._names)
        packages = self._pinning.observe()
        # The packages' scripts reload systemd, which can cut running containers off from their GPUs.
        interrupts = packages.simulated or any(map(needs_restart, found))
        busy = find_work(self._deadline) if interrupts else ()
        deferred = bool(packages.simulated or self._next_driver) or gpus.loaded_module() is None
        old_format = self._desired.present and self._desired.cdi and engines.needs_old_cdi(found)
        specifications = cdi.specifications(self._next_driver, old_format)
        # Without `cdi`, whatever concerns CDI is left as it is.
        refresh = cdi.refresh_edit(old_format) if self._desired.cdi or not self._desired.present else None
        state = EngineWorld(found, specifications, deferred, busy, old_format, refresh)
        return ToolkitWorld(replace(packages, busy=busy), state)

    def plan(self, world: ToolkitWorld) -> Plan:
        return plan_toolkit(self._desired, world.engines, plan_packages(self._spec, world.packages))

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, Configure):
            self._configure(change)
        elif isinstance(change, Restart):
            self._restart(change.engine)
        elif isinstance(change, Generate):
            cdi.generate(change.specifications, change.old_format, self._seconds)
        elif isinstance(change, FileChange):
            host.write_file(change.path, change.after)
        elif isinstance(change, Discard):
            for path in change.paths:
                host.write_file(path, None)
        else:
            self._pinning.apply(step)

    def result(self, world: ToolkitWorld) -> Json:
        found = world.engines.engines
        packages = self._pinning.result(world.packages)
        known_flaws = advisories(self._spec.version) if self._desired.present else []
        return {
            **packages,
            "engines": {each.name: engines.describe(each) for each in found},
            "cdi_specifications": list(world.engines.specifications),
            "warnings": [*packages.get("warnings", ()), *known_flaws, *engine_warnings(self._desired, found)],
        }

    def lock(self) -> bool:
        self._pinning.lock()
        return True

    def abandon(self) -> None:
        try:
            if change := self._unproven:
                host.rewrite(change.file.path, change.file.before)
                host.write_file(engines.RESTART_MARK.format(change.engine), None)
                if self._restarted:
                    restart(self._restarted, self._seconds)
        finally:
            self._pinning.restore()

    def unlock(self) -> None:
        self._pinning.unlock()

    @property
    def _seconds(self) -> float:
        return max(SHORTEST_SECONDS, self._deadline.remaining)

    def _configure(self, change: Configure) -> None:
        before = engines.read_engine(change.engine, self._desired)
        self._unproven, self._restarted = change, ""
        if needs_restart(before):
            host.write_file(engines.RESTART_MARK.format(change.engine), before.daemon.invocation.encode())
        host.rewrite(change.file.path, change.file.after)
        after = engines.read_engine(change.engine, self._desired)
        shows_later = change.engine in engines.SHOWS_RUNNING_SETTINGS and after.daemon.active
        if after.effective != after.wanted and not shows_later:
            raise overridden(after)
        if not needs_restart(before):
            self._unproven = None

    def _restart(self, name: str) -> None:
        served = engines.is_serving_kubernetes(name)
        self._restarted = engines.read_engine(name).daemon.unit
        try:
            restart(self._restarted, self._seconds)
            if served and not engines.is_serving_kubernetes(name):
                raise FleetError(f"The CRI plugin of {name} did not start. 'journalctl -u {name}' has its reason.")
            after = engines.read_engine(name, self._desired)
            if after.effective != after.wanted:
                raise overridden(after)
        except FleetError as error:
            undone = f" {self._unproven.file.path} is put back as it was." if self._unproven else ""
            raise FleetError(f"{error}{undone}") from None
        host.write_file(engines.RESTART_MARK.format(name), None)
        self._unproven = None
