"""aks_node_pools against the Azure and OSMO stand-ins and a real API server: through Ansible, and by its reconciler."""

import json

import pytest
from aks_driver import CLUSTER, COMMON, converge, run, run_killed, steps, use_only
from lab.azure.catalog import NAT_GATEWAY_ID, NSG_ID, SECRET, SYSTEM_SUBNET
from lab.calls import Refusal
from lab.osmo.service import TOKEN, Osmo
from lab.system import wait_until

POOL_LABEL = "kubernetes.azure.com/agentpool"
SPOT_TAINT = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"
GPU_TAINT = "nvidia.com/gpu:NoSchedule"
A10 = {"vm_size": "Standard_NV36ads_A10_v5", "subnet_address_prefixes": ["10.0.7.0/24"], "node_taints": [GPU_TAINT]}
H100 = A10 | {"vm_size": "Standard_NC40ads_H100_v5", "subnet_address_prefixes": ["10.0.8.0/24"]}
SCALING = {"should_enable_auto_scaling": True, "min_count": 0, "max_count": 4}
REPLACEMENT = {"h100": H100 | SCALING | {"replaces": "a10"}}


@pytest.fixture(autouse=True)
def logged_in(azure, aks_cluster, monkeypatch, tmp_path):
    use_only(monkeypatch, tmp_path, azure.environment)
    azure.settings.retry_after = None


@pytest.fixture
def service(aks_cluster):
    with Osmo(cluster=aks_cluster) as running:
        yield running


@pytest.fixture
def with_osmo(service):
    return {"osmo": {"url": service.url, "token": TOKEN}}


def nodes(cluster, pool):
    return [node["metadata"]["name"] for node in cluster.list("Node", labels=f"{POOL_LABEL}={pool}")]


def cordoned(cluster):
    return [node["metadata"]["name"] for node in cluster.list("Node") if node["spec"].get("unschedulable")]


def writes(azure):
    return [call.operation for call in azure.writes() if call.acted]


def test_the_modules_through_ansible(ansible, azure, aks_cluster):
    task = COMMON | {"node_pools": {"gpu": A10 | {"node_count": 2, "zones": [1], "gpu_driver": "None"}}}

    planned = ansible.module("aks_node_pools", check=True, diff=True, **task)
    assert (steps(planned), planned["changed_pools"]) == (["create subnet", "create node"], ["gpu"]), planned
    assert planned["diff"]["after"]["node pool gpu"]["node_count"] == 2
    assert not azure.writes()

    made = ansible.start_module("aks_node_pools", verbose=True, **task).wait()
    assert (made.result["plan"], made.result["changed_pools"]) == (planned["plan"], ["gpu"])
    assert not [secret for secret in (SECRET, *azure.entra.tokens) if secret in made.output]
    subnet = azure.subnets[azure.pools["gpu"].properties["vnetSubnetID"].rpartition("/")[2]]
    assert (subnet["networkSecurityGroup"]["id"], subnet["natGateway"]["id"]) == (NSG_ID, NAT_GATEWAY_ID)

    listed = ansible.module("aks_node_pools_info", **CLUSTER)["pools"]
    assert sorted(listed) == ["gpu", "system"]
    assert [listed["gpu"][key] for key in ("gpu_driver", "zones", "fleet")] == ["None", ["1"], "research"]

    selection = {"aks_cluster": "robotics", "resource_group": "rg-robotics", "label_selector": f"{POOL_LABEL}=gpu"}
    assert ansible.module("k8s_node_drain", state="cordoned", **selection)["changed"]
    assert cordoned(aks_cluster) == nodes(aks_cluster, "gpu")


