"""Mistakes that other tools have made in the field, each on the smallest piece of ours that could repeat it."""

from dataclasses import replace

import pytest
from aks_driver import options_for, use_only
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_taint import manifests as tainter
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_test.verdict import capacity_type
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait
from ansible_collections.gpufleet.core.plugins.module_utils._host.driver import package_plan
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.model import Installed, Transaction
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.client import Azure as AzureClient
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.cluster import AksCluster
from lab.azure.service import Azure
from unit.cluster import test_gpu_taint_rules as taint
from unit.host.test_nvidia_plans import PINNED, UBUNTU, VERSION, driver
from unit.providers.azure import test_aks_plans as aks
from vm_driver import idle


def test_a_new_aks_pool_is_not_ready_until_its_nodes_carry_its_label():
    def plan(*nodes):
        return aks.plan({"gpu": {}}, aks.world(nodes=nodes, growing=frozenset({"gpu"})))

    assert plan(aks.node("gpu"), aks.node("gpu", 1)) == []
    for second in (replace(aks.node("gpu", 1), labels={}), aks.node("gpu", 1, ready=False)):
        assert plan(aks.node("gpu"), second) == [Wait("gpu, which is billing, to have 2 Ready nodes (it has 1)")]


def test_azure_is_never_told_to_ignore_disruption_budgets(monkeypatch, tmp_path):
    with Azure() as arm:
        use_only(monkeypatch, tmp_path, arm.environment)
        arm.add_pool("gpu", aks.A10)
        cluster = AksCluster(AzureClient(options_for({}), Deadline(20)), "rg-robotics", "robotics")

        cluster.delete_pool("gpu", None)

        [call] = arm.calls("delete_pool")
        assert call.acted
        assert "api-version" in call.params
        assert "ignore-pod-disruption-budget" not in call.params


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"karpenter.sh/capacity-type": "reserved"}, "reserved"),
        ({"kubernetes.azure.com/agentpool": "a", "kubernetes.azure.com/scalesetpriority": "spot"}, "spot"),
        ({"kubernetes.azure.com/agentpool": "a"}, "on-demand"),
        ({"kubernetes.io/os": "linux"}, None),
    ],
)
def test_how_a_tested_node_is_paid_for(labels, expected):
    assert capacity_type(labels) == expected


def test_an_ended_branch_whose_stubs_lead_to_the_next_is_refused():
    wanted = driver(UBUNTU, source="distribution", version="570.211.01")
    stubs = dict.fromkeys(wanted.required("570.211.01"), "570.211.01-0ubuntu1")
    simulated = Transaction(stubs | {"nvidia-dkms-580-server-open": f"{VERSION}-0ubuntu1"})

    assert package_plan.plan_packages(wanted, package_plan.PackageWorld({}, simulated=Transaction(stubs)))
    with pytest.raises(FleetError, match=f"bring in nvidia-dkms-580-server-open {VERSION}"):
        package_plan.plan_packages(wanted, package_plan.PackageWorld({}, simulated=simulated))


def test_fabric_manager_of_the_same_branch_but_another_version_will_not_do():
    wanted = driver(components={"fabric_manager"})

    def request(*builds):
        offers = {name: [f"{VERSION}-1"] for name in (*PINNED, "libnvidia-nscq")} | {"nvidia-fabricmanager": builds}
        installed = {"nvidia-fabricmanager": Installed("580.95.05-1")}
        return package_plan.request_for(wanted, installed, package_plan.offered_at(wanted, offers))

    assert request("580.95.05-1", f"{VERSION}-1", "580.200.01-1").install["nvidia-fabricmanager"] == f"{VERSION}-1"
    with pytest.raises(FleetError, match=f"no nvidia-fabricmanager.* at {VERSION}"):
        request("580.95.05-1", "580.200.01-1")


def test_the_tainters_image_is_pinned_can_be_replaced_and_needs_no_shell():
    def container(**options):
        [daemons] = (
            each for each in tainter.daemonset_objects(taint.spec(**options), True) if each["kind"] == "DaemonSet"
        )
        [only] = daemons["spec"]["template"]["spec"]["containers"]
        return only

    default = container()

    assert "bitnami" not in default["image"]
    assert default["image"].rpartition(":")[2][0].isdigit()
    assert (default["command"][0], "exec" in default["readinessProbe"]) == ("python3", False)
    assert container(image="mirror.test/python:3")["image"] == "mirror.test/python:3"


def test_a_vm_counts_as_billing_until_the_provider_confirms_its_end(vms):
    vm_id = vms.converge()["vm"]["id"]
    setattr(vms.service.settings, "termination_seconds" if vms.provider == "lyceum" else "operation_seconds", 600)
    removal = {"state": "absent", "evidence": idle(vm_id), "wait_timeout": 2}

    accepted = vms.run(**removal)
    vms.service.drop_request(None, times=None)
    cut_off = vms.run(**removal)
    vms.service.clear_faults()

    assert "Timed out" in accepted["msg"]
    assert (accepted["billing"], accepted["terminated"]) == ([vm_id], [])
    assert "msg" in cut_off
    assert not cut_off.get("terminated")
    assert [vm["id"] for vm in vms.list()] == [vm_id]
