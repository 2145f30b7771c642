"""The rules of a VM's life, on both providers."""

import json
import time

import pytest
from lab.crusoe.description import departures
from vm_driver import actions, idle

on_lyceum = pytest.mark.parametrize("vms", ["lyceum"], indirect=True)
on_crusoe = pytest.mark.parametrize("vms", ["crusoe"], indirect=True)
both_ways = pytest.mark.parametrize("flipped", [False, True], ids=["as assumed", "the other way"])


@both_ways
def test_from_the_plan_to_termination(vms, flipped):
    if flipped:
        vms.service.settings.flip_unconfirmed()
    vms.take_to_boot(0.2)
    for number in range(3):
        vms.service.add_vm(f"theirs-{number}")
    theirs = vms.live_ids()

    planned = vms.converge(check=True)
    assert (actions(planned), planned["vm"], vms.service.writes()) == (["create"], None, [])
    assert not vms.journal.exists()
    started = vms.converge(wait=False)
    assert (started["plan"], started["vm"]["handed_over"], started["vm"]["host"]) == (planned["plan"], False, None)
    vm = vms.converge()["vm"]
    assert (vm["status"], vm["host"], vm["port"], vm["handed_over"]) == (
        "ready",
        "127.0.0.1",
        vms.service.ssh_port,
        True,
    )
    assert not vms.converge()["changed"]
    assert vms.list() == [vm]

    vms.service.live_vms()[-1].volumes = [{"volume_id": "data"}] if vms.provider == "lyceum" else ["data"]
    ended = vms.converge(state="absent", evidence=idle(vm["id"]))
    assert (ended["vm"], ended["terminated"], ended["volumes"]) == (None, [vm["id"]], ["data"])
    assert "go on billing" in ended["warnings"][0]
    assert (vms.live_ids(), vms.converge(state="absent")["changed"]) == (theirs, False)


@both_ways
def test_fallback_follows_a_definite_refusal(vms, flipped):
    if flipped:
        vms.service.settings.flip_unconfirmed()
    vms.service.settings.refused = {vms.stock_key(vms.small)}

    assert "No capacity" in vms.run()["msg"]
    result = vms.converge(hardware_profile=[vms.small, vms.large])

    assert (result["vm"]["hardware_profile"], len(vms.live_ids())) == (vms.large, 1)


@on_lyceum
def test_stock_and_price_choose_among_profiles_and_ways_to_pay(vms):
    vms.service.settings.sold_out = {("h200", "spot")}
    options = {"hardware_profile": ["h200", "h100"], "capacity_types": ["spot", "on-demand"], "gpu_count": 8}

    assert "Raise max_hourly_cost" in vms.run(max_hourly_cost=5, **options)["msg"]
    assert "h100" in vms.run(hardware_profile="h1000")["msg"].partition("offered:")[2]
    result = vms.converge(max_hourly_cost=25, **options)

    assert [each["outcome"] for each in result["candidates"]] == ["sold_out", "too_expensive", "created", "available"]
    assert result["plan"][0]["hourly_cost"] == 8.8
    assert [(vm.hardware_profile, vm.instance_type, vm.gpu_count) for vm in vms.service.live_vms()] == [
        ("h100", "spot", 8)
    ]
    assert len(vms.service.writes()) == 1


@on_crusoe
def test_an_unknown_price_fails_a_ceiling(vms):
    assert "Set hourly_price" in vms.run(max_hourly_cost=5)["msg"]
    assert vms.converge(max_hourly_cost=5, hourly_price=1.5)["plan"][0]["hourly_cost"] == 1.5


@pytest.mark.parametrize("on_failure", ["terminate", "keep"])
def test_a_vm_whose_ssh_never_answers(vms, on_failure):
    vms.service.settings.ssh_answers = False
    vm_id = vms.converge(wait=False)["vm"]["id"]

    # A VM is new for settle_timeout, and the driver's is shorter than the second to which Crusoe dates one.
    result = vms.run(wait_timeout=1, on_failure=on_failure, settle_timeout=180)

    assert vm_id in result["msg"]
    assert "SSH" in result["msg"]
    assert vms.live_ids() == result["billing"] == ([vm_id] if on_failure == "keep" else [])


