"""Whatever goes wrong, each provider ends with one VM and no orphan."""

import itertools
import json
import threading
import time

import pytest
from lab.calls import Refusal
from vm_driver import actions, idle


def assert_one_vm(vms, result):
    assert vms.live_ids() == [result["vm"]["id"]] == [vm["id"] for vm in vms.list()]
    assert result["vm"]["status"] == "ready"


def made(vms):
    return sum(call.acted for call in vms.service.calls("create_vm"))


def test_a_lifetime_travels_with_the_request_of_a_killed_run(vms):
    """The crash matrix has a kill at every other step."""
    process = vms.process(expires_after="1h")
    vms.service.after("create_vm", lambda _call: process.kill())
    process.start()
    process.join()

    result = vms.converge()

    assert_one_vm(vms, result)
    assert (made(vms), bool(result["vm"]["expires_at"])) == (1, True)


def test_a_new_vm_that_shows_and_then_does_not_is_not_taken_for_gone(vms):
    def lose_sight(_call):
        (vm,) = vms.service.live_vms()
        vm.listed_at = time.time() + 1000
        vms.service.before("get_vm", not_found, times=2)

    def not_found(_call):
        raise Refusal("404", "VM not found", 404)

    vms.service.after("get_vm", lose_sight)

    result = vms.converge(hardware_profile=[vms.small, vms.large], allow_replace=True, settle_timeout=60)

    assert (vms.live_ids(), made(vms)) == ([result["vm"]["id"]], 1)
    assert [call.error for call in vms.service.calls("get_vm")].count("404") == 2


@pytest.mark.parametrize("flipped", [False, True], ids=["as assumed", "the other way"])
@pytest.mark.parametrize("fault", ["dropped reply", "5xx after acting", "dropped request"])
def test_an_unclear_answer_buys_once_and_does_not_fall_back(vms, fault, flipped):
    if flipped:
        vms.service.settings.flip_unconfirmed()
    vms.service.settings.listing_delay = 0.4
    {
        "dropped reply": lambda: vms.service.drop_reply("create_vm"),
        "5xx after acting": lambda: vms.service.fail("create_vm", status=502, after_acting=True),
        "dropped request": lambda: vms.service.drop_request("create_vm"),
    }[fault]()

    result = vms.converge(hardware_profile=[vms.small, vms.large], settle_timeout=1)

    assert_one_vm(vms, result)
    assert (result["vm"]["hardware_profile"], made(vms)) == (vms.small, 1)


def test_a_listing_later_than_the_settle_timeout_costs_a_twin_that_the_next_run_removes(vms):
    vms.service.settings.listing_delay = 1000
    vms.service.drop_reply("create_vm")
    in_use = vms.converge()["vm"]["id"]
    assert len(vms.live_ids()) == 2
    for vm in vms.service.live_vms():
        vm.listed_at = 0

    result = vms.converge()

    assert (actions(result), result["vm"]["id"]) == (["terminate"], in_use)
    assert_one_vm(vms, result)


def test_a_recorded_id_counts_although_no_list_shows_it(vms):
    vms.service.settings.listing_delay = 1000
    vms.converge(wait=False)

    assert_one_vm(vms, vms.converge())
    assert made(vms) == 1


def test_absent_looks_for_the_vm_of_an_unanswered_request(vms):
    vms.service.settings.listing_delay = 0.5
    process = vms.process()
    vms.service.after("create_vm", lambda _call: process.kill())
    process.start()
    process.join()
    [orphan] = vms.live_ids()

    # It has booted, so an operator with another journal may have put work on it.
    assert f"no evidence that {orphan} is idle" in vms.run(state="absent", settle_timeout=5)["msg"]
    assert vms.converge(state="absent", evidence=idle(orphan))["terminated"] == [orphan]
    assert vms.live_ids() == []


def test_a_lost_journal_adopts_and_protects(vms):
    # A Crusoe VM's name cannot show a later protection, so there even an unprotected one counts as protected.
    vm_id = vms.converge(protected=vms.provider == "lyceum")["vm"]["id"]
    vms.lose_journal()

    assert [(vm["name"], vm["protected"]) for vm in vms.list()] == [("train-01", True)]
    assert "protected" in vms.run(state="absent", evidence=idle(vm_id))["msg"]
    result = vms.converge()
    assert (actions(result), result["vm"]["protected"], made(vms)) == (["adopt"], True, 1)
    assert_one_vm(vms, result)


