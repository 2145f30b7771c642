"""The module gpu_taint against a real API server. Its pods really run in test_tainter.py."""

import pytest
from lab.cluster.api import name_of
from lab.system import wait_until

pytestmark = pytest.mark.cluster_admin

GPU_LABEL = {"nvidia.com/gpu.present": "true"}
TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def gpu_taint(ansible, cluster):
    return lambda **options: ansible.module("gpu_taint", kubeconfig=cluster.kubeconfig, wait_timeout=40, **options)


def taints(node):
    return node["spec"].get("taints", [])


def steps(result):
    return sorted((step["action"], step["target"]) for step in result["plan"])


def test_the_plan_is_true_and_a_set_based_selector_picks_old_and_new_nodes(gpu_taint, cluster):
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    cluster.add_node("old", labels={"pool": "a"}, taints=[theirs])
    options = {"label_selector": "pool in (a, b),!spare"}

    planned = gpu_taint(check=True, diff=True, **options)
    assert planned["diff"]["after"]["node old"] == {
        "taints": ["theirs:NoSchedule", "nvidia.com/gpu=present:NoSchedule"]
    }
    assert cluster.writes() == []
    result = gpu_taint(**options)

    assert (steps(result), result["mechanisms"]) == (steps(planned), ["admission_policy", "daemonset"]), result
    assert taints(cluster.get("Node", "old")) == [theirs, TAINT]
    # Two taints with one key and effect would keep the node from registering.
    joined = cluster.add_node("new", labels={"pool": "b"}, taints=[TAINT | {"value": "true"}, theirs])
    assert taints(joined) == [theirs, TAINT]
    assert taints(cluster.add_node("spare", labels={"pool": "b", "spare": "yes"})) == []

    removed = gpu_taint(state="absent", remove_taints=True, **options)

    assert (removed["failed"], removed["mechanisms"]) == (False, []), removed
    assert [taints(node) for node in cluster.list("Node")] == [[theirs], [theirs], []]
    created = [target.split()[0] for action, target in steps(result) if action == "create"]
    assert len(created) == 10
    assert [item for kind in created for item in cluster.list(kind, labels="gpufleet.core/tainter")] == []


def test_a_stray_is_listed_and_goes_only_on_request(gpu_taint, cluster):
    cluster.add_node("gpu-1", labels=GPU_LABEL)
    cluster.run_job("training")
    pod = {"containers": [{"name": "web", "image": "lab.test/web"}]}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": pod})
    cluster.wait_for("Pod", "web")

    listed = gpu_taint(cover_late_labels=False)
    assert listed["strays"] == [{"namespace": "default", "name": "web", "node": "gpu-1"}]
    assert (listed["mechanisms"], cluster.list("DaemonSet")) == (["admission_policy"], [])
    assert "has no controller" in gpu_taint(cover_late_labels=False, evict_strays=True)["msg"]
    evicted = gpu_taint(cover_late_labels=False, evict_strays=True, when_busy="evict")

    assert steps(evicted) == [("evict", "pod default/web")]
    assert [name_of(pod) for pod in cluster.list("Pod")] == ["training"]


def test_it_fails_when_the_daemonsets_rbac_is_broken_although_the_nodes_are_tainted(gpu_taint, cluster):
    cluster.add_node("gpu-1", labels=GPU_LABEL)
    # A house rule that lets no new role write, so applying ours again cannot repair it.
    rule = {"apiGroups": [RBAC], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    patch = '[JSONPatch{op: "replace", path: "/rules/0/verbs", value: ["get", "watch"]}]'
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["clusterroles"]}]},
        "matchConditions": [{"name": "ours", "expression": "object.metadata.name.startsWith('gpufleet')"}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        "reinvocationPolicy": "Never",
    }
    common = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": "house"}}
    cluster.create({**common, "kind": "MutatingAdmissionPolicy", "spec": policy})
    cluster.create({**common, "kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": "house"}})
    trial = {
        "metadata": {"name": "gpufleet-trial"},
        "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["*"]}],
    }
    path = f"/apis/{RBAC}/v1/clusterroles?dryRun=All"
    wait_until(lambda: "get" in cluster.request("POST", path, trial)["rules"][0]["verbs"], "the house rule to act")

    result = gpu_taint()

    assert result["failed"]
    assert "may not patch" in result["msg"]
    assert result["mechanisms"] == ["admission_policy"]
    assert taints(cluster.get("Node", "gpu-1")) == [TAINT]


def test_an_image_that_cannot_be_pulled_fails_by_name(gpu_taint, cluster):
    cluster.add_node("gpu-1", labels=GPU_LABEL)
    cluster.kubelet.settings.unpullable_images.add("lab.test/gone:1")

    result = gpu_taint(mechanism="daemonset", image="lab.test/gone:1")

    assert result["failed"]
    assert "cannot start on gpu-1" in result["msg"]
    assert "lab.test/gone:1" in result["msg"]
