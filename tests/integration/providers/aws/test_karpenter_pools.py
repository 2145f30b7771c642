"""karpenter_node_pool and k8s_gpu_test on the real API server, with the Karpenter and EC2 stand-ins."""

import time

import pytest
from lab.aws.books import Instance
from lab.system import wait_until

SPOT, RESERVED = "spot-ondemand", "reserved-spot-ondemand"
NAME = "gpu-inf"
DECLARED = {"fleet": "research", "cluster": "ml-east", "name": NAME, "wait_timeout": 60}


@pytest.fixture
def pool(warm, cluster):
    cluster.karpenter.install()
    return lambda **options: warm.module("karpenter_node_pool", **DECLARED | options)


@pytest.fixture
def gpu_test(warm, cluster):
    defaults = {"eks_cluster": "ml-east", "node_pool": NAME, "wait_timeout": 60}
    return lambda **options: warm.module("k8s_gpu_test", **defaults | options)


def steps(result):
    return [f"{step['action']} {step['target'].split()[0]}" for step in result["plan"]]


def assert_unfenced(cluster):
    assert cluster.get("NodePool", NAME)["spec"]["limits"] == {"nvidia.com/gpu": "64"}
    assert not any(node["spec"].get("unschedulable") for node in cluster.list("Node"))


def test_the_plan_is_true_and_done_means_that_karpenter_lists_the_reservation(aws, ansible, cluster, pool):
    cluster.karpenter.settings.reservation_lag = 2
    planned = pool(strategy=RESERVED, check=True, diff=True)
    assert aws.writes() + cluster.writes() == []

    result = pool(strategy=RESERVED)

    order = ["create EC2NodeClass", "create reservation", "update EC2NodeClass", "create NodePool"]
    assert steps(planned) == steps(result) == order
    node_class = cluster.get("EC2NodeClass", NAME)
    assert [each["id"] for each in node_class["status"]["capacityReservations"]] == [result["reservation"]["id"]]
    assert node_class["spec"]["amiSelectorTerms"][0]["alias"].startswith("al2023@v2")
    assert ansible.module("karpenter_node_pool_info", cluster="ml-east")["pools"] == [
        result["pool"] | {"ready": True, "node_claims": []}
    ]

    aws.forget_calls()
    cluster.forget_calls()
    assert not pool(strategy=RESERVED)["changed"]
    assert not pool()["changed"]
    assert aws.writes() + cluster.writes() == []


def test_ready_from_an_older_generation_does_not_count_and_the_token_is_renewed(cluster, pool):
    pool()
    cluster.karpenter.settings.paused = True
    cluster.authenticator.reset()
    cluster.authenticator.token_lifetime = 3
    # A token that is signed in the same second would be the same one, which the API server remembers.
    time.sleep(1)

    result = pool(gpu_limit=8, wait_timeout=14)

    assert f"waiting for Karpenter to process NodePool {NAME}" in result["msg"]
    assert len(set(cluster.authenticator.accepted)) > 1
    assert "expired" in cluster.authenticator.refusals


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"reservation": {"instance_types": ["p5.48xlarge"]}, "instance_categories": ["g"]},
            "could never use a p5.48xlarge",
        ),
        (
            {"reservation": {"instance_types": ["g4dn.xlarge"]}, "min_instance_generation": 5},
            "could never use a g4dn.xlarge",
        ),
        ({"reservation": {"availability_zones": ["us-east-2d"]}}, "no node subnet in us-east-2d"),
        ({"reservation": {"instance_types": ["g6e.48xlarge"], "instance_count": 16}}, "128 GPUs, but gpu_limit is 64"),
        ({"ami_alias": "al2023@latest"}, "dated AL2023 release"),
        ({"cluster": "ml-north"}, "no EKS cluster 'ml-north'"),
    ],
)
def test_what_could_not_work_is_refused_before_any_spend(aws, cluster, pool, options, message):
    assert message in pool(strategy=RESERVED, **options)["msg"]
    assert aws.writes() + cluster.writes() == []


def test_the_api_server_judges_the_manifests_before_any_spend(aws, pool, test_data):
    result = pool(strategy=RESERVED, pool_overrides={"weight": 1000})

    assert f"NodePool {NAME} was refused" in result["msg"]
    assert aws.writes() == []


def test_two_clusters_keep_their_reservations_apart_even_with_the_journal_lost(aws, ansible, other_cluster, pool):
    other_cluster.karpenter.install()

    def converge():
        return [pool(cluster=name, strategy=RESERVED) for name in ("ml-east", "ml-west")]

    east, west = (result["reservation"]["id"] for result in converge())
    ansible.lose_journal()

    assert [(result["changed"], result["reservation"]["id"]) for result in converge()] == [(False, east), (False, west)]
    ansible.lose_journal()
    pool(state="absent")
    assert [each.id for each in aws.ec2.live_reservations()] == [west]
    assert "has another certificate authority" in pool(kubeconfig=other_cluster.kubeconfig)["msg"]


