"""The AWS stand-in, as boto3 sees it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

REQUEST = {
    "InstanceType": "g6e.4xlarge",
    "InstancePlatform": "Linux/UNIX",
    "InstanceCount": 1,
    "AvailabilityZone": "us-east-2a",
}


@pytest.fixture
def ec2(aws):
    aws.ec2.settings.pending_seconds = 0
    return aws.client("ec2")


def create(ec2, name="pool", **changes):
    tags = [{"ResourceType": "capacity-reservation", "Tags": [{"Key": "Name", "Value": name}]}]
    return ec2.create_capacity_reservation(**REQUEST | changes, TagSpecifications=tags)["CapacityReservation"]


def refusal(call, *arguments, **options):
    with pytest.raises(ClientError) as caught:
        call(*arguments, **options)
    return caught.value.response["Error"]["Code"]


def test_a_reservation_is_created_changed_occupied_and_cancelled(aws, ec2):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    held = create(ec2)["CapacityReservationId"]
    ec2.modify_capacity_reservation(CapacityReservationId=held, InstanceCount=3, EndDateType="limited", EndDate=end)
    instance = aws.ec2.occupy(held)

    [found] = ec2.describe_capacity_reservations(CapacityReservationIds=[held])["CapacityReservations"]
    assert (found["State"], found["AvailableInstanceCount"], found["EndDate"]) == ("active", 2, end)
    [launch] = ec2.describe_instances(Filters=[{"Name": "capacity-reservation-id", "Values": [held]}])["Reservations"]
    assert launch["Instances"][0]["InstanceId"] == instance.id

    ec2.cancel_capacity_reservation(CapacityReservationId=held)
    assert (aws.ec2.live_reservations(), instance.state, instance.reservation_id) == ([], "running", None)
    assert [call.operation.removesuffix("CapacityReservation") for call in aws.writes()] == [
        "Create",
        "Modify",
        "Cancel",
    ]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"InstanceCount": 1001}, "InvalidParameterValue"),
        ({"InstanceType": "g6e.5xlarge"}, "InvalidParameterValue"),
        ({"AvailabilityZone": "us-west-2a"}, "InvalidParameterValue"),
        ({"ClientToken": "x" * 65}, "InvalidParameterValue"),
        ({"EndDateType": "limited"}, "InvalidParameterCombination"),
        ({"DryRun": True}, "DryRunOperation"),
    ],
)
def test_a_bad_request_buys_nothing(aws, ec2, changes, code):
    assert refusal(create, ec2, **changes) == code
    assert not aws.ec2.reservations


def test_capacity_follows_the_rules(aws, ec2):
    aws.ec2.set_capacity("none")
    aws.ec2.set_capacity("failed", zone="us-east-2b")
    aws.ec2.set_capacity("quota", "p5.48xlarge")
    assert refusal(create, ec2) == "InsufficientInstanceCapacity"
    assert refusal(create, ec2, InstanceType="p5.48xlarge") == "InstanceLimitExceeded"
    assert create(ec2, AvailabilityZone="us-east-2b")["State"] == "failed"


def test_a_token_covers_a_lost_reply_but_not_another_zone(aws, ec2):
    aws.drop_reply("CreateCapacityReservation")
    with pytest.raises(ConnectionClosedError):
        create(ec2, ClientToken="once")
    [bought] = aws.ec2.reservations
    assert create(ec2, ClientToken="once")["CapacityReservationId"] == bought
    assert refusal(create, ec2, ClientToken="once", InstanceCount=2) == "IdempotentParameterMismatch"
    assert create(ec2, ClientToken="once", AvailabilityZone="us-east-2b")["CapacityReservationId"] != bought


def test_searches_page_lag_and_know_wildcards(aws, ec2):
    def search(value):
        pages = ec2.get_paginator("describe_capacity_reservations").paginate(
            Filters=[{"Name": "tag:Name", "Values": [value]}]
        )
        return [[each["Tags"][0]["Value"] for each in page["CapacityReservations"]] for page in pages]

    for name in ("a*", "ab", "b"):
        create(ec2, name)
    aws.ec2.settings.page_size = 1
    assert search("a*") == [["a*"], ["ab"]]
    assert search(r"a\*") == [["a*"]]
    aws.ec2.settings.listing_lag = 60
    assert search("*") == [[]]


def test_faults_strike_the_chosen_call_only(aws, ec2):
    aws.throttle("CreateCapacityReservation", nth=2)
    aws.fail("CreateCapacityReservation", after_acting=True, nth=2)
    create(ec2)
    assert [refusal(create, ec2), refusal(create, ec2)] == ["RequestLimitExceeded", "InternalError"]
    assert [call.acted for call in aws.writes()] == [True, False, True]


def test_accounts_are_apart_and_keys_are_checked(aws, ec2):
    create(ec2)
    assert aws.client("ec2", aws.other_account).describe_capacity_reservations()["CapacityReservations"] == []
    assert aws.client("sts", aws.other_account).get_caller_identity()["Account"] == aws.other_account.id
    for change, code in (({"access_key": "X"}, "InvalidClientTokenId"), ({"secret_key": "x"}, "SignatureDoesNotMatch")):
        assert refusal(aws.client("sts", replace(aws.account, **change)).get_caller_identity) == code


def test_subnets_and_offerings_are_served(aws, ec2):
    aws.add_subnets("ml-east", ["us-east-2b"])
    [subnet] = ec2.describe_subnets(Filters=[{"Name": "tag:karpenter.sh/discovery", "Values": ["ml-east"]}])["Subnets"]
    offers = ec2.describe_instance_type_offerings(
        LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": ["g6e.4xlarge"]}]
    )
    assert subnet["AvailabilityZone"] in [offer["Location"] for offer in offers["InstanceTypeOfferings"]]


def test_one_of_many_conditional_writes_wins(aws):
    aws.add_bucket("journal")
    s3, place = aws.client("s3"), {"Bucket": "journal", "Key": "a b/é%2F"}
    first = s3.put_object(**place, Body=b"first", IfNoneMatch="*")["ETag"]
    assert refusal(s3.put_object, **place, Body=b"again", IfNoneMatch="*") == "PreconditionFailed"
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(s3.put_object, **place, Body=b"%d" % number, IfMatch=first) for number in range(8)]
    [winner] = [number for number, attempt in enumerate(attempts) if not attempt.exception()]
    assert s3.get_object(**place)["Body"].read() == aws.moto.objects("journal")[place["Key"]] == b"%d" % winner
