"""Builds the values for NVIDIA's two charts. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..._core.values import Json
from ..._kube.nodes.pods import CORDON
from ..._kube.nodes.state import GPU_RESOURCE
from ..._kube.nodes.taints import Taint, parse_taint
from ..._providers.clusters import SERVICES
from .catalogue import AMI_LABEL, GPU_LABELS, PLUGIN, PLUGINS_THAT_TAKE_EFA, RUNTIME_CLASSES, SECTIONS
from .spec import StackSpec, selector_terms

# Taints that GPU nodes get from their platform. Our Karpenter pools always have the first.
PLATFORM_TAINTS = (
    Taint(GPU_RESOURCE, effect="NoSchedule"),
    *(parse_taint(taint) for service in SERVICES for taint in service.node_taints),
)
CONTROL_PLANE = Taint("node-role.kubernetes.io/control-plane", effect="NoSchedule")


def operator_values(
    spec: StackSpec,
    versions: Mapping[str, str],
    platform: str,
    config: Json | None,
    off: Collection[str],
    has_nfd: bool,
    lacks_cdi: bool,
) -> Json:
    # The chart's hooks run with the operator's tolerations.
    anywhere = {"tolerations": _tolerations(spec, CONTROL_PLANE, CORDON)}
    values: Json = {
        **{section: {"enabled": part not in off, "version": versions[part]} for part, section in SECTIONS.items()},
        "daemonsets": {"tolerations": _tolerations(spec, *spec.pool_taints)},
        "operator": {
            **anywhere,
            **({"runtimeClass": RUNTIME_CLASSES[platform]} if platform in RUNTIME_CLASSES else {}),
        },
        "nfd": {"enabled": not has_nfd},
        "node-feature-discovery": _discovery_values(spec),
    }
    if lacks_cdi:
        values["cdi"] = {"enabled": False}
    if platform == "bottlerocket":
        values["migManager"] = {"enabled": False}
    if spec.mig_strategy:
        values["mig"] = {"strategy": spec.mig_strategy}
    if config:
        values["devicePlugin"]["config"] = config
    if _takes_efa(versions, platform):
        values["devicePlugin"]["env"] = [{"name": "MOFED_ENABLED", "value": "false"}]
    return merged(values, spec.values)


def plugin_values(spec: StackSpec, versions: Mapping[str, str], platform: str, config: Json | None) -> Json:
    values: Json = {
        "image": {"tag": versions[PLUGIN]},
        "tolerations": _tolerations(spec, *spec.pool_taints),
        "nfd": _discovery_values(spec),
        # The chart's own affinity wants labels that only feature discovery sets, and without them runs no pod.
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _placement(spec)}},
    }
    if spec.mig_strategy:
        values["migStrategy"] = spec.mig_strategy
    if config:
        values["config"] = config
    if _takes_efa(versions, platform):
        values["mofedEnabled"] = False
    return merged(values, spec.values)


def merged(base: Json, extra: Json) -> Json:
    """Merge values as Helm does: mappings key by key, and anything else whole."""
    both = {key for key in extra if isinstance(extra[key], dict) and isinstance(base.get(key), dict)}
    return {**base, **extra, **{key: merged(base[key], extra[key]) for key in both}}


def _discovery_values(spec: StackSpec) -> Json:
    """Build Node Feature Discovery's tolerations. They replace the chart's, so they repeat the control plane's."""
    # A change cordons the GPU nodes, which may be all the nodes. Only a DaemonSet tolerates that by itself.
    past_cordon = {"tolerations": _tolerations(spec, CONTROL_PLANE, CORDON)}
    worker = {"tolerations": _tolerations(spec, CONTROL_PLANE, *spec.pool_taints)}
    return {"worker": worker, "master": past_cordon, "gc": past_cordon}


def _tolerations(spec: StackSpec, *more: Taint) -> list[Json]:
    pairs = dict.fromkeys((taint.key, taint.effect) for taint in (spec.taint, *PLATFORM_TAINTS, *more))
    return [{"key": key, "operator": "Exists", "effect": effect} for key, effect in pairs]


def _placement(spec: StackSpec) -> Json:
    labels = {**GPU_LABELS, AMI_LABEL: "al2023"}
    selectors = [spec.label_selector] if spec.label_selector else [f"{key}={value}" for key, value in labels.items()]
    return {"nodeSelectorTerms": [{"matchExpressions": selector_terms(each)} for each in selectors]}


def _takes_efa(versions: Mapping[str, str], platform: str) -> bool:
    return platform == "al2023" and versions[PLUGIN] in PLUGINS_THAT_TAKE_EFA
