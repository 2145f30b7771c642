"""OSMO's modules, filter and role through Ansible, with workflows as pods under the real scheduler."""

import yaml
from lab.osmo.service import CONFIG_MAP, NAMESPACE, TOKEN

POOL_LABEL = "kubernetes.azure.com/agentpool"
GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
SPOT_TAINT = {"key": "kubernetes.azure.com/scalesetpriority", "value": "spot", "effect": "NoSchedule"}
A10 = {"vm_size": "Standard_NV36ads_A10_v5", "should_enable_auto_scaling": True, "min_count": 0, "max_count": 1}
A10 |= {"node_taints": ["nvidia.com/gpu:NoSchedule"]}
POOLS = {"a10": A10, "spot": A10 | {"priority": "Spot"}, "cpu": {"vm_size": "Standard_D8ds_v5", "node_count": 1}}
OWNER = {"fleet": "research", "cluster": "robotics"}


def test_the_role_s_templates_place_each_workflow_on_its_own_pool(ansible, cluster, osmo):
    for name, gpus, taints in (("a10", 2, [GPU_TAINT]), ("spot", 2, [GPU_TAINT, SPOT_TAINT]), ("cpu", 0, [])):
        cluster.add_node(f"aks-{name}-0", gpus, labels={POOL_LABEL: name}, taints=taints)
    host = {"gpufleet_name": "research", "osmo_node_pools": POOLS, "osmo_default_pool": "spot"}
    host |= {"osmo_url": osmo.url, "osmo_token": TOKEN}
    tasks = [
        {"ansible.builtin.set_fact": {"made": "{{ osmo_node_pools | gpufleet.core.osmo_config }}"}},
        {"ansible.builtin.debug": {"msg": "{{ made.pod_templates.aks_spot.spec }}"}},
    ]
    play = {"hosts": "robotics", "gather_facts": False, "roles": ["gpufleet.core.osmo"], "tasks": tasks}

    run = ansible.playbook([play], {"all": {"hosts": {"robotics": host}}}, "-vvv", env={"OSMO_TOKEN": None})

    assert run.rc == 0, run.output
    assert TOKEN not in run.output
    assert "a10, the first by name" in run.output
    assert run.result["msg"] == osmo.pod_templates["aks_spot"]["spec"]
    assert run.result["msg"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "{{USER_GPU}}"
    landings = {"a10": "a10", "spot": "spot", "cpu": "cpu", "default": "spot"}
    for pool in landings:
        osmo.submit(f"on-{pool}", pool, gpus=int(pool != "cpu"))
    for pool, node_pool in landings.items():
        assert cluster.wait_for("Pod", f"on-{pool}")["spec"]["nodeName"] == f"aks-{node_pool}-0"

    listed = ansible.module("osmo_pools_info")
    assert {pool["name"]: pool["fleet"] for pool in listed["pools"]} == dict.fromkeys(POOLS, "research") | {
        "default": None
    }
    assert len(listed["workflows"]) == 4


def test_a_config_map_is_edited_and_read_back_and_a_pool_goes_after_its_workflow(ansible, cluster, osmo):
    osmo.use_config_map()
    options = OWNER | {"mode": "configmap", "namespace": NAMESPACE, "eks_cluster": cluster.name, "default_pool": "cpu"}
    cluster.forget_calls()

    planned = ansible.module("osmo_pools", node_pools=POOLS, check=True, diff=True, **options)
    assert "POOL spot" in planned["diff"]["after"]["OSMO pools a10, cpu, spot"], planned
    assert cluster.writes() == []

    run = ansible.start_module("osmo_pools", node_pools=POOLS, **options).wait()
    assert run.result["plan"] == planned["plan"], run.output
    assert "spot has no KAI queue yet" in " ".join(run.output.split())
    assert sorted(osmo.pools) == ["a10", "cpu", "default", "spot"]

    osmo.submit("train", "a10", gpus=1)
    osmo.after(
        lambda call: call.operation == "GET workflow" and osmo.pools["a10"]["enable_maintenance"],
        lambda _call: (osmo.finish("train"), osmo.clear_faults()),
        nth=2,
    )
    result = ansible.module("osmo_pools", node_pools=POOLS | {"a10": {"state": "absent"}}, when_busy="wait", **options)

    assert [step["action"] for step in result["plan"]] == ["close", "drop"], result
    assert osmo.status("train") == "COMPLETED"
    assert "a10" not in osmo.pools
    assert osmo.writes() == []
    stored = yaml.safe_load(cluster.get("ConfigMap", CONFIG_MAP, NAMESPACE)["data"]["config.yaml"])
    assert stored["service"] == {"service_base_url": "https://osmo.lab.test"}


def test_a_config_map_that_stops_osmo_is_put_back(warm, cluster, osmo):
    osmo.use_config_map()
    before = cluster.get("ConfigMap", "osmo-service-configs", "osmo")["data"]["config.yaml"]
    override = {"pool": {"topology_keys": [{"key": "rack"}]}}
    pools = {"gpu": {"vm_size": "Standard_NV36ads_A10_v5", "osmo": override}}
    where = {"mode": "configmap", "namespace": "osmo", "kubeconfig": cluster.kubeconfig, "wait_timeout": 20}

    failed = warm.module("osmo_pools", fleet="research", cluster="robotics", node_pools=pools, **where)

    assert "which was undone" in failed["msg"]
    after = yaml.safe_load(cluster.get("ConfigMap", "osmo-service-configs", "osmo")["data"]["config.yaml"])
    assert after == yaml.safe_load(before)


def test_a_corrected_run_repairs_a_config_map_that_stops_osmo_and_a_new_pool_is_warned_of(warm, cluster, osmo):
    osmo.use_config_map()
    pools = {"gpu": {"vm_size": "Standard_NV36ads_A10_v5", "osmo": {"pool": {"resources": {"gpu": {"guarantee": 4}}}}}}
    declared = OWNER | {
        "node_pools": pools,
        "mode": "configmap",
        "namespace": NAMESPACE,
        "kubeconfig": cluster.kubeconfig,
    }
    made = warm.module("osmo_pools", **declared)
    assert "Until then it refuses work, and so does default. Restart the backend operator" in str(made["warnings"])
    stored = cluster.get("ConfigMap", CONFIG_MAP, NAMESPACE)
    broken = stored["data"]["config.yaml"].replace("guarantee: 4", "guarantee: four")
    cluster.patch(stored, {"data": {"config.yaml": broken}})
    osmo.load(yaml.safe_load(broken))

    repaired = warm.module("osmo_pools", **declared, wait_timeout=30)

    assert (repaired["failed"], osmo.pools["gpu"]["resources"]["gpu"]["guarantee"]) == (False, 4), repaired
