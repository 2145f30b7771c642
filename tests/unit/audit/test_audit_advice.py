"""Money that an audit must not miss, and advice that must do what it says."""

import shlex
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.nodes.info import describe_node
from ansible_collections.gpufleet.core.plugins.module_utils._host.inspection.info import holds_a_driver
from ansible_collections.gpufleet.core.plugins.module_utils._host.inspection.pins import stale_module
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.gpus import KernelModule
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.reservations.holding import RESERVATION
from ansible_collections.gpufleet.core.plugins.plugin_utils._audit.view import page
from audit_samples import (
    DOWN,
    GPU_TAINT,
    OLD,
    PIN,
    SOON,
    aks,
    audited,
    claim,
    eks,
    host,
    journal,
    node,
    pool,
    reservation,
    scope_of,
    vm,
    vms,
)


def checks(report):
    return [f"{each['severity']} {each['check']}" for each in report["findings"]]


def declared_cluster(variables, **samples):
    """The cluster ml-east as these variables declare it, with the samples' readings."""
    given = {"inventory_hostname": "ml-east", "gpufleet_name": "research", "eks_node_pools": {"gpu-inf": {}}}
    given |= variables
    [parsed] = scope_of({"ml-east": given}, ["ml-east"], ["ml-east"], [], []).fleet().clusters
    return replace(parsed, readings=eks(**samples).readings)


def audited_vm(state, listing):
    given = {"inventory_hostname": "a", "gpufleet_name": "research", "gpu_vm_provider": "crusoe"}
    given |= {"gpu_vm_state": state, "gpu_vm_hourly_price": 20}
    fleet = scope_of({"a": given}, ["a"], [], ["a"], ["a"], {"a": {"crusoe": listing}}).fleet()
    return audited(vms=fleet.vms, hosts=fleet.hosts)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (declared_cluster({"eks_region": "us-west-2"}), []),
        (declared_cluster({"eks_region": "us-east-2"}), ["critical undeclared"]),
        (eks(), ["critical undeclared"]),
        (eks(readings={"reservations": DOWN}), ["unknown unread"]),
    ],
)
def test_a_reservation_left_in_an_old_region_is_not_clean(cluster, expected):
    report = audited(clusters=[cluster], journals=[journal("gpu-inf", RESERVATION, ["us-west-2", "ml-east"])])

    assert (checks(report), report["spend"]["complete"]) == (expected, not expected)


def test_twins_are_named():
    machines = [vm("a"), vm("a", id="id-twin"), vm("a", id="id-leaving", status="terminating")]
    held = [reservation(), reservation("cr-2"), reservation("cr-3", state="cancelled")]
    held.append(reservation("cr-4", availability_zone="us-west-2a"))

    report = audited(clusters=[eks([pool()], held)], vms=vms(["a"], machines))

    assert checks(report) == ["critical twins"] * 2
    assert "reservations cr-1, cr-2 have" in report["findings"][0]["message"]
    assert "VMs id-a, id-twin have" in report["findings"][1]["message"]


@pytest.mark.parametrize(
    ("held", "compute", "cost"),
    [
        (reservation(state="cancelled"), "karpenter", 3),
        (reservation(fleet=None), "karpenter", 6),
        (reservation(fleet="another"), "auto-mode", 6),
        (reservation(cluster="ml-west"), "karpenter", 3),
    ],
)
def test_a_running_node_is_always_paid_for(held, compute, cost):
    running = pool(ids=(), claims=[claim(reservation_id="cr-1")], compute=compute)

    spend = audited(clusters=[eks([running], [held]), eks(host="ml-west", audited=False)])["spend"]

    assert spend["hourly_cost"] == cost


@pytest.mark.parametrize(
    ("state", "listing", "expected", "cost"),
    [
        ("stopped", {"vms": [vm("a", status="stopped")]}, [], 0),
        ("stopped", {"vms": [vm("a")]}, ["critical undeclared"], 20),
        ("present", {"vms": [vm("a", status="stopped")]}, ["unknown unread"], 0),
        ("present", {"vms": []}, ["warning missing_vm"], 0),
        ("present", DOWN, ["unknown unread"] * 2, None),
    ],
)
def test_a_vm_that_does_not_run(state, listing, expected, cost):
    report = audited_vm(state, listing)

    assert (checks(report), report["spend"]["hourly_cost"]) == (expected, cost)


