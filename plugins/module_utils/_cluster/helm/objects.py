"""A release's objects: how they stand in the cluster, and what changing them would show and interrupt."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..._core.errors import FleetError, ServiceError
from ..._core.runner import THREADS
from ..._core.values import Json, dig
from ..._kube.api import Kind, Kube
from ..._kube.objects import Draft, draft, printable
from ..manifests.loading import load_manifests
from ..manifests.owners import Workloads
from ..manifests.plan import Entry

HIDDEN = "(hidden)"
Objects = Mapping[str, Json]


def objects_in(manifest: str, namespace: str) -> dict[str, Json]:
    """Parse a manifest into objects, keyed by kind and name, and by namespace too where that is not the release's."""
    found = {}
    for item in load_manifests(manifest, None):
        elsewhere = item["metadata"].get("namespace") or namespace
        place = "" if elsewhere == namespace else f"{elsewhere}/"
        found[f"{item['kind']} {place}{item['metadata']['name']}"] = item
    return found


def shown_changes(old: Objects, new: Objects, secrets: Collection[str]) -> tuple[Json, Json]:
    """Return the objects that differ, before and after, without their secrets."""
    before = {key: printable(item) for key, item in old.items() if new.get(key) != item}
    after = {key: printable(item) for key, item in new.items() if old.get(key) != item}
    for key in before.keys() & after.keys():
        if before[key] == after[key]:
            after[key] = {**after[key], "changed": HIDDEN}
    return dict(without(before, secrets)), dict(without(after, secrets))


def is_edited(manifest: Any, live: Any) -> bool:
    """Say whether the cluster's copy has another value for any field of a manifest."""
    if isinstance(manifest, dict) and isinstance(live, dict):
        return any(is_edited(each, live.get(key)) for key, each in manifest.items())
    if isinstance(manifest, list) and isinstance(live, list):
        return len(manifest) != len(live) or any(map(is_edited, manifest, live))
    return isinstance(manifest, (str, int)) and live is not None and manifest != live


def without(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: without(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [without(item, secrets) for item in value]
    for secret in sorted(secrets, key=len, reverse=True) if isinstance(value, str) else ():
        value = value.replace(secret, HIDDEN).replace(json.dumps(secret)[1:-1], HIDDEN)
    return value


class LiveObjects:
    """One reading of the cluster's copies of some manifests."""

    def __init__(self, kube: Kube, namespace: str, manifests: Objects) -> None:
        self._kube, self._namespace, self._manifests = kube, namespace, manifests
        self._served = {version: kube.kinds(version) for version in {each["apiVersion"] for each in manifests.values()}}
        with ThreadPoolExecutor(THREADS) as pool:
            read = zip(manifests, pool.map(self._read, manifests.values()))
            self.found: dict[str, Json] = {key: item for key, item in read if item}

    def interrupted(self, old: Objects, new: Objects) -> tuple[bool, tuple[str, ...]]:
        """Return whether going from `old` to `new` replaces or removes pods, and the work in those pods."""
        workloads = Workloads(self._kube)
        replaced = [key for key in self.found if key in new and self._replaces_pods(key, old.get(key), new[key])]
        removed = [key for key in self.found if key not in new and not _is_kept(self._manifests[key])]
        work = tuple(dict.fromkeys(each for key in replaced + removed for each in workloads.under(self.found[key])))
        return bool(replaced or work), work

    def _replaces_pods(self, key: str, old: Json | None, new: Json) -> bool:
        kind, live = self._kind_of(new), self.found[key]
        if kind is None or "spec" not in new:
            return False
        # The two manifests show the fields that go, and the cluster's copy shows the edits that Helm would undo.
        if old and Entry(kind, new, old, Draft(new, old, new)).replaces_pods:
            return True
        placed = {**new, "metadata": {**new["metadata"], "namespace": live["metadata"].get("namespace")}}
        try:
            return Entry(kind, new, live, draft(self._kube, kind, placed, live)).replaces_pods
        except ServiceError:
            raise
        except FleetError:
            # The server refused the dry run, being stricter than Helm, so any edit counts as a replacement.
            return old != new

    def _kind_of(self, manifest: Json) -> Kind | None:
        return self._served[manifest["apiVersion"]].get(manifest["kind"])

    def _read(self, manifest: Json) -> Json | None:
        kind, metadata = self._kind_of(manifest), manifest["metadata"]
        return self._kube.get(kind, metadata["name"], metadata.get("namespace") or self._namespace) if kind else None


def _is_kept(manifest: Json) -> bool:
    return bool(dig(manifest, "metadata", "annotations", "helm.sh/resource-policy") == "keep")
