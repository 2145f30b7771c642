"""Detects which platform a cluster's GPU nodes run on, and so which parts they already have. Pure."""

from __future__ import annotations

from ..._core.errors import FleetError, some
from ..._core.values import Json, dig
from ..._providers.clusters import SERVICES
from .catalogue import AMI_LABEL, BRINGS, DRIVER, NODE_IMAGES, OPERATOR, RUNTIME_CLASSES, SECTIONS, TOOLKIT
from .spec import StackSpec
from .survey import GpuNode, Survey


def platform_of(node: GpuNode, spec: StackSpec) -> str:
    managed = next(filter(None, (service.platform_of(node.labels) for service in SERVICES)), None)
    if managed and NODE_IMAGES[managed].has_device_plugin:
        return managed
    if "Bottlerocket" in node.os_image:
        return "bottlerocket"
    if "Amazon Linux 2023" in node.os_image or node.labels.get(AMI_LABEL) == "al2023":
        return "al2023"
    if _is_among(node, spec.hosts_with_driver):
        return "host" if _is_among(node, spec.hosts_with_toolkit) else "host_driver"
    return managed or "bare"


def detect_platform(spec: StackSpec, survey: Survey, installed: Json | None) -> str:
    """Detect the one platform to serve. `installed` is the values of the operator's release, if there is one."""
    if spec.platform != "auto":
        return spec.platform
    found = {f"node {node.name}": platform_of(node, spec) for node in survey.nodes if is_served(node, spec)}
    if spec.kind == OPERATOR or not found:
        found |= {f"pool {name}": platform for name, platform in survey.pools.items()}
    examples = {platform: example for example, platform in reversed(found.items())}
    # The plugin's chart cares only whether the nodes have a plugin.
    needs = {BRINGS[each] if spec.kind == OPERATOR else len(BRINGS[each]) == len(SECTIONS) for each in examples}
    if len(needs) > 1:
        raise FleetError(
            f"The GPU nodes need different stacks: {some(f'{who} is {what}' for what, who in examples.items())}. "
            "Set platform to the one to serve, and keep the stack off the other nodes: the operator with their label "
            "nvidia.com/gpu.deploy.operands=false, the device plugin with label_selector."
        )

    off = [part for part in (DRIVER, TOOLKIT) if dig(installed, SECTIONS[part], "enabled") is False]
    if not examples:
        return _without_nodes(survey, installed, off)
    platform = max(examples)
    revived = [part for part in off if part not in BRINGS[platform] and SECTIONS[part] not in spec.values]
    if revived:
        raise FleetError(
            f"The operator was installed without its {revived[0]}, but {examples[platform]} seems to have none of "
            f"its own. Set platform to '{platform}' to install one, or to 'host' to keep the nodes' own."
        )
    return platform


def is_served(node: GpuNode, spec: StackSpec) -> bool:
    if spec.kind == OPERATOR:
        return node.labels.get("nvidia.com/gpu.deploy.operands") != "false"
    return node.selected


def _without_nodes(survey: Survey, installed: Json | None, off: list[str]) -> str:
    """Infer the platform when there is no GPU node, so that a pool that scales to zero does not change the stack."""
    if installed is not None and TOOLKIT not in off:
        return "host_driver" if off else "bare"
    usual = survey.usual_platform or ""
    if usual in RUNTIME_CLASSES and (installed is None or dig(installed, "operator", "runtimeClass")):
        return usual
    if dig(installed, "migManager", "enabled") is False and dig(installed, "devicePlugin", "enabled") is False:
        return "bottlerocket"
    if usual and usual not in RUNTIME_CLASSES:
        return usual
    return "host" if off else "bare"


def _is_among(node: GpuNode, hosts: tuple[str, ...]) -> bool:
    """Return whether the node is one of these hosts. Either side may use the short or the full host name."""
    names = {node.name, node.labels.get("kubernetes.io/hostname", node.name)}
    short = {name.partition(".")[0] for name in names}
    return any(host in names | short or host.partition(".")[0] in names for host in hosts)
