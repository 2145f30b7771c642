"""The VM as the user declared it, checked before any request."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._core.errors import FleetError
from .._core.jobs import Job
from .._core.marks import Mark
from .._core.module import BUSY_OPTION, MOVE_OPTIONS, OWNER_OPTIONS, REPLACE_OPTION, TIMEOUT_OPTION, WAIT_OPTION
from .._core.options import SECONDS
from .._core.ssh_keys import public_key
from .._core.times import LONGEST_LIFETIME, seconds_in
from .._core.values import Json, distinct, named
from .cloud import ON_DEMAND, Hardware, Vm

VM_OPTIONS: Json = {
    **OWNER_OPTIONS,
    **MOVE_OPTIONS,
    **WAIT_OPTION,
    **TIMEOUT_OPTION,
    **BUSY_OPTION,
    **REPLACE_OPTION,
    "name": {"type": "str", "required": True},
    "hardware_profile": {"type": "list", "elements": "str"},
    "capacity_types": {"type": "list", "elements": "str", "choices": ["spot", ON_DEMAND]},
    "gpu_count": {"type": "int"},
    "ssh_public_key": {"type": "str", "no_log": False},
    "id": {"type": "str"},
    "faulty_id": {"type": "str"},
    "protected": {"type": "bool"},
    "expires_after": {"type": "str"},
    "max_hourly_cost": {"type": "float"},
    "hourly_price": {"type": "float"},
    "create_before_destroy": {"type": "bool", "default": False},
    "replace_phase": {"type": "str", "choices": ["all", "create", "terminate"], "default": "all"},
    "on_failure": {"type": "str", "choices": ["terminate", "keep"], "default": "terminate"},
    "settle_timeout": {"type": "float", "default": 180, **SECONDS},
    "evidence": {
        "type": "dict",
        "options": {
            "id": {"type": "str", "required": True},
            "checked_at": {"type": "float", "required": True},
            "work": {"type": "list", "elements": "str", "required": True},
            "job_ids": {"type": "list", "elements": "str"},
        },
    },
}
FOREVER = 0.0


@dataclass(frozen=True)
class Evidence:
    id: str
    checked_at: float
    work: tuple[str, ...]

    @classmethod
    def from_option(cls, seen: Json) -> Evidence:
        ids = seen.get("job_ids") or seen["work"]
        if len(ids) != len(seen["work"]):
            raise FleetError("evidence.job_ids must have one id for each entry of evidence.work. Or leave it out.")
        return cls(seen["id"], seen["checked_at"], tuple(map(Job, seen["work"], ids)))


@dataclass(frozen=True)
class VmSpec:
    """A declared VM. A field that is None or empty was not given, and is not compared with an existing VM."""

    mark: Mark
    state: str = "present"
    profiles: tuple[str, ...] = ()
    capacity_types: tuple[str, ...] = ()
    gpu_count: int | None = None
    location: str | None = None
    public_key: str | None = None
    id: str | None = None
    faulty_id: str | None = None
    protected: bool | None = None
    # In seconds, or FOREVER.
    lifetime: float | None = None
    max_hourly_cost: float | None = None
    hourly_price: float | None = None
    create_before_destroy: bool = False
    replace_phase: str = "all"
    keep_failed: bool = False
    settle_timeout: float = 180.0
    wait: bool = True
    waits_for_work: bool = False
    evidence: Evidence | None = None
    allow_replace: bool = False

    @classmethod
    def from_options(cls, options: Json) -> VmSpec:
        for option in ("gpu_count", "hourly_price", "max_hourly_cost", "settle_timeout"):
            value = options[option]
            if value is not None and not 0 < value < math.inf:
                raise FleetError(f"{option} is {value:g}. Give a number above 0, or leave it out.")
        seen = options["evidence"]
        return cls(
            mark=Mark(named(options["fleet"], "fleet"), "", named(options["name"], "name")).moved(options),
            state=options["state"],
            profiles=distinct(options["hardware_profile"]),
            capacity_types=distinct(options["capacity_types"]),
            gpu_count=options["gpu_count"],
            location=(options.get("location") or "").strip() or None,
            public_key=public_key(options["ssh_public_key"]),
            id=(options["id"] or "").strip() or None,
            faulty_id=(options["faulty_id"] or "").strip() or None,
            protected=options["protected"],
            lifetime=parse_lifetime(options["expires_after"]),
            max_hourly_cost=options["max_hourly_cost"],
            hourly_price=options["hourly_price"],
            create_before_destroy=options["create_before_destroy"],
            replace_phase=options["replace_phase"],
            keep_failed=options["on_failure"] == "keep",
            settle_timeout=options["settle_timeout"] or cls.settle_timeout,
            wait=options["wait"],
            waits_for_work=options["when_busy"] == "wait",
            evidence=Evidence.from_option(seen) if seen else None,
            allow_replace=options["allow_replace"],
        )

    @property
    def name(self) -> str:
        return self.mark.name

    @property
    def target(self) -> str:
        return f"VM {self.name}"

    def outdates(self, vm: Vm) -> bool:
        """Say whether a VM has to give way to another."""
        return vm.id == self.faulty_id or bool(self.differences(vm.hardware))

    def differences(self, actual: Hardware) -> list[str]:
        """List the options that this hardware contradicts. A detail that the provider omits contradicts none."""
        wrong = {
            "hardware_profile": self.profiles and actual.hardware_profile and not any(map(actual.is_a, self.profiles)),
            "gpu_count": self.gpu_count and actual.gpu_count and self.gpu_count != actual.gpu_count,
            "capacity_types": self.capacity_types and actual.capacity_type not in self.capacity_types,
            "location": self.location and actual.location and self.location != actual.location,
        }
        return [option for option, differs in wrong.items() if differs]


def parse_lifetime(text: str | None) -> float | None:
    text = (text or "").strip()
    if text.lower() in ("", "never"):
        return FOREVER if text else None
    # A bare number is refused: YAML reads an unquoted 8:00 as 480, which would end the VM after eight minutes.
    seconds = seconds_in(text) or 0
    if not 0 < seconds <= LONGEST_LIFETIME:
        raise FleetError(
            f"expires_after is '{text}'. Write it with its unit, like 90m, 8h or 2d, up to ten years, or as never."
        )
    return math.ceil(seconds)
