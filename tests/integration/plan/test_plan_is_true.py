"""The fourth promise, on a short seeded draw. tests/slow has the long one."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._kube.api import Kind
from ansible_collections.gpufleet.core.plugins.module_utils._kube.objects import apply_step, draft
from ansible_collections.gpufleet.core.plugins.module_utils._providers.clusters import CLUSTER_OPTIONS, connect
from driver import validated
from plans.checker import Checker
from plans.edits import Editor
from plans.estates import Aks, Cmk, Eks, Rentals
from plans.inventories import prove_inventory
from plans.scenes import LabScene, VmScene
from plans.subjects import SUBJECTS
from plans.vms import Vms


@pytest.fixture
def scene(lab, cluster, warm, azure, osmo):
    scene = LabScene(lab, cluster, warm)
    yield scene
    scene.restore()


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_module_does_what_its_plan_said(scene, subject):
    Checker(subject(scene)).prove(SUBJECTS[subject].short)


def test_a_vm_module_does_what_its_plan_said(vms):
    Checker(Vms(VmScene(vms))).prove(histories=3)


def test_a_lost_journal_does_not_hide_that_the_successor_is_sold_out(vms):
    vms.converge()
    vms.lose_journal()
    vms.service.settings.sold_out.add(vms.stock_key(vms.large))

    planned = vms.run(check=True, hardware_profile=vms.large, protected=False)

    assert "sold out" in planned["msg"]


def test_site_does_what_its_saved_plan_said(scene, tmp_path):
    assert prove_inventory(scene, 0, tmp_path / "plan.json", "--tags=capacity")


@pytest.mark.parametrize("estate", [Eks, Aks, Cmk])
def test_ordinary_edits_of_pools_lose_no_job_and_hide_no_bill(scene, tmp_path, estate):
    Editor(estate(scene), tmp_path).prove(histories=1)


def test_ordinary_edits_of_vms_lose_no_result_and_hide_no_bill(scene, vm_hosts, tmp_path):
    Editor(Rentals(scene, vm_hosts), tmp_path).prove(histories=1)


@pytest.mark.cluster_admin
def test_what_a_controller_writes_between_two_reads_is_no_step_of_ours(cluster):
    kube = connect(validated(CLUSTER_OPTIONS, {"kubeconfig": str(cluster.kubeconfig)}), Deadline(60))
    kind = Kind("v1", "ConfigMap", "configmaps", namespaced=True)
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ours", "namespace": "default"}}
    stale = kube.apply(kind, manifest | {"data": {"mode": "a"}})
    cluster.patch(stale, {"metadata": {"annotations": {"revision": "1"}}})

    def step_towards(mode):
        return apply_step(kind, draft(kube, kind, manifest | {"data": {"mode": mode}}, stale), "ours")

    assert step_towards("a") is None
    assert step_towards("b").reason == "these differ: data.mode"
