"""Jobs in a cluster outlast whatever runs with when_busy at its default, and a drain still ends."""

import time

import pytest
from fleets import CONFIRMED, EVERY_GPU, ONE_GPU, TEARDOWN, eks_fleet, failure, is_alive, run_workload, succeeded
from lab.cluster.api import is_deleting, name_of
from lab.system import wait_until

POOL = {"fleet": "research", "cluster": "ml-east", "name": "gpu-inf", "wait_timeout": 40}
ON_POOL = {"nodeSelector": {"karpenter.sh/nodepool": "gpu-inf"}}
NEWER_IMAGE = {"ami_alias": "al2023@v20261201"}


@pytest.fixture
def pool(warm, cluster):
    cluster.karpenter.install()
    return lambda **options: warm.module("karpenter_node_pool", **POOL | options)


@pytest.fixture
def drain(warm, cluster):
    return lambda node: warm.module("k8s_node_drain", kubeconfig=str(cluster.kubeconfig), names=[node], wait_timeout=30)


def holding(resource, amount=1):
    return {"resources": {"limits": {resource: amount}}}


def done(result):
    assert not result["failed"], result["msg"]
    return result


def test_a_drain_spares_each_kind_of_job_and_says_whose_it_is(cluster, drain):
    jobs = {
        "whole": ONE_GPU,
        "mig": holding("nvidia.com/mig-1g.10gb"),
        "shared": holding("nvidia.com/gpu.shared"),
        "visible-devices": EVERY_GPU,
        "gpu-mem": holding("aliyun.com/gpu-mem"),
        "cpu-step": {},
    }
    for name, container in jobs.items():
        cluster.add_node(name)
        pod = run_workload(cluster, "Job", name, container, nodeName=name)

        assert f"belongs to Job {name}" in drain(name)["msg"]
        assert is_alive(cluster, pod)


def test_a_drain_refuses_a_node_whose_replica_holds_a_share_of_a_gpu(cluster, drain):
    offered = {"aliyun.com/gpu-count": "1", "aliyun.com/gpu-mem": "22000"}
    cluster.patch(
        cluster.add_node("gpu-1", gpus=0), {"status": {"capacity": offered, "allocatable": offered}}, "status"
    )
    pod = run_workload(cluster, "Deployment", "serve", holding("aliyun.com/gpu-mem", 8000), nodeName="gpu-1")

    assert "holds a GPU" in drain("gpu-1")["msg"]
    assert is_alive(cluster, pod)


def test_teardown_spares_a_job_that_sees_the_gpus_without_asking_for_one(ansible, cluster, pool):
    done(pool())
    node = cluster.run_job("opener", pool="gpu-inf")["spec"]["nodeName"]
    pod = run_workload(cluster, "Job", "train", EVERY_GPU, nodeName=node)
    cluster.delete("Pod", "opener", gracePeriodSeconds=0)

    plan = succeeded(ansible.playbook(TEARDOWN, eks_fleet({"gpu-inf": {}}), "--check"))
    refusal = failure(ansible.playbook(TEARDOWN, eks_fleet({"gpu-inf": {}}), *CONFIRMED))

    assert name_of(pod) in plan.stdout.partition("Jobs at risk")[2]
    assert "NVIDIA_VISIBLE_DEVICES" in refusal
    assert is_alive(cluster, pod)


def test_an_approval_to_end_one_job_does_not_cover_its_namesake(ansible, cluster, pool, tmp_path):
    inventory, plan = eks_fleet({"gpu-inf": {}}), tmp_path / "plan.json"
    done(pool())
    cluster.karpenter.settings.consolidates = False
    cluster.run_job("train-master-0", pool="gpu-inf")
    succeeded(ansible.playbook(TEARDOWN, inventory, "--check", "-e", f"gpufleet_plan_file={plan}"))
    cluster.delete("Pod", "train-master-0", gracePeriodSeconds=0)
    later = cluster.run_job("train-master-0", pool="gpu-inf")

    run = ansible.playbook(TEARDOWN, inventory, *CONFIRMED, "-e", f"gpufleet_approved_plan={plan}")

    assert "work that the plan does not name" in failure(run)
    assert is_alive(cluster, later)


@pytest.mark.cluster_admin
def test_a_manifest_that_lifts_a_pools_budget_goes_through_when_busy(warm, cluster, pool):
    done(pool(long_jobs=True))
    pod = run_workload(cluster, "Job", "train", ONE_GPU, **ON_POOL)
    done(pool(long_jobs=True, **NEWER_IMAGE))
    live = cluster.get("NodePool", "gpu-inf")
    spec = live["spec"] | {"disruption": live["spec"]["disruption"] | {"budgets": [{"nodes": "10%"}]}}
    manifest = {"apiVersion": live["apiVersion"], "kind": "NodePool", "metadata": {"name": "gpu-inf"}, "spec": spec}

    result = warm.module("k8s_manifests", eks_cluster="ml-east", definitions=[manifest], force_conflicts=True)

    assert name_of(pod) in result["msg"]
    assert cluster.get("NodePool", "gpu-inf")["spec"] == live["spec"]


