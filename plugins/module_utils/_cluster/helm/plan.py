"""Plans the install, upgrade or removal of a Helm release. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._core.errors import FleetError, some
from ..._core.steps import DESTRUCTIVE, DISRUPTIVE, Consent, Plan, Step, Wait
from ..._core.values import Json, dig
from .client import Address
from .spec import Wanted, changed_paths

UNNAMED, FORMER_NAME, OTHER_FLEET = "no fleet's mark", "the mark of the fleet's former name", "another fleet's mark"


@dataclass(frozen=True)
class Release:
    revision: int
    status: str
    chart: str
    version: str
    description: str
    values: Json
    # Keyed by kind and name.
    objects: Mapping[str, Json]
    # Whether this fleet may change and remove the release.
    ours: bool
    # Whether it has been in mid-operation for so long that its Helm process must have died.
    abandoned: bool = False
    # If this module installed it and it lacks this fleet's mark: UNNAMED, FORMER_NAME or OTHER_FLEET.
    other_mark: str = ""

    @property
    def in_progress(self) -> bool:
        return self.status.startswith("pending") or self.status == "uninstalling"


@dataclass(frozen=True)
class Preview:
    """The change as it may be shown, and what it would interrupt."""

    before: Json | None
    after: Json | None
    restarts: bool = False
    work: tuple[str, ...] = ()
    # The cluster could not judge the chart yet.
    deferred: bool = False


@dataclass(frozen=True)
class ReleaseWorld:
    address: Address
    wanted: Wanted | None
    release: Release | None
    # None if there is nothing to change.
    preview: Preview | None = None
    missing: tuple[str, ...] = ()
    unready: tuple[str, ...] = ()
    # Objects in which someone has changed a value of the chart's. Helm 4's upgrade undoes that.
    edited: tuple[str, ...] = ()


@dataclass(frozen=True)
class Deploy:
    wanted: Wanted = field(repr=False)


@dataclass(frozen=True)
class Uninstall:
    pass


@dataclass(frozen=True)
class DropRevision:
    revision: int


RELEASE_CHANGES = (Deploy, Uninstall, DropRevision)


def description_of(wanted: Wanted) -> str:
    """Return the description that we record with a revision, which `helm history` shows."""
    return f"gpufleet: {wanted.chart.fingerprint}"


def reasons_to_deploy(wanted: Wanted, release: Release | None, missing: tuple[str, ...]) -> list[str]:
    if release is None:
        return ["it is not installed"]
    reasons = [] if release.ours else ["it lacks our mark"]
    if release.other_mark:
        reasons = [f"this fleet adopts it, as gpufleet installed it and it has {release.other_mark}"]
    if release.status != "deployed":
        reasons.append(f"revision {release.revision} is {release.status}")
    elif release.description != description_of(wanted):
        reasons.append(f"the declared chart is not the one that {release.chart} {release.version} came from")
    if paths := list(changed_paths(release.values, wanted.values)):
        reasons.append(f"these values differ: {some(paths, limit=5)}")
    return reasons + ([f"these are missing: {some(missing, limit=5)}"] if missing else [])


def plan_release(world: ReleaseWorld) -> Plan:
    release, preview, target = world.release, world.preview, f"release {world.address}"
    if preview is None:
        return [Wait(f"{some(world.unready)} to roll out")] if world.unready else []

    action, reason, change = _main_change(world)
    step = Step(
        action,
        target,
        reason,
        change,
        (*([DISRUPTIVE] if preview.restarts else []), *([] if world.wanted else [DESTRUCTIVE])),
        before=preview.before,
        after=preview.after,
        consents=_adoption(world),
        busy=preview.work,
        deferred=preview.deferred,
    )
    # Helm carries on with an uninstall that was cut short, and a second one beside a first does no harm.
    if not (release and release.in_progress) or (release.status == "uninstalling" and not world.wanted):
        return [step]
    if not release.abandoned:
        awaited = f"another Helm to finish with {target}, which is {release.status}, or for pending_timeout to pass"
        return [Wait(awaited), step]
    if not world.wanted:
        return [step]
    if release.status == "uninstalling":
        raise FleetError(f"The {target} was left half uninstalled. Run with state: absent first.")
    # A rollback would restart pods only for the upgrade to restart them again.
    reason = f"revision {release.revision} has been {release.status} for longer than pending_timeout"
    return [Step("unlock", target, reason, DropRevision(release.revision)), step]


def _adoption(world: ReleaseWorld) -> tuple[Consent, ...]:
    release = world.release
    if release is None or release.ours or (release.other_mark == UNNAMED and world.wanted):
        return ()
    if release.other_mark == OTHER_FLEET:
        raise FleetError(
            f"The release {world.address} has {OTHER_FLEET}. Set fleet to that fleet's name, or fleet_moved_from if "
            "this fleet has been renamed."
        )
    maker = "Nothing shows which fleet" if release.other_mark else "Something else"
    return (Consent("allow_adopt", f"{maker} installed it, and a change replaces its chart and values."),)


def is_rolled_out(item: Json) -> bool:
    """Return whether a workload has finished its rollout. Any other object counts as rolled out."""
    status = item.get("status") or {}
    if item["kind"] == "DaemonSet":
        wanted, counts = status.get("desiredNumberScheduled", 0), ["updatedNumberScheduled", "numberAvailable"]
    elif item["kind"] in ("Deployment", "StatefulSet"):
        wanted, counts = dig(item, "spec", "replicas", default=1), ["updatedReplicas", "availableReplicas"]
        if status.get("replicas", 0) > wanted:
            return False
    else:
        return True
    seen = status.get("observedGeneration", 0) >= item["metadata"].get("generation", 0)
    return bool(seen) and all(status.get(count, 0) >= wanted for count in counts)


def _main_change(world: ReleaseWorld) -> tuple[str, str, object]:
    if world.wanted is None:
        return "uninstall", "it is declared absent", Uninstall()
    reason = "; ".join(reasons_to_deploy(world.wanted, world.release, world.missing))
    first = world.release is None or (world.release.abandoned and world.release.status == "pending-install")
    return "install" if first else "upgrade", reason, Deploy(world.wanted)
