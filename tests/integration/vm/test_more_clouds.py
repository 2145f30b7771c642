"""A VM's life on Verda, Lambda and EC2, and what is particular to each."""

import json
import re
import time
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest
from clouds import H100
from driver import run_module, succeeded
from lab import lambda_ai, verda
from lab.aws import launches
from lab.aws.identity import OTHER_ACCOUNT
from vm_driver import PUBLIC_KEY, actions, idle

on_each = pytest.mark.parametrize("provider", H100)
OTHER_ACCOUNTS = {
    "verda": {"client_id": verda.OTHER_CLIENT_ID},
    "lambda": {"api_key": lambda_ai.OTHER_API_KEY},
    "ec2": {"access_key": OTHER_ACCOUNT.access_key, "secret_key": OTHER_ACCOUNT.secret_key},
}
SMALL = {"verda": "1L40S.20V", "lambda": "gpu_1x_a10", "ec2": "g6e.2xlarge"}
IMAGE_READS = {"verda": ("list_images", "list_volumes"), "lambda": ("list_images",), "ec2": ("DescribeImages",)}
VOLUME = "11111111-2222-4333-8444-555555555555"
# Options that a create would be refused for, each with the reason given, and then options that it would not.
SUCCESSORS = {
    "verda": (
        [
            ({"image": "ubuntu-2404"}, "Verda has no image ubuntu-2404 for it, only ubuntu-22.04"),
            ({"image": verda.images_of("H100")[-1], "gpus": "V100"}, "Verda has no image ubuntu-24.04-cuda"),
            ({"image": VOLUME}, f"Verda has no image for it with the id {VOLUME}"),
        ],
        {"image": verda.image_id("ubuntu-24.04")},
    ),
    "lambda": (
        [
            ({"image": "gpu-base-2404"}, "Lambda has no image gpu-base-2404 for it there, only gpu-base-24-04"),
            ({"image": "ubuntu-24-04", "location": "us-east-1"}, "Lambda has no image ubuntu-24-04"),
            ({"image": "gpu-base-24-04", "gpus": "GH200"}, "for it there, only ubuntu-24-04"),
        ],
        {"image": "ubuntu-24-04"},
    ),
    "ec2": (
        [
            ({"image": "ami-0fffffffffffffff0"}, "InvalidAMIID.NotFound"),
            ({"image": "/aws/service/none"}, "the image /aws/service/none cannot be read"),
            ({"image": launches.DEREGISTERED_IMAGE}, "has no image"),
            ({"image": launches.PENDING_IMAGE}, "is pending"),
            ({"image": launches.ARM_IMAGE}, "is for arm64"),
            ({"disk_gib": 74}, "needs a disk_gib of 75"),
        ],
        {"image": launches.IMAGE, "disk_gib": 75},
    ),
}


@on_each
@pytest.mark.parametrize("flipped", [False, True])
def test_from_the_plan_past_a_lost_reply_to_termination(clouds, provider, flipped):
    books, log = clouds.books[provider], clouds.logs[provider]
    if flipped:
        books.settings.flip_unconfirmed()
    price = {"verda": 18.32, "lambda": 23.92, "ec2": 55.04}[provider]

    planned = succeeded(clouds.on(provider, check=True, expires_after="2h"))
    assert (planned["plan"][0]["hourly_cost"], log.writes()) == (price, [])

    log.drop_reply("RunInstances" if provider == "ec2" else "create_vm")
    made = succeeded(clouds.on(provider, expires_after="2h"))
    [machine], vm = books.live_vms(), made["vm"]
    assert (vm["id"], vm["status"], vm["gpu_count"], machine.public_key) == (machine.id, "ready", 8, PUBLIC_KEY)
    assert datetime.fromisoformat(vm["expires_at"]).timestamp() == pytest.approx(time.time() + 7200, abs=60)
    assert not succeeded(clouds.on(provider))["changed"]
    listed = succeeded(run_module(f"{provider}_vm_info", clouds.owner | {"with_cost": True}))
    assert [(each["id"], each["hourly_cost"]) for each in listed["vms"]] == [(machine.id, price)]
    assert provider != "verda" or re.search("cuda-?13.0.*docker$", machine.request["image"])
    assert verda.JUPYTER_TOKEN not in json.dumps([made, listed])

    elsewhere = OTHER_ACCOUNTS[provider]
    # The other account has a key of ours too.
    succeeded(clouds.on(provider, name="other", wait=False, **elsewhere))
    succeeded(clouds.on(provider, name="other", state="absent", when_busy="evict", **elsewhere))
    assert [
        "account" in clouds.on(provider, state=each, when_busy="evict", allow_replace=True, **elsewhere)["msg"]
        for each in ("absent", "present")
    ] == [True] * 2
    assert succeeded(clouds.on(provider, state="absent", evidence=idle(vm["id"])))["terminated"] == [machine.id]
    assert (clouds.held(), clouds.verda.volumes) == ([], set())


