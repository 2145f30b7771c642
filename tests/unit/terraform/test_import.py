"""What an import takes from a state, what it leaves, and what it lets Terraform forget."""

import json
import re

import pytest
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar, trust_as_template
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.plugin_utils._inventory.providers import CLUSTER_PROVIDERS
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.google import terraform as google
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.documents import inventory, removed_blocks
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.findings import State
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.selection import select
from ansible_collections.gpufleet.core.plugins.plugin_utils._terraform.state import parse_state
from states import (
    AKS_CLUSTER,
    SECRET,
    aks_pool,
    crusoe_pool,
    eks_cluster,
    gke_pool,
    kubectl_manifest,
    kubernetes_manifest,
    node_class,
    node_pool,
    repeated,
    reservation,
    resource,
    state,
)

REGISTERED = [provider.from_terraform for provider in CLUSTER_PROVIDERS]
KEPT = {"keep_spec": True, "allow_adopt": True}
POOL = kubectl_manifest("pool", node_pool("gpu", "shared"))
BY_TAG = kubectl_manifest("class", node_class("shared", capacityReservationSelectorTerms=[{"tags": {"team": "*"}}]))
TAGS = {"tags_all": {"team": "vision"}}


class Imported:
    def __init__(self, *resources, content=None, importers=REGISTERED, **given):
        selection = select(State(parse_state(content or state(*resources), "the state"), **given), importers)
        self.text, self.blocks = inventory(selection.pools, "research"), removed_blocks(selection)
        self.pools = {pool.name: pool.entry for pool in selection.pools}
        self.left_out = {str(each.resource.address): each.reason for each in selection.left_out}
        self.removed = re.findall(r"removed \{\n  from = (.*)", self.blocks)
        self.moved = re.findall(r"moved \{\n  from = (.*)\n  to", self.blocks)
        assert SECRET not in f"{self.text}{self.blocks}{self.left_out}"

    def hosts(self, group):
        return yaml.safe_load(self.text)[group]["hosts"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_state_is_read_as_powershell_saves_it(encoding):
    content = state(aks_pool("gpu")).decode().replace("\n", "\r\n").encode(encoding)

    assert list(Imported(content=content).pools) == ["gpu"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is not JSON"),
        (b"\xff\x00\x80" + SECRET.encode(), "is not JSON"),
        (state(aks_pool("gpu"))[:-9], "is not JSON"),
        pytest.param(b"[" * 100_000, "is not JSON", id="deep"),
        (b"null", "is not a Terraform state"),
        (b"[4]", "is not a Terraform state"),
        (b'{"version": 4}', "is not a Terraform state"),
        (state(SECRET), "is not a Terraform state"),
        (state(resource("terraform_data", "a\n}", {})), "is not a Terraform state"),
        (state(resource("terraform_data", "a", {}, module="module.a }")), "is not a Terraform state"),
        (b'{"version": 3, "serial": 1, "modules": []}', "is a state of version 3"),
        (b'{"version": 5, "serial": 1, "lineage": "l"}', "is a state of version 5"),
        (b'{"format_version": "1.2", "planned_values": {}}', "is a plan, and not a state"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_gets_one_error_that_quotes_nothing(content, problem):
    with pytest.raises(FleetError, match=f"^x.json {problem}. Give a state file of version 4") as caught:
        parse_state(content, "x.json")

    assert caught.value.__context__ is None


def test_an_aks_pool_gets_only_what_cannot_change_in_place():
    spot = aks_pool("cheap", priority="Spot", eviction_policy="Delete", zones=["1"], gpu_instance="", gpu_driver="None")
    found = Imported(spot, aks_pool("system", mode="System"), aks_pool("odd", vm_size=7), aks_pool("x", zones={"a": 1}))

    assert found.hosts("aks_clusters")["robotics"] == {
        "aks_subscription_id": "s-1",
        "aks_resource_group": "rg-1",
        "aks_allow_adopt": True,
        "aks_node_pools": {
            "cheap": {"vm_size": "Standard_NV36ads_A10_v5", "zones": ["1"], "priority": "Spot", "gpu_driver": "None"}
            | {"eviction_policy": "Delete", "spot_max_price": -1}
        },
    }
    assert found.removed == ["azurerm_kubernetes_cluster_node_pool.cheap"]
    assert "system pool" in found.left_out["azurerm_kubernetes_cluster_node_pool.system"]
    assert len(found.left_out) == 3


def test_gke_pools_get_their_hardware_and_capacity_but_no_count():
    affinity = [{"consume_reservation_type": "SPECIFIC_RESERVATION", "values": ["held"]}]
    pools = [gke_pool("spot", spot=True), gke_pool("flex", flex_start=True), gke_pool("queued", queued=True)]
    pools += [gke_pool("reserved", reservation_affinity=affinity), gke_pool("implied", guest_accelerator=[])]
    pools.append(gke_pool("cpu", guest_accelerator=[], machine_type="e2-standard-4"))
    found = Imported(*pools, resource("google_compute_reservation", "held", {}))

    implied = {"machine_type": "g2-standard-8", "allow_adopt": True}
    gpu = implied | {"accelerator_type": "nvidia-l4", "accelerator_count": 1}
    assert found.hosts("gke_clusters")["vision"] == {
        "gke_project": "p-1",
        "gke_location": "us-central1",
        "gke_gpu_taint": "",
        "gke_node_pools": {
            "spot": gpu | {"capacity_type": "spot"},
            "flex": gpu | {"capacity_type": "flex-start"},
            "reserved": gpu | {"reservation_name": "held"},
            "implied": implied,
        },
    }
    assert [address.partition(".")[2] for address in found.left_out] == ["queued", "cpu", "held"]
    assert "queued provisioning" in found.left_out["google_container_node_pool.queued"]


def test_clusters_of_one_name_get_a_host_each_and_a_crusoe_cluster_goes_by_name_or_id():
    named = resource("crusoe_kubernetes_cluster", "main", {"id": "c-1", "name": "robotics"})
    elsewhere = aks_pool("b", AKS_CLUSTER.replace("rg-1", "rg-2"))
    found = Imported(aks_pool("a"), elsewhere, named, crusoe_pool("c"), crusoe_pool("d", "c-2"))

    assert [(host, each.get("aks_cluster_name")) for host, each in found.hosts("aks_clusters").items()] == [
        *(("robotics", None), ("robotics-2", "robotics"))
    ]
    assert [(host, each.get("cmk_cluster_name")) for host, each in found.hosts("cmk_clusters").items()] == [
        *(("robotics-3", "robotics"), ("c-2", None))
    ]


@pytest.mark.parametrize("name", ["{{ 6 * 7 }}", "{% if x %}", "a{# b #}", "no", "1.10", "a[1:3]:22", "é: #\n'"])
def test_a_users_text_stays_text(name):
    found = Imported(resource("crusoe_kubernetes_cluster", "main", {"id": "c-1", "name": name}), crusoe_pool("gpu"))
    trusted = DataLoader().load(trust_as_template(found.text))

    [(host, variables)] = trusted["cmk_clusters"]["hosts"].items()
    assert re.fullmatch(r"[\w.-]+", host)
    assert Templar(loader=DataLoader()).template(variables.get("cmk_cluster_name", host)) == name


def test_what_the_state_marks_as_sensitive_is_never_written_in_either_format():
    pool = aks_pool("gpu", vnet_subnet_id=SECRET)
    pool["instances"][0]["sensitive_attributes"] = [[{"type": "get_attr", "value": "vnet_subnet_id"}]]
    nested = gke_pool("gke", machine_type=SECRET)
    steps = [("get_attr", "node_config"), ("index", {"value": 0, "type": "number"}), ("get_attr", "machine_type")]
    nested["instances"][0]["sensitive_attributes"] = [[{"type": kind, "value": value} for kind, value in steps]]
    marks = ({"vnet_subnet_id": True, "zones": []}, {"node_config": [{"machine_type": True}]})
    listed = [
        each | {"values": each["instances"][0]["attributes"], "sensitive_values": mark}
        for each, mark in zip((pool, nested), marks, strict=True)
    ]
    shown = json.dumps({"format_version": "1.0", "values": {"root_module": {"resources": listed}}}).encode()

    for content in (state(pool, nested), shown):
        assert Imported(content=content).pools == {"gpu": {"vm_size": "Standard_NV36ads_A10_v5", "priority": "Regular"}}
        assert "sensitive" in str(Imported(content=content, importers=[google.find_pools]).left_out)


def test_karpenters_pools_keep_their_specs_and_one_holds_the_reservation_that_their_class_selects():
    spot_only = kubernetes_manifest("spot", node_pool("spot", "shared", ("karpenter.sh/capacity-type", ["spot"])))
    cpu = kubectl_manifest("cpu", node_pool("cpu", "elsewhere", taints=()))
    untainted = node_pool("spot-ondemand", "x", ("karpenter.k8s.aws/instance-family", ["p5"]), taints=())
    reservations = [reservation("a", "cr-a", **TAGS), reservation("b", "cr-b", **TAGS), reservation("c", "cr-c")]
    found = Imported(eks_cluster(), POOL, spot_only, cpu, kubectl_manifest("p5", untainted), BY_TAG, *reservations)

    assert found.hosts("eks_clusters")["ml-east"]["eks_region"] == "us-east-2"
    assert found.pools == {
        "gpu": KEPT | {"node_class": "shared", "reservation": {"id": "cr-a"}},
        "spot": KEPT,
        "cpu": KEPT | {"strategy": "general-purpose"},
        "spot-ondemand": KEPT | {"strategy": "spot-ondemand"},
    }
    assert "each holds one reservation" in found.left_out.pop("aws_ec2_capacity_reservation.b")
    assert "no class in the state selects it" in found.left_out.pop("aws_ec2_capacity_reservation.c")
    assert found.left_out == {}
    assert len(found.removed) == len(set(found.removed)) == 6


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"end_date": "2020-01-01T00:00:00Z"}, "has ended"),
        ({"instance_type": "m7i.large"}, "no NVIDIA GPU"),
        ({"arn": "arn:aws:ec2:eu-west-1:1:capacity-reservation/cr-a"}, "another Region"),
        ({"tags_all": ["team"]}, "unknown form"),
    ],
)
def test_a_reservation_that_the_pool_could_not_hold_stays(attributes, reason):
    found = Imported(eks_cluster(), POOL, BY_TAG, reservation("a", "cr-a", **TAGS | attributes))

    assert reason in found.left_out["aws_ec2_capacity_reservation.a"]
    assert found.removed == ["kubectl_manifest.pool", "kubectl_manifest.class"]


