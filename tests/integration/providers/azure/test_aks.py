"""Managing AKS node pools and OSMO through the playbooks, with the real scheduler as the judge of each change."""

import json
import re

import pytest
from lab.azure import catalog
from lab.azure.machines import POOL_LABEL
from lab.azure.rules import SPOT_TAINT
from lab.calls import Refusal
from lab.cluster.api import is_true
from lab.osmo.service import TOKEN
from lab.system import wait_until

A10, H100 = "Standard_NV36ads_A10_v5", "Standard_NC40ads_H100_v5"
GPU_TAINT = "nvidia.com/gpu:NoSchedule"
TFVARS = """
node_pools = {
  gpu = {
    vm_size                    = "%s"
    subnet_address_prefixes    = ["10.0.7.0/24"]
    priority                   = "Spot"
    eviction_policy            = "Delete"
    gpu_driver                 = "Install"
    should_enable_auto_scaling = true
    min_count                  = 1
    max_count                  = %d # the only count that changes
    node_taints                = %s
  }
  %s
}
"""
CPU_POOL = """sdgcpu = {
    vm_size                    = "Standard_D8ds_v5"
    subnet_address_prefixes    = ["10.0.12.0/24"]
    priority                   = "Regular"
    should_enable_auto_scaling = false
    node_count                 = 1
    osmo = { pod_template = { metadata = { annotations = { cpus = "{{USER_CPU}}" } } } }
  }"""


def fleet(pools, **variables):
    host = {"aks_resource_group": catalog.RESOURCE_GROUP, "aks_node_pools": pools, **variables}
    # What an inventory sets for its SSH hosts must not reach a cluster's tasks.
    shared = {"gpufleet_name": "research", "ansible_connection": "ssh", "gpufleet_wait_timeout": 90}
    return {"all": {"vars": shared, "children": {"aks_clusters": {"hosts": {catalog.CLUSTER: host}}}}}


def failure(run):
    [message] = [task["result"]["msg"] for task in run.tasks if task["result"]["failed"]]
    assert "Traceback" not in run.output
    return message


@pytest.fixture
def landing(osmo, aks_cluster):
    """Runs a workflow to its end, and gives the pool and size of the node that the scheduler chose."""

    def run(pool, gpus):
        name = f"workflow-{len(osmo.workflows)}"
        osmo.submit(name, pool, gpus=gpus)
        node = aks_cluster.get("Node", aks_cluster.wait_for("Pod", name)["spec"]["nodeName"])
        osmo.finish(name)
        return node["metadata"]["labels"][POOL_LABEL], node["metadata"]["labels"]["node.kubernetes.io/instance-type"]

    return run


