"""The VM as the user declared it, checked before any request."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .._core.errors import FleetError
from .._core.jobs import Job
from .._core.marks import Mark
from .._core.module import BUSY_OPTION, MOVE_OPTIONS, OWNER_OPTIONS, REPLACE_OPTION, TIMEOUT_OPTION, WAIT_OPTION
from .._core.options import SECONDS
from .._core.prices import PRICES_OPTION, parse_prices
from .._core.ssh_keys import public_key
from .._core.times import LONGEST_LIFETIME, seconds_in
from .._core.values import Json, distinct, named
from .._gpu.models import WantedGpus
from .cloud import ON_DEMAND, RESERVED, SPOT, Hardware, Vm
from .countries import countries_in

# What narrows the offers, for a purchase and for a list of them alike.
CHOICE_OPTIONS: Json = {
    **PRICES_OPTION,
    "gpus": {"type": "list", "elements": "str"},
    "countries": {"type": "list", "elements": "raw"},
    "capacity_types": {"type": "list", "elements": "str", "choices": [SPOT, ON_DEMAND, RESERVED]},
    "max_hourly_cost": {"type": "float"},
}
VM_OPTIONS: Json = {
    **CHOICE_OPTIONS,
    **OWNER_OPTIONS,
    **MOVE_OPTIONS,
    **WAIT_OPTION,
    **TIMEOUT_OPTION,
    **BUSY_OPTION,
    **REPLACE_OPTION,
    "name": {"type": "str", "required": True},
    "hardware_profile": {"type": "list", "elements": "str"},
    "gpu_count": {"type": "int"},
    "ssh_public_key": {"type": "str", "no_log": False},
    "id": {"type": "str"},
    "faulty_id": {"type": "str"},
    "protected": {"type": "bool"},
    "expires_after": {"type": "str"},
    "wait_for_stock": {"type": "bool", "default": False},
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
    gpus: tuple[WantedGpus, ...] = ()
    countries: frozenset[str] = frozenset()
    prices: Mapping[str, float] = field(default_factory=dict)
    waits_for_stock: bool = False

    @classmethod
    def of_choice(cls, options: Json) -> VmSpec:
        """Read only what narrows the offers."""
        for option in ("gpu_count", "hourly_price", "max_hourly_cost", "settle_timeout", "disk_gib"):
            value = options.get(option)
            if value is not None and not 0 < value < math.inf:
                raise FleetError(f"{option} is {value:g}. Give a number above 0, or leave it out.")
        return cls(
            Mark("", "", ""),
            gpus=tuple(map(WantedGpus.parse, distinct(options["gpus"]))),
            countries=countries_in(options["countries"]),
            capacity_types=distinct(options["capacity_types"]),
            max_hourly_cost=options["max_hourly_cost"],
            prices=parse_prices(options["prices"]),
        )

    @classmethod
    def from_options(cls, options: Json) -> VmSpec:
        choice, seen = cls.of_choice(options), options["evidence"]
        if choice.gpus and (options.get("hardware_profile") or options.get("gpu_count")):
            raise FleetError("gpus stands for hardware_profile and gpu_count. Give one or the other.")
        return replace(
            choice,
            mark=Mark(named(options["fleet"], "fleet"), "", named(options["name"], "name")).moved(options),
            state=options["state"],
            profiles=distinct(options.get("hardware_profile")),
            gpu_count=options.get("gpu_count"),
            location=(options.get("location") or "").strip() or None,
            public_key=public_key(options["ssh_public_key"]),
            id=(options.get("id") or "").strip() or None,
            faulty_id=(options["faulty_id"] or "").strip() or None,
            protected=options["protected"],
            lifetime=parse_lifetime(options["expires_after"]),
            hourly_price=options.get("hourly_price"),
            waits_for_stock=options["wait_for_stock"],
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

    def preference(self, hardware: Hardware) -> int | None:
        """Return the place in `gpus` of the first entry that this hardware meets."""
        gpu, count = hardware.gpu, hardware.gpu_count
        return next(
            (n for n, each in enumerate(self.gpus) if gpu and each.gpu.covers(gpu) and each.count == count), None
        )

    def is_about(self, hardware: Hardware) -> bool:
        """Say whether the hardware has the GPUs that are asked for, wherever it is and however it is paid."""
        return self.preference(hardware) is not None if self.gpus else any(map(hardware.is_a, self.profiles))

    def differences(self, actual: Hardware) -> list[str]:
        """List the options that this hardware contradicts. A detail that the provider omits contradicts none."""
        wrong = {
            "hardware_profile": self.profiles and actual.hardware_profile and not any(map(actual.is_a, self.profiles)),
            "gpu_count": self.gpu_count and actual.gpu_count and self.gpu_count != actual.gpu_count,
            "gpus": self.gpus and actual.gpu and actual.gpu_count and self.preference(actual) is None,
            "countries": self.countries and actual.country and actual.country not in self.countries,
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
