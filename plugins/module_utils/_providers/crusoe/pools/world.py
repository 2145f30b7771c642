"""What the planner knows about a pool, and the changes that it can ask for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...._core.values import Json, dig
from ...._kube.nodes.pods import Pod
from ...._kube.nodes.retire_plan import Retirement
from ...._kube.nodes.state import Node
from .pool import TOKEN_LABEL, Pool, instance_of

CREATE, GROW, SHRINK, UPDATE, DELETE = "create", "grow", "shrink", "update", "delete"


@dataclass(frozen=True)
class Send:
    action: str
    pool_id: str = ""
    body: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Terminate:
    instance: str


@dataclass(frozen=True)
class Relabel:
    node: str
    labels: Mapping[str, str | None]


@dataclass(frozen=True)
class Forget:
    """The change that clears the journal's record of a finished request."""


@dataclass(frozen=True)
class Request:
    """The last write to Crusoe. The journal has it before Crusoe does."""

    action: str
    token: str
    sent_at: float
    pool_id: str = ""
    count: int = 0
    # Empty until Crusoe has answered.
    operation_id: str = ""


@dataclass(frozen=True)
class Operation:
    id: str
    state: str
    pool_id: str = ""
    # An operation that succeeded can have an error too.
    error: str = ""

    @classmethod
    def parse(cls, item: Json) -> Operation:
        error = dig(item, "result", "details", "error") or dig(item, "result", "message", default="")
        return cls(item["operation_id"], item["state"], dig(item, "metadata", "id", default=""), str(error))

    @property
    def running(self) -> bool:
        return self.state not in ("SUCCEEDED", "FAILED")


@dataclass(frozen=True)
class CrusoePoolWorld:
    now: float
    # The pools with the declared name, oldest first. Crusoe does not promise that there is only one.
    pools: tuple[Pool, ...] = ()
    nodes: tuple[Node, ...] = ()
    pods: tuple[Pod, ...] = ()
    # The instances that Crusoe is deleting, and that their pool still lists. Read only for a shrink.
    going: frozenset[str] = frozenset()
    # Why Kubernetes could not be asked, if so.
    kubernetes_error: str = ""
    cluster_version: str = ""
    # The features of each pool version that the product can run.
    versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Read only for a pool that is still to be made.
    product_names: tuple[str, ...] = ()
    # Running operations, less those known to be about another pool.
    in_flight: tuple[Operation, ...] = ()
    request: Request | None = None
    request_is_this_runs: bool = False
    operation: Operation | None = None
    # When this run first saw that the operation had ended.
    ended_at: float = 0
    # The declared prices, by product. Crusoe publishes none.
    prices: Mapping[str, float] = field(default_factory=dict)

    def cost(self, product: str, count: int) -> float | None:
        return round(self.prices[product] * count, 4) if product in self.prices and count > 0 else None

    def nodes_of(self, pool: Pool) -> list[Node]:
        return [node for node in self.nodes if pool.owns(node)]

    def retirement(self, pool: Pool) -> Retirement:
        why = self.kubernetes_error or Retirement.why_unseen
        return Retirement(self.nodes_of(pool), self.pods, pool.instance_ids, instance_of, why)

    @property
    def written_pool(self) -> Pool | None:
        """Return the pool that shows the last request's token, if any."""
        token = self.request.token if self.request else ""
        return next((pool for pool in self.pools if token and pool.labels.get(TOKEN_LABEL) == token), None)
