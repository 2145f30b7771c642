"""NodeClaims for the pods that the scheduler could not place."""

from __future__ import annotations

import hashlib
import json

from kubernetes.utils import parse_quantity

from lab.aws.books import Instance
from lab.cluster.api import condition, is_deleting, is_true, name_of
from lab.cluster.pods import GPU, is_workload, requested, tolerates
from lab.karpenter.offerings import Offering, machines, offerings, selects
from lab.karpenter.readiness import usage
from lab.karpenter.world import CAPACITY_TYPE_LABEL, NODE_FINALIZER, POOL_LABEL, TYPE_LABEL, ZONE_LABEL, World
from lab.web import Json

POOL_HASH = "karpenter.sh/nodepool-hash"
CLASS_HASH = "karpenter.k8s.aws/ec2nodeclass-hash"


class Provisioner:
    def __init__(self, world: World) -> None:
        self._world = world
        self._out_of_capacity: set[str] = set()
        self.awaited_claims: set[str] = set()

    def reconcile(self) -> None:
        world = self._world
        if not world.settings.no_capacity:
            self._out_of_capacity.clear()
        nominated: dict[str, list[Json]] = {}
        for pod in filter(_is_waiting, world.pods):
            with_room = (each for name, each in world.claims.items() if self._fits(pod, each, nominated.get(name, [])))
            if claim := next(with_room, None) or self.provision([pod]):
                nominated.setdefault(name_of(claim), []).append(pod)
                world.event(pod, "Nominated", f"Pod should schedule on: nodeclaim/{name_of(claim)}", "Normal")
        self.awaited_claims = set(nominated)
        # With the gate off a static pool is Ready all the same, and nothing says why it stays empty.
        for pool in world.pools.values() if world.auto_mode or world.settings.static_capacity else ():
            if "replicas" in pool["spec"] and is_true(pool, "Ready"):
                self._keep_replicas(pool)

    def _keep_replicas(self, pool: Json) -> None:
        world = self._world
        claims = [claim for claim in world.claims_of(pool) if not is_deleting(claim)]
        if len(claims) > pool["spec"]["replicas"]:
            world.api.delete("NodeClaim", name_of(min(claims, key=lambda claim: len(world.workloads_on(claim)))))
        elif len(claims) < pool["spec"]["replicas"] and isinstance(choice := self._choose(pool, []), Offering):
            self._launch(pool, choice, [])

    def provision(self, pods: list[Json]) -> Json | None:
        """Launch one node for all these pods, or tell the first of them why not."""
        world, reasons = self._world, []
        pools = [each for each in world.pools.values() if is_true(each, "Ready") and not is_deleting(each)]
        for pool in sorted(pools, key=lambda each: -each["spec"].get("weight", 0)):
            if "replicas" in pool["spec"]:
                continue  # a static pool never grows for a pod
            choice = self._choose(pool, pods)
            if isinstance(choice, Offering):
                return self._launch(pool, choice, pods)
            reasons.append(f'incompatible with nodepool "{name_of(pool)}", {choice}')
        if reasons:
            world.event(pods[0], "FailedScheduling", f"Failed to schedule pod, {'; '.join(reasons)}")
        return None

    def _fits(self, pod: Json, claim: Json, nominated: list[Json]) -> bool:
        node = self._world.node_of(claim) or claim
        resources = machines()[claim["metadata"]["labels"][TYPE_LABEL]].resources
        neighbours = [*nominated, *self._world.workloads_on(claim)]
        needs = _needs([pod, *neighbours])
        taints = [each for each in node["spec"].get("taints", []) if each["key"] != "node.kubernetes.io/not-ready"]
        return (
            not is_deleting(claim)
            and not node["spec"].get("unschedulable")
            and tolerates(pod, taints)
            and not any(_shuns(pod, other) for other in neighbours)
            and selects(pod, node["metadata"]["labels"])
            and all(resources[name] >= amount for name, amount in needs.items())
        )

    def _choose(self, pool: Json, pods: list[Json]) -> Offering | str:
        if not all(tolerates(pod, pool["spec"]["template"]["spec"].get("taints", [])) for pod in pods):
            return "did not tolerate its taints"
        if name_of(pool) in self._out_of_capacity:
            return "no instance type has the required offering"
        used, limits = usage(self._world.claims_of(pool)), pool["spec"].get("limits", {})
        reason = "no instance type met all requirements"
        for offering in offerings(self._world, pool, _needs(pods)):
            if all(selects(pod, offering.labels) for pod in pods):
                added = {**offering.machine.resources, "nodes": 1}
                if all(used[name] + added.get(name, 0) <= parse_quantity(limit) for name, limit in limits.items()):
                    return offering
                reason = "all available instance types exceed limits for nodepool"
        return reason

    def _launch(self, pool: Json, offering: Offering, pods: list[Json]) -> Json | None:
        world, labels, node_class = self._world, offering.labels, self._world.class_of(pool)
        claim = world.api.create(_claim(pool, node_class, offering, pods))
        if world.settings.no_capacity:
            message = f"NodeClaim {name_of(claim)} event: creating instance, insufficient capacity"
            world.event(claim, "InsufficientCapacityError", f"{message}, InsufficientInstanceCapacity")
            world.set_finalizer(claim, NODE_FINALIZER, False)
            world.api.delete("NodeClaim", name_of(claim))
            self._out_of_capacity.add(name_of(pool))
            return None
        tags = {
            **node_class["spec"].get("tags", {}),
            POOL_LABEL: name_of(pool),
            "karpenter.sh/nodeclaim": name_of(claim),
            "karpenter.k8s.aws/ec2nodeclass": name_of(node_class),
            f"kubernetes.io/cluster/{world.cluster}": "owned",
            "eks:eks-cluster-name": world.cluster,
        }
        if world.auto_mode:
            tags = {"eks:eks-cluster-name": world.cluster, "eks:kubernetes-node-pool-name": name_of(pool)}
        spot = labels[CAPACITY_TYPE_LABEL] == "spot"
        instance = world.aws.ec2.launch(
            Instance(labels[TYPE_LABEL], labels[ZONE_LABEL], tags, offering.reservation, spot, world.auto_mode)
        )
        capacity = {name: str(amount) for name, amount in offering.machine.resources.items() if amount}
        booting = ("Unknown", "NodeNotFound", "Node not registered with cluster")
        world.set_status(
            claim,
            {"Launched": True, "Registered": booting, "Initialized": booting, "Ready": booting},
            providerID=f"aws:///{instance.zone}/{instance.id}",
            imageID=node_class["status"]["amis"][0]["id"],
            capacity=capacity,
            allocatable=capacity,
        )
        world.claims[name_of(claim)] = claim
        return claim


