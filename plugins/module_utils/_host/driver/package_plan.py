"""The rules for bringing a set of packages to one version, and keeping it there. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..._core.errors import FleetError, some
from ..._core.steps import DISRUPTIVE, Plan, Step
from ..._core.values import counted, version_order
from ..packages.model import FileChange, Installed, Offers, Transaction, upstream
from .kernel import Choice
from .spec import PackageSet

# On a host with NVSwitches, CUDA fails with error 802 without these.
NVSWITCH_PACKAGES = {"nvidia-fabricmanager", "libnvidia-nscq", "nvidia-imex"}


@dataclass(frozen=True)
class PackageWorld:
    installed: Mapping[str, Installed]
    repository_changes: tuple[FileChange, ...] = ()
    pin_changes: tuple[FileChange, ...] = ()
    # What the package manager says it would do. None if nothing has to be installed or removed.
    simulated: Transaction | None = None
    # GPU work. Looked for only when a step could interrupt it.
    busy: tuple[str, ...] = ()
    epel_changes: tuple[FileChange, ...] = ()


@dataclass(frozen=True)
class Write:
    files: tuple[FileChange, ...]


@dataclass(frozen=True)
class Hold:
    names: tuple[str, ...]


@dataclass(frozen=True)
class Release:
    names: tuple[str, ...]


def is_installed(spec: PackageSet, installed: Mapping[str, Installed]) -> bool:
    """Say whether the packages are as declared, so that nothing has to be installed or removed."""
    members = spec.members(installed)
    if not spec.present:
        return not members
    needs = [*((name,) for name in spec.required(spec.version)), *spec.companions()]
    return (
        all(members.keys() & choice for choice in needs)
        and all(name in members and members[name].version == version for name, version in spec.revisions().items())
        and not missing_supports(spec, installed)
        and not any(map(spec.excludes, installed))
        and all(package.sound and upstream(package.version) == spec.version for package in members.values())
    )


def missing_supports(spec: PackageSet, installed: Mapping[str, Installed]) -> list[Choice]:
    sound = {name for name, package in installed.items() if package.sound}
    return [choice for choice in spec.supports() if sound.isdisjoint(choice)]


def choose_supports(spec: PackageSet, installed: Mapping[str, Installed], available: Offers) -> list[str]:
    chosen = []
    for choice in missing_supports(spec, installed):
        if not (name := next((each for each in choice if each in installed or each in available), None)):
            raise FleetError(spec.explain_missing(choice, available))
        chosen.append(name)
    return chosen + [name for name in spec.optional_supports(installed) if name in available and name not in installed]


def common_version(packages: Iterable[Installed]) -> str | None:
    """Return the version that the packages share, or None if there are none or they disagree."""
    versions = {upstream(package.version) for package in packages}
    return versions.pop() if len(versions) == 1 else None


def offered_at(spec: PackageSet, offers: Offers) -> dict[str, str]:
    """Choose the declared revision, or else the newest, of each member that exists at the declared version."""
    if not _is_offered(spec, offers, spec.version):
        known = {upstream(each) for name, versions in offers.items() for each in versions if spec.is_member(name, each)}
        choices = sorted((each for each in known if _is_offered(spec, offers, each)), key=version_order, reverse=True)
        # The same branch first, since a long list is cut.
        choices.sort(key=lambda each: version_order(each)[0] != version_order(spec.version)[0])
        advice = f"Choose one of {some(choices, limit=30)}. To keep a superseded one, use a snapshot or mirror of it."
        advice = advice if choices else f"It has none at all: {_remedy(spec)}."
        raise FleetError(f"{spec.origin} does not offer version {spec.version} of the {spec.label}. {advice}")
    revisions = spec.revisions()
    if gone := [f"{name} {each}" for name, each in revisions.items() if each not in offers.get(name.split(":")[0], ())]:
        raise FleetError(
            f"{spec.origin} does not offer {some(gone)}. Use a source that still has that, or take it out of "
            "package_versions to get the newest revision."
        )
    matching = {
        name: [each for each in versions if upstream(each) == spec.version] for name, versions in offers.items()
    }
    return {
        name: revisions.get(name) or max(found, key=version_order)
        for name, found in matching.items()
        if found and spec.is_member(name, found[0])
    }


def request_for(
    spec: PackageSet, installed: Mapping[str, Installed], offered: Mapping[str, str], supports: Sequence[str] = ()
) -> Transaction:
    """Build the transaction. It names every member, since a package manager leaves an unnamed one at any version."""
    members = spec.members(installed)
    install: dict[str, str | None] = dict.fromkeys(supports)
    companions = []
    for choice in spec.companions() if spec.present else ():
        if not (found := [name for name in choice if name in offered]):
            raise FleetError(
                f"{spec.origin} has no {choice[0]} at {spec.version}, and this host needs it. Choose another version."
            )
        companions.append(next((name for name in found if name in members), found[0]))
    # NVIDIA puts the branch in some names, and a package must survive the change of name.
    renamed = {_without_branch(name) for name in members if name.partition(":")[0] not in offered}
    successors = [name for name in offered if _without_branch(name) in renamed]
    for name in (*spec.required(spec.version), *spec.optional(), *spec.revisions(), *companions, *members, *successors):
        version = offered.get(name.partition(":")[0])
        if version and not spec.excludes(name):
            install[name] = version
    leaving = {*members, *filter(spec.excludes, installed)}
    return Transaction(install, tuple(sorted(leaving - install.keys())))


def replaces_members(spec: PackageSet, world: PackageWorld) -> bool:
    touched = {*world.simulated.install, *world.simulated.remove} if world.simulated else set()
    return not touched.isdisjoint(spec.members(world.installed))


def plan_packages(spec: PackageSet, world: PackageWorld) -> Plan:
    if not spec.present:
        return _plan_removal(spec, world)
    plan: Plan = []
    if world.repository_changes:
        ours = spec.repository
        reason = f"{ours.url}, with the key {ours.key_fingerprint}" if ours else "use the distribution's packages"
        plan.append(write_step("configure", f"{spec.subject} repository", reason, world.repository_changes))
    if world.pin_changes:
        plan.append(
            write_step("pin", f"{spec.subject} version", f"prefer {spec.version} to any other", world.pin_changes)
        )

    def is_ours(name: str, version: str | None) -> bool:
        return spec.is_member(name, version or "") or spec.also_holds(name)

    loose = {name for name, each in world.installed.items() if not each.held and is_ours(name, each.version)}
    if simulated := world.simulated:
        _require_safe(spec, world.installed, simulated)
        plan.append(_install(spec, world, simulated))
        # Installing a package lifts its hold.
        arriving = {name for name, version in simulated.install.items() if is_ours(name, version)}
        loose = (loose | arriving).difference(simulated.remove)
    if loose:
        names = tuple(sorted(loose))
        reason = f"keep upgrades away from {counted(len(names), 'package')}"
        plan.append(Step("hold", f"{spec.subject} packages", reason, Hold(names), after={"held": list(names)}))
    return plan


def _plan_removal(spec: PackageSet, world: PackageWorld) -> Plan:
    plan: Plan = []
    leaving = world.simulated.remove if world.simulated else ()
    if world.simulated:
        _require_no_bystanders(spec, world.installed, world.simulated, f"Refusing to remove the {spec.subject}")
        before = {name: world.installed[name].version for name in sorted(leaving)}
        reason = counted(len(leaving), "package")
        plan.append(
            Step(
                "remove", spec.subject, reason, world.simulated, (DISRUPTIVE,), before=before, after={}, busy=world.busy
            )
        )
    # Our files show that the holds are ours, so they go last.
    files = world.pin_changes + world.repository_changes
    held = [name for name, each in world.installed.items() if each.held and spec.also_holds(name)]
    if files and (names := tuple(sorted(set(held).difference(leaving)))):
        reason = f"let upgrades reach {some(names, limit=3)}"
        plan.append(Step("release", "kernel packages", reason, Release(names), before={"held": list(names)}))
    if files:
        plan.append(write_step("unpin", f"{spec.subject} repository", "nothing is left to pin", files))
    return plan


def _remedy(spec: PackageSet) -> str:
    if spec.archive:
        return f"run 'dnf install {spec.archive.release_package}', and check that {spec.archive.identifier} answers"
    if spec.repository:
        return "check repository_url"
    return "check that apt's sources have the non-free or restricted components"


def _without_branch(name: str) -> str:
    return re.sub(r"-\d{3}(?=-|$)|-direct$", "", name).replace("fabric-manager", "fabricmanager")


def _is_offered(spec: PackageSet, offers: Offers, version: str) -> bool:
    return all(version in map(upstream, offers.get(name, ())) for name in spec.required(version))


def write_step(action: str, target: str, reason: str, files: tuple[FileChange, ...]) -> Step:
    def shown(content: bytes | None) -> list[str] | str | None:
        if content is None:
            return None
        is_text = content.isascii() and not content.startswith(b"-----BEGIN PGP")
        return content.decode().splitlines() if is_text else f"{len(content)} bytes"

    before = {file.path: shown(file.before) for file in files}
    return Step(action, target, reason, Write(files), before=before, after={f.path: shown(f.after) for f in files})


def _require_safe(spec: PackageSet, installed: Mapping[str, Installed], simulated: Transaction) -> None:
    refusal = f"Refusing to install {spec.subject} {spec.version}"
    strays = [
        f"{name} {version}"
        for name, version in simulated.install.items()
        if version and spec.is_member(name, version) and upstream(version) != spec.version
    ]
    if strays:
        raise FleetError(
            f"{refusal}: it would bring in {some(strays)}. "
            "Use a repository that has the whole set at this version, or choose another version."
        )
    arriving = set(map(_without_branch, simulated.install))
    if vital := [name for name in simulated.remove if _without_branch(name) in NVSWITCH_PACKAGES - arriving]:
        raise FleetError(
            f"{refusal}: the repository has no {some(vital)} for it, and this host's GPUs may need that. "
            "Choose another version."
        )
    _require_no_bystanders(spec, installed, simulated, refusal)
    remaining = {*installed, *simulated.install}.difference(simulated.remove)
    if lacking := [name for name in spec.required(spec.version) if name not in remaining]:
        raise FleetError(f"{refusal}: the host would be left without {some(lacking)}. Choose another version.")


def _require_no_bystanders(
    spec: PackageSet, installed: Mapping[str, Installed], simulated: Transaction, refusal: str
) -> None:
    others = {name for name in installed.keys() - spec.members(installed).keys() if not spec.excludes(name)}
    if lost := sorted(others.intersection(simulated.remove)):
        raise FleetError(f"{refusal}: it would remove {some(lost)}. Remove that yourself first, if it can go.")
    if held := sorted(
        name for name in others.intersection(simulated.install) if installed[name].held and installed[name].sound
    ):
        raise FleetError(f"{refusal}: it would change {some(held)}, which is on hold. Lift that hold first.")


def _install(spec: PackageSet, world: PackageWorld, simulated: Transaction) -> Step:
    versions = sorted(
        {upstream(package.version) for package in spec.members(world.installed).values()}, key=version_order
    )
    action = "install"
    if versions and versions != [spec.version]:
        action = "downgrade" if version_order(versions[-1]) > version_order(spec.version) else "upgrade"
    reason = f"{some(versions) or 'none'} -> {spec.version}, {counted(len(simulated.install), 'package')}"
    if versions == [spec.version]:
        reason = _within_version(spec.version, world.installed, simulated)
    if simulated.remove:
        reason += f", removing {some(simulated.remove, limit=3)}"
    touched = sorted({*simulated.install, *simulated.remove}.intersection(world.installed))
    disruptive = replaces_members(spec, world) or bool(world.busy)
    return Step(
        action,
        spec.subject,
        reason,
        simulated,
        impact=(DISRUPTIVE,) * disruptive,
        before={name: world.installed[name].version for name in touched},
        after=dict(sorted(simulated.install.items())),
        busy=world.busy,
    )


def _within_version(version: str, installed: Mapping[str, Installed], simulated: Transaction) -> str:
    revised = {
        name: f"{name} {installed[name].version} -> {new}"
        for name, new in sorted(simulated.install.items())
        if name in installed and new not in (None, installed[name].version)
    }
    reasons = [some(revised.values(), limit=3)] if revised else []
    if lacking := sorted(simulated.install.keys() - revised.keys()):
        reasons.append(f"{version} lacks {some(lacking, limit=3)}")
    return ", ".join(reasons) or f"{version} lacks nothing"
