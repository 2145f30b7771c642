"""The rules for AKS node pools, on worlds written by hand."""

import re
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait, steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.pods import Pod
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.state import Node
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pool_map import (
    AGENT_POOL_LABEL,
    parse_pools,
)
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.live import LivePool, Subnet, VmSize
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.plan import plan_pools
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.spec import AksSpec, osmo_options
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.subnets import subnet_name
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.targets import (
    as_it_will_be,
    find_targets,
)
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.world import AksWorld, Network
from lab.azure.catalog import CLUSTER_ID, GROUP_ID, NAT_GATEWAY_ID, VNET_ID, Settings, skus

A10, H100, BIG = "Standard_NV36ads_A10_v5", "Standard_NC40ads_H100_v5", "Standard_ND96isr_H100_v5"
CPU, T4 = "Standard_D8ds_v5", "Standard_NC4as_T4_v3"
RESERVATION = f"{GROUP_ID}/providers/Microsoft.Compute/capacityReservationGroups/held"
SCALING = {"should_enable_auto_scaling": True, "min_count": 0, "max_count": 8}
NEW = {"vm_size": H100, "subnet_address_prefixes": ["10.0.8.0/24"]}
OURS = {"gpufleet:fleet": "research"}
JOB = Pod("default", "job", "1", "gpu-1", {}, gpus=1, accelerator="holds a GPU")
STARTING = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}
CATALOGUE = skus(Settings(restricted={T4: [], H100: ["3"]}))[1:]


def subnet(name, prefix, **properties):
    return Subnet(f"{VNET_ID}/subnets/{name}", name, {"addressPrefix": prefix, **properties})


def pool(name, size=A10, within="snet-aks-gpu-tf", **properties):
    defaults = {"vmSize": size, "mode": "User", "count": 2, "vnetSubnetID": f"{VNET_ID}/subnets/{within}"}
    return LivePool("", name, defaults | properties)


def node(owner, number=0, **fields):
    return replace(Node(f"{owner}-{number}", {AGENT_POOL_LABEL: owner}, (), "1", "", True, False, False, 1), **fields)


def world(*pools, subnets=(), **fields):
    pools = (pool("system", CPU, "snet-aks", mode="System"), *(pools or [pool("gpu")]))
    known = (subnet("snet-aks", "10.0.5.0/24"), subnet("snet-aks-gpu-tf", "10.0.7.0/24"), *subnets)
    sizes = {size.name.lower(): size for size in map(VmSize.parse, CATALOGUE)}
    network = Network(VNET_ID, ("10.0.0.0/16",), known)
    return AksWorld(CLUSTER_ID, {each.name: each for each in pools}, "westus3", False, network, sizes=sizes, **fields)


def spec(entries, **fields):
    return AksSpec("research", "robotics", parse_pools(entries), **fields)


def plan(entries, state=None, **fields):
    return plan_pools(spec(entries, **fields), state or world())


def summary(stages):
    return [f"{step.action} {re.sub('-gf1.*', '', step.target)}" for step in steps_in(stages)]


def deletion(stages):
    [step] = [step for step in steps_in(stages) if step.action == "delete"]
    return step


