"""Plans and carries out the applying or deleting of one Kubernetes object."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .._core.errors import FleetError, ServiceError, some
from .._core.steps import MISSING, Step
from .._core.values import Json
from .api import Kind, Kube

SERVER_METADATA = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "uid")
# kubectl keeps a copy of the whole object here, a Secret's data included.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
REREADS = 3


@dataclass(frozen=True)
class Draft:
    manifest: Json
    current: Json | None
    # What the API server says the object would become.
    outcome: Json


@dataclass(frozen=True)
class Apply:
    kind: Kind
    manifest: Json
    force: bool = True


@dataclass(frozen=True)
class Delete:
    kind: Kind
    name: str
    namespace: str | None = None


OBJECT_CHANGES = (Apply, Delete)


def draft(kube: Kube, kind: Kind, manifest: Json, current: Json | None, force: bool = True) -> Draft:
    """Ask the API server what a manifest would become, in a dry run."""
    try:
        outcome = kube.apply(kind, manifest, dry_run=True, force=force)
        # Read again, or what a controller has written since `current` was read would look like a change of ours.
        for _again in range(REREADS):
            if not current or _version(current) == _version(outcome) or comparable(current) == comparable(outcome):
                break
            current = kube.get(kind, current["metadata"]["name"], current["metadata"].get("namespace"))
            outcome = kube.apply(kind, manifest, dry_run=True, force=force)
        return Draft(manifest, current, outcome)
    except ServiceError as error:
        if error.transient or error.status in (None, 401):
            raise
        advice = " Set force_conflicts to take these fields over." if error.code == "Conflict" else ""
        raise FleetError(f"{kind.kind} {manifest['metadata']['name']} was refused. {error}{advice}") from error


def apply_step(kind: Kind, draft: Draft, target: str, force: bool = True) -> Step | None:
    """Return the step that applies the manifest, or None if it would change nothing."""
    before, after = draft.current and comparable(draft.current), comparable(draft.outcome)
    if before == after:
        return None
    reason = f"these differ: {some(_differences(before, after), limit=5)}" if before else MISSING
    # A dry run generates parts of some new objects, such as a Job's selector. It generates nothing in a Secret.
    asked_for = None if before or kind.kind == "Secret" else draft.manifest
    if kind.kind == "Secret":
        before, after = before and _masked(before, before), _masked(after, before or after)
    change = Apply(kind, draft.manifest, force)
    return Step(
        "update" if before else "create", target, reason, change, before=before, after=after, asked_for=asked_for
    )


def carry_out(kube: Kube, change: Apply | Delete) -> None:
    if isinstance(change, Apply):
        kube.apply(change.kind, change.manifest, force=change.force)
    else:
        kube.delete(change.kind, change.name, change.namespace)


def comparable(item: Json) -> Json:
    """Return an object without what the server and its controllers keep for themselves."""
    metadata = {key: value for key, value in item["metadata"].items() if key not in (*SERVER_METADATA, "finalizers")}
    annotations = metadata.pop("annotations", None) or {}
    if kept := {key: value for key, value in annotations.items() if key != LAST_APPLIED}:
        metadata["annotations"] = kept
    return {**{key: value for key, value in item.items() if key != "status"}, "metadata": metadata}


def printable(item: Json) -> Json:
    """Return an object as a diff may show it, with a Secret's data masked."""
    shown = comparable(item)
    return _masked(shown, shown) if item["kind"] == "Secret" else shown


def _version(item: Json) -> object:
    """Return the resource version. A dry run's answer has that of the stored object which it started from."""
    return item["metadata"].get("resourceVersion")


def _masked(secret: Json, before: Json) -> Json:
    masked = dict(secret)
    for field in ("data", "stringData"):
        if isinstance(secret.get(field), dict):
            old = before.get(field) or {}
            masked[field] = {k: "(hidden)" if old.get(k) == v else "(hidden, new)" for k, v in secret[field].items()}
    return masked


def _differences(before: Json, after: Json, path: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*after, *before]):
        old, new = before.get(key), after.get(key)
        if old != new and isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{path}{key}.")
        elif old != new:
            yield f"{path}{key}"
