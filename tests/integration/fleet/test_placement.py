"""One request for GPUs, placed across five clouds."""

import shutil
import threading

import pytest
from clouds import H100
from driver import run_module, succeeded
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from vm_driver import FORK, actions, idle

LYCEUMS = ("h100", "on-demand")


def reasons(result):
    return {(each["provider"], each["location"]): each["reason"] for each in result["candidates"] if "reason" in each}


def test_the_plan_takes_the_cheapest_within_the_bounds_and_gives_a_reason_for_each_other(clouds):
    planned = succeeded(clouds.place(check=True, countries=["eu"], max_hourly_cost=25, expires_after="3 days"))

    [step] = planned["plan"]
    assert step["reason"].startswith("8 x 8H100.80S.176V, on-demand on verda in FIN-01, with 1 fallback")
    assert "1,319.04 USD for its 72 h" in step["reason"]
    assert {
        ("verda", "ICE-01"): "it is in the country is",
        ("lyceum", None): "country unknown",
        ("lambda", "us-east-1"): "it is in the country us",
    }.items() <= reasons(planned).items()
    assert [call for log in clouds.logs.values() for call in log.writes()] == []
    unbounded = reasons(clouds.place(check=True, max_hourly_cost=25))
    assert (unbounded["crusoe", "us-east1-a"], unbounded["ec2", "us-east-2a"]) == (
        "price unknown",
        "too expensive at 55.04 USD an hour",
    )
    assert "on crusoe" in clouds.place(check=True, prices={"h100-80gb-sxm-ib.8x": 9})["plan"][0]["reason"]
    assert "spot on lyceum" in clouds.place(check=True, capacity_types=["on-demand", "spot"])["plan"][0]["reason"]
    assert "on lambda" in clouds.place(check=True, gpus=["H100 PCIe", "8 x H100"])["plan"][0]["reason"]


def test_a_refusal_reaches_as_far_as_its_cause(clouds):
    clouds.verda.settings.has_funds = False
    clouds.lyceum.settings.refused = {LYCEUMS}
    clouds.lambda_ai.settings.over_quota = {H100["lambda"]}
    clouds.aws.ec2.set_capacity("none", zone=clouds.aws.zones[0])

    made = succeeded(clouds.place())

    assert (made["vm"]["provider"], made["vm"]["location"], made["vm"]["user"]) == (
        "ec2",
        clouds.aws.zones[1],
        "ubuntu",
    )
    assert [len(clouds.creates(each)) for each in ("verda", "lyceum", "lambda", "ec2")] == [1, 1, 1, 2]
    assert "Add funds" in reasons(made)["verda", "ICE-01"]


def test_a_held_vm_stays_when_a_cheaper_one_appears_and_is_ended_though_its_provider_has_left_the_list(clouds):
    clouds.verda.settings.sold_out = {H100["verda"]}
    vm = succeeded(clouds.place())["vm"]
    clouds.verda.settings.sold_out = set()

    assert (succeeded(clouds.place())["changed"], clouds.held()) == (False, ["lyceum"])
    assert "was rented with gpu_vm_providers" in clouds.on("lyceum")["msg"]
    assert "allow_replace" in clouds.place(gpus="2 x H100", evidence=idle(vm["id"]))["msg"]
    assert succeeded(clouds.place(providers=["verda"], state="absent", evidence=idle(vm["id"])))["terminated"] == [
        vm["id"]
    ]
    assert clouds.held() == []


def test_a_provider_that_is_down_is_left_out_unless_a_request_is_unsettled_there(clouds):
    clouds.lambda_ai.fail(None, status=401, times=None)
    clouds.verda.after("create_vm", lambda _call: clouds.verda.fail(None, status=403, times=None))
    clouds.verda.drop_reply("create_vm")

    assert ["Verda answered 403" in clouds.place()["msg"] for _run in range(2)] == [True, True]
    assert clouds.held() == ["verda"]

    clouds.verda.clear_faults()
    again = succeeded(clouds.place())
    assert (clouds.held(), "lambda gave no answer, and was left out" in again["warnings"][0]) == (["verda"], True)


def test_a_request_whose_vm_took_the_last_stock_is_sent_again_and_is_named_if_it_is_given_up(clouds):
    own = clouds.lambda_ai.settings
    own.listing_delay, own.prices[H100["lambda"]] = 60, 1
    clouds.lambda_ai.after("create_vm", lambda _call: own.sold_out.add(H100["lambda"]))
    clouds.lambda_ai.after("create_vm", lambda _call: clouds.lambda_ai.fail(None, status=403, times=None))
    clouds.lambda_ai.drop_reply("create_vm")
    assert "may be billing" in clouds.place()["warnings"][0]

    clouds.lambda_ai.clear_faults()
    [warning] = succeeded(clouds.place())["warnings"]
    assert ("on lambda" in warning, "it was given up" in warning, len(clouds.creates("lambda"))) == (True, True, 2)


def test_a_run_that_times_out_on_a_lost_reply_says_that_it_may_be_billing(clouds):
    clouds.lambda_ai.settings.listing_delay = 60
    clouds.lambda_ai.drop_reply("create_vm")

    ended = clouds.place(providers=["lambda"], wait_timeout=5, settle_timeout=60)

    assert ("Timed out" in ended["msg"], "may be billing" in ended["warnings"][0]) == (True, True)
    assert clouds.held() == ["lambda"]


