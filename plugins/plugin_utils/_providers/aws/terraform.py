"""Finds the Karpenter pools in a Terraform state, with their classes and reservations.

Only names and ids are taken. The specs stay in the cluster, so user data is never copied and no node is replaced.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

import yaml

from ....module_utils._core.errors import FleetError, some
from ....module_utils._core.values import Json, dig, parse_time
from ....module_utils._kube.nodes.karpenter import (
    CAPACITY_TYPE_LABEL,
    INSTANCE_TYPE_LABEL,
    NODE_POOL,
    ZONE_LABEL,
    class_reference,
)
from ....module_utils._kube.nodes.state import GPU_RESOURCE
from ....module_utils._providers.aws.compute import AUTO_MODE, BUILT_IN_POOLS, COMPUTES, MANAGED_CLASS, compute_of
from ....module_utils._providers.aws.karpenter.drift import RESERVATION_TERMS, admits
from ....module_utils._providers.aws.karpenter.manifests import requirements_of
from ....module_utils._providers.aws.karpenter.spec import GENERAL, POOL_NAME, RESERVED, SPOT
from ..._terraform.findings import Cluster, Finding, LeftOut, Pool, State, attempt, unsupported, without_empty
from ..._terraform.state import Resource
from .guide import GUIDE_POOLS

CLASS_KINDS = {each.class_kind.kind: each.group for each in COMPUTES}
GPU_FAMILY = re.compile(r"(gr?|p)(\d.*)?")
UNSUPPORTED = {
    "aws_eks_node_group": "it is a managed node group, and only Karpenter's pools are supported",
    "aws_ec2_capacity_block_reservation": "a Capacity Block cannot be changed, and its pool goes on using it",
}
NO_CLUSTER = "the state does not say which cluster it is in. Pass -e import_terraform_cluster=NAME"
SEVERAL_CLUSTERS = (
    "the manifests use several provider configurations, and so may be in several clusters. Import one cluster's state"
)
# What else can launch into a reservation.
OTHER_USERS, TARGETING = ("aws_launch_template", "aws_instance"), "capacity_reservation_specification"
NO_POOL = "no imported pool can hold it: each holds one reservation, which its imported class selects"


@dataclass(frozen=True, eq=False)
class Manifest:
    resource: Resource
    body: Json

    @property
    def name(self) -> str:
        return str(dig(self.body, "metadata", "name", default=""))

    def uses(self, node_class: Manifest) -> bool:
        reference = class_reference(self.body)
        return (reference.get("kind"), reference.get("name")) == (node_class.body["kind"], node_class.name)


def find_pools(state: State) -> Iterator[Finding]:
    manifests = list(_manifests(state))
    cluster = _cluster(state) if manifests else Cluster("eks", "", {})
    sources = {(each.resource.type, each.resource.provider) for each in manifests}
    if len(sources) > len({kind for kind, _provider in sources}):
        barred = {each.resource for each in manifests}
        yield from (LeftOut(each, SEVERAL_CLUSTERS) for each in state.resources if each in barred)
        manifests = []
    all_pools = [each for each in manifests if each.body["kind"] == NODE_POOL.kind]
    all_classes = [each for each in manifests if each not in all_pools]
    pools, classes, held = list[Manifest](), list[Manifest](), dict[Manifest, Resource]()

    for pool in all_pools:
        refusal = attempt(pool.resource, _check_pool, pool, cluster)
        yield from [refusal] if refusal else ()
        pools += [] if refusal else [pool]
    for node_class in all_classes:
        reason = node_class.resource.obstacle or _why_class_stays(node_class, all_classes, all_pools, pools)
        yield from [LeftOut(node_class.resource, reason)] if reason else ()
        classes += [] if reason else [node_class]
    for reservation in state.managed("aws_ec2_capacity_reservation"):
        free = [pool for pool in pools if pool not in held]
        holder = attempt(reservation, _holder, cluster, free, all_classes, classes)
        if not isinstance(holder, LeftOut) and (user := _other_user(state, reservation)):
            holder = LeftOut(reservation, f"an {user.type} that stays with Terraform uses it")
        if isinstance(holder, LeftOut):
            yield holder
        else:
            held[holder] = reservation
    for pool in pools:
        yield _pool(pool, cluster, _class_to_adopt(pool, classes, pools, held), held.get(pool))
    yield from unsupported(state, UNSUPPORTED)


def _manifests(state: State) -> Iterator[Manifest]:
    for resource in state.managed("kubectl_manifest", "kubernetes_manifest"):
        body = resource.unmasked.get("manifest")
        # A state file wraps it with its type, and `show -json` does not.
        body = dig(body, "value", default=body)
        with contextlib.suppress(yaml.YAMLError, ValueError):
            body = body or yaml.safe_load(str(resource.unmasked.get("yaml_body")))
        group = str(dig(body, "apiVersion")).partition("/")[0]
        is_ours = (str(dig(body, "kind")), group) in ((NODE_POOL.kind, "karpenter.sh"), *CLASS_KINDS.items())
        if is_ours and isinstance(dig(body, "spec", "template", "spec", "nodeClassRef", default={}), dict):
            yield Manifest(resource, body)


def _cluster(state: State) -> Cluster:
    """Take the user's word for the cluster, or else the only one that the state has. Its name is empty if neither."""
    arns = (str(each.values.get("arn")) for each in state.resources if each.type == "aws_eks_cluster")
    found = {arn.groups() for each in arns if (arn := re.fullmatch(r"arn:[\w-]+:eks:([\w-]+):\d+:cluster/(.+)", each))}
    fitting = [(region, name) for region, name in found if state.cluster in ("", name) and state.region in ("", region)]
    if found and not fitting:
        known = some(f"{name} in {region}" for region, name in sorted(found))
        raise FleetError(
            f"import_terraform_cluster and import_terraform_region fit none of the state's clusters: {known}. "
            "Give one of those."
        )
    region, name = fitting[0] if len(fitting) == 1 else (state.region, state.cluster)
    if not region and len(regions := set(map(_region, state.managed("aws_ec2_capacity_reservation")))) == 1:
        [region] = regions
    return Cluster("eks", name, without_empty({"eks_region": region}))


