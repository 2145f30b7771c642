"""What an audit makes of its readings."""

import json
import shlex
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.prices import parse_prices
from ansible_collections.gpufleet.core.plugins.plugin_utils._audit import model, report
from ansible_collections.gpufleet.core.plugins.plugin_utils._audit.view import terminal_text
from audit_samples import (
    DOWN,
    LATER,
    OLD,
    PIN,
    SOON,
    XID,
    aks,
    audited,
    claim,
    cluster,
    eks,
    host,
    journal,
    large_fleet,
    node,
    pool,
    reservation,
    scope_of,
    vm,
    vms,
)

BLOCK = {"reservation_type": "capacity-block", "name": "march"}
MARCH = frozenset({"march"})
SPOT_TAINT = {"key": "kubernetes.azure.com/scalesetpriority", "effect": "NoSchedule"}
OWN_TAINT = {"key": "sku", "effect": "NoSchedule"}


def found(**members):
    findings = audited(**members)["findings"]
    assert all(shlex.split(each["run"])[0] in ("ansible", "ansible-playbook", "kubectl") for each in findings)
    return [f"{each['severity']} {each['check']} {each['subject']}" for each in findings]


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        ([eks([pool()], [reservation(end_date=LATER)], nodes=[node()])], []),
        ([eks([pool()], [reservation(idle=1)])], ["warning idle_reservation cr-1"]),
        ([eks([pool()], [reservation(idle=1, fleet=None)])], ["warning idle_reservation cr-1"]),
        ([eks([pool(ids=())], [reservation(idle=1, fleet="another")])], []),
        ([eks([], [reservation(idle=2, name="old", state="cancelled")])], []),
        ([eks([pool(ids=())], [reservation(idle=2)])], ["critical unusable_reservation cr-1"]),
        ([eks([pool(ready=False)], [reservation(idle=2)])], ["critical unusable_reservation cr-1"]),
        ([eks([pool(ids=(), compute="auto-mode")], [reservation(idle=2)])], ["warning idle_reservation cr-1"]),
        ([eks([pool()], [reservation(name="old")])], ["critical undeclared cr-1"]),
        ([eks([], [reservation(cluster="retired")])], ["critical undeclared cr-1"]),
        ([eks([], [reservation(cluster="ml-west")]), eks(host="ml-west", audited=False)], []),
        ([eks([pool("old"), pool("theirs", fleet=None)])], ["critical undeclared ml-east/old"]),
        ([eks([pool()], [reservation(end_date=SOON, **BLOCK)], blocks=MARCH)], ["warning ending cr-1"]),
        ([eks([], [reservation(state="scheduled", idle=2, **BLOCK)], blocks=MARCH)], []),
        (
            [eks([pool(claims=[claim(expires_at=SOON), claim("b", expires_at=LATER)])])],
            ["warning ending ml-east/node-1"],
        ),
        ([eks([], [reservation()], readings={"karpenter": DOWN})], ["unknown unread ml-east"]),
        ([aks({"gpu-inf": 1}, nodes=[node(taints=[OWN_TAINT])])], []),
        ([aks({"gpu-inf": 1}, nodes=[node(taints=[SPOT_TAINT])])], ["warning untainted_node robotics/gpu-1"]),
        ([cluster("kubernetes", "lab", {}, [node(taints=[OWN_TAINT])])], ["warning untainted_node lab/gpu-1"]),
        ([cluster("kubernetes", "lab", {}, [node(taints=[])], taint_key="")], []),
        ([cluster("kubernetes", "lab", {}, [node(gpus=7)])], ["critical unhealthy_gpu lab/gpu-1"]),
        ([aks({"gpu-inf": 0}, ["gpu-inf"], osmo_pools=frozenset({"gpu-inf"}))], []),
        ([aks({}, ["gpu-inf"], osmo_pools=frozenset({"gpu-inf"}))], ["warning stale_osmo_pool robotics/gpu-inf"]),
        ([aks({"gpu-inf": 1}, [], osmo_pools=frozenset({"gpu-inf"}))], ["warning stale_osmo_pool robotics/gpu-inf"]),
        ([aks({}, ["old"], osmo_pools=frozenset())], ["warning stale_osmo_pool robotics/old"]),
    ],
)
def test_clusters(clusters, expected):
    assert found(clusters=clusters) == expected


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"vms": vms(["a"], [vm("a", expires_at=LATER)]), "journals": [journal("a")]}, []),
        ({"vms": vms(["a"], [vm("a", expires_at=SOON)])}, ["warning ending a"]),
        ({"vms": vms(["a"], [vm("a", expires_at=SOON, expired=True)])}, ["critical ending a"]),
        ({"vms": vms(["a"], [vm("a")], present=False)}, ["critical undeclared a"]),
        ({"vms": vms(["a"], [vm("b")]), "journals": [journal("b")]}, ["critical undeclared b", "warning missing_vm a"]),
        ({"vms": vms(["a"], [vm("a"), vm("rebuild-1", expires_at=SOON)])}, ["warning undeclared rebuild-1"]),
        ({"vms": vms(["a", "b"], DOWN, "crusoe")}, ["unknown unread a"]),
        ({"journals": [journal("a")]}, ["critical undeclared research/lyceum-vm/a.json"]),
        ({"journals": [journal("a", request={"may_bill": False})]}, []),
        ({"journals": [journal("a", "crusoe-node-pool", ["cluster-id"])]}, []),
        (
            {"journals": [journal("a", request={"uncertain": True})]},
            ["critical uncertain_entry research/lyceum-vm/a.json"],
        ),
        ({"journals": [journal("a", condition="damaged")]}, ["unknown uncertain_entry research/lyceum-vm/a.json"]),
    ],
)
def test_vms_and_the_journal(members, expected):
    assert found(**members) == expected


