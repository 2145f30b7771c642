"""Compares a host with what was declared for it. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._core.errors import FleetError, some
from ..._core.values import Json, counted
from ..driver.catalogue import TOOLKIT_PACKAGES
from ..driver.spec import driver_version, toolkit_version
from ..packages.model import upstream
from ..system.host import Platform

# nvidia-smi leaves out what ECC and the firmware take, so a 16 GiB T4 shows 15360 MiB.
MEMORY_TOLERANCE = 0.08


@dataclass(frozen=True)
class Expectation:
    gpu_count: int | None = None
    gpu_model: str | None = None
    driver_version: str | None = None
    toolkit_version: str | None = None
    gpu_memory_mib: int | None = None
    engines: Sequence[str] = ()

    @classmethod
    def from_options(cls, options: Json) -> Expectation:
        """Read the expectations, ignoring empty values: older Ansible turns a null variable into empty text."""
        given = {key: value for key, value in options.items() if value not in (None, "")}
        if given.get("gpu_count", 1) < 1:
            raise FleetError("The expected gpu_count must be 1 or more. Leave it out to accept any number.")
        if given.get("gpu_memory_mib", 1024) < 1024:
            raise FleetError("The expected gpu_memory_mib is under 1024. Give it in MiB, like 81920 for 80 GB.")
        if "gpu_model" in given and not _words(given["gpu_model"]):
            raise FleetError("The expected gpu_model has no letter or digit. Give words of its name, like 'H100'.")
        for key, check in (("driver_version", driver_version), ("toolkit_version", toolkit_version)):
            if key in given:
                given[key] = check(given[key], f"The expected {key}")
        return cls(**given)


@dataclass(frozen=True)
class HostFacts:
    gpus: list[Json] | None
    # Why `gpus` is None.
    failure: str | None
    driver_version: str | None
    driver_packages: Mapping[str, str]
    toolkit_version: str | None
    toolkit_packages: Mapping[str, str]


def find_problems(expected: Expectation, facts: HostFacts) -> list[str]:
    problems = [facts.failure] if facts.failure else []
    if facts.gpus is not None:
        problems += _gpu_problems(expected, facts.gpus)
    if wanted := expected.driver_version:
        if facts.driver_version not in (wanted, None):
            problems.append(f"The loaded driver is {facts.driver_version}, not {wanted}. Pin it and reboot.")
        elif strays := _strays(facts.driver_packages, wanted):
            problems.append(f"These driver packages are not at {wanted}: {some(strays)}. Pin the driver.")
    if wanted := expected.toolkit_version:
        if facts.toolkit_version != wanted and not facts.toolkit_packages:
            found = facts.toolkit_version or "not installed"
            problems.append(f"The container toolkit is {found}, and should be {wanted}. Pin the toolkit.")
        elif facts.toolkit_packages:
            missing = [f"{name} (missing)" for name in TOOLKIT_PACKAGES if name not in facts.toolkit_packages]
            if strays := _strays(facts.toolkit_packages, wanted) + missing:
                problems.append(f"These toolkit packages are not at {wanted}: {some(strays)}. Pin the toolkit.")
    return problems


def engine_problems(expected: Expectation, engines: Mapping[str, Json], cdi: Mapping[str, bool]) -> list[str]:
    problems = []
    for name in expected.engines:
        if name not in engines:
            problems.append(f"The engine {name} is not installed. Install it.")
        elif error := engines[name].get("error"):
            problems.append(error)
        elif not is_ready(name, engines[name], cdi):
            problems.append(f"{name} is not set up for GPUs. Put it in nvidia_toolkit_engines, and run that role.")
    if stale := [path for path, fresh in cdi.items() if not fresh]:
        problems.append(
            f"{some(stale)} does not fit the driver, the GPUs or an engine. Run nvidia_toolkit with cdi set."
        )
    return problems


def is_ready(name: str, engine: Json, cdi: Mapping[str, bool]) -> bool:
    return bool(cdi if name == "podman" else engine.get("nvidia_runtime"))


def is_model(name: str, model: str) -> bool:
    """Say whether a GPU's name has the model's whole words, so that an A100 is not an A10, nor an L40S an L4."""
    return set(_words(model)) <= set(_words(name))


def _gpu_problems(expected: Expectation, gpus: list[Json]) -> list[str]:
    problems = []
    if expected.gpu_count not in (None, len(gpus)):
        problems.append(
            f"The host has {counted(len(gpus), 'GPU')}, not {expected.gpu_count}. "
            "Check the machine's size, and look for Xid errors in 'dmesg'."
        )
    names = dict.fromkeys(gpu["name"] or "a GPU with no name" for gpu in gpus)
    if expected.gpu_model and (others := [name for name in names if not is_model(name, expected.gpu_model)]):
        problems.append(f"The host has {some(others)}, not {expected.gpu_model}. Check the machine's type.")
    if wanted := expected.gpu_memory_mib:
        sizes = dict.fromkeys(filter(None, (gpu["memory_total_mib"] for gpu in gpus)))
        if odd := [str(size) for size in sizes if abs(size - wanted) > wanted * MEMORY_TOLERANCE]:
            problems.append(f"The GPUs have {some(odd)} MiB of memory, not about {wanted}. Check the machine's type.")
        # A GB10 shares the system's memory, and so reports none.
        if silent := [str(index) for index, gpu in enumerate(gpus) if gpu["memory_total_mib"] is None]:
            problems.append(f"GPU {some(silent)} does not report its memory, so it cannot be checked. Unset that.")
    return problems


def _strays(packages: Mapping[str, str], wanted: str) -> list[str]:
    return [f"{name} {version}" for name, version in packages.items() if upstream(version) != wanted]


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


def fingerprint_of(
    facts: HostFacts,
    platform: Platform,
    flavour: str | None,
    sources: Mapping[str, str | None],
    runtime: Json,
    cdi: bool,
) -> Json:
    """Describe what a rebuild must reproduce, which excludes serial numbers, UUIDs and host names."""

    def listed(packages: Mapping[str, str]) -> Json:
        return {name: {"version": version, "source": sources[name]} for name, version in packages.items()}

    def kinds(field: str) -> list[object]:
        return sorted({gpu[field] for gpu in facts.gpus or ()}, key=str)

    return {
        "system": {"distribution": platform.distribution, "release": platform.release, "machine": platform.machine},
        "kernel": platform.kernel,
        "gpus": {"count": len(facts.gpus or ()), "models": kinds("name"), "memory_mib": kinds("memory_total_mib")},
        "driver": {
            "version": facts.driver_version,
            "module_flavour": flavour,
            "packages": listed(facts.driver_packages),
        },
        "toolkit": {"version": facts.toolkit_version, "packages": listed(facts.toolkit_packages)},
        "runtime": runtime,
        "cdi": cdi,
    }