def body(stages):
    return next(step.change.properties for step in steps_in(stages) if step.target.startswith("node pool"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"GPU-1": NEW}, "'GPU-1' cannot name a node pool"),
        ({"abcdefghijklm": NEW}, "1 to 12"),
        ({"new": None}, "must be a mapping"),
        ({"new": {"vmsize": H100}}, "Did you mean 'vm_size'"),
        ({"new": {}}, "set its vm_size"),
        ({"new": NEW | {"node_count": True}}, "a whole number"),
        ({"new": NEW | {"zones": {"a": 1}}}, "node_pools.new.zones must be"),
        ({"new": NEW | {"node_taints": ["a=b"]}}, "needs an effect"),
        ({"new": NEW | {"node_labels": {"kubernetes.io/role": "x"}}}, "AKS reserves"),
        ({"new": NEW | {"tags": {"gpufleet:fleet": "x"}}}, "cannot name a tag"),
        ({"new": NEW | SCALING | {"min_count": 9}}, "min_count 9 above max_count 8"),
        ({"new": NEW | {"should_enable_auto_scaling": True}}, "Set both min_count and max_count"),
        ({"new": NEW | {"priority": "Spot", "mode": "System"}}, "system pool and Spot"),
        ({"new": NEW | {"priority": "Spot", "spot_max_price": 0.000001}}, "5 decimals"),
        ({"new": NEW | {"priority": "Spot", "capacity_reservation_group_id": RESERVATION}}, "is Spot"),
        ({"new": NEW | {"spot_max_price": 2}}, "set priority to Spot"),
        ({"new": NEW | {"capacity_reservation_group_id": RESERVATION}}, "does not support"),
        ({"new": NEW | {"subnet_address_prefixes": ["10.0.8.1/24"]}}, "start at their first address"),
        ({"new": NEW | {"subnet_address_prefixes": ["10.1.0.0/24"]}}, "outside the cluster's VNet"),
        ({"new": NEW | {"subnet_address_prefixes": ["10.0.6.0/23"]}}, "overlaps 10.0.7.0/24"),
        ({"new": NEW | {"subnet_address_prefixes": ["10.0.7.0/24"]}}, "overlaps 10.0.7.0/24"),
        ({"new": NEW, "other": NEW}, "overlaps 10.0.8.0/24 of node pool other"),
        ({"new": NEW | {"subnet_address_prefixes": ["10.0.8.0/29"], "node_count": 3}}, "3 addresses, and needs 4"),
        ({"gpu": {"node_count": 250}}, "too small"),
        ({"new": {"vm_size": H100, "vnet_subnet_id": f"{VNET_ID}/subnets/none"}}, "no subnet of the cluster's VNet"),
        ({"new": NEW | {"vm_size": "Standard_NC40ads_H100"}}, f"Did you mean {H100}"),
        ({"new": NEW | {"vm_size": T4}}, "NotAvailableForSubscription"),
        ({"new": NEW | {"zones": [2, 3]}}, "in zone 3. Choose among 1, 2"),
        ({"new": NEW | {"replaces": "new"}}, "circle"),
        ({"a": NEW | {"replaces": "gpu"}, "b": {"replaces": "gpu"}}, "Both a and b replace gpu"),
        ({"new": NEW | {"replaces": "gpu", "node_count": 0}}, "must show a healthy node"),
        ({"gpu": {"state": "absent", "protected": True}}, "protected"),
        ({"gpu": {"node_count": 0, "protected": True}}, "Refusing to shrink node pool gpu, which is protected"),
        ({"new": NEW | {"replaces": "gpu"}, "gpu": {"state": "present"}}, "state: present, but new replaces it"),
        ({"system": {"state": "absent"}}, "needs a system pool"),
        ({"system": {"mode": "User"}}, "needs a system pool"),
        ({"system": {"node_count": 0}}, "needs a node at all times"),
        ({"new": NEW | {"replaces": "system"}}, "needs a system pool"),
        ({"gpu": {"vm_size": H100}}, "an entry that also sets subnet_address_prefixes, node_count"),
    ],
)
def test_a_bad_map_is_refused_by_its_cause(entries, message):
    with pytest.raises(FleetError, match=re.escape(message)):
        plan(entries)


def test_what_terraform_leaves_null_or_ignores_changes_nothing():
    entry = {"vm_size": A10.lower(), "subnet_address_prefixes": ["10.0.7.0/24"], "priority": "Regular", "zones": None}
    entry |= {"eviction_policy": "Deallocate", "gpu_driver": None, "should_enable_auto_scaling": False, "min_count": 1}

    assert plan({"gpu": entry}, world(pool("gpu", gpuProfile={"driver": "Install"}))) == []


