"""Taints, drains and tests of every node, on the real API server with simulated nodes."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from lab.cluster.api import ApiError
from lab.system import wait_until

GPU = "nvidia.com/gpu"
GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}
POOL = {"pool": "gpu"}


@pytest.fixture
def on_pool(ansible, cluster):
    defaults = {"kubeconfig": cluster.kubeconfig, "label_selector": "pool=gpu", "wait_timeout": 60}
    return lambda module, **options: ansible.module(module, **defaults | options)


def cordoned(cluster):
    return [node["metadata"]["name"] for node in cluster.list("Node") if node["spec"].get("unschedulable")]


def run_workload(cluster, kind, name, gpus=0, priority=None, **spec):
    container = {"name": "c", "image": "lab.test/c", "resources": {"limits": {GPU: gpus}}}
    pod = {"containers": [container], "priorityClassName": priority}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    cluster.create({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    wait_until(
        lambda: (
            len(cluster.list("Pod", labels=f"app={name}", fields="status.phase=Running")) >= spec.get("replicas", 1)
        ),
        name,
    )


def test_no_other_write_is_lost_or_undone_in_a_run_on_100_nodes(cluster, on_pool):
    names = [f"gpu-{number}" for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: cluster.add_node(name, labels=POOL), names))
    last_written, done, lost = {}, threading.Event(), []

    def keep_replacing_a_taint(mine):
        for turn, name in enumerate(itertools.cycle(mine)):
            if done.is_set():
                return
            node = cluster.get("Node", name)
            taints = node["spec"].get("taints", [])
            if [each["key"] for each in taints if each["key"] != GPU] != last_written.get(name, []):
                lost.append(name)
            kept = [each for each in taints if each["key"] == GPU]
            guard = {"resourceVersion": node["metadata"]["resourceVersion"]}
            try:
                rival = {"key": f"rival-{turn}", "effect": "NoSchedule"}
                cluster.patch(node, {"metadata": guard, "spec": {"taints": [*kept, rival]}})
                last_written[name] = [rival["key"]]
            except ApiError as error:
                if error.status != 409:
                    raise

    with ThreadPoolExecutor(2) as pool:
        rivals = [pool.submit(keep_replacing_a_taint, names[half::2]) for half in (0, 1)]
        result = on_pool("k8s_node_taints", taints=[f"{GPU}=present:NoSchedule"])
        done.set()
    for rival in rivals:
        rival.result()

    assert (len(result["plan"]), lost) == (100, [])
    assert any(call.status == 409 for call in cluster.writes()), "the run met no concurrent write"
    for node in cluster.list("Node"):
        rivals_own = last_written.get(node["metadata"]["name"], [])
        assert sorted(each["key"] for each in node["spec"]["taints"]) == [GPU, *rivals_own]


def test_taints_are_planned_changed_and_removed(cluster, on_pool):
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    cluster.add_node("gpu-1", labels=POOL, taints=[theirs, {**GPU_TAINT, "value": "old"}])
    cluster.add_node("cpu-1", gpus=0)

    planned = on_pool("k8s_node_taints", taints=[GPU_TAINT], check=True, diff=True)
    assert planned["diff"]["after"] == {"node gpu-1": {"taints": ["theirs:NoSchedule", f"{GPU}=present:NoSchedule"]}}
    assert cluster.writes() == []
    assert on_pool("k8s_node_taints", taints=[GPU_TAINT])["nodes"] == [{"name": "gpu-1", "taints": [theirs, GPU_TAINT]}]
    assert not on_pool("k8s_node_taints", taints=f"{GPU}=present:NoSchedule")["changed"]
    assert on_pool("k8s_node_taints", taints=[GPU], state="absent")["nodes"][0]["taints"] == [theirs]


def test_a_job_is_safe_from_a_drain_and_from_a_taint_that_evicts(cluster, on_pool):
    for name in ("gpu-1", "gpu-2"):
        cluster.add_node(name, labels=POOL)
    cluster.run_job(node="gpu-1")

    assert "default/training on gpu-1 (holds a GPU, and has no controller)" in on_pool("k8s_node_drain")["msg"]
    assert "default/training" in on_pool("k8s_node_taints", taints=["repair:NoExecute"])["msg"]
    assert cluster.writes() == []


def test_a_drain_ends_when_the_pods_are_gone_and_leaves_daemons(cluster, on_pool):
    cluster.add_node("gpu-1", labels=POOL)
    run_workload(cluster, "DaemonSet", "agent")
    run_workload(cluster, "Deployment", "web", replicas=3)
    cluster.kubelet.settings.termination_seconds = 1.5

    planned = on_pool("k8s_node_drain", check=True)["plan"]

    assert on_pool("k8s_node_drain")["plan"] == planned
    assert [pod["metadata"]["labels"]["app"] for pod in cluster.list("Pod", fields="spec.nodeName=gpu-1")] == ["agent"]
    assert not on_pool("k8s_node_drain")["changed"]
    assert on_pool("k8s_node_drain", state="uncordoned")["nodes"] == [{"name": "gpu-1", "cordoned": False}]


def test_a_budget_fails_the_drain_by_its_deadline_and_only_our_cordons_are_lifted(cluster, on_pool):
    cluster.add_node("gpu-1", labels=POOL)
    run_workload(cluster, "Deployment", "web", replicas=1)
    cluster.patch(cluster.add_node("gpu-2", labels=POOL), {"spec": {"unschedulable": True}})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep-web"}, "spec": budget}
    )

    message = on_pool("k8s_node_drain", when_busy="evict", wait_timeout=4)["msg"]

    [pod] = cluster.list("Pod")
    assert "Timed out after 4 s" in message
    assert "keep-web" in message
    assert pod["metadata"]["name"] in message
    assert cordoned(cluster) == ["gpu-2"]


def test_every_node_is_tested_and_a_full_one_is_busy_not_broken(cluster, on_pool):
    for name in ("free", "full"):
        cluster.add_node(name, labels=POOL, taints=[GPU_TAINT])
    cluster.run_job(node="full")

    result = on_pool("k8s_gpu_test")
    assert {node["name"]: node["status"] for node in result["nodes"]} == {"free": "passed", "full": "busy"}
    assert (result["failed"], [gpu["node"] for gpu in result["gpus"]]) == (False, ["free"])

    cluster.add_node("lame", gpus=0, labels=POOL)
    assert "lame offers 0 GPUs" in on_pool("k8s_gpu_test")["msg"]
    assert "No node matches" in on_pool("k8s_gpu_test", label_selector="pool=none")["msg"]
    assert [pod["metadata"]["name"] for pod in cluster.list("Pod")] == ["training"]


@pytest.mark.parametrize("has_started", [False, True])
def test_a_node_that_an_autoscaler_takes_is_skipped_but_one_that_goes_under_its_test_fails(warm, cluster, has_started):
    cluster.add_node("stays", labels=POOL)
    # An autoscaler taints the empty node that it is about to remove.
    going = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    cluster.add_node("goes", labels=POOL, taints=[] if has_started else [going])
    options = {"kubeconfig": cluster.kubeconfig, "label_selector": "pool=gpu", "wait_timeout": 30}
    if has_started:
        options |= {"label_selector": "kubernetes.io/hostname=goes", "workload": {"image": "lab.test/endless"}}
    job = warm.start_module("k8s_gpu_test", **options)

    def last_pod():
        pods = [pod for pod in cluster.list("Pod") if "'goes'" in str(pod["spec"]["affinity"])]
        return next((pod for pod in pods if not has_started or "endless" in str(pod["spec"]["containers"])), None)

    pod = wait_until(last_pod, "the test pod")
    if has_started:
        cluster.wait_for("Pod", pod["metadata"]["name"])
        cluster.forget_calls()
        wait_until(lambda: len([call for call in cluster.calls() if call.resource == "pods"]) > 1, "another look")
    cluster.delete("Node", "goes")
    if has_started:
        cluster.delete("Pod", pod["metadata"]["name"], gracePeriodSeconds=0)
    result = job.wait().result

    statuses = {node["name"]: node["status"] for node in result["nodes"]}
    assert statuses == ({"goes": "failed"} if has_started else {"stays": "passed", "goes": "cordoned"}), result
    assert (result["failed"], cluster.list("Pod")) == (has_started, [])


def test_a_users_workload_runs_after_nvidia_smi_and_decides(cluster, on_pool):
    cluster.add_node("gpu-1", labels=POOL)
    workload = {"image": "lab.test/smoke", "command": ["nvidia-smi", "-q", "-x"]}

    passed = on_pool("k8s_gpu_test", workload=workload)
    assert [step["target"] for step in passed["plan"]] == ["test pod on node gpu-1", "workload pod on node gpu-1"]
    assert not passed["failed"]

    cluster.kubelet.settings.unpullable_images.add("lab.test/smoke")
    assert on_pool("k8s_gpu_test", workload=workload)["nodes"][0]["status"] == "failed"

    cluster.forget_calls()
    uneven = {"requests": {GPU: 1}, "limits": {GPU: 2}}
    assert "make the two equal" in on_pool("k8s_gpu_test", workload=workload | {"resources": uneven})["msg"]
    assert cluster.writes() == []


def test_a_low_priority_daemon_with_a_gpu_is_safe_from_a_drain_and_from_a_test(ansible, cluster, on_pool):
    cluster.add_node("gpu-1", labels=POOL)
    cluster.create(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -9}
    )
    run_workload(cluster, "DaemonSet", "miner", gpus=1, priority="low")
    [before] = cluster.list("Pod")

    assert before["metadata"]["name"] in on_pool("k8s_node_drain")["msg"]
    anywhere = ansible.module("k8s_gpu_test", kubeconfig=cluster.kubeconfig, node_selector=POOL, wait_timeout=3)
    assert "Insufficient nvidia.com/gpu" in anywhere["msg"]
    assert not on_pool("k8s_node_drain", when_busy="evict")["failed"]
    assert [pod["metadata"]["uid"] for pod in cluster.list("Pod")] == [before["metadata"]["uid"]]


def test_a_drain_waits_for_a_pod_whose_namespace_is_being_deleted(cluster, on_pool):
    cluster.add_node("gpu-0", labels=POOL)
    cluster.run_job(namespace="leaving")
    # Kubernetes refuses evictions from this moment, and deletes the pod some seconds later.
    cluster.delete("Namespace", "leaving")

    drained = on_pool("k8s_node_drain", when_busy="evict")

    assert not drained["failed"], drained["msg"]
    assert 403 in [call.status for call in cluster.calls() if call.resource == "pods/eviction"]
    assert cluster.list("Pod", "leaving") == []
