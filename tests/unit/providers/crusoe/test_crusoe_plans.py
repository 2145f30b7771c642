"""The rules for Crusoe pools, on worlds written by hand."""

from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.marks import as_label
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait, steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.state import FOR_REMOVAL, Node
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.plan import plan_pool
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.pool import Pool
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.spec import (
    POOL_OPTIONS,
    CrusoePoolSpec,
)
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.world import (
    CrusoePoolWorld,
    Operation,
    Request,
)

H100 = "h100-80gb-sxm-ib.8x"
TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
OURS = {"format": "1", "fleet": "research", "cluster": "training", "name": "gpu", "pool-version": "1.33.4-cmk.12"}
VERSIONS = {"1.33.4-cmk.12": ("node_taints",), "1.33.4-cmk.9": (), "1.3.0-cmk.1": (), "1.34.1-cmk.1": ("node_taints",)}
NOW = 10_000


def spec(**options):
    defaults = {name: rules.get("default") for name, rules in POOL_OPTIONS.items()}
    identity = {"fleet": "research", "cluster": "training", "name": "gpu", "product_name": H100}
    return CrusoePoolSpec.from_options(defaults | identity | options)


def pool(marks=OURS, instances=("a", "b"), **fields):
    item = {"id": "p1", "name": "gpu", "type": H100, "count": len(instances), "state": "STATE_RUNNING"}
    item |= {"created_at": "", "instance_ids": instances, "node_taints": [TAINT]}
    return Pool.parse(item | {"node_labels": {f"gpufleet.core/{key}": value for key, value in marks.items()}} | fields)


def node(instance, taints=(TAINT,), **fields):
    return replace(Node(f"n-{instance}", {}, taints, "1", f"crusoe://{instance}", True, False, False, 8), **fields)


def world(*pools, **fields):
    nodes = tuple(node(instance) for each in pools for instance in each.instance_ids)
    products = (H100, "c1a.8x", "mi300x-192gb-ib.8x")
    known = {"nodes": nodes, "cluster_version": "1.33.4-cmk.3", "versions": VERSIONS, "product_names": products}
    return CrusoePoolWorld(NOW, pools, **(known | fields))


def actions(plan):
    return [step.action for step in steps_in(plan) if not step.quiet]


def only_waits(plan):
    return bool(plan) and all(isinstance(stage, Wait) for stage in plan)


def test_unset_options_leave_a_pool_alone():
    taints = [TAINT, {"key": "theirs", "effect": "NoSchedule"}]
    assert plan_pool(spec(product_name=None), world(pool(node_taints=taints, count=5))) == []


@pytest.mark.parametrize(
    ("options", "version", "taints", "steps"),
    [
        ({}, "1.33.4-cmk.12", [TAINT], ["create"]),
        ({"node_pool_version": "1.3"}, "1.3.0-cmk.1", None, ["create", "taint"]),
        ({"product_name": "c1a.8x"}, "1.33.4-cmk.12", None, ["create"]),
        ({"product_name": "mi300x-192gb-ib.8x"}, "1.33.4-cmk.12", None, ["create"]),
        ({"gpu_taint": ""}, "1.33.4-cmk.12", None, ["create"]),
        ({"node_taints": ["nvidia.com/gpu=x:NoSchedule"]}, "1.33.4-cmk.12", [TAINT | {"value": "x"}], ["create"]),
    ],
)
def test_a_new_pool_gets_its_version_and_taints(options, version, taints, steps):
    plan = plan_pool(spec(count=1, **options), world())
    body = plan[0].change.body
    assert (body["node_pool_version"], body.get("node_taints"), actions(plan)) == (version, taints, steps)


def test_a_dropped_taint_leaves_the_nodes_before_the_pool_forgets_it():
    taints = (TAINT, {"key": "old", "effect": "NoSchedule"})
    plan = plan_pool(
        spec(node_taints=[]), world(pool(instances=("a",), node_taints=taints), nodes=(node("a", taints),))
    )
    assert actions(plan) == ["untaint", "update"]
    assert (plan[-1].change.body["node_taints"], plan[-1].change.body["count"]) == ([TAINT], 1)


def test_an_adopted_pool_of_unknown_version_is_tainted_only_through_its_nodes():
    plan = plan_pool(spec(), world(pool({}, ("a",), node_taints=[]), nodes=(node("a", ()),)))
    assert actions(plan) == ["taint", "adopt"]
    assert (plan[-1].change.body["node_taints"], plan[-1].consents[0].option) == ([], "allow_adopt")


@pytest.mark.parametrize("options", [{"count": 0}, {"state": "absent"}])
def test_an_instance_that_kubernetes_does_not_show_is_busy(options):
    steps = steps_in(plan_pool(spec(**options), world(pool(), nodes=(node("a"),))))
    assert [work for step in steps for work in step.busy] == [
        "whatever runs on machine b (Kubernetes does not show it)"
    ]


def test_only_our_own_leftover_cordon_is_lifted():
    nodes = (node("a", cordoned=True, fence=FOR_REMOVAL), node("b", cordoned=True))
    assert [step.target for step in steps_in(plan_pool(spec(count=2), world(pool(), nodes=nodes)))] == ["node n-a"]


