"""Builds the NodePool and the node class for a declared pool. Pure."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...._core.errors import FleetError
from ...._core.marks import KUBERNETES_PREFIX, Mark
from ...._core.values import Json, dig, merged
from ...._kube.api import Kind
from ...._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, NODE_POOL, ZONE_LABEL, class_reference
from ...._kube.nodes.state import GPU_RESOURCE
from ...._kube.nodes.taints import TaintEdit
from ..compute import AUTO_MODE, DISCOVERY_TAG, MANAGED_CLASS, Compute
from .images import AL2023, BOTTLEROCKET, alias_to_keep, is_bottlerocket, user_data
from .spec import CAPACITY_TYPES, GENERAL, RESERVED, SPOT, STATIC, WITH_RESERVATION, PoolSpec

STRATEGY_ANNOTATION = f"{KUBERNETES_PREFIX}strategy"
PROTECTED_ANNOTATION = f"{KUBERNETES_PREFIX}protected"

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
    # Empty on Auto Mode.
    ami_alias: str = ""
    # The only zone for its nodes, which is that of its file system.
    zone: str | None = None

    @classmethod
    def of(
        cls, spec: PoolSpec, compute: Compute, strategy: str, pool: Json | None, node_class: Json | None = None
    ) -> Shape:
        protected = is_protected(pool) if spec.protected is None else spec.protected
        if spec.keep_spec:
            return cls(spec, compute, strategy, protected, own_class=node_class is not None)
        if compute == AUTO_MODE and (spec.ami_alias or spec.extra_user_data):
            raise FleetError(
                "Auto Mode chooses the image and takes no user data. Leave out ami_alias and extra_user_data."
            )
        if compute == AUTO_MODE and spec.sharing.divides:
            raise FleetError("Auto Mode's device plugin takes no settings. Leave out time_slicing and mig_profile.")
        if spec.efa and spec.present and strategy not in WITH_RESERVATION:
            raise FleetError("efa lays out the interfaces of one instance type. Give the pool a reservation.")
        # A pool keeps a class once it has one, since another class would replace its nodes.
        wants_class = strategy in WITH_RESERVATION or spec.class_overrides or spec.node_role
        own_class = compute != AUTO_MODE or bool(wants_class) or class_reference(pool).get("name") == spec.name
        # An image that class_overrides chooses comes with its own user data and labels.
        terms = None if "amiSelectorTerms" in spec.class_overrides else dig(node_class, "spec", "amiSelectorTerms")
        is_chosen = compute != AUTO_MODE and spec.present
        alias = (spec.ami_alias or alias_to_keep((terms or [{}])[0].get("alias", ""))) if is_chosen else ""
        return cls(spec, compute, strategy, protected, own_class, alias)

    @property
    def has_own_plugin(self) -> bool:
        """Return whether the nodes' image brings NVIDIA's device plugin."""
        return self.compute == AUTO_MODE or is_bottlerocket(self.ami_alias)

    @property
    def class_name(self) -> str:
        return self.spec.name if self.own_class else MANAGED_CLASS

    @property
    def long_jobs(self) -> bool:
        """Return whether Karpenter is kept from ending nodes by itself, for their age or for drift."""
        if self.spec.keep_spec:
            return False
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
    gpu_taint = [{"key": GPU_RESOURCE, "effect": "NoSchedule"}] * (strategy != GENERAL)
    if taints := TaintEdit(spec.taints).applied_to(gpu_taint):
        node["taints"] = taints
    labels = spec.labels | ({} if shape.has_own_plugin else spec.sharing.labels)
    if strategy != GENERAL and compute != AUTO_MODE:
        # The device plugin that AWS's sample clusters install runs only where this label is al2023.
        labels = {"amiFamily": BOTTLEROCKET if shape.has_own_plugin else AL2023} | labels
    if labels:
        body["template"]["metadata"] = {"labels": labels}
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
    return _pool_manifest(shape, body)


def kept_pool_manifest(shape: Shape, live: Json) -> Json:
    """Build a pool from its live spec. That is repeated in full, since an apply drops the fields that it once set."""
    return _pool_manifest(shape, _overridden(live["spec"], shape.spec.pool_overrides))


def kept_class_manifest(shape: Shape, live: Json) -> Json:
    """Build a class from its live spec. The mark has the class's own name, so that pools which share it agree."""
    mark = replace(shape.spec.mark, name=live["metadata"]["name"])
    manifest = _manifest(shape.compute.class_kind, mark, merged(live["spec"], shape.spec.class_overrides))
    # The label says that we chose the class's reservations, and so may drop them.
    del manifest["metadata"]["labels"]
    return manifest


def class_manifest(
    shape: Shape, role: str, reservation_id: str | None, managed: Json | None, interfaces: list[Json] | None = None
) -> Json:
    """Build the pool's node class. `managed` is Auto Mode's own class, whose network ours shares."""
    spec = shape.spec
    discovered = [{"tags": {DISCOVERY_TAG: spec.mark.cluster}}]
    body: Json = {"role": role}
    for terms in ("subnetSelectorTerms", "securityGroupSelectorTerms"):
        body[terms] = dig(managed, "spec", terms, default=discovered)
    if shape.compute != AUTO_MODE:
        body |= {"amiSelectorTerms": [{"alias": shape.ami_alias}], "instanceStorePolicy": "RAID0"}
        if text := user_data(shape.ami_alias, spec.extra_user_data, spec.sharing):
            body["userData"] = text
    if interfaces and shape.compute == AUTO_MODE:
        # With interfaces of its own a node gets no more addresses after its launch, so it starts with a prefix.
        first, *others = interfaces
        body["advancedNetworking"] = {"networkInterfaces": [first | {"secondaryIPv4PrefixCount": 1}, *others]}
    elif interfaces:
        body["networkInterfaces"] = interfaces
    if reservation_id:
        # Select by id, because a tag could also match another cluster's reservation.
        body["capacityReservationSelectorTerms"] = [{"id": reservation_id}]
    if spec.class_overrides.get("instanceProfile"):
        del body["role"]
    return _manifest(shape.compute.class_kind, spec.mark, merged(body, spec.class_overrides))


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
    if shape.zone:
        rules.append((ZONE_LABEL, "In", [shape.zone]))
    return [{"key": key, "operator": operator, "values": values} for key, operator, values in rules]


def _overridden(body: Json, overrides: Json) -> Json:
    """Merge the user's overrides. A list replaces a list, but a requirement replaces only ours with the same key."""
    result: Json = merged(body, overrides)
    if theirs := requirements_of({"spec": overrides}):
        keys = {rule["key"] for rule in theirs}
        kept = [rule for rule in requirements_of({"spec": body}) if rule["key"] not in keys]
        result["template"]["spec"]["requirements"] = kept + theirs
    return result


def _pool_manifest(shape: Shape, body: Json) -> Json:
    manifest = _manifest(NODE_POOL, shape.spec.mark, body)
    manifest["metadata"]["annotations"][STRATEGY_ANNOTATION] = shape.strategy
    if shape.protected:
        manifest["metadata"]["annotations"][PROTECTED_ANNOTATION] = "true"
    return manifest


def _manifest(kind: Kind, mark: Mark, body: Json) -> Json:
    metadata = {
        "name": mark.name,
        "labels": {"app.kubernetes.io/managed-by": "gpufleet"},
        "annotations": mark.fields(KUBERNETES_PREFIX),
    }
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": body}
