"""How much of a cluster a GPU test sees, and what the judge of health makes of it."""

import pytest
from fleets import is_alive, run_workload
from gpu_reports import NEEDS_RESET, UNLICENSED
from lab.cluster.api import timestamp

GPU, HOSTNAME = "nvidia.com/gpu", "kubernetes.io/hostname"


@pytest.fixture
def run(warm, cluster):
    return lambda **options: warm.module("k8s_gpu_test", kubeconfig=cluster.kubeconfig, wait_timeout=30, **options)


def statuses(result):
    return {node["name"]: node["status"] for node in result["nodes"]}


@pytest.mark.parametrize(
    ("fault", "words"), [(NEEDS_RESET, "asks for recovery"), (UNLICENSED, "no licence")], ids=["reset", "licence"]
)
def test_a_fault_of_the_last_of_eight_gpus_fails_its_node(run, cluster, fault, words):
    for name in ("good", "bad"):
        cluster.add_node(name, gpus=8)
    cluster.kubelet.settings.faults["bad"] = fault

    result = run(names=["good", "bad"])

    assert (statuses(result), len(result["gpus"])) == ({"good": "passed", "bad": "failed"}, 16)
    assert "On bad: GPU 7 " in result["msg"]
    assert words in result["msg"]
    assert "xid" in result["nodes"][0]["unread_checks"]
    assert not run(names=["bad"], ignore_health=["recovery", "licence"])["failed"]


@pytest.mark.parametrize(("shows_all", "status"), [(True, "failed"), (False, "busy")])
def test_a_full_node_is_read_where_its_runtime_allows_and_its_job_runs_on(run, cluster, shows_all, status):
    cluster.add_node("full", gpus=2)
    job = cluster.run_job(gpus=2)
    cluster.kubelet.settings.shows_all = shows_all
    cluster.kubelet.settings.faults["full"] = NEEDS_RESET

    assert statuses(run(names=["full"])) == {"full": status}
    assert is_alive(cluster, job)


def test_a_node_with_fewer_gpus_than_its_capacity_or_its_type_fails(run, cluster):
    cluster.patch(cluster.add_node("marked", gpus=8), {"status": {"allocatable": {GPU: "7"}}}, "status")
    cluster.add_node("short", gpus=7, labels={"karpenter.k8s.aws/instance-gpu-count": "8"})

    message = run(names=["marked", "short"])["msg"]

    assert "calls 1 GPU of marked unhealthy" in message
    assert "short offers 7 GPUs, and its instance type has 8" in message


def test_a_lost_gpu_is_a_fault_to_repair_and_a_plugin_that_is_down_or_reconfigured_is_none(run, cluster):
    cluster.add_node("lost", gpus=2)
    cluster.kubelet.settings.lost.add("lost")
    for name in ("dead", "starting", "no-plugin"):
        cluster.patch(cluster.add_node(name), {"status": {"allocatable": {GPU: "0"}}}, "status")
    for name, since in (("dead", "2020-01-01T00:00:00Z"), ("starting", timestamp())):
        plugin = run_workload(cluster, "DaemonSet", f"{name}-device-plugin", {}, nodeSelector={HOSTNAME: name})
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": since}
        cluster.patch(plugin, {"status": {"conditions": [ready]}}, "status")
    former = {"capacity": {"nvidia.com/mig-1g.10gb": "7"}, "allocatable": {"nvidia.com/mig-1g.10gb": "0"}}
    cluster.patch(cluster.add_node("whole-again"), {"status": former}, "status")

    result = run(label_selector="kubernetes.io/os")

    assert [name for name, status in statuses(result).items() if status != "failed"] == ["whole-again"]
    assert {each["node"]: each["action"] for each in result["health"]} == {"lost": "reboot", "dead": "reboot"}


def test_a_node_with_69_of_70_shares_free_is_tested_with_one(run, cluster):
    cluster.add_node("shared", gpus=70)
    cluster.kubelet.settings.cards["shared"] = 7
    limits = {GPU: "1", "nvidia.com/gpumem": "3000", "nvidia.com/gpucores": "30"}
    run_workload(cluster, "Deployment", "serve", {"resources": {"limits": limits}}, nodeName="shared")

    result = run(names=["shared"])

    assert (statuses(result), len(result["gpus"])) == ({"shared": "passed"}, 1)


def test_a_pools_every_node_is_tested_and_one_is_launched_only_if_it_has_none(aws, warm, run, cluster):
    cluster.karpenter.install()
    big = {
        "template": {
            "spec": {
                "requirements": [
                    {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["g6e.12xlarge"]}
                ]
            }
        }
    }
    warm.module("karpenter_node_pool", fleet="research", cluster="ml-east", name="gpu", pool_overrides=big)

    launched = run(node_pool="gpu")
    assert (len(launched["launched"]), len(launched["gpus"])) == (1, 4), launched

    cluster.run_job(pool="gpu", gpus=4)
    second = cluster.run_job("second", pool="gpu")["spec"]["nodeName"]
    cluster.delete("Pod", "second", gracePeriodSeconds=0)
    cluster.kubelet.settings.faults[second] = NEEDS_RESET

    swept = run(node_pool="gpu")

    assert (sorted(statuses(swept).values()), len(aws.ec2.live_instances())) == (["busy", "failed"], 2)
    assert not any(step["impact"] for step in swept["plan"])
