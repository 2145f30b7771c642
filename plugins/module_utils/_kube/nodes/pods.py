"""Pods, and which of them are work: all but those that are known to be harmless to interrupt."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ..._core.errors import ServiceError, some
from ..._core.jobs import job
from ..._core.marks import KUBERNETES_PREFIX
from ..._core.values import Json, dig, parse_time
from ..api import POD, Kind, Kube
from .devices import claim_names, device_access, gpus_asked, held_device, is_admin_claim
from .state import FEW_NODES, Node, condition
from .taints import Taint

TEST_LABEL = f"{KUBERNETES_PREFIX}test"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
# A pod's deletion time is the end of its grace period. Karpenter too gives up on it this long after that.
STUCK_SECONDS = 60
CLAIM_VERSIONS = ("v1", "v1beta2", "v1beta1")


@dataclass(frozen=True)
class Owner:
    api_version: str
    kind: str
    name: str

    def is_one_of(self, *kinds: str) -> bool:
        """Say whether this is one of these kinds in the group apps. Other projects reuse the names for their own."""
        return self.api_version.startswith("apps/") and self.kind in kinds


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str
    labels: Mapping[str, str]
    gpus: int = 0
    # The sign that it uses an accelerator, in words.
    accelerator: str = ""
    controller: Owner | None = None
    do_not_disrupt: bool = False
    tolerations: tuple[Json, ...] = ()
    mirror: bool = False
    # It belongs to its node, as a DaemonSet's pod or a mirror pod does, so a drain leaves it.
    stays: bool = False
    terminating: bool = False
    # Its grace period is long over. Only the kubelet confirms a pod's end, so on a dead node the object remains.
    stuck: bool = False
    # For how many seconds it has been Ready.
    ready_for: float = 0

    @classmethod
    def parse(cls, item: Json, admin_claims: frozenset[str] = frozenset()) -> Pod:
        metadata, spec = item["metadata"], item["spec"]
        annotations, stays = metadata.get("annotations") or {}, _is_node_agent(item)
        deleted = metadata.get("deletionTimestamp")
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            node=spec.get("nodeName", ""),
            labels=metadata.get("labels") or {},
            gpus=0 if stays and not held_device(item, admin_claims) else gpus_asked(item),
            # Device plugins and exporters see every GPU, and use none.
            accelerator=held_device(item, admin_claims) or ("" if stays else device_access(item)),
            controller=controller_of(item),
            do_not_disrupt=annotations.get("karpenter.sh/do-not-disrupt", "false") != "false"
            or annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict") == "false",
            tolerations=tuple(spec.get("tolerations", ())),
            mirror="kubernetes.io/config.mirror" in annotations,
            stays=stays,
            terminating=bool(deleted),
            stuck=bool(deleted) and time.time() > parse_time(deleted, "deletionTimestamp").timestamp() + STUCK_SECONDS,
            ready_for=_ready_for(item),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def comes_back(self) -> bool:
        """Say whether its replacement may land on the cordoned node that it was evicted from."""
        return self.controller is not None and CORDON.tolerated_by(self.tolerations)

    @property
    def work(self) -> str | None:
        """Describe the pod as a job, or return None if interrupting it loses nothing."""
        if TEST_LABEL in self.labels or self.stuck or (self.stays and not self.accelerator):
            return None
        owner = self.controller
        why = self.accelerator or ("is marked do-not-disrupt" if self.do_not_disrupt else "")
        if not why and owner and owner.is_one_of("ReplicaSet", "StatefulSet"):
            return None
        whose = f"belongs to {owner.kind} {owner.name}" if owner else "has no controller"
        return job(f"pod {self} on {self.node} ({', and '.join(filter(None, (why, whose)))})", self.uid)


@dataclass(frozen=True)
class NodesWorld:
    nodes: tuple[Node, ...]
    pods: tuple[Pod, ...]


def read_pods(kube: Kube, nodes: Collection[str]) -> tuple[Pod, ...]:
    """Read the unfinished pods on these nodes."""
    scopes = [f"spec.nodeName={name}" for name in nodes] if len(nodes) <= FEW_NODES else ["spec.nodeName!="]
    wanted, reader = set(nodes), PodReader(kube)
    items = (item for scope in scopes for item in kube.find(POD, fields=f"{scope},{UNFINISHED}"))
    return tuple(reader.parse(item) for item in items if item["spec"].get("nodeName") in wanted)


def by_node(pods: Iterable[Pod]) -> defaultdict[str, list[Pod]]:
    found = defaultdict[str, list[Pod]](list)
    for pod in pods:
        found[pod.node].append(pod)
    return found


class PodReader:
    """A parser of pods that looks up the claims of node agents, once for each namespace."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._admin_claims: dict[str, frozenset[str]] = {}

    def parse(self, item: Json) -> Pod:
        if not (claim_names(item) and _is_node_agent(item)):
            return Pod.parse(item)
        namespace = item["metadata"]["namespace"]
        if namespace not in self._admin_claims:
            found = (claim["metadata"]["name"] for claim in self._claims(namespace) if is_admin_claim(claim))
            self._admin_claims[namespace] = frozenset(found)
        return Pod.parse(item, self._admin_claims[namespace])

    def _claims(self, namespace: str) -> list[Json]:
        for version in CLAIM_VERSIONS:
            kind = Kind(f"resource.k8s.io/{version}", "ResourceClaim", "resourceclaims", namespaced=True)
            try:
                return list(self._kube.find(kind, namespace))
            except ServiceError as error:
                if error.status not in (403, 404):
                    raise
        # A claim that we may not read counts as held.
        return []


def work_in(pods: Iterable[Pod]) -> tuple[str, ...]:
    return tuple(work for pod in pods if (work := pod.work))


def stuck_warning(pods: Iterable[Pod]) -> str | None:
    stuck = [str(pod) for pod in pods if pod.stuck]
    return f"These pods are stuck terminating, and are not waited for: {some(stuck)}." if stuck else None


def controller_of(item: Json) -> Owner | None:
    owners = (each for each in dig(item, "metadata", "ownerReferences", default=()) if each.get("controller"))
    return next((Owner(each["apiVersion"], each["kind"], each["name"]) for each in owners), None)


def _is_node_agent(item: Json) -> bool:
    owner = controller_of(item)
    is_mirror = "kubernetes.io/config.mirror" in dig(item, "metadata", "annotations", default={})
    return is_mirror or bool(owner and owner.is_one_of("DaemonSet"))


def _ready_for(item: Json) -> float:
    ready = condition(item, "Ready")
    since = ready.get("lastTransitionTime") if ready.get("status") == "True" else None
    return time.time() - parse_time(since, "lastTransitionTime").timestamp() if since else 0
