"""What a pool looks like in the cluster and in EC2, and the changes that can be made to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...._core.marks import KUBERNETES_PREFIX
from ...._core.steps import Plan
from ...._core.values import Json, dig
from ...._kube.nodes.karpenter import Claim
from ...._kube.nodes.pods import Pod
from ...._kube.nodes.retire_plan import Retirement
from ...._kube.nodes.state import Node
from ...._kube.objects import Draft
from ..ec2 import Size
from ..reservations.plan import ReservationWorld
from .manifests import Shape

# Holds the CPU limit that a fence replaced. Empty if there was none.
LIMIT_ANNOTATION = f"{KUBERNETES_PREFIX}cpu-limit-before-fence"


@dataclass(frozen=True)
class Chain:
    """What else must be right for a reservation to be used."""

    # The instance types and zones that the reservation has, or may get.
    places: tuple[tuple[str, str], ...]
    # The zones that the class's subnets reach. None if only Karpenter can tell.
    zones: tuple[str, ...] | None
    sizes: Mapping[str, Size]
    # Karpenter's FEATURE_GATES. None if its controller is not visible.
    gates: Mapping[str, bool] | None
    # The pod specs of the device plugins, by name. None where there is no need to look.
    device_plugins: Mapping[str, Json] | None
    region: str = ""
    # Read only if a requirement names zones by their ids.
    zone_ids: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PoolWorld:
    shape: Shape
    pool: Json | None
    node_class: Json | None
    # What the API server would make of our manifests. None when the pool is to go, or has no class of its own.
    pool_draft: Draft | None
    class_draft: Draft | None
    # Other pools that launch from our class.
    class_users: tuple[str, ...]
    claims: tuple[Claim, ...]
    nodes: tuple[Node, ...]
    # Those pools' nodes, which an edit of the class replaces too. `pods` covers them.
    other_nodes: tuple[Node, ...]
    pods: tuple[Pod, ...]
    # Our test pods that ask for this pool, as (namespace, name).
    test_pods: tuple[tuple[str, str], ...]
    instances: tuple[str, ...]
    # Looked up only before something is bought, and before an edit.
    chain: Chain | None
    reservation: ReservationWorld
    # The steps that give pods the pool's file system.
    volume: Plan = field(default_factory=list)
    # How many claims have gone during this run. The reservation may count their instances for a moment longer.
    departed: int = 0

    @property
    def retirement(self) -> Retirement:
        # A claim that has no node yet has run nothing, and one that is terminating is past saving.
        harmless = {claim.instance_id for claim in self.claims if claim.node is None or claim.terminating}
        machines = [instance for instance in self.instances if instance not in harmless]
        return Retirement(self.nodes, self.pods, machines, lambda node: node.provider_id.rpartition("/")[2])

    @property
    def strays(self) -> set[str]:
        """Return the instances that block a removal: hidden ones, and any on the reservation but not in the pool."""
        return {*self.retirement.unseen, *(each for each in self.reservation.occupants if each not in self.instances)}

    @property
    def fenced(self) -> bool:
        return dig(self.pool, "metadata", "annotations", LIMIT_ANNOTATION) is not None


@dataclass(frozen=True)
class Fence:
    """The change that stops the pool's growth, with a CPU limit of zero."""

    previous_limit: str


@dataclass(frozen=True)
class Unfence:
    previous_limit: str