def test_a_vm_in_use_is_kept_when_it_stops_answering(vms):
    vm_id = vms.converge()["vm"]["id"]
    vms.service.settings.ssh_answers = False

    assert "It is kept" in vms.run(wait_timeout=1)["msg"]
    assert vms.live_ids() == [vm_id]


@on_lyceum
def test_a_failed_vm_is_terminated_and_nothing_else_is_tried(vms):
    vms.service.settings.boot_fails = True

    result = vms.run(hardware_profile=["l40s", "h100"])

    assert result["terminated"][0] in result["msg"]
    assert (vms.live_ids(), len(vms.service.calls("create_vm"))) == ([], 1)


@on_lyceum
def test_termination_waits_for_a_provider_that_refuses_it_while_provisioning(vms):
    vms.service.settings.flip_unconfirmed()
    vms.take_to_boot(0.7)
    vms.converge(wait=False)

    assert vms.converge(state="absent")["terminated"]
    assert vms.live_ids() == []


@on_lyceum
def test_a_vm_that_answers_only_after_we_gave_up_is_still_terminated(vms):
    vms.service.settings.deletes_while_provisioning = False
    vms.take_to_boot(1.6)

    result = vms.run(wait_timeout=1, settle_timeout=5)

    assert "It was terminated" in result["msg"]
    assert vms.live_ids() == []


@both_ways
def test_a_vm_that_was_ended_outside_is_bought_again_only_with_consent(vms, flipped):
    if flipped:
        vms.service.settings.flip_unconfirmed()
    old = vms.converge()["vm"]["id"]
    vms.service.terminate(vms.service.live_vms()[0])

    assert vms.converge(check=True)["plan"][0]["needs"] == ["allow_replace"]
    refused = vms.run()
    assert old in refused["msg"]
    assert f"({old}) is gone" in refused["warnings"][0]
    assert vms.list() == []
    assert vms.live_ids() == []
    assert [vms.converge(allow_replace=True)["vm"]["id"]] == vms.live_ids()


@on_lyceum
@pytest.mark.parametrize(
    ("status", "said"), [("terminated", "allow_replace"), ("failed", "kept"), ("preempted", "kept")]
)
def test_a_reclaimed_vm_is_noticed_whatever_the_provider_calls_it(vms, status, said):
    vms.converge()
    vms.service.settings.reclaimed_status = status
    vms.service.reclaim(vms.service.live_vms()[0])

    assert said in vms.run(wait_timeout=1)["msg"]
    assert len(vms.service.writes()) == 1


def test_a_renamed_vm_is_still_ours(vms):
    vm = vms.converge()["vm"]
    vms.service.live_vms()[0].name = "mine"

    assert [each["id"] for each in vms.list()] == [vm["id"]]
    result = vms.converge()

    assert vms.live_ids() == [vm["id"]]
    if vms.provider == "lyceum":
        assert (actions(result), result["vm"]["provider_name"]) == (["rename"], vm["provider_name"])
    else:
        assert "is named 'mine'" in result["warnings"][0]


def test_another_accounts_credentials_are_an_error(vms):
    vm_id = vms.converge()["vm"]["id"]

    for state in ("present", "absent"):
        assert f"({vm_id}) may be billing in account" in vms.run(state=state, **vms.other_account)["msg"]
    assert "may be billing in account" in vms.info(**vms.other_account)["msg"]
    assert len(vms.service.writes()) == 1


@on_lyceum
def test_a_list_that_is_cut_short_is_an_error(vms):
    vms.service.add_vm("theirs")
    vms.service.settings.list_limit = 0

    assert "lists only 0 of 1" in vms.run()["msg"]


