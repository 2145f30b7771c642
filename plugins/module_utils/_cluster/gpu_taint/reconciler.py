"""Keeps a taint on every matching node, present and future."""

from __future__ import annotations

import time

from ..._core.deadline import Deadline
from ..._core.errors import some
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json
from ..._kube.nodes.pods import read_pods
from ..._kube.nodes.retire import Retirer
from ..._kube.nodes.retire_plan import Evict
from ..._kube.nodes.selection import Selection
from ..._kube.nodes.tainting import Retaint, write_taints
from ..._kube.objects import OBJECT_CHANGES, carry_out
from ..._providers.clusters import connect
from ..manifests.ownership import Tenant
from ..manifests.plan import Entry, kept_warnings, plan_apply
from ..manifests.reconciler import ManifestReconciler
from . import evidence
from .manifests import ADMISSION, daemonset_objects, policy_objects
from .plan import can_run_agent, in_force, plan_gpu_taint, strays, wants_daemonset, wants_policy
from .spec import DAEMONSET, POLICY, GpuTaintSpec
from .world import AdmissionPolicy, DaemonSet, GpuTaintWorld

# A policy or a role takes about a second to act, and an agent tries again every two.
SETTLE_SECONDS = 8.0


class GpuTaintReconciler(Reconciler[GpuTaintWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = GpuTaintSpec.from_options(options)
        self._tenant = Tenant.from_options(options)
        self._kube = connect(options, deadline)
        self.account = self._kube.host
        served = {f"{ADMISSION}/{v}": self._kube.kinds(f"{ADMISSION}/{v}") for v in ("v1", "v1beta1", "v1alpha1")}
        self._policy_version = next((v for v, kinds in served.items() if "MutatingAdmissionPolicy" in kinds), None)
        self._confined = "ValidatingAdmissionPolicy" in served[f"{ADMISSION}/v1"]
        # One time for each mechanism, or installing the DaemonSet would reopen the verdict on the policy.
        self._settled_at = {POLICY: 0.0, DAEMONSET: 0.0}
        self._seen_refusal = False

    def observe(self) -> GpuTaintWorld:
        spec, began = self._spec, time.monotonic()
        nodes = Selection(spec.selector.text).read(self._kube)
        pods = read_pods(self._kube, [node.name for node in nodes if spec.present])
        policy = self._read_policy(settled=began >= self._settled_at[POLICY])
        daemonset = self._read_daemonset(wants_daemonset(spec, policy))
        if not self._seen_refusal and any(agent.refused for agent in daemonset.agents):
            # Wait before believing the refusal: the log may be from just before someone fixed its cause.
            self._seen_refusal = True
            self._start_settling(DAEMONSET)
        return GpuTaintWorld(nodes, pods, policy, daemonset, settled=began >= self._settled_at[DAEMONSET])

    def plan(self, world: GpuTaintWorld) -> Plan:
        return plan_gpu_taint(self._spec, world)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, Retaint):
            write_taints(self._kube, step.change)
        elif isinstance(step.change, Evict):
            Retirer(self._kube).apply(step.change)
        elif isinstance(step.change, OBJECT_CHANGES):
            carry_out(self._kube, step.change)
            self._start_settling(POLICY if step.change.kind.kind.startswith("Mutating") else DAEMONSET)

    def result(self, world: GpuTaintWorld) -> Json:
        return {
            "name": self._spec.name,
            "mechanisms": in_force(world),
            "why_no_policy": world.policy.why_not or None,
            "nodes": [{"name": node.name, "taints": list(node.taints)} for node in world.nodes],
            "strays": [
                {"namespace": pod.namespace, "name": pod.name, "node": pod.node} for pod in strays(self._spec, world)
            ],
            "warnings": self._warnings(world),
        }

    def _read_policy(self, settled: bool) -> AdmissionPolicy:
        if self._policy_version is None:
            return AdmissionPolicy(why_not="the cluster does not serve MutatingAdmissionPolicy")
        wanted = wants_policy(self._spec)
        entries = self._read_objects(policy_objects(self._spec, self._policy_version), wanted)
        if not wanted:
            return AdmissionPolicy(entries, why_not="it is not asked for")
        if plan_apply(entries, force=True):
            return AdmissionPolicy(entries, acts=None)
        if why_not := evidence.probe_policy(self._kube, self._spec):
            return AdmissionPolicy(entries, False, why_not) if settled else AdmissionPolicy(entries, acts=None)
        return AdmissionPolicy(entries, acts=True)

    def _read_daemonset(self, wanted: bool | None) -> DaemonSet:
        if wanted is None:
            return DaemonSet(wanted=None)
        entries = self._read_objects(daemonset_objects(self._spec, self._confined), wanted)
        if not wanted or plan_apply(entries, force=True):
            return DaemonSet(entries, wanted)
        return DaemonSet(
            entries,
            wanted,
            installed=True,
            agents=evidence.read_agents(self._kube, self._spec),
            denied_verbs=evidence.denied_verbs(self._kube, self._spec),
            why_no_pods=evidence.why_no_pods(self._kube, self._spec),
        )

    def _read_objects(self, manifests: list[Json], present: bool) -> tuple[Entry, ...]:
        return ManifestReconciler(self._kube, manifests, present, self._tenant, self._spec.namespace).observe()

    def _start_settling(self, mechanism: str) -> None:
        self._settled_at[mechanism] = time.monotonic() + SETTLE_SECONDS

    def _warnings(self, world: GpuTaintWorld) -> list[str]:
        spec, warnings = self._spec, kept_warnings([*world.policy.entries, *world.daemonset.entries])
        if not spec.evict_strays and (pods := [str(pod) for pod in strays(spec, world) if not pod.stays]):
            warnings.append(f"These pods do not tolerate {spec.taint}: {some(pods)}. Set evict_strays to move them.")
        if world.daemonset.wanted and (nodes := [node.name for node in world.nodes if not can_run_agent(node)]):
            warnings.append(f"The DaemonSet was not checked on nodes that are not Ready or not Linux: {some(nodes)}.")
        if world.daemonset.wanted and not self._confined:
            warnings.append("The DaemonSet's pods may patch any node. Kubernetes 1.30 can hold each to its own.")
        return warnings