def test_karpenters_cluster_is_the_states_only_one_or_the_one_that_the_user_names():
    both = (eks_cluster(), eks_cluster("ml-west"), POOL)

    assert "import_terraform_cluster" in Imported(POOL).left_out["kubectl_manifest.pool"]
    assert "import_terraform_cluster" in Imported(*both).left_out["kubectl_manifest.pool"]
    assert Imported(*both, cluster="ml-west").hosts("eks_clusters")["ml-west"]["eks_region"] == "us-east-2"
    assert Imported(POOL, cluster="x", region="eu-west-1").hosts("eks_clusters")["x"]["eks_region"] == "eu-west-1"


def test_a_cluster_that_the_state_contradicts_is_refused_and_manifests_of_two_clusters_stay():
    with pytest.raises(FleetError, match="ml-east in us-east-2"):
        Imported(eks_cluster(), POOL, cluster="ml-eats")

    staging = kubectl_manifest("staging", node_pool("other", "x")) | {"provider": 'provider["kubectl"].staging'}
    found = Imported(eks_cluster(), POOL, staging)
    assert (found.pools, found.removed, len(found.left_out)) == ({}, [], 2)


def test_a_reservation_that_a_launch_template_targets_stays():
    target = [{"capacity_reservation_target": [{"capacity_reservation_id": "cr-a"}]}]
    template = resource("aws_launch_template", "nodes", {"capacity_reservation_specification": target})
    found = Imported(eks_cluster(), POOL, BY_TAG, reservation("a", "cr-a", **TAGS), template)

    assert "aws_launch_template" in found.left_out["aws_ec2_capacity_reservation.a"]
    assert "reservation" not in found.pools["gpu"]


