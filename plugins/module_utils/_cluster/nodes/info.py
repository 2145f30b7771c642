"""Lists a cluster's GPU nodes."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.values import Json
from ..._gpu.results import parse_result
from ..._kube.api import NODE
from ..._kube.nodes.health import LOAD_ANNOTATION, faults_of
from ..._kube.nodes.selection import Selection, selector_text
from ..._kube.nodes.state import Node
from ..._providers.clusters import connect


def list_gpu_nodes(options: Json, deadline: Deadline) -> Json:
    kube = connect(options, deadline)
    labelled = {node.name for node in Selection(selector_text(options["label_selector"])).read(kube)}
    nodes = map(describe_node, kube.find(NODE))
    return {"nodes": [node for node in nodes if node["gpu_capacity"] or node["name"] in labelled]}


def describe_node(item: Json) -> Json:
    """Describe a node as modules return it. MIG slices and shared GPUs count as GPUs."""
    node = Node.parse(item)
    capacity = node.gpus + node.unhealthy_gpus
    facts = {"ready": node.ready, "gpus": node.gpus, "gpu_capacity": capacity, "taints": list(node.taints)}
    health = {"faults": faults_of(node), "last_load_test": parse_result(node.annotations.get(LOAD_ANNOTATION))}
    return {"name": node.name, **facts, **health, "in_repair": node.is_in_repair}
