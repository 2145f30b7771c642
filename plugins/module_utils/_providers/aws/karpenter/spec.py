"""A Karpenter GPU pool as the user declared it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ...._core.errors import FleetError
from ...._core.marks import Mark
from ...._core.module import (
    ADOPT_OPTION,
    BUSY_OPTION,
    FLEET_MOVE_OPTION,
    OWNER_OPTIONS,
    REPLACE_OPTION,
    STATE_OPTION,
    TIMEOUT_OPTION,
    WAIT_OPTION,
)
from ...._core.options import LABELS, VERBATIM, about
from ...._core.values import Json, dig, distinct, named
from ...._kube.nodes.labels import require_valid_labels
from ...._kube.nodes.sharing import SHARING_OPTIONS, Sharing
from ...._kube.nodes.taints import Taint, TaintEdit
from ..compute import COMPUTES
from ..reservations.spec import RESERVATION_OPTIONS, ReservationSpec
from .fsx import FSX_OPTIONS, FsxSpec
from .images import dated_alias, user_data

GENERAL, SPOT, RESERVED, STATIC = "general-purpose", "spot-ondemand", "reserved-spot-ondemand", "static"
CAPACITY_TYPES = {
    GENERAL: ["on-demand"],
    SPOT: ["spot", "on-demand"],
    RESERVED: ["reserved", "spot", "on-demand"],
    STATIC: ["reserved"],
}
WITH_RESERVATION = (RESERVED, STATIC)

DEFAULT_RESERVED_TYPE = "g6e.4xlarge"

# The name is also a label's value, which is the stricter rule.
POOL_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
DEFAULT_GENERATION = 5
GPU_TYPE = re.compile(r"(?P<category>[gp])(?P<generation>\d+)")
BLOCK_NAMES: Json = {"capacity_block": {"type": "str"}, "capacity_block_moved_from": {"type": "str"}}
POOL_OPTIONS: Json = {
    **OWNER_OPTIONS,
    **FLEET_MOVE_OPTION,
    **STATE_OPTION,
    **WAIT_OPTION,
    **TIMEOUT_OPTION,
    **BUSY_OPTION,
    **REPLACE_OPTION,
    "name": {"type": "str", "required": True},
    "cluster": {"type": "str", "required": True},
    "strategy": {"type": "str", "choices": list(CAPACITY_TYPES)},
    "reservation": {"type": "dict", "options": RESERVATION_OPTIONS | BLOCK_NAMES},
    "ami_alias": {"type": "str"},
    "node_role": {"type": "str"},
    "gpu_limit": {"type": "int", "default": 64},
    "instance_categories": {"type": "list", "elements": "str"},
    "min_instance_generation": {"type": "int"},
    "compute": {"type": "str", "choices": [each.name for each in COMPUTES]},
    "protected": {"type": "bool"},
    "long_jobs": {"type": "bool"},
    "labels": {"type": "dict", **LABELS},
    "taints": {"type": "list", "elements": "raw"},
    **SHARING_OPTIONS,
    "efa": {"type": "bool", "default": False},
    "fsx": {"type": "dict", "options": FSX_OPTIONS},
    "extra_user_data": {"type": "str", **VERBATIM},
    "pool_overrides": {"type": "dict", "default": {}},
    "class_overrides": {"type": "dict", "default": {}},
    "check_device_plugin": {"type": "bool", "default": True},
    "keep_spec": {"type": "bool", "default": False},
    "node_class": {"type": "str"},
    **ADOPT_OPTION,
}
# These only fill in our own manifests, which a pool that keeps its spec does not get.
TEMPLATE_OPTIONS = (
    *("ami_alias", "node_role", "gpu_limit", "instance_categories", "min_instance_generation", "long_jobs"),
    *("labels", "taints", *SHARING_OPTIONS, "efa", "fsx", "extra_user_data"),
)


@dataclass(frozen=True)
class PoolSpec:
    mark: Mark
    present: bool
    # None leaves an existing pool's strategy alone.
    strategy: str | None
    reservation: ReservationSpec
    declares_reservation: bool
    ami_alias: str | None
    node_role: str | None
    gpu_limit: int
    instance_categories: tuple[str, ...]
    min_instance_generation: int
    capacity_block: Mark | None
    compute: str | None
    # None keeps the setting that is stored with the pool.
    protected: bool | None
    long_jobs: bool | None
    extra_user_data: str | None
    pool_overrides: Json
    class_overrides: Json
    check_device_plugin: bool
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    sharing: Sharing
    efa: bool
    fsx: FsxSpec | None
    # The live specs stand in for our manifests, and `node_class` names the class that is the fleet's too.
    keep_spec: bool
    node_class: str | None

    @classmethod
    def from_options(cls, options: Json) -> PoolSpec:
        mark = Mark(*(named(options[part], part) for part in ("fleet", "cluster", "name"))).moved(options)
        if not POOL_NAME.fullmatch(mark.name):
            raise FleetError(
                f"'{mark.name}' cannot name a pool. Use at most 63 lower-case letters, digits, '-' and '.'."
            )
        reservation = options["reservation"] or {}
        # A pool must be able to launch what it reserves.
        types = reservation.get("instance_types") if options["strategy"] in (None, RESERVED) else None
        reserved = [found for each in types or () if (found := GPU_TYPE.match(each))]
        generation = options["min_instance_generation"]
        if generation is None:
            generation = min([DEFAULT_GENERATION, *(int(each["generation"]) for each in reserved)])
        if options["gpu_limit"] < 0 or generation < 1:
            raise FleetError("gpu_limit must be 0 or more, and min_instance_generation 1 or more.")
        block = (reservation.get("capacity_block") or "").strip() or None
        former_block = (reservation.get("capacity_block_moved_from") or "").strip()
        if block and reservation.get("id"):
            raise FleetError("The reservation has both an id and a capacity_block. Keep one.")
        _check_overrides(options["pool_overrides"], options["class_overrides"], options["keep_spec"])
        _check_keeping(options)
        with about("labels"):
            require_valid_labels(options["labels"] or {})
        taints, sharing = TaintEdit.parse(options["taints"] or (), present=True), Sharing.from_options(options)
        if taints.remove:
            raise FleetError(f"taints lists what the pool has. Leave out {taints.remove[0]}-.")
        sharing.require_fit(f"A {GENERAL} pool", has_gpus=options["strategy"] != GENERAL, lacks_mig=False)
        if alias := dated_alias(options["ami_alias"]):
            user_data(alias, options["extra_user_data"], sharing)
        return cls(
            mark=mark,
            present=options["state"] == "present",
            strategy=options["strategy"],
            # Only launches that name a targeted reservation can take it, so its slots stay the pool's.
            reservation=ReservationSpec.from_options(mark, reservation, default_match="targeted"),
            declares_reservation=options["reservation"] is not None,
            ami_alias=alias,
            node_role=(options["node_role"] or "").strip() or None,
            gpu_limit=options["gpu_limit"],
            instance_categories=distinct(
                options["instance_categories"] or sorted(each["category"] for each in reserved)
            ),
            min_instance_generation=generation,
            capacity_block=replace(mark, name=block, former_name=former_block) if block else None,
            compute=options["compute"],
            protected=options["protected"],
            long_jobs=options["long_jobs"],
            extra_user_data=options["extra_user_data"] or None,
            pool_overrides=options["pool_overrides"],
            class_overrides=options["class_overrides"],
            check_device_plugin=options["check_device_plugin"],
            labels={key: value for key, value in (options["labels"] or {}).items() if value is not None},
            taints=taints.add,
            sharing=sharing,
            efa=options["efa"],
            fsx=FsxSpec(**options["fsx"]) if options["fsx"] else None,
            keep_spec=options["keep_spec"],
            node_class=(options["node_class"] or "").strip() or None,
        )

    @property
    def name(self) -> str:
        return self.mark.name

    def strategy_given(self, current: str | None) -> str:
        """Choose the strategy to converge on. Only an explicitly declared one ever releases a reservation."""
        if self.declares_reservation and current not in WITH_RESERVATION:
            current = RESERVED
        return self.strategy or current or SPOT


def _check_keeping(options: Json) -> None:
    if not options["keep_spec"]:
        if options["node_class"]:
            raise FleetError("node_class is only for a pool with keep_spec. Any other gets a class of its own name.")
        return
    if given := [name for name in TEMPLATE_OPTIONS if options[name] != POOL_OPTIONS[name].get("default")]:
        raise FleetError(
            f"With keep_spec, {given[0]} would have no effect. Make that change in pool_overrides or class_overrides."
        )
    if not options["node_class"] and (options["class_overrides"] or options["reservation"] is not None):
        raise FleetError("With keep_spec, a reservation or class_overrides needs node_class, the pool's class.")


def _check_overrides(pool: Json, node_class: Json, keep_spec: bool) -> None:
    if any("spec" in overrides or "apiVersion" in overrides for overrides in (pool, node_class)):
        raise FleetError("pool_overrides and class_overrides hold what is under the object's spec. Leave 'spec' out.")
    ours = {
        "pool_overrides.replicas": "replicas" in pool and not keep_spec,
        "pool_overrides.template.spec.nodeClassRef": dig(pool, "template", "spec", "nodeClassRef") is not None,
        "class_overrides.capacityReservationSelectorTerms": "capacityReservationSelectorTerms" in node_class
        and not keep_spec,
    }
    if given := [name for name, present in ours.items() if present]:
        raise FleetError(f"{given[0]} follows from the pool's name and reservation. Set those, and leave it out.")
    rules = dig(pool, "template", "spec", "requirements", default=[])
    if not isinstance(rules, list) or not all(dig(rule, "key") and dig(rule, "operator") for rule in rules):
        raise FleetError("The requirements in pool_overrides must be a list, each with a key and an operator.")
    if not isinstance(dig(pool, "disruption", "budgets", default=[]), list):
        raise FleetError('The budgets in pool_overrides must be a list, like [{nodes: "10%"}].')
    terms = node_class.get("subnetSelectorTerms") or []
    tags = [dig(term, "tags", default={}) for term in terms] if isinstance(terms, list) else [None]
    if not all(isinstance(each, dict) and all(isinstance(value, str) for value in each.values()) for each in tags):
        raise FleetError(
            'subnetSelectorTerms must be a list, and each tag\'s value text. Put numbers in quotes, like "1".'
        )
    if "@latest" in str(node_class.get("amiSelectorTerms")):
        dated_alias("@latest")
