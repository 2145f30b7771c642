"""Reads Karpenter's pools and claims."""

from __future__ import annotations

import time
from dataclasses import asdict

from ...._core.deadline import Deadline
from ...._core.errors import FleetError
from ...._core.marks import KUBERNETES_PREFIX, TAG_PREFIX
from ...._core.values import Json, dig, named, parse_time
from ...._kube.api import Kube
from ...._kube.nodes.karpenter import NODE_CLAIM, NODE_POOL, POOL_LABEL, Claim, class_reference, unready
from ..client import Aws
from ..compute import COMPUTES, Compute, compute_of, listed_reservations
from ..ec2 import Ec2
from ..eks import connect_eks
from .manifests import is_protected, strategy_of
from .spec import PoolSpec


def served_computes(kube: Kube, cluster: str) -> list[Compute]:
    served = [each for each in COMPUTES if each.class_kind.kind in kube.kinds(each.class_kind.api_version)]
    if not served:
        raise FleetError(
            f"The cluster {cluster} runs neither Karpenter nor Auto Mode. Install Karpenter 1.6 or later, "
            "or enable Auto Mode."
        )
    return served


def choose_compute(kube: Kube, spec: PoolSpec) -> Compute:
    """Choose Karpenter or Auto Mode. A cluster in migration has both, but an existing pool can never switch."""
    existing = compute_of(kube.get(NODE_POOL, spec.name))
    possible = [existing] if existing else served_computes(kube, spec.mark.cluster)
    chosen = next((each for each in possible if spec.compute in (None, each.name)), None)
    if chosen is None:
        raise FleetError(f"compute is {spec.compute}, but {spec.name} can only be {possible[0].name}. Leave it unset.")
    return chosen


def describe_claim(claim: Claim) -> Json:
    left = parse_time(claim.expires_at, "expires_at").timestamp() - time.time() if claim.expires_at else None
    return {**asdict(claim), "remaining_hours": None if left is None else round(max(0, left) / 3600, 1)}


def describe_pool(pool: Json, node_class: Json | None) -> Json:
    """Describe a pool as modules return it."""
    compute = compute_of(pool)
    awaited = (compute and node_class and unready(compute.class_kind, node_class)) or unready(NODE_POOL, pool)
    return {
        "name": pool["metadata"]["name"],
        "fleet": dig(pool, "metadata", "annotations", f"{KUBERNETES_PREFIX}fleet"),
        "strategy": strategy_of(pool),
        "compute": compute and compute.name,
        "protected": is_protected(pool),
        "replicas": pool["spec"].get("replicas"),
        "ready": not awaited,
        "awaited": awaited or None,
        "node_class": class_reference(pool).get("name"),
        "ami_alias": dig(node_class, "spec", "amiSelectorTerms", default=[{}])[0].get("alias"),
        "limits": dig(pool, "spec", "limits", default={}),
        "reservation_ids": listed_reservations(node_class),
    }


def list_pools(options: Json, deadline: Deadline) -> Json:
    cluster = named(options["cluster"], "cluster")
    aws = Aws(options, deadline)
    kube = connect_eks(options, deadline, aws, cluster)
    classes = {
        (each.group, item["metadata"]["name"]): item
        for each in served_computes(kube, cluster)
        for item in kube.find(each.class_kind)
    }
    claims: dict[str, list[Json]] = {}
    for item in kube.find(NODE_CLAIM):
        claims.setdefault(dig(item, "metadata", "labels", POOL_LABEL), []).append(describe_claim(Claim.parse(item)))
    pools = []
    for item in kube.find(NODE_POOL):
        reference = class_reference(item)
        pool = describe_pool(item, classes.get((reference["group"], reference["name"])))
        if all(options[key] in (None, pool[key]) for key in ("name", "fleet")):
            pools.append({**pool, "node_claims": claims.get(pool["name"], [])})
    if not options["fleet"] or options["name"]:
        return {"pools": pools, "missing_pools": None}
    marked = Ec2(aws).reservations({f"{TAG_PREFIX}fleet": options["fleet"], f"{TAG_PREFIX}cluster": cluster})
    paid_for = {each.tags.get(f"{TAG_PREFIX}name") for each in marked if each.state == "active" and not each.is_block}
    return {"pools": pools, "missing_pools": sorted(filter(None, paid_for - {pool["name"] for pool in pools}))}
