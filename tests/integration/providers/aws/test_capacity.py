"""Prices, replacement, adoption, probes and Capacity Blocks, against the EC2 stand-in."""

import re
from datetime import timedelta

import pytest
from lab.aws.books import now

A, B, C = "us-east-2a", "us-east-2b", "us-east-2c"
LARGE, SMALL = "g6e.4xlarge", "g6e.2xlarge"
CREATE, CANCEL, PURCHASE = "CreateCapacityReservation", "CancelCapacityReservation", "PurchaseCapacityBlock"
BLOCK = {"instance_type": "p5.48xlarge", "duration_hours": 24}


@pytest.fixture
def reserve(warm):
    defaults = {"fleet": "research", "name": "inference", "instance_types": [LARGE]}
    return lambda **options: warm.module("ec2_capacity_reservation", **defaults | options)


@pytest.fixture
def block(warm):
    defaults = {"fleet": "research", "name": "march", "max_upfront_fee": 4000, "settle_timeout": 1, **BLOCK}
    return lambda **options: warm.module("ec2_capacity_block", **defaults | options)


def test_nine_candidates_get_one_create_call_each(aws, reserve):
    aws.ec2.set_capacity("none")
    aws.ec2.set_capacity("available", "g5.xlarge", C)
    types = [LARGE, SMALL, "g5.xlarge"]

    held = reserve(instance_types=types, availability_zones=[A, B, C])["reservation"]

    asked = [(call.params["InstanceType"], call.params["AvailabilityZone"]) for call in aws.calls(CREATE)]
    assert asked == [(each, zone) for each in types for zone in (A, B, C)]
    assert (held["instance_type"], held["availability_zone"]) == asked[-1]


def test_without_capacity_it_carries_on_or_keeps_trying(aws, reserve):
    aws.ec2.set_capacity("none")
    unreserved = reserve(when_no_capacity="continue")
    assert (unreserved["failed"], unreserved["changed"], unreserved["reservation"]) == (False, False, None)

    aws.after(CREATE, lambda _call: aws.ec2.set_capacity("available"), nth=2)
    assert (
        reserve(when_no_capacity="wait", retry_interval=1, availability_zones=[A])["reservation"]["state"] == "active"
    )
    assert len(aws.ec2.live_reservations()) == 1


def test_the_plan_has_a_price_and_ceilings_and_quotas_hold_before_any_request(aws, reserve):
    [step] = reserve(instance_types=[LARGE, SMALL], instance_count=2, max_hourly_cost=5, check=True)["plan"]
    assert (step["hourly_cost"], SMALL in step["reason"]) == (4.4842, True)

    assert "price of g5.xlarge is unknown" in reserve(instance_types=["g5.xlarge"], max_hourly_cost=100)["msg"]
    aws.ec2.add_reservation(LARGE)
    aws.ec2.settings.vcpu_quota = 24
    assert "needs 8 more vCPUs" in reserve()["msg"]
    assert aws.writes() == []


def test_a_new_type_needs_consent_and_is_held_before_the_old_one_goes(aws, reserve):
    old = reserve(instance_count=2)["reservation"]["id"]
    assert "allow_replace" in reserve(instance_types=[SMALL])["msg"]
    assert f"2 x {SMALL} costs 4.48" in reserve(instance_types=[SMALL], allow_replace=True, max_hourly_cost=3)["msg"]
    aws.ec2.set_capacity("none")
    assert "No capacity" in reserve(instance_types=[SMALL], allow_replace=True)["msg"]
    assert [each.id for each in aws.ec2.live_reservations()] == [old]

    aws.ec2.set_capacity("available")
    states_at_cancel = []
    aws.before(CANCEL, lambda _call: states_at_cancel.extend(each.state for each in aws.ec2.live_reservations()))
    reserve(instance_types=[SMALL], allow_replace=True)

    assert states_at_cancel == ["active", "active"]
    assert [(each.instance_type, each.count) for each in aws.ec2.live_reservations()] == [(SMALL, 2)]


def test_an_existing_reservation_is_adopted_and_a_shared_one_only_used(aws, reserve):
    shared = aws.ec2.add_reservation(account=aws.other_account.id, shared_with=(aws.account.id,))
    existing = aws.ec2.add_reservation()

    used = reserve(name="shared", id=shared.id, instance_count=9)
    assert (used["changed"], used["reservation"]["id"]) == (False, shared.id)
    assert [step["action"] for step in reserve(id=existing.id)["plan"]] == ["adopt"]
    assert reserve(state="absent")["changed"]
    assert (aws.ec2.live_reservations(), aws.calls(CREATE)) == ([shared], [])


def test_a_probe_leaves_nothing_behind_even_when_killed(aws, ansible):
    aws.ec2.set_capacity("none", zone=A)
    aws.ec2.set_capacity("failed", zone=B)
    declared = {"fleet": "research", "instance_types": [LARGE, SMALL], "settle_timeout": 1}

    planned = ansible.module("ec2_capacity_probe", check=True, **declared)
    assert (planned["available"], aws.writes()) == (None, [])

    victim = []
    aws.after(CREATE, lambda _call: victim[0].kill(), nth=3)
    victim.append(ansible.start_module("ec2_capacity_probe", **declared))
    assert victim[0].wait().rc == -9
    assert [each.end_date is not None for each in aws.ec2.live_reservations()] == [True]

    result = ansible.module("ec2_capacity_probe", **declared)
    assert result["available"] == [{"instance_type": LARGE, "availability_zone": C}]
    assert [each["outcome"] for each in result["attempts"][:4]] == ["no_capacity", "failed", "available", "not_asked"]
    assert (result["changed"], aws.ec2.live_reservations()) == (False, [])