def test_nothing_is_bought_for_a_class_that_is_not_ready(aws, cluster, pool):
    cluster.karpenter.settings.paused = True

    assert f"EC2NodeClass {NAME}" in pool(strategy=RESERVED, wait_timeout=3)["msg"]
    assert aws.writes() == []


def test_a_pool_of_someone_elses_is_taken_over_only_with_consent_and_with_its_reservation(aws, cluster, pool):
    theirs = aws.ec2.reservations[pool(fleet="theirs", strategy=RESERVED)["reservation"]["id"]]
    assert "belongs to the fleet 'theirs'" in pool(state="absent")["msg"]

    for kind in ("NodePool", "EC2NodeClass"):
        cluster.patch(cluster.get(kind, NAME), {"metadata": {"annotations": None, "labels": None}})
    assert f"selects {theirs.id}" in pool(allow_adopt=True)["msg"]

    theirs.tags.clear()
    assert "allow_adopt" in pool(reservation={"id": theirs.id})["msg"]
    assert "allow_adopt" in pool(state="absent")["msg"]
    assert pool(allow_adopt=True, reservation={"id": theirs.id})["pool"]["fleet"] == "research"
    assert aws.ec2.live_reservations() == [theirs]


def test_a_switch_of_strategy_waits_for_work_and_releases_the_reservation_last(aws, cluster, pool):
    pool(strategy=SPOT)
    cluster.run_job(pool=NAME)
    assert "default/training" in pool(strategy=RESERVED)["msg"]
    assert aws.writes() == []

    cluster.karpenter.settings.consolidate_after = 0
    cluster.delete("Pod", "training")
    wait_until(lambda: not cluster.list("NodeClaim"), "the Spot node to go")
    cluster.karpenter.settings.consolidate_after = None
    pool(strategy=RESERVED)
    cluster.run_job(pool=NAME)
    cluster.forget_calls()
    assert "default/training" in pool(strategy=SPOT)["msg"]
    assert cluster.writes() == []

    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    running_at_cancel = []
    aws.before("CancelCapacityReservation", lambda _call: running_at_cancel.append(aws.ec2.live_instances()))
    result = pool(strategy=SPOT)
    assert not result["failed"], result["msg"]
    assert (result["pool"]["strategy"], result["pool"]["reservation_ids"], result["billing"]) == (SPOT, [], [])
    assert running_at_cancel == [[]]
    assert aws.ec2.live_reservations() == []


@pytest.mark.parametrize("job_on", [NAME, "borrower"])
def test_an_edit_that_replaces_nodes_needs_consent_and_idle_nodes_and_cordons_them(ansible, cluster, pool, job_on):
    """Karpenter does the replacing here. test_jobs.py has the default, under which the task does."""
    pool(long_jobs=False)
    ours = cluster.get("NodePool", NAME)
    cluster.apply({**ours, "metadata": {"name": "borrower"}, "status": {}})
    node = cluster.run_job(pool=job_on)["spec"]["nodeName"]
    newer = {"ami_alias": "al2023@v20261201", "long_jobs": False}

    _cordon, edit = pool(check=True, **newer)["plan"]
    assert (edit["needs"], edit["impact"]) == (["when_busy", "allow_replace"], ["disruptive"])
    assert node in edit["reason"]
    assert "default/training" in pool(allow_replace=True, **newer)["msg"]
    by_hand = {"apiVersion": ours["apiVersion"], "kind": "NodePool", "metadata": {"name": job_on}}
    ours_too = {"fleet": "research", "allow_adopt": True}
    removal = ansible.module("k8s_manifests", eks_cluster="ml-east", definitions=by_hand, state="absent", **ours_too)
    assert "default/training" in removal["msg"]

    cluster.karpenter.settings.replaces_drifted = False
    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    assert steps(pool(allow_replace=True, **newer)) == ["cordon node", "update EC2NodeClass"]
    assert cluster.get("Node", node)["spec"]["unschedulable"]


def test_removal_refuses_under_a_job_and_then_goes_in_the_safe_order(aws, cluster, pool):
    pool(strategy=RESERVED)
    cluster.run_job(pool=NAME)
    aws.forget_calls()
    cluster.forget_calls()

    assert "default/training" in pool(state="absent")["msg"]
    assert aws.writes() + cluster.writes() == []

    planned = pool(state="absent", when_busy="evict", check=True)
    left_at_cancel = []
    aws.before(
        "CancelCapacityReservation",
        lambda _call: left_at_cancel.extend(len(cluster.list(kind)) for kind in ("NodeClaim", "EC2NodeClass")),
    )
    result = pool(state="absent", when_busy="evict")

    order = [
        "fence NodePool",
        "cordon node",
        "evict pod",
        "delete NodePool",
        "cancel reservation",
        "delete EC2NodeClass",
    ]
    assert steps(planned) == steps(result) == order
    assert left_at_cancel == [0, 1]
    assert result["billing"] == aws.ec2.live_reservations() == cluster.list("EC2NodeClass") == []
    assert not pool(state="absent")["changed"]


