"""The rules for the daemons that come with the driver. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.steps import DISRUPTIVE, Step
from ..system.services import Service

PERSISTENCED = "nvidia-persistenced.service"
# In the order in which they start. Fabric Manager's service starts nvlsm too.
UNITS = {"fabric_manager": "nvidia-fabricmanager.service", "persistenced": PERSISTENCED, "imex": "nvidia-imex.service"}
NO_PERSISTENCE = "--no-persistence-mode"


@dataclass(frozen=True)
class Enable:
    unit: str
    override: bytes | None = None


@dataclass(frozen=True)
class Start:
    unit: str
    reload_first: bool = False


@dataclass(frozen=True)
class Disable:
    unit: str


def enabling(services: Mapping[str, Service]) -> list[Step]:
    """Plan the enabling of services. Only files change, so this is safe on a busy host and ahead of a reboot."""
    steps = []
    for unit, service in services.items():
        if service.masked:
            raise FleetError(
                f"{unit} is masked. Run 'systemctl unmask {unit}', or turn it off with the option "
                "persistence_daemon or fabric_manager."
            )
        override = _override(unit, service)
        if override == service.override:
            override = None
        if override or not service.enabled:
            after = {"enabled": True, **({"override": override.decode().splitlines()} if override else {})}
            change = Enable(unit, override)
            steps.append(
                Step("enable", unit, "keep it running", change, before={"enabled": service.enabled}, after=after)
            )
    return steps


def starting(services: Mapping[str, Service], busy: tuple[str, ...]) -> list[Step]:
    steps = []
    for unit, service in services.items():
        stale = bool(_override(unit, service))
        if service.active and not stale:
            continue
        # The persistence daemon only opens the GPUs. The others set up the links that jobs use.
        work = busy if stale or unit != PERSISTENCED else ()
        action, reason = (
            ("restart", "it runs without persistence") if service.active else ("start", "it is not running")
        )
        steps.append(Step(action, unit, reason, Start(unit, stale), impact=(DISRUPTIVE,) * bool(work), busy=work))
    return steps


def disabling(services: Mapping[str, Service], busy: tuple[str, ...]) -> list[Step]:
    return [
        Step("disable", unit, "the driver goes", Disable(unit), impact=(DISRUPTIVE,) * service.active, busy=busy)
        for unit, service in services.items()
        if service.enabled or service.active or service.override
    ]


def _override(unit: str, service: Service) -> bytes | None:
    """Return a drop-in for Canonical's unit, which leaves persistence off and stops when nothing else needs it."""
    words = service.command.split()
    if unit != PERSISTENCED or not (NO_PERSISTENCE in words or service.stops_when_unneeded):
        return None
    command = " ".join(word for word in words if word != NO_PERSISTENCE)
    lines = ("# Managed by gpufleet.core.", "[Unit]", "StopWhenUnneeded=false", "[Service]", "ExecStart=")
    return "\n".join((*lines, f"ExecStart={command}", "")).encode()