def test_a_dropped_reply_and_three_reruns_buy_one_block_and_an_ended_one_is_not_bought_again(aws, block):
    aws.ec2.settings.listing_lag = 600
    aws.drop_reply(PURCHASE)
    for _run in range(2):
        assert "It will not be sent again" in block()["msg"]
    aws.ec2.settings.listing_lag = 0

    assert [block()["block"]["state"] for _run in range(2)] == ["scheduled"] * 2

    [bought] = aws.ec2.live_reservations()
    aws.ec2.expire(bought.id)
    after_its_end = block()
    assert (after_its_end["failed"], after_its_end["block"]["state"]) == (False, "expired")
    assert len(aws.calls(PURCHASE)) == 1


def test_a_block_is_priced_first_and_an_uncertain_purchase_is_cleared_by_a_person(aws, ansible, block):
    earliest = ansible.module("ec2_capacity_block_info", **BLOCK)["offerings"][0]
    assert "costs 1800.00 USD" in block(max_upfront_fee=1799)["msg"]
    assert aws.writes() == []

    aws.drop_request(PURCHASE)
    token = re.search(r"not_bought: (\w+)", block()["msg"])[1]

    assert block(not_bought=token)["block"]["start_date"] == earliest["start_date"]
    assert len(aws.ec2.live_reservations()) == 1


def test_a_block_is_extended_once_even_when_the_reply_is_dropped(aws, block):
    assert [step["action"] for step in block(extend_to="2099-01-01", check=True)["plan"]] == ["buy", "extend"]
    bought = aws.ec2.reservations[block()["block"]["id"]]
    first_end = bought.end_date
    declared = {"extend_to": (first_end + timedelta(hours=30)).isoformat()}
    aws.drop_reply("PurchaseCapacityBlockExtension")

    assert [block(**declared)["changed"] for _run in range(2)] == [True, False]
    assert (bought.end_date - first_end, len(aws.ec2.extensions)) == (timedelta(days=2), 1)


def test_a_block_that_has_not_begun_shows_its_size_and_is_not_extended_too_early(aws, block):
    later = {"instance_count": 2, "earliest_start": f"{now() + timedelta(days=90):%F}", "extend_to": "2099-01-01"}
    assert [step["action"] for step in block(**later, check=True)["plan"]] == ["buy"]

    bought = block(**later)

    assert (bought["failed"], bought["block"]["instance_count"], aws.ec2.extensions) == (False, 2, []), bought
    [warning] = bought["warnings"]
    assert "only from 56 days to 1 hour before" in str(warning)


def test_a_block_is_found_behind_six_in_other_zones_and_a_refused_search(aws, block):
    aws.ec2.settings.block_zones = (*[A] * 7, B)
    aws.fail("DescribeCapacityBlockOfferings", "CapacityBlockDescribeLimitExceeded", 400)
    planned = block(availability_zones=[B], check=True)
    assert not planned["failed"], planned["msg"]
    assert f"in {B} from" in planned["plan"][0]["reason"]

    aws.ec2.settings.block_zones = (A,) * 30
    assert "Set earliest_start to that date" in block(availability_zones=[B])["msg"]
    assert aws.writes() == []


def test_a_payment_that_takes_hours_ends_the_task_with_a_warning(aws, block):
    aws.ec2.settings.pending_seconds = 12 * 3600
    assert not block(wait=False)["failed"]
    aws.ec2.live_reservations()[0].created -= timedelta(minutes=5)

    pending = block(wait_timeout=3)

    assert (pending["failed"], "can take 12 hours" in str(pending["warnings"])) == (False, True), pending
    assert len(aws.calls(PURCHASE)) == 1


def test_a_bare_metal_type_has_a_price_and_a_misspelt_one_buys_no_fallback(aws, reserve):
    aws.ec2.settings.prices["g4dn.metal"] = 7.824
    assert reserve(instance_types=["g4dn.metal"], check=True)["plan"][0]["hourly_cost"] == 7.824

    assert f"Did you mean {LARGE}?" in reserve(instance_types=["g6e.4xlarg", SMALL])["msg"]
    assert aws.writes() == []


def test_an_extensions_payment_that_takes_hours_ends_the_task_with_a_warning(aws, ansible, block):
    bought = aws.ec2.reservations[block()["block"]["id"]]
    declared = {"extend_to": (bought.end_date + timedelta(hours=20)).isoformat()}
    aws.ec2.settings.pending_seconds = 12 * 3600
    block(**declared, wait=False)
    [record] = ansible.journal.rglob("ec2-capacity-block-extension/**/*.json")
    record.write_text(re.sub(r'"sent_at": [\d.]+', '"sent_at": 1', record.read_text()))

    pending = block(**declared, wait_timeout=3)

    assert (pending["failed"], len(aws.ec2.extensions)) == (False, 1), pending
    assert "The payment for extending" in str(pending["warnings"])
