"""A GKE cluster's node pools as the user declared them. Whatever is unset leaves an existing pool alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...._core.errors import FleetError
from ...._core.marks import KUBERNETES_PREFIX, Mark, as_label
from ...._core.module import (
    ADOPT_OPTION,
    BUSY_OPTION,
    FLEET_MOVE_OPTION,
    OWNER_OPTIONS,
    REPLACE_OPTION,
    STATE_OPTION,
)
from ...._core.options import EMPTY_IS_NONE, LABELS, SECONDS, about, by_name, is_blank, validated
from ...._core.prices import PRICES_OPTION
from ...._core.values import Json, counted, distinct, named
from ...._kube.nodes.labels import require_valid_labels
from ...._kube.nodes.sharing import SHARING_OPTIONS, Sharing
from ...._kube.nodes.taints import DEFAULT_GPU_TAINT, Taint, parse_taint
from ..cluster import GKE_NAME, require_place
from ..gke import PREFIX

ON_DEMAND, SPOT, FLEX_START, RESERVED = CAPACITY_TYPES = ("on-demand", "spot", "flex-start", "reserved")
DRIVERS = {"default": "DEFAULT", "latest": "LATEST", "none": "INSTALLATION_DISABLED"}
_TEXTS = "machine_type accelerator_type reservation_name disk_type image_type service_account replaces"
_COUNTS = ("accelerator_count", "node_count", "min_count", "max_count", "disk_size_gb")
_SWITCHES = "auto_upgrade auto_repair protected allow_adopt allow_replace"
_RESOURCE_NAME = r"[a-z][-a-z0-9]*"

ENTRY_OPTIONS: Json = {
    **STATE_OPTION,
    **SHARING_OPTIONS,
    **{name: {"type": "str"} for name in _TEXTS.split()},
    **{name: {"type": "int"} for name in _COUNTS},
    **{name: {"type": "bool"} for name in _SWITCHES.split()},
    **{name: {"type": "list", "elements": "str"} for name in ("zones", "fallback_zones")},
    **{name: {"type": "dict", **LABELS} for name in ("labels", "resource_labels")},
    **{name: {"type": "raw"} for name in ("gpu_driver_version", "node_version")},
    "capacity_type": {"type": "str", "choices": list(CAPACITY_TYPES)},
    "max_run_duration": {"type": "int", **SECONDS},
    "taints": {"type": "list", "elements": "raw"},
}
POOLS_OPTIONS: Json = {
    **OWNER_OPTIONS,
    **FLEET_MOVE_OPTION,
    **STATE_OPTION,
    **BUSY_OPTION,
    **ADOPT_OPTION,
    **REPLACE_OPTION,
    **PRICES_OPTION,
    "cluster": {"type": "str", "required": True},
    "node_pools": {"type": "dict", "default": {}},
    "purge": {"type": "bool", "default": False},
    "gpu_taint": {"type": "raw", "default": DEFAULT_GPU_TAINT, **EMPTY_IS_NONE},
    "wait_timeout": {"type": "int", "default": 3600, **SECONDS},
}


@dataclass(frozen=True)
class PoolSpec:
    name: str
    present: bool = True
    # The entry's checked options, by name.
    given: Json = field(default_factory=dict)
    # None leaves the pool's own.
    taints: tuple[Taint, ...] | None = None
    sharing: Sharing = field(default_factory=Sharing)

    @classmethod
    def parse(cls, name: str, entry: Json) -> PoolSpec:
        given = {key: each for key, each in entry.items() if each is not None}
        given |= {key: distinct(given[key]) for key in ("zones", "fallback_zones") if key in given}
        given |= {key: given[key].lower() for key in ("machine_type", "accelerator_type", "disk_type") if key in given}
        given |= {"image_type": given["image_type"].upper()} if "image_type" in given else {}
        if "reservation_name" in given and given.setdefault("capacity_type", RESERVED) != RESERVED:
            raise FleetError(f"reservation_name does not go with capacity_type {given['capacity_type']}. Remove one.")
        if "max_count" in given:
            given.setdefault("min_count", 0)
        with about("taints"):
            taints = tuple(dict.fromkeys(map(parse_taint, given["taints"]))) if "taints" in given else None
        spec = cls(name, given["state"] == "present", given, taints, Sharing.from_options(given))
        for check in (_check_names, _check_size, _check_capacity, _check_gpus, _check_labels):
            check(spec)
        return spec

    def __getitem__(self, option: str) -> Any:
        return self.given.get(option)

    @property
    def target(self) -> str:
        return f"node pool {self.name}"

    @property
    def machine_type(self) -> str:
        return str(self.given.get("machine_type", ""))

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(sorted(self.given.get("zones", ())))

    @property
    def count(self) -> int | None:
        return self.given.get("node_count")

    @property
    def range(self) -> tuple[int, int] | None:
        return (self.given["min_count"], self.given["max_count"]) if "max_count" in self.given else None

    @property
    def most_nodes(self) -> int | None:
        return self.range[1] if self.range else self.count

    @property
    def buys_reservation(self) -> bool:
        return self["capacity_type"] == RESERVED and not self["reservation_name"]

    @property
    def has_gpus(self) -> bool:
        """Tell from the declaration alone. The A and G series come with NVIDIA's GPUs."""
        return bool(self["accelerator_type"] or re.match(r"[ag]\d", self.machine_type))


