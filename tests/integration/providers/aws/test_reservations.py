"""ec2_capacity_reservation against the EC2 stand-in: fallbacks, edits and refusals."""

import pytest
from lab.system import wait_until

A, B, C = "us-east-2a", "us-east-2b", "us-east-2c"
TYPE = "g6e.4xlarge"


@pytest.fixture
def reserve(warm):
    defaults = {"fleet": "research", "name": "inference", "instance_types": [TYPE]}
    return lambda **options: warm.module("ec2_capacity_reservation", **defaults | options)


def outcomes(result):
    return [(each["instance_type"], each["availability_zone"], each["outcome"]) for each in result["attempts"]]


@pytest.mark.parametrize("cancels_failed", [False, True])
def test_it_falls_back_with_one_request_for_each_candidate(aws, reserve, cancels_failed):
    aws.ec2.settings.cancels_failed = cancels_failed
    aws.ec2.set_capacity("none", zone=A)
    aws.ec2.set_capacity("failed", zone=B)
    zones = ["us-east-2z", A, B, C]

    result = reserve(availability_zones=zones)

    assert outcomes(result) == [
        (TYPE, "us-east-2z", "not_offered"),
        (TYPE, A, "no_capacity"),
        (TYPE, B, "failed"),
        (TYPE, C, "active"),
    ]
    assert [each.id for each in aws.ec2.live_reservations()] == [result["reservation"]["id"]]
    assert len(aws.calls("CreateCapacityReservation")) == 3
    assert len(aws.calls("CancelCapacityReservation")) == 1

    aws.ec2.set_capacity("available")
    aws.forget_calls()
    again = reserve(availability_zones=zones)
    assert (again["changed"], again["plan"], again["reservation"]) == (False, [], result["reservation"])
    assert aws.writes() == []


def test_check_mode_lists_the_purchase_and_writes_nothing(aws, ansible, reserve):
    result = reserve(check=True, diff=True, instance_count=2)

    assert result["changed"]
    assert [(step["action"], step["impact"]) for step in result["plan"]] == [("create", ["billable"])]
    assert result["diff"]["after"]["reservation inference"]["instance_count"] == 2
    assert aws.writes() == []
    assert not ansible.journal.exists()


def test_no_capacity_anywhere_names_every_candidate(aws, reserve):
    aws.ec2.set_capacity("none")

    result = reserve(instance_types=[TYPE, "g6e.2xlarge"], availability_zones=[A, B])

    assert result["failed"]
    assert result["msg"].count("InsufficientInstanceCapacity") == 4
    assert [outcome[:2] for outcome in outcomes(result)] == [(t, z) for t in (TYPE, "g6e.2xlarge") for z in (A, B)]


@pytest.mark.parametrize("code", ["InstanceLimitExceeded", "VcpuLimitExceeded"])
def test_a_quota_is_named_and_not_tried_in_other_zones(aws, reserve, code):
    aws.ec2.settings.quota_code = code
    aws.ec2.set_capacity("quota")

    result = reserve()

    assert code in result["msg"]
    assert "Service Quotas" in result["msg"]
    assert outcomes(result) == [(TYPE, A, "quota")]
    assert len(aws.calls("CreateCapacityReservation")) == 1


def test_count_end_date_and_tags_change_in_place_and_silence_changes_nothing(aws, reserve):
    first = reserve(tags={"team": "a", "old": "x"})["reservation"]

    edited = reserve(instance_count=3, end_date="2099-01-02", tags={"team": "b"})["reservation"]

    assert (edited["id"], edited["instance_count"], edited["end_date"]) == (first["id"], 3, "2099-01-02T00:00:00Z")
    assert (edited["tags"]["team"], "old" in edited["tags"]) == ("b", False)
    assert not reserve()["changed"]
    assert reserve(end_date="never")["reservation"]["end_date"] is None


def test_a_reservation_in_use_is_neither_cancelled_nor_shrunk(aws, reserve):
    aws.ec2.settings.shrinks_below_usage = True
    held = reserve(instance_count=2)["reservation"]["id"]
    instances = [aws.ec2.occupy(held), aws.ec2.occupy(held)]
    aws.forget_calls()

    assert instances[0].id in reserve(state="absent")["msg"]
    assert "Refusing to shrink" in reserve(instance_count=1)["msg"]
    assert aws.writes() == []

    for instance in instances:
        aws.ec2.terminate(instance.id)
    assert reserve(state="absent")["plan"][0]["impact"] == ["destructive"]
    assert aws.ec2.live_reservations() == []
    assert not reserve(state="absent")["changed"]


def test_what_expired_is_bought_again_only_with_consent(aws, reserve):
    expired = reserve()["reservation"]["id"]
    aws.ec2.expire(expired)

    assert reserve(check=True)["plan"][0]["needs"] == ["allow_replace"]
    assert expired in reserve()["msg"]
    assert aws.ec2.live_reservations() == []
    assert reserve(allow_replace=True)["reservation"]["id"] != expired
    assert not reserve()["changed"]


def test_another_accounts_credentials_do_not_make_it_look_gone(aws, reserve):
    reserve()

    result = reserve(env=aws.other_account.environment)

    assert aws.account.id in result["msg"]
    assert len(aws.ec2.live_reservations()) == 1


def test_names_stay_text_and_info_pages_through_throttling(aws, ansible, reserve):
    names = ["a*", "ab {{ é }}/../x"]
    ids = [reserve(name=name)["reservation"]["id"] for name in reversed(names)][::-1]
    foreign = aws.ec2.add_reservation()
    aws.ec2.settings.page_size = 1
    aws.throttle("DescribeCapacityReservations", nth=2, times=2)

    def listed(**filters):
        return {each["id"] for each in ansible.module("ec2_capacity_reservation_info", **filters)["reservations"]}

    assert listed() == {*ids, foreign.id}
    assert listed(fleet="research", name="a*") == {ids[0]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instance_types": ["g6e.4xlrge"]}, "does not offer g6e.4xlrge"),
        ({"instance_count": 0}, "state: absent"),
        ({"end_date": "next week"}, "not a date"),
        ({"end_date": "2020-01-01"}, "has passed"),
        ({"journal": "s3://no-such-bucket/x"}, "The bucket must exist"),
        ({"secret_key": "wrong-and-secret"}, "correct the AWS credentials"),
    ],
)
def test_bad_input_gets_one_message_before_any_write(aws, ansible, options, message):
    declared = {"fleet": "research", "name": "inference", "instance_types": [TYPE]} | options

    run = ansible.start_module("ec2_capacity_reservation", verbose=True, **declared).wait()

    assert message in run.result["msg"]
    assert "Traceback" not in run.output
    assert "wrong-and-secret" not in run.output
    assert aws.writes() == []


def test_a_long_wait_shows_progress_while_it_lasts_and_ends_at_its_deadline(aws, ansible):
    aws.ec2.settings.pending_seconds = 600
    job = ansible.start_module("ec2_capacity_reservation", fleet="f", name="n", instance_types=[TYPE], wait_timeout=18)

    wait_until(lambda: job.stderr.count("to leave the state 'pending'") == 2, "two progress lines")
    assert job.process.poll() is None

    result = job.wait().result
    assert "Timed out after 18 s" in result["msg"]
    assert aws.ec2.live_reservations()[0].id in result["msg"]