def test_from_terraform_through_resize_add_remove_and_replace(
    ansible, azure, aks_cluster, osmo, landing, old_ansible, tmp_path
):
    azure.settings.retry_after = None
    subnet = azure.add_subnet("snet-aks-gpu-robotics", "10.0.7.0/24")
    scaling = {"enableAutoScaling": True, "minCount": 1, "maxCount": 1}
    azure.add_pool("gpu", A10, vnetSubnetID=subnet, scaleSetPriority="Spot", nodeTaints=[GPU_TAINT], **scaling)
    inventory = tmp_path / "hosts.json"
    pools = "{{ lookup('gpufleet.core.tfvars', 'terraform.tfvars') }}"
    inventory.write_text(json.dumps(fleet(pools, osmo_default_pool="gpu")))

    def declare(size, max_count, more="", taints=("team=vision:NoSchedule",)):
        (tmp_path / "terraform.tfvars").write_text(
            TFVARS % (size, max_count, json.dumps([GPU_TAINT, SPOT_TAINT, *taints]), more)
        )

    def site(*arguments, succeeds=True, env=None):
        for service in (azure, aks_cluster, osmo):
            service.forget_calls()
        run = ansible.playbook("site.yml", inventory, *arguments, env=env)
        assert (run.rc == 0) == succeeds, run.output
        return run

    # Take over: only OSMO has something to learn.
    declare(A10, 1, taints=())
    taken = site("-vvv")
    assert azure.writes() == []
    assert not any(secret in taken.output for secret in (catalog.SECRET, TOKEN, "lab-entra-"))
    assert landing("gpu", 1) == landing("default", 1) == ("gpu", A10)

    # Resize, which OSMO need not hear of. The changed pool is validated.
    declare(A10, 4, taints=())
    resized = site()
    assert ([call.operation for call in azure.writes()], osmo.writes()) == (["put_pool"], [])
    assert azure.pools["gpu"].properties["maxCount"] == 4
    assert [(row["count"], row["name"]) for row in resized.result["rows"]] == [(1, "NVIDIA A10G")]

    # Add one pool and taint the other, after a look at the plan. The oldest Ansible is the keenest to template text.
    declare(A10, 4, CPU_POOL)
    plan = site("--check", "--diff")
    assert azure.writes() + osmo.writes() + aks_cluster.writes() == []
    added = site(env=old_ansible)
    assert steps(plan) == steps(added) != []
    [made] = [each for each in azure.subnets.values() if "10.0.12.0/24" in json.dumps(each)]
    assert (made["networkSecurityGroup"]["id"], made["natGateway"]["id"]) == (catalog.NSG_ID, catalog.NAT_GATEWAY_ID)
    assert landing("sdgcpu", 0) == ("sdgcpu", "Standard_D8ds_v5")
    assert osmo.pod_templates["aks_sdgcpu"]["metadata"]["annotations"]["cpus"] == "{{USER_CPU}}"
    [node] = aks_cluster.list("Node", labels=f"{POOL_LABEL}=gpu")
    assert "team" in [taint["key"] for taint in node["spec"]["taints"]]
    assert landing("gpu", 1) == ("gpu", A10)

    # Remove. A workflow keeps the pool, and a refusal leaves it open.
    declare(A10, 4)
    osmo.submit("rendering", "sdgcpu")
    aks_cluster.wait_for("Pod", "rendering")
    assert "rendering" in failure(site("-e", "aks_purge=true", succeeds=False))
    assert (azure.writes(), osmo.status("rendering"), landing("sdgcpu", 0)[0]) == ([], "RUNNING", "sdgcpu")
    osmo.finish("rendering")
    site("-e", "aks_purge=true")
    assert (set(azure.pools), set(azure.subnets)) == ({"system", "gpu"}, {"snet-aks", "snet-aks-gpu-robotics"})
    assert set(osmo.pools) == {"default", "gpu"}
    assert landing("default", 1) == ("gpu", A10)

    # Replace under the same name, which takes consent.
    declare(H100, 4)
    refusal = failure(site(succeeds=False))
    assert all(word in refusal for word in ("vm_size", "replaces", "allow_replace")), refusal
    assert azure.writes() + osmo.writes() == []
    replaced = site("-e", "gpufleet_allow_replace=true")
    assert [row["name"] for row in replaced.result["rows"]] == ["NVIDIA H100 80GB HBM3"]
    assert landing("gpu", 1) == landing("default", 1) == ("gpu", H100)

    assert (site().changed, azure.writes() + osmo.writes() + aks_cluster.writes(), azure.killed) == (0, [], [])


def steps(run):
    [plan] = [task["result"]["plan"] for task in run.tasks if "changed_pools" in task["result"]]
    return [(step["action"], step["target"]) for step in plan]


