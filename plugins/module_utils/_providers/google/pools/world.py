"""What the planner knows about a GKE cluster's pools, and the changes that it can ask for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...._core.steps import Plan, Wait
from ...._core.values import Json
from ...._journal.acquire_plan import Create, Record, Release
from ...._journal.ledger import Ledger
from ...._kube.nodes.pods import Pod
from ...._kube.nodes.retire_plan import Retirement
from ...._kube.nodes.state import Node
from ..cluster import Operation
from ..reservation import Reservation
from .live import LivePool, machine_of

CREATE, GROW, RECREATE, PAUSE, SCALE, DELETE = "create", "grow", "recreate", "pause", "scale", "delete"
# The writes after which nodes are awaited.
FILLS = (CREATE, GROW, RECREATE)


@dataclass(frozen=True)
class Failure:
    """Why a new pool was not filled in these zones."""

    zones: tuple[str, ...]
    reason: str

    @property
    def is_shortage(self) -> bool:
        return any(code in self.reason for code in ("GCE_STOCKOUT", "GCE_QUOTA_EXCEEDED"))


@dataclass(frozen=True)
class Write:
    """One request to GKE. `path` follows the address of the cluster's pools."""

    pool: str
    action: str
    method: str
    path: str
    body: Json | None = None
    # Tells two pools of one name apart, since the runner repeats no change.
    instance: str = ""
    etag: str = field(default="", compare=False)
    # For a deletion, why the pool is given up. For a pause, the settings to restore.
    failure: Failure | None = field(default=None, compare=False)
    paused: Json | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Terminate:
    pool: str
    machine: str


@dataclass(frozen=True)
class Forget:
    """Clears what the journal says of a pool's unfinished change."""

    pool: str
    after_writes: int


@dataclass(frozen=True)
class Reserve:
    """A change to the ledger of a pool's reservation."""

    pool: str
    change: Record | Create | Release


@dataclass(frozen=True)
class ResizeReservation:
    zone: str
    path: str
    count: int


@dataclass(frozen=True)
class GkeWorld:
    zones: tuple[str, ...] = ()
    has_channel: bool = True
    # The control plane's.
    version: str = ""
    # Every pool of the cluster. Only those that the task is about have their groups.
    pools: Mapping[str, LivePool] = field(default_factory=dict)
    # Each pool's latest operation.
    operations: Mapping[str, Operation] = field(default_factory=dict)
    reservations: tuple[Reservation, ...] = ()
    ledgers: Mapping[str, Ledger] = field(default_factory=dict)
    # By name and zone, for what may be bought. A zone that lacks the type is left out.
    machine_types: Mapping[str, Mapping[str, Json]] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()
    pods: tuple[Pod, ...] = ()
    kubernetes_error: str = ""
    # From the journal: the write whose nodes have not all been seen yet, and the autoscaling that we turned off.
    filling: Mapping[str, str] = field(default_factory=dict)
    paused: Mapping[str, Json] = field(default_factory=dict)
    # From this run: its last action on each pool, the pools that it gave up, and the machines that it ended.
    sent: Mapping[str, str] = field(default_factory=dict)
    failures: Mapping[str, tuple[Failure, ...]] = field(default_factory=dict)
    terminated: frozenset[str] = frozenset()
    writes: int = 0
    prices: Mapping[str, float] = field(default_factory=dict)

    def cost(self, machine_type: str, count: int) -> float | None:
        if count <= 0:
            return 0.0
        return round(self.prices[machine_type] * count, 4) if machine_type in self.prices else None

    def without(self, name: str) -> GkeWorld:
        """Return the world as it will be once this pool has gone."""
        return replace(self, pools={key: pool for key, pool in self.pools.items() if key != name})

    def autoscaling(self, pool: LivePool) -> Json:
        """Return the pool's autoscaling as it was before any pause of ours."""
        return self.paused.get(pool.name) or pool.autoscaling

    def retirement(self, pool: LivePool) -> Retirement:
        machines = [each.name for each in pool.instances if each.exists and not each.is_going]
        why = self.kubernetes_error or Retirement.why_unseen
        return Retirement(pool.nodes_among(self.nodes), self.pods, machines, machine_of, why)

    def awaited(self, name: str, needs_groups: bool = False) -> Plan:
        """Wait while GKE is at work on a pool. It takes one operation at a time."""
        operation, pool = self.operations.get(name), self.pools.get(name)
        if operation and operation.running:
            return [Wait(f"GKE's {operation.name} on the node pool {name}, which may be billing")]
        if pool and pool.in_progress:
            return [Wait(f"the node pool {name}, which may be billing, to leave the state {pool.status}")]
        if needs_groups and pool and pool.status == "RUNNING" and pool.lacks_groups:
            return [Wait(f"Compute Engine to show the machines of the node pool {name}, which may be billing")]
        return []
