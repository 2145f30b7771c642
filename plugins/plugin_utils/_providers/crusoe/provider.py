"""Crusoe Managed Kubernetes for the controller: its variables, the role cmk, and its part of the audit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from ....module_utils._core.errors import FleetError
from ....module_utils._core.options import about, validated
from ....module_utils._core.values import Json, dig
from ....module_utils._journal.holdings import POOL, Item
from ....module_utils._kube.nodes.taints import DEFAULT_GPU_TAINT
from ....module_utils._providers.crusoe.config import CRUSOE_OPTIONS
from ....module_utils._providers.crusoe.pools.pool import POOL_NAME_LABEL, has_nvidia_gpus
from ....module_utils._providers.crusoe.pools.spec import POOL_OPTIONS, CrusoePoolSpec
from ..._settings.entries import MOVED_FROM, entries_in, entry_spec
from ..._settings.reading import Settings, fleet_options, role_options
from ..._task.task import Task
from ..._terraform.findings import Finding, State
from ..base import ClusterProvider, StackNeeds, changed_in, former_names
from .audit import AuditedCmk
from .terraform import find_pools

# One GPU taint for the whole cluster, because one mechanism keeps it on every pool that cannot.
POOL_SPEC = entry_spec(POOL_OPTIONS, "gpu_taint")


class CmkProvider(ClusterProvider):
    name = role = "cmk"
    title, group = "Crusoe Kubernetes", "cmk_clusters"
    connection_variables: ClassVar = {"crusoe_project": "cmk_project", "crusoe_profile": "cmk_profile"}
    pool_keys = POOL_SPEC
    tested_pools_variable = "validate_cluster_cmk_pools"

    def written_pools(self, value: Settings) -> dict[str, Json]:
        return entries_in("cmk_node_pools", value("cmk_node_pools"), POOL_SPEC, POOL_SPEC)

    def gpu_taint(self, value: Settings) -> object:
        return value("cmk_gpu_taint") or ""

    def check(self, value: Settings) -> None:
        for name, spec in self._specs(value).items():
            if spec.present and not spec.product_name:
                raise FleetError(
                    f"In cmk_node_pools.{name}: product_name is not set. Give the VM type, such as h100-80gb-sxm-ib.8x."
                )

    def stack_needs(self, value: Settings) -> dict[str, StackNeeds]:
        present = self.present_pools(value)
        return {
            name: StackNeeds(spec.sharing, spec.taints.add if spec.taints else ())
            for name, spec in self._specs(value).items()
            if name in present and has_nvidia_gpus(spec.product_name or "")
        }

    def items(self, value: Settings) -> Iterator[Item]:
        for name, pool in self.written_pools(value).items():
            is_present = pool.get("state") != "absent"
            yield Item(
                POOL, name, former_names(pool.get(MOVED_FROM)), is_present, POOL, (pool.get("product_name", ""),)
            )

    def converge(self, task: Task) -> list[str]:
        value, pools = task.value, self.pools(task.value)
        results = self._converge_pools(task, pools)
        if self.purges(value):
            owned = task.on_controller("crusoe_node_pool_info", self._listing(value) | {"fleet": self.fleet(value)})
            undeclared = sorted({pool["name"] for pool in owned["pools"]} - set(pools))
            results |= self._converge_pools(task, {name: {"state": "absent"} for name in undeclared})
        self._keep_taint(task, sorted(name for name, result in results.items() if result["needs_tainter"]))
        return changed_in(results)

    def gpu_pools(self, value: Settings) -> list[str]:
        pools = self.present_pools(value).items()
        return [
            name
            for name, pool in pools
            if pool.get("count") != 0 and has_nvidia_gpus(pool.get("product_name", "").lower())
        ]

    def test_options(self, value: Settings, pool: str, is_only_planned: bool) -> Json:
        # With no count the autoscaler decides, and may have chosen zero.
        has_nodes = dig(self.pools(value), pool, "count")
        return {"label_selector": self.pool_selector(pool), "if_no_nodes": "fail" if has_nodes else "warn"}

    def pool_selector(self, pool: str) -> str:
        return f"{POOL_NAME_LABEL}={pool}"

    def from_terraform(self, state: State) -> Iterator[Finding]:
        return find_pools(state)

    def audit_readings(self, task: Task) -> Json:
        return {"cmk": task.read("crusoe_node_pool_info", self._listing(task.value))}

    def audited(self, value: Settings, **common: Any) -> AuditedCmk:
        return AuditedCmk(**common, pools=frozenset(self.present_pools(value)))

    def _specs(self, value: Settings) -> dict[str, CrusoePoolSpec]:
        shared, specs = self.identity(value) | {"gpu_taint": self.gpu_taint(value)}, {}
        for name, pool in self.pools(value).items():
            options = validated(POOL_SPEC, pool, place := f"cmk_node_pools.{name}")
            with about(f"In {place}"):
                specs[name] = CrusoePoolSpec.from_options(options | shared | {"name": name})
        return specs

    def _listing(self, value: Settings) -> Json:
        return self.account_connection(value, CRUSOE_OPTIONS) | {"cluster": self.cluster_name(value)}

    def _converge_pools(self, task: Task, pools: Json) -> dict[str, Json]:
        value, shared = task.value, ("journal", "when_busy", "wait_timeout")
        common = {"prices": value("gpufleet_prices"), "gpu_taint": self.gpu_taint(value)}
        options = (self.pool_options(value, pool, *shared) | common | {"name": name} for name, pool in pools.items())
        return dict(zip(pools, task.each_on_controller("crusoe_node_pool", options)))

    def _keep_taint(self, task: Task, pools: list[str]) -> None:
        """Have the cluster taint the future nodes of pools that cannot hold a taint, or stop it if there are none."""
        value = task.value
        options = (
            self.connection_for("gpu_taint", value)
            | role_options(value, "gpu_taint", "connection")
            | fleet_options(value)
        )
        options |= {
            "name": "cmk-pools",
            "taint": self.gpu_taint(value) or DEFAULT_GPU_TAINT,
            "label_selector": f"{POOL_NAME_LABEL} in ({','.join(pools)})" if pools else POOL_NAME_LABEL,
            "state": "present" if pools else "absent",
        }
        task.on_controller("gpu_taint", options)
