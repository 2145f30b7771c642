"""Decides whether the GPU stack is ours to install, and with which chart and values. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..._core.errors import FleetError, some
from ..._core.values import dig
from ..helm.client import Address
from ..helm.manager import release_of
from ..helm.plan import OTHER_FLEET, UNNAMED, Release
from ..helm.spec import Chart, Wanted, as_stored, is_path
from . import catalogue
from .catalogue import BRINGS, DEVICE_PLUGIN, NODE_IMAGES, NONE, OPERATOR, PLUGIN, SECTIONS, TOOLKIT
from .platform import detect_platform
from .slicing import config_values, named_slicings
from .spec import StackSpec, pin_path
from .survey import Survey, has_gpu_label
from .values import operator_values, plugin_values


@dataclass(frozen=True)
class Decision:
    # False leaves Helm alone. True with `wanted` None removes the release.
    manages: bool = False
    wanted: Wanted | None = None
    platform: str | None = None
    # The version of each part that the release runs.
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def decide(spec: StackSpec, survey: Survey, release: Release | None, ours: Sequence[Address]) -> Decision:
    """Decide what to do with the release. `ours` is every release in the cluster with this module's mark."""
    if spec.kind == NONE:
        return Decision()
    stranger = _stranger(spec, survey, release)
    others = [str(each) for each in ours if each != spec.address]
    if not spec.present:
        if release and _may_manage(spec, release):
            return Decision(manages=True)
        left = f"release {some(others)}, which has another kind or name" if others else stranger
        return Decision(notes=(f"Left alone: {left}.",) if left else ())
    if others:
        raise FleetError(
            f"This cluster already has our GPU stack as release {some(others)}, and two would compete for the GPUs. "
            "Keep its kind, name and namespace, or remove it first with state: absent."
        )
    if stranger:
        if release and release.ours:
            raise FleetError(f"Beside our release {spec.address} the cluster has {stranger}. Remove one of the two.")
        return _beside_stranger(spec, survey, stranger)

    platform = detect_platform(spec, survey, release.values if release and spec.kind == OPERATOR else None)
    off = set(BRINGS[platform]) | ({PLUGIN} if _others_running("k8s-device-plugin", spec, survey) else set())
    if PLUGIN in off and (spec.tunes_plugin or (spec.pool_mig_profiles and PLUGIN in BRINGS[platform])):
        raise FleetError(
            f"The nodes ({platform}) already have a device plugin that is not ours, so time-slicing and MIG cannot "
            "be set from here. Remove those options, and configure that plugin."
        )
    is_complete = platform in NODE_IMAGES and not NODE_IMAGES[platform].takes_operator
    if is_complete or (spec.kind == DEVICE_PLUGIN and PLUGIN in off):
        return Decision(platform=platform, notes=(f"No chart is needed: {platform} nodes bring a device plugin.",))
    return _our_release(spec, survey, release, platform, off)


def live_versions(survey: Survey) -> dict[str, str]:
    """Return the version of each part that the cluster's operator is told to run."""
    sections = {part: dig(survey.policy, "spec", section, default={}) for part, section in SECTIONS.items()}
    return {part: str(each["version"]) for part, each in sections.items() if each.get("enabled") and "version" in each}


def _our_release(spec: StackSpec, survey: Survey, release: Release | None, platform: str, off: set[str]) -> Decision:
    if (survey.namespace or {}).get(catalogue.POD_SECURITY_LABEL, "privileged") != "privileged":
        raise FleetError(
            f"The namespace {spec.address.namespace} forbids the privileged pods that the stack needs. "
            f"Label it {catalogue.POD_SECURITY_LABEL}=privileged, or choose another namespace."
        )
    parts = list(SECTIONS) if spec.kind == OPERATOR else [PLUGIN]
    # A version that is not declared stays as it is: neither a new chart nor new defaults of ours may move it.
    installed = {part: dig(release and release.values, *pin_path(spec.kind, part)) for part in parts}
    if spec.kind == DEVICE_PLUGIN and release and not installed[PLUGIN]:
        images = (image for each in survey.daemons if each.release == spec.address for image in each.images)
        installed[PLUGIN] = next((each.rpartition(":")[2] for each in images if "device-plugin:" in each), None)
    kept = {part: str(version) for part, version in installed.items() if version}
    versions = {**catalogue.FIRST_VERSIONS, **kept, **live_versions(survey), **spec.versions}

    config = config_values(spec, named_slicings(spec, survey, release.values if release else None))
    if spec.kind == OPERATOR:
        has_nfd = bool(_others_running("node-feature-discovery", spec, survey))
        values = operator_values(spec, versions, platform, config, off, has_nfd, _lacks_cdi(survey, release, off))
        parts = [part for part in parts if dig(values, SECTIONS[part], "enabled")]
    else:
        _require_placeable(spec, survey)
        values = plugin_values(spec, versions, platform, config)
    notes = [
        f"{part}_version has no effect: the stack leaves the {part.replace('_', ' ')} to the nodes ({platform})."
        for part in spec.versions
        if part not in parts
    ]
    # A new ClusterPolicy may use fields of a CRD that the chart's own hook has yet to upgrade.
    is_operator = spec.kind == OPERATOR
    wanted = Wanted(
        _chart(spec, release), as_stored(values), disable_openapi_validation=is_operator, undoes_edits=is_operator
    )
    return Decision(True, wanted, platform, {part: versions[part] for part in parts}, tuple(notes))