@pytest.mark.parametrize(
    ("member", "state", "expected"),
    [
        (host(), "ok", []),
        (host(versions=[OLD, PIN]), "off pin", ["warning off_pin"]),
        (host(held=False), "off pin", ["warning off_pin"]),
        (host(loaded=OLD, reboot="why"), "awaits reboot", ["warning reboot_required"]),
        (
            host(reboot="why", gpus={"gpus": None, "problems": ["mismatch"]}),
            "awaits reboot",
            ["unknown unread", "warning reboot_required"],
        ),
        (host(downloadable=False, why_not="Gone."), "ok", ["critical pin_unavailable"]),
        (host(downloadable=None, why_not="No answer."), "unknown", ["unknown unread"]),
        (host(gpus={"problems": [XID]}), "unhealthy", ["critical unhealthy_gpu"]),
        (host(gpus={"health": [{"severity": "warn", "message": "hot"}]}), "ok", ["warning unhealthy_gpu"]),
        (host(gpus={"in_repair": True}), "unhealthy", ["warning unhealthy_gpu"]),
        (host(gpus={"in_repair": True, "problems": [XID]}), "unhealthy", ["critical unhealthy_gpu"]),
        (host(gpus={"in_repair": None}), "unknown", ["unknown unread"]),
        (
            host(reboot="why", gpus={"in_repair": True, "gpus": None, "problems": ["mismatch"]}),
            "unhealthy",
            ["unknown unread", "warning reboot_required", "warning unhealthy_gpu"],
        ),
        (model.Member("gpu01"), "unknown", ["unknown unread"]),
    ],
)
def test_hosts(member, state, expected):
    assert found(hosts=[member]) == [f"{each} gpu01" for each in expected]
    assert audited(hosts=[member])["hosts"][0]["state"] == state


def test_a_host_with_a_slow_gpu_is_unhealthy_in_the_grid():
    fleet = large_fleet()

    slow = {each["subject"] for each in fleet["findings"] if each["check"] == "slow_gpu"}
    assert slow == {"gpu0208", "gpu0334"}
    assert {row["host"] for row in fleet["hosts"] if row["state"] == "unhealthy"} == slow | {"gpu0412"}


