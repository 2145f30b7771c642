"""What a pool looks like in the cluster and in EC2, and the changes that can be made to it."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from ...._core.marks import KUBERNETES_PREFIX
from ...._core.values import Json, dig, format_time, parse_time
from ...._kube.api import Kind
from ...._kube.nodes.pods import Pod, work_in
from ...._kube.nodes.state import Node, condition
from ...._kube.objects import Draft
from ..compute import CAPACITY_TYPE_LABEL, INSTANCE_TYPE_LABEL, ZONE_LABEL, reservation_of
from ..ec2 import Size
from ..reservations.plan import ReservationWorld
from .manifests import Shape

# Holds the CPU limit that a fence replaced. Empty if there was none.
LIMIT_ANNOTATION = f"{KUBERNETES_PREFIX}cpu-limit-before-fence"


@dataclass(frozen=True)
class Claim:
    name: str
    node: str | None
    instance_id: str | None
    instance_type: str | None
    zone: str | None
    capacity_type: str | None
    reservation_id: str | None
    # When Karpenter starts to drain it, whatever runs there. None means never.
    expires_at: str | None
    drifted: bool
    terminating: bool
    # Why it is not Ready, in Karpenter's words.
    trouble: str | None

    @classmethod
    def parse(cls, item: Json) -> Claim:
        labels = dig(item, "metadata", "labels", default={})
        stages = (condition(item, stage) for stage in ("Launched", "Registered", "Initialized"))
        stuck = next((stage for stage in stages if stage and stage["status"] != "True"), None)
        return cls(
            name=item["metadata"]["name"],
            node=dig(item, "status", "nodeName"),
            instance_id=dig(item, "status", "providerID", default="").rpartition("/")[2] or None,
            instance_type=labels.get(INSTANCE_TYPE_LABEL),
            zone=labels.get(ZONE_LABEL),
            capacity_type=labels.get(CAPACITY_TYPE_LABEL),
            reservation_id=reservation_of(labels),
            expires_at=_expiry(item),
            drifted=condition(item, "Drifted").get("status") == "True",
            terminating="deletionTimestamp" in item["metadata"],
            trouble=f"not {stuck['type']}: {explained(stuck)}" if stuck else None,
        )


@dataclass(frozen=True)
class Chain:
    """What else must be right for a reservation to be used."""

    # The instance types and zones that the reservation has, or may get.
    places: tuple[tuple[str, str], ...]
    # Those that the class reaches. None if only Karpenter can tell.
    zones: tuple[str, ...] | None
    sizes: Mapping[str, Size]
    # Karpenter's FEATURE_GATES. None if its controller is not to be seen.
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

    def work(self, nodes: Collection[str] | None = None) -> tuple[str, ...]:
        """What may be running on these nodes, or on the whole pool. A machine that Kubernetes does not show counts."""
        names = {node.name for node in self.nodes} if nodes is None else nodes
        unseen = (f"instance {each}, which Kubernetes does not show" for each in self.hidden_instances)
        return (*work_in([pod for pod in self.pods if pod.node in names]), *unseen)

    @property
    def hidden_instances(self) -> list[str]:
        shown = {node.provider_id.rpartition("/")[2] for node in self.nodes}
        # A claim that has no node yet has run nothing, and one that is terminating is past saving.
        harmless = {claim.instance_id for claim in self.claims if claim.node is None or claim.terminating}
        return [instance for instance in self.instances if instance not in shown | harmless]

    @property
    def strays(self) -> set[str]:
        """Instances that block a removal: hidden ones, and those on the reservation that are not the pool's."""
        return {*self.hidden_instances, *(each for each in self.reservation.occupants if each not in self.instances)}

    @property
    def fenced(self) -> bool:
        return dig(self.pool, "metadata", "annotations", LIMIT_ANNOTATION) is not None


@dataclass(frozen=True)
class Fence:
    """Stops the pool's growth with a CPU limit of zero."""

    previous_limit: str


@dataclass(frozen=True)
class Unfence:
    previous_limit: str


def _expiry(claim: Json) -> str | None:
    parts = re.findall(r"(\d+)([hms])", dig(claim, "spec", "expireAfter", default=""))
    life = timedelta(seconds=sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in parts))
    return format_time(parse_time(claim["metadata"]["creationTimestamp"], "a claim's age") + life) if parts else None


def listed_reservations(node_class: Json | None) -> list[str]:
    """The ids in a class's status. Auto Mode does not document where it puts them."""
    return list(dict.fromkeys(re.findall(r"\bcr-[0-9a-f]+\b", json.dumps(dig(node_class, "status")))))


def explained(status: Json) -> str:
    """A condition's reason and message, without saying the same thing twice."""
    return ": ".join(dict.fromkeys(filter(None, (status.get("reason"), status.get("message")))))


def target(kind: Kind, name: str) -> str:
    return f"{kind.kind} {name}"


def unready(kind: Kind, item: Json) -> str | None:
    """What to wait for, until Karpenter has called this very generation Ready."""
    name, ready = target(kind, item["metadata"]["name"]), condition(item, "Ready")
    if ready.get("observedGeneration") != item["metadata"]["generation"]:
        return f"Karpenter to process {name} (check that its controller runs)"
    if ready["status"] == "True":
        return None
    failing = (each for each in item["status"]["conditions"] if each["status"] == "False" and each is not ready)
    return f"{name} to be Ready ({'; '.join(map(explained, failing)) or explained(ready)})"
