"""The role gpu_taint on real kubelets, where its pods really run."""

import contextlib
import itertools
import json
import threading

import pytest
from lab.cluster.api import ApiError, is_true, name_of
from lab.nodes import IMAGE
from lab.system import wait_until

GPU_LABEL = {"nvidia.com/gpu.present": "true"}
TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
NAMESPACE, TAINTER = "gpufleet-taint-gpus", "gpufleet-tainter-gpus"


@pytest.fixture
def role(ansible, real_cluster):
    def run(**settings):
        settings = {"name": "gpus", "image": IMAGE, "image_pull_policy": "Never", "wait_timeout": 60, **settings}
        variables = {f"gpu_taint_{name}": value for name, value in settings.items()}
        variables["gpu_taint_connection"] = {"kubeconfig": real_cluster.kubeconfig}
        play = {"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.gpu_taint"]}
        return ansible.playbook([play], {"all": {"hosts": {real_cluster.name: variables}}}).result

    return run


def taints(node):
    return node["spec"].get("taints", [])


def ready_agents(cluster):
    return [pod["spec"]["nodeName"] for pod in cluster.list("Pod", NAMESPACE) if is_true(pod, "Ready")]


def history(cluster, name, since):
    """Every version of a node that the API server has stored since then."""
    query = f"watch=1&timeoutSeconds=1&resourceVersion={since}&fieldSelector=metadata.name={name}"
    return [json.loads(line)["object"] for line in cluster.text(f"/api/v1/nodes?{query}").splitlines()]


def version_now(cluster):
    return cluster.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]


def edit_taints(cluster, name, edit):
    while True:
        node = cluster.get("Node", name)
        guard = {"resourceVersion": node["metadata"]["resourceVersion"]}
        try:
            return cluster.patch(node, {"metadata": guard, "spec": {"taints": edit(taints(node))}})
        except ApiError as error:
            if error.status != 409:
                raise


@contextlib.contextmanager
def rival_writer(cluster, name):
    """Keeps replacing a taint of its own with the next. Yields the values that it has written."""
    written, stopping = [], threading.Event()

    def write():
        wait_until(lambda: cluster.get("Node", name), "the node to register", interval=0.02)
        for value in map(str, itertools.count()):
            taint = {"key": "rival", "value": value, "effect": "NoSchedule"}
            edit_taints(cluster, name, lambda old, new=taint: [*(t for t in old if t["key"] != "rival"), new])
            written.append(value)
            if stopping.wait(0.03):
                return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield written
    finally:
        stopping.set()
        thread.join()


def test_under_the_policy_a_new_node_is_never_untainted_and_its_gpu_works(role, ansible, real_cluster):
    result = role()
    assert result.get("mechanisms") == ["admission_policy", "daemonset"], result.get("msg")
    since = version_now(real_cluster)

    real_cluster.add_node("gpu-1", gpus=2, labels=GPU_LABEL)
    tested = ansible.module(
        "k8s_gpu_test",
        kubeconfig=real_cluster.kubeconfig,
        node_selector=GPU_LABEL,
        image=IMAGE,
        image_pull_policy="Never",
        wait_timeout=60,
    )

    assert [(gpu["node"], gpu["name"]) for gpu in tested.get("gpus", [])] == [("gpu-1", "NVIDIA L40S")], tested
    versions = history(real_cluster, "gpu-1", since)
    assert len(versions) > 1
    assert all(TAINT in taints(node) for node in versions)
    again = role()
    assert (again["failed"], again["changed"], ready_agents(real_cluster)) == (False, False, ["gpu-1"]), again


def test_without_the_policy_the_daemonset_taints_a_new_node_and_loses_no_other_taint(role, real_cluster):
    real_cluster.set_mutating_policies("unserved")
    result = role(cover_late_labels=False)
    assert result.get("mechanisms") == ["daemonset"], result.get("msg")
    assert "does not serve" in result["why_no_policy"]
    since = version_now(real_cluster)

    with rival_writer(real_cluster, "gpu-1") as written:
        real_cluster.add_node("gpu-1", labels=GPU_LABEL)
        wait_until(lambda: ready_agents(real_cluster), "the agent", interval=0.2)
        # Each loss is one more write of the agent's that races with the rival's.
        for _loss in range(3):
            edit_taints(real_cluster, "gpu-1", lambda old: [each for each in old if each != TAINT])
            wait_until(lambda: TAINT in taints(real_cluster.get("Node", "gpu-1")), "the repair", timeout=20)

    versions = history(real_cluster, "gpu-1", since)
    assert TAINT not in taints(versions[0])
    assert TAINT in taints(versions[-1])
    rivals = [next((t["value"] for t in taints(node) if t["key"] == "rival"), None) for node in versions]
    assert [value for value, _repeats in itertools.groupby(rivals)] == [None, *written]


def test_an_agent_is_held_to_its_taint_and_the_role_fails_when_it_is_refused(role, real_cluster):
    real_cluster.add_node("gpu-1", gpus=0, labels=GPU_LABEL)
    other = real_cluster.create(real_cluster.kubelet.node("gpu-2", 0, "L40S"))
    assert not (result := role(mechanism="daemonset"))["failed"], result
    own = edit_taints(real_cluster, "gpu-1", lambda old: [*old, {"key": "theirs", "effect": "NoSchedule"}])

    def as_agent(node, patch):
        identity = {
            "Impersonate-User": f"system:serviceaccount:{NAMESPACE}:{TAINTER}",
            "Impersonate-Extra-authentication.kubernetes.io%2Fnode-name": "gpu-1",
        }
        path = f"/api/v1/nodes/{name_of(node)}?dryRun=All"
        return real_cluster.request("PATCH", path, patch, "application/merge-patch+json", identity)

    assert TAINT in taints(as_agent(own, {}))
    for node, patch, refusal in (
        (other, {"spec": {"taints": [*taints(other), TAINT]}}, "only to its own node"),
        (own, {"metadata": {"labels": {"tier": "a"}}}, "only taints"),
        (own, {"spec": {"taints": [TAINT]}}, "may only add"),
    ):
        with pytest.raises(ApiError, match=refusal):
            as_agent(node, patch)

    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    check = {"expression": "!request.userInfo.username.contains('tainter')", "message": "house rule"}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "house"}}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    binding = {"policyName": "house", "validationActions": ["Deny"]}
    real_cluster.create({**common, "kind": "ValidatingAdmissionPolicy", "spec": policy})
    real_cluster.create({**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding})

    def refused():
        try:
            as_agent(own, {})
        except ApiError:
            return True
        return False

    wait_until(refused, "the house rule to act")
    edit_taints(real_cluster, "gpu-1", lambda old: [each for each in old if each != TAINT])
    wait_until(lambda: not ready_agents(real_cluster), "the agent to report the loss", timeout=20, interval=0.2)
    result = role(mechanism="daemonset")

    assert result["failed"]
    assert "cannot taint gpu-1" in result["msg"]
    assert "house rule" in result["msg"]
    assert TAINT in taints(real_cluster.get("Node", "gpu-1"))


def test_a_policy_that_is_stored_but_ignored_does_not_count(role, real_cluster):
    real_cluster.set_mutating_policies("ignored")

    result = role(cover_late_labels=False)

    assert result.get("mechanisms") == ["daemonset"], result.get("msg")
    assert "comes back untainted" in result["why_no_policy"]