@on_each
def test_a_create_that_is_accepted_and_then_finds_no_machine_gives_way_to_the_next_offer(clouds, provider):
    books = clouds.books[provider]
    books.settings.dies = {H100[provider]}
    fallback = SMALL[provider]

    vm = succeeded(clouds.on(provider, gpus=None, hardware_profile=[H100[provider], fallback]))["vm"]

    assert (vm["hardware_profile"], [each.id for each in books.live_vms()]) == (fallback, [vm["id"]])
    assert len(clouds.verda.volumes) == (provider == "verda")


def outdated(clouds, provider, **options):
    """Make a small VM, and return its id and the options that let it be replaced."""
    old = succeeded(clouds.on(provider, gpus=None, hardware_profile=SMALL[provider], **options))["vm"]["id"]
    return old, {"allow_replace": True, "evidence": idle(old)}


@on_each
def test_a_vm_is_not_terminated_for_a_successor_that_could_not_boot_its_image(clouds, provider, monkeypatch):
    monkeypatch.setitem(lambda_ai.TYPES, "gpu_1x_gh200", (1, "GH200 (96 GB)", "NVIDIA GH200 480GB", 1.49))
    (old, replacing), (unsound, sound) = outdated(clouds, provider), SUCCESSORS[provider]

    for options, reason in unsound:
        refused = clouds.on(provider, **options, **replacing)
        assert [each.id for each in clouds.books[provider].live_vms()] == [old], refused["msg"]
        assert reason in refused["msg"]

    assert actions(succeeded(clouds.on(provider, **sound, **replacing))) == ["terminate", "create"]


@on_each
def test_a_passing_fault_in_reading_the_image_rents_no_fallback(clouds, provider):
    books, image = clouds.books[provider], SUCCESSORS[provider][1]
    candidates = {"gpus": None, "hardware_profile": [SMALL[provider], H100[provider]]}
    # It outlasts the client's retries, and would be over by the fallback's turn.
    clouds.logs[provider].fail(IMAGE_READS[provider][0], times=4)

    assert ("msg" in clouds.on(provider, **candidates, **image), books.live_vms()) == (True, [])
    assert succeeded(clouds.on(provider, **candidates, **image))["vm"]["hardware_profile"] == SMALL[provider]


@on_each
def test_no_image_is_looked_up_to_keep_or_to_remove_a_vm(clouds, provider):
    vm = succeeded(clouds.on(provider))["vm"]
    clouds.logs[provider].forget_calls()

    assert not succeeded(clouds.on(provider, image=VOLUME))["changed"]
    for check in (True, False):
        removal = succeeded(clouds.on(provider, check, image=VOLUME, state="absent", evidence=idle(vm["id"])))
        assert actions(removal) == ["terminate"]

    assert [call for name in IMAGE_READS[provider] for call in clouds.logs[provider].calls(name)] == []


def test_a_verda_vm_never_boots_from_a_volume_that_its_end_would_delete(clouds):
    clouds.verda.own_volumes[VOLUME] = "ICE-01"

    refused = clouds.on("verda", image=VOLUME)

    assert clouds.verda.live_vms() == []
    assert f"{VOLUME} is a volume, which would be deleted with the VM" in refused["msg"]