def _other_user(state: State, reservation: Resource) -> Resource | None:
    quoted = json.dumps(reservation.text("id"))
    others = state.managed(*OTHER_USERS)
    return next((each for each in others if quoted in json.dumps(each.unmasked.get(TARGETING))), None)


def _region(reservation: Resource) -> str:
    found = re.match(r"arn:[\w-]+:ec2:([\w-]+):", str(reservation.values.get("arn")))
    return found[1] if found else ""


def _check_pool(_resource: Resource, pool: Manifest, cluster: Cluster) -> None:
    if pool.body["apiVersion"] != NODE_POOL.api_version:
        raise FleetError(f"its apiVersion is not {NODE_POOL.api_version}. Upgrade Karpenter and the manifest first")
    if not (compute := compute_of(pool.body)):
        raise FleetError("its class is not one of EKS")
    if not POOL_NAME.fullmatch(pool.name) or (compute == AUTO_MODE and pool.name in BUILT_IN_POOLS):
        raise FleetError("its name is not one that a pool of ours can have")
    if not cluster.name:
        raise FleetError(NO_CLUSTER)
    # A manifest of an unknown form must fail here, where that only leaves it out.
    _has_gpus(pool.body)


def _why_class_stays(
    node_class: Manifest, all_classes: Sequence[Manifest], all_pools: Sequence[Manifest], pools: Sequence[Manifest]
) -> str:
    kind, users = node_class.body["kind"], [each for each in all_pools if each.uses(node_class)]
    if (kind, node_class.name) == (AUTO_MODE.class_kind.kind, MANAGED_CLASS):
        return "it is Auto Mode's own class"
    if sum((each.body["kind"], each.name) == (kind, node_class.name) for each in all_classes) > 1:
        return "the state has another class of that name"
    if not users:
        return "no pool in the state uses it"
    return "" if set(users) <= set(pools) else "a pool that stays with Terraform uses it"


