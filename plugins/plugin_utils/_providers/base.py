"""What the controller needs from a provider. Each provider's folder has one subclass of `ClusterProvider`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json
from ...module_utils._journal.holdings import Item
from ...module_utils._kube.nodes.sharing import Sharing
from ...module_utils._kube.nodes.taints import Taint
from .._audit.model import Cluster
from .._settings.entries import MOVED_FROM
from .._settings.reading import Settings, without_unset
from .._task.task import KEPT_NAMES, Task
from .._terraform.findings import Finding, State


class StackNeeds(NamedTuple):
    """What a pool's nodes need from the cluster's GPU stack."""

    sharing: Sharing
    taints: Collection[Taint]


class Provider:
    """Where a host's GPUs come from. This base stands for any cluster that a kubeconfig leads to."""

    name = "kubernetes"
    # For reports. Empty if we know nothing of its bill.
    title = ""
    group = "gpu_clusters"
    # The role that gets its capacity, which is also the prefix of its variables.
    role = ""

    def fleet(self, value: Settings) -> str:
        return str(value(f"{self.role}_fleet") or value("gpufleet_name") or "")

    def journals(self, value: Settings) -> tuple[str, ...]:
        """List the host's journals. An empty one is the default."""
        return (value(f"{self.role}_journal") or value("gpufleet_journal") or "",)

    def cluster_name(self, value: Settings) -> str:
        return str(value(f"{self.role}_cluster_name") or value("inventory_hostname"))

    def connection(self, value: Settings) -> Json:
        """Return the options by which the modules for any cluster reach the host's."""
        return {"cluster_name": value("inventory_hostname"), **(value("gpufleet_connection") or {})}

    def connection_for(self, role: str, value: Settings) -> Json:
        """Return a role's own connection, if the host sets one, and otherwise the cluster's."""
        own: Json | None = value(f"{role}_connection")
        return self.connection(value) if own is None else own

    def gpu_taint(self, value: Settings) -> object:
        return value("gpu_taint_taint")

    def stack_needs(self, value: Settings) -> dict[str, StackNeeds]:
        """Return what each GPU pool needs from the stack. A pool whose image has its own plugin needs nothing."""
        return {}

    def audit_readings(self, task: Task) -> Json:
        """Read what the audit needs to know of the pools. Each reading is a module's result, failed or not."""
        return {}

    def audited(self, value: Settings, **common: Any) -> Cluster:
        """Describe the cluster for the audit. `common` has the fields that every cluster has."""
        return Cluster(**common)


