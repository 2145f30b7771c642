"""Plans the order in which a set of manifests is applied or removed. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ..._core.errors import some
from ..._core.steps import DESTRUCTIVE, DISRUPTIVE, Plan, Step, Wait, together
from ..._core.values import Json, dig
from ..._kube.api import Kind
from ..._kube.objects import Delete, Draft, apply_step, printable
from ..._providers.clusters import NODE_CLASS_KINDS

CRD = "CustomResourceDefinition"
# What each layer needs is in an earlier one. Kinds that are not listed come between the last two.
LAYERS = (
    ("Namespace", CRD, "PriorityClass", "RuntimeClass", "StorageClass"),
    ("ServiceAccount", "Secret", "ConfigMap", "ClusterRole", "Role", "ResourceQuota", "LimitRange"),
    ("ClusterRoleBinding", "RoleBinding", "PersistentVolume", "PersistentVolumeClaim", "Service"),
    ("ValidatingAdmissionPolicy", "MutatingAdmissionPolicy"),
    ("ValidatingAdmissionPolicyBinding", "MutatingAdmissionPolicyBinding"),
    ("DaemonSet", "Deployment", "StatefulSet", "ReplicaSet", "Job", "CronJob", "Pod"),
    ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService"),
)


@dataclass(frozen=True)
class Entry:
    """One manifest beside what the cluster has."""

    kind: Kind
    manifest: Json
    current: Json | None
    # None while the server cannot judge it, because something that it needs does not exist yet.
    draft: Draft | None = None
    # The work that would be interrupted if it went, or if its pods were replaced.
    work: tuple[str, ...] = ()
    # Whether the apply gives the object this fleet's mark.
    adopted: bool = False
    # Why a removal leaves the object in place. Empty if it does not.
    kept: str = ""
    # True for a namespace that goes only once a release of ours has left it.
    awaits_release: bool = False

    @property
    def target(self) -> str:
        metadata = self.manifest["metadata"]
        return f"{self.kind.kind} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"

    @property
    def layer(self) -> float:
        return layer_of(self.kind.kind)

    @property
    def replaces_pods(self) -> bool:
        """Return whether applying the manifest restarts the object's pods or removes some."""
        if not (self.current and self.draft):
            return False
        old, new = self.current.get("spec") or {}, self.draft.outcome.get("spec") or {}
        if self.kind.kind in NODE_CLASS_KINDS:
            return old != new
        if self.kind.kind == "NodePool" and _loosens(old.get("disruption") or {}, new.get("disruption") or {}):
            return True
        shrinks = isinstance(old.get("replicas"), int) and new.get("replicas", old["replicas"]) < old["replicas"]
        suspends = bool(new.get("suspend")) and not old.get("suspend") and self.kind.kind != "CronJob"
        return shrinks or suspends or dig(old, "template") != dig(new, "template")


def _loosens(old: Json, new: Json) -> bool:
    """Return whether an edit of a Karpenter pool's `disruption` may let nodes go. Only added budgets are safe."""
    lost = [budget for budget in old.get("budgets", ()) if budget not in new.get("budgets", ())]
    return bool(lost) or {**old, "budgets": None} != {**new, "budgets": None}


def layer_of(kind: str) -> float:
    return next((index for index, kinds in enumerate(LAYERS) if kind in kinds), len(LAYERS) - 1.5)


def plan_apply(entries: Sequence[Entry], force: bool) -> Plan:
    plan: Plan = []
    for _layer, group in groupby(sorted(entries, key=lambda entry: entry.layer), key=lambda entry: entry.layer):
        members = list(group)
        if waiting := [entry.target for entry in members if entry.draft is None]:
            plan.append(Wait(f"the cluster to serve the kind or namespace of {some(waiting)}"))
        plan += together(step for entry in members if (step := _apply_step(entry, force)))
    return plan


def plan_delete(entries: Sequence[Entry]) -> Plan:
    plan: Plan = []
    existing = sorted((entry for entry in entries if entry.current and not entry.kept), key=lambda entry: -entry.layer)
    for _layer, group in groupby(existing, key=lambda entry: entry.layer):
        members = list(group)
        plan += [Wait(f"the release in {entry.target} to be uninstalled") for entry in members if entry.awaits_release]
        plan += together(
            Step(
                "delete",
                entry.target,
                "it is declared absent",
                Delete(entry.kind, entry.manifest["metadata"]["name"], entry.manifest["metadata"].get("namespace")),
                (DISRUPTIVE, DESTRUCTIVE) if entry.work else (DESTRUCTIVE,),
                before=printable(entry.current),
                busy=entry.work,
                deferred=entry.awaits_release,
            )
            for entry in members
            if entry.current and "deletionTimestamp" not in entry.current["metadata"]
        )
        # Custom resources go before their controller does, or their finalizers would never run.
        plan.append(Wait(f"{some(entry.target for entry in members)} to go"))
    return plan


def kept_warnings(entries: Sequence[Entry]) -> list[str]:
    return [f"{entry.target} stays, because {entry.kept}." for entry in entries if entry.kept]


def _apply_step(entry: Entry, force: bool) -> Step | None:
    step = apply_step(entry.kind, entry.draft or Draft(entry.manifest, None, entry.manifest), entry.target, force)
    if step and entry.draft is None:
        return replace(step, deferred=True)
    if step and entry.adopted:
        step = replace(step, action="adopt", reason=f"it lacks this fleet's mark, and {step.reason}")
    if step and entry.replaces_pods:
        return replace(step, impact=(DISRUPTIVE,), busy=entry.work)
    return step
