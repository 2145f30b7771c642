"""Karpenter's pools and claims, as they are on every cloud."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import timedelta

from ..._core.values import Json, dig, format_time, parse_time
from ..api import Kind, Kube
from .state import condition

NODE_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools")
NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims")
POOL_LABEL = "karpenter.sh/nodepool"
CAPACITY_TYPE_LABEL = "karpenter.sh/capacity-type"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
ZONE_LABEL = "topology.kubernetes.io/zone"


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


def read_claims(kube: Kube, pool: str) -> tuple[Claim, ...]:
    return tuple(Claim.parse(item) for item in kube.find(NODE_CLAIM, labels=f"{POOL_LABEL}={pool}"))


def class_reference(pool: Json | None) -> Json:
    return dict(dig(pool, "spec", "template", "spec", "nodeClassRef", default={}))


def reservation_of(labels: Json) -> str | None:
    """Return the id of the reservation that a node or a claim with these labels runs on."""
    return next((value for key, value in labels.items() if key.endswith("/capacity-reservation-id") and value), None)


def explained(status: Json) -> str:
    """Join a condition's reason and message, without saying the same thing twice."""
    return ": ".join(dict.fromkeys(filter(None, (status.get("reason"), status.get("message")))))


def target(kind: Kind, name: str) -> str:
    return f"{kind.kind} {name}"


def unready(kind: Kind, item: Json) -> str | None:
    """Say what to wait for, or return None once Karpenter reports the object's current generation as Ready."""
    name, ready = target(kind, item["metadata"]["name"]), condition(item, "Ready")
    if ready.get("observedGeneration") != item["metadata"]["generation"]:
        return f"Karpenter to process {name} (check that its controller runs)"
    if ready["status"] == "True":
        return None
    failing = (each for each in item["status"]["conditions"] if each["status"] == "False" and each is not ready)
    return f"{name} to be Ready ({'; '.join(map(explained, failing)) or explained(ready)})"


def _expiry(claim: Json) -> str | None:
    parts = re.findall(r"(\d+)([hms])", dig(claim, "spec", "expireAfter", default=""))
    life = timedelta(seconds=sum(int(count) * {"h": 3600, "m": 60, "s": 1}[unit] for count, unit in parts))
    return format_time(parse_time(claim["metadata"]["creationTimestamp"], "a claim's age") + life) if parts else None