class ClusterProvider(Provider, ABC):
    """A managed Kubernetes service, whose node pools the variable NAME_node_pools declares."""

    # The variable behind each option of its connection.
    connection_variables: ClassVar[Mapping[str, str]]
    # The options of that connection which say where a cluster's name is unique.
    scope_options: ClassVar[tuple[str, ...]] = ()
    # What a pool's entry may set.
    pool_keys: ClassVar[Collection[str]]
    # The variable of the role validate_cluster that chooses among its pools.
    tested_pools_variable: ClassVar[str]

    @abstractmethod
    def written_pools(self, value: Settings) -> dict[str, Json]:
        """Return each pool's settings under its key in the inventory."""

    @abstractmethod
    def check(self, value: Settings) -> None:
        """Refuse what is wrong in the host's variables, before anything connects."""

    @abstractmethod
    def items(self, value: Settings) -> Iterator[Item]:
        """Describe what the host declares, for the survey."""

    @abstractmethod
    def converge(self, task: Task) -> list[str]:
        """Bring the pools to their declared state, and return the names of those that changed."""

    @abstractmethod
    def gpu_pools(self, value: Settings) -> list[str]:
        """List the declared pools that are to have NVIDIA GPUs."""

    @abstractmethod
    def test_options(self, value: Settings, pool: str, is_only_planned: bool) -> Json:
        """Return the options by which k8s_gpu_test tests a pool. Check mode may not have changed that pool yet."""

    @abstractmethod
    def pool_selector(self, pool: str) -> str:
        """Return the label selector of a pool's nodes."""

    def declared_size(self, value: Settings, pool: str) -> int | None:
        """Return the most machines that a repair may bring a pool back to, where it has to set the size."""
        return None

    def from_terraform(self, state: State) -> Iterator[Finding]:
        """Find its pools in a Terraform state, and say what it must leave there."""
        return iter(())

    def other_roles(self) -> Mapping[str, Callable[[Task, Json], Json]]:
        """Return its further roles by name. Each is given its task, and the connection to the host's cluster."""
        return {}

    def journals(self, value: Settings) -> tuple[str, ...]:
        own = (pool.get("journal") for pool in self.written_pools(value).values())
        return tuple(dict.fromkeys((*super().journals(value), *filter(None, own))))

    def connection(self, value: Settings) -> Json:
        own = without_unset({option: value(variable) for option, variable in self.connection_variables.items()})
        return own | {f"{self.name}_cluster": self.cluster_name(value)} | (value("gpufleet_connection") or {})

    def pool_connection(self, value: Settings) -> Json:
        """Return the connection for the provider's own modules, which have another option for the cluster."""
        return {key: each for key, each in self.connection(value).items() if key != f"{self.name}_cluster"}

    def account_connection(self, value: Settings, spec: Json) -> Json:
        """Return only those options of the connection that a module with this spec takes."""
        return only_options_of(spec, self.connection(value))

    def identity(self, value: Settings) -> Json:
        """Return the options that say whose pools these are."""
        return {
            "fleet": self.fleet(value),
            "cluster": self.cluster_name(value),
            "fleet_moved_from": value("gpufleet_moved_from"),
        }

    def is_present(self, value: Settings) -> bool:
        return bool(value(f"{self.role}_state") != "absent")

    def purges(self, value: Settings) -> bool:
        return bool(value(f"{self.role}_purge")) and self.is_present(value)

    def kept_names(self, value: Settings) -> dict[str, str]:
        """Map each renamed pool's key to its name at the provider. Without a survey, `moved_from` is trusted."""
        if (found := value(KEPT_NAMES)) is not None:
            return dict(found)
        return {
            key: str(pool[MOVED_FROM]).strip()
            for key, pool in self.written_pools(value).items()
            if pool.get(MOVED_FROM)
        }

    def pools(self, value: Settings) -> dict[str, Json]:
        """Return each pool's settings under its name at the provider."""
        names, pools = self.kept_names(value), dict[str, Json]()
        for key, written in self.written_pools(value).items():
            if (name := names.get(key, key)) in pools:
                raise FleetError(
                    f"{self.role}_node_pools has {name}, and a pool that has moved from it. Keep one of them."
                )
            pools[name] = {option: each for option, each in written.items() if option != MOVED_FROM}
            if (replaced := str(written.get("replaces")).strip()) in names:
                pools[name]["replaces"] = names[replaced]
        return pools

    def present_pools(self, value: Settings) -> dict[str, Json]:
        pools = self.pools(value) if self.is_present(value) else {}
        return {name: pool for name, pool in pools.items() if pool.get("state") != "absent"}

    def pool_options(self, value: Settings, pool: Json, *shared: str) -> Json:
        """Join a pool's settings with the role's variables named in `shared`, which the pool's own beat."""
        defaults = {name: value(f"{self.role}_{name}") for name in shared}
        removal = {} if self.is_present(value) else {"state": "absent"}
        return self.pool_connection(value) | without_unset(defaults) | pool | self.identity(value) | removal


def only_options_of(spec: Json, options: Json) -> Json:
    names = {spelling for name, rules in spec.items() for spelling in (name, *rules.get("aliases", ()))}
    return {key: each for key, each in options.items() if key in names}


def changed_in(results: Mapping[str, Json]) -> list[str]:
    return [name for name, result in results.items() if result["changed"]]


def former_names(name: object) -> tuple[str, ...]:
    return (str(name).strip(),) if name else ()


def one_line(*choices: object) -> str:
    """Return the first choice that is a line of text. An inline kubeconfig is a secret, and is passed over."""
    texts = (each.strip() for each in choices if isinstance(each, str))
    return next((text for text in texts if text and "\n" not in text and not text.startswith("{")), "")
