"""What the controller sees in one pass, its switches, and the writes that all its parts share."""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, field

from lab.aws.service import Aws
from lab.cluster.api import Api, condition, name_of, timestamp
from lab.cluster.kubelet import Kubelet
from lab.cluster.pods import is_workload
from lab.web import Json

POOL_LABEL = "karpenter.sh/nodepool"
CAPACITY_TYPE_LABEL = "karpenter.sh/capacity-type"
TYPE_LABEL = "node.kubernetes.io/instance-type"
ZONE_LABEL = "topology.kubernetes.io/zone"
NODE_FINALIZER = "karpenter.sh/termination"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

# A condition's status, reason and message. True alone stands for a met condition.
Verdict = bool | tuple[str, str, str]


@dataclass
class KarpenterSettings:
    paused: bool = False
    reservation_lag: float = 0  # seconds by which a class's reservations trail EC2
    class_stuck: bool = False  # a deleted class keeps its finalizer, as when the controller lacks an IAM right
    no_capacity: bool = False  # every launch fails
    no_spot: bool = False
    device_plugin: bool = True
    device_plugin_selector: dict[str, str] = field(default_factory=lambda: {"amiFamily": "al2023"})
    boot_seconds: float = 0
    shutdown_seconds: float = 0.5
    replaces_drifted: bool = True
    consolidates: bool = True
    consolidate_after: float | None = None  # seconds, in place of the pool's own duration
    static_capacity: bool = False  # Karpenter's gate. Auto Mode has it on
    latest_ami: str = "v20260101"  # what an alias at @latest resolves to
    unpublished_images: tuple[str, ...] = ()  # aliases that resolve to nothing


class World:
    def __init__(self, cluster: str, api: Api, aws: Aws, kubelet: Kubelet) -> None:
        self.cluster, self.api, self.aws, self.kubelet = cluster, api, aws, kubelet
        self.settings = KarpenterSettings()
        self.auto_mode = False
        self._events: set[tuple[str, str, str]] = set()

    def label(self, name: str) -> str:
        return f"{'eks.amazonaws.com' if self.auto_mode else 'karpenter.k8s.aws'}/{name}"

    def observe(self) -> None:
        class_kind = "NodeClass" if self.auto_mode else "EC2NodeClass"
        self.classes, self.pools, self.claims = map(self._by_name, (class_kind, "NodePool", "NodeClaim"))
        self.nodes = self._by_name("Node", POOL_LABEL) if self.claims else {}
        self.pods = self.api.list("Pod") if self.pools or self.claims else []

    def claims_of(self, pool: Json) -> list[Json]:
        return [claim for claim in self.claims.values() if claim["metadata"]["labels"][POOL_LABEL] == name_of(pool)]

    def class_of(self, pool: Json) -> Json | None:
        return self.classes.get(pool["spec"]["template"]["spec"]["nodeClassRef"]["name"])

    def node_of(self, claim: Json) -> Json | None:
        return self.nodes.get(claim.get("status", {}).get("nodeName"))

    def workloads_on(self, claim: Json) -> list[Json]:
        node = claim.get("status", {}).get("nodeName")
        return [pod for pod in self.pods if node and pod["spec"].get("nodeName") == node and is_workload(pod)]

    def update(self, item: Json, changes: Json) -> None:
        """Patch an object unless someone else has changed it since it was read."""
        guard = {"resourceVersion": item["metadata"]["resourceVersion"]}
        item.update(self.api.patch(item, {**changes, "metadata": {**changes.get("metadata", {}), **guard}}))

    def set_finalizer(self, item: Json, finalizer: str, present: bool) -> None:
        current = item["metadata"].get("finalizers", [])
        if (finalizer in current) != present:
            others = [each for each in current if each != finalizer]
            self.update(item, {"metadata": {"finalizers": [*others, finalizer] if present else others}})

    def set_status(self, item: Json, verdicts: dict[str, Verdict], **fields: object) -> None:
        """Set the given fields and conditions, and remove a condition whose verdict is False."""
        current = item.get("status", {})
        conditions = {each["type"]: each for each in current.get("conditions", [])}
        for kind, verdict in verdicts.items():
            if verdict is False:
                conditions.pop(kind, None)
                continue
            status, reason, message = ("True", kind, "") if verdict is True else verdict
            earlier = condition(item, kind)
            conditions[kind] = {
                "type": kind,
                "status": status,
                "reason": reason,
                "message": message,
                "observedGeneration": item["metadata"]["generation"],
                "lastTransitionTime": earlier["lastTransitionTime"] if earlier.get("status") == status else timestamp(),
            }
        wanted = {**fields, "conditions": list(conditions.values())}
        if any(current.get(key) != value for key, value in wanted.items()):
            item.update(self.api.patch(item, {"status": wanted}, "status"))

    def event(self, item: Json, reason: str, message: str, kind: str = "Warning") -> None:
        metadata = item["metadata"]
        if (key := (metadata["uid"], reason, message)) in self._events:
            return
        self._events.add(key)
        reporter = "eks-auto-mode/compute" if self.auto_mode else "karpenter"
        subject = {key: metadata[key] for key in ("name", "namespace", "uid") if key in metadata}
        self.api.create(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {
                    "name": f"{name_of(item)}.{secrets.token_hex(8)}",
                    "namespace": metadata.get("namespace", "default"),
                },
                "involvedObject": {"apiVersion": item["apiVersion"], "kind": item["kind"], **subject},
                "type": kind,
                "reason": reason,
                "message": message,
                "source": {"component": reporter},
                "reportingComponent": reporter,
                "firstTimestamp": timestamp(),
                "lastTimestamp": timestamp(),
                "count": 1,
            }
        )

    def _by_name(self, kind: str, labels: str = "") -> dict[str, Json]:
        return {name_of(item): item for item in self.api.list(kind, labels=labels)}


def seconds(duration: str) -> float:
    if duration == "Never":
        return float("inf")
    return sum(int(count) * {"s": 1, "m": 60, "h": 3600}[unit] for count, unit in re.findall(r"(\d+)([smh])", duration))


def is_protected(item: Json) -> bool:
    return item["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT) == "true"
