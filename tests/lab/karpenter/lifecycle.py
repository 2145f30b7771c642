"""A NodeClaim from its launch to its end: the node joins, gets its GPUs, is drained and terminated."""

from __future__ import annotations

from lab.aws.books import Instance, now
from lab.cluster.api import ApiError, age, is_deleting, is_true, name_of
from lab.cluster.pods import GPU, tolerates
from lab.karpenter.offerings import machines
from lab.karpenter.world import (
    CAPACITY_TYPE_LABEL,
    NODE_FINALIZER,
    World,
    is_protected,
    seconds,
)
from lab.web import Json

DISRUPTED_TAINT = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


def reconcile(world: World) -> None:
    for claim in world.claims.values():
        instance = world.aws.ec2.instances.get(claim.get("status", {}).get("providerID", "").rpartition("/")[2])
        node = world.node_of(claim)
        if is_deleting(claim):
            _terminate(world, claim, node, instance)
        elif instance is None or instance.state != "running" or (node and is_deleting(node)):
            world.api.delete("NodeClaim", name_of(claim))
        elif node is None:
            _register(world, claim, instance)
        elif not is_true(claim, "Initialized"):
            _initialize(world, claim, node, instance)
        elif world.label("capacity-reservation-id") in claim["metadata"]["labels"] and instance.reservation_id is None:
            labels = {
                CAPACITY_TYPE_LABEL: "on-demand",
                world.label("capacity-reservation-id"): None,
                world.label("capacity-reservation-type"): None,
            }
            for item in (node, claim):
                world.update(item, {"metadata": {"labels": labels}})


def _register(world: World, claim: Json, instance: Instance) -> None:
    if is_true(claim, "Registered"):
        return  # the Node was deleted without its finalizer, which leaves the instance running
    if (now() - instance.created).total_seconds() < world.settings.boot_seconds:
        return
    machine = machines()[instance.instance_type]
    name = f"{instance.id}.{world.aws.region}.compute.internal"
    node = world.kubelet.node(name, 0, machine.model, machine.cpus, machine.memory_mib)
    node["metadata"]["labels"].update({**claim["metadata"]["labels"], "karpenter.sh/registered": "true"})
    node["metadata"]["annotations"].update(claim["metadata"]["annotations"])
    node["metadata"]["finalizers"] = [NODE_FINALIZER]
    node["spec"] = {"providerID": claim["status"]["providerID"], "taints": claim["spec"].get("taints", [])}
    world.api.create(node)
    world.set_status(claim, {"Registered": True}, nodeName=name)


def _initialize(world: World, claim: Json, node: Json, instance: Instance) -> None:
    settings, gpus = world.settings, machines()[instance.instance_type].gpus
    has_plugin = world.auto_mode or (
        settings.device_plugin and settings.device_plugin_selector.items() <= node["metadata"]["labels"].items()
    )
    if gpus and has_plugin:
        world.api.patch(node, {"status": {"capacity": {GPU: str(gpus)}, "allocatable": {GPU: str(gpus)}}}, "status")
    elif GPU in claim["spec"].get("resources", {}).get("requests", {}):
        missing = ("Unknown", "ResourceNotRegistered", f'Resource "{GPU}" was requested but not registered')
        world.set_status(claim, {"Initialized": missing, "Ready": ("Unknown", "UnhealthyDependents", "Initialized")})
        return
    world.api.patch(node, {"metadata": {"labels": {"karpenter.sh/initialized": "true"}}})
    world.set_status(claim, {"Initialized": True, "Ready": True})


def _terminate(world: World, claim: Json, node: Json | None, instance: Instance | None) -> None:
    if instance and instance.state == "running":
        if node and not _drain(world, claim, node):
            return
        world.aws.ec2.terminate(instance.id, world.settings.shutdown_seconds)
        world.set_status(claim, {"Drained": True, "InstanceTerminating": True})
    if instance and instance.state != "terminated":
        return
    if node:
        world.set_finalizer(node, NODE_FINALIZER, False)
        world.api.delete("Node", name_of(node))
    world.set_finalizer(claim, NODE_FINALIZER, False)


def _drain(world: World, claim: Json, node: Json) -> bool:
    """Evict what may be evicted, and say whether the node is empty."""
    taints = node["spec"].get("taints", [])
    if DISRUPTED_TAINT not in taints:
        world.update(node, {"spec": {"taints": [*taints, DISRUPTED_TAINT]}})
        return False
    pods = [pod for pod in world.workloads_on(claim) if _holds_up_a_drain(pod)]
    overdue = age(claim["metadata"]["deletionTimestamp"]) > seconds(
        claim["spec"].get("terminationGracePeriod", "Never")
    )
    for pod in pods:
        if overdue:
            world.api.delete("Pod", name_of(pod), pod["metadata"]["namespace"], gracePeriodSeconds=0)
        elif not is_deleting(pod) and not is_protected(pod):
            _evict(world, pod)
    if pods:
        world.event(node, "FailedDraining", f"Failed to drain node, {len(pods)} pods are waiting to be evicted")
    return not pods


def _holds_up_a_drain(pod: Json) -> bool:
    """As IsWaitingEviction in Karpenter's pkg/utils/pod: not a pod that tolerates its taint, or is a minute overdue."""
    stuck = is_deleting(pod) and age(pod["metadata"]["deletionTimestamp"]) > 60
    return not (stuck or tolerates(pod, [DISRUPTED_TAINT]))


def _evict(world: World, pod: Json) -> None:
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    try:
        world.api.request("POST", f"{world.api.path_of(pod)}/eviction", eviction)
    except ApiError as error:
        if error.status != 429:  # a disruption budget forbids it for now
            raise