@pytest.mark.parametrize("declared", [[], ["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]])
def test_azures_spot_taint_counts_whether_or_not_it_is_declared(declared):
    taints = ["nvidia.com/gpu:NoSchedule", "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"]
    entries = {"gpu": {"priority": "Spot", "eviction_policy": "Delete", "node_taints": [taints[0], *declared]}}

    assert plan(entries, world(pool("gpu", scaleSetPriority="Spot", nodeTaints=taints))) == []
    assert list(map(str, parse_pools(entries)["gpu"].all_taints)) == taints


def test_the_autoscalers_count_is_not_ours():
    state = world(pool("gpu", enableAutoScaling=True, minCount=0, maxCount=8, count=9))

    assert plan({"gpu": SCALING | {"node_count": 1}}, state) == []
    assert body(plan({"gpu": {"min_count": 1}}, state))["count"] == 9


def test_a_lower_maximum_evicts_only_from_a_pool_that_is_above_it():
    state = world(pool("gpu", enableAutoScaling=True, minCount=0, maxCount=8), machines={"gpu": ["gpu-0", "gpu-1"]})

    assert [bool(steps_in(plan({"gpu": {"max_count": most}}, state))[0].busy) for most in (2, 1)] == [False, True]


@pytest.mark.parametrize(
    "change",
    [
        {"vm_size": H100},
        {"subnet_address_prefixes": ["10.0.9.0/24"]},
        {"zones": ["1"]},
        {"priority": "Spot"},
        {"gpu_driver": "None"},
        {"gpu_instance_profile": "MIG1g"},
        {"max_pods": 50},
        {"os_disk_size_gb": 512},
        {"os_disk_type": "Ephemeral"},
        {"capacity_reservation_group_id": RESERVATION},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_fixed_key_is_named_with_both_ways_out(change):
    entry = {"vm_size": A10, "node_count": 2, "subnet_address_prefixes": ["10.0.7.0/24"]}

    step = deletion(plan({"gpu": entry | change}))

    [consent] = step.consents
    assert (consent.option, "gap" in step.reason) == ("allow_replace", True)
    assert f"{next(iter(change))} of gpu is" in consent.consequence
    assert "'replaces: gpu'" in consent.consequence


def test_a_subnet_of_anothers_is_never_resized_or_deleted():
    with pytest.raises(FleetError, match="of the subnet snet-aks-gpu-tf"):
        plan({"gpu": {"vm_size": A10, "node_count": 2, "subnet_address_prefixes": ["10.0.6.0/23"]}})
    assert summary(plan({"gpu": {"state": "absent"}}, purge=True)) == ["delete node pool gpu"]


def test_our_subnet_is_mended_and_outlasts_its_last_user():
    name = subnet_name(spec({}), world(), "gpu", ["10.0.9.0/24"])
    subnets, gone = [subnet(name, "10.0.9.0/24", routeTable={"id": "theirs"})], {"gpu": {"state": "absent"}}
    state = world(pool("gpu", within=name), subnets=subnets)

    [mending] = steps_in(plan({"gpu": {}}, state, attachments={"natGateway": NAT_GATEWAY_ID}))
    assert mending.change.properties == subnets[0].properties | {"natGateway": {"id": NAT_GATEWAY_ID}}
    assert summary(plan(gone, state)) == ["delete node pool gpu", "delete subnet snet-aks-gpu"]
    assert plan(gone, world(pool("guest", within=name), subnets=subnets)) == []


def test_quota_counts_the_overlap_of_a_replacement_but_not_of_a_rebuild():
    state, entry = world(quotas={"cores": (88, 100)}), NEW | {"node_count": 2}

    with pytest.raises(FleetError, match="80 more are needed, and 88 of 100"):
        plan({"new": NEW | SCALING | {"replaces": "gpu"}}, state)
    assert summary(plan({"gpu": entry}, state))[-1] == "create node pool gpu"
    assert plan({"new": entry | {"priority": "Spot"}}, state)


@pytest.mark.parametrize(("size", "most", "held"), [(H100, 8, 5), (BIG, 8, 1), (H100, 3, 3)])
def test_a_successor_is_held_at_the_old_pools_gpus(size, most, held):
    entry = NEW | SCALING | {"vm_size": size, "max_count": most, "replaces": "gpu"}

    stages = plan({"new": entry, "gpu": {"vm_size": A10}}, world(pool("gpu", count=5)))

    assert (body(stages)["count"], body(stages)["minCount"]) == (held, held)
    assert bool(deletion(stages).consents) == (most == 3)


def test_a_new_successor_with_no_count_gets_the_matching_one():
    stages = plan({"new": NEW | {"replaces": "gpu"}}, world(pool("gpu", count=5)))

    assert (body(stages)["count"], deletion(stages).consents) == (5, ())


@pytest.mark.parametrize(
    ("entry", "loss"),
    [({"node_count": 1}, "the capacity of 4 nodes is lost"), ({"vm_size": CPU}, "new has no GPUs")],
    ids=["too small", "no GPUs"],
)
def test_a_successor_that_cannot_match_takes_consent(entry, loss):
    step = deletion(plan({"new": NEW | entry | {"replaces": "gpu"}}, world(pool("gpu", count=5))))

    assert [(each.option, loss in each.consequence) for each in step.consents] == [("allow_replace", True)]
    assert loss in step.warning


def test_a_rebuild_names_what_it_does_not_carry_over_and_refuses_windows():
    spot = {"scaleSetPriority": "Spot", "spotMaxPrice": 1.5, "scaleSetEvictionPolicy": "Deallocate"}
    state = world(pool("gpu", maxPods=50, osDiskSizeGB=512, osDiskType="Ephemeral", **spot))
    entries = {"gpu": NEW | {"node_count": 2, "priority": "Spot", "max_pods": 50}}

    [consent] = deletion(plan(entries, state)).consents

    assert re.findall(r"(\w+) \(now (\S+)\)", consent.consequence) == [
        *(("os_disk_size_gb", "512"), ("os_disk_type", "Ephemeral")),
        *(("spot_max_price", "1.5"), ("eviction_policy", "Deallocate")),
    ]
    with pytest.raises(FleetError, match="gpu is a Windows pool"):
        plan(entries, world(pool("gpu", osType="Windows")))


def test_an_autoscaler_that_a_killed_run_paused_starts_again_if_the_pool_stays():
    scaling = pool("gpu", enableAutoScaling=True, minCount=1, maxCount=8)
    pause = steps_in(plan({"gpu": {"state": "absent"}}, world(scaling)))[0]

    written = body(plan({"gpu": {}}, world(pool("gpu", **pause.change.properties))))

    assert [written[key] for key in ("enableAutoScaling", "minCount", "maxCount")] == [True, 1, 8]
    assert "gpufleet:paused" not in written["tags"]


@pytest.mark.parametrize(
    ("entry", "live"),
    [({}, {"minCount": 0}), ({"min_count": 0}, {"minCount": 1}), (SCALING | {"replaces": "old"}, {"minCount": 2})],
    ids=["left alone", "half declared", "held"],
)
def test_osmo_hears_that_a_live_pool_scales_to_zero(entry, live):
    state = world(pool("old"), pool("gpu", enableAutoScaling=True, maxCount=8, **live))

    [target] = find_targets(spec({"gpu": entry}), state)

    assert as_it_will_be(target).can_reach_zero


@pytest.mark.parametrize(
    "flaw", [{"ready": False}, {"gpus": 0}, {"cordoned": True}, {"taints": (STARTING,)}, {}], ids=str
)
def test_only_healthy_nodes_release_the_old_pool(flaw):
    nodes = (node("gpu"), node("new"), node("new", 1, **flaw))

    first = plan({"new": {"replaces": "gpu"}}, world(pool("gpu"), pool("new", H100), nodes=nodes))[0]

    assert isinstance(first, Wait) == bool(flaw)


def test_a_failed_pool_is_written_again_without_what_azure_only_reports():
    status = {"provisioningError": {"code": "AllocationFailed", "message": "Sold out."}}
    failed = pool("gpu", provisioningState="Failed", status=status, nodeImageVersion="old", osSKU="Ubuntu")

    stages = plan({"gpu": {}}, world(failed))

    assert "AllocationFailed: Sold out" in steps_in(stages)[0].reason
    assert {"provisioningState", "status", "nodeImageVersion", "osSKU"} & set(body(stages)) == {"osSKU"}


def test_writing_a_failed_scale_in_again_passes_the_busy_check():
    state = world(pool("gpu", provisioningState="Failed", count=1), nodes=(node("gpu"), node("gpu", 1)))

    steps = steps_in(plan({"gpu": {"node_count": 1}}, replace(state, pods=(JOB,))))

    assert [step.busy for step in steps if step.action == "update"] == [(JOB.work,)]


def test_a_failed_successor_is_mended_before_it_is_awaited():
    failed = pool("new", H100, provisioningState="Failed", nodeTaints=["a:NoExecute"])

    assert summary(plan({"new": {"replaces": "gpu"}}, world(pool("gpu"), failed))[:1]) == ["update node pool new"]


def test_purge_takes_only_our_pools_and_protection_outlives_the_entry():
    theirs = pool("theirs", tags={"gpufleet:fleet": "other"})
    assert summary(plan({}, world(pool("gpu"), pool("old", tags=OURS), theirs), purge=True)) == ["delete node pool old"]
    with pytest.raises(FleetError, match="belongs to the fleet 'other'"):
        plan({"theirs": {"state": "absent"}}, world(theirs))

    guarded = world(pool("gpu", tags=body(plan({"gpu": {"protected": True}}, allow_adopt=True))["tags"]))
    with pytest.raises(FleetError, match="protected"):
        plan({}, guarded, purge=True)
    assert summary(plan({"gpu": {"protected": False}}, guarded, teardown=True)) == ["delete node pool gpu"]


@pytest.mark.parametrize(("entry", "teardown"), [({"state": "absent"}, False), ({}, True)])
def test_a_pool_that_was_there_before_is_removed_only_by_consent(entry, teardown):
    changed = pool("gpu", tags=body(plan({"gpu": {"node_count": 3}}))["tags"])
    adopted = pool("gpu", tags=body(plan({"gpu": {}}, allow_adopt=True))["tags"])

    def consents(live):
        return [each.option for each in deletion(plan({"gpu": entry}, world(live), teardown=teardown)).consents]

    assert [consents(each) for each in (pool("gpu"), changed, adopted)] == [["allow_adopt"], ["allow_adopt"], []]


def test_a_renamed_fleet_puts_its_new_name_on_its_pools():
    state = world(pool("gpu", tags={"gpufleet:fleet": "before"}))

    with pytest.raises(FleetError, match=r"belongs to the fleet 'before'.*moved_from"):
        plan({"gpu": {}}, state)
    assert body(plan({"gpu": {}}, state, former_fleet="before"))["tags"]["gpufleet:fleet"] == "research"


def test_a_misspelt_osmo_key_is_named():
    with pytest.raises(FleetError, match="Did you mean 'default_pool'"):
        osmo_options({"defaultpool": "gpu"})


def test_a_capacity_reservation_needs_a_user_assigned_identity():
    group = "/subscriptions/a/resourceGroups/b/providers/Microsoft.Compute/capacityReservationGroups/c"

    with pytest.raises(FleetError, match="needs a cluster with a user-assigned identity"):
        plan(
            {"new": NEW | {"vm_size": CPU, "capacity_reservation_group_id": group}},
            world(identity_type="SystemAssigned"),
        )