@dataclass(frozen=True)
class ClusterSpec:
    # The fleet and the cluster as they were written. It has no name.
    mark: Mark
    location: str
    pools: Mapping[str, PoolSpec]
    purge: bool = False
    gpu_taint: Taint | None = None

    @classmethod
    def from_options(cls, options: Json) -> ClusterSpec:
        mark = Mark(named(options["fleet"], "fleet"), named(options["cluster"], "cluster"), "").moved(options)
        with about("gpu_taint"):
            gpu_taint = parse_taint(options["gpu_taint"]) if options["gpu_taint"] else None
        require_place(options["gke_location"], mark.cluster)
        pools = parse_pools(options["node_pools"], "node_pools", options["state"] == "present")
        require_region(pools.values(), location := (options["gke_location"] or "").strip())
        return cls(mark, location, pools, options["purge"], gpu_taint)

    def label_mark(self, pool: str) -> Mark:
        """Return a pool's mark, in the spelling that labels can hold."""
        former = self.mark.former_fleet
        return Mark(as_label(self.mark.fleet), self.mark.cluster, pool, former and as_label(former))

    def owns(self, mark: Mark | None) -> bool:
        return mark is not None and mark.fleet in self.label_mark("").fleets


def parse_pools(written: Json, variable: str, present: bool = True) -> dict[str, PoolSpec]:
    """Read a map of pools. Each pool that one of them replaces is added, as absent."""
    pools = {}
    for name, entry in by_name(written, variable).items():
        if not (is_blank(entry) or isinstance(entry, Mapping)):
            raise FleetError(f"{variable}.{name} must be a mapping of the pool's settings.")
        checked = validated(ENTRY_OPTIONS, entry or {}, f"{variable}.{name}")
        with about(f"In {variable}.{name}"):
            pools[name] = PoolSpec.parse(name, checked | ({} if present else {"state": "absent"}))
    for pool in [each for each in pools.values() if each["replaces"]]:
        old = pool.given["replaces"]
        inherited = PoolSpec(old, False, {"allow_adopt": pool["allow_adopt"]})
        if pools.setdefault(old, inherited).present and pool.present:
            raise FleetError(f"In {variable}, {pool.name} replaces {old}, which is declared too. Remove {old}'s entry.")
    return pools


def require_region(pools: Iterable[PoolSpec], location: str) -> None:
    region = "-".join(location.split("-")[:2])
    for spec in (each for each in pools if each.present):
        for zone in (*spec.zones, *(spec["fallback_zones"] or ())):
            if not zone.startswith(f"{region}-"):
                raise FleetError(
                    f"The {spec.target} names {zone}, which is no zone of {region}. Give one like {region}-b."
                )