def pool_hash(pool: Json) -> str:
    template = pool["spec"]["template"]
    spec = {key: value for key, value in template["spec"].items() if key != "requirements"}
    return _digest({"metadata": {key: value for key, value in template.get("metadata", {}).items() if value}, **spec})


def class_hash(node_class: Json) -> str:
    # Selector terms count by what they resolve to.
    return _digest({key: value for key, value in node_class["spec"].items() if not key.endswith("SelectorTerms")})


def _digest(fields: Json) -> str:
    unordered = {
        key: sorted(json.dumps(each, sort_keys=True) for each in value) if isinstance(value, list) else value
        for key, value in fields.items()
    }
    return hashlib.sha256(json.dumps(unordered, sort_keys=True).encode()).hexdigest()[:20]


def _is_waiting(pod: Json) -> bool:
    unplaced = condition(pod, "PodScheduled").get("reason") == "Unschedulable" and not pod["spec"].get("nodeName")
    return unplaced and is_workload(pod) and not is_deleting(pod)


def _shuns(pod: Json, other: Json) -> bool:
    rules = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
    terms = rules.get("requiredDuringSchedulingIgnoredDuringExecution", [])
    labels = other["metadata"].get("labels", {})
    return any(term["labelSelector"].get("matchLabels", {}).items() <= labels.items() for term in terms)


def _needs(pods: list[Json]) -> dict[str, float]:
    return {name: float(sum(requested(pod, name) for pod in pods)) for name in ("cpu", "memory", GPU)}


def _claim(pool: Json, node_class: Json, offering: Offering, pods: list[Json]) -> Json:
    template = pool["spec"]["template"]
    owner = {
        "apiVersion": pool["apiVersion"],
        "kind": "NodePool",
        "name": name_of(pool),
        "uid": pool["metadata"]["uid"],
    }
    hashes = {POOL_HASH: pool_hash(pool), CLASS_HASH: class_hash(node_class)}
    requests = {name: f"{amount:f}" for name, amount in _needs(pods).items() if amount}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "generateName": f"{name_of(pool)}-",
            "labels": offering.labels,
            "annotations": {**template.get("metadata", {}).get("annotations", {}), **hashes},
            "finalizers": [NODE_FINALIZER],
            "ownerReferences": [{**owner, "blockOwnerDeletion": True}],
        },
        "spec": {**template["spec"], "resources": {"requests": requests}},
    }
