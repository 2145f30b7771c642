"""Observes one set of packages and carries out its steps, for the driver's and the toolkit's reconcilers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO

from ..._core.deadline import Deadline
from ..._core.errors import Replan
from ..._core.steps import Step
from ..._core.values import Json
from ..packages.dnf import Dnf
from ..packages.dnf_epel import Epel
from ..packages.manager import manager_for
from ..packages.model import FileChange, Installed, Transaction, upstream
from ..system import host
from .package_plan import (
    Hold,
    PackageWorld,
    Release,
    Write,
    choose_supports,
    common_version,
    is_installed,
    missing_supports,
    offered_at,
    request_for,
)
from .spec import PackageSet

# Killing a package manager leaves half a driver, so a transaction that has begun outlasts the deadline.
TRANSACTION_SECONDS = 3600
HOLD_SECONDS = 60
LOCK_FILE = "/run/gpufleet-packages.lock"


class Pinning:
    def __init__(self, spec: PackageSet, deadline: Deadline, epel: Epel | None = None) -> None:
        self._spec = spec
        self._epel = epel
        self._deadline = deadline
        self._manager = manager_for(spec.name, spec.repository, deadline, spec.archive, epel)
        self._lock: IO[bytes] | None = None
        self._simulation: tuple[object, Transaction] | None = None
        # What to put back if the run fails before the packages are in place.
        self._written: list[FileChange] = []
        self._held: list[str] = []

    def observe(self) -> PackageWorld:
        """Read the packages, and simulate any change that they need. A converged host needs no download."""
        installed = self._manager.installed()
        # An installation needs the network anyway, and may need a subkey that is newer than the stored key.
        self._manager.renews_key = not is_installed(self._spec, installed)
        repository_changes = tuple(self._manager.repository_changes())
        pin_changes = tuple(self._manager.pin_changes(self._spec.pin))
        simulated = None
        if not is_installed(self._spec, installed):
            simulated = self._simulate(installed)
        elif repository_changes:
            # A repository that cannot be read would break every later update on this host.
            self._manager.repository_offers()
        # Only the simulation shows whether EPEL is needed.
        epel_changes = tuple(self._epel.changes()) if self._epel else ()
        return PackageWorld(installed, repository_changes, pin_changes, simulated, epel_changes=epel_changes)

    def kernels_of(self, packages: Mapping[str, str | None]) -> tuple[str, ...]:
        """List the kernels that these packages have a module for. Only dnf's lists tell, and empty means unknown."""
        return self._manager.kernels_of(packages) if packages and isinstance(self._manager, Dnf) else ()

    def apply(self, step: Step) -> None:
        if self._manager.is_locked():
            raise Replan("another package manager to finish")
        change = step.change
        if isinstance(change, Write):
            for file in change.files:
                self._written.append(file)
                host.write_file(file.path, file.after)
        elif isinstance(change, Transaction):
            self._install(change)
        elif isinstance(change, Hold):
            self._manager.hold(change.names)
        elif isinstance(change, Release):
            self._manager.release(change.names)
        if is_installed(self._spec, self._manager.installed()):
            self._written, self._held = [], []

    def result(self, world: PackageWorld) -> Json:
        members = self._spec.members(world.installed)
        return {
            "declared_version": self._spec.version or None,
            "installed_version": common_version(members.values()),
            "packages": {name: package.version for name, package in members.items()},
        }

    def lock(self) -> None:
        while not (lock := host.try_lock(LOCK_FILE)):
            self._deadline.pause("another run to finish with this host's packages")
        self._lock = lock

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()

    def restore(self) -> None:
        for file in reversed(self._written):
            host.write_file(file.path, file.before)
        self._manager.restore_holds(self._held)

    def _simulate(self, installed: Mapping[str, Installed]) -> Transaction:
        # The simulation is cached: a wait observes again and again, and the answer depends only on `installed`.
        if not self._simulation or self._simulation[0] != installed:
            offered, supports = self._look_for_packages(installed) if self._spec.present else ({}, [])
            request = request_for(self._spec, installed, offered, supports)
            self._simulation = (installed, self._manager.simulate(request, offered))
        return self._simulation[1]

    def _look_for_packages(self, installed: Mapping[str, Installed]) -> tuple[dict[str, str], list[str]]:
        spec, manager = self._spec, self._manager
        offers = (
            manager.repository_offers() if spec.repository else manager.host_offers(spec.patterns, spec.shunned_url)
        )
        offered = offered_at(spec, offers)
        lacks_any = missing_supports(spec, installed) or not installed.keys() >= set(spec.optional_supports(installed))
        available = manager.host_offers(spec.support_patterns()) if lacks_any else {}
        return offered, choose_supports(spec, installed, available)

    def _install(self, simulated: Transaction) -> None:
        installed = self._manager.installed()
        members = self._spec.members(installed)
        self._held = [name for name, package in installed.items() if package.held]
        # Members that are right already are named too, so that the real run has no more freedom than the simulation.
        staying = {
            name: package.version
            for name, package in members.items()
            if upstream(package.version) == self._spec.version and name not in simulated.remove
        }
        with self._deadline.extended(TRANSACTION_SECONDS, afterwards=HOLD_SECONDS):
            self._manager.install(Transaction({**staying, **simulated.install}, simulated.remove))
