"""The reconciler for OSMO alone, for node pools that something else manages."""

from __future__ import annotations

from typing import cast

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, some
from ...._core.marks import Mark
from ...._core.runner import Reconciler
from ...._core.steps import Plan, Step
from ...._core.values import Json, named
from ...clusters import connect
from ..pool_map import SPOT_TAINT, parse_pools, successors
from .client import Osmo
from .config import Config, platforms
from .edits import current_default, gained, is_ours, mark_of
from .generate import STOCK
from .manager import OsmoManager
from .plan import OsmoChange, OsmoWorld, osmo_warnings, owned, plan_osmo
from .spec import OSMO_OPTIONS, OsmoSpec, require_no_default
from .stores import read_served


class OsmoReconciler(Reconciler[OsmoWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._pools = parse_pools(options["node_pools"])
        self._teardown, self._purge = options["state"] == "absent", options["purge"]
        # Only a module that sees the successor's nodes can tell when a replaced pool may go.
        self._replaced = {} if self._teardown else successors(self._pools)
        mark = Mark(named(options["fleet"], "fleet"), named(options["cluster"], "cluster"), "").moved(options)
        self._allow_adopt = options["allow_adopt"]
        settings = {key: options[key] for key in OSMO_OPTIONS}
        if not (self._pools or self._teardown):
            require_no_default(options["default_pool"])
        self._spec = OsmoSpec.from_options(settings, mark, {} if self._teardown else self._pools)
        self._manager = OsmoManager(self._spec, deadline, lambda: connect(options, deadline))
        self.account = f"OSMO at {self._manager.url}"

    def observe(self) -> OsmoWorld:
        # The nodes may lack a declared taint as yet, but a pool is Spot for life.
        return self._manager.observe({name: [SPOT_TAINT] for name, pool in self._pools.items() if pool.spot})

    def plan(self, world: OsmoWorld) -> Plan:
        leaving = self._leaving(world)
        if protected := [name for name in leaving if name in self._pools and self._pools[name].protected]:
            raise FleetError(f"Refusing to remove {some(protected)} from OSMO: set protected to false first.")
        return plan_osmo(world, self._spec, leaving)

    def apply(self, step: Step) -> None:
        self._manager.apply(cast(OsmoChange, step.change))

    def abandon(self) -> None:
        self._manager.abandon()

    def result(self, world: OsmoWorld) -> Json:
        warnings = osmo_warnings(world, self._spec)
        kept = [name for name in owned(world, self._spec) if name not in (*self._spec.pools, *self._leaving(world))]
        for name in kept:
            advice = "aks_node_pools removes it, given osmo" if name in self._replaced else "purge removes it"
            warnings.append(f"OSMO keeps the pool {name}, which is not among the node pools that stay: {advice}.")
        if not self._allow_adopt and (unmarked := sorted(self._unmarked(world))):
            warnings.append(f"OSMO keeps {some(unmarked)}, which this fleet did not make. allow_adopt removes it.")
        return {
            "pools": describe(world.served, self._spec.backend),
            "default_pool": self._spec.default_pool or current_default(world.served, self._spec),
            "warnings": warnings,
        }

    def _absent(self, world: OsmoWorld) -> set[str]:
        names = (name for name, pool in self._pools.items() if self._teardown or not pool.present)
        return {name for name in names if any(is_ours(each, self._spec, name) for each in (world.stored, world.served))}

    def _unmarked(self, world: OsmoWorld) -> set[str]:
        return self._absent(world) - set(owned(world, self._spec))

    def _leaving(self, world: OsmoWorld) -> list[str]:
        known = self._absent(world) - (set() if self._allow_adopt else self._unmarked(world))
        stale = set(owned(world, self._spec)) - set(self._spec.pools) if self._purge and not self._teardown else set()
        return sorted((known | stale) - set(self._replaced))


def describe(config: Config, backend: str | None) -> list[Json]:
    def entry(name: str, pool: Json) -> Json:
        mark = mark_of(config, name)
        return {
            "name": name,
            "backend": pool["backend"],
            "fleet": mark.fleet if mark else None,
            "cluster": mark.cluster if mark else None,
            "maintenance": bool(pool.get("enable_maintenance")),
            "default_platform": pool.get("default_platform"),
            "platforms": sorted(platforms(pool)),
        }

    return [entry(name, pool) for name, pool in sorted(config.pools.items()) if backend in (None, pool["backend"])]


def list_pools(options: Json, deadline: Deadline) -> Json:
    osmo = Osmo(options, deadline)
    config = read_served(osmo)
    pools = describe(config, options["backend"] or None)
    workflows = osmo.live_workflows(pool["name"] for pool in pools)
    return {
        "pools": pools,
        "pod_templates": config.pod_templates,
        "workflows": [{key: each[key] for key in ("name", "user", "status", "pool")} for each in workflows],
    }


def generated(node_pools: object, settings: Json) -> tuple[Json, list[str]]:
    """Generate the documents for a new OSMO, and return them with the warnings."""
    spec = OsmoSpec.from_options(settings, None, parse_pools(node_pools))
    config = gained(Config(**{**vars(STOCK), "backends": {spec.backend: {}}}), spec, spec.pools)
    templates = {name: each for name, each in config.pod_templates.items() if name not in STOCK.pod_templates}
    return {"pools": config.pools, "pod_templates": templates}, spec.warnings