def test_a_replacement_under_a_running_workflow_and_then_teardown(ansible, azure, aks_cluster, osmo, landing):
    azure.settings.retry_after = None
    old = {"vm_size": A10, "subnet_address_prefixes": ["10.0.7.0/24"], "node_count": 2, "node_taints": [GPU_TAINT]}
    new = {"vm_size": H100, "subnet_address_prefixes": ["10.0.8.0/24"], "node_taints": [GPU_TAINT], "replaces": "a10"}
    new |= {"should_enable_auto_scaling": True, "min_count": 0, "max_count": 4}
    first = ansible.playbook("site.yml", fleet({"a10": old}, osmo_default_pool="a10"), "--tags", "capacity")
    assert first.rc == 0, first.output
    osmo.submit("training", "default", gpus=1)
    aks_cluster.wait_for("Pod", "training")
    # An autoscaler that takes every idle node that it may, at once.
    azure.settings.scale_down_seconds = 0
    capacities = []

    def old_pool_is_gone():
        nodes = [node for node in aks_cluster.list("Node") if not node["spec"].get("unschedulable")]
        gpus = sum(
            int(node["status"]["allocatable"].get("nvidia.com/gpu", 0)) for node in nodes if is_true(node, "Ready")
        )
        gone = "a10" not in azure.pools
        capacities.extend([] if gone else [gpus])
        return gone

    def old_pool_is_closed():
        assert job.process.poll() is None, job.stdout
        return not old_pool_is_gone() and osmo.pools["a10"]["enable_maintenance"]

    inventory = fleet({"h100": new}, osmo_default_pool="h100", aks_when_busy="wait")
    plan = ansible.playbook("site.yml", inventory, "--check")
    order = (
        "create subnet",
        "create node pool h100",
        "close OSMO",
        "drop OSMO",
        "delete node pool a10",
        "run test pod",
    )
    planned = "; ".join(f"{s['action']} {s['target']}" for task in plan.tasks for s in task["result"].get("plan", ()))
    places = [planned.find(step) for step in order]
    assert (plan.rc, -1 in places, places) == (0, False, sorted(places)), plan.output

    job = ansible.start_playbook("site.yml", inventory)
    wait_until(old_pool_is_closed, "OSMO to close the old pool", interval=0.1)
    with pytest.raises(Refusal, match="maintenance"):
        osmo.submit("late", "a10", gpus=1)
    wait_until(lambda: old_pool_is_closed() and "training" in job.stderr, "the run to name its wait", interval=0.1)
    assert landing("default", 1) == landing("h100", 1) == ("h100", H100)
    osmo.finish("training")
    wait_until(old_pool_is_gone, "the old pool to go", interval=0.1)
    run = job.wait()

    assert run.rc == 0, run.output
    assert (min(capacities), osmo.status("training"), azure.killed) == (2, "COMPLETED", [])
    assert (set(azure.pools), set(osmo.pools), len(azure.subnets)) == ({"system", "h100"}, {"default", "h100"}, 2)

    # From zero nodes, a submission is accepted and brings one up.
    wait_until(lambda: not azure.pools["h100"].machines, "the new pool to scale to zero")
    azure.settings.scale_down_seconds = None
    assert landing("default", 1) == ("h100", H100)

    teardown = ansible.playbook("gpufleet.core.teardown", inventory, "-e", "gpufleet_confirm=research")
    assert teardown.rc == 0, teardown.output
    assert (list(azure.pools), list(azure.subnets), list(osmo.pools)) == (["system"], ["snet-aks"], ["default"])


def test_bad_input_stops_each_cluster_before_any_write(ansible, azure):
    pool = {"vm_size": A10, "subnet_address_prefixes": ["10.0.7.0/24"]}
    inventory = fleet({"gpu": pool})
    azure.settings.private_address = azure.closed_url
    assert "private" in failure(ansible.playbook("site.yml", inventory))

    cases = {
        "typo": ({"gpu": pool | {"max_cuont": 2}}, "Did you mean 'max_count'?"),
        "no-osmo": ({"gpu": pool | {"osmo": {"pool": {"description": "A10s"}}}}, "Set osmo_url"),
        "no-file": ("{{ lookup('gpufleet.core.tfvars', 'missing.tfvars') }}", "missing.tfvars: No such file"),
    }
    hosts = {name: {"aks_resource_group": "rg", "aks_node_pools": pools} for name, (pools, _words) in cases.items()}
    inventory["all"]["children"]["aks_clusters"]["hosts"] = hosts
    run = ansible.playbook("site.yml", inventory)
    messages = dict(re.findall(r"^In the variables of (\S+): (.*)", failure(run), re.M))

    assert {name: words in messages[name] for name, (_pools, words) in cases.items()} == dict.fromkeys(cases, True)
    assert "Traceback" not in run.output
    assert azure.writes() == []
