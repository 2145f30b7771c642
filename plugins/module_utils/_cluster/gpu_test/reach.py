"""Decides what a test can do on one node: which GPUs a pod may take, and which it can only look at. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._core.errors import some
from ..._core.values import counted
from ..._gpu.findings import FAILED, REBOOT
from ..._kube.nodes.pods import Pod
from ..._kube.nodes.sharing import MIG_LABEL, NO_MIG, PLUGIN_CONFIG_LABEL, time_slicing_in
from ..._kube.nodes.state import GPU_RESOURCE, Node
from ..._providers.clusters import SERVICES
from .plan import BUSY, CORDONED, Outcome
from .spec import GpuTestSpec

# No machine has more cards, so a higher count is one of shares.
MOST_CARDS = 16
# A device plugin that has been Ready for this long has told the kubelet of its GPUs.
REGISTERING_SECONDS = 300
ONE_SHARE = "a pod there gets only one share of a GPU, and so cannot keep jobs away"


@dataclass(frozen=True)
class Reach:
    # How many GPUs the test pod asks for.
    asks: int = 0
    # That leaves some GPUs unseen, so a second pod looks at them all without taking any.
    looks: bool = False
    # What the node's state decides already, in which case no pod asks for a GPU.
    outcome: Outcome | None = None
    # The pods that may use a GPU, whether or not they have asked for one. The load test does not run beside any.
    users: tuple[str, ...] = ()


def reach_on(spec: GpuTestSpec, node: Node, pods: Sequence[Pod]) -> Reach:
    if problem := _problem(spec, node, pods):
        return Reach(outcome=problem)
    holders = [pod for pod in pods if pod.node == node.name and pod.gpus]
    is_divided = _is_divided(node)
    # Where the device plugin mounts the driver, a pod that takes no GPU has no nvidia-smi.
    can_look = not any(service.driver_directory(node.labels) for service in SERVICES)
    # A scheduler that shares GPUs also counts their memory and cores as resources, beside the shares.
    free = node.gpus - sum(1 if node.gpus > MOST_CARDS and pod.gpus > node.gpus else pod.gpus for pod in holders)
    if free < spec.most_gpus:
        return Reach(looks=can_look, outcome=Outcome(BUSY, f"its GPUs are held by {some(map(str, holders), limit=3)}"))
    users = tuple(str(pod) for pod in pods if pod.node == node.name and pod.accelerator and (pod.work or pod.gpus))
    return Reach(spec.gpu_count if is_divided else free, looks=can_look and (is_divided or bool(holders)), users=users)


def gives_one_share(node: Node) -> bool:
    return any(service.gives_one_share(node.labels) for service in SERVICES)


def cards_of(labels: Mapping[str, str]) -> int | None:
    """Return how many GPUs a node's instance type has, if its labels say."""
    counts = (value for key, value in labels.items() if key.endswith("/instance-gpu-count"))
    return next((int(each) for each in counts if each.isdigit() and int(each)), None)


def _problem(spec: GpuTestSpec, node: Node, pods: Sequence[Pod]) -> Outcome | None:
    if not node.ready:
        return Outcome(FAILED, f"{node.name} is not Ready. Check its kubelet.")
    if node.cordoned and not node.is_in_repair:
        return Outcome(CORDONED, "it takes no new pods")
    cards, lack = cards_of(node.labels) or 0, ""
    if node.unhealthy_gpus:
        lack = f"The device plugin calls {counted(node.unhealthy_gpus, 'GPU')} of {node.name} unhealthy"
    elif 0 < node.gpus < cards:
        lack = f"{node.name} offers {counted(node.gpus, 'GPU')}, and its instance type has {cards}"
    if lack and not spec.rules.ignores("count"):
        detail = f"{lack}. Look for Xid errors in its 'dmesg'. Then reboot it, or have it replaced."
        finding = {"check": "count", "severity": "fail", "action": REBOOT, "message": detail, "evidence": [lack]}
        # A device plugin that is down leaves no GPU allocatable, and that is no fault of the hardware.
        plugins = (pod for pod in pods if pod.node == node.name and pod.stays and "device-plugin" in pod.name)
        is_hardware = bool(node.gpus) or any(pod.ready_for > REGISTERING_SECONDS for pod in plugins)
        return Outcome(FAILED, detail, findings=(finding | {"node": node.name},) * is_hardware)
    if node.gpus < spec.most_gpus:
        lack = f"{node.name} offers {node.gpus} GPUs, and the test needs {spec.most_gpus}"
        return Outcome(FAILED, f"{lack}. Check its driver and device plugin, or ask for fewer.")
    return None


def _is_divided(node: Node) -> bool:
    """Say whether what the node offers are shares or slices. Several of those may be one card."""
    labels, counted_cards = node.labels, node.labels.get("nvidia.com/gpu.count", "")
    cards = cards_of(labels) or (int(counted_cards) if counted_cards.isdigit() else MOST_CARDS)
    return (
        node.gpus > cards
        or gives_one_share(node)
        or node.gpu_resources != (GPU_RESOURCE,)
        or labels.get("nvidia.com/gpu.sharing-strategy", "none") != "none"
        or (time_slicing_in(labels.get(PLUGIN_CONFIG_LABEL)) or 1) > 1
        or labels.get(MIG_LABEL, NO_MIG) != NO_MIG
        or "-MIG-" in labels.get("nvidia.com/gpu.product", "")
    )