def test_verda_is_asked_for_an_image_by_the_older_name_that_it_no_longer_lists(clouds):
    clouds.verda.settings.dotted_images = True

    assert "Verda has no image 24.04.cuda1" in clouds.on("verda", image="24.04.cuda1")["msg"]
    succeeded(clouds.on("verda", image="ubuntu-24.04"))


def test_a_verda_vm_is_not_terminated_for_a_type_that_takes_no_ubuntu(clouds, monkeypatch):
    old, replacing = outdated(clouds, "verda")
    monkeypatch.setattr(verda, "images_of", lambda *_type: ["jupyter"])

    refused = clouds.on("verda", **replacing)

    assert [each.id for each in clouds.verda.live_vms()] == [old], refused["msg"]
    assert "Verda lists no Ubuntu" in refused["msg"]


def test_verda_gets_an_image_that_the_gpu_takes_and_leaves_no_disk_of_a_reclaimed_vm_billing(clouds):
    clouds.verda.settings.boot_seconds = 1
    vm = succeeded(clouds.on("verda", gpus="V100", capacity_types="spot", countries="is", wait=False))["vm"]
    [asked] = (each.request for each in clouds.verda.live_vms())

    assert (asked["image"], asked["location_code"]) == ("ubuntu-22.04-cuda-12.4-docker", "ICE-01")
    assert (asked["is_spot"], asked["os_volume"]["on_spot_discontinue"]) == (True, "move_to_trash")
    assert succeeded(clouds.on("verda", state="absent", when_busy="evict"))["terminated"] == [vm["id"]]


def test_a_vm_that_finishes_booting_just_after_verda_refused_to_delete_it_is_deleted(clouds):
    clouds.verda.settings.boot_seconds = 60
    vm = succeeded(clouds.on("verda", gpus="L40S", wait=False))["vm"]
    [machine] = clouds.verda.live_vms()
    booted = clouds.verda.after("delete_vm", lambda _call: vars(machine).update(phase="running", address="127.0.0.1"))

    removed = succeeded(clouds.on("verda", state="absent", when_busy="evict"))

    assert (bool(booted.fired), removed["terminated"], clouds.verda.live_vms()) == (True, [vm["id"]], [])


def test_verdas_own_client_reads_the_stand_in(clouds):
    from verda import VerdaClient

    client = VerdaClient(verda.CLIENT_ID, verda.SECRET, base_url=f"{clouds.verda.url}/v1")
    key = client.ssh_keys.create("own", PUBLIC_KEY)
    image = verda.images_of("1L40S.20V")[-1]
    made = client.instances.create("1L40S.20V", image, "own", "by hand", [key.id], "FIN-01", wait_for_status="running")

    assert [(each.id, each.ip) for each in client.instances.get()] == [(made.id, "127.0.0.1")]
    assert {each.instance_type: each.price_per_hour for each in client.instance_types.get()}["1L40S.20V"] == 0.91
    assert client.instances.get_availabilities()[0]["location_code"] == client.locations.get()[0]["code"]
    assert actions(succeeded(clouds.on("verda", gpus="L40S", id=made.id))) == ["adopt"]
    client.instances.action(made.id, "delete", delete_permanently=True)
    assert clouds.held() == []


def test_lambdas_requests_and_replies_keep_to_its_description(clouds, test_data):
    described = json.loads((test_data / "lambda/openapi-1.10.0.json").read_text())
    clouds.lambda_ai.settings.refused = {"gpu_2x_h100_sxm5"}
    vm = succeeded(clouds.on("lambda", gpus=["2 x H100", "8 x H100"], image="gpu-base-24-04"))["vm"]
    succeeded(clouds.on("lambda", expires_after="1h"))
    succeeded(clouds.on("lambda", state="absent", evidence=idle(vm["id"])))

    def check(document, part):
        schema = part["content"]["application/json"]["schema"]
        jsonschema.validate(document, schema | {"components": described["components"]})

    routes = {name: (method, re.sub(r"\(.*\)", "{id}", path)) for method, path, name in lambda_ai.Lambda.routes}
    calls = {call.operation: call for call in clouds.lambda_ai.calls() if call.acted}
    assert set(calls) == set(routes)
    for name, (method, path) in routes.items():
        operation = described["paths"][path][method.lower()]
        check(json.loads(calls[name].reply.body), operation["responses"]["200"])
        if method == "POST":
            check({key: each for key, each in calls[name].params.items() if key != "id"}, operation["requestBody"])


