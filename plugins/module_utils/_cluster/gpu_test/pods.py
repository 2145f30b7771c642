"""Builds the pods that carry out a GPU test. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from ..._core.marks import KUBERNETES_PREFIX
from ..._core.values import Json, merged
from ..._gpu import dcgm
from ..._gpu.findings import LOAD
from ..._kube.nodes.devices import is_gpu_resource
from ..._kube.nodes.pods import CORDON, TEST_LABEL
from ..._kube.nodes.state import GPU_RESOURCE, Node
from .spec import GpuTestSpec

EXPIRY_ANNOTATION = f"{KUBERNETES_PREFIX}expires"
# Karpenter ignores a pod whose node affinity names hosts, so the nodes to avoid get this label for a while.
OLD_NODE_LABEL = f"{KUBERNETES_PREFIX}before-test"
HOSTNAME_LABEL = "kubernetes.io/hostname"
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# These taints say that a node must not get pods just now, so a test does not tolerate them.
STATE_TAINT_PREFIXES = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "ToBeDeleted")


def report_container(spec: GpuTestSpec, node: Node | None, gpus: int) -> Json:
    """Build the container that runs nvidia-smi. With no `gpus`, it asks to see them all and takes none."""
    shown = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"}
    return {
        **({} if gpus else {"env": [{"name": name, "value": value} for name, value in shown.items()]}),
        "name": "nvidia-smi",
        "image": spec.image,
        "command": ["nvidia-smi", "-q", "-x"],
        "resources": {"limits": {**(_gpu_limit(node, gpus) if gpus else {}), "cpu": "200m", "memory": "256Mi"}},
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65534},
    }


def load_container(spec: GpuTestSpec, kind: str, node: Node | None) -> Json:
    """Build the container of the load test or of DCGM. It takes every GPU, share or slice, to keep jobs away."""
    gpus = dict(node.gpu_amounts) if node else _gpu_limit(None, spec.gpu_count)
    container = {
        "name": kind,
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        # Each GPU's context takes some hundred MiB of the node's memory.
        "resources": {"requests": {"cpu": "200m", "memory": "256Mi"}, "limits": gpus | {"cpu": "8", "memory": "16Gi"}},
    }
    if kind == LOAD:
        security: Json = {"runAsNonRoot": True, "runAsUser": 65534}
        return container | {
            "image": spec.load_image,
            "command": spec.load.command("python3"),
            "securityContext": security,
        }
    # Its exit status says less than its JSON.
    command = ["sh", "-c", f"nv-hostengine >&2 && dcgmi {' '.join(dcgm.arguments(spec.dcgm_run))}; true"]
    security = {"runAsUser": 0, "allowPrivilegeEscalation": True, "capabilities": {"add": ["SYS_ADMIN"]}}
    return container | {"image": spec.dcgm_image, "command": command, "securityContext": security}


def with_driver_paths(container: Json, directory: str) -> Json:
    """Put the driver's programs and libraries on a container's paths."""
    paths = {"PATH": f"{directory}/bin:{USUAL_PATH}", "LD_LIBRARY_PATH": f"{directory}/lib64"}
    return container | {
        "env": [*container.get("env", ()), *({"name": key, "value": each} for key, each in paths.items())]
    }


def workload_container(spec: GpuTestSpec, workload: Json, node: Node | None) -> Json:
    resources = workload.get("resources", {})
    limits = resources.get("limits") or {}
    if not any(map(is_gpu_resource, limits)):
        limits = limits | _gpu_limit(node, spec.gpu_count)
    return {**workload, "name": "workload", "resources": {**resources, "limits": limits}}


def pod_manifest(
    spec: GpuTestSpec, name: str, container: Json, node: Node | None, taints: Iterable[Json], lifetime: int, now: float
) -> Json:
    keys = {GPU_RESOURCE, *(taint["key"] for taint in taints if not taint["key"].startswith(STATE_TAINT_PREFIXES))}
    # A node that is out for repair must pass a test to come back.
    keys |= {CORDON.key} if node and node.is_in_repair else set()
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    security |= container.get("securityContext", {})
    pod_spec: Json = {
        "restartPolicy": "Never",
        # Frees the GPU even if this run is killed. A later run removes the pod, by its annotation.
        "activeDeadlineSeconds": lifetime,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": spec.node_selector,
        "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(keys)],
        "containers": [{**container, "imagePullPolicy": spec.image_pull_policy, "securityContext": security}],
    }
    if spec.runtime_class:
        pod_spec["runtimeClassName"] = spec.runtime_class
    if spec.priority_class:
        pod_spec["priorityClassName"] = spec.priority_class
    if node:
        # Use affinity: nodeName would bypass the scheduler and take a GPU that it has promised to a job.
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}]
        pod_spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    metadata = {
        "name": name,
        "namespace": spec.namespace,
        "labels": {TEST_LABEL: "true"},
        "annotations": {EXPIRY_ANNOTATION: str(int(now + lifetime))},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec}


def held_apart(manifest: Json, run: str) -> Json:
    """Adapt a pod for the overflow test: it keeps its GPU, on a new node that has no other pod of this run."""
    [container] = manifest["spec"]["containers"]
    command = ["sh", "-c", f"nvidia-smi -q -x && sleep {manifest['spec']['activeDeadlineSeconds']}"]
    apart = {"labelSelector": {"matchLabels": {TEST_LABEL: run}}, "topologyKey": HOSTNAME_LABEL}
    new = {"matchExpressions": [{"key": OLD_NODE_LABEL, "operator": "DoesNotExist"}]}
    affinity = {"podAntiAffinity": {REQUIRED: [apart]}, "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [new]}}}
    changes = {"containers": [{**container, "command": command}], "affinity": affinity}
    return dict(merged(manifest, {"metadata": {"labels": {TEST_LABEL: run}}, "spec": changes}))


def harmless_priority(classes: Iterable[Json]) -> str | None:
    """Choose a PriorityClass that keeps a test from preempting a job, or None if the cluster's default does."""
    ranked = sorted(classes, key=lambda each: each["value"])
    default = next((each["value"] for each in ranked if each.get("globalDefault")), 0)
    return str(ranked[0]["metadata"]["name"]) if ranked and ranked[0]["value"] < default else None


def _gpu_limit(node: Node | None, count: int) -> Json:
    """Build the pod's GPU limit. A node that offers only MIG slices or shared GPUs is tested through those."""
    offered = node.gpu_resources if node else ()
    return {GPU_RESOURCE if GPU_RESOURCE in offered or not offered else offered[0]: str(count)}
