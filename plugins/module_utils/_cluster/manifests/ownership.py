"""Decides who owns an object. A fleet removes only what it made or adopted, and marks those with annotations. Pure."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ..._core.marks import KUBERNETES_PREFIX, Mark
from ..._core.values import Json, dig, parse_time
from ..._kube.api import FIELD_MANAGER

FORMAT, FLEET = (f"{KUBERNETES_PREFIX}{part}" for part in ("format", "fleet"))
# Set on someone else's object when our write could otherwise make it look like one that we made.
BORROWED = f"{KUBERNETES_PREFIX}borrowed"
CONTROL_PLANE_MANAGERS = ("kube-controller-manager", "kube-scheduler")
SAME_RUN_SECONDS = 60


@dataclass(frozen=True)
class Tenant:
    """A fleet in a cluster. Its name may be empty."""

    mark: Mark
    allow_adopt: bool = False

    @classmethod
    def from_options(cls, options: Json) -> Tenant:
        return cls(Mark.of_fleet(options), bool(options.get("allow_adopt")))

    def adopts(self, current: Json | None, others: Collection[Json]) -> bool:
        """Return whether an apply takes this object over. `others` are the live objects of the same manifests."""
        if current is None or self._is_marked(current):
            return False
        if fleet := _annotations(current).get(FLEET):
            return fleet in self.mark.fleets
        return self.allow_adopt or _is_gpufleets(current, others)

    def marked(self, manifest: Json, current: Json | None, adopts: bool, force: bool) -> Json:
        """Add the annotations to apply. All fleets write as one field manager, so those of another must be repeated."""
        ours = {key: value for key, value in _annotations(current).items() if key.startswith(KUBERNETES_PREFIX)}
        if current is None or adopts:
            ours = {key: value for key, value in ours.items() if key != BORROWED} | self.mark.fields(KUBERNETES_PREFIX)
        elif FORMAT not in ours and (force or not _other_writers(current)):
            ours[BORROWED] = "true"
        if not ours:
            return manifest
        return {**manifest, "metadata": {**manifest["metadata"], "annotations": _annotations(manifest) | ours}}

    def why_not_ours(self, current: Json, others: Collection[Json]) -> str:
        """Say why the object is not this fleet's to remove, or nothing if it is."""
        if fleet := _annotations(current).get(FLEET):
            return "" if fleet in self.mark.fleets else f"it belongs to the fleet '{fleet}'"
        if self.allow_adopt:
            return ""
        if not _is_gpufleets(current, others):
            return "this fleet did not make it (allow_adopt removes it)"
        return "it has no fleet's mark (site.yml or allow_adopt takes it over)" if self.mark.fleet else ""

    def _is_marked(self, current: Json) -> bool:
        notes = _annotations(current)
        return FORMAT in notes and notes.get(FLEET, "") == self.mark.fleet


def _is_gpufleets(item: Json, others: Collection[Json]) -> bool:
    """Return whether gpufleet made the object. Without a mark, only Kubernetes' managedFields can tell."""
    if FORMAT in _annotations(item) or BORROWED in _annotations(item):
        return FORMAT in _annotations(item)
    if _writers(item):
        return _began_with_our_apply(item)
    # An object that is only a name has no such record, so it goes with what was made in the same run.
    siblings = (each for each in others if FORMAT not in _annotations(each) and _began_with_our_apply(each))
    return any(abs(_created(each) - _created(item)) <= SAME_RUN_SECONDS for each in siblings)


def _began_with_our_apply(item: Json) -> bool:
    created, others = item["metadata"]["creationTimestamp"], _other_writers(item)
    ours = [each.get("time") for each in _writers(item) if each not in others]
    if BORROWED in _annotations(item) or not ours:
        return False
    # Another tool can make one of these with no field but its name, and so leave no record.
    if not others and item["kind"] not in ("Namespace", "ServiceAccount"):
        return True
    return created in ours and all(each.get("time", created) > created for each in others)


def _writers(item: Json) -> list[Json]:
    entries = dig(item, "metadata", "managedFields", default=())
    return [each for each in entries if not each.get("subresource") and each["manager"] not in CONTROL_PLANE_MANAGERS]


def _other_writers(item: Json) -> list[Json]:
    return [each for each in _writers(item) if each["manager"] != FIELD_MANAGER]


def _annotations(item: Json | None) -> dict[str, str]:
    return dict(dig(item, "metadata", "annotations", default={}))


def _created(item: Json) -> float:
    return parse_time(item["metadata"]["creationTimestamp"], "creationTimestamp").timestamp()
