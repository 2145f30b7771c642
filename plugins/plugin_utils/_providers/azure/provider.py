"""AKS for the controller: its variables, the roles aks and osmo, and its part of the audit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from ....module_utils._core.errors import FleetError, some
from ....module_utils._core.options import about
from ....module_utils._core.values import Json
from ....module_utils._journal.holdings import POOL, Item
from ....module_utils._providers.azure.login import AZURE_OPTIONS
from ....module_utils._providers.azure.osmo.client import OSMO_CONNECTION
from ....module_utils._providers.azure.osmo.spec import OSMO_OPTIONS, OsmoSpec
from ....module_utils._providers.azure.pool_map import AGENT_POOL_LABEL, READERS, NodePool, parse_pools
from ....module_utils._providers.azure.pools.info import CLUSTER_NAME_OPTIONS
from ..._settings.entries import MOVED_FROM, entries_in
from ..._settings.reading import Settings, role_options, without_unset
from ..._task.task import Task
from ..._terraform.findings import Finding, State
from ..base import ClusterProvider, StackNeeds, former_names, only_options_of
from .audit import AuditedAks
from .terraform import find_pools


class AksProvider(ClusterProvider):
    name = role = "aks"
    title, group = "Azure AKS", "aks_clusters"
    connection_variables: ClassVar = {"resource_group": "aks_resource_group", "subscription_id": "aks_subscription_id"}
    scope_options = ("resource_group",)
    pool_keys = (*READERS, MOVED_FROM)
    tested_pools_variable = "validate_cluster_aks_pools"

    def other_roles(self) -> Mapping[str, Callable[[Task, Json], Json]]:
        return {"osmo": self._converge_osmo}

    def written_pools(self, value: Settings) -> dict[str, Json]:
        return entries_in("aks_node_pools", value("aks_node_pools"), self.pool_keys)

    def check(self, value: Settings) -> None:
        # The rest of OSMO's rules need the live pools, or differ in a teardown, and so are left to the module.
        pools = self._parsed(value)
        overriding = [name for name, pool in pools.items() if pool.osmo and pool.osmo.get("enabled") is not False]
        if overriding and not self._osmo(value):
            raise FleetError(f"aks_node_pools has OSMO overrides for {some(overriding)}, but no OSMO. Set osmo_url.")

    def items(self, value: Settings) -> Iterator[Item]:
        written = self.written_pools(value)
        pools = parse_pools(
            {name: {k: v for k, v in pool.items() if k != MOVED_FROM} for name, pool in written.items()}
        )
        for name, pool in pools.items():
            yield Item(
                POOL, name, former_names(written[name].get(MOVED_FROM)), pool.present, POOL, (pool.vm_size or "",)
            )
        for name in sorted({pool.replaces for pool in pools.values() if pool.replaces and pool.replaces not in pools}):
            yield Item(POOL, name, present=False)

    def converge(self, task: Task) -> list[str]:
        # One module takes the whole map and OSMO, because a replacement interleaves them.
        value = task.value
        options = role_options(value, "aks", *self.connection_variables) | self.pool_connection(value)
        options |= {
            "fleet_moved_from": value("gpufleet_moved_from"),
            "node_pools": self.pools(value),
            "prices": value("gpufleet_prices"),
            "purge": self.purges(value),
            "osmo": self._osmo(value) or None,
            "wait_timeout": value("aks_wait_timeout") or value("gpufleet_wait_timeout"),
        }
        return list(task.on_controller("aks_node_pools", options)["changed_pools"])

    def _converge_osmo(self, task: Task, connection: Json) -> Json:
        """Run the role osmo, which keeps OSMO in step with pools that something else may manage."""
        value = task.value
        if value("osmo_node_pools") is None and value("aks_node_pools") is None:
            raise FleetError("The role osmo has no node pools. Set osmo_node_pools or aks_node_pools to the map.")
        options = {"node_pools": self.pools(value)} | role_options(value, "osmo", "cluster_name") | self._osmo(value)
        options |= {"cluster": value("osmo_cluster_name"), "fleet_moved_from": value("gpufleet_moved_from")}
        return task.on_controller("osmo_pools", connection | options)

    def gpu_pools(self, value: Settings) -> list[str]:
        pools = self._parsed(value) if self.is_present(value) else {}
        return [name for name, pool in pools.items() if pool.present and pool.has_gpus]

    def stack_needs(self, value: Settings) -> dict[str, StackNeeds]:
        # An entry for an existing pool need not give its size.
        pools = self._parsed(value).values() if self.is_present(value) else ()
        serves = (pool for pool in pools if pool.present and (pool.has_gpus or pool.sharing.labels))
        return {pool.name: StackNeeds(pool.sharing, pool.node_taints or ()) for pool in serves}

    def test_options(self, value: Settings, pool: str, is_only_planned: bool) -> Json:
        declared = self._parsed(value).get(pool)
        # A count that is unset is whatever Azure has, and that may be zero.
        has_nodes = declared and not declared.can_reach_zero and (declared.min_count or declared.node_count)
        # In check mode `fail` plans a deferred test, which a pool that is about to change may well get.
        return {
            "label_selector": self.pool_selector(pool),
            "if_no_nodes": "fail" if has_nodes or is_only_planned else "warn",
        }

    def pool_selector(self, pool: str) -> str:
        return f"{AGENT_POOL_LABEL}={pool}"

    def declared_size(self, value: Settings, pool: str) -> int | None:
        return self._parsed(value)[pool].node_count

    def from_terraform(self, state: State) -> Iterator[Finding]:
        return find_pools(state)

    def audit_readings(self, task: Task) -> Json:
        value = task.value
        options = self.account_connection(value, AZURE_OPTIONS | CLUSTER_NAME_OPTIONS)
        readings = {
            "aks": task.read(
                "aks_node_pools_info", options | {"cluster_name": self.cluster_name(value), "with_cost": True}
            )
        }
        if osmo := self._osmo(value):
            options = {"backend": "default"} | only_options_of(OSMO_CONNECTION | {"backend": {}}, osmo)
            readings["osmo"] = task.read("osmo_pools_info", options)
        return readings

    def audited(self, value: Settings, **common: Any) -> AuditedAks:
        pools, settings = self._parsed(value), self._osmo(value)
        in_osmo = OsmoSpec.from_options(settings, None, pools).pools if settings and self.is_present(value) else ()
        present = [name for name, pool in pools.items() if pool.present and self.is_present(value)]
        return AuditedAks(**common, pools=frozenset(present), osmo_pools=frozenset(in_osmo) if settings else None)

    def _parsed(self, value: Settings) -> dict[str, NodePool]:
        pools = self.pools(value)
        with about("In aks_node_pools"):
            return parse_pools(pools)

    def _osmo(self, value: Settings) -> Json:
        """Return the host's settings for OSMO. OSMO_URL alone does not count, as it would reach every cluster."""
        given = without_unset({key: value(f"osmo_{key}") for key in OSMO_OPTIONS})
        if default := given.get("default_pool"):
            given["default_pool"] = self.kept_names(value).get(default, default)
        return given