def test_a_reaped_vm_is_bought_again_with_consent():
    [finding] = audited_vm("present", {"vms": []})["findings"]

    assert finding["run"].endswith("site -e gpufleet_allow_replace=true --limit a")


@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        ({}, ["critical unhealthy_gpu"]),
        ({"nvidia.com/gpu": "0"}, ["critical unhealthy_gpu"]),
        ({"nvidia.com/gpu": "0", "nvidia.com/mig-1g.10gb": "7"}, []),
        ({"nvidia.com/gpu": "0", "nvidia.com/gpu.shared": "4"}, []),
    ],
)
def test_a_ready_node_must_offer_some_gpu(offered, expected):
    status = {"capacity": offered, "allocatable": offered, "conditions": [{"type": "Ready", "status": "True"}]}
    item = {"metadata": {"name": "a", "resourceVersion": "1"}, "spec": {"taints": [GPU_TAINT]}, "status": status}

    assert checks(audited(clusters=[eks(nodes=[describe_node(item)])])) == expected


def test_site_is_not_offered_for_a_reboot_that_it_would_not_do():
    [finding] = audited(hosts=[host(requested=True)])["findings"]

    assert "reboot it yourself" in finding["message"]
    assert finding["run"] == "ansible-playbook gpufleet.core.validate --limit gpu01"


def test_a_module_of_another_flavour_or_version_is_stale():
    assert stale_module(KernelModule(PIN, "open"), [PIN], "open") is False
    assert stale_module(KernelModule(PIN, "proprietary"), [PIN], "open")
    assert stale_module(KernelModule(OLD, "open"), [PIN], "open")


def test_a_cancellation_goes_to_the_same_account_and_journal():
    variables = {"eks_profile": "prod", "gpufleet_journal": "s3://books/fleet"}

    report = audited(clusters=[declared_cluster(variables, reservations=[reservation(cluster="retired")])])

    assert "region=us-east-2 profile=prod journal=s3://books/fleet fleet=" in report["findings"][0]["run"]


def test_an_unknown_idle_cost_is_not_zero():
    report = audited(clusters=[eks([pool(claims=[claim()])], [reservation(idle=1, instance_type="p9.huge")])])

    assert (report["spend"]["hourly_cost"], report["spend"]["idle_cost"]) == (3, None)
    assert "no price for p9.huge" in page(report)
    assert audited(clusters=[eks(readings={"reservations": DOWN})])["spend"]["idle_cost"] is None
    assert audited(clusters=[aks({"gpu-inf": 1})])["spend"]["idle_cost"] == 0


@pytest.mark.parametrize(
    ("connection", "flag"),
    [
        ({}, "--context=ml-east"),
        ({"context": "my east"}, "--context=my east"),
        ({"kubeconfig": "/k"}, "--kubeconfig=/k"),
        ({"kubeconfig": {"users": "secret"}}, "--context=ml-east"),
    ],
)
def test_kubectl_names_the_cluster_and_quotes_the_node(connection, flag):
    samples = {"pools": [pool(claims=[claim("a;id", expires_at=SOON)])], "nodes": [node("a;id", ready=False)]}

    report = audited(clusters=[declared_cluster({"gpufleet_connection": connection}, **samples)])

    assert [each["run"][-5:] for each in report["findings"]] == ["a;id'"] * 2
    assert [shlex.split(each["run"])[1] for each in report["findings"]] == [flag] * 2


def test_a_mere_preference_is_no_gpu_taint():
    nodes = [node(taints=[{**GPU_TAINT, "effect": "PreferNoSchedule"}])]

    assert checks(audited(clusters=[eks(nodes=nodes)])) == ["warning untainted_node"]


def test_a_desktop_library_is_no_driver():
    assert not holds_a_driver(["libxnvctrl0"])
    assert holds_a_driver(["libxnvctrl0", "nvidia-dkms-open"])