def test_lambda_is_left_alone_for_as_long_as_it_asks(clouds):
    clouds.lambda_ai.settings.launch_interval = 2
    for name in ("first", "second"):
        succeeded(clouds.on("lambda", name=name, wait=False))

    assert [call.error for call in clouds.creates("lambda")] == [None, "global/rate-limited", None]
    assert len(clouds.lambda_ai.keys) == 1


def test_ec2_takes_the_fleets_free_slot_first_and_never_a_pools(clouds):
    books, zone = clouds.aws.ec2, clouds.aws.zones[1]
    mark = {"gpufleet:fleet": "research", "gpufleet:name": "spare"}
    pools = books.add_reservation("p5.48xlarge", clouds.aws.zones[0], tags=mark | {"gpufleet:cluster": "ml-east"})
    own = books.add_reservation("p5.48xlarge", zone, tags=mark, match_criteria="targeted")
    block = books.add_reservation("p5.48xlarge", zone, start_date=datetime.now(UTC) - timedelta(hours=1))
    books.settings.vcpu_quota = 0

    first = succeeded(clouds.on("ec2", name="first", max_hourly_cost=1))
    assert (first["vm"]["reservation"], first["plan"][0]["hourly_cost"]) == (own.id, 0)
    assert "192 vCPUs, and the quota is 0" in clouds.on("ec2", name="second")["msg"]
    assert "sold out" in clouds.on("ec2", name="second", capacity_types="reserved")["msg"]
    block.end_date = datetime.now(UTC) + timedelta(hours=2)
    assert (
        "before the VM would" in clouds.on("ec2", name="second", reservation_ids=[block.id], expires_after="3d")["msg"]
    )
    assert succeeded(clouds.on("ec2", name="second", reservation_ids=[block.id]))["vm"]["reservation"] == block.id

    books.settings.vcpu_quota = 1000
    assert succeeded(clouds.on("ec2", name="third", location=pools.zone))["vm"]["capacity_type"] == "on-demand"
    assert books.used(pools) == 0


def test_ec2_buys_nothing_that_nobody_could_reach_and_prices_spot_from_its_history(clouds):
    assert "no security group office that admits SSH" in clouds.on("ec2", security_groups="office")["msg"]
    assert clouds.aws.writes() == []

    clouds.aws.fail("RunInstances", "InsufficientFreeAddressesInSubnet", 400)
    made = succeeded(clouds.on("ec2", capacity_types=["on-demand", "spot"]))

    assert (made["vm"]["capacity_type"], made["plan"][0]["hourly_cost"]) == ("spot", pytest.approx(22.016))
    assert [call.name for call in clouds.aws.writes()] == ["ec2:RunInstances"] * 2


def test_ec2_is_sent_the_same_token_again_and_a_vm_outside_the_listed_regions_is_still_ended(clouds):
    clouds.aws.launches.settings.listing_delay = 60
    clouds.aws.drop_reply("RunInstances")

    vm = succeeded(clouds.on("ec2"))["vm"]
    assert (len(clouds.creates("ec2")), clouds.held()) == (2, ["ec2"])

    [machine] = clouds.aws.launches.live_vms()
    machine.phase = "stopped"
    assert actions(succeeded(clouds.on("ec2"))) == ["start"]
    succeeded(clouds.on("ec2", regions=["eu-north-1"], state="absent", evidence=idle(vm["id"])))
    assert clouds.held() == []