def _lacks_cdi(survey: Survey, release: Release | None, off: Collection[str]) -> bool:
    """Say whether the chart's CDI must be off, because a pod on some node would not be handed its GPU.

    containerd 1.6 has no CDI, and 1.7 has it off unless the operator's own toolkit turns it on.
    """
    too_old = ("containerd://1.",) if TOOLKIT in off else tuple(f"containerd://1.{minor}." for minor in range(7))
    if release is None and not survey.nodes:
        return TOOLKIT in off
    # It stays off, since another change of this value restarts the stack.
    was_off = dig(release and release.values, "cdi", "enabled") is False
    return was_off or any(node.runtime.startswith(too_old) for node in survey.nodes)


def _chart(spec: StackSpec, release: Release | None) -> Chart:
    product = catalogue.PRODUCTS[spec.kind]
    reference = spec.chart or product.chart
    if is_path(reference):
        return Chart.parse(reference, spec.chart_version, None)
    version = spec.chart_version or (release.version if release else product.first_version)
    # A URL or REPOSITORY/CHART already names its source, so it needs no default repository.
    return Chart.parse(reference, version, spec.repository or (None if "/" in reference else product.repository))


def _may_manage(spec: StackSpec, release: Release) -> bool:
    adopts = spec.allow_adopt or (release.other_mark == UNNAMED and spec.present)
    return release.ours or (adopts and release.other_mark != OTHER_FLEET)


def _stranger(spec: StackSpec, survey: Survey, release: Release | None) -> str | None:
    """Describe someone else's stack that already does this one's job, or return None."""
    if release and not _may_manage(spec, release):
        why = {
            OTHER_FLEET: "which another fleet installed (if this fleet has been renamed, set gpufleet_moved_from)",
            UNNAMED: "which has no fleet's mark (site.yml or allow_adopt takes it over)",
        }.get(release.other_mark, "which something else installed (allow_adopt takes it over)")
        return f"release {spec.address}, {why}"
    if survey.policy and release_of(survey.policy) != spec.address:
        return f"a GPU Operator that is not ours (ClusterPolicy {survey.policy['metadata']['name']})"
    plugins = _others_running("k8s-device-plugin", spec, survey) if spec.kind == DEVICE_PLUGIN else []
    return f"a device plugin that is not ours (DaemonSet {some(plugins)})" if plugins else None


def _beside_stranger(spec: StackSpec, survey: Survey, stranger: str) -> Decision:
    live = live_versions(survey)
    unmet = [f"{part}_version" for part, version in spec.versions.items() if live.get(part) != version]
    unmet += ["time-slicing or MIG"] * spec.tunes_plugin + ["values"] * bool(spec.values)
    if unmet:
        raise FleetError(
            f"The cluster has {stranger}, so {some(unmet)} cannot be applied. "
            "Remove what cannot be applied from the options, or remove that stack."
        )
    return Decision(notes=(f"No chart is installed, because the cluster has {stranger}.",))


def _others_running(image: str, spec: StackSpec, survey: Survey) -> list[str]:
    return [
        f"{each.namespace}/{each.name}"
        for each in survey.daemons
        if each.release != spec.address and not each.operand and any(_is_image(one, image) for one in each.images)
    ]


def _is_image(reference: str, name: str) -> bool:
    # AMD's plugin has the same name as NVIDIA's.
    return reference.rpartition("/")[2].startswith((f"{name}:", f"{name}@")) and "rocm/" not in reference


def _require_placeable(spec: StackSpec, survey: Survey) -> None:
    if spec.label_selector or "affinity" in spec.values:
        return
    unlabelled = [
        node.name
        for node in survey.nodes
        if not has_gpu_label(node.labels) and node.labels.get(catalogue.AMI_LABEL) != "al2023"
    ]
    if unlabelled:
        raise FleetError(
            f"No label shows that {some(unlabelled)} has a GPU, so the device plugin does not run there. "
            "Set label_selector, or label the nodes nvidia.com/gpu.present=true."
        )