def test_a_replacement_under_a_running_workflow(ansible, azure, aks_cluster, service, with_osmo):
    converge({"a10": A10 | {"node_count": 2}}, **with_osmo)
    service.submit("training", gpus=1)
    aks_cluster.wait_for("Pod", "training")
    assert "OSMO workflow training of ada in pool default" in run(REPLACEMENT, **with_osmo)["msg"]
    assert "h100" not in azure.pools

    capacity = []

    def count_gpus(_call):
        usable = (node for node in aks_cluster.list("Node") if not node["spec"].get("unschedulable"))
        capacity.append(sum(int(node["status"]["allocatable"].get("nvidia.com/gpu", 0)) for node in usable))

    azure.settings.scale_down_seconds = 0
    azure.before("list_pools", count_gpus, times=None)
    task = COMMON | with_osmo | {"node_pools": REPLACEMENT, "when_busy": "wait"}
    job = ansible.start_module("aks_node_pools", verbose=True, **task)
    wait_until(lambda: service.pools["a10"]["enable_maintenance"], "the old pool to close")
    polls = len(capacity)
    wait_until(lambda: len(capacity) > polls + 2, "the run to wait")
    assert (len(nodes(aks_cluster, "h100")), service.status("training")) == (2, "RUNNING")
    with pytest.raises(Refusal, match="maintenance"):
        service.submit("late", pool="a10")
    service.submit("next", gpus=1)
    assert aks_cluster.wait_for("Pod", "next")["spec"]["nodeName"] in nodes(aks_cluster, "h100")
    azure.settings.scale_down_seconds = None
    service.finish("training")

    done = job.wait()
    assert steps(done.result) == [
        *("create subnet", "create node", "configure OSMO", "close OSMO", "cordon node", "cordon node"),
        *("drop OSMO", "delete node", "release node", "delete subnet"),
    ], done.result
    assert (service.status("training"), service.status("next"), azure.killed) == ("COMPLETED", "RUNNING", [])
    assert min(capacity) == 2
    assert azure.pools["h100"].properties["minCount"] == 0
    assert TOKEN not in done.output


def test_killed_after_every_step_a_replacement_reaches_the_same_end(azure, aks_cluster, service, with_osmo):
    def end():
        pools = {name: pool.properties for name, pool in azure.pools.items()}
        osmo = (service.pools, service.pod_templates, service.resource_validations)
        return json.loads(json.dumps([pools, azure.subnets, osmo, cordoned(aks_cluster), writes(azure)]))

    converge({"a10": A10}, **with_osmo)
    azure.forget_calls()
    converge(REPLACEMENT, **with_osmo)
    undisturbed = end()
    converge(REPLACEMENT, state="absent", **with_osmo)
    assert (list(azure.pools), list(azure.subnets)) == (["system"], [SYSTEM_SUBNET])

    service.reset()
    converge({"a10": A10}, **with_osmo)
    azure.forget_calls()
    service.forget_calls()
    azure.settings.operation_seconds = 0.5
    kills, survived = 0, []
    while run_killed([azure, service], survived, REPLACEMENT, **with_osmo):
        kills += 1
        assert kills < 30, [(call.operation, call.params["name"]) for call in azure.writes() + service.writes()]
        assert nodes(aks_cluster, "a10") or nodes(aks_cluster, "h100")

    assert end() == undisturbed
    assert all((call.operation, call.params) in survived for call in azure.writes() + service.writes())
    assert kills == len(survived) + 1  # and the cordon


def test_twenty_converged_pools_take_as_many_reads_as_one(azure, aks_cluster, service, with_osmo):
    declared = {}
    for number in range(20):
        prefix = f"10.0.{100 + number}.0/24"
        subnet = azure.add_subnet(f"snet-aks-p{number}-terraform", prefix)
        spot = {"scaleSetPriority": "Spot", "scaleSetEvictionPolicy": "Delete", "nodeTaints": [GPU_TAINT]}
        azure.add_pool(f"p{number}", A10["vm_size"], vnetSubnetID=subnet, count=1, **spot)
        declared[f"p{number}"] = A10 | {"subnet_address_prefixes": [prefix], "priority": "Spot", "gpu_driver": None}

    def requests(node_pools):
        converge(node_pools, **with_osmo)
        assert not azure.writes()
        for each in (azure, service, aks_cluster):
            each.forget_calls()
        assert not converge(node_pools, **with_osmo)["changed"]
        assert azure.writes() + service.writes() + aks_cluster.writes() == []
        return [call.operation for call in azure.calls() + service.calls()], len(aks_cluster.calls())

    assert requests({"p0": declared["p0"]}) == requests(declared)


