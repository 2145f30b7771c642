"""Plans the GPU stack's steps, names the work that each puts at risk, and says when the stack is ready. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..._core.errors import FleetError, some
from ..._core.steps import DISRUPTIVE, MISSING, Plan, Step, Wait, together
from ..._core.values import dig
from ..._kube.api import NAMESPACE
from ..._kube.nodes.pods import Pod, work_in
from ..._kube.nodes.retire_plan import plan_cordon, plan_uncordon
from ..._kube.nodes.state import FOR_GPU_STACK, Node
from ..._kube.objects import Apply
from ..helm.plan import Deploy, ReleaseWorld, Uninstall, description_of, plan_release
from ..helm.spec import changed_paths
from .catalogue import DAEMON_SETS, DRIVER, MIG_LABEL, MIG_STATE_LABEL, OPERATOR, PLUGIN, POD_SECURITY_LABEL, TOOLKIT
from .decision import Decision, live_versions
from .platform import is_served
from .spec import StackSpec
from .survey import GpuNode, Survey

# A running job needs neither the plugin nor the monitoring. Any other value may reach the driver or the runtime.
HARMLESS_TO_OPERATOR = (
    *("dcgmExporter.", "gfd.", "nodeStatusExporter.", "devicePlugin.version"),
    *("operator.tolerations", "node-feature-discovery.master.", "node-feature-discovery.gc."),
)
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
    disturbs = helm is not None and helm.preview is not None and disturbs_jobs(spec, world.decision, helm)
    installed = helm is not None and helm.release is not None
    return [
        node
        for node in world.survey.exposed_nodes
        if (disturbs or node.name in partitioned) and (installed or node.gpus)
    ]


def to_partition(spec: StackSpec, survey: Survey) -> list[GpuNode]:
    return [node for node in survey.nodes if _uses_mig(spec, node) and node.labels.get(MIG_LABEL) != spec.mig_profile]


def disturbs_jobs(spec: StackSpec, decision: Decision, helm: ReleaseWorld) -> bool:
    release, wanted = helm.release, helm.wanted
    if wanted is None:
        return True
    if release is None:
        # The driver's pod unloads a driver that it finds, and the toolkit's restarts the container runtime.
        return DRIVER in decision.versions or TOOLKIT in decision.versions or spec.tunes_plugin
    paths = list(changed_paths(release.values, wanted.values))
    if spec.kind != OPERATOR:
        return any(path.startswith(HARMFUL_TO_PLUGIN) for path in paths)
    # A failed revision has another description too, and nobody can tell how far it got.
    return (
        release.description != description_of(wanted)
        or any(key.startswith("ClusterPolicy ") for key in (*helm.missing, *helm.edited))
        or not all(path.startswith(HARMLESS_TO_OPERATOR) for path in paths)
    )


def _guarded(step: Step, spec: StackSpec, world: StackWorld) -> Step:
    """Add the GPU jobs at risk to a Helm step. Helm does not see the jobs whose driver the operator restarts."""
    if not (world.helm and isinstance(step.change, (Deploy, Uninstall))):
        return step
    if not disturbs_jobs(spec, world.decision, world.helm):
        return step
    impact = tuple(dict.fromkeys((DISRUPTIVE, *step.impact)))
    return replace(step, impact=impact, busy=tuple(dict.fromkeys((*step.busy, *work_in(world.jobs)))))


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


def _uses_mig(spec: StackSpec, node: GpuNode) -> bool:
    capable = node.labels.get("nvidia.com/mig.capable") != "false"
    return bool(spec.mig_profile) and node.selected and is_served(node, spec) and capable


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
            yield f"the operator has not made {DAEMON_SETS[part]}"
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
    state = node.labels.get(MIG_STATE_LABEL)
    if _uses_mig(spec, node) and state == "failed":
        raise FleetError(
            f"The MIG manager could not apply {spec.mig_profile} to node {node.name}. "
            "Check that its GPUs have that profile, and read the log of its nvidia-mig-manager pod."
        )
    return f"is still applying {spec.mig_profile}" if _uses_mig(spec, node) and state != "success" else None


def _problem_of(spec: StackSpec, node: GpuNode) -> str | None:
    if not node.ready:
        return "is not Ready"
    if not node.gpus:
        return "has no allocatable GPU"
    if spec.mig_strategy == "mixed":
        return None
    count = node.labels.get("nvidia.com/gpu.count", "")
    expected = (int(count) if count.isdigit() else 1) * spec.time_slicing
    return f"has {node.gpus} allocatable GPUs of {expected}" if node.gpus < expected else None