@pytest.mark.parametrize("shared", [True, False], ids=["one journal", "a journal each"])
def test_eight_runs_at_once(vms, shared, tmp_path):
    vms.take_to_boot(0.3)
    if shared:
        # A slow provider, so that the runs overlap.
        vms.service.before("create_vm", lambda _call: time.sleep(0.5), times=None)
    else:
        # All eight buy before any hears of it. The next test has a run that ends without seeing its twins.
        everyone = threading.Barrier(8, timeout=25)
        for plant in (vms.service.before, vms.service.after):
            plant("create_vm", lambda _call: everyone.wait(), times=8)
    journals = [str(vms.journal if shared else tmp_path / f"journal-{number}") for number in range(8)]
    # Crusoe's times are whole seconds, so a later twin can count as the oldest. It must show before a hand-over.
    runs = [vms.process(journal=journal, settle_timeout=30, wait_timeout=60, wait=shared) for journal in journals]
    for run in runs:
        run.start()
    for run in runs:
        run.join()

    assert [run.exitcode for run in runs] == [0] * 8
    if shared:
        assert made(vms) == 1
    else:
        for journal in journals:
            vms.converge(journal=journal, settle_timeout=30, wait=False)
    assert_one_vm(vms, vms.converge())


def test_a_run_removes_its_own_twin_and_names_that_of_a_run_which_has_ended(vms, tmp_path):
    vms.service.settings.listing_delay = 1000
    journals = [str(tmp_path / f"journal-{number}") for number in range(3)]
    makers = {vms.converge(journal=journal, wait=False)["vm"]["id"]: journal for journal in journals}
    for vm in vms.service.live_vms():
        vm.listed_at = 0
    oldest, middle, youngest = vms.run(check=True)["billing"]

    result = vms.run(journal=makers[youngest])

    assert "more than one" in result["msg"]
    assert middle in result["msg"]
    assert sorted(vms.live_ids()) == sorted([oldest, middle])
    vms.converge(journal=makers[middle])
    assert vms.live_ids() == [oldest]


def test_an_outage_never_means_gone(vms):
    vm_id = vms.converge()["vm"]["id"]
    vms.service.fail("list_vms", status=401, times=None)

    assert "401" in vms.run(allow_replace=True)["msg"]
    assert "401" in vms.run(state="absent", evidence=idle(vm_id))["msg"]
    vms.service.clear_faults()
    assert not vms.converge()["changed"]


@pytest.mark.parametrize("answered", [True, False], ids=["its id", "its token"])
def test_a_run_that_fails_right_after_its_request_names_what_may_bill(vms, answered):
    vms.service.after("create_vm", lambda _call: vms.service.fail("list_vms", status=401, times=None))
    if not answered:
        vms.service.drop_reply("create_vm")

    result = vms.run()

    (vm,) = vms.service.live_vms()
    assert "401" in result["msg"]
    if answered:
        assert result["billing"] == [result["vm"]["id"]] == [vm.id]
    else:
        assert f"(token {vm.name.rpartition('-')[2][:12]}" in result["warnings"][0]


def test_a_termination_whose_reply_is_lost_is_confirmed_and_leaves_no_tombstone(vms):
    vm_id = vms.converge()["vm"]["id"]
    vms.service.drop_reply("delete_vm")

    assert vms.converge(state="absent", evidence=idle(vm_id))["terminated"] == [vm_id]
    assert_one_vm(vms, vms.converge())


def test_a_throttled_create_renews_its_lease_and_its_intent_before_each_try(vms):
    def note_record(_call):
        (path,) = (each for each in vms.journal.rglob("*.json") if each.is_file())
        record = json.loads(path.read_text())
        seen.append((record["lease"]["expires"], record["content"]["attempts"][-1]["sent_at"]))

    seen = []
    vms.service.before("create_vm", note_record, times=None)
    vms.service.fail("create_vm", status=429, times=2)

    assert_one_vm(vms, vms.converge())
    assert len(seen) == 3
    assert all(
        old < new for earlier, later in itertools.pairwise(seen) for old, new in zip(earlier, later, strict=True)
    )