def test_the_old_pool_is_untouched_until_its_successor_is_healthy(azure, aks_cluster):
    converge({"a10": A10})
    azure.settings.sold_out.add(H100["vm_size"])
    for _attempt in range(2):
        failed = run(REPLACEMENT)
        assert "AllocationFailed" in failed["msg"]
        assert failed["changed"]

    azure.settings.sold_out.clear()
    azure.settings.gpus_appear = False
    assert "h100 to show 1 Ready node with GPUs (it has 0)" in run(REPLACEMENT, wait_timeout=1)["msg"]
    assert (azure.pools["h100"].state, len(nodes(aks_cluster, "a10"))) == ("Succeeded", 1)
    assert not aks_cluster.writes()


def test_a_successor_that_has_scaled_to_zero_is_raised_first(azure, aks_cluster):
    azure.settings.refuses_count_with_autoscaling = True
    converge({"a10": A10, "h100": H100 | SCALING})
    assert not nodes(aks_cluster, "h100")

    planned, done = (converge(REPLACEMENT, check=check) for check in (True, False))

    for result in (planned, done):
        listed = [(step["action"], step["impact"]) for step in result["plan"] if step["target"] == "node pool h100"]
        assert [action for action, _impact in listed] == ["scale", "hold", "release"]
        assert listed[0][1] == ["billable"]
        assert any("Remove 'replaces: a10'" in each for each in result["warnings"]) == (result is done)
    properties = azure.pools["h100"].properties
    assert [properties[key] for key in ("enableAutoScaling", "minCount", "count")] == [True, 0, 1]
    assert "a10" not in azure.pools


def test_a_successor_is_raised_after_each_spot_eviction(azure):
    converge({"a10": A10, "h100": H100 | SCALING | {"priority": "Spot"}})
    evictions = []

    def evict(call):
        pool = azure.pools["h100"]
        if len(evictions) < 2 and pool.state == "Succeeded" and pool.properties.get("minCount"):
            evictions.append(call)
            azure.change_pool("h100", count=0)

    azure.before("list_pools", evict, times=None)

    converge(REPLACEMENT, wait_timeout=15)

    assert (len(evictions), "a10" in azure.pools) == (2, False)


def test_a_pool_that_is_to_go_stops_growing_until_the_run_gives_up(azure, aks_cluster):
    converge({"gpu": A10 | SCALING | {"min_count": 1}})
    aks_cluster.run_job(node=nodes(aks_cluster, "gpu")[0])
    before = dict(azure.pools["gpu"].properties)

    result = run({"gpu": {"state": "absent"}}, when_busy="wait", wait_timeout=3)

    assert (steps(result), "Timed out" in result["msg"]) == (["pause autoscaler", "cordon node"], True)
    assert [call.params["properties"]["enableAutoScaling"] for call in azure.writes()[-2:]] == [False, True]
    assert (azure.pools["gpu"].properties, cordoned(aks_cluster)) == (before, [])


def test_an_update_to_a_pool_above_its_maximum_passes_the_busy_check(azure, aks_cluster):
    converge({"gpu": A10 | SCALING | {"node_count": 2}})
    converge({"gpu": {"max_count": 1}})
    aks_cluster.run_job(node=nodes(aks_cluster, "gpu")[1])
    azure.settings.update_enforces_range = True

    result = run({"gpu": {"tags": {"cost": "7"}}})

    assert (azure.killed, "pod default/training" in result["msg"]) == ([], True)


