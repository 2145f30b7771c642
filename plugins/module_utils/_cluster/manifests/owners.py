"""Finds the work that depends on an object, through the pods' owners."""

from __future__ import annotations

from ..._core.values import Json, dig
from ..._kube.api import POD, Kube
from ..._kube.nodes.karpenter import NODE_CLAIM, POOL_LABEL
from ..._kube.nodes.pods import UNFINISHED, Pod, PodReader
from ..._providers.clusters import NODE_CLASS_KINDS

LONGEST_CHAIN = 6


class Workloads:
    """One reading of the cluster's pods, taken only if something asks."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._busy: list[tuple[Pod, list[Json]]] | None = None
        self._owners: dict[str, list[Json]] = {}

    def under(self, item: Json) -> tuple[str, ...]:
        """List the work that ends if this object is deleted."""
        if item["apiVersion"].startswith("karpenter.") or item["kind"] in NODE_CLASS_KINDS:
            nodes = self._launched_from(item)
            return tuple(pod.work for pod, _owners in self._busy_pods() if pod.work and pod.node in nodes)
        return tuple(pod.work for pod, owners in self._busy_pods() if pod.work and _holds(item, pod, owners))

    def _launched_from(self, item: Json) -> set[str]:
        """Return the names of the nodes of a Karpenter claim, pool or class."""
        paths = {"NodeClaim": ("metadata", "name"), "NodePool": ("metadata", "labels", POOL_LABEL)}
        path = paths.get(item["kind"], ("spec", "nodeClassRef", "name"))
        claims = (claim for claim in self._kube.find(NODE_CLAIM) if dig(claim, *path) == item["metadata"]["name"])
        return {dig(claim, "status", "nodeName") for claim in claims}

    def _busy_pods(self) -> list[tuple[Pod, list[Json]]]:
        if self._busy is None:
            reader, items = PodReader(self._kube), self._kube.find(POD, fields=f"spec.nodeName!=,{UNFINISHED}")
            parsed = ((reader.parse(item), item) for item in items)
            self._busy = [(pod, self._ancestors(item, pod.namespace)) for pod, item in parsed if pod.work]
        return self._busy

    def _ancestors(self, item: Json | None, namespace: str, depth: int = 0) -> list[Json]:
        found = []
        for owner in dig(item, "metadata", "ownerReferences", default=()) if depth < LONGEST_CHAIN else ():
            if owner["uid"] not in self._owners:
                kind = self._kube.kinds(owner["apiVersion"]).get(owner["kind"])
                parent = self._kube.get(kind, owner["name"], namespace) if kind else None
                self._owners[owner["uid"]] = [owner, *self._ancestors(parent, namespace, depth + 1)]
            found += self._owners[owner["uid"]]
        return found


def _holds(item: Json, pod: Pod, owners: list[Json]) -> bool:
    name, uid = item["metadata"]["name"], item["metadata"]["uid"]
    if item["kind"] == "CustomResourceDefinition":
        group, kind = item["spec"]["group"], item["spec"]["names"]["kind"]
        return any(owner["kind"] == kind and owner["apiVersion"].startswith(f"{group}/") for owner in owners)
    places = {"Namespace": pod.namespace, "Node": pod.node}
    if item["apiVersion"] == "v1" and item["kind"] == "Pod":
        # The user named this pod, so it counts as work to protect only if it has a GPU or is marked do-not-disrupt.
        return pod.uid == uid and bool(pod.accelerator or pod.do_not_disrupt)
    return places.get(item["kind"]) == name or any(owner["uid"] == uid for owner in owners)
