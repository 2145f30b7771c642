"""Finds what else would be deleted with a namespace, or with the definition of a custom resource."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from ..._core.errors import ServiceError, some
from ..._core.marks import MADE_BY_LABEL
from ..._core.runner import THREADS
from ..._core.values import Json, dig
from ..._kube.api import SECRET, Kind, Kube

# What Kubernetes keeps about other objects, and what it puts in every namespace.
BOOKKEEPING = ("Endpoints", "Event", "Lease")
STANDARD = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"), ("ConfigMap", "istio-ca-root-cert"))


def why_in_use(kube: Kube, item: Json, leaving: Collection[str]) -> str:
    """Say what others keep in this object, if anything. `leaving` holds the uids of the objects that go with it."""
    try:
        others = _contents(kube, item, leaving)
    except ServiceError as error:
        return f"what it holds cannot be listed ({error})"
    return f"it still holds {some(others, limit=5)}" if others else ""


def holds_our_release(kube: Kube, item: Json) -> bool:
    """Return whether the object is a namespace with a Helm release that gpufleet installed."""
    ours = f"owner=helm,{MADE_BY_LABEL}"
    return item["kind"] == "Namespace" and any(kube.find(SECRET, item["metadata"]["name"], labels=ours))


def _contents(kube: Kube, item: Json, leaving: Collection[str]) -> list[str]:
    namespace = None
    if item["kind"] == "Namespace":
        namespace = item["metadata"]["name"]
        kinds = [each for each in kube.deletable_kinds() if each.namespaced and each.kind not in BOOKKEEPING]
    elif item["kind"] == "CustomResourceDefinition":
        spec = item["spec"]
        versions = (f"{spec['group']}/{each['name']}" for each in spec["versions"] if each["served"])
        kinds = [Kind(version, spec["names"]["kind"], spec["names"]["plural"]) for version in versions][:1]
    else:
        return []
    local = {each.kind for each in kinds} if namespace else set()

    def is_others(kind: Kind, metadata: Json) -> bool:
        if metadata["uid"] in leaving or "deletionTimestamp" in metadata or (kind.kind, metadata["name"]) in STANDARD:
            return False
        # An owner in the same namespace is judged by itself, and takes its dependants along.
        owners = dig(metadata, "ownerReferences", default=())
        return not any(owner["kind"] in local or owner["uid"] in leaving for owner in owners)

    def listed(kind: Kind) -> list[str]:
        found = (each["metadata"] for each in kube.find(kind, namespace))
        return [f"{kind.kind} {metadata['name']}" for metadata in found if is_others(kind, metadata)]

    with ThreadPoolExecutor(THREADS) as pool:
        return sorted(name for names in pool.map(listed, kinds) for name in names)
