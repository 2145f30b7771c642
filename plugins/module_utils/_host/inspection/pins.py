"""Reads whether a host is at its pins, and whether they can still be downloaded. It runs on the host."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, unknown_key
from ..._core.values import Json
from ..driver.catalogue import CUDA_REPOSITORIES
from ..driver.kernel import reboot_reason
from ..driver.package_plan import choose_supports, offered_at
from ..driver.spec import PACKAGE_OPTIONS, DriverSpec, PackageSet, ToolkitSpec, installed_flavour, secrets_in
from ..packages.manager import installed_packages, manager_for
from ..packages.model import Installed, upstream
from ..system import gpus, host

# Debian's and Ubuntu's packages leave this behind.
REBOOT_FLAG = Path("/run/reboot-required")
PIN_KEYS = {
    "driver": (*PACKAGE_OPTIONS, "source", "kernel", "module_flavour", "package_versions"),
    "toolkit": tuple(PACKAGE_OPTIONS),
}


def secrets_in_pins(options: Json) -> list[str]:
    return [
        secret for subject in PIN_KEYS if isinstance(pin := options.get(subject), dict) for secret in secrets_in(pin)
    ]


def describe_pins(options: Json, deadline: Deadline) -> Json:
    driver, toolkit = (_declared(options, subject) for subject in PIN_KEYS)
    result: Json = {"driver": None, "toolkit": None, "reboot_reason": None, "reboot_requested": REBOOT_FLAG.exists()}
    if driver or toolkit:
        host.require_root()
        platform, installed = host.read_platform(), installed_packages(deadline.request_timeout)
    if driver:
        spec = DriverSpec.from_options(driver, platform, installed_flavour(installed))
        result["driver"] = _describe(spec, installed, deadline, with_kernel=bool(driver.get("kernel")))
        versions, loaded = result["driver"]["versions"], gpus.loaded_module()
        is_wanted = not stale_module(loaded, versions, spec.flavour)
        nouveau = bool(versions) and gpus.is_nouveau_loaded()
        result["reboot_reason"] = reboot_reason(loaded, is_wanted, platform.kernel, spec.kernel, nouveau)
    if toolkit:
        result["toolkit"] = _describe(ToolkitSpec.from_options(toolkit, platform), installed, deadline)
    return result


def _declared(options: Json, subject: str) -> Json | None:
    pin = options[subject] or {}
    if strange := [key for key in pin if key not in PIN_KEYS[subject]]:
        raise unknown_key(strange[0], PIN_KEYS[subject], subject)
    return pin if pin.get("version") else None


def _describe(
    spec: PackageSet, installed: Mapping[str, Installed], deadline: Deadline, with_kernel: bool = False
) -> Json:
    members = spec.members(installed).values()
    downloadable, why_not = _look_for(spec, deadline, with_kernel)
    return {
        "declared_version": spec.version,
        "versions": sorted({upstream(package.version) for package in members}),
        "held": bool(members) and all(package.held for package in members),
        "downloadable": downloadable,
        "why_not": why_not,
    }


def _look_for(spec: PackageSet, deadline: Deadline, with_kernel: bool) -> tuple[bool | None, str | None]:
    """Say whether a new host could still install the pin, and why not. None means the repositories gave no answer."""
    try:
        manager = manager_for(spec.name, spec.repository, deadline, spec.archive)
        offers = (
            manager.repository_offers() if spec.repository else manager.host_offers(spec.patterns, CUDA_REPOSITORIES)
        )
        supports = manager.host_offers(spec.support_patterns()) if with_kernel else {}
    except FleetError as error:
        return None, str(error)
    if not offers:
        return None, f"{spec.origin} lists no package of the {spec.subject}. Check that it answers."
    try:
        offered_at(spec, offers)
        if supports:
            choose_supports(spec, {}, supports)
    except FleetError as error:
        return False, str(error)
    return True, None


def stale_module(loaded: gpus.KernelModule | None, versions: list[str], flavour: str) -> bool:
    """Say whether the loaded module differs from the installed one, which a reboot would load whatever the pin says."""
    return bool(loaded and versions and (loaded.version not in versions or loaded.flavour != flavour))
