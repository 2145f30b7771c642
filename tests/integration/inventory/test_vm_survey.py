"""The survey and `moved_from` on both VM providers, with the VMs' reconciler and without Ansible around them."""

import shutil
from dataclasses import asdict

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._fleet.survey.survey import take_survey
from ansible_collections.gpufleet.core.plugins.plugin_utils._inventory.survey import members_of
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.reading import plain
from host_variables import settings
from vm_driver import actions, idle


@pytest.fixture
def survey(vms, monkeypatch):
    """Surveys a fleet of one host, once the VM train-01 has been rented."""
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    vms.converge()

    def run(host, step="prepare", **more):
        connection = {key: vms.options[key] for key in ("api_url", "crusoe_project") if key in vms.options}
        variables = {"inventory_hostname": host, "group_names": ["gpu_vms"], "gpufleet_name": "research"}
        variables |= {"gpufleet_journal": str(vms.journal), "gpu_vm_connection": connection}
        variables |= {"gpu_vm_provider": vms.provider, "gpu_vm_hardware_profile": vms.small}
        [member] = members_of(settings(variables | more), in_play=True, by_group=True)
        return take_survey({"members": plain([asdict(member)]), "step": step, "partial": False}, Deadline(20), True)

    return run


def test_a_vm_can_move_and_move_back(vms, survey):
    [vm_id] = vms.live_ids()
    for old, new in (("train-01", "b"), ("b", "train-01")):
        assert f"gpu_vm_moved_from: {old}" in survey(new)["refusals"][new]

        vms.converge(name=new, moved_from=old)

        assert (survey(new)["leftovers"], actions(vms.converge(name=new)), vms.live_ids()) == ([], [], [vm_id])


def test_a_stale_record_in_someones_home_does_not_bring_the_old_name_back(vms, survey, tmp_path):
    shutil.copytree(vms.journal, tmp_path / "copy")
    vms.converge(name="b", moved_from="train-01")
    shutil.copytree(tmp_path / "copy", tmp_path / ".local/state/gpufleet/journal")
    [vm_id] = vms.live_ids()

    assert survey("b")["leftovers"] == []
    vms.converge(state="absent", evidence=idle(vm_id))
    assert vms.live_ids() == [vm_id]


def test_a_vm_that_has_moved_is_not_bought_again_for_a_renamed_fleet(vms, survey):
    vms.converge(name="b", moved_from="train-01")

    assert "set gpufleet_moved_from" in survey("b", gpufleet_name="lab")["refusals"]["b"]


def test_a_removal_under_another_fleets_name_tells_of_the_vm_that_it_passes_by(vms, survey):
    [warning] = survey("train-01", "report", gpufleet_name="Research")["warnings"]

    assert vms.live_ids()[0] in warning
    assert survey("train-01", "report")["warnings"] == []


def test_the_vm_of_a_host_that_has_left_the_group_is_named(vms, survey):
    [leftover] = survey("train-01", group_names=["gpu_hosts"])["leftovers"]

    assert vms.live_ids()[0] in leftover
