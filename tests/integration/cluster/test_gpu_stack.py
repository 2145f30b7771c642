"""The gpu_stack module and role, with real Helm and our charts of NVIDIA's value names."""

import pytest
from fleets import eks_fleet, succeeded
from lab.cluster import programs
from lab.gpu_operator import OPERATOR_CHART, PLUGIN_CHART, controller
from lab.system import wait_until

pytestmark = pytest.mark.cluster_admin

TAINT = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}


@pytest.fixture
def stack(ansible, cluster):
    """A node whose two GPUs nothing offers yet, under a taint that neither chart tolerates by itself."""
    cluster.add_node("gpu01", gpus=0, labels={controller.HARDWARE_LABEL: "2", "pool": "gpu"}, taints=[TAINT])
    defaults = {"kubeconfig": cluster.kubeconfig, "taint": TAINT, "wait_timeout": 30}
    with controller.running(cluster):
        yield lambda **options: ansible.module("gpu_stack", **defaults | options)


def actions(result):
    assert not result["failed"], result["msg"]
    return [step["action"] for step in result["plan"]]


def start_job(cluster):
    job = {"name": "job", "image": "lab.test/training", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"nodeName": "gpu01", "containers": [job]}
    cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "training"}, "spec": spec})


def driver_image(cluster):
    daemon = cluster.get("DaemonSet", "nvidia-driver-daemonset", "gpu-operator")
    return daemon["spec"]["template"]["spec"]["containers"][0]["image"]


def test_the_operator_is_pinned_and_never_restarts_a_driver_under_a_job(stack, cluster):
    operator = {"kind": "operator", "chart": OPERATOR_CHART}
    planned = stack(**operator, driver_version="580.173.02", check=True, diff=True)
    assert cluster.writes() == []
    installed = stack(**operator, driver_version="580.173.02")
    assert actions(planned) == actions(installed) == ["create", "install"]
    assert installed["nodes"] == [{"name": "gpu01", "gpus": 2}]
    assert ":580.173.02-" in driver_image(cluster)

    start_job(cluster)
    cluster.forget_calls()
    assert actions(stack(**operator)) == [], "a pin that is no longer declared must stay"
    assert "pod default/training on gpu01" in stack(**operator, driver_version="595.91.07")["msg"]
    assert "pod default/training on gpu01" in stack(**operator, state="absent")["msg"]
    assert cluster.writes() == []

    upgraded = stack(**operator, driver_version="595.91.07", mig_profile="all-1g.10gb", when_busy="evict")
    assert actions(upgraded) == ["cordon", "upgrade", "partition", "uncordon"]
    assert upgraded["nodes"] == [{"name": "gpu01", "gpus": 14}]
    assert ":595.91.07-" in driver_image(cluster)


def test_no_job_can_start_between_an_upgrades_check_and_the_end_of_its_rollout(stack, cluster):
    operator = {"kind": "operator", "chart": OPERATOR_CHART}
    assert actions(stack(**operator, driver_version="580.173.02"))
    # The new driver's pod cannot start, so the rollout stays under way.
    cluster.kubelet.settings.image_pull_fails = True

    stalled = stack(**operator, driver_version="595.91.07", wait_timeout=15)

    assert "stay cordoned" in stalled["msg"]
    assert cluster.get("Node", "gpu01")["spec"]["unschedulable"]
    cluster.kubelet.settings.image_pull_fails = False
    assert actions(stack(**operator)) == ["uncordon"]
    assert ":595.91.07-" in driver_image(cluster)


def test_an_operator_that_is_not_ours_stays_and_its_word_is_not_readiness(stack, ansible, cluster):
    theirs = {"name": "gpu-operator", "namespace": "gpu-operator", "binary_path": programs.helm(3)}
    assert actions(ansible.module("helm_release", kubeconfig=cluster.kubeconfig, chart=OPERATOR_CHART, **theirs))
    cluster.forget_calls()

    waited = stack(kind="operator", chart=OPERATOR_CHART, wait_timeout=2)

    assert cluster.request("GET", controller.POLICY_PATH)["status"]["state"] == "ready"
    assert "node gpu01 has no allocatable GPU" in waited["msg"]
    assert actions(stack(kind="operator", state="absent")) == []
    assert cluster.writes() == []


def test_the_role_shares_gpus_through_the_plugin_and_applies_every_form_of_manifest(stack, ansible, cluster, tmp_path):
    text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {size: '{{ 2 + 2 }}'} }\n"
    (tmp_path / "plain.yml").write_text(text % "plain")
    (tmp_path / "templated.yml.j2").write_text(text % "templated")
    inline = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "inline"}}
    host = {
        "gpufleet_connection": {"kubeconfig": cluster.kubeconfig},
        "gpufleet_gpu_taint": "dedicated=gpu:NoSchedule",
        "gpufleet_gpu_selector": "pool=gpu",
        "gpufleet_wait_timeout": 30,
        "gpu_stack_manifests": [inline, tmp_path / "plain.yml", tmp_path / "templated.yml.j2"],
    }
    plugin = {"gpu_stack_kind": "device_plugin", "gpu_stack_chart": PLUGIN_CHART, "gpu_stack_time_slicing": 4}
    play = [{"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.gpu_stack"]}]

    run = ansible.playbook(play, {"all": {"hosts": {"ml-east": host}}})
    assert run.rc == 0, run.output
    assert cluster.get("Namespace", "nvidia-device-plugin") is None
    assert cluster.get("ConfigMap", "inline")
    assert [cluster.get("ConfigMap", name)["data"]["size"] for name in ("plain", "templated")] == ["{{ 2 + 2 }}", "4"]

    run = ansible.playbook(play, {"all": {"hosts": {"ml-east": host | plugin}}})
    assert (run.rc, run.changed) == (0, 1), run.output
    assert cluster.get("Node", "gpu01")["status"]["allocatable"]["nvidia.com/gpu"] == "8"


