"""A removal takes what this fleet made or adopted, and nothing else that is declared."""

import pytest
from fleets import CONFIRMED, ONE_GPU, TEARDOWN, eks_fleet, run_workload, steps, succeeded, told
from lab.gpu_operator import OPERATOR_CHART, PLUGIN_CHART, controller
from lab.system import wait_until

pytestmark = pytest.mark.cluster_admin

NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}
QUOTA = {
    "apiVersion": "v1",
    "kind": "ResourceQuota",
    "metadata": {"name": "gpus", "namespace": "ml"},
    "spec": {"hard": {"requests.nvidia.com/gpu": "8"}},
}
VOLUME = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "checkpoints", "namespace": "ml"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Ti"}}},
}
STACK = {"gpu_stack_kind": "operator", "gpu_stack_chart": OPERATOR_CHART, "gpufleet_gpu_selector": "pool=gpu"}


@pytest.fixture
def manifests(warm, cluster):
    def run(**options):
        given = {"kubeconfig": str(cluster.kubeconfig), "definitions": [NAMESPACE, QUOTA], "fleet": "research"}
        result = warm.module("k8s_manifests", **given | {"wait_timeout": 60} | options)
        assert not result["failed"], result["msg"]
        return result

    return run


def actions(result):
    return [(step["action"], step["target"].split()[0]) for step in result["plan"]]


def test_teardown_leaves_a_namespace_that_it_did_not_make_and_what_others_keep_in_it(ansible, cluster):
    cluster.create(NAMESPACE)
    cluster.create(VOLUME)
    run_workload(cluster, "Job", "queued", ONE_GPU, namespace="ml", wait=False)
    inventory = eks_fleet({}, gpu_stack_manifests=[NAMESPACE, QUOTA])
    succeeded(ansible.playbook("site.yml", inventory, "--tags=cluster"))

    run = succeeded(ansible.playbook(TEARDOWN, inventory, *CONFIRMED))

    assert [step["target"] for step in steps(run)] == ["ResourceQuota ml/gpus"]
    assert "this fleet did not make it" in told(run)
    assert cluster.get("PersistentVolumeClaim", "checkpoints", "ml")
    assert cluster.get("Job", "queued", "ml")


def test_our_own_namespace_stays_while_it_holds_someone_elses_object(cluster, manifests):
    manifests()
    cluster.create(VOLUME)

    kept = manifests(state="absent", allow_adopt=True)

    assert actions(kept) == [("delete", "ResourceQuota")]
    assert "PersistentVolumeClaim checkpoints" in str(kept["warnings"])
    cluster.delete("PersistentVolumeClaim", "checkpoints", "ml")
    assert actions(manifests(state="absent")) == [("delete", "Namespace")]


def test_another_fleets_objects_stay_until_this_one_says_that_it_was_renamed(manifests):
    manifests(fleet="prod")

    assert actions(manifests(allow_adopt=True)) == actions(manifests(state="absent", allow_adopt=True)) == []
    assert [action for action, _kind in actions(manifests(fleet_moved_from="prod"))] == ["adopt", "adopt"]
    assert len(actions(manifests(state="absent", check=True))) == 2


@pytest.mark.parametrize("was_there", [False, True])
def test_objects_that_have_no_mark_are_adopted_if_gpufleet_made_them(cluster, manifests, was_there):
    """Release 0.1.0 applied manifests as they were, under the field manager gpufleet."""
    if was_there:
        cluster.create(NAMESPACE)
    for item in (NAMESPACE, QUOTA):
        cluster.apply(item, "gpufleet")
    wait_until(lambda: cluster.get("ResourceQuota", "gpus", "ml").get("status"), "the quota's status")
    kinds = ["ResourceQuota"] if was_there else ["Namespace", "ResourceQuota"]

    assert actions(manifests(state="absent")) == []
    assert actions(manifests()) == [("adopt", kind) for kind in kinds]
    assert actions(manifests()) == []
    assert actions(manifests(state="absent", check=True)) == [("delete", kind) for kind in reversed(kinds)]


def test_one_fleets_teardown_leaves_the_stack_of_another(ansible, cluster):
    cluster.add_node("gpu01", gpus=0, labels={controller.HARDWARE_LABEL: "2", "pool": "gpu"})
    with controller.running(cluster):
        succeeded(ansible.playbook("site.yml", eks_fleet({}, **STACK, gpufleet_name="prod"), "--tags=cluster"))

        run = ansible.playbook(TEARDOWN, eks_fleet({}, **STACK, gpu_stack_allow_adopt=True), *CONFIRMED)

    assert "which another fleet installed" in told(succeeded(run))
    assert cluster.list("Secret", "gpu-operator", labels="owner=helm")


def test_a_release_that_has_no_fleets_name_is_adopted_by_the_next_run_and_only_then_removed(warm, cluster):
    def stack(**options):
        given = {"kubeconfig": str(cluster.kubeconfig), "kind": "device_plugin", "chart": str(PLUGIN_CHART)}
        result = warm.module("gpu_stack", **given, platform="host", label_selector="pool=gpu", **options)
        assert not result["failed"], result["msg"]
        return [step["action"] for step in result["plan"]]

    assert "install" in stack()
    assert stack(fleet="research", state="absent") == []
    assert stack(fleet="research") == ["upgrade"]
    assert stack(fleet="research") == stack(fleet="prod", state="absent") == []
    assert stack(fleet="research", state="absent") == ["uninstall"]


def test_a_teardowns_plan_has_the_namespace_that_goes_after_our_release(ansible, cluster):
    namespace = NAMESPACE | {"metadata": {"name": "nvidia-device-plugin"}}
    plugin = {"gpu_stack_kind": "device_plugin", "gpu_stack_chart": PLUGIN_CHART, "gpu_stack_platform": "host"}
    inventory = eks_fleet({}, **plugin, gpu_stack_manifests=[namespace], gpu_stack_allow_adopt=True)
    succeeded(ansible.playbook("site.yml", inventory, "--tags=cluster"))

    runs = [succeeded(ansible.playbook(TEARDOWN, inventory, *mode)) for mode in (["--check"], CONFIRMED)]

    assert [[step["action"] for step in steps(run)] for run in runs] == [["uninstall", "delete"]] * 2