def _holder(
    reservation: Resource,
    cluster: Cluster,
    pools: Sequence[Manifest],
    all_classes: Sequence[Manifest],
    classes: Sequence[Manifest],
) -> Manifest:
    """Choose the pool that is to hold a reservation, and so to cancel it when it goes."""
    reservation.parts("id", r"cr-[0-9a-f]+")
    end, instance_type = reservation.values.get("end_date"), reservation.text("instance_type")
    if end and parse_time(end, "its end_date") <= datetime.now(timezone.utc):
        raise FleetError("it has ended")
    if not GPU_FAMILY.fullmatch(instance_type):
        raise FleetError("its instance type has no NVIDIA GPU")
    if _region(reservation) not in ("", cluster.variables.get("eks_region", _region(reservation))):
        raise FleetError("it is in another Region than the cluster")
    selecting = [each for each in all_classes if any(_selects(term, reservation) for term in _terms(each))]
    if not selecting:
        raise FleetError("no class in the state selects it. The module ec2_capacity_reservation adopts it by its id")
    if not set(selecting) <= set(classes):
        raise FleetError("a class that stays with Terraform selects it")
    labels = {CAPACITY_TYPE_LABEL: "reserved", INSTANCE_TYPE_LABEL: instance_type}
    labels |= without_empty({ZONE_LABEL: reservation.values.get("availability_zone")})
    for compute in COMPUTES:
        labels[compute.label("instance-category")] = re.split(r"\d", instance_type)[0]
        labels[compute.label("instance-family")] = instance_type.partition(".")[0]
    # The last, because a teardown takes the pools in order and cancels only what is empty.
    for pool in reversed(pools):
        rules = (rule for rule in requirements_of(pool.body) if rule["key"] in labels)
        if any(map(pool.uses, selecting)) and all(admits(rule, labels) for rule in rules):
            return pool
    raise FleetError(NO_POOL)


def _class_to_adopt(
    pool: Manifest, classes: Sequence[Manifest], pools: Sequence[Manifest], holders: Collection[Manifest]
) -> Manifest | None:
    """Give a shared class to the pools that hold a reservation, or else to the first, so a plan adopts it once."""
    if not (node_class := next(filter(pool.uses, classes), None)):
        return None
    users = [each for each in pools if each.uses(node_class)]
    return node_class if pool in ([each for each in users if each in holders] or users[:1]) else None


def _terms(node_class: Manifest) -> list[Json]:
    return list(dig(node_class.body, "spec", RESERVATION_TERMS, default=()))


def _selects(term: Json, reservation: Resource) -> bool:
    values = reservation.unmasked
    tags = (values.get("tags") or {}) | (values.get("tags_all") or {})
    fields = {"id": "id", "ownerID": "owner_id", "instanceMatchCriteria": "instance_match_criteria"}
    wanted = without_empty({key: term.get(key) for key in (*fields, "tags")})
    has_tags = all(key in tags and value in ("*", tags[key]) for key, value in wanted.get("tags", {}).items())
    has_fields = all(str(wanted[key]) == values.get(theirs) for key, theirs in fields.items() if key in wanted)
    return bool(wanted) and has_tags and has_fields


def _has_gpus(pool: Json) -> bool:
    """Say whether anything in a pool asks for NVIDIA GPUs. Only such a pool gets GPU tests."""
    rules = [rule for rule in requirements_of(pool) if rule["operator"] not in ("NotIn", "DoesNotExist", "Lt", "Lte")]
    kinds = ("/instance-category", "/instance-family", "/instance-type")
    return (
        any(taint["key"] == GPU_RESOURCE for taint in dig(pool, "spec", "template", "spec", "taints", default=()))
        or str(dig(pool, "spec", "limits", GPU_RESOURCE, default=0)) != "0"
        or any("/instance-gpu-" in rule["key"] and rule.get("values") != ["amd"] for rule in rules)
        or any(GPU_FAMILY.fullmatch(v) for rule in rules if rule["key"].endswith(kinds) for v in rule.get("values", ()))
    )


def _pool(pool: Manifest, cluster: Cluster, node_class: Manifest | None, reservation: Resource | None) -> Pool:
    strategy = RESERVED if reservation else SPOT if _has_gpus(pool.body) else GENERAL
    entry = {
        "keep_spec": True,
        "node_class": node_class and node_class.name,
        "reservation": reservation and {"id": reservation.text("id")},
        # With no strategy, a key of the EKS guide would stand for a pool of another name.
        "strategy": strategy if strategy == GENERAL or pool.name in GUIDE_POOLS else None,
        "allow_adopt": True,
    }
    resources = (pool.resource, node_class and node_class.resource, reservation)
    return Pool(
        cluster, pool.name, without_empty(entry), tuple(each for each in resources if isinstance(each, Resource))
    )