@pytest.mark.parametrize(
    ("options", "pools", "complaint"),
    [
        ({"allow_adopt": True}, [pool(OURS | {"fleet": "other"})], "belongs to the fleet 'other'"),
        ({"state": "absent"}, [pool(OURS | {"protected": "true"})], "protected"),
        ({"count": 1}, [pool(OURS | {"protected": "true"})], "protected"),
        ({"product_name": "c1a.8x"}, [pool()], "cannot change"),
        ({}, [pool(), pool(id="p2")], "p1, p2"),
        ({}, [], "set product_name and count"),
        ({"count": 1, "product_name": "h100-80gb-sxm.8x"}, [], f"Did you mean '{H100}'"),
        ({"node_pool_version": "1.99"}, [pool()], "no node pool version 1.99"),
        ({"node_pool_version": 1.3}, [], "quotes"),
        ({"count": -1}, [], "count is -1"),
        ({"node_taints": ["crusoe.ai/x:NoSchedule"]}, [], "reserved"),
        ({"node_taints": [f"t{number}:NoSchedule" for number in range(50)]}, [pool()], "51 taints"),
        ({"node_labels": {"team": "a b"}}, [], "not a valid label"),
        ({"ssh_public_key": "-----BEGIN OPENSSH PRIVATE KEY-----"}, [], "holds a private key"),
    ],
)
def test_refusals(options, pools, complaint):
    with pytest.raises(FleetError, match=complaint):
        plan_pool(spec(**options), world(*pools))


def test_protection_is_lifted_only_by_false():
    protected = world(pool(OURS | {"protected": "true"}))
    assert plan_pool(spec(), protected) == []
    assert actions(plan_pool(spec(state="absent", protected=False), protected))[-1] == "delete"


def test_an_unanswered_create_is_awaited_and_only_a_later_run_sends_another():
    fresh, stale = Request("create", "t", NOW - 1), Request("create", "t", NOW - 121)
    assert only_waits(plan_pool(spec(count=1), world(request=fresh)))
    assert only_waits(plan_pool(spec(state="absent"), world(request=fresh)))
    assert only_waits(plan_pool(spec(count=1), world(request=stale, in_flight=(Operation("o", "IN_PROGRESS"),))))
    with pytest.raises(FleetError, match="was not repeated"):
        plan_pool(spec(count=1), world(request=stale, request_is_this_runs=True))
    assert actions(plan_pool(spec(count=1), world(request=stale))) == ["create"]


def test_a_failed_operation_fails_only_its_own_run():
    failed = world(
        request=Request("create", "t", NOW, operation_id="o"), operation=Operation("o", "FAILED", "", "quota")
    )
    assert actions(plan_pool(spec(count=1), failed)) == ["create"]
    with pytest.raises(FleetError, match="failed to create node pool gpu: quota"):
        plan_pool(spec(count=1), replace(failed, request_is_this_runs=True))


def test_a_shortfall_with_no_reason_fails_once_it_has_settled():
    request = Request("create", "t", NOW, count=3, operation_id="o")
    short = world(pool(OURS | {"token": "t"}), request=request, request_is_this_runs=True)
    short = replace(short, operation=Operation("o", "SUCCEEDED"), ended_at=NOW)
    assert only_waits(plan_pool(spec(count=3), short))
    with pytest.raises(FleetError, match="2 of 3 nodes"):
        plan_pool(spec(count=3), replace(short, ended_at=NOW - 121))


def test_a_run_removes_the_younger_twin_that_it_made():
    twins = world(pool(), pool(OURS | {"token": "t"}, ("c",), id="p2"), request=Request("create", "t", NOW))
    plan = plan_pool(spec(count=2), twins)
    assert [step.label for step in steps_in(plan)] == ["node n-c", "node pool gpu (p2)"]


def test_fleet_names_that_no_label_can_hold_stay_distinct():
    assert len({as_label(name) for name in ("ML team", "ML/team", "ML-team", "x" * 70, "x" * 71)}) == 5
    assert len(as_label("x" * 70)) == 63


def test_an_edit_never_hides_a_resize_in_the_count_that_it_repeats():
    relabel = spec(node_labels={"team": "a"})

    assert steps_in(plan_pool(relabel, world(pool(count=8))))[-1].impact == ("billable",)
    assert isinstance(plan_pool(relabel, world(pool(count=0)))[-2], Wait)


def test_the_steps_behind_someone_elses_operation_are_listed_as_deferred():
    wait, create = plan_pool(spec(count=8), world(in_flight=(Operation("op", "IN_PROGRESS"),)))

    assert (type(wait), create.action, create.deferred) == (Wait, "create", True)


def test_taints_that_we_set_go_when_the_declaration_replaces_them():
    [*_nodes, update] = steps_in(plan_pool(spec(gpu_taint="gpu:NoSchedule"), world(pool())))
    assert update.after["node_taints"] == [{"key": "gpu", "effect": "NoSchedule"}]

    old = pool(OURS | {"pool-version": "1.33.4-cmk.9"}, node_taints=[])
    labels = steps_in(plan_pool(spec(node_taints=["team=a:NoSchedule"]), world(old)))[-1].after["node_labels"]
    others = (TAINT, {"key": "theirs", "effect": "NoSchedule"})
    tainted = (node("a", ({"key": "team", "value": "a", "effect": "NoSchedule"}, *others)), node("b"))
    [untaint, _update] = steps_in(plan_pool(spec(node_taints=[]), world(replace(old, labels=labels), nodes=tainted)))
    assert untaint.after == {"taints": ["nvidia.com/gpu=present:NoSchedule", "theirs:NoSchedule"]}


def test_a_vm_that_is_being_deleted_is_awaited_and_costs_no_second_one():
    lowered = pool(count=1)

    assert only_waits(plan_pool(spec(count=1), world(lowered, nodes=(node("b"),), going=frozenset("a"))))
    assert actions(plan_pool(spec(count=1), world(lowered))) == ["cordon", "terminate"]
