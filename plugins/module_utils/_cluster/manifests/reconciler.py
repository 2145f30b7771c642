"""Observes a set of manifests in a cluster, and applies or removes them."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, some
from ..._core.runner import THREADS, Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json, dig
from ..._kube.api import Kind, Kube
from ..._kube.objects import OBJECT_CHANGES, carry_out, draft
from ..._providers.clusters import connect
from .contents import holds_our_release, why_in_use
from .loading import load_manifests
from .owners import Workloads
from .ownership import Tenant
from .plan import CRD, Entry, kept_warnings, plan_apply, plan_delete

World = tuple[Entry, ...]


class ManifestReconciler(Reconciler[World]):
    def __init__(
        self,
        kube: Kube,
        manifests: Sequence[Json],
        present: bool,
        tenant: Tenant,
        namespace: str = "default",
        force: bool = True,
        wait_for_prerequisites: bool = False,
    ) -> None:
        self._kube = kube
        self.account = kube.host
        self._manifests = manifests
        self._present = present
        self._tenant = tenant
        self._namespace = namespace
        self._force = force
        self._wait_for_prerequisites = wait_for_prerequisites

    @classmethod
    def from_options(cls, options: Json, deadline: Deadline) -> ManifestReconciler:
        manifests = load_manifests(options["definitions"], options["src"])
        present = options["state"] == "present"
        settings = (options[name] for name in ("namespace", "force_conflicts", "wait_for_prerequisites"))
        return cls(connect(options, deadline), manifests, present, Tenant.from_options(options), *settings)

    def observe(self) -> World:
        served = {version: self._kube.kinds(version) for version in {each["apiVersion"] for each in self._manifests}}
        entries = [entry for manifest in self._manifests if (entry := self._resolve(manifest, served))]
        _require_distinct(entries)
        with ThreadPoolExecutor(THREADS) as pool:
            entries = list(pool.map(lambda entry: self._read(entry, served), entries))
            live = [entry.current for entry in entries if entry.current]
            if self._present:
                missing = [entry for entry in entries if entry.current is None]
                entries = list(pool.map(lambda entry: self._judge(self._marked(entry, live), served, missing), entries))
            else:
                entries = self._sparing_others(entries, live)
        workloads = Workloads(self._kube)
        return tuple(
            replace(entry, work=workloads.under(entry.current))
            if entry.current and (entry.replaces_pods or not (self._present or entry.kept))
            else entry
            for entry in entries
        )

    def plan(self, world: World) -> Plan:
        return plan_apply(world, self._force) if self._present else plan_delete(world)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, OBJECT_CHANGES):
            carry_out(self._kube, step.change)

    def result(self, world: World) -> Json:
        return {
            "objects": [
                {
                    "api_version": entry.kind.api_version,
                    "kind": entry.kind.kind,
                    "namespace": entry.manifest["metadata"].get("namespace"),
                    "name": entry.manifest["metadata"]["name"],
                    "exists": entry.current is not None,
                }
                for entry in world
            ],
            "warnings": kept_warnings(world),
        }

    def _marked(self, entry: Entry, live: Sequence[Json]) -> Entry:
        adopts = self._tenant.adopts(entry.current, live)
        manifest = self._tenant.marked(entry.manifest, entry.current, adopts, self._force)
        return replace(entry, manifest=manifest, adopted=adopts)

    def _sparing_others(self, entries: Sequence[Entry], live: Sequence[Json]) -> list[Entry]:
        """Keep what is not this fleet's, and what would take other people's objects with it."""
        reasons = {item["metadata"]["uid"]: self._tenant.why_not_ours(item, live) for item in live}
        leaving = {uid for uid, reason in reasons.items() if not reason}

        def judged(entry: Entry, item: Json) -> Entry:
            reason = reasons[item["metadata"]["uid"]]
            if reason or "deletionTimestamp" in item["metadata"]:
                return replace(entry, kept=reason)
            if self._wait_for_prerequisites and holds_our_release(self._kube, item):
                return replace(entry, awaits_release=True)
            return replace(entry, kept=why_in_use(self._kube, item, leaving))

        return [judged(entry, entry.current) if entry.current else entry for entry in entries]

    def _resolve(self, manifest: Json, served: dict[str, dict[str, Kind]]) -> Entry | None:
        kind = served[manifest["apiVersion"]].get(manifest["kind"]) or self._kind_to_come(manifest)
        if kind is None and self._present and self._wait_for_prerequisites:
            # A placeholder that only names the object. It is resolved again once the cluster serves the kind.
            kind = Kind(manifest["apiVersion"], manifest["kind"], "", "namespace" in manifest["metadata"])
        if kind is None and self._present:
            raise FleetError(
                f"The cluster has no kind {manifest['kind']} in {manifest['apiVersion']}. "
                "Check the spelling, or add its CustomResourceDefinition to the manifests."
            )
        if kind is None and (others := self._kube.versions_of(manifest["apiVersion"], manifest["kind"])):
            raise FleetError(
                f"The cluster does not serve {manifest['kind']} in {manifest['apiVersion']}, so it cannot be removed "
                f"under that name. Set the manifest's apiVersion to {others[0]}."
            )
        if kind is None:
            return None
        metadata = {key: value for key, value in manifest["metadata"].items() if key != "namespace"}
        if kind.namespaced:
            metadata["namespace"] = manifest["metadata"].get("namespace") or self._namespace
        return Entry(kind, {**manifest, "metadata": metadata}, None)

    def _kind_to_come(self, manifest: Json) -> Kind | None:
        """Return the manifest's kind as a CustomResourceDefinition among the manifests describes it, or None."""
        group, _slash, version = manifest["apiVersion"].partition("/")
        for spec in (each.get("spec") for each in self._manifests if each["kind"] == CRD):
            versions = [dig(each, "name") for each in dig(spec, "versions", default=())]
            if (dig(spec, "group"), dig(spec, "names", "kind")) == (group, manifest["kind"]) and version in versions:
                plural, namespaced = dig(spec, "names", "plural", default=""), dig(spec, "scope") == "Namespaced"
                return Kind(manifest["apiVersion"], manifest["kind"], plural, namespaced)
        return None

    def _read(self, entry: Entry, served: dict[str, dict[str, Kind]]) -> Entry:
        if entry.kind.kind not in served[entry.kind.api_version]:
            return entry
        metadata = entry.manifest["metadata"]
        return replace(entry, current=self._kube.get(entry.kind, metadata["name"], metadata.get("namespace")))

    def _judge(self, entry: Entry, served: dict[str, dict[str, Kind]], missing: Sequence[Entry]) -> Entry:
        if entry.kind.kind not in served[entry.kind.api_version]:
            return entry
        if entry.current and "deletionTimestamp" in entry.current["metadata"]:
            raise FleetError(f"{entry.target} is being deleted. Run again when it has gone.")
        try:
            return replace(entry, draft=draft(self._kube, entry.kind, entry.manifest, entry.current, self._force))
        except ServiceError:
            raise
        except FleetError as refusal:
            # Admission names what it lacks: a namespace, a service account, a role, a priority class.
            earlier = (each.manifest["metadata"]["name"] for each in missing if each.layer < entry.layer)
            cause = refusal.__cause__
            if self._wait_for_prerequisites and isinstance(cause, ServiceError) and cause.status == 404:
                return entry
            if isinstance(cause, ServiceError) and cause.status in (403, 404) and any(n in str(cause) for n in earlier):
                return entry
            raise


def _require_distinct(entries: Sequence[Entry]) -> None:
    seen: dict[tuple[str, str], Json] = {}
    twice = [
        entry.target
        for entry in entries
        if seen.setdefault((entry.kind.api_version, entry.target), entry.manifest) is not entry.manifest
    ]
    if twice:
        raise FleetError(f"The manifests define {some(twice)} more than once. Keep one definition of each.")