def test_by_default_a_busy_node_neither_expires_nor_goes_for_a_drift_that_is_not_ours(cluster, pool):
    done(pool(pool_overrides={"disruption": {"budgets": [{"nodes": "50%"}]}}))
    pod = run_workload(cluster, "Job", "train", ONE_GPU, **ON_POOL)
    [claim] = cluster.list("NodeClaim")

    cluster.patch(
        cluster.get("EC2NodeClass", "gpu-inf"), {"spec": {"amiSelectorTerms": [{"alias": "al2023@v20261201"}]}}
    )
    cluster.wait_for("NodeClaim", name_of(claim), "Drifted")
    time.sleep(2)  # several turns of the controller

    assert claim["spec"]["expireAfter"] == "Never"
    assert is_alive(cluster, pod)


def test_a_pool_that_expires_its_nodes_gets_the_default_without_losing_one(cluster, pool):
    done(pool(long_jobs=False))
    pod = run_workload(cluster, "Job", "train", ONE_GPU, **ON_POOL)

    result = done(pool())
    time.sleep(2)  # several turns of the controller

    assert [(step["action"], step["impact"]) for step in result["plan"]] == [("update", [])]
    assert cluster.get("NodePool", "gpu-inf")["spec"]["template"]["spec"]["expireAfter"] == "Never"
    assert pod["spec"]["nodeName"] in str(result["warnings"])
    assert is_alive(cluster, pod)


def test_our_own_edit_replaces_nodes_only_by_consent_and_once_they_are_idle(cluster, pool):
    done(pool())
    cluster.karpenter.settings.consolidates = False
    pod = cluster.run_job(pool="gpu-inf")

    assert "default/training" in pool(**NEWER_IMAGE, allow_replace=True)["msg"]
    assert is_alive(cluster, pod)
    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    assert "allow_replace" in pool(**NEWER_IMAGE)["msg"]
    done(pool(**NEWER_IMAGE, allow_replace=True))
    assert cluster.list("NodeClaim") == []


def test_a_pod_that_tolerates_the_cordon_keeps_no_drain_going_and_no_pool_billing(aws, cluster, pool, drain):
    done(pool())
    cluster.karpenter.settings.consolidates = False
    node = cluster.run_job("opener", pool="gpu-inf")["spec"]["nodeName"]
    run_workload(cluster, "Deployment", "anywhere", tolerations=[{"operator": "Exists"}], **ON_POOL)
    cluster.delete("Pod", "opener", gracePeriodSeconds=0)

    done(drain(node))
    done(pool(state="absent"))

    assert aws.ec2.live_instances() == []


def test_a_pod_that_is_stuck_terminating_keeps_no_pool_billing(aws, cluster, pool):
    done(pool())
    pod = cluster.run_job(pool="gpu-inf")
    cluster.patch(pod, {"metadata": {"finalizers": ["lab.test/never"]}})
    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    # A pod counts as stuck after a minute, so the removal waits for the rest of it.
    cluster.backdate_deletion("training", seconds=55)

    result = done(pool(state="absent", when_busy="wait", wait_timeout=120))

    assert "default/training" in str(result["warnings"])
    assert aws.ec2.live_instances() == []


def test_a_test_node_that_never_initialises_is_removed(aws, warm, cluster, pool):
    done(pool())
    cluster.karpenter.settings.device_plugin = False

    result = warm.module("k8s_gpu_test", eks_cluster="ml-east", node_pool="gpu-inf", wait_timeout=6)

    assert "no device plugin" in result["msg"]
    assert ("was removed" in result["msg"], len(aws.ec2.instances)) == (True, 1)
    wait_until(lambda: not aws.ec2.live_instances(), "the test's node to go")


def test_a_failed_test_spares_a_booting_node_that_someone_else_waits_for(warm, cluster, pool):
    done(pool())
    cluster.karpenter.settings.boot_seconds = 600
    job = warm.start_module("k8s_gpu_test", eks_cluster="ml-east", node_pool="gpu-inf", wait_timeout=6)
    wait_until(lambda: cluster.list("NodeClaim"), "the test's node")
    cluster.run_job(pool="gpu-inf", wait=False)

    assert "kubectl delete nodeclaim" in str(job.wait().result["warnings"])
    assert not any(map(is_deleting, cluster.list("NodeClaim")))
    assert [call for call in cluster.writes() if "nodeclaims" in str(call)] == []