def test_a_plan_defers_the_manifests_that_need_the_charts_namespace_or_kinds(ansible, cluster):
    manifests = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tuning", "namespace": "gpu-operator"}},
        {"apiVersion": "nvidia.com/v1alpha1", "kind": "NVIDIADriver", "metadata": {"name": "newer"}},
    ]
    host = {"gpufleet_connection": {"kubeconfig": cluster.kubeconfig}, "gpu_stack_manifests": manifests}
    operator = {"gpu_stack_kind": "operator", "gpu_stack_chart": OPERATOR_CHART}
    play = [{"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.gpu_stack"]}]

    planned = ansible.playbook(play, {"all": {"hosts": {"ml-east": host | operator}}}, "--check")
    assert planned.rc == 0, planned.output
    assert [(step["target"], step["deferred"]) for step in planned.result["plan"][-2:]] == [
        ("ConfigMap gpu-operator/tuning", True),
        ("NVIDIADriver newer", True),
    ]

    without_chart = ansible.playbook(play, {"all": {"hosts": {"ml-east": host}}}, "--check")
    assert "has no kind NVIDIADriver" in without_chart.result["msg"]
    assert cluster.writes() == []


@pytest.mark.parametrize("installed_by", [3, 4])
def test_an_edit_of_the_policy_is_named_and_blocks_no_later_upgrade(stack, cluster, installed_by):
    operator = {"kind": "operator", "chart": OPERATOR_CHART, "binary_path": programs.helm(4), "mig_strategy": "single"}
    assert actions(stack(**operator | {"binary_path": programs.helm(installed_by)}, driver_version="580.173.02"))
    policy = cluster.request("GET", controller.POLICY_PATH)

    cluster.patch(policy, {"spec": {"mig": {"strategy": "mixed"}}})
    assert "its MIG strategy is mixed, not single" in stack(**operator)["msg"]
    start_job(cluster)
    assert "default/training" in stack(**operator, device_plugin_version="v0.19.3")["msg"]

    cluster.patch(policy, {"spec": {"driver": {"version": "580.95.05"}, "mig": {"strategy": "single"}}})
    assert "upgrade" in actions(stack(**operator, driver_version="595.91.07", when_busy="evict", wait=False))
    assert cluster.request("GET", controller.POLICY_PATH)["spec"]["driver"]["version"] == "595.91.07"


@pytest.mark.parametrize(
    ("kind", "chart"), [("operator", OPERATOR_CHART), ("device_plugin", PLUGIN_CHART)], ids=["operator", "plugin"]
)
def test_one_pools_time_slicing_waits_only_for_that_pools_work(stack, cluster, kind, chart):
    labels = {controller.HARDWARE_LABEL: "1", "pool": "gpu", "nvidia.com/device-plugin.config": "time-slicing-4"}
    cluster.add_node("shared", gpus=0, labels=labels, taints=[TAINT])
    declared = {"kind": kind, "chart": chart, "label_selector": "pool=gpu"}
    assert actions(stack(**declared))
    start_job(cluster)

    sliced = stack(**declared, pool_time_slicing=[4])

    assert [f"{step['action']} {step['target']}" for step in sliced["plan"]][::2] == [
        "cordon node shared",
        "uncordon node shared",
    ], sliced
    wait_until(lambda: cluster.get("Node", "shared")["status"]["allocatable"]["nvidia.com/gpu"] == "4", "four shares")
    assert cluster.get("Node", "gpu01")["status"]["allocatable"]["nvidia.com/gpu"] == "2"
    assert actions(stack(**declared)) == [], "a node still asks for the configuration"
    assert "default/training" in stack(**declared, time_slicing=2)["msg"]


def test_a_pools_mig_profile_is_awaited_and_its_failure_named(stack, cluster):
    cluster.patch(cluster.get("Node", "gpu01"), {"metadata": {"labels": {controller.MIG: "all-9g.90gb"}}})

    failed = stack(kind="operator", chart=OPERATOR_CHART, pool_mig_profiles=["all-9g.90gb"])

    assert "could not apply all-9g.90gb to node gpu01" in failed["msg"]


def test_the_rollout_of_a_driver_that_an_nvidiadriver_makes_is_awaited(stack, cluster):
    operator = {
        "kind": "operator",
        "chart": OPERATOR_CHART,
        "values": {"driver": {"nvidiaDriverCRD": {"enabled": True}}},
    }
    assert actions(stack(**operator, driver_version="580.173.02"))
    cluster.kubelet.settings.image_pull_fails = True

    stalled = stack(**operator, driver_version="595.91.07", wait_timeout=18)

    assert "nvidia-gpu-driver-ubuntu24.04-5f9c has not rolled out 595.91.07" in stalled["msg"]


def test_a_removals_hook_that_never_ends_is_named_and_holds_up_no_later_run(stack):
    operator = {"kind": "operator", "chart": OPERATOR_CHART, "values": {"operator": {"cleanupCRD": True}}}
    assert actions(stack(**operator, wait=False))

    for _run in range(2):
        assert (
            "Job gpu-operator-cleanup-gpucluster has not finished"
            in stack(**operator, state="absent", wait_timeout=12)["msg"]
        )


def test_in_a_playbook_a_manifests_relative_path_starts_where_ansible_runs(ansible, cluster, tmp_path):
    (tmp_path / "quota.yml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: quota}}")
    fleet = eks_fleet({}, gpu_stack_manifests=["quota.yml"])

    succeeded(ansible.playbook("gpufleet.core.site", fleet, "--tags=cluster", cwd=tmp_path))

    assert cluster.get("ConfigMap", "quota")