@pytest.mark.parametrize(("new_first", "order"), [(False, ["terminate", "create"]), (True, ["create", "terminate"])])
def test_a_hardware_change_is_a_replacement(vms, new_first, order):
    old = vms.converge()["vm"]["id"]
    change = {"hardware_profile": vms.large, "create_before_destroy": new_first}

    assert actions(vms.converge(check=True, **change)) == order
    assert "allow_replace" in vms.run(evidence=idle(old), **change)["msg"]
    assert "no evidence" in vms.run(allow_replace=True, **change)["msg"]
    change |= {"allow_replace": True, "evidence": idle(old)}
    vms.service.settings.sold_out = {vms.stock_key(vms.large)}
    assert "sold out" in vms.run(**change)["msg"]
    assert len(vms.service.writes()) == 1

    vms.service.settings.sold_out = set()
    result = vms.converge(**change)
    assert (actions(result), result["terminated"], vms.live_ids()) == (order, [old], [result["vm"]["id"]])


@on_crusoe
def test_a_vm_is_not_terminated_for_a_successor_whose_image_crusoe_lacks(vms):
    old = vms.converge(image="ubuntu22.04")["vm"]["id"]
    change = {"hardware_profile": vms.large, "allow_replace": True, "evidence": idle(old)}

    # A wrong name, a wrong tag, and an image of another location.
    for image in ("ubuntu2204:latest", "ubuntu22.04:newest", "ubuntu24.04:latest"):
        refused = vms.run(image=image, **change)
        assert vms.live_ids() == [old], refused["msg"]
        assert f"Crusoe has no image {image} there, only ubuntu22.04" in refused["msg"]

    assert not vms.converge(image="withdrawn:latest")["changed"]
    assert actions(vms.converge(image="ubuntu22.04:latest", **change)) == ["terminate", "create"]


def test_a_replacement_in_two_phases_leaves_time_to_look_at_the_old_vm(vms):
    old = vms.converge()["vm"]["id"]
    change = {"hardware_profile": vms.large, "create_before_destroy": True}

    assert "allow_replace" in vms.run(replace_phase="create", **change)["msg"]
    change["allow_replace"] = True
    assert "no successor that is ready" in vms.run(replace_phase="terminate", evidence=idle(old), **change)["msg"]
    assert actions(vms.converge(replace_phase="create", wait=False, **change)) == ["create"]
    assert actions(vms.converge(replace_phase="create", **change)) == []
    assert {vm["id"] == old: vm["handed_over"] for vm in vms.list()} == {True: True, False: False}

    result = vms.converge(replace_phase="terminate", evidence=idle(old), **change)
    assert (actions(result), result["vm"]["status"], vms.live_ids()) == (["terminate"], "ready", [result["vm"]["id"]])


def test_termination_needs_fresh_evidence_of_this_vm_and_no_protection(vms):
    vm_id = vms.converge(protected=True)["vm"]["id"]

    assert "protected" in vms.run(state="absent", when_busy="evict")["msg"]
    assert actions(vms.converge(protected=False)) == ["update"]
    for evidence, said in [
        (idle("another"), "no evidence"),
        (idle(vm_id) | {"checked_at": time.time() - 301}, "last 300 s"),
        (idle(vm_id) | {"checked_at": time.time() + 3600}, "last 300 s"),
        (idle(vm_id) | {"work": ["train.py"]}, "train.py"),
    ]:
        refusal = vms.run(state="absent", evidence=evidence)["msg"]
        assert said in refusal
        assert "fresh evidence of that, or set when_busy to 'evict'" in refusal
        assert "'wait'" not in refusal
    assert vms.live_ids() == [vm_id]
    assert vms.converge(state="absent", when_busy="evict")["terminated"] == [vm_id]


