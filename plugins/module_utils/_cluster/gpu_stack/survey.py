"""Reads what a cluster already has: GPU nodes, pools that will make some, and anyone's GPU software."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._core.values import Json, dig
from ..._kube.api import NAMESPACE, NODE, Kind, Kube
from ..._kube.nodes.karpenter import class_reference
from ..._kube.nodes.pods import Pod, controller_of, read_pods
from ..._kube.nodes.state import FOR_GPU_STACK, GPU_RESOURCE, Node
from ..._providers.clusters import SERVICES
from ..helm.client import Address
from ..helm.manager import release_of
from ..helm.plan import is_rolled_out
from .catalogue import AMI_LABEL, GPU_LABELS, NODE_IMAGES
from .spec import StackSpec

CHARTS_DRIVER = ("NVIDIADriver", "default")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets", namespaced=True)


@dataclass(frozen=True)
class GpuNode:
    name: str
    labels: Mapping[str, str]
    os_image: str = ""
    gpus: int = 0
    ready: bool = True
    # The operator acts on every GPU node, but only the selected ones are awaited and partitioned.
    selected: bool = True
    # As the kubelet reports it, such as containerd://1.7.24.
    runtime: str = ""


@dataclass(frozen=True)
class Daemon:
    namespace: str
    name: str
    images: tuple[str, ...]
    release: Address
    operand: bool
    rolled_out: bool


@dataclass(frozen=True)
class Survey:
    nodes: tuple[GpuNode, ...] = ()
    # The platform of each Karpenter pool of GPUs, by the pool's name.
    pools: Mapping[str, str] = field(default_factory=dict)
    # The platform that the cluster's provider gives new nodes by default, if it is known.
    usual_platform: str | None = None
    policy: Json | None = None
    daemons: tuple[Daemon, ...] = ()
    # The labels of the release's namespace, or None if it does not exist.
    namespace: Mapping[str, str] | None = None
    # The GPU nodes that a change of the stack must cordon, and any other node that such a change has cordoned.
    exposed_nodes: tuple[Node, ...] = ()


def take_survey(kube: Kube, spec: StackSpec, options: Json) -> Survey:
    items = [item for item in kube.find(NODE) if "deletionTimestamp" not in item["metadata"]]
    chosen = None
    if spec.label_selector:
        chosen = {item["metadata"]["name"] for item in kube.find(NODE, labels=spec.label_selector)}
    nodes, exposed_nodes = [], []
    for item in items:
        node = Node.parse(item)
        if node.name in (chosen or ()) or _has_gpu(node, item, spec):
            image = dig(item, "status", "nodeInfo", "osImage", default="")
            runtime = dig(item, "status", "nodeInfo", "containerRuntimeVersion", default="")
            selected = chosen is None or node.name in chosen
            nodes.append(GpuNode(node.name, node.labels, image, node.gpus, node.ready, selected, runtime))
            exposed_nodes.append(node)
        elif node.fence == FOR_GPU_STACK:
            exposed_nodes.append(node)
    namespace = kube.get(NAMESPACE, spec.address.namespace)
    labels = [dig(item, "metadata", "labels", default={}) for item in items]
    return Survey(
        nodes=tuple(nodes),
        pools=_pools(kube, spec),
        usual_platform=next(filter(None, (service.usual_platform(options, labels) for service in SERVICES)), None),
        policy=next(iter(_all(kube, "nvidia.com/v1", "ClusterPolicy")), None),
        daemons=tuple(map(_daemon, kube.find(DAEMON_SET))),
        namespace=dig(namespace, "metadata", "labels", default={}) if namespace else None,
        exposed_nodes=tuple(exposed_nodes),
    )


def gpu_jobs(kube: Kube, spec: StackSpec, survey: Survey) -> tuple[Pod, ...]:
    """Find the work on GPU nodes, and GPU work on any other: a node's GPUs can drop out of its status."""
    gpu_nodes = {node.name for node in survey.nodes}
    pods = read_pods(kube, [item["metadata"]["name"] for item in kube.find(NODE)])
    exposed = (pod for pod in pods if pod.accelerator or pod.node in gpu_nodes)
    return tuple(pod for pod in exposed if pod.work and not _is_validator(pod, spec))


def has_gpu_label(labels: Mapping[str, str]) -> bool:
    return any(labels.get(key) == value for key, value in GPU_LABELS.items())


def _is_validator(pod: Pod, spec: StackSpec) -> bool:
    return pod.namespace == spec.address.namespace and pod.labels.get("app", "").endswith("-validator")


def _has_gpu(node: Node, item: Json, spec: StackSpec) -> bool:
    for service in SERVICES:
        if (answer := service.has_nvidia_gpus(node.labels)) is not None:
            return answer
    offered = dig(item, "status", "capacity", default={})
    return (
        has_gpu_label(node.labels)
        or any(name.startswith("nvidia.com/") and amount != "0" for name, amount in offered.items())
        or any(_marks_gpus(taint, spec) for taint in node.taints)
    )


def _marks_gpus(taint: Json, spec: StackSpec) -> bool:
    # A key such as `dedicated` means GPUs only with the declared value.
    return taint["key"] == GPU_RESOURCE or (taint["key"], taint.get("value", "")) == (spec.taint.key, spec.taint.value)


def _pools(kube: Kube, spec: StackSpec) -> dict[str, str]:
    pools = {}
    for pool in _all(kube, "karpenter.sh/v1", "NodePool"):
        template, name = dig(pool, "spec", "template"), pool["metadata"]["name"]
        tainted = any(_marks_gpus(taint, spec) for taint in dig(template, "spec", "taints", default=()))
        if not (tainted or dig(pool, "spec", "limits", GPU_RESOURCE)):
            continue
        by_class = (service.platform_of_class(kube, class_reference(pool)) for service in SERVICES)
        by_label = dig(template, "metadata", "labels", AMI_LABEL, default="").lower()
        if platform := next((each for each in (*by_class, by_label) if each in NODE_IMAGES), None):
            pools[name] = platform
    return pools


def _all(kube: Kube, api_version: str, name: str) -> list[Json]:
    kind = kube.kinds(api_version).get(name)
    return list(kube.find(kind)) if kind else []


def _daemon(item: Json) -> Daemon:
    containers = dig(item, "spec", "template", "spec", "containers", default=())
    owner = controller_of(item)
    return Daemon(
        namespace=item["metadata"]["namespace"],
        name=item["metadata"]["name"],
        images=tuple(each.get("image", "") for each in containers),
        release=release_of(item),
        # The chart's NVIDIADriver is named default. Any other is the user's, and has a version of its own.
        operand=owner is not None and (owner.kind == "ClusterPolicy" or (owner.kind, owner.name) == CHARTS_DRIVER),
        rolled_out=is_rolled_out({**item, "kind": "DaemonSet"}),
    )
