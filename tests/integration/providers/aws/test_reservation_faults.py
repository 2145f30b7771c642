"""It never pays twice: kills, lost replies, lag and rivals, judged by EC2's own books."""

from threading import Barrier

import pytest
from crash.ec2_scenarios import CreateWithFallback
from crash.faults import Fault
from crash.matrix import assert_sound, generate, run_cases

CREATE = "CreateCapacityReservation"
DECLARED = {"fleet": "research", "name": "inference", "instance_types": ["g6e.4xlarge"], "settle_timeout": 2}


def start(runner, **options):
    return runner.start_module("ec2_capacity_reservation", **DECLARED | options)


def assert_one_held(aws, result):
    assert not result["failed"], result["msg"]
    assert [(each.id, each.state) for each in aws.ec2.live_reservations()] == [(result["reservation"]["id"], "active")]


def test_a_kill_after_any_write_ends_with_one_reservation(lab, warm):
    """The kill points come from the log of a clean run, so a new write joins by itself."""
    kills = [case for case in generate(lab, [CreateWithFallback]) if case.fault is Fault.KILL_AFTER]
    writes = [case.place.name for case in kills]
    assert writes.count(f"ec2:{CREATE}") == 3
    assert writes.index("s3:PutObject") < writes.index(f"ec2:{CREATE}")

    outcomes = run_cases(lab, kills)

    assert_sound(outcomes)
    assert all(each.fired for each in outcomes if each.case.place.name.startswith("ec2:"))


def test_a_kill_with_a_directory_journal_ends_with_one_reservation(aws, ansible):
    aws.ec2.settings.listing_lag = 5
    victim = []
    aws.after(CREATE, lambda _call: victim[0].kill())
    victim.append(start(ansible))
    assert victim[0].wait().rc == -9

    assert_one_held(aws, start(ansible).wait().result)


@pytest.mark.parametrize("fault", ["dropped reply", "dropped request", "500 after acting"])
@pytest.mark.parametrize("listing_lag", [0, 4])
def test_an_uncertain_create_never_moves_on_to_another_candidate(aws, warm, fault, listing_lag):
    aws.ec2.settings.listing_lag = listing_lag
    {
        "dropped reply": lambda: aws.drop_reply(CREATE),
        "dropped request": lambda: aws.drop_request(CREATE),
        "500 after acting": lambda: aws.fail(CREATE, after_acting=True),
    }[fault]()

    result = start(warm).wait().result

    assert_one_held(aws, result)
    assert result["changed"]
    assert len({(call.params["ClientToken"], call.params["AvailabilityZone"]) for call in aws.calls(CREATE)}) == 1


def test_a_new_id_that_is_not_found_yet_is_not_bought_again(aws, warm):
    aws.ec2.settings.listing_lag = aws.ec2.settings.id_lag = 3

    assert_one_held(aws, start(warm, settle_timeout=0).wait().result)
    assert len(aws.calls(CREATE)) == 1


def test_a_lost_reply_from_the_journal_is_read_back(aws, warm):
    journal = aws.add_bucket()
    lost = aws.drop_reply(lambda call: call.operation == "PutObject" and call.acted, times=None)

    assert_one_held(aws, start(warm, journal=journal).wait().result)
    assert lost.fired > 2


def test_nothing_is_bought_until_the_journal_is_heard_to_refuse_a_wrong_version(aws, warm):
    """A refused write leaves nothing to read back, and silence does not show that the store honours conditions."""
    journal = aws.add_bucket()
    aws.drop_reply("PutObject", times=None)

    result = start(warm, journal=journal).wait().result

    assert result["failed"]
    assert "No answer" in result["msg"]
    assert aws.calls(CREATE) == []


@pytest.mark.parametrize("store", ["directory", "s3"])
def test_two_runs_at_once_buy_once(aws, warm, store):
    aws.ec2.settings.pending_seconds = 2
    options = {"journal": aws.add_bucket()} if store == "s3" else {}

    results = [job.wait().result for job in [start(warm, **options), start(warm, **options)]]

    for result in results:
        assert_one_held(aws, result)
    assert len(aws.calls(CREATE)) == 1


def test_two_runs_with_separate_journals_settle_on_the_older(aws, warm, tmp_path):
    both_have_looked = Barrier(2, timeout=60)
    aws.before(CREATE, lambda _call: both_have_looked.wait(), times=2)

    jobs = [start(warm, journal=tmp_path / name, settle_timeout=20) for name in ("mine", "yours")]
    results = [job.wait().result for job in jobs]

    assert len(aws.ec2.reservations) == 2
    for result in results:
        assert_one_held(aws, result)


def test_a_twin_that_we_did_not_make_fails_the_run_and_is_left(aws, warm):
    held = aws.ec2.reservations[start(warm).wait().result["reservation"]["id"]]
    twin = aws.ec2.add_reservation(tags=dict(held.tags))

    message = start(warm, settle_timeout=0).wait().result["msg"]

    assert held.id in message
    assert twin.id in message
    assert len(aws.ec2.live_reservations()) == 2


def test_a_zone_whose_reservation_failed_is_asked_again_in_the_next_round(aws, warm):
    aws.ec2.set_capacity("failed")
    aws.after(CREATE, lambda _call: aws.ec2.set_capacity("available"))
    options = {"availability_zones": ["us-east-2a"], "when_no_capacity": "wait", "retry_interval": 1}

    assert_one_held(aws, start(warm, **options).wait().result)
    assert len(aws.calls(CREATE)) == 2
