"""Observes one release and carries out its steps, for any module that has one."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timezone

from ..._core.errors import FleetError, Replan, ServiceError, some
from ..._core.marks import KUBERNETES_PREFIX, MADE_BY_LABEL, Mark, as_label
from ..._core.values import Json, dig, parse_time
from ..._kube.api import SECRET, Kind, Kube
from ..manifests.loading import manifest_secrets
from .client import BUSY, CONFLICT, UNKNOWN_KIND, Address, Helm, HelmError
from .objects import LiveObjects, Objects, is_edited, objects_in, shown_changes, without
from .plan import (
    FORMER_NAME,
    OTHER_FLEET,
    UNNAMED,
    Deploy,
    DropRevision,
    Preview,
    Release,
    ReleaseWorld,
    Uninstall,
    description_of,
    is_rolled_out,
    reasons_to_deploy,
)
from .spec import SHORTEST_SECRET, Chart, Wanted, secret_values

JOB = Kind("batch/v1", "Job", "jobs", namespaced=True)
FLEET_LABEL = f"{KUBERNETES_PREFIX}fleet"
# Objects of these kinds may go by themselves once they have run.
TRANSIENT_KINDS = ("Job", "Pod")


class ReleaseManager:
    """The manager of one release, which is ours if its Helm labels name the module (`owner`) and this fleet."""

    def __init__(self, kube: Kube, helm: Helm, address: Address, owner: str, options: Json) -> None:
        if options["pending_timeout"] < 0:
            raise FleetError("pending_timeout must be a number of seconds, zero or more.")
        self._kube, self._helm, self._address = kube, helm, address
        self._mark = f"{MADE_BY_LABEL}={owner}"
        self._fleet = Mark.of_fleet(options)
        self._pending_timeout, self._wait = options["pending_timeout"], options["wait"]
        self._charts: dict[Chart, tuple[str, str]] = {}
        self._secrets: set[str] = set()
        self._applies_on_server = False

    def all_ours(self) -> list[Address]:
        return self._helm.labelled(self._mark)

    def read(self) -> Release | None:
        found = self._helm.status(self._address)
        if found is None or found["info"]["status"] == "uninstalled":
            return None
        metadata, info = self._helm.metadata(self._address), found["info"]
        moment = info["deleted" if info["status"] == "uninstalling" else "last_deployed"]
        began = parse_time(re.sub(r"\.\d+", "", moment), "The release's time")
        ours, other_mark = self._ownership()
        self._applies_on_server = metadata.get("applyMethod") == "ssa"
        release = Release(
            revision=found["version"],
            status=info["status"],
            chart=metadata["chart"],
            version=metadata["version"],
            description=info.get("description", ""),
            values=found.get("config") or {},
            objects=objects_in(found.get("manifest", ""), self._address.namespace),
            ours=ours,
            other_mark=other_mark,
            abandoned=(datetime.now(timezone.utc) - began).total_seconds() >= self._pending_timeout,
        )
        self._remember_secrets(release.values, release.objects)
        return release

    def observe(self, release: Release | None, wanted: Wanted | None) -> ReleaseWorld:
        """Compare the release with what is wanted, and preview the change. `wanted` None means uninstall."""
        old = release.objects if release else {}
        live = LiveObjects(self._kube, self._address.namespace, old)
        missing = tuple(key for key in old if key not in live.found and old[key]["kind"] not in TRANSIENT_KINDS)
        if not (reasons_to_deploy(wanted, release, missing) if wanted else release):
            unready = tuple(key for key, item in live.found.items() if not is_rolled_out(item))
            return ReleaseWorld(self._address, wanted, release, unready=unready)

        new, deferred = self._render(wanted, release) if wanted else ({}, False)
        if wanted:
            live = LiveObjects(self._kube, self._address.namespace, {**old, **new})
        restarts, work = live.interrupted(old, new)
        before, after = shown_changes({key: old[key] for key in old if key not in missing}, new, self._secrets)
        preview = Preview(
            {"chart_version": release.version, "objects": before} if release else None,
            {"chart_version": self._fetch(wanted.chart)[1], "objects": after} if wanted else None,
            restarts,
            work,
            deferred,
        )
        edited = tuple(key for key in old if key in live.found and is_edited(old[key], live.found[key]))
        return ReleaseWorld(self._address, wanted, release, preview, missing, edited=edited)

    def apply(self, change: Deploy | Uninstall | DropRevision) -> None:
        try:
            if isinstance(change, Deploy):
                wanted = change.wanted
                fleet = f",{_fleet_term(self._fleet.fleet)}" if self._fleet.fleet else ""
                marks = [f"--labels={self._mark}{fleet}", f"--description={description_of(wanted)}"]
                marks += ["--force-conflicts"] * (self._applies_on_server and wanted.undoes_edits)
                self._helm.deploy(self._address, self._fetch(wanted.chart)[0], wanted.values, marks + _flags(wanted))
            elif isinstance(change, Uninstall):
                self._helm.uninstall(self._address, self._wait)
            else:
                record = f"sh.helm.release.v1.{self._address.name}.v{change.revision}"
                self._kube.delete(SECRET, record, self._address.namespace)
        except HelmError as error:
            if error.code == BUSY:
                raise Replan(f"another Helm to finish with release {self._address}") from None
            if error.code == CONFLICT:
                advice = "To undo that edit, run 'helm upgrade --force-conflicts' once by hand. Then run again."
                raise self._explained(error, advice) from None
            advice = f"{self._unfinished_hooks()}Remove the cause and run again, which carries on from here."
            raise self._explained(error, advice) from None

    def _unfinished_hooks(self) -> str:
        """Name the hooks' Jobs that have not succeeded, since Helm says only that it timed out."""
        with contextlib.suppress(ServiceError):
            jobs = (job for job in self._kube.find(JOB, self._address.namespace) if not dig(job, "status", "succeeded"))
            if hooks := [
                job["metadata"]["name"] for job in jobs if dig(job, "metadata", "annotations", "helm.sh/hook")
            ]:
                return f"The hook's Job {some(hooks)} has not finished, and 'kubectl describe job' says why. "
        return ""

    def _ownership(self) -> tuple[bool, str]:
        """Return whether the release is this fleet's, and which other mark of ours it has."""

        def has(*terms: str) -> bool:
            return self._address in self._helm.labelled(",".join((self._mark, *terms)), self._address.namespace)

        if has(_fleet_term(self._fleet.fleet)):
            return True, ""
        if not has():
            return False, ""
        if self._fleet.former_fleet and has(_fleet_term(self._fleet.former_fleet)):
            return True, FORMER_NAME
        return False, UNNAMED if has(_fleet_term("")) else OTHER_FLEET

    def _render(self, wanted: Wanted, release: Release | None) -> tuple[Objects, bool]:
        """Render the chart. Return its objects, and whether they had to be rendered without the cluster."""
        path = self._fetch(wanted.chart)[0]
        self._remember_secrets(wanted.values, {})
        manifest = None
        try:
            if not (release and release.in_progress):
                try:
                    manifest = self._helm.dry_run(self._address, path, wanted.values, _flags(wanted))
                except HelmError as error:
                    # A dry run does not install the chart's own CRDs, and an upgrade never does.
                    brings_kind = error.code == UNKNOWN_KIND and release is None
                    if not brings_kind and error.code != BUSY:
                        raise
            deferred = manifest is None
            text = self._helm.template(self._address, path, wanted.values) if manifest is None else manifest
        except HelmError as error:
            raise self._explained(error, "Nothing was changed. Check the chart and its values.") from None
        objects = objects_in(text, self._address.namespace)
        self._remember_secrets({}, objects)
        return objects, deferred

    def _fetch(self, chart: Chart) -> tuple[str, str]:
        """Download the chart if need be, and return its local path and its version."""
        if chart not in self._charts:
            try:
                path = chart.reference
                if not chart.local:
                    path = self._helm.pull(chart.reference, str(chart.version), chart.repository)
                found = re.search(r"^version: *\"?([^\s\"]+)", self._helm.chart_yaml(path), re.MULTILINE)
            except HelmError as error:
                raise self._explained(error, "Check chart, chart_version and repository.") from None
            version = found[1] if found else ""
            # Helm ignores the version that it is given for a path or an archive's address.
            if chart.version and chart.version.lstrip("v") != version.lstrip("v"):
                raise FleetError(f"The chart {chart.reference} is {version}, not {chart.version}. Check chart_version.")
            self._charts[chart] = path, version
        return self._charts[chart]

    def _remember_secrets(self, values: Json, objects: Objects) -> None:
        found = [*secret_values(values), *manifest_secrets({"definitions": list(objects.values())})]
        self._secrets.update(secret for secret in found if len(secret) >= SHORTEST_SECRET)

    def _explained(self, error: HelmError, advice: str) -> FleetError:
        return FleetError(f"Release {self._address}: {without(str(error), self._secrets)} {advice}")


def release_of(item: Json) -> Address:
    """Return the address of the release that an object belongs to. Both parts are empty if it has none."""
    annotations = dig(item, "metadata", "annotations", default={})
    return Address(*(annotations.get(f"meta.helm.sh/release-{part}", "") for part in ("namespace", "name")))


def describe(address: Address, release: Release | None) -> Json | None:
    if release is None:
        return None
    facts = {"chart": release.chart, "chart_version": release.version, "revision": release.revision}
    return {"name": address.name, "namespace": address.namespace, **facts, "status": release.status}


def _fleet_term(fleet: str) -> str:
    return f"{FLEET_LABEL}={as_label(fleet)}" if fleet else f"!{FLEET_LABEL}"


def _flags(wanted: Wanted) -> list[str]:
    return ["--disable-openapi-validation"] if wanted.disable_openapi_validation else []
