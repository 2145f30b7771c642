"""Plans the GPU stack's steps, names the work that each puts at risk, and says when the stack is ready. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..._core.errors import FleetError, some
from ..._core.steps import DISRUPTIVE, MISSING, Plan, Step, Wait, together
from ..._core.values import Json, dig
from ..._kube.api import NAMESPACE
from ..._kube.nodes.pods import Pod, work_in
from ..._kube.nodes.retire_plan import plan_cordon, plan_uncordon
from ..._kube.nodes.sharing import MIG_LABEL, MIG_STATE_LABEL, PLUGIN_CONFIG_LABEL, Sharing, time_slicing_in, with_words
from ..._kube.nodes.state import FOR_GPU_STACK, Node
from ..._kube.objects import Apply
from ..helm.plan import Deploy, ReleaseWorld, Uninstall, description_of, plan_release
from ..helm.spec import changed_paths
from .catalogue import DAEMON_SETS, DRIVER, OPERATOR, PLUGIN, POD_SECURITY_LABEL, TOOLKIT
from .decision import Decision, live_versions
from .platform import is_served
from .slicing import Configs
from .spec import StackSpec
from .survey import GpuNode, Survey

# A running job needs neither the plugin nor the monitoring. Any other value may reach the driver or the runtime.
HARMLESS_TO_OPERATOR = (
    *("dcgmExporter.", "gfd.", "nodeStatusExporter.", "devicePlugin.version"),
    *("operator.tolerations", "node-feature-discovery.master.", "node-feature-discovery.gc."),
    "node-feature-discovery.worker.tolerations",
)
# The values that hold the plugin's configurations. What a change of them does is judged node by node.
CONFIG_PATHS = ("config.", "devicePlugin.config.")
# These values change which devices exist, so a GPU that is in use could be handed out again.
HARMFUL_TO_PLUGIN = ("config.", "migStrategy", "deviceIDStrategy")
UPGRADE_STATE_LABEL = "nvidia.com/gpu-driver-upgrade-state"


@dataclass(frozen=True)
class StackWorld:
    survey: Survey
    decision: Decision
    # None if the release is not ours to manage.
    helm: ReleaseWorld | None
    # Read only when something is to change.
    jobs: tuple[Pod, ...] = ()


@dataclass(frozen=True)
class Partition:
    node: str
    profile: str


def plan_stack(spec: StackSpec, world: StackWorld) -> Plan:
    """Plan the stack's changes, with the nodes cordoned from the check for running work until the rollout ends."""
    changes = _plan_changes(spec, world)
    closing = _nodes_to_close(spec, world)
    rollout = [] if changes or not spec.present else list(_rolling_out(spec, world))
    plan = plan_cordon(closing, "the GPU stack is about to change", FOR_GPU_STACK) + changes
    fenced = [node for node in world.survey.exposed_nodes if node.cordoned and node.fence == FOR_GPU_STACK]
    if reopening := [*fenced, *(replace(node, cordoned=True) for node in closing if not node.cordoned)]:
        plan += [Wait(f"the GPU stack: {some(rollout, limit=5)}")] if rollout else []
        plan += plan_uncordon(sorted(reopening, key=lambda node: node.name), "the change of the GPU stack is over")
    if spec.present and not plan and (unready := [*_unfit_nodes(spec, world), *rollout]):
        plan.append(Wait(f"the GPU stack: {some(dict.fromkeys(unready), limit=5)}"))
    return plan


def _plan_changes(spec: StackSpec, world: StackWorld) -> Plan:
    plan: Plan = []
    if world.helm:
        if world.helm.wanted and world.survey.namespace is None:
            plan.append(_namespace_step(spec.address.namespace))
        plan += [_guarded(each, spec, world) if isinstance(each, Step) else each for each in plan_release(world.helm)]
    if not spec.present:
        return plan
    if world.helm and not world.helm.preview:
        _require_pins(spec, world)
    partitions = together(_partition_step(spec, node, world) for node in to_partition(spec, world.survey))
    # Partition before waiting for a rollout, which a node's old partitions may be holding up.
    return plan + partitions if world.helm and world.helm.preview else partitions + plan


