"""The OSMO reconciler, through the real runner, against the stand-in."""

import json
from copy import deepcopy

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.marks import Mark
from ansible_collections.gpufleet.core.plugins.module_utils._core.policy import Policy
from ansible_collections.gpufleet.core.plugins.module_utils._core.runner import Runner
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.config import Config
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.manager import OsmoManager
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.plan import (
    OsmoWorld,
    live_work,
    osmo_warnings,
    plan_close,
    plan_drop,
)
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.reconciler import (
    OsmoReconciler,
    generated,
)
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.spec import OSMO_OPTIONS, OsmoSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pool_map import parse_pools
from lab.calls import Refusal
from lab.osmo import Osmo, openapi
from lab.osmo.service import TOKEN

GPU = {
    "vm_size": "Standard_NV36ads_A10_v5",
    "priority": "Spot",
    "should_enable_auto_scaling": True,
    "min_count": 0,
    "max_count": 2,
    "node_taints": ["nvidia.com/gpu:NoSchedule"],
}
CPU = {"vm_size": "Standard_D8ds_v5", "node_count": 1}
BOTH = {"gpu": GPU, "cpu": CPU}


@pytest.fixture(scope="module")
def service():
    with Osmo() as running:
        yield running


@pytest.fixture
def osmo(service, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    service.reset()
    yield service
    assert service.calls(lambda call: call.error in ("SCHEMA", "USAGE")) == []


@pytest.fixture
def run(osmo):
    def converge(node_pools, check=False, seconds=20, **given):
        options = dict.fromkeys(OSMO_OPTIONS) | {"url": osmo.url, "token": TOKEN, "fleet": "lab", "cluster": "robotics"}
        options |= {"node_pools": node_pools, "state": "present", "purge": True, "allow_adopt": False} | given
        deadline = Deadline(seconds)
        runner = Runner(OsmoReconciler(options, deadline), Policy.from_options(options, check), deadline)
        osmo.forget_calls()
        runner.run()
        return runner.result(with_diff=True)

    return converge


def selecting(selector):
    return {"gpu": GPU | {"osmo": {"pod_template": {"spec": {"nodeSelector": selector}}}}}


def state(osmo):
    return deepcopy((osmo.pools, osmo.pod_templates, osmo.resource_validations, osmo.backends))


def templates(osmo, pool, platform):
    return osmo.pools[pool]["common_pod_template"] + osmo.pools[pool]["platforms"][platform]["override_pod_template"]


def written(osmo):
    return [f"{call.operation} {call.params['name']}" for call in osmo.writes()]


def test_a_template_selects_on_the_pool_label_and_tolerates_the_undeclared_spot_taint():
    documents, warnings = generated(BOTH, {})

    spec = documents["pod_templates"]["aks_gpu"]["spec"]
    assert spec["nodeSelector"] == {"kubernetes.azure.com/agentpool": "gpu"}
    assert spec["tolerations"] == [
        {"key": "kubernetes.azure.com/scalesetpriority", "operator": "Equal", "value": "spot", "effect": "NoSchedule"},
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    ]
    assert documents["pools"]["default"]["default_platform"] == "cpu_platform"
    assert "cpu, the first by name" in warnings[0]
    assert documents["pools"]["gpu"]["common_resource_validations"] == []
    assert documents["pools"]["cpu"]["common_pod_template"] == ["default_ctrl"]


def test_a_pool_without_a_kai_queue_is_named_on_every_run():
    spec = OsmoSpec.from_options({"default_pool": "gpu"}, None, parse_pools(BOTH))
    config = Config(pools=generated(BOTH, {})[0]["pools"], backends={"default": {"k8s_namespace": "jobs"}})

    [warning] = osmo_warnings(OsmoWorld(config, config, queues=frozenset({"osmo-pool-jobs-cpu"})), spec)
    assert "gpu has no KAI queue yet (osmo-pool-jobs-gpu)" in warning


def test_overrides_merge_on_top_and_settle(osmo, run):
    osmo.pod_templates["shm"] = {"metadata": {"labels": {"shm": "large"}}}
    container = {"name": "{{USER_CONTAINER_NAME}}", "env": [{"name": "RUN", "value": "{{WF_ID}}"}]}
    overrides = {
        "pool": {"resources": {"gpu": {"guarantee": 4}}, "max_exec_timeout": "2d"},
        "platform": {"override_pod_template": ["shm"]},
        "pod_template": {"spec": {"containers": [container], "volumes": [{"name": "shm", "emptyDir": {}}]}},
    }
    pools = {"gpu": GPU | {"osmo": overrides}, "system": CPU | {"osmo": {"enabled": False}}}
    run(pools)

    [merged] = osmo.pod_templates["aks_gpu"]["spec"]["containers"]
    assert (merged["env"], merged["resources"]["limits"]["nvidia.com/gpu"]) == (container["env"], "{{USER_GPU}}")
    for pool in ("gpu", "default"):
        assert templates(osmo, pool, "gpu_platform")[2:] == ["aks_gpu", "workload_identity", "shm"]
    assert osmo.pools["gpu"]["resources"]["gpu"]["guarantee"] == 4
    assert "system" not in osmo.pools
    assert not run(pools)["changed"]


@pytest.mark.parametrize("version", ["6.2", "6.3"])
def test_pools_come_and_go_in_a_safe_order(osmo, run, version):
    osmo.version = version
    settings = {"default_pool": "gpu", "backend_settings": {"scheduler_settings": {"scheduler_timeout": 60}}}
    planned = run(BOTH, check=True, **settings)
    assert written(osmo) == []

    result = run(BOTH, **settings)
    assert result["plan"] == planned["plan"]
    assert [call.operation for call in osmo.writes()] == [
        "PUT resource_validation",
        *["PUT pod_template"] * 2,
        "POST backend",
        *["PUT pool"] * 3,
    ]
    assert osmo.backends["default"]["scheduler_settings"]["scheduler_timeout"] == 60

    run({"gpu": GPU}, **settings)
    assert written(osmo) == [
        "PUT resource_validation gpufleet_closed",
        "PUT pool cpu",
        "DELETE pool cpu",
        "DELETE pod_template aks_cpu",
        "DELETE resource_validation gpufleet_closed",
        "DELETE resource_validation gpufleet_no_gpu",
    ]


def test_the_stand_in_refuses_what_the_api_description_does(test_data):
    if openapi.description("6.3") is None:
        pytest.skip("no OpenAPI files")
    assert openapi.violations("6.3", "PUT", "/api/configs/pool/a", {}, {"configs": {}})
    assert openapi.violations("6.2", "GET", "/api/workflow", {"statuses": ["BUSY"]}, None)


def test_a_change_of_counts_writes_nothing_and_reads_as_much_for_twenty_pools(osmo, run):
    pools = {f"gpu{number}": GPU | {"priority": "Regular", "min_count": 1} for number in range(20)}
    run(pools)
    run({name: pool | {"min_count": 0, "max_count": 9} for name, pool in pools.items()})

    assert written(osmo) == []
    assert len(osmo.calls()) == 6


@pytest.mark.parametrize("pool", ["gpu", "default"])
def test_a_pool_with_no_nodes_accepts_submissions(osmo, run, pool):
    result = run(BOTH, default_pool="gpu")

    osmo.submit("train", pool, gpus=1)
    assert any("does not use default_cpu" in warning for warning in result["warnings"])
    with pytest.raises(Refusal, match="no resources"):
        osmo.submit("checked", "default", platform="default")


def test_only_gpu_pools_ask_for_gpus_and_all_inherit_the_identity(osmo, run):
    theirs = osmo.pod("a", "default", "default")
    run({"cpu": CPU})
    run(BOTH)

    for pool, asks in (("cpu", False), ("default", False), ("gpu", True)):
        pod = osmo.pod("a", pool)
        assert ("nvidia.com/gpu" in json.dumps(pod["spec"]["containers"])) == asks
        assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert osmo.pod("a", "default", "default") == theirs


def test_new_pools_inherit_variables_and_what_the_default_pool_gains_in_the_same_run(osmo, run):
    osmo.pod_templates["vault"] = {"metadata": {"labels": {"vault": "on"}}}
    osmo.pools["default"]["platforms"]["default"]["default_variables"] = {"TEAM": "arm", "USER_GPU": 1}
    run(BOTH | {"gpu": GPU | {"osmo": {"platform": {"override_pod_template": ["vault"]}}}}, default_pool="gpu")

    assert templates(osmo, "cpu", "cpu_platform") == ["default_ctrl", "aks_cpu", "workload_identity", "vault"]
    assert osmo.pools["cpu"]["platforms"]["cpu_platform"]["default_variables"] == {"TEAM": "arm"}
    assert "default_cpu" in osmo.pools["cpu"]["common_resource_validations"]


@pytest.mark.parametrize("pool_is_older", [False, True])
def test_a_cpu_default_pool_keeps_the_order_of_another_platform_s_templates(osmo, run, pool_is_older):
    if pool_is_older:
        run(BOTH, default_pool="gpu")
    osmo.pod_templates["site"] = {"metadata": {"labels": {"site": "lab"}}}
    osmo.pools["default"]["common_pod_template"].append("site")
    theirs = templates(osmo, "default", "default")
    run(BOTH, default_pool="cpu")

    assert templates(osmo, "default", "default") == theirs
    assert templates(osmo, "default", "cpu_platform") == ["default_ctrl", "site", "aks_cpu", "workload_identity"]
    assert not run(BOTH, default_pool="cpu")["changed"]


def test_the_identity_outlasts_the_last_pool(osmo, run):
    run({"gpu": GPU})
    del osmo.pools["default"]["platforms"]["default"]
    run({})
    assert osmo.pools["default"]["platforms"] == {}
    result = run({"h100": GPU})

    assert "workload_identity" in templates(osmo, "h100", "h100_platform")
    assert "to inherit from" not in str(result["warnings"])
    assert "no default pool for far to inherit from" in str(run({"far": CPU}, cluster="b", shared_pool="b")["warnings"])


def test_someone_else_s_platform_of_the_same_name_is_refused(osmo, run):
    osmo.pools["default"]["platforms"]["gpu_platform"] = deepcopy(osmo.pools["default"]["platforms"]["default"])

    with pytest.raises(FleetError, match="has a platform gpu_platform that is not"):
        run({"gpu": GPU})
    assert written(osmo) == []


def test_min_count_changes_nothing_where_autoscaling_is_unset(run):
    pool = {"vm_size": GPU["vm_size"], "min_count": 1, "max_count": 2}
    run({"gpu": pool})

    assert not run({"gpu": pool | {"min_count": 0}})["changed"]


def test_later_work_counts_for_a_node_pool_that_cannot_be_closed(osmo):
    spec = OsmoSpec.from_options({"url": osmo.url, "token": TOKEN}, Mark("lab", "robotics", ""), {})
    manager = OsmoManager(spec, Deadline(20), connect=lambda: None)
    assert plan_close(manager.observe({}), spec, "gpu") == []
    osmo.workflows["later"] = {"name": "later", "user": "bo", "pool": "default", "status": "RUNNING"}

    assert live_work(manager.observe({}), spec, "gpu") == ("OSMO workflow later of bo in pool default",)


def test_a_script_s_pool_is_taken_over_and_keeps_what_was_set_by_hand(osmo, run):
    osmo.pod_templates["aks_gpu"] = {"spec": {"nodeSelector": {"node.kubernetes.io/instance-type": GPU["vm_size"]}}}
    osmo.pod_templates["zone"] = {"spec": {"nodeSelector": {"topology.kubernetes.io/zone": "1"}}}
    platform = osmo.pools["default"]["platforms"]["default"] | {"override_pod_template": ["aks_gpu", "zone"]}
    mine = {"platforms": {"gpu_platform": platform}, "enable_maintenance": True, "max_exec_timeout": "3d"}
    osmo.pools["gpu"] = deepcopy(osmo.pools["default"]) | mine | {"default_platform": "gpu_platform"}
    run({"gpu": GPU})

    assert (osmo.pools["gpu"]["enable_maintenance"], osmo.pools["gpu"]["max_exec_timeout"]) == (True, "3d")
    assert set(osmo.pod("a", "gpu")["spec"]["nodeSelector"]) == {
        "kubernetes.azure.com/agentpool",
        "topology.kubernetes.io/zone",
    }


def test_taints_that_the_map_leaves_unset_stay_tolerated(run):
    run({"gpu": GPU})

    assert not run({"gpu": {"vm_size": GPU["vm_size"]}})["changed"]


@pytest.mark.parametrize("pool", ["gpu", "default"])
def test_another_user_s_workflow_refuses_the_removal_before_any_write(osmo, run, pool):
    run(BOTH, default_pool="gpu")
    osmo.page_size = 2
    for number in range(3):
        osmo.workflows[f"other{number}"] = {"name": f"other{number}", "user": "bo", "pool": "cpu", "status": "PENDING"}
    osmo.submit("train", pool)

    with pytest.raises(FleetError, match=f"running: OSMO workflow train of ada in pool {pool}[.]"):
        run({"cpu": CPU}, default_pool="cpu")
    assert written(osmo) == []


def test_workflows_that_cannot_be_listed_count_as_work(osmo, run):
    run(BOTH)
    osmo.fail("GET workflow", status=403, times=None)

    with pytest.raises(FleetError, match="cannot tell which OSMO workflows use gpu"):
        run({"cpu": CPU})
    assert run({"cpu": CPU}, when_busy="evict")["changed"]


def test_the_wait_is_behind_a_fence_and_later_work_on_the_shared_pool_does_not_prolong_it(osmo, run):
    run(BOTH, default_pool="gpu")
    osmo.submit("train")
    refused = []

    def users_carry_on(_call):
        osmo.expire_logins()
        osmo.submit("later")
        for where in ({"pool": "gpu"}, {"pool": "gpu", "user": "admin"}, {"platform": "gpu_platform"}):
            try:
                osmo.submit("late", **where)
            except Refusal as refusal:
                refused.append(refusal.message)
        osmo.finish("train")

    osmo.after("GET workflow", users_carry_on, nth=5)
    run({"h100": GPU}, default_pool="h100", when_busy="wait")

    assert len(refused) == 3
    assert "maintenance" in refused[0]
    assert (osmo.status("train"), osmo.status("later")) == ("COMPLETED", "RUNNING")
    assert sorted(osmo.pools) == ["default", "h100"]
    assert sorted(osmo.pools["default"]["platforms"]) == ["default", "h100_platform"]


def test_later_work_does_not_make_a_dropped_pool_s_nodes_busy_again(osmo, run):
    run(BOTH)
    spec = OsmoSpec.from_options({"url": osmo.url, "token": TOKEN}, Mark("lab", "robotics", ""), {})
    manager = OsmoManager(spec, Deadline(20), connect=lambda: None)
    manager.observe({})
    osmo.workflows["early"] = {"name": "early", "user": "bo", "pool": "default", "status": "RUNNING"}
    for piece in (plan_close, plan_drop):
        manager.apply(piece(manager.observe({}), spec, "gpu")[0].change)
    osmo.workflows["later"] = osmo.workflows["early"] | {"name": "later"}

    assert live_work(manager.observe({}), spec, "gpu") == ("OSMO workflow early of bo in pool default",)


@pytest.mark.parametrize("in_maintenance", [False, True])
def test_a_refusal_lifts_our_fence_and_no_other(osmo, run, in_maintenance):
    run(BOTH)
    osmo.pools["gpu"]["enable_maintenance"] = in_maintenance
    before = state(osmo)
    osmo.before("PUT resource_validation", lambda _call: osmo.submit("racing", "gpu", user="admin"))

    with pytest.raises(FleetError, match="workflow racing"):
        run({"cpu": CPU})
    assert state(osmo) == before


def test_a_run_that_stops_at_any_write_is_finished_by_the_next(osmo, run):
    def swap(stop_at):
        osmo.reset()
        run(BOTH, default_pool="gpu")
        if stop_at:
            osmo.fail(lambda call: call.writes, status=403, nth=stop_at, times=None)
            with pytest.raises(FleetError, match="403"):
                run({"h100": GPU, "cpu": CPU}, default_pool="h100")
            osmo.clear_faults()
        run({"h100": GPU, "cpu": CPU}, default_pool="h100")
        return state(osmo)

    expected = swap(0)
    for stop_at in range(1, len(osmo.writes()) + 1):
        assert swap(stop_at) == expected, stop_at


def test_teardown_leaves_what_others_made(osmo, run):
    run({"far": CPU}, cluster="other", shared_pool="elsewhere")
    theirs = osmo.pod("a")
    run(BOTH)
    run(BOTH, state="absent")

    assert sorted(osmo.pools) == ["default", "elsewhere", "far"]
    assert [name for name in osmo.pod_templates if name.startswith("aks_")] == ["aks_far"]
    assert osmo.pod("a") == theirs


def test_a_replaced_or_unpurged_pool_stays_with_a_warning(osmo, run):
    run(BOTH)
    result = run({"h100": GPU | {"replaces": "gpu"}}, purge=False, default_pool="h100")

    assert {"cpu", "gpu", "h100"} <= set(osmo.pools)
    assert sum("OSMO keeps the pool" in warning for warning in result["warnings"]) == 2


@pytest.mark.parametrize(
    ("pools", "options", "message"),
    [
        (BOTH, {"default_pool": "nope"}, "default_pool is 'nope'"),
        (BOTH | {"gpu": {"state": "absent"}}, {"default_pool": "gpu"}, "which is going"),
        ({"cpu": CPU}, {}, "gpu: it is OSMO's default pool"),
        (BOTH | {"cpu": {"state": "absent", "protected": True}}, {}, "set protected to false"),
        ({"gpu": {"state": "absent"}}, {"default_pool": "gpu"}, "no node pool stays"),
        ({}, {"default_pool": "gpu"}, "no node pool stays"),
        (selecting("agentpool=gpu"), {}, "nodeSelector must be a mapping"),
        (selecting(None), {}, "removes or changes the selector"),
        (selecting({"kubernetes.azure.com/agentpool": None}), {}, "removes or changes the selector"),
        (BOTH, {"backend": "west"}, "no backend 'west'"),
        (BOTH, {"cluster": "other"}, "belongs to the cluster robotics"),
        (BOTH, {"token": "x" * 43}, "Check token"),
        (BOTH, {"url": "osmo"}, "not a plain URL"),
        (BOTH, {"mode": "configmap"}, "needs namespace"),
        ({"gpu": GPU | {"osmo": {"pool": {"max_exec_timout": "1d"}}}}, {}, "Did you mean 'max_exec_timeout'"),
        ({"gpu": GPU | {"osmo": {"platform": {"override_pod_template": ["nope"]}}}}, {}, "nope, which OSMO lacks"),
        ({"gpu": GPU | {"osmo": {"platform": {"override_pod_template": [{}]}}}}, {}, "must be a list of"),
        ({"gpu": GPU | {"osmo": {"pod_template": {"spec": {"containers": "x"}}}}}, {}, "must be a list of"),
    ],
)
def test_bad_input_is_refused_before_any_write(osmo, run, pools, options, message):
    run(BOTH, default_pool="gpu")
    osmo.forget_calls()

    with pytest.raises(FleetError, match=message):
        run(pools, **options)
    assert written(osmo) == []


def test_retired_writes_name_the_other_modes(osmo, run):
    osmo.writes_retired = True

    with pytest.raises(FleetError, match="Set mode to 'configmap' or 'values'"):
        run(BOTH)


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ({"pod_template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}, "has one with no key"),
        ({"pool": {"resources": {"gpu": {"guarantee": "four"}}}}, "guarantee must be a whole number"),
        ({"pool": {"resources": {"gpu": {"guarantee": "4"}}}}, "guarantee must be a whole number"),
        ({"pool": {"resources": {"gpu": {"guaranteed": 4}}}}, "Did you mean 'guarantee'"),
        *(({"pool": {"max_exec_timeout": each}}, "one number and its unit") for each in ("1d12h", "48", "two days")),
    ],
)
def test_a_value_that_osmo_stores_and_then_fails_on_is_refused(overrides, complaint):
    with pytest.raises(FleetError, match=complaint):
        generated({"gpu": GPU | {"osmo": overrides}}, {})


def test_a_stock_template_never_comes_after_ours(osmo, run):
    run(BOTH, default_pool="cpu")
    run(BOTH, state="absent")

    run({"gpu": GPU})

    listed = templates(osmo, "gpu", "gpu_platform")
    assert listed.index("default_user") < listed.index("aks_gpu")


def test_a_template_that_osmo_stores_and_fails_on_is_undone_and_fails_again(osmo, run):
    run(BOTH)
    before = state(osmo)
    broken = GPU | {"osmo": {"pod_template": {"metadata": {"labels": {"rack": "7"}}}}}
    osmo.fail(lambda call: call.writes and "rack" in str(call.params), after_acting=True, times=None)

    for _run in range(2):
        with pytest.raises(FleetError, match="our change to POD_TEMPLATE aks_gpu, which was undone"):
            run(BOTH | {"gpu": broken})
        assert state(osmo) == before


def test_work_that_cannot_tolerate_a_spot_pool_does_not_hold_up_its_removal(osmo, run):
    run(BOTH, default_pool="cpu")
    osmo.workflows["elsewhere"] = {"name": "elsewhere", "user": "ada", "pool": "default", "status": "RUNNING"}

    run({"cpu": CPU, "gpu": GPU | {"state": "absent"}}, default_pool="cpu")

    assert ("gpu" in osmo.pools, osmo.status("elsewhere")) == (False, "RUNNING")


def test_evict_cancels_the_workflows_of_the_dropped_pool_and_no_others(osmo, run):
    run(BOTH | {"other": GPU}, default_pool="other")
    for pool in ("gpu", "default"):
        osmo.submit(f"in-{pool}", pool)

    run({"cpu": CPU, "other": GPU}, default_pool="other", when_busy="evict")

    assert [osmo.status(name) for name in ("in-gpu", "in-default")] == ["FAILED_CANCELED", "RUNNING"]


def test_a_cpu_pool_refuses_a_workflow_that_asks_for_a_gpu(osmo, run):
    run({"cpu": CPU | {"should_enable_auto_scaling": True}})

    osmo.submit("plain", "cpu")
    with pytest.raises(Refusal, match="have no GPU"):
        osmo.submit("hopeful", "cpu", gpus=1)


def test_osmo_6_4_takes_writes_unless_it_follows_a_file(osmo, run):
    osmo.version = "6.4"

    assert run({"gpu": GPU})["changed"]


@pytest.mark.parametrize(
    "overrides",
    [
        {"pod_template": {"spec": {"nodeSelector": {"rack": 5}}}},
        {"pod_template": {"spec": {"tolerations": [{"key": "rack", "value": True}]}}},
        {"pod_template": {"spec": {"containers": [{"name": "a", "volumeMounts": [{"mountPath": 5}]}]}}},
        {"pool": {"default_exit_actions": {"COMPLETE": 0}}},
    ],
)
def test_a_number_where_osmo_needs_text_is_refused(osmo, run, overrides):
    with pytest.raises(FleetError, match="must be text, or OSMO stops"):
        run({"gpu": GPU | {"osmo": overrides}})
    assert written(osmo) == []


def test_a_new_pool_that_osmo_will_not_delete_is_not_called_undone(osmo, run):
    osmo.fail("PUT pool", after_acting=True, times=None)
    osmo.fail("DELETE pool", times=None)

    with pytest.raises(FleetError, match="could not be undone"):
        run({"gpu": GPU}, shared_pool="gpu")
