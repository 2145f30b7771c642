"""Generates OSMO's pod template and platform for one node pool."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...._core.marks import KUBERNETES_PREFIX, Mark
from ...._core.values import Json, dig
from ...._kube.nodes.taints import Taint
from ..pool_map import AGENT_POOL_LABEL, SPOT_TAINT, NodePool
from .config import Config

GPU = "nvidia.com/gpu"
REQUESTS = {"cpu": "{{USER_CPU}}", "memory": "{{USER_MEMORY}}", "ephemeral-storage": "{{USER_STORAGE}}"}
VARIABLES = {"USER_CPU": 1, "USER_GPU": 0, "USER_MEMORY": "1Gi", "USER_STORAGE": "1Gi"}
STOCK_TEMPLATES = ("default_ctrl", "default_user")
STOCK_VALIDATIONS = ("default_cpu", "default_memory", "default_storage")
# Every pool's nodes have these labels, so a template that selects on them suits any pool.
NEUTRAL_LABELS = frozenset({"kubernetes.io/arch", "kubernetes.io/os"})
# The parts of a newly installed OSMO that matter here, for the Ansible filter, which cannot ask one.
STOCK = Config(
    pod_templates={"default_ctrl": {}, "default_user": {"spec": {"containers": [{"resources": {"limits": {GPU: 0}}}]}}},
    resource_validations={name: [{"right_operand": "{{K8_*}}"}] for name in STOCK_VALIDATIONS},
)


def takes_work_without_nodes(pool: NodePool) -> bool:
    """Return whether a pool is Spot or autoscales, whatever its min_count, so that counts never change OSMO."""
    scales = pool.should_enable_auto_scaling
    return pool.spot or (pool.min_count is not None if scales is None else scales)


def needs_a_node(config: Config, validation: str) -> bool:
    """Return whether a validation uses K8_* values. Those need a live node, or OSMO refuses the submission."""
    return "K8_" in json.dumps(config.resource_validations.get(validation), default=str)


def names_gpus(template: Json | None) -> bool:
    """Return whether a template names GPUs. Even 0 gets a pod the nvidia runtime class, which a CPU node lacks."""
    return any(GPU in json.dumps(each.get("resources")) for each in dig(template, "spec", "containers", default=()))


def portable(config: Config, names: Iterable[str] | None) -> list[str]:
    """Keep the templates that choose no nodes, such as an identity, which another pool may therefore inherit."""

    def chooses_nodes(spec: Json) -> bool:
        return bool(set(spec.get("nodeSelector") or ()) - NEUTRAL_LABELS or dig(spec, "affinity", "nodeAffinity"))

    return [name for name in names or () if not chooses_nodes(dig(config.pod_templates, name, "spec", default={}))]


def suitable_templates(config: Config, pool: NodePool, names: Iterable[str]) -> list[str]:
    is_cpu_pool = pool.vm_size and not pool.has_gpus
    return [name for name in dict.fromkeys(names) if not (is_cpu_pool and names_gpus(config.pod_templates.get(name)))]


def suitable_validations(config: Config, pool: NodePool, names: Iterable[str]) -> list[str]:
    return [
        name for name in dict.fromkeys(names) if not (takes_work_without_nodes(pool) and needs_a_node(config, name))
    ]


def pod_template(pool: NodePool, mark: Mark | None, existing: Json | None) -> Json:
    """Build a node pool's pod template. What the map leaves unset stays as it is in Azure, so `existing` gives it."""
    has_gpus = pool.has_gpus if pool.vm_size else names_gpus(existing)
    amounts = REQUESTS | ({GPU: "{{USER_GPU}}"} if has_gpus else {})
    template: Json = {
        "spec": {
            "nodeSelector": {AGENT_POOL_LABEL: pool.name},
            "tolerations": [_toleration(taint) for taint in pool.all_taints],
            "containers": [
                {"name": "{{USER_CONTAINER_NAME}}", "resources": {"limits": amounts, "requests": {**amounts}}}
            ],
        }
    }
    template = dict(_layered(template, pool.osmo.get("pod_template") or {}))
    kept = [
        each
        for each in dig(existing, "spec", "tolerations", default=())
        if (pool.priority if each.get("key") == SPOT_TAINT.key else pool.node_taints) is None
    ]
    tolerations = _layered(dig(template, "spec", "tolerations", default=[]), kept)
    template.setdefault("spec", {})["tolerations"] = sorted(
        tolerations, key=lambda each: json.dumps(each, sort_keys=True)
    )
    if mark:
        annotations = replace(mark, name=pool.name).fields(KUBERNETES_PREFIX)
        template["metadata"] = _layered(template.get("metadata"), {"annotations": annotations})
    return template


def _toleration(taint: Taint) -> Json:
    match = {"operator": "Equal", "value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


def _layered(base: Any, top: Any) -> Any:
    """Merge templates as OSMO does: list items merge by name or are appended, and null removes a key."""
    if isinstance(base, Mapping) and isinstance(top, Mapping):
        result = {**base, **{key: _layered(base.get(key), value) for key, value in top.items()}}
        return {key: value for key, value in result.items() if value is not None}
    if not (isinstance(base, list) and isinstance(top, list)):
        return top
    items = list(base)
    for item in top:
        names = [dig(each, "name") for each in items]
        if dig(item, "name") and item["name"] in names:
            index = names.index(item["name"])
            items[index] = _layered(items[index], item)
        elif item not in items:
            items.append(item)
    return items