def _nodes_to_close(spec: StackSpec, world: StackWorld) -> list[Node]:
    """Choose the nodes to cordon, where the change could end a job. Before a first install, few offer a GPU."""
    helm, partitioned = world.helm, {node.name for node in to_partition(spec, world.survey) if spec.present}
    partitioned |= _resliced(spec, world)
    disturbs = helm is not None and helm.preview is not None and disturbs_jobs(spec, world.decision, helm)
    installed = helm is not None and helm.release is not None
    return [
        node
        for node in world.survey.exposed_nodes
        if (disturbs or node.name in partitioned) and (installed or node.gpus)
    ]


def to_partition(spec: StackSpec, survey: Survey) -> list[GpuNode]:
    return [node for node in survey.nodes if _profile_of(spec, node) not in (None, node.labels.get(MIG_LABEL))]


def _resliced(spec: StackSpec, world: StackWorld) -> set[str]:
    """Name the nodes on which a change of the release gives the plugin another configuration."""
    helm = world.helm
    if not (helm and helm.preview and helm.release and helm.wanted):
        return set()
    before, after = (Configs.of(spec.kind, each.values) for each in (helm.release, helm.wanted))
    return {node.name for node in world.survey.nodes if before.for_node(node.labels) != after.for_node(node.labels)}


def disturbs_jobs(spec: StackSpec, decision: Decision, helm: ReleaseWorld) -> bool:
    release, wanted = helm.release, helm.wanted
    if wanted is None:
        return True
    if release is None:
        # The driver's pod unloads a driver that it finds, and the toolkit's restarts the container runtime.
        return DRIVER in decision.versions or TOOLKIT in decision.versions or spec.tunes_plugin
    paths = list(changed_paths(release.values, wanted.values))
    before, after = (Configs.of(spec.kind, each.values) for each in (release, wanted))
    if after.by_name and before.default == after.default and not _has_foreign_configs(spec, release.values):
        paths = [path for path in paths if not path.startswith(CONFIG_PATHS)]
    if not {DRIVER, TOOLKIT} & decision.versions.keys():
        paths = [path for path in paths if path != "daemonsets.tolerations"]
    if spec.kind != OPERATOR:
        return any(path.startswith(HARMFUL_TO_PLUGIN) for path in paths)
    # A failed revision has another description too, and nobody can tell how far it got.
    return (
        release.description != description_of(wanted)
        or any(key.startswith("ClusterPolicy ") for key in (*helm.missing, *helm.edited))
        or not all(path.startswith(HARMLESS_TO_OPERATOR) for path in paths)
    )


def _has_foreign_configs(spec: StackSpec, values: Json) -> bool:
    """Say whether a release takes its configurations from a ConfigMap whose content we cannot compare."""
    section = dig(values, "devicePlugin") if spec.kind == OPERATOR else values
    return bool(dig(section, "config", "name")) and not dig(section, "config", "create")


def _guarded(step: Step, spec: StackSpec, world: StackWorld) -> Step:
    """Add the GPU jobs at risk to a Helm step. Helm does not see the jobs whose driver the operator restarts."""
    if not (world.helm and isinstance(step.change, (Deploy, Uninstall))):
        return step
    if spec.present and spec.time_slicing > 1:
        step = replace(step, reason=with_words(step.reason, Sharing(spec.time_slicing)))
    disturbs_all, resliced = disturbs_jobs(spec, world.decision, world.helm), _resliced(spec, world)
    if not (disturbs_all or resliced):
        return step
    jobs = [pod for pod in world.jobs if disturbs_all or pod.node in resliced]
    impact = tuple(dict.fromkeys((DISRUPTIVE, *step.impact)))
    return replace(step, impact=impact, busy=tuple(dict.fromkeys((*step.busy, *work_in(jobs)))))


def _namespace_step(name: str) -> Step:
    metadata = {"name": name, "labels": {POD_SECURITY_LABEL: "privileged"}}
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    return Step("create", f"Namespace {name}", MISSING, Apply(NAMESPACE, manifest), after=manifest)


def _partition_step(spec: StackSpec, node: GpuNode, world: StackWorld) -> Step:
    current = node.labels.get(MIG_LABEL)
    return Step(
        "partition",
        f"node {node.name}",
        f"its MIG profile is {current or 'not set'}",
        Partition(node.name, str(spec.mig_profile)),
        (DISRUPTIVE,),
        before={MIG_LABEL: current},
        after={MIG_LABEL: spec.mig_profile},
        busy=work_in([pod for pod in world.jobs if pod.node == node.name]),
    )


