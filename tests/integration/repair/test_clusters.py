"""The load test in pods, and the playbook repair on each provider's pools."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.retire import Retirer
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.retire_plan import plan_cordon
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.state import read_nodes
from ansible_collections.gpufleet.core.plugins.module_utils._providers.clusters import CLUSTER_OPTIONS, connect
from fleets import EVERY_GPU, GATES, eks_fleet, failure, is_alive, run_workload, steps, succeeded
from gpu_reports import NEEDS_RESET, diagnosis
from lab.cluster.api import name_of

REPAIR, REPLACE = "gpufleet.core.repair", ("-e", "gpufleet_allow_replace=true")
PRESENT = {"nvidia.com/gpu.present": "true"}


@pytest.fixture
def load(warm, cluster):
    declared = {
        "kubeconfig": cluster.kubeconfig,
        "wait_timeout": 60,
        "level": "load",
        "label_selector": "kubernetes.io/os",
    }
    return lambda **options: warm.module("k8s_gpu_test", **declared | options)


def statuses(result):
    return {node["name"]: node["status"] for node in result["nodes"]}


def cordoned(cluster):
    return [name_of(node) for node in cluster.list("Node") if node["spec"].get("unschedulable")]


def test_idle_nodes_are_loaded_and_compared_and_one_with_any_user_of_its_gpus_is_not(load, cluster):
    for name in ("good", "fine", "slow", "flips", "half-full", "shared-unseen"):
        cluster.add_node(name, gpus=2)
    jobs = [
        cluster.run_job(node="half-full"),
        run_workload(cluster, "Job", "unseen", EVERY_GPU, nodeName="shared-unseen"),
    ]
    cluster.kubelet.settings.load_faults = {"slow": {"slow": -1}, "flips": {"flipped-bit": 1}}

    result = load()

    assert statuses(result) == {
        **dict.fromkeys(("good", "fine"), "passed"),
        **dict.fromkeys(("slow", "flips"), "failed"),
        **dict.fromkeys(("half-full", "shared-unseen"), "not tested"),
    }
    assert "On slow: GPU 0, 1 multiplies at 61% of the fleet's median" in result["msg"]
    assert ("half-full" in result["msg"], all(is_alive(cluster, job) for job in jobs)) == (False, True)
    assert cluster.list("Pod", "default", "gpufleet.core/test") == []


def test_a_pod_that_cannot_run_the_test_condemns_no_node_and_dcgm_needs_a_pinned_image(load, cluster):
    cluster.add_node("gpu", gpus=2)
    bare = {
        "image": "lab.test/base:minimal",
        "workload": {"image": "lab.test/own", "command": ["nvidia-smi", "-q", "-x"]},
    }
    declared, tolerated = load(**bare), load(**bare, if_not_tested="warn")
    assert (declared["failed"], "load_image has python3" in declared["msg"], declared["health"]) == (True, True, [])
    assert (tolerated["failed"], statuses(tolerated), len(tolerated["plan"])) == (False, {"gpu": "not tested"}, 3)

    assert "an exact tag" in load(level="dcgm", dcgm_image="lab.test:5000/dcgm:latest")["msg"]
    cluster.kubelet.settings.dcgm_output = diagnosis(3, "Fail")
    assert "On gpu: GPU 1 fails DCGM's test memory" in load(level="dcgm", dcgm_image="lab.test/dcgm:3.3.9")["msg"]


def test_a_hang_is_reported_though_its_container_never_ends(load, cluster):
    cluster.add_node("gpu")
    cluster.kubelet.settings.load_faults["gpu"] = {"hang": 0}
    cluster.kubelet.settings.stuck.add("gpu")

    assert "GPU 0 hung while it was multiplying" in load(duration=1, hang_timeout=3)["msg"]


@pytest.fixture
def crusoe(lab, cluster):
    lab.crusoe.add_cluster(cluster)
    yield lab.crusoe
    lab.crusoe.reset()


@pytest.fixture(params=["eks", "aks", "gke", "cmk"])
def pool_of_two(request, lab, cluster):
    """The inventory of a pool with two nodes, and how to count the machines that bill."""
    shared = {"gpufleet_name": "research", "gpufleet_wait_timeout": 60}
    if request.param == "eks":
        cluster.karpenter.install(GATES)
        inventory = eks_fleet({"gpu": {"strategy": "static", "reservation": {"instance_count": 2}}})
        return inventory, lambda: len(lab.aws.ec2.live_instances())
    if request.param == "aks":
        request.getfixturevalue("aks_cluster")
        pool = {"vm_size": "Standard_NV36ads_A10_v5", "subnet_address_prefixes": ["10.0.7.0/24"], "node_count": 2}
        host = shared | {"aks_resource_group": "rg-robotics", "aks_node_pools": {"gpu": pool}}
        return {"aks_clusters": {"hosts": {"robotics": host}}}, lambda: len(lab.azure.pools["gpu"].machines)
    if request.param == "gke":
        request.getfixturevalue("gke_cluster")
        pool = {"machine_type": "g2-standard-8", "node_count": 2, "zones": ["us-central1-a", "us-central1-b"]}
        host = shared | {"gke_location": "us-central1", "gke_node_pools": {"gpu": pool}}
        return {"gke_clusters": {"hosts": {"vision": host}}}, lambda: len(lab.google.pools["gpu"].instances)
    crusoe = request.getfixturevalue("crusoe")
    host = shared | {"cmk_project": "research", "cmk_node_pools": {"gpu": {"product_name": "l40s-48gb.1x", "count": 2}}}
    return {"cmk_clusters": {"hosts": {cluster.name: host}}}, lambda: len(crusoe.pools[0].instances)


def test_a_faulty_node_is_cordoned_and_with_consent_replaced_while_a_job_runs_on(
    ansible, cluster, pool_of_two, tmp_path
):
    inventory, machines = pool_of_two

    def run(playbook, *arguments):
        return ansible.playbook(playbook, inventory, "-e", f"gpu_repair_report_dir={tmp_path}", *arguments)

    def gpu_nodes():
        return sorted(name_of(node) for node in cluster.list("Node") if "nvidia.com/gpu" in node["status"]["capacity"])

    assert "TFLOP/S" in succeeded(run("site.yml")).stdout
    bad, good = gpu_nodes()
    job = cluster.run_job(node=good)
    cluster.kubelet.settings.load_faults[bad] = {"wrong-product": 0}

    refused = run(REPAIR)
    assert ("allow_replace" in failure(refused), cordoned(cluster), gpu_nodes()) == (True, [bad], [bad, good])
    assert "on multiprocessor 2 of 4" in next(tmp_path.glob(f"*{bad}.txt")).read_text()

    cluster.forget_calls()
    plan = tmp_path / "plan.json"
    planned = succeeded(run(REPAIR, "--check", "-e", f"gpufleet_plan_file={plan}"))
    assert cluster.writes() == []
    done = succeeded(run(REPAIR, "-e", f"gpufleet_approved_plan={plan}"))

    changes = [(step["action"], step["target"]) for step in steps(planned) if step["impact"]]
    # The run's own recheck of the plan comes first.
    assert [(step["action"], step["target"]) for step in steps(done) if step["impact"]] == changes * 2
    assert changes[0] == ("replace", f"node {bad}")
    [new] = set(gpu_nodes()) - {good}
    assert (new != bad, machines(), cordoned(cluster), is_alive(cluster, job)) == (True, 2, [], True)
    assert '"passed"' in cluster.get("Node", new)["metadata"]["annotations"]["gpufleet.core/load-test"]
    assert len(list(ansible.journal.glob("research/bad-gpu/*.json"))) == 1


def test_on_any_cluster_few_nodes_go_out_others_marks_are_respected_and_a_cured_node_comes_back(
    ansible, cluster, tmp_path
):
    for name in "abcd":
        cluster.add_node(name, labels=PRESENT)
    host = {"gpufleet_connection": {"kubeconfig": cluster.kubeconfig}, "gpu_repair_report_dir": tmp_path}
    settings = cluster.kubelet.settings

    def repair(*arguments):
        return ansible.playbook(REPAIR, {"gpu_clusters": {"hosts": {cluster.name: host}}}, *arguments)

    cluster.patch(cluster.get("Node", "d"), {"metadata": {"annotations": {"karpenter.sh/do-not-repair": "true"}}})
    settings.faults = {"a": NEEDS_RESET, "b": NEEDS_RESET}
    assert ("2 of 4 machines" in failure(repair()), cordoned(cluster)) == (True, [])

    cluster.patch(
        cluster.get("Node", "b"), {"metadata": {"labels": {"dgxc.nvidia.com/nvsentinel-state": "quarantined"}}}
    )
    settings.unpullable_images = {"public.ecr.aws/amazonlinux/amazonlinux:2023"}
    out = succeeded(repair("-e", "gpu_repair_max_out=2"))
    assert (cordoned(cluster), "b is faulty, and is left alone" in out.stdout) == (["a"], True)

    settings.faults = {}
    assert ("a stays cordoned" in succeeded(repair()).stdout, cordoned(cluster)) == (True, ["a"])
    settings.unpullable_images = set()
    assert (succeeded(repair()).changed, cordoned(cluster)) == (1, [])


def test_undoing_a_cordon_for_a_replacement_leaves_a_faulty_node_out_for_repair(cluster):
    defaults = {name: option.get("default") for name, option in CLUSTER_OPTIONS.items()}
    kube = connect(defaults | {"kubeconfig": str(cluster.kubeconfig)}, Deadline(30))
    marks = {"gpufleet.core/fenced": "repair", "gpufleet.core/reason": "GPU 0 is slow"}
    cluster.patch(cluster.add_node("bad"), {"metadata": {"annotations": marks}, "spec": {"unschedulable": True}})
    retirer = Retirer(kube)
    for step in steps_in(plan_cordon(read_nodes(kube), "it is outdated", fence="replacement")):
        retirer.apply(step.change)
    assert read_nodes(kube)[0].fence == "replacement"

    retirer.lift_cordons()

    [node] = read_nodes(kube)
    assert (node.is_in_repair, marks.items() <= node.annotations.items()) == (True, True)