def test_nothing_is_counted_twice():
    claims = [claim("a", reservation_id="cr-1"), claim("b"), claim("c", capacity_type="spot")]
    regional = [reservation(idle=1), reservation("cr-2", **BLOCK)]

    spend = audited(clusters=[eks([pool(claims=claims)], regional), eks([], regional, "ml-west")])["spend"]

    assert (spend["hourly_cost"], spend["idle_cost"], spend["machines"], spend["complete"]) == (12, 3, 6, True)
    bases = [charge["basis"] for each in spend["providers"][0]["pools"] for charge in each["charges"]]
    assert sorted(bases) == ["at most", "list price", "list price", "prepaid"]


def test_an_unknown_price_is_not_zero():
    members = {"clusters": [aks({"gpu-inf": 2})], "vms": vms(["a"], [vm("a")])}

    spend = audited(**members)["spend"]

    assert [each["hourly_cost"] for each in spend["providers"]] == [None, 22.32]
    assert (spend["hourly_cost"], spend["complete"]) == (22.32, False)
    assert audited({"Standard_NC40ads_H100_v5": 7, "h100.8x": 20}, **members)["spend"]["hourly_cost"] == 34


@pytest.mark.parametrize("failure", [DOWN, {"unreachable": True}, {"skipped": True}, {}])
@pytest.mark.parametrize(("provider", "source"), [("eks", "karpenter"), ("eks", "reservations"), ("aks", "aks")])
def test_a_provider_that_was_not_read_is_never_clean(provider, source, failure):
    clean = eks() if provider == "eks" else aks({})

    result = audited(clusters=[replace(clean, readings={**clean.readings, source: failure})])

    assert audited(clusters=[clean])["spend"]["hourly_cost"] == 0
    assert (result["spend"]["hourly_cost"], result["counts"]["unknown"]) == (None, 1)


def test_outside_text_reaches_no_command_no_stat_and_no_terminal_code():
    name = "{{ x }}; rm \x1b[2J"
    result = audited(
        clusters=[eks([], [reservation(name=name, cluster="retired")])], vms=vms(["a"], [vm("a"), vm(name)])
    )

    cancel, declare = (shlex.split(each["run"]) for each in result["findings"])

    assert cancel[-1] == "region=us-east-2 fleet=research cluster=retired name=NAME state=absent"
    assert declare[-2:] == ["--limit", name]
    assert "{{" not in json.dumps(report.summary(result))
    assert "\x1b" not in terminal_text(result)


def test_the_terminal_report_of_a_thousand_hosts_is_short():
    text = terminal_text(large_fleet())

    assert len(text.splitlines()) < 60
    assert "gpu0901, gpu0902, gpu0903, gpu0904, gpu0905 and 95 more" in text


def test_consent_to_reboot_is_never_widened_to_other_hosts():
    names = [f"gpu{number}" for number in range(20)]

    text = terminal_text(audited(hosts=[host(name, reboot="why") for name in names]))

    assert f"gpufleet_allow_reboot=true --limit {','.join(names)}\n" in text


def test_each_account_and_journal_is_read_once_and_a_limit_undeclares_nothing():
    shared = {"gpufleet_name": "research", "gpu_vm_provider": "lyceum"}
    own = {
        "a": {},
        "b": {},
        "c": {"gpu_vm_connection": {"api_key": "other"}},
        "d": {"gpu_vm_journal": "/j"},
        "e": {},
    }
    variables = {name: {"inventory_hostname": name, **shared, **each} for name, each in own.items()}
    readings = {"a": {"lyceum": {"vms": [vm("a"), vm("b"), vm("e")]}}}
    inventory = scope_of(variables, "abcd", vms=list(variables), readings=readings)

    assert inventory.account_readers() == {"a": "a", "b": "a", "c": "c", "d": "d"}
    assert list(inventory.journals()) == ["a", "d"]
    assert found(vms=inventory.fleet().vms) == ["unknown unread c", "unknown unread d"]


@pytest.mark.parametrize("price", ["cheap", -1, None, True, "nan", "inf"])
def test_a_price_must_be_an_amount(price):
    with pytest.raises(FleetError, match="price of big"):
        parse_prices({"small": "1.5", "big": price})
