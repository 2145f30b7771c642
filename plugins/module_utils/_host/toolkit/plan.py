"""The toolkit's rules: packages, then engines, then CDI, and the reverse for a removal. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from ..._core.errors import FleetError, some
from ..._core.steps import DISRUPTIVE, Plan, Step
from ..._core.values import Json, version_order
from ..packages.model import FileChange
from .engines import PROGRAMS, Engine
from .settings import DesiredSettings

ENGINE_OPTIONS: Json = {
    "engines": {"type": "list", "elements": "str", "choices": sorted(PROGRAMS), "default": []},
    "set_as_default": {"type": "bool"},
    "cdi": {"type": "bool", "default": False},
}

# The vulnerabilities that NVIDIA rates critical, and the release that fixes each.
CRITICAL_VULNERABILITIES = {"CVE-2024-0132": "1.16.2", "CVE-2025-23266": "1.17.8"}


@dataclass(frozen=True)
class EngineWorld:
    engines: tuple[Engine, ...] = ()
    # Each CDI specification, and whether it is up to date.
    specifications: Mapping[str, bool] = field(default_factory=dict)
    # nvidia-ctk or the driver is still to come.
    cdi_deferred: bool = False
    busy: tuple[str, ...] = ()
    # An engine is too old for the toolkit's default format of CDI.
    old_format: bool = False
    refresh_edit: FileChange | None = None


@dataclass(frozen=True)
class Configure:
    engine: str
    file: FileChange


@dataclass(frozen=True)
class Restart:
    engine: str


@dataclass(frozen=True)
class Generate:
    specifications: Mapping[str, bool]
    old_format: bool


@dataclass(frozen=True)
class Discard:
    paths: tuple[str, ...]


def desired_settings(options: Json) -> DesiredSettings:
    present, engines = options["state"] == "present", set(options["engines"])
    if present and options["set_as_default"] and not engines - {"podman"}:
        raise FleetError(
            "set_as_default needs an engine that has a default runtime. Add docker, containerd, crio, k3s or rke2."
        )
    return DesiredSettings(present, options["set_as_default"], options["cdi"] or "podman" in engines)


def engines_to_manage(desired: DesiredSettings, declared: Sequence[str], installed: Collection[str]) -> list[str]:
    """List the engines to manage. A removal takes all, since one whose default runtime is gone can start nothing."""
    if desired.present and (missing := [name for name in declared if name not in installed]):
        raise FleetError(
            f"engines names {some(missing)}, which this host does not have. It has {some(installed) or 'no engine'}. "
            "Install the engine first, or take it out of engines."
        )
    # Docker runs on containerd, so it comes after it.
    return sorted(set(declared if desired.present else installed))


def needs_restart(engine: Engine) -> bool:
    changes = engine.edit is not None and engine.effective != engine.wanted
    return engine.daemon.active and (engine.outdated or changes)


def plan_toolkit(desired: DesiredSettings, world: EngineWorld, package_steps: Plan) -> Plan:
    steps: Plan = [step for engine in world.engines for step in _engine_steps(engine, world.busy)]
    if world.refresh_edit:
        reason = "an engine cannot read CDI 0.7" if world.old_format else "no engine needs the older format"
        steps.append(Step("configure", "CDI refresh service", reason, world.refresh_edit))
    if not desired.present:
        if paths := tuple(world.specifications):
            steps.append(Step("remove", "CDI specification", some(paths), Discard(paths), before=list(paths)))
        return steps + package_steps
    stale = [path for path, fresh in world.specifications.items() if not fresh]
    if desired.cdi and (stale or not world.specifications):
        reason = (
            f"{some(stale)} has another driver, other GPUs, other MIG slices or too new a format"
            if stale
            else "there is none"
        )
        change = Generate(world.specifications, world.old_format)
        steps.append(Step("generate", "CDI specification", reason, change, deferred=world.cdi_deferred))
    return package_steps + steps


def advisories(version: str) -> list[str]:
    return [
        f"Container toolkit {version} has the critical vulnerability {name}, by which a container can take over "
        f"its host. It is fixed in {fixed}: choose a later version."
        for name, fixed in CRITICAL_VULNERABILITIES.items()
        if version_order(version) < version_order(fixed)
    ]


def engine_warnings(desired: DesiredSettings, engines: Sequence[Engine]) -> list[str]:
    if not desired.present:
        return []
    stopped = [each.name for each in engines if each.name != "podman" and not each.daemon.active]
    old = [each.name for each in engines if desired.cdi and each.effective.cdi is None]
    return [
        f"The service {name} is not running. It takes up the NVIDIA runtime when it starts." for name in stopped
    ] + [
        f"This {name} is too old for CDI, which needs Docker 25, containerd 1.7 or podman 4.1. Do without, or upgrade."
        for name in old
    ]


def _engine_steps(engine: Engine, busy: tuple[str, ...]) -> list[Step]:
    steps = []
    if engine.edit:
        reason = f"{_difference(engine)}, in {engine.edit.path}"
        before, after = asdict(engine.effective), asdict(engine.wanted)
        steps.append(
            Step("configure", engine.name, reason, Configure(engine.name, engine.edit), (), None, before, after)
        )
    elif engine.effective != engine.wanted and not engine.outdated:
        raise overridden(engine)
    if needs_restart(engine):
        # A job between two stages has no GPU open, and looks like any other container.
        busy += engine.fragile_containers
        reason, impact = "load its new configuration", (DISRUPTIVE,) * bool(busy)
        steps.append(Step("restart", engine.name, reason, Restart(engine.name), impact, busy=busy))
    return steps


def overridden(engine: Engine) -> FleetError:
    return FleetError(
        f"Cannot {_difference(engine)}: the effective configuration of {engine.name} comes from somewhere else. "
        f"Look for a later drop-in file, and for options in 'systemctl cat {engine.name}'."
    )


def _difference(engine: Engine) -> str:
    now, wanted = engine.effective, engine.wanted
    if not wanted.runtime:
        return "remove the nvidia runtime"
    parts = {
        "add the nvidia runtime": not now.runtime,
        "make nvidia the default runtime": wanted.default and not now.default,
        "stop using nvidia as the default runtime": now.default and not wanted.default,
        "enable CDI": wanted.cdi and not now.cdi,
    }
    return " and ".join(text for text, applies in parts.items() if applies)