def test_a_shrink_that_fails_lifts_its_cordons_or_names_them(azure, aks_cluster):
    converge({"gpu": A10 | {"node_count": 2}})
    azure.fail("put_pool", times=None)
    assert "Cannot update node pool gpu" in run({"gpu": {"node_count": 1}})["msg"]
    assert cordoned(aks_cluster) == []

    azure.clear_faults()
    azure.settings.operation_seconds = 600
    message = run({"gpu": {"node_count": 1}}, wait_timeout=2)["msg"]
    assert [name in message for name in cordoned(aks_cluster)] == [True, True]
    assert "Cleaning up" not in message


def test_osmos_workflows_hold_back_a_shrink_and_its_default_is_not_moved_unasked(
    azure, aks_cluster, service, with_osmo
):
    pools = {"a10": A10 | {"node_count": 2}, "h100": H100}
    converge(pools, **with_osmo)
    refused = run(pools | {"a10": {"osmo": {"enabled": False}}}, **with_osmo)
    assert "a10: it is OSMO's default pool" in refused["msg"]

    # No node has room for it, so only OSMO knows that it is bound for the pool.
    service.submit("queued", pool="a10", gpus=8)
    for entry in ({"node_taints": ["a:NoExecute"]}, {"node_count": 1}):
        assert "OSMO workflow queued" in run(pools | {"a10": entry}, **with_osmo)["msg"]

    def finish_once_closed(_call):
        if service.pools["a10"]["enable_maintenance"] and not cordoned(aks_cluster):
            service.finish("queued")

    azure.before("list_pools", finish_once_closed, times=None)
    done = converge(pools | {"a10": {"node_count": 1}}, when_busy="wait", **with_osmo)
    assert steps(done)[:4] == ["close OSMO", "cordon node", "cordon node", "update node"]
    assert (service.pools["a10"]["enable_maintenance"], cordoned(aks_cluster)) == (False, [])


@pytest.mark.parametrize("flipped", [False, True], ids=["as assumed", "the other way"])
def test_a_spot_pool_changes_in_place_and_is_made_again(azure, aks_cluster, flipped):
    if flipped:
        for name in ("flat_errors", "async_header", "etags", "lowercase_ids", "lists_gpu_capability"):
            setattr(azure.settings, name, not getattr(azure.settings, name))
        azure.settings.size_change_rolls, azure.settings.page_size = True, 1
        azure.settings.subnet_release_seconds = 0.5
    pool = A10 | {"priority": "Spot", "node_labels": {"team": "vision"}, "tags": {"cost": 7}, "node_count": 1}
    converge({"gpu": pool})
    converge({"gpu": SCALING})
    assert azure.pools["gpu"].properties["nodeLabels"]["team"] == "vision"

    cleared = {"should_enable_auto_scaling": False, "node_count": 2, "node_labels": {}, "node_taints": [], "tags": {}}
    shown = converge({"gpu": pool | cleared})["pools"]["gpu"]
    assert {key: shown[key] for key in cleared} == cleared
    assert azure.pools["gpu"].properties["nodeTaints"] == [SPOT_TAINT]
    assert not aks_cluster.list("Node", labels="team")

    other = {"gpu": pool | {"vm_size": H100["vm_size"], "subnet_address_prefixes": ["10.0.6.0/23"]}}
    assert "Set allow_replace to true" in run(other)["msg"]
    planned, done = (converge(other, allow_replace=True, check=check) for check in (True, False))
    assert steps(planned) == steps(done)
    assert steps(done) == [
        "try the",
        *["cordon node"] * 2,
        "delete node",
        "delete subnet",
        "create subnet",
        "create node",
    ]
    assert not converge(other)["changed"]

    converge({}, purge=True)
    assert (list(azure.pools), list(azure.subnets)) == (["system"], [SYSTEM_SUBNET])


