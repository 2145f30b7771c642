"""crusoe_node_pool and the role cmk, through Ansible, against the Crusoe stand-in and a real API server."""

import json

import pytest
from fleets import is_alive
from lab.crusoe.description import departures
from lab.crusoe.signing import ACCESS_KEY_ID, CLIENT_SECRET, SECRET_KEY, TOKEN
from lab.system import wait_until
from vm_driver import PUBLIC_KEY

L40S = "l40s-48gb.1x"
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}


@pytest.fixture
def crusoe(lab, cluster, ansible):
    lab.crusoe.add_cluster(cluster)
    yield lab.crusoe
    ansible.reset()
    lab.crusoe.reset()


@pytest.fixture
def start(ansible, cluster, crusoe):
    pool = {"fleet": "research", "cluster": cluster.name, "name": "gpu", "product_name": L40S, "wait_timeout": 30}
    return lambda **options: ansible.start_module("crusoe_node_pool", **(pool | options))


@pytest.fixture
def pool(start):
    return lambda **options: start(**options).wait().result


def actions(result):
    return [step["action"] for step in result["plan"]]


def taints_of_nodes(cluster):
    return [
        [taint for taint in node["spec"].get("taints", []) if not taint["key"].startswith("node.kubernetes.io/")]
        for node in cluster.list("Node")
    ]


def cordoned(cluster):
    return [node["metadata"]["name"] for node in cluster.list("Node") if node["spec"].get("unschedulable")]


@pytest.mark.parametrize("flipped", [False, True], ids=["as assumed", "the other way"])
def test_a_pool_from_creation_to_removal(pool, crusoe, cluster, flipped):
    if flipped:
        crusoe.settings.flip_unconfirmed()

    created = pool(count=2)
    assert (actions(created), created["failed"]) == (["create"], False), created
    assert taints_of_nodes(cluster) == [[GPU_TAINT]] * 2

    edited = pool(node_labels={"team": "vision"}, node_taints=["dedicated=ml:NoSchedule"])
    assert edited["pool"]["count"] == 2, edited
    assert edited["pool"]["node_taints"] == ["dedicated=ml:NoSchedule", "nvidia.com/gpu=present:NoSchedule"]
    assert len(cluster.list("Node", labels="team=vision")) == 2
    assert [len(taints) for taints in taints_of_nodes(cluster)] == [2, 2]

    assert actions(pool(count=1)) == ["cordon", "shrink", "terminate"]
    assert (len(cluster.list("Node")), cordoned(cluster)) == (1, [])

    assert actions(pool(state="absent")) == ["cordon", "delete"]
    assert (crusoe.pools, cluster.list("Node")) == ([], [])


def test_requests_and_replies_follow_the_swagger_file(test_data, pool, crusoe):
    swagger = json.loads((test_data / "crusoe/swagger-v1.json").read_text())
    pool(count=0, public_ip_type="none", ssh_public_key=PUBLIC_KEY, transport_partition_id="p")
    pool(node_pool_version="1.32")
    pool(state="absent")

    assert len({(each.method, each.route) for each in crusoe.exchanges}) == 11
    assert {found for each in crusoe.exchanges for found in departures(swagger, each)} == set()


def test_a_job_stops_a_shrink_and_a_delete_until_eviction_is_allowed(pool, crusoe, cluster):
    crusoe.add_pool(cluster, "gpu", L40S, 2)
    cluster.run_job()

    refused = pool(count=0, allow_adopt=True)
    assert "default/training" in refused["msg"]
    planned = pool(state="absent", check=True)
    assert planned["plan"][-1]["needs"] == ["when_busy", "allow_adopt"]
    assert (crusoe.writes(), cluster.writes()) == ([], [])

    assert actions(pool(state="absent", allow_adopt=True, when_busy="evict"))[-2:] == ["evict", "delete"]
    assert crusoe.pools == []


