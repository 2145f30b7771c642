"""GKE for the controller: its variables, the role gke, and its part of the audit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from ....module_utils._core.errors import FleetError
from ....module_utils._core.values import Json
from ....module_utils._journal.holdings import POOL, Item
from ....module_utils._kube.nodes.sharing import Sharing
from ....module_utils._providers.google.cluster import require_place
from ....module_utils._providers.google.gke import POOL_LABEL
from ....module_utils._providers.google.login import GOOGLE_OPTIONS
from ....module_utils._providers.google.pools.spec import ENTRY_OPTIONS, PoolSpec, parse_pools, require_region
from ..._settings.entries import MOVED_FROM, entries_in, entry_spec
from ..._settings.reading import Settings
from ..._task.task import Task
from ..._terraform.findings import Finding, State
from ..base import ClusterProvider, StackNeeds, former_names
from .audit import AuditedGke
from .terraform import find_pools

POOL_SPEC = entry_spec(ENTRY_OPTIONS)


class GkeProvider(ClusterProvider):
    name = role = "gke"
    title, group = "Google GKE", "gke_clusters"
    connection_variables: ClassVar = {"google_project": "gke_project", "gke_location": "gke_location"}
    scope_options = ("gke_location",)
    pool_keys = POOL_SPEC
    tested_pools_variable = "validate_cluster_node_pools"

    def written_pools(self, value: Settings) -> dict[str, Json]:
        return entries_in("gke_node_pools", value("gke_node_pools"), POOL_SPEC, POOL_SPEC)

    def gpu_taint(self, value: Settings) -> object:
        return value("gke_gpu_taint") or ""

    def check(self, value: Settings) -> None:
        require_place(location := self.connection(value).get("gke_location", ""), self.cluster_name(value))
        require_region(self._specs(value).values(), location)
        for spec in self._specs(value).values():
            if spec.present and not spec.machine_type:
                raise FleetError(
                    f"In gke_node_pools.{spec.name}: machine_type is not set. Give one like g2-standard-8."
                )

    def stack_needs(self, value: Settings) -> dict[str, StackNeeds]:
        # GKE shares the GPUs itself.
        specs = self._specs(value)
        return {name: StackNeeds(Sharing(), specs[name].taints or ()) for name in self.gpu_pools(value)}

    def items(self, value: Settings) -> Iterator[Item]:
        written = self.written_pools(value)
        for name, pool in written.items():
            is_present, hardware = pool.get("state") != "absent", (pool.get("machine_type", "").lower(),)
            former, rebuys = former_names(pool.get(MOVED_FROM)), pool.get("allow_replace", value("gke_allow_replace"))
            yield Item(POOL, name, former, is_present, POOL, hardware, bool(rebuys))
        for name in sorted({pool["replaces"] for pool in written.values() if pool.get("replaces")} - set(written)):
            yield Item(POOL, name, present=False)

    def converge(self, task: Task) -> list[str]:
        value, shared = task.value, ("journal", "when_busy", "allow_adopt", "allow_replace", "wait_timeout")
        options = {
            "node_pools": self.pools(value),
            "purge": self.purges(value),
            "gpu_taint": self.gpu_taint(value),
            "prices": value("gpufleet_prices"),
        }
        return list(task.on_controller("gke_node_pools", self.pool_options(value, options, *shared))["changed_pools"])

    def gpu_pools(self, value: Settings) -> list[str]:
        specs = self._specs(value).values()
        return [spec.name for spec in specs if spec.present and spec.has_gpus and spec.count != 0]

    def test_options(self, value: Settings, pool: str, is_only_planned: bool) -> Json:
        spec = self._specs(value).get(pool)
        has_nodes = spec and (spec.count or spec["min_count"])
        return {"label_selector": self.pool_selector(pool), "if_no_nodes": "fail" if has_nodes else "warn"}

    def pool_selector(self, pool: str) -> str:
        return f"{POOL_LABEL}={pool}"

    def declared_size(self, value: Settings, pool: str) -> int | None:
        return self._specs(value)[pool].count

    def audit_readings(self, task: Task) -> Json:
        options = self.account_connection(task.value, GOOGLE_OPTIONS) | {"cluster": self.cluster_name(task.value)}
        return {"gke": task.read("gke_node_pools_info", options)}

    def audited(self, value: Settings, **common: Any) -> AuditedGke:
        pools = self.present_pools(value)
        return AuditedGke(
            **common,
            pools=frozenset(pools),
            location=self.connection(value).get("gke_location", ""),
            upgrading=frozenset(name for name, pool in pools.items() if pool.get("auto_upgrade")),
        )

    def from_terraform(self, state: State) -> Iterator[Finding]:
        return find_pools(state)

    def _specs(self, value: Settings) -> dict[str, PoolSpec]:
        return parse_pools(self.pools(value), "gke_node_pools", self.is_present(value))