def _profile_of(spec: StackSpec, node: GpuNode) -> str | None:
    """Return the MIG profile that is declared for a node, by the stack or by its pool."""
    own = node.labels.get(MIG_LABEL) if node.labels.get(MIG_LABEL) in spec.pool_mig_profiles else None
    if node.labels.get("nvidia.com/mig.capable") != "false":
        return (own or spec.mig_profile) if node.selected and is_served(node, spec) else None
    if own and Sharing(mig_profile=own).splits:
        raise FleetError(f"The GPUs of node {node.name} have no MIG, and its pool asks for {own}. Remove mig_profile.")
    return None


def _require_pins(spec: StackSpec, world: StackWorld) -> None:
    """Refuse a declared value that was edited in the ClusterPolicy, since Helm 3 never undoes that."""
    strategy = dig(world.survey.policy, "spec", "mig", "strategy")
    if spec.mig_strategy and strategy not in (None, spec.mig_strategy):
        raise FleetError(
            f"The ClusterPolicy was edited outside Helm: its MIG strategy is {strategy}, not {spec.mig_strategy}. "
            f"Set mig_strategy to {strategy}, or undo the edit."
        )
    for part, live in live_versions(world.survey).items():
        if live != world.decision.versions.get(part, live):
            raise FleetError(
                f"The ClusterPolicy was edited outside Helm: its {part.replace('_', ' ')} is {live}, not "
                f"{world.decision.versions[part]}. Set {part}_version to {live}, or undo the edit."
            )


def _unfit_nodes(spec: StackSpec, world: StackWorld) -> Iterator[str]:
    for node in world.survey.nodes:
        if node.selected and (problem := _partitioning(spec, node) or _problem_of(spec, node)):
            yield f"node {node.name} {problem}"


def _rolling_out(spec: StackSpec, world: StackWorld) -> Iterator[str]:
    """Say what is still changing. ClusterPolicy says `ready` even with no GPU at all, so it does not count."""
    nodes = [node for node in world.survey.nodes if node.selected]
    for node in nodes:
        if problem := _partitioning(spec, node):
            yield f"node {node.name} {problem}"
    if spec.kind != OPERATOR or not any(is_served(node, spec) for node in nodes):
        return
    # Just after an upgrade the old pods still offer their GPUs.
    for part, version in world.decision.versions.items():
        daemons = [each for each in world.survey.daemons if each.operand and each.name.startswith(DAEMON_SETS[part])]
        if part == PLUGIN and not daemons:
            yield f"the operator has not made {DAEMON_SETS[part][0]}"
        for daemon in daemons:
            if not (daemon.rolled_out and any(f":{version}" in image for image in daemon.images)):
                _require_no_failed_upgrade(nodes)
                yield f"{daemon.name} has not rolled out {version}"


def _require_no_failed_upgrade(nodes: Iterable[GpuNode]) -> None:
    if failed := [node.name for node in nodes if node.labels.get(UPGRADE_STATE_LABEL) == "upgrade-failed"]:
        raise FleetError(
            f"The operator gave up the driver's upgrade on {some(failed)}. It does not end a GPU pod that has no "
            f"controller or has an emptyDir. End those, then set the label {UPGRADE_STATE_LABEL} to upgrade-required."
        )


def _partitioning(spec: StackSpec, node: GpuNode) -> str | None:
    state, profile = node.labels.get(MIG_STATE_LABEL), _profile_of(spec, node)
    if profile and state == "failed":
        raise FleetError(
            f"The MIG manager could not apply {profile} to node {node.name}. "
            "Check that its GPUs have that profile, and read the log of its nvidia-mig-manager pod."
        )
    return f"is still applying {profile}" if profile and state != "success" else None


def _problem_of(spec: StackSpec, node: GpuNode) -> str | None:
    if not node.ready:
        return "is not Ready"
    if not node.gpus:
        return "has no allocatable GPU"
    if spec.mig_strategy == "mixed":
        return None
    count = node.labels.get("nvidia.com/gpu.count", "")
    pods = spec.time_slicing
    if name := node.labels.get(PLUGIN_CONFIG_LABEL):
        pods = next((each for each in spec.pool_time_slicing if each == time_slicing_in(name)), 1)
    expected = (int(count) if count.isdigit() else 1) * pods
    return f"has {node.gpus} allocatable GPUs of {expected}" if node.gpus < expected else None