def test_a_shrink_ends_the_idle_vms_and_leaves_the_job_alone(pool, crusoe, cluster):
    held = crusoe.add_pool(cluster, "gpu", L40S, 3)
    busy = min(held.instances)
    job = cluster.run_job(node=held.instances[busy])
    crusoe.settings.operation_seconds = 1

    shrunk = pool(count=1, allow_adopt=True)

    assert not shrunk["failed"], shrunk["msg"]
    assert actions(shrunk) == [*["taint"] * 3, "cordon", "cordon", "shrink", "terminate", "terminate"], shrunk
    assert (list(held.instances), held.fields["count"], shrunk["billing"]) == ([busy], 1, [busy])
    assert (is_alive(cluster, job), cordoned(cluster)) == (True, [])


def test_a_refused_shrink_lifts_its_cordons(pool, crusoe, cluster):
    crusoe.add_pool(cluster, "gpu", L40S, 2)
    crusoe.fail("update_pool", "bad_request", 400)

    assert "Cannot shrink node pool gpu" in pool(count=1, allow_adopt=True)["msg"]
    assert cordoned(cluster) == []


def test_success_with_too_few_nodes_fails_and_the_next_run_asks_for_the_rest(pool, crusoe):
    crusoe.settings.stock = 1
    short = pool(count=2)
    assert "has 1 of 2 nodes: out of stock" in short["msg"]
    assert short["billing"] == list(crusoe.pools[0].instances)

    crusoe.settings.stock = None
    assert actions(pool(count=2)) == ["grow"]
    assert [len(each.instances) for each in crusoe.pools] == [2]


def test_a_lost_reply_and_a_second_run_give_one_pool(start, crusoe):
    crusoe.settings.listed_while_creating = False
    crusoe.settings.operation_seconds = 1.5
    crusoe.drop_reply("create_pool")

    results = [job.wait().result for job in [start(count=1), start(count=1)]]

    assert sorted((result["failed"], result["changed"]) for result in results) == [(False, False), (False, True)]
    assert (len(crusoe.calls("create_pool")), len(crusoe.pools)) == (1, 1)


def test_a_run_that_is_killed_at_its_request_is_finished_by_the_next(start, pool, crusoe):
    crusoe.settings.listed_while_creating = False
    crusoe.settings.operation_seconds = 2.5
    job = start(count=1)
    crusoe.after("create_pool", lambda _call: job.kill())
    job.wait()

    assert len(pool(count=1)["nodes"]) == 1
    assert len(crusoe.calls("create_pool")) == 1


def test_a_kubeconfig_for_another_cluster_stops_the_run(pool, crusoe, cluster):
    kubeconfig = json.loads(cluster.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"] = {"server": crusoe.url}

    assert f"but the Crusoe cluster {cluster.name} is at" in pool(count=1, kubeconfig=kubeconfig)["msg"]
    assert crusoe.writes() == []


def test_credentials_come_from_the_config_file_and_stay_out_of_the_output(ansible, crusoe, cluster, tmp_path):
    (tmp_path / ".crusoe").mkdir()
    (tmp_path / ".crusoe/config").write_text(
        f'profile = "work"\n[work]\naccess_key_id = "{ACCESS_KEY_ID}"\nsecret_key = "{SECRET_KEY}"\n'
        'default_project = "research"\n'
    )
    env = {"HOME": tmp_path, "CRUSOE_ACCESS_KEY_ID": None, "CRUSOE_SECRET_KEY": None}

    run = ansible.start_module("crusoe_node_pool_info", cluster="a/b?c", env=env, verbose=True).wait()

    assert "There is no cluster 'a/b?c'" in run.result["msg"]
    assert cluster.name in run.result["msg"]
    assert SECRET_KEY not in run.output


def test_the_role_taints_present_and_future_nodes_of_an_old_pool_and_purges(ansible, crusoe, cluster, tmp_path):
    crusoe.add_pool(cluster, "retired", L40S, 0, node_labels={"gpufleet.core/fleet": "research"})
    crusoe.add_pool(cluster, "foreign", "c1a.8x", 0)
    pools = {"old ": {"product_name": L40S, "count": "{{ 1 }}", "node_pool_version": "1.32", "journal": ""}}
    host = {"gpufleet_name": "research", "cmk_node_pools": pools, "cmk_purge": True, "gpufleet_wait_timeout": 30}
    # Simulated nodes run no container, so only the admission policy can act here.
    host |= {"gpu_taint_cover_late_labels": False}
    host |= {"cmk_journal": str(tmp_path / "fleet")}
    report = {"debug": {"msg": "{{ cmk_changed_pools }}"}}
    play = {"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.cmk"], "tasks": [report]}

    run = ansible.playbook([play], {"all": {"hosts": {cluster.name: host}}})

    assert run.result["msg"] == ["old", "retired"], run.output
    assert (tmp_path / "fleet").is_dir()
    assert not list(ansible.journal.rglob("*.json"))
    assert [each.fields["name"] for each in crusoe.pools] == ["foreign", "old"]
    crusoe.launch(crusoe.pools[-1])
    wait_until(lambda: taints_of_nodes(cluster) == [[GPU_TAINT]] * 2, "both nodes to be tainted", timeout=5)