def test_new_terms_reach_the_name_at_a_provider_that_can_rename(clouds):
    succeeded(clouds.place(providers=["lambda"], expires_after="1s"))
    succeeded(clouds.place(providers=["lambda"], expires_after="7d", protected=True))

    [vm] = succeeded(run_module("lambda_vm_info", clouds.owner))["vms"]
    assert (vm["expired"], vm["protected"]) == (False, True)


def test_it_waits_for_stock_and_keeps_the_old_vm_meanwhile(clouds):
    old = succeeded(clouds.place(providers=["verda"], gpus="L40S"))["vm"]
    clouds.verda.settings.refused = {H100["verda"]}
    clouds.verda.settings.sold_out = {H100["verda"]}
    options = {"providers": ["verda"], "allow_replace": True, "evidence": idle(old["id"])}
    assert "sold out" in clouds.place(**options)["msg"]
    assert actions(clouds.place(check=True, wait_for_stock=True, **options)) == ["terminate", "create"]
    assert (
        "create_before_destroy" in clouds.place(wait_for_stock=True, **options | {"providers": ["verda", "ec2"]})["msg"]
    )
    assert "waiting for stock" in clouds.place(wait_for_stock=True, wait_timeout=1, **options)["msg"]
    assert [vm.id for vm in clouds.verda.live_vms()] == [old["id"]]

    clouds.verda.settings.sold_out = set()
    clouds.verda.before("create_vm", lambda _call: clouds.verda.settings.refused.clear(), nth=3)
    assert succeeded(clouds.place(wait_for_stock=True, wait_timeout=10, **options))["vm"]["gpu_count"] == 8
    assert clouds.held() == ["verda"]


def test_the_offers_are_asked_for_at_once_and_come_cheapest_first(clouds):
    together = threading.Barrier(4, timeout=10)
    for name in ("verda", "lambda", "ec2", "lyceum"):
        clouds.logs[name].before(None, lambda _call: together.wait())
    clouds.crusoe.fail(None, status=401, times=None)

    found = succeeded(run_module("gpu_offer_info", {"gpus": "H100:8", "capacity_types": ["on-demand"]}))

    assert list(
        dict.fromkeys((each["provider"], each["hourly_cost"], each["available"]) for each in found["offers"])
    ) == [*(("verda", 18.32, True), ("lyceum", 22.32, True), ("lambda", 23.92, True), ("ec2", 55.04, None))]
    assert list(found["unanswered"]) == ["crusoe"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"providers": ["vedra"]}, "verda"),
        ({"countries": ["germany"]}, "ISO codes"),
        ({"provider_options": {"verda": {"client_secrt": "x"}}}, "client_secret"),
        ({"provider_options": {"lyceum": {"country": "eu"}}}, "one country"),
        ({"provider_options": {"verda": {"ssh_port": 0}}}, "from 1 to 65535"),
        ({"provider_options": {"verda": {"disk_gib": -5}}}, "above 0"),
        ({"gpus": "3 x H100"}, "8 x H100 80GB SXM"),
    ],
)
def test_a_slip_is_named_and_buys_nothing(clouds, options, said):
    assert (said in clouds.place(**options)["msg"], clouds.held()) == (True, [])


STOCK = st.sampled_from(["there", "there", "sold_out", "refused", "dies", "no funds"])
OFFERS = st.fixed_dictionaries({name: st.tuples(st.integers(15, 30), STOCK) for name in ("verda", "lambda")})
FAULTS = st.lists(
    st.tuples(st.sampled_from(["kill before", "kill after", "lost reply", "lost request"]), st.integers(1, 3)),
    max_size=2,
)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(offers=OFFERS, faults=FAULTS, runs=st.integers(1, 2))
def test_any_offers_refusals_kills_and_rivals_end_with_one_vm_at_the_cheapest_that_could_be_had(
    clouds, offers, faults, runs
):
    shutil.rmtree(clouds.owner["journal"], ignore_errors=True)
    names, prices, most = ["verda", "lambda", "lyceum"], {"lyceum": 22.32}, [0]
    for name in names:
        clouds.books[name].reset()
    for name, (price, stock) in offers.items():
        own = clouds.books[name].settings
        own.prices[H100[name]], own.has_funds = price, stock != "no funds"
        getattr(own, stock, set()).add(H100[name])
        prices |= {name: price} if stock == "there" else {}

    def start():
        return FORK.Process(target=lambda: succeeded(clouds.place(providers=names)))

    def count_and_kill(moment):
        def hook(_call):
            most[0] = max(most[0], len(clouds.held()))
            seen[moment] += 1
            if (f"kill {moment}", seen[moment]) in faults and processes[0].is_alive():
                processes[0].kill()

        return hook

    seen, processes = {"before": 0, "after": 0}, [start() for _run in range(runs)]
    for log in (clouds.logs[name] for name in names):
        log.before("create_vm", count_and_kill("before"), times=None)
        log.after("create_vm", count_and_kill("after"), times=None)
        for fault, nth in faults:
            {"lost reply": log.drop_reply, "lost request": log.drop_request}.get(fault, lambda *_any: None)(
                "create_vm", nth
            )
    for step in ("start", "join"):
        for process in processes:
            getattr(process, step)()
    for name in names:
        clouds.logs[name].clear_faults()

    vm = succeeded(clouds.place(providers=names))["vm"]

    assert (clouds.held(), prices[vm["provider"]], most[0] <= 1) == ([vm["provider"]], min(prices.values()), True)