def test_osmo_follows_a_pool_that_is_made_again_and_reopens_after_a_time_out(aks_cluster, service, with_osmo):
    converge({"gpu": A10}, **with_osmo)
    service.submit("training", pool="gpu", gpus=1)
    aks_cluster.wait_for("Pod", "training")
    assert not converge({"gpu": {"node_count": 1}}, **with_osmo)["changed"]
    other = {"gpu": H100 | {"node_taints": ["team=vision:NoSchedule"]}}

    assert "workflow training" in run(other, allow_replace=True, when_busy="wait", wait_timeout=2, **with_osmo)["msg"]
    assert (service.pools["gpu"]["enable_maintenance"], service.status("training")) == (False, "RUNNING")

    planned, done = (
        converge(other, allow_replace=True, when_busy="evict", check=c, **with_osmo) for c in (True, False)
    )
    assert sorted(steps(planned)) == sorted(steps(done))
    service.submit("next", pool="gpu", gpus=1)
    assert [aks_cluster.wait_for("Pod", "next")["spec"]["nodeName"]] == nodes(aks_cluster, "gpu")


def test_whatever_evicts_passes_the_busy_check(azure, aks_cluster):
    converge({"gpu": A10 | {"node_count": 2}})
    job = aks_cluster.run_job(node=nodes(aks_cluster, "gpu")[1], labels={"app": "training"})
    azure.forget_calls()
    for entry in ({"node_count": 1}, SCALING | {"max_count": 1}, {"node_taints": ["a:NoExecute"]}, {"state": "absent"}):
        assert "pod default/training" in run({"gpu": entry})["msg"]
    assert "Timed out" in run({"gpu": {"node_count": 1}}, when_busy="wait", wait_timeout=1)["msg"]

    rules = {"minAvailable": 1, "selector": {"matchLabels": job["metadata"]["labels"]}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep"}, "spec": rules}
    aks_cluster.create(budget)
    wait_until(lambda: aks_cluster.get(budget["kind"], "keep")["status"]["currentHealthy"], "the budget to count")
    message = run({"gpu": {"state": "absent"}}, when_busy="evict", wait_timeout=1)["msg"]
    assert "default/training" in message
    assert "budget keep" in message
    assert (azure.writes(), cordoned(aks_cluster)) == ([], [])

    aks_cluster.delete("Pod", "training", gracePeriodSeconds=0)
    converge({"gpu": {"node_count": 1}})
    assert (len(nodes(aks_cluster, "gpu")), cordoned(aks_cluster), azure.killed) == (1, [], [])

    aks_cluster.delete("Node", nodes(aks_cluster, "gpu")[0])
    stale = aks_cluster.kubelet.node("stale", 1, "A10G")
    stale["metadata"]["labels"][POOL_LABEL] = "gpu"
    aks_cluster.create(stale)
    assert "vmss000002 (Kubernetes does not show it)" in run({"gpu": {"state": "absent"}})["msg"]


def test_a_busy_throttling_and_forgetful_azure(azure):
    azure.settings.cluster_busy, azure.settings.operation_seconds = True, 0.1
    azure.fail("put_subnet", "AnotherOperationInProgress", 409)
    azure.before("put_pool", lambda _call: setattr(azure.settings, "cluster_busy", False), nth=2)
    azure.drop_reply(lambda call: call.operation == "put_pool" and call.params["name"] == "b")
    azure.throttle("list_subnets")
    assert converge({"a": A10, "b": H100})["changed_pools"] == ["a", "b"]
    assert writes(azure) == ["put_subnet", "put_pool"] * 2

    azure.before("put_pool", lambda _call: azure.change_pool("a", nodeLabels={"theirs": "yes"}))
    converge({"a": {"node_count": 2}})
    assert "PreconditionFailed" in [call.error for call in azure.writes()]
    assert azure.pools["a"].properties["nodeLabels"] == {"theirs": "yes"}


def test_a_short_lived_token_is_renewed_during_a_run(azure):
    azure.settings.token_lifetime, azure.settings.operation_seconds = 2, 2.5

    assert converge({"cpu": {"vm_size": "Standard_D4ds_v5"}})["changed"]


def test_an_unreachable_private_endpoint_is_named_before_any_write(azure):
    azure.settings.private_address = azure.closed_url

    message = run({"gpu": A10}, wait_timeout=1)["msg"]

    assert f"robotics is private, and its endpoint {azure.closed_url} cannot be reached" in message
    assert not azure.writes()


def test_the_toolchains_pools_share_a_subnet_on_a_cluster_with_pod_subnets(azure):
    azure.pools["system"].properties["podSubnetID"] = pods = f"{azure.pools['system'].properties['vnetSubnetID']}-pods"
    cheap = A10 | {"priority": "Spot", "node_count": 0}
    steady = {"vm_size": A10["vm_size"], "subnet_pool_key": "cheap"}
    steady |= {"max_unavailable": "1", "undrainable_node_behavior": "Cordon"}
    # The entry that shares comes first by name.
    declared = {"cheap": cheap, "base": steady}

    planned = steps(run(declared, check=True))
    assert steps(converge(declared)) == planned == ["create subnet", "create node", "create node"]

    made = [azure.pools[name].properties for name in declared]
    assert (len({each["vnetSubnetID"] for each in made}), {each["podSubnetID"] for each in made}) == (1, {pods})
    assert made[1]["upgradeSettings"] == {"maxSurge": "0", "maxUnavailable": "1", "undrainableNodeBehavior": "Cordon"}
    assert steps(converge(declared)) == []
    converge(declared | {"base": steady | {"max_unavailable": None, "max_surge": "20%"}})
    assert azure.pools["base"].properties["upgradeSettings"]["maxSurge"] == "20%"
    converge(declared | {"cheap": cheap | {"state": "absent"}})
    assert len(azure.subnets) == 2
    converge(declared, state="absent")
    assert (list(azure.pools), len(azure.subnets)) == (["system"], 1)


@pytest.mark.parametrize("moment", ["at once", "in the operation"])
def test_a_pool_that_azure_will_not_make_again_is_never_deleted(azure, moment):
    converge(node_pools={"gpu": A10})
    rebuilt = {"node_pools": {"gpu": H100}, "allow_replace": True}
    if moment == "at once":
        azure.fail("put_pool", "RequestDisallowedByPolicy", 403, times=None)
    else:
        azure.settings.disallowed_sizes = {H100["vm_size"]}

    assert "RequestDisallowedByPolicy" in run(**rebuilt)["msg"]

    wait_until(lambda: sorted(azure.pools) == ["gpu", "system"], "the trial pool to go")
    assert (azure.pools["gpu"].properties["vmSize"], len(azure.pools["gpu"].machines)) == (A10["vm_size"], 1)


def test_a_trial_pool_has_no_node_and_does_not_outlast_the_next_run(azure):
    converge(node_pools={"gpu": A10})
    azure.fail("delete_pool", "BadRequest", 400)

    assert "Cannot delete trial pool" in run(node_pools={"gpu": H100}, allow_replace=True)["msg"]
    assert [len(pool.machines) for name, pool in azure.pools.items() if name.startswith("try")] == [0]

    converge(node_pools={"gpu": A10})
    assert sorted(azure.pools) == ["gpu", "system"]


def test_sharing_becomes_labels_and_changes_only_on_idle_nodes(azure, aks_cluster):
    made = converge(node_pools={"gpu": H100 | {"node_labels": {"team": "vision"}, "time_slicing": 4}})
    assert made["plan"][-1]["reason"].endswith("; 4 pods share each GPU by time-slicing")
    aks_cluster.run_job(node=nodes(aks_cluster, "gpu")[0])
    split = {"node_pools": {"gpu": {"time_slicing": 1, "mig_profile": "all-1g.12gb"}}}

    assert "default/training" in run(**split)["msg"]
    aks_cluster.delete("Pod", "training", gracePeriodSeconds=0)
    assert steps(converge(**split)) == ["cordon node", "update node", "uncordon node"]

    assert azure.pools["gpu"].properties["nodeLabels"] == {
        "team": "vision",
        "nvidia.com/device-plugin.config": "time-slicing-1",
        "nvidia.com/mig.config": "all-1g.12gb",
    }