def test_adoption_by_id(vms):
    theirs, ours = vms.service.add_vm("theirs", vms.small), vms.converge(name="other")["vm"]["id"]

    assert "no such live VM" in vms.run(id="missing")["msg"]
    assert "another fleet's or name's" in vms.run(id=ours)["msg"]
    assert "exists already" in vms.run(name="other", id=theirs.id)["msg"]
    assert "Correct hardware_profile" in vms.run(id=theirs.id, hardware_profile=vms.large)["msg"]
    planned, result = vms.converge(id=theirs.id, check=True), vms.converge(id=theirs.id)

    assert actions(planned) == actions(result) == (["adopt", "rename"] if vms.provider == "lyceum" else ["adopt"])
    assert (result["vm"]["id"], result["vm"]["protected"]) == (theirs.id, False)
    assert not vms.converge(id=theirs.id)["changed"]
    assert not vms.converge()["changed"]
    assert "no evidence" in vms.run(state="absent")["msg"]


@on_crusoe
def test_a_reply_of_another_shape_is_one_clear_error(vms):
    assert "does not answer as Crusoe's API" in vms.run(id="operations")["msg"]


def test_a_vm_that_was_ended_for_its_age_leaves_a_tombstone(vms):
    assert not vms.converge(expires_after="1h")["vm"]["expired"]
    assert vms.converge(expires_after="never")["vm"]["expires_at"] is None
    vm_id = vms.converge(expires_after="1s")["vm"]["id"]
    time.sleep(1)
    assert [vm["expired"] for vm in vms.list()] == [True]

    assert "expired" in vms.converge(state="absent", evidence=idle(vm_id))["plan"][0]["reason"]
    assert (vms.converge()["ended"], vms.live_ids()) == (True, [])
    assert actions(vms.converge(allow_replace=True)) == ["create"]


def test_any_name_is_listed_as_written_and_kept_apart_from_its_lookalike(vms):
    names = ["1 Träin/{{ x }}." + "y" * 80, "Train_01", "train-01"]
    for name in names:
        vms.converge(name=name)

    assert [vm["name"] for vm in vms.list()] == names
    vms.lose_journal()
    assert (len(vms.list()), len(vms.list(name="Train_01")), vms.list(fleet="other")) == (3, 1, [])


@on_crusoe
@both_ways
def test_stop_and_start_keep_to_crusoes_description(vms, flipped, test_data):
    if flipped:
        vms.service.settings.flip_unconfirmed()
    vm_id = vms.converge(image="ubuntu22.04:latest", hardware_profile="l40s-48gb", gpu_count=1)["vm"]["id"]

    assert "no evidence" in vms.run(state="stopped")["msg"]
    stopped = vms.converge(state="stopped", evidence=idle(vm_id))["vm"]
    assert (stopped["status"], stopped["host"], vms.converge(state="stopped")["changed"]) == ("stopped", None, False)
    vms.service.settings.sold_out = {vms.small}
    assert "out of stock" in vms.run()["msg"]
    vms.service.settings.sold_out = set()
    started = vms.converge()
    assert (actions(started), started["vm"]["id"], started["vm"]["status"]) == (["start"], vm_id, "ready")
    vms.converge(state="absent", evidence=idle(vm_id))

    swagger = json.loads((test_data / "crusoe/swagger-v1.json").read_text())
    kinds = {(each.method, each.route, str(each.body), len(str(each.reply))): each for each in vms.service.exchanges}
    assert [found for exchange in kinds.values() for found in departures(swagger, exchange)] == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"gpu_count": 0}, "gpu_count is 0"),
        ({"ssh_public_key": "-----BEGIN OPENSSH PRIVATE KEY-----\nabc"}, "private key"),
        ({"ssh_public_key": "~/.ssh/id_ed25519.pub"}, "not its path"),
        ({"expires_after": "soon"}, "like 90m"),
        ({"max_hourly_cost": float("nan")}, "must be a number"),
        ({"max_hourly_cost": -1}, "above 0"),
        ({"name": " "}, "name is empty"),
        ({"api_url": "127.0.0.1"}, "not a plain URL"),
    ],
)
def test_bad_input_is_refused_before_any_request(vms, options, said):
    assert said in vms.run(**options)["msg"]
    assert vms.service.calls() == []
