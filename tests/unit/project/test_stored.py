"""What release 0.1.0 stored still opens. The files in tests/stored are as that release wrote them, in the lab."""

import json
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.plugin_utils._plan import document as _plan
from vm_driver import actions

STORED = Path(__file__).parents[2] / "stored/0.1.0"
VM_ID, VM_NAME = "2309d623f10f4e7a8a81d7558801edf8", "train-01-gf1-66f62d180752ecc8-547a5f194879"


def test_a_saved_plan_opens_whole():
    saved = json.loads((STORED / "plan.json").read_text())

    plan = _plan.parse_plan(json.dumps(saved), "The plan")

    assert (
        plan
        | {"steps": [{key: new[key] for key in old} for new, old in zip(plan["steps"], saved["steps"], strict=True)]}
        == saved
    )
    assert [step["name"] for step in plan["steps"]] == [step["target"] for step in saved["steps"]]
    assert _plan.buyers(plan["steps"]) == ["ml-east", "train-01"]


def test_an_older_plan_gets_the_names_and_ids_that_it_held_only_in_texts():
    saved = json.loads((STORED / "plan.json").read_text())
    saved["steps"][0] |= {"target": "VM a (vm-1)", "jobs": ["train (pid 7) of ann [id 7-1234]", "unknown work"]}

    step = _plan.parse_plan(saved, "The plan")["steps"][0]

    assert (step["name"], step["target"], step["job_ids"]) == ("VM a", "VM a (vm-1)", ["7-1234", "unknown work"])


@pytest.mark.parametrize("vms", ["lyceum"], indirect=True)
@pytest.mark.parametrize("place", ["journal", ".local/state/gpufleet/journal"], ids=["named", "default"])
def test_a_vm_keeps_its_record_and_gets_its_terms_in_its_name(vms, tmp_path, monkeypatch, place):
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    vm = vms.service.add_vm(VM_NAME, "l40s")
    record = tmp_path / place / "research/lyceum-vm/train-01.json"
    record.parent.mkdir(parents=True)
    # The stand-in chooses the id, and the VM must outlive the test.
    stored = json.loads((STORED / "lyceum-vm.json").read_text().replace(VM_ID, vm.id))
    stored["content"]["vms"][vm.id]["expires_at"] = 4_000_000_000
    record.write_text(json.dumps(stored))

    result = vms.converge()

    assert actions(result) == ["move"] * (place != "journal") + ["rename"]
    assert (vms.live_ids(), actions(vms.converge())) == ([vm.id], [])
    vms.lose_journal()
    [found] = vms.list()
    assert (found["protected"], found["expires_at"][:13]) == (False, "2096-10-02T07")


@pytest.mark.parametrize("vms", ["lyceum"], indirect=True)
def test_a_vm_with_only_its_name_is_found_and_protected(vms):
    vm = vms.service.add_vm(VM_NAME, "l40s")

    found = vms.converge()["vm"]

    assert (found["id"], found["protected"], vms.live_ids()) == (vm.id, True, [vm.id])