def test_a_job_that_lands_after_the_first_look_stops_the_removal_and_the_fences_are_lifted(aws, cluster, pool):
    pool()
    node = cluster.run_job("earlier", pool=NAME)["spec"]["nodeName"]
    cluster.delete("Pod", "earlier", gracePeriodSeconds=0)

    def is_fenced(call):
        return call.operation == "DescribeInstances" and "cpu" in cluster.get("NodePool", NAME)["spec"]["limits"]

    landed = aws.before(is_fenced, lambda _call: cluster.run_job("late", node=node))

    assert "default/late" in pool(state="absent")["msg"]
    assert landed.fired
    assert_unfenced(cluster)


def test_waiting_for_work_keeps_the_pool_fenced_and_a_later_run_lifts_what_a_kill_left(ansible, cluster, pool):
    pool()
    node = cluster.run_job(pool=NAME)["spec"]["nodeName"]

    def start_waiting():
        job = ansible.start_module("karpenter_node_pool", **DECLARED, state="absent", when_busy="wait")
        wait_until(lambda: cluster.get("Node", node)["spec"].get("unschedulable"), "the cordon")
        return job

    start_waiting().kill()
    assert steps(pool()) == ["unfence NodePool", "uncordon node"]
    assert_unfenced(cluster)

    job = start_waiting()
    cluster.delete("Pod", "training")
    assert "evict pod" not in steps(job.wait().result)
    assert cluster.list("NodePool") == []


def test_an_instance_that_kubernetes_does_not_show_counts_as_busy(aws, pool):
    pool()
    tags = {"karpenter.sh/nodepool": NAME, "kubernetes.io/cluster/ml-east": "owned"}
    hidden = aws.ec2.launch(Instance("g6e.4xlarge", "us-east-2a", tags))

    assert f"machine {hidden.id} (Kubernetes does not show it)" in pool(state="absent")["msg"]
    assert "still bill" in pool(state="absent", when_busy="evict", wait_timeout=4)["msg"]


@pytest.mark.parametrize("listing", ["capacity-reservation-id", "tag:karpenter.sh/nodepool"])
def test_an_instance_that_ends_between_two_reads_does_not_block_the_removal(aws, warm, cluster, listing):
    cluster.karpenter.install()
    reservation = warm.module("karpenter_node_pool", **DECLARED, strategy=RESERVED)["reservation"]
    tags = {"karpenter.sh/nodepool": NAME, "kubernetes.io/cluster/ml-east": "owned"}
    ending = aws.ec2.occupy(reservation["id"], tags)
    ended = aws.after(lambda call: listing in str(call.params), lambda _call: aws.ec2.terminate(ending.id))

    result = warm.module("karpenter_node_pool", **DECLARED, state="absent")

    assert ended.fired
    assert (result.get("msg"), aws.ec2.live_reservations()) == (None, [])


def test_a_class_stuck_on_its_finalizer_does_not_prolong_the_bill(aws, cluster, pool):
    pool(strategy=RESERVED)
    cluster.karpenter.settings.class_stuck = True

    assert "iam:ListInstanceProfiles" in pool(state="absent", wait_timeout=5)["msg"]
    assert "is being deleted" in pool(strategy=RESERVED)["msg"]
    assert aws.ec2.live_reservations() == []


def test_the_gpu_test_says_where_it_ran_and_leaves_no_pod(cluster, pool, gpu_test):
    assert gpu_test(check=True)["plan"][0]["deferred"]
    assert "no NodePool" in gpu_test()["msg"]
    zone = pool(strategy=RESERVED)["reservation"]["availability_zone"]

    result = gpu_test()

    assert not result["failed"], result["msg"]
    [gpu] = result["gpus"]
    assert (gpu["name"], gpu["memory_total_mib"]) == ("NVIDIA L40S", 46068)
    assert (gpu["instance_type"], gpu["zone"], gpu["capacity_type"]) == ("g6e.4xlarge", zone, "reserved")
    assert cluster.get("Node", gpu["node"])
    assert (result["changed"], cluster.list("Pod", "default")) == (False, [])


@pytest.mark.parametrize(
    ("part", "switch", "value", "message"),
    [
        ("karpenter", "no_capacity", True, "InsufficientCapacityError"),
        ("kubelet", "image_pull_fails", True, "ImagePullBackOff"),
        ("kubelet", "nvidia_smi_fails", True, "couldn't communicate with the NVIDIA driver"),
    ],
)
def test_a_failed_gpu_test_says_why_and_leaves_no_pod(cluster, pool, gpu_test, part, switch, value, message):
    pool()
    setattr(getattr(cluster, part).settings, switch, value)

    result = gpu_test(wait_timeout=6 if part == "karpenter" else 60)

    assert message in result["msg"]
    assert cluster.list("Pod", "default") == []
