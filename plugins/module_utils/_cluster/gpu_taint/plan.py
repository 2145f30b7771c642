"""Plans which taint mechanisms a cluster gets, in what order, and when they count as working. Pure."""

from __future__ import annotations

from dataclasses import replace

from ..._core.errors import FleetError, some
from ..._core.steps import Plan, Step, Wait, steps_in
from ..._kube.nodes.pods import Pod
from ..._kube.nodes.retire_plan import plan_evictions
from ..._kube.nodes.state import Node
from ..._kube.nodes.tainting import plan_taints
from ..manifests.plan import plan_apply, plan_delete
from .spec import DAEMONSET, POLICY, GpuTaintSpec
from .world import AdmissionPolicy, GpuTaintWorld


def wants_policy(spec: GpuTaintSpec) -> bool:
    return spec.present and spec.mechanism != DAEMONSET


def wants_daemonset(spec: GpuTaintSpec, policy: AdmissionPolicy) -> bool | None:
    """Return whether the DaemonSet is needed, or None while that depends on a policy that is not yet proven."""
    if not spec.present:
        return False
    if spec.mechanism == DAEMONSET or spec.cover_late_labels:
        return True
    if spec.mechanism == POLICY:
        return False
    return None if policy.acts is None else not policy.acts


def plan_gpu_taint(spec: GpuTaintSpec, world: GpuTaintWorld) -> Plan:
    taints = plan_taints(spec.edit, world.nodes, world.pods)
    if not spec.present:
        # The taints go last, or the agents would put them back.
        still_in_use = any(entry.kept for entry in (*world.policy.entries, *world.daemonset.entries))
        return _plan_removal(spec, world) + ([] if still_in_use else taints)
    if spec.mechanism == POLICY and world.policy.acts is False:
        raise FleetError(f"The admission policy cannot be used: {world.policy.why_not}. Set mechanism to auto.")

    plan = taints + (plan_apply(world.policy.entries, force=True) if wants_policy(spec) else [])
    plan += plan_apply(world.daemonset.entries, force=True) if world.daemonset.wanted else []
    if spec.taint.effect != "NoExecute":
        # These steps only keep new work away, so they need not wait for a busy stray pod to finish.
        plan = [stage if isinstance(stage, Wait) else _as_fences(steps_in([stage])) for stage in plan]
    if world.policy.acts is None:
        plan.append(Wait("the admission policy to taint a dry-run node"))
    if world.daemonset.installed:
        plan += _await_agents(spec, world, may_fail=not plan)
    # A mechanism goes only when the one that replaces it works.
    return plan + _plan_removal(spec, world) + _plan_evictions(spec, world)


def in_force(world: GpuTaintWorld) -> list[str]:
    working = world.daemonset.installed and not world.daemonset.denied_verbs and not unserved_nodes(world)
    return [name for name, holds in ((POLICY, world.policy.acts), (DAEMONSET, working)) if holds]


def strays(spec: GpuTaintSpec, world: GpuTaintWorld) -> list[Pod]:
    """List the pods that the taint would have kept off their nodes."""
    if not spec.present or spec.taint.effect == "PreferNoSchedule":
        return []
    return [pod for pod in world.pods if not pod.mirror and not spec.taint.tolerated_by(pod.tolerations)]


def can_run_agent(node: Node) -> bool:
    return node.ready and node.labels.get("kubernetes.io/os") == "linux"


def unserved_nodes(world: GpuTaintWorld) -> list[str]:
    served = {agent.node for agent in world.daemonset.agents if agent.ready}
    return [node.name for node in world.nodes if can_run_agent(node) and node.name not in served]


def _as_fences(steps: list[Step]) -> tuple[Step, ...]:
    return tuple(replace(step, fence=True) for step in steps)


def _await_agents(spec: GpuTaintSpec, world: GpuTaintWorld, may_fail: bool) -> Plan:
    daemonset, waiting = world.daemonset, unserved_nodes(world)
    if daemonset.denied_verbs:
        if may_fail and world.settled:
            raise FleetError(
                f"The DaemonSet cannot taint nodes: {spec.agent_user} may not {' or '.join(daemonset.denied_verbs)} "
                f"them. Find what overrides the ClusterRole {spec.object_name} or its binding, then run again."
            )
        return [Wait("the DaemonSet's permissions to take effect")]
    stuck = [agent for agent in daemonset.agents if agent.node in waiting]
    for agent in stuck if may_fail else ():
        if agent.cannot_start:
            raise FleetError(
                f"The DaemonSet's pod cannot start on {agent.node}: {agent.why_not}. "
                "Set image to one with python3 that the node can pull."
            )
        if agent.refused and world.settled:
            raise FleetError(
                f"The DaemonSet's pod cannot taint {agent.node}: {agent.why_not}. "
                f"Let {spec.agent_user} update its node, then run again."
            )
    if not waiting:
        return []
    why = next((agent.why_not for agent in stuck if agent.why_not), daemonset.why_no_pods or "no reason is given yet")
    return [Wait(f"the DaemonSet's pod to be ready on {some(waiting, limit=5)} ({why})")]


def _plan_removal(spec: GpuTaintSpec, world: GpuTaintWorld) -> Plan:
    policy = () if wants_policy(spec) else world.policy.entries
    return plan_delete([*policy, *(world.daemonset.entries if world.daemonset.wanted is False else ())])


def _plan_evictions(spec: GpuTaintSpec, world: GpuTaintWorld) -> Plan:
    # Another DaemonSet's pod would not come back, and may be the node's network or its device plugin.
    leaving = [pod for pod in strays(spec, world) if spec.evict_strays and not (pod.stays or pod.stuck)]
    return plan_evictions(leaving, f"and does not tolerate {spec.taint}")
