"""What replaces a node: each kind of edit, beside the nodes that Karpenter would replace for it."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.values import merged
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter import drift
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.aws.guide import by_pool_name

CAPACITY = "karpenter.sh/capacity-type"
NODES = {
    "spot": {CAPACITY: "spot"},
    "reserved": {CAPACITY: "reserved", "karpenter.k8s.aws/capacity-reservation-id": "cr-1"},
}
ALL = list(NODES)
TAINTS = [{"key": "a", "effect": "NoSchedule"}, {"key": "b", "effect": "NoSchedule"}]


def admitting(*capacity_types):
    return {"requirements": [{"key": CAPACITY, "operator": "In", "values": list(capacity_types)}]}


def node(**fields):
    return {"template": {"spec": fields}}


POOL = {"spec": node(nodeClassRef={"name": "default"}, taints=TAINTS, **admitting("reserved", "spot"))}
CLASS = {"spec": {"userData": "a", "capacityReservationSelectorTerms": [{"id": "cr-1"}]}}


@pytest.mark.parametrize(
    ("edit", "replaced"),
    [
        ({"template": {"metadata": {"labels": {"a": "b"}}}}, ALL),
        ({"template": {"metadata": {"annotations": {"a": "b"}}}}, ALL),
        (node(taints=TAINTS[:1]), ALL),
        (node(taints=TAINTS[::-1]), []),
        (node(expireAfter="Never"), ALL),
        (node(terminationGracePeriod="1h"), ALL),
        (node(nodeClassRef={"name": "gpu-inf"}), ALL),  # Auto Mode, from Spot to reserved
        (node(**admitting("reserved", "spot", "on-demand")), []),
        (node(**admitting("spot")), ["reserved"]),
        ({"limits": {"cpu": "1"}, "weight": 5, "disruption": {"consolidateAfter": "5m"}, "replicas": 3}, []),
    ],
)
def test_edits_of_a_pool(edit, replaced):
    after = merged(POOL, {"spec": edit, "metadata": {"labels": {"own": "metadata"}}})

    assert list(drift.drifted_by_pool(POOL, after, NODES)) == replaced


@pytest.mark.parametrize(
    "field",
    [
        *("userData", "role", "instanceProfile", "tags", "kubelet", "blockDeviceMappings", "instanceStorePolicy"),
        *("networkInterfaces", "metadataOptions", "detailedMonitoring", "placementGroupSelector", "amiFamily"),
        *("amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms"),
    ],
)
def test_edits_of_a_class_replace_every_node(field):
    after = merged(CLASS, {"spec": {field: "other"}})

    assert drift.drifted_by_class(CLASS, after, NODES) == dict.fromkeys(ALL, field)


@pytest.mark.parametrize(("ids", "replaced"), [(["cr-1", "cr-2"], []), (["cr-2"], ["reserved"]), ([], ["reserved"])])
def test_a_node_drifts_when_its_reservation_is_no_longer_selected(ids, replaced):
    after = merged(CLASS, {"spec": {"capacityReservationSelectorTerms": [{"id": each} for each in ids]}})

    assert list(drift.drifted_by_class(CLASS, after, NODES)) == replaced


@pytest.mark.parametrize(
    ("budget", "holds"),
    [
        ({"nodes": "0"}, True),
        ({"nodes": "0", "reasons": ["Drifted"]}, True),
        ({"nodes": "0", "reasons": ["Empty"]}, False),
        ({"nodes": "0", "schedule": "0 9 * * *", "duration": "8h"}, False),
        ({"nodes": "10%"}, False),
    ],
)
def test_only_a_standing_budget_of_zero_holds_drift_back(budget, holds):
    assert drift.holds_drift_back({"spec": {"disruption": {"budgets": [budget]}}}) == holds


def test_two_of_the_guides_strategies_for_one_pool_are_refused():
    with pytest.raises(FleetError, match="both manage the pool gpu-inf"):
        by_pool_name({"spot-ondemand": {}, "reserved-spot-ondemand": {"reservation": {}}})