def test_sharing_becomes_labels_and_changes_only_on_idle_nodes(pool, crusoe, cluster):
    made = pool(count=1, time_slicing=4)
    assert made["plan"][0]["reason"].endswith("; 4 pods share each GPU by time-slicing")
    [node] = [each["name"] for each in made["nodes"]]
    cluster.run_job(node=node)

    assert "default/training" in pool(time_slicing=2)["msg"]
    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    assert (
        actions(pool(time_slicing=2, check=True))
        == actions(pool(time_slicing=2))
        == ["cordon", "update", "uncordon", "update"]
    )

    assert cluster.get("Node", node)["metadata"]["labels"]["nvidia.com/device-plugin.config"] == "time-slicing-2"


def test_a_node_stays_cordoned_until_the_mig_manager_has_finished(pool, cluster):
    declared = {"product_name": "h100-80gb-sxm-ib.8x", "count": 1}
    node = cluster.get("Node", pool(**declared)["nodes"][0]["name"])
    cluster.patch(node, {"metadata": {"labels": {"nvidia.com/mig.config.state": "success"}}})

    assert "waiting for the MIG manager" in pool(**declared, mig_profile="all-1g.10gb", wait_timeout=3)["msg"]


def test_a_key_that_may_not_delete_vms_is_named_before_the_count_is_lowered(pool, crusoe):
    pool(count=2)
    crusoe.fail(lambda call: call.operation in ("get_vm", "list_vms", "delete_vm"), "unauthorized", 403, times=None)

    assert "Crusoe answered 403" in pool(count=1)["msg"]
    assert crusoe.pools[0].fields["count"] == 2


def test_a_service_account_signs_in_and_an_infiniband_pool_needs_a_partition(ansible, crusoe, cluster):
    environment = crusoe.service_account | {"CRUSOE_ACCESS_KEY_ID": None, "CRUSOE_SECRET_KEY": None}
    declared = {"fleet": "research", "cluster": cluster.name, "name": "gpu", "product_name": "h100-80gb-sxm-ib.8x"}

    def plan(**variables):
        return ansible.start_module(
            "crusoe_node_pool", check=True, verbose=True, env=environment | variables, count=1, **declared
        ).wait()

    planned, refused = plan(), plan(CRUSOE_CLIENT_SECRET="another-secret")

    assert planned.rc == 0, planned.result["msg"]
    assert actions(planned.result)[0] == "create"
    assert "joins no InfiniBand partition" in planned.output
    assert "invalid_client. Check CRUSOE_CLIENT_ID" in refused.result["msg"]
    assert not [each for each in (CLIENT_SECRET, TOKEN, "another-secret") if each in planned.output + refused.output]
