"""Builds the NodePool and the node class for a declared pool. Pure."""

from __future__ import annotations

from dataclasses import dataclass

from ...._core.errors import FleetError
from ...._core.marks import KUBERNETES_PREFIX, Mark
from ...._core.values import Json, dig, merged
from ...._kube.api import Kind
from ...._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, NODE_POOL, class_reference
from ...._kube.nodes.state import GPU_RESOURCE
from ..compute import AUTO_MODE, DISCOVERY_TAG, MANAGED_CLASS, Compute
from .spec import CAPACITY_TYPES, GENERAL, RESERVED, SPOT, STATIC, WITH_RESERVATION, PoolSpec

STRATEGY_ANNOTATION = f"{KUBERNETES_PREFIX}strategy"
PROTECTED_ANNOTATION = f"{KUBERNETES_PREFIX}protected"

# Karpenter compares user data as text, so any edit here replaces every node of every pool.
USER_DATA = """\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  featureGates:
    FastImagePull: true
"""
MIME_BOUNDARY = "gpufleet-user-data"
# Together they are the 21 days that Auto Mode allows a node.
AUTO_MODE_EXPIRY, AUTO_MODE_GRACE = "336h", "168h"
HOLD: Json = {"nodes": "0", "reasons": ["Drifted", "Underutilized"]}


@dataclass(frozen=True)
class Shape:
    """A declaration joined with what the cluster already has."""

    spec: PoolSpec
    compute: Compute
    strategy: str
    protected: bool
    # False for a pool that needs nothing of ours, and so uses Auto Mode's default class.
    own_class: bool

    @classmethod
    def of(cls, spec: PoolSpec, compute: Compute, strategy: str, pool: Json | None) -> Shape:
        if compute == AUTO_MODE and (spec.ami_alias or spec.extra_user_data):
            raise FleetError(
                "Auto Mode chooses the image and takes no user data. Leave out ami_alias and extra_user_data."
            )
        # A pool keeps a class once it has one, since another class would replace its nodes.
        wants_class = strategy in WITH_RESERVATION or spec.class_overrides or spec.node_role
        own_class = compute != AUTO_MODE or bool(wants_class) or class_reference(pool).get("name") == spec.name
        protected = is_protected(pool) if spec.protected is None else spec.protected
        return cls(spec, compute, strategy, protected, own_class)

    @property
    def class_name(self) -> str:
        return self.spec.name if self.own_class else MANAGED_CLASS

    @property
    def long_jobs(self) -> bool:
        """Return whether Karpenter is kept from ending nodes by itself, for their age or for drift."""
        return (self.protected or self.strategy != GENERAL) if self.spec.long_jobs is None else self.spec.long_jobs

    @property
    def replaces_outdated(self) -> bool:
        """Return whether we replace the nodes that our edit outdates, since the pool's budget stops Karpenter."""
        return self.long_jobs and self.spec.long_jobs is None and not self.protected


def pool_manifest(shape: Shape, replicas: int = 0) -> Json:
    spec, compute, strategy = shape.spec, shape.compute, shape.strategy
    node: Json = {
        "nodeClassRef": {"group": compute.group, "kind": compute.class_kind.kind, "name": shape.class_name},
        "requirements": _requirements(shape),
    }
    body: Json = {
        "template": {"spec": node},
        "limits": {"cpu": "1000"} if strategy == GENERAL else {GPU_RESOURCE: str(spec.gpu_limit)},
        # Karpenter's default moves running pods to save money, which restarts a training job.
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m"},
    }
    if strategy != GENERAL:
        node["taints"] = [{"key": GPU_RESOURCE, "effect": "NoSchedule"}]
    if strategy != GENERAL and compute != AUTO_MODE:
        # The device plugin that AWS's sample clusters install runs only on nodes with this label.
        body["template"]["metadata"] = {"labels": {"amiFamily": "al2023"}}
    if strategy == STATIC:
        # A replacement starts before its predecessor ends, so the limit leaves room for one.
        body |= {"replicas": replicas, "limits": {"nodes": str(replicas + 1)}}
        body["disruption"]["consolidateAfter"] = "Never"
    if shape.long_jobs:
        body["disruption"]["budgets"] = [HOLD, {"nodes": "10%"}]
        # With no grace period a do-not-disrupt pod holds its node. Auto Mode always sets one.
        auto_mode = {"expireAfter": AUTO_MODE_EXPIRY, "terminationGracePeriod": AUTO_MODE_GRACE}
        node |= auto_mode if compute == AUTO_MODE else {"expireAfter": "Never"}

    body = _overridden(body, spec.pool_overrides)
    if shape.long_jobs and HOLD not in (budgets := dig(body, "disruption", "budgets", default=[])):
        # The strictest budget wins, so the user's own still limit what else is removed.
        body = merged(body, {"disruption": {"budgets": [HOLD, *budgets]}})
    manifest = _manifest(NODE_POOL, spec, body)
    manifest["metadata"]["annotations"][STRATEGY_ANNOTATION] = strategy
    if shape.protected:
        manifest["metadata"]["annotations"][PROTECTED_ANNOTATION] = "true"
    return manifest


