"""Asks the cluster whether the mechanisms work, since objects that exist may still do nothing."""

from __future__ import annotations

from dataclasses import replace

from ..._core.errors import ServiceError
from ..._core.values import Json, dig
from ..._kube.api import EVENT, NODE, POD, Kind, Kube
from ..._kube.nodes.state import condition
from ..._kube.nodes.taints import Taint
from ..gpu_test.diagnosis import hopeless, why_pending
from .agent import REFUSED
from .manifests import AGENT_VERBS, NAME_LABEL, REVISION_ANNOTATION, probe_node, revision
from .spec import GpuTaintSpec
from .world import Agent

ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
# Pods mostly fail for one reason, so a few logs tell as much as a thousand.
LOGS_READ = 3


def probe_policy(kube: Kube, spec: GpuTaintSpec) -> str | None:
    """Return why a node that joined now would not be tainted, or None if it would."""
    try:
        node = kube.apply(NODE, probe_node(spec), dry_run=True)
    except ServiceError as error:
        if error.status not in (400, 403, 422):
            raise
        return f"the dry-run node that was to prove it was refused ({error})"
    if spec.taint in map(Taint.of, dig(node, "spec", "taints", default=())):
        return None
    return "the API server stores the policy, but a dry-run node comes back untainted"


def denied_verbs(kube: Kube, spec: GpuTaintSpec) -> tuple[str, ...]:
    """List the verbs that the agents need and are denied. This works with no node, and before any pod notices."""
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{spec.namespace}"]

    def allowed(verb: str) -> bool:
        question = {
            "user": spec.agent_user,
            "groups": groups,
            "resourceAttributes": {"verb": verb, "resource": "nodes"},
        }
        review = {"apiVersion": ACCESS_REVIEW.api_version, "kind": ACCESS_REVIEW.kind, "spec": question}
        return bool(kube.create(ACCESS_REVIEW, review)["status"]["allowed"])

    return tuple(verb for verb in AGENT_VERBS if not allowed(verb))


def read_agents(kube: Kube, spec: GpuTaintSpec) -> tuple[Agent, ...]:
    agents, logs_left, current = [], LOGS_READ, revision(spec)
    for pod in kube.find(POD, spec.namespace, labels=f"{NAME_LABEL}={spec.name}"):
        metadata = pod["metadata"]
        if "deletionTimestamp" in metadata or dig(metadata, "annotations", REVISION_ANNOTATION) != current:
            continue
        agent = Agent(_node_of(pod), condition(pod, "Ready").get("status") == "True")
        if cause := hopeless(pod):
            agent = replace(agent, why_not=cause, cannot_start=True)
        elif not agent.ready and logs_left:
            logs_left -= 1
            said = _last_words(kube, pod)
            why_not = said.removeprefix(REFUSED) or why_pending(pod, _warnings(kube, spec, metadata["name"]), ())
            agent = replace(agent, why_not=why_not, refused=said.startswith(REFUSED))
        agents.append(agent)
    return tuple(agents)


def why_no_pods(kube: Kube, spec: GpuTaintSpec) -> str:
    """Return why the DaemonSet makes no pods. A quota or a policy that stops it shows only in its events."""
    return next((str(event.get("message", "")) for event in _warnings(kube, spec, spec.object_name)), "")


def _node_of(pod: Json) -> str:
    """Return the name of a DaemonSet pod's node. Until the pod is scheduled, only its affinity has that."""
    required = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    fields = (field for term in dig(required, "nodeSelectorTerms", default=()) for field in term.get("matchFields", ()))
    return str(pod["spec"].get("nodeName") or next((field["values"][0] for field in fields), ""))


def _last_words(kube: Kube, pod: Json) -> str:
    if dig(pod, "status", "phase") != "Running":
        return ""
    try:
        return kube.log(pod["metadata"]["name"], pod["metadata"]["namespace"]).strip().rpartition("\n")[2][:500]
    except ServiceError:
        # The log only explains the wait, and the API server may have no route to the node.
        return ""


def _warnings(kube: Kube, spec: GpuTaintSpec, name: str) -> list[Json]:
    return list(kube.find(EVENT, spec.namespace, fields=f"type=Warning,involvedObject.name={name}"))
