"""The fourth promise, on a long seeded draw. It prints how many worlds each subject met."""

import pytest
from lab.vms import VmHosts
from plans.checker import Checker
from plans.edits import Editor
from plans.estates import Aks, Cmk, Eks, Rentals
from plans.inventories import INVENTORIES, prove_inventory
from plans.scenes import LabScene, VmScene
from plans.subjects import SUBJECTS
from plans.vms import Vms


@pytest.fixture
def scene(lab, cluster, warm, azure, osmo):
    scene = LabScene(lab, cluster, warm)
    yield scene
    scene.restore()


def prove(name, subject, histories):
    checker = Checker(subject)
    try:
        checker.prove(histories)
    finally:
        print(f"\n{name}: {checker}")


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_module_does_what_its_plan_said(scene, subject):
    prove(subject.__name__, subject(scene), SUBJECTS[subject].long)


def test_a_vm_module_does_what_its_plan_said(vms):
    prove(f"VMs on {vms.provider}", Vms(VmScene(vms)), histories=8)


@pytest.mark.parametrize("number", range(len(INVENTORIES)))
def test_site_does_what_its_saved_plan_said(scene, tmp_path, number):
    kinds = prove_inventory(scene, number, tmp_path / "plan.json", "--tags=capacity")
    print(f"\nInventory {number}: {', '.join(kinds)}")
    assert kinds


def prove_edits(estate, directory):
    editor = Editor(estate, directory)
    try:
        editor.prove(histories=3)
    finally:
        print(f"\nEdits of {type(estate).__name__}: {editor}")


@pytest.mark.parametrize("estate", [Eks, Aks, Cmk])
def test_ordinary_edits_of_pools_lose_no_job_and_hide_no_bill(scene, tmp_path, estate):
    prove_edits(estate(scene), tmp_path)


def test_ordinary_edits_of_vms_lose_no_result_and_hide_no_bill(scene, host_lab, tmp_path):
    with VmHosts(scene.lab.lyceum, host_lab) as vm_hosts:
        prove_edits(Rentals(scene, vm_hosts), tmp_path)
