"""The ways in which a Karpenter pool can look Ready while its reservation bills idle."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait
from ansible_collections.gpufleet.core.plugins.module_utils._journal.ledger import Ledger
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, Claim
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.state import FOR_REMOVAL, Node
from ansible_collections.gpufleet.core.plugins.module_utils._kube.objects import Draft
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.compute import AUTO_MODE, SELF_MANAGED
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.ec2 import Reservation, Size
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter import manifests
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter.plan import plan_pool, replicas_for
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter.spec import POOL_OPTIONS, PoolSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter.world import Chain, PoolWorld
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.reservations.plan import (
    ReservationWorld,
    describe,
)
from driver import validated

TYPE, ZONE, RESERVED = "g6e.4xlarge", "us-east-2a", "reserved-spot-ondemand"
BLOCK = Reservation(
    *("cr-1", "active", TYPE, ZONE, 1, 1, "targeted", "2099-03-08T11:30:00Z", datetime(2026, 1, 1, tzinfo=UTC)),
    *("ours", {}, "capacity-block", "2026-03-01T11:30:00Z"),
)
CHAIN = Chain(((TYPE, ZONE),), (ZONE,), {TYPE: Size(16, 1, {})}, gates={}, device_plugins=None)
NODE = Node("gpu-1", {}, (), "1", "aws:///us-east-2a/i-1", ready=True, cordoned=False, fence="", gpus=1)


def shape(strategy, compute=SELF_MANAGED, **options):
    declared = {"fleet": "research", "cluster": "ml-east", "name": "gpu", "reservation": {"id": BLOCK.id}}
    return manifests.Shape.of(
        PoolSpec.from_options(validated(POOL_OPTIONS, declared | options)), compute, strategy, None
    )


def holding(block):
    return ReservationWorld(Ledger("ours", 0.0, 30.0), {}, named=block)


def ready(manifest, **status):
    conditions = [{"type": "Ready", "status": "True", "observedGeneration": 1}]
    live = manifest | {
        "metadata": manifest["metadata"] | {"generation": 1},
        "status": status | {"conditions": conditions},
    }
    return Draft(manifest, live, live)


def plan(strategy, found=(BLOCK.id,), chain=None, nodes=(), **options):
    """For a pool and a class that are as declared, and that Karpenter calls Ready."""
    declared = shape(strategy, **options)
    pool = ready(manifests.pool_manifest(declared, replicas=1))
    node_class = ready(
        manifests.class_manifest(declared, "role", "al2023@v20260818", BLOCK.id, None),
        capacityReservations=[{"id": each} for each in found],
    )
    nothing = dict.fromkeys(("class_users", "claims", "other_nodes", "pods", "test_pods", "instances"), ())
    objects = (pool.current, node_class.current, pool, node_class)
    return plan_pool(PoolWorld(declared, *objects, nodes=nodes, chain=chain, reservation=holding(BLOCK), **nothing))


def awaited(stages):
    [wait] = stages
    assert isinstance(wait, Wait)
    return wait.awaited


def test_a_class_that_is_ready_without_its_reservation_is_not_done():
    assert plan(RESERVED) == []
    assert "Karpenter to find cr-1, which is billing" in awaited(plan(RESERVED, found=()))


def test_a_pool_that_could_not_launch_into_its_reservation_is_refused():
    spot_only = [{"key": CAPACITY_TYPE_LABEL, "operator": "In", "values": ["spot"]}]

    assert plan(RESERVED, chain=CHAIN) == []
    with pytest.raises(FleetError, match="gate ReservedCapacity is off"):
        plan(RESERVED, chain=replace(CHAIN, gates={"ReservedCapacity": False}))
    with pytest.raises(FleetError, match=f"could never use .* requires {CAPACITY_TYPE_LABEL} In spot"):
        plan(RESERVED, chain=CHAIN, pool_overrides={"template": {"spec": {"requirements": spot_only}}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"node_class": "shared"}, "only for a pool with keep_spec"),
        ({"keep_spec": True}, "needs node_class"),
        ({"keep_spec": True, "node_class": "shared", "gpu_limit": 8}, "gpu_limit would have no effect"),
        ({"keep_spec": True, "node_class": "shared", "long_jobs": False}, "long_jobs would have no effect"),
    ],
)
def test_a_pool_that_keeps_its_spec_takes_no_option_that_would_be_ignored(options, message):
    with pytest.raises(FleetError, match=message):
        shape(RESERVED, **options)


def test_a_static_pool_waits_for_its_nodes_and_names_the_gate_if_none_comes():
    assert plan("static", nodes=(NODE,)) == []
    assert "StaticCapacity" in awaited(plan("static"))
    assert "gpu-1 offers no GPU" in awaited(plan("static", nodes=(replace(NODE, gpus=0),)))


@pytest.mark.parametrize(("state", "replicas"), [("scheduled", 0), ("active", 1), ("expired", 0)])
def test_a_static_pool_has_nodes_only_while_its_block_runs(state, replicas):
    current = {"spec": {"replicas": 1 - replicas}}

    assert replicas_for(shape("static").spec, holding(replace(BLOCK, state=state)), current) == replicas


@pytest.mark.parametrize(
    ("compute", "expiry", "grace"), [(SELF_MANAGED, "Never", None), (AUTO_MODE, "336h", "168h")], ids=["ours", "auto"]
)
def test_a_pool_for_long_jobs_states_its_expiry_and_grace_period(compute, expiry, grace):
    node = manifests.pool_manifest(shape(RESERVED, compute, long_jobs=True))["spec"]["template"]["spec"]

    assert (node["expireAfter"], node.get("terminationGracePeriod")) == (expiry, grace)


@pytest.mark.parametrize(("life", "end"), [("1h30m", "2027-03-01T11:30:00Z"), ("Never", None)])
def test_a_node_expires_counting_from_its_claims_birth(life, end):
    claim = {"metadata": {"name": "a", "creationTimestamp": "2027-03-01T10:00:00Z"}, "spec": {"expireAfter": life}}

    assert Claim.parse(claim).expires_at == end


def test_a_block_says_when_its_nodes_are_drained():
    assert describe(BLOCK)["drain_date"] == "2099-03-08T10:50:00Z"
    assert describe(replace(BLOCK, reservation_type="default"))["drain_date"] is None


def test_a_fenced_node_whose_claim_has_gone_is_not_opened_again():
    assert plan(RESERVED, nodes=(replace(NODE, cordoned=True, fence=FOR_REMOVAL),)) == []