def class_manifest(shape: Shape, role: str, ami_alias: str, reservation_id: str | None, managed: Json | None) -> Json:
    """Build the pool's node class. `managed` is Auto Mode's own class, whose network ours shares."""
    spec = shape.spec
    discovered = [{"tags": {DISCOVERY_TAG: spec.mark.cluster}}]
    body: Json = {"role": role}
    for terms in ("subnetSelectorTerms", "securityGroupSelectorTerms"):
        body[terms] = dig(managed, "spec", terms, default=discovered)
    if shape.compute != AUTO_MODE:
        body |= {
            "amiSelectorTerms": [{"alias": ami_alias}],
            "instanceStorePolicy": "RAID0",
            "userData": _user_data(spec),
        }
    if reservation_id:
        # Select by id, because a tag could also match another cluster's reservation.
        body["capacityReservationSelectorTerms"] = [{"id": reservation_id}]
    if spec.class_overrides.get("instanceProfile"):
        del body["role"]
    return _manifest(shape.compute.class_kind, spec, merged(body, spec.class_overrides))


def strategy_of(pool: Json | None) -> str | None:
    """Return a pool's stored strategy or, for a pool that we did not make, the one that its spec amounts to."""
    if pool is None:
        return None
    if (stored := dig(pool, "metadata", "annotations", STRATEGY_ANNOTATION)) in CAPACITY_TYPES:
        return str(stored)
    if "replicas" in pool["spec"]:
        return STATIC
    rules = (rule for rule in requirements_of(pool) if (rule["key"], rule["operator"]) == (CAPACITY_TYPE_LABEL, "In"))
    return RESERVED if any("reserved" in rule["values"] for rule in rules) else SPOT


def requirements_of(pool: Json | None) -> list[Json]:
    return list(dig(pool, "spec", "template", "spec", "requirements", default=()))


def mark_of(item: Json | None) -> Mark | None:
    return Mark.read(dig(item, "metadata", "annotations", default={}), KUBERNETES_PREFIX)


def is_protected(pool: Json | None) -> bool:
    return bool(dig(pool, "metadata", "annotations", PROTECTED_ANNOTATION) == "true")


def _requirements(shape: Shape) -> list[Json]:
    spec, label = shape.spec, shape.compute.label
    rules = [(CAPACITY_TYPE_LABEL, "In", CAPACITY_TYPES[shape.strategy])]
    # A static pool's reservation already fixes the instance type.
    if shape.strategy != STATIC:
        categories = list(spec.instance_categories) or (["c", "m", "r"] if shape.strategy == GENERAL else ["g"])
        rules += [
            (label("instance-category"), "In", categories),
            (label("instance-generation"), "Gt", [str(spec.min_instance_generation - 1)]),
            ("kubernetes.io/arch", "In", ["amd64"]),
        ]
    if shape.compute == AUTO_MODE and shape.strategy != GENERAL:
        # g7 needs a newer driver than Auto Mode's image has. g7e does not.
        rules.append((label("instance-family"), "NotIn", ["g7"]))
    return [{"key": key, "operator": operator, "values": values} for key, operator, values in rules]


def _overridden(body: Json, overrides: Json) -> Json:
    """Merge the user's overrides. A list replaces a list, but a requirement replaces only ours with the same key."""
    result: Json = merged(body, overrides)
    if theirs := requirements_of({"spec": overrides}):
        keys = {rule["key"] for rule in theirs}
        kept = [rule for rule in requirements_of({"spec": body}) if rule["key"] not in keys]
        result["template"]["spec"]["requirements"] = kept + theirs
    return result


def _user_data(spec: PoolSpec) -> str:
    if not spec.extra_user_data:
        return USER_DATA
    parts = {"application/node.eks.aws": USER_DATA, 'text/x-shellscript; charset="utf-8"': spec.extra_user_data}
    body = "".join(f"--{MIME_BOUNDARY}\nContent-Type: {kind}\n\n{text.rstrip()}\n\n" for kind, text in parts.items())
    header = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{MIME_BOUNDARY}"\n\n'
    return f"{header}{body}--{MIME_BOUNDARY}--\n"


def _manifest(kind: Kind, spec: PoolSpec, body: Json) -> Json:
    metadata = {
        "name": spec.name,
        "labels": {"app.kubernetes.io/managed-by": "gpufleet"},
        "annotations": spec.mark.fields(KUBERNETES_PREFIX),
    }
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": body}