def _check_names(spec: PoolSpec) -> None:
    for name in filter(None, (spec.name, spec.given.get("replaces"))):
        if not re.fullmatch(GKE_NAME, name):
            raise FleetError(
                f"'{name}' cannot be a GKE pool's name. Use up to 40 small letters, digits and dashes, "
                "with a letter first."
            )
    for option in ("machine_type", "accelerator_type", "zones", "fallback_zones"):
        written = spec.given.get(option, ())
        for text in [written] if isinstance(written, str) else written:
            if not re.fullmatch(_RESOURCE_NAME, text):
                raise FleetError(f"{option} has '{text}', which is no name at Google. Copy it from the console.")
    if not isinstance(version := spec.given.get("node_version", "1.0"), str):
        raise FleetError('node_version must be text. Put it in quotes, or YAML reads "1.30" as 1.3.')
    if not re.fullmatch(r"\d+\.\d+(\.\d+(-gke\.\d+)?)?", version):
        raise FleetError(f'node_version is {version}. Give a version like "1.34" or 1.34.1-gke.1829001.')


def _check_size(spec: PoolSpec) -> None:
    for option in _COUNTS:
        if spec.given.get(option, 0) < 0:
            raise FleetError(f"{option} is {spec[option]}. Give zero or a positive number.")
    if spec.given.get("disk_size_gb", 10) < 10:
        raise FleetError(f"disk_size_gb is {spec['disk_size_gb']}. Give at least 10.")
    if spec["accelerator_count"] == 0 or (spec["accelerator_count"] and spec.machine_type and not spec.has_gpus):
        raise FleetError("accelerator_count must be 1 or more, and needs accelerator_type. Set both, or neither.")
    if "min_count" in spec.given and not spec.range:
        raise FleetError("min_count needs max_count. Give both for a pool that scales, or node_count alone.")
    if spec.range and spec.count is not None:
        raise FleetError("node_count and max_count are both set. Keep node_count for a fixed size, or the other.")
    if spec.range and spec.range[1] < max(1, spec.range[0]):
        raise FleetError(f"max_count is {spec.range[1]}. Give at least 1, and no less than min_count.")


def _check_capacity(spec: PoolSpec) -> None:
    if spec["capacity_type"] == FLEX_START and (spec.count is not None or spec["min_count"]):
        raise FleetError("A flex-start pool scales from zero. Give max_count, and no node_count or min_count.")
    if spec.buys_reservation and len(spec.zones) > 1:
        raise FleetError(
            f"A reservation is in one zone, and zones has {counted(len(spec.zones), 'zone')}. "
            "Keep one, and move the others to fallback_zones."
        )
    if spec.buys_reservation and spec.most_nodes == 0:
        raise FleetError("A reservation holds at least one machine. Raise node_count, or set state to absent.")


def _check_gpus(spec: PoolSpec) -> None:
    driver = spec.given.get("gpu_driver_version", "default")
    if not (isinstance(driver, str) and (driver.lower() in DRIVERS or re.fullmatch(r"\d{3}(\.\d+){1,2}", driver))):
        raise FleetError(f'gpu_driver_version is {driver}. Give default, latest, none, or text like "580.65.06".')
    if spec.sharing.splits and not re.fullmatch(r"all-\dg\.\d+gb", spec.sharing.mig_profile or ""):
        raise FleetError("GKE splits every GPU into slices of one size. Give a mig_profile like all-1g.10gb.")
    if spec.machine_type:
        spec.sharing.require_fit(spec.machine_type, spec.has_gpus, spec.machine_type.startswith(("g2-", "n1-")))


def _check_labels(spec: PoolSpec) -> None:
    require_valid_labels(labels := spec.given.get("labels", {}))
    for key in labels:
        if key.startswith((KUBERNETES_PREFIX, f"{PREFIX}gke-")):
            raise FleetError(f"labels has {key}, whose prefix is reserved. Choose another key.")
    for key, value in spec.given.get("resource_labels", {}).items():
        if not re.fullmatch(r"[^\W\d_][\w-]{0,62}=[\w-]{0,63}", pair := f"{key}={value or ''}") or pair != pair.lower():
            raise FleetError(f"resource_labels has {pair}. Use up to 63 small letters, digits, dashes and underscores.")
