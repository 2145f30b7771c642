"""Builds the objects of the two mechanisms: the admission policy, and the DaemonSet with all that it needs. Pure."""

from __future__ import annotations

import hashlib
import inspect
import json

from ..._core.marks import KUBERNETES_PREFIX
from ..._core.values import Json
from . import agent
from .spec import GpuTaintSpec

ADMISSION = "admissionregistration.k8s.io"
RBAC = "rbac.authorization.k8s.io"
NAME_LABEL = f"{KUBERNETES_PREFIX}tainter"
REVISION_ANNOTATION = f"{KUBERNETES_PREFIX}revision"
AGENT_VERBS = ("get", "watch", "patch")
# All that a node update can change, apart from the taints.
FIXED_FIELDS = (
    *(f"metadata.?{name}" for name in ("labels", "annotations", "finalizers", "ownerReferences")),
    *(f"spec.?{name}" for name in ("unschedulable", "providerID", "podCIDR", "podCIDRs", "configSource", "externalID")),
)


def policy_objects(spec: GpuTaintSpec, api_version: str) -> list[Json]:
    taints = f"{_other_taints(spec, 'object')} + [{json.dumps(spec.taint.as_json())}]"
    patch = f'[JSONPatch{{op: "add", path: "/spec/taints", value: {taints}}}]'
    policy = {
        "matchConstraints": _on_nodes("CREATE") | {"objectSelector": {"matchExpressions": spec.selector.expressions()}},
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        # A fault in the policy must not stop nodes from joining.
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
    }
    return [
        _object(spec, api_version, "MutatingAdmissionPolicy", {"spec": policy}),
        _object(spec, api_version, "MutatingAdmissionPolicyBinding", {"spec": {"policyName": spec.object_name}}),
    ]


def probe_node(spec: GpuTaintSpec) -> Json:
    """Build a node that matches the selector. It is only ever sent as a dry run."""
    metadata = {"name": f"{spec.object_name}-probe", "labels": spec.selector.sample_labels()}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata}


def daemonset_objects(spec: GpuTaintSpec, confined: bool) -> list[Json]:
    """Build the DaemonSet and what it needs. `confined` adds a policy, where served, that holds a pod to its node."""
    namespace = _object(spec, "v1", "Namespace", {}, name=spec.namespace)
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
    # The highest priority that is not the system's. It goes first in the queue, but never pushes a job out.
    priority = {"value": 1_000_000_000, "preemptionPolicy": "Never"}
    role = {"rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": list(AGENT_VERBS)}]}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": spec.object_name},
        "subjects": [{"kind": "ServiceAccount", "name": spec.object_name, "namespace": spec.namespace}],
    }
    daemonset = {
        "selector": {"matchLabels": {NAME_LABEL: spec.name}},
        # Taints outlast a restart, and with a lower limit a few dead nodes would hold an update up for good.
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
        "template": {
            "metadata": {"labels": _labels(spec), "annotations": {REVISION_ANNOTATION: revision(spec)}},
            "spec": _pod(spec),
        },
    }
    return [
        namespace,
        _object(spec, "scheduling.k8s.io/v1", "PriorityClass", priority, name=_priority_class(spec)),
        _object(spec, "v1", "ServiceAccount", {}),
        _object(spec, f"{RBAC}/v1", "ClusterRole", role),
        _object(spec, f"{RBAC}/v1", "ClusterRoleBinding", binding),
        *(_confinement(spec) if confined else ()),
        _object(spec, "apps/v1", "DaemonSet", {"spec": daemonset}),
    ]


def revision(spec: GpuTaintSpec) -> str:
    """Hash the pod spec, to tell this declaration's pods from those that are about to be replaced."""
    return hashlib.sha256(json.dumps(_pod(spec), sort_keys=True).encode()).hexdigest()[:12]


def _pod(spec: GpuTaintSpec) -> Json:
    container = {
        "name": "tainter",
        "image": spec.image,
        "imagePullPolicy": spec.image_pull_policy,
        "command": ["python3", "-I", "-c", inspect.getsource(agent)],
        "env": [
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "TAINT", "value": json.dumps(spec.taint.as_json())},
        ],
        "readinessProbe": {"httpGet": {"port": agent.READY_PORT}, "periodSeconds": 2, "failureThreshold": 1},
        "resources": {"requests": {"cpu": "5m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "96Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    terms = [{"matchExpressions": spec.selector.expressions()}]
    return {
        "serviceAccountName": spec.object_name,
        "priorityClassName": _priority_class(spec),
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 5,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "runAsGroup": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }


def _confinement(spec: GpuTaintSpec) -> list[Json]:
    """Build the policy that lets an agent only taint its own node. RBAC can only grant every field of every node."""
    own_node = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')"
    ours = f"{_is_ours(spec)} && t.?value.orValue('') == '{spec.taint.value}'"
    rules = {
        "a tainter may write only to its own node": f"{own_node} == object.metadata.name",
        "a tainter may change only taints": " && ".join(f"object.{each} == oldObject.{each}" for each in FIXED_FIELDS),
        f"this tainter may only add {spec.taint}": f"object.spec.?taints.orValue([]).exists(t, {ours}) && "
        f"{_other_taints(spec, 'object')} == {_other_taints(spec, 'oldObject')}",
    }
    policy = {
        "matchConstraints": _on_nodes("UPDATE"),
        "matchConditions": [{"name": "tainter", "expression": f"request.userInfo.username == '{spec.agent_user}'"}],
        "validations": [{"expression": rule, "message": text, "reason": "Forbidden"} for text, rule in rules.items()],
        "failurePolicy": "Fail",
    }
    binding = {"policyName": spec.object_name, "validationActions": ["Deny"]}
    return [
        _object(spec, f"{ADMISSION}/v1", "ValidatingAdmissionPolicy", {"spec": policy}),
        _object(spec, f"{ADMISSION}/v1", "ValidatingAdmissionPolicyBinding", {"spec": binding}),
    ]


def _is_ours(spec: GpuTaintSpec) -> str:
    # A valid taint has no character that CEL would need escaped.
    return f"t.key == '{spec.taint.key}' && t.effect == '{spec.taint.effect}'"


def _other_taints(spec: GpuTaintSpec, node: str) -> str:
    return f"{node}.spec.?taints.orValue([]).filter(t, !({_is_ours(spec)}))"


def _on_nodes(operation: str) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": ["nodes"]}
    return {"resourceRules": [rule]}


def _priority_class(spec: GpuTaintSpec) -> str:
    return f"gpufleet-tainter-priority-{spec.name}"


def _labels(spec: GpuTaintSpec) -> Json:
    return {"app.kubernetes.io/managed-by": "gpufleet", NAME_LABEL: spec.name}


def _object(spec: GpuTaintSpec, api_version: str, kind: str, body: Json, name: str = "") -> Json:
    metadata = {"name": name or spec.object_name, "labels": _labels(spec)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