def test_a_key_that_another_instance_of_the_module_keeps_is_not_let_go():
    found = Imported(
        repeated("p", {"gpu": aks_pool("a")}) | {"module": 'module.c["a"]'},
        repeated("p", {"gpu": aks_pool("b", mode="System")}) | {"module": 'module.c["b"]'},
    )

    assert (found.pools, found.removed, found.moved) == ({}, [], [])


def test_a_pool_that_stays_keeps_its_class_and_that_its_reservation():
    tainted = kubectl_manifest("old", node_pool("old", "shared"), status="tainted")
    beta = kubectl_manifest("beta", node_pool("beta", "x") | {"apiVersion": "karpenter.sh/v1beta1"})
    twins = [kubectl_manifest(name, node_pool("twin", "x")) for name in ("east", "west")]
    found = Imported(eks_cluster(), POOL, tainted, beta, *twins, BY_TAG, reservation("a", "cr-a", **TAGS))

    assert (found.pools, found.removed) == ({"gpu": KEPT}, ["kubectl_manifest.pool"])
    assert len(found.left_out) == 6


def test_a_block_is_removed_whole_only_if_all_its_instances_in_all_modules_are_imported():
    def block(name, module=None, **pools):
        return repeated(name, pools) | ({"module": module} if module else {})

    def system(name):
        return aks_pool(name, mode="System")

    deposed = aks_pool("k")
    deposed["instances"].append(deposed["instances"][0] | {"deposed": "00000001"})
    found = Imported(
        block("whole", 'module.a["x"]', a=aks_pool("a"), b=aks_pool("b")),
        block("whole", 'module.a["y"]', c=aks_pool("c")),
        block("mixed", d=aks_pool("d"), e=system("e")),
        repeated("counted", {0: aks_pool("f"), 1: system("g")}),
        aks_pool("h") | {"name": "single", "module": "module.b[0]"},
        system("i") | {"name": "single", "module": "module.b[1]"},
        deposed,
    )

    assert list(found.pools) == ["a", "b", "c", "d"]
    assert found.moved == ['azurerm_kubernetes_cluster_node_pool.mixed["d"]']
    whole, aside = found.removed
    assert whole == "module.a.azurerm_kubernetes_cluster_node_pool.whole"
    assert f"to   = {aside}\n" in found.blocks


def test_a_key_that_is_a_whole_manifest_is_never_shown():
    other = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": SECRET}}

    def by_document(*bodies):
        return repeated("all", {yaml.safe_dump(each): kubectl_manifest("x", each) for each in bodies})

    ours = (node_pool("gpu", "shared"), node_class("shared"))
    assert Imported(eks_cluster(), by_document(*ours)).removed == ["kubectl_manifest.all"]
    mixed = Imported(eks_cluster(), by_document(*ours, other))
    assert (mixed.pools, mixed.removed, list(mixed.left_out)) == ({}, [], ["kubectl_manifest.all[...]"])
