"""What a GKE pool's entry may not say."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.google.pools.spec import parse_pools


@pytest.mark.parametrize(
    ("entry", "refusal"),
    [
        ({"node_count": 1, "max_count": 2}, "node_count and max_count are both set"),
        ({"min_count": 1}, "min_count needs max_count"),
        ({"min_count": 3, "max_count": 2}, "max_count is 2"),
        ({"node_count": -1}, "node_count is -1"),
        ({"capacity_type": "flex-start", "node_count": 1}, "scales from zero"),
        ({"capacity_type": "spot", "reservation_name": "ours"}, "does not go with"),
        ({"capacity_type": "reserved", "zones": "us-east1-b, us-east1-c"}, "in one zone"),
        ({"zones": ["../b"]}, "no name at Google"),
        ({"node_version": 1.3}, "Put it in quotes"),
        ({"node_version": "latest"}, "Give a version"),
        ({"disk_size_gb": 1}, "at least 10"),
        ({"machine_type": "n1-standard-8", "accelerator_count": 1}, "needs accelerator_type"),
        ({"gpu_driver_version": "newest"}, "Give default, latest"),
        ({"mig_profile": "all-1g.10gb"}, "have no MIG"),
        ({"labels": {"gpufleet.core/fleet": "x"}}, "prefix is reserved"),
        ({"resource_labels": {"Team": "x"}}, "small letters"),
        ({"replaces": "gpu"}, "which is declared too"),
        ({"nodecount": 1}, "Did you mean 'node_count'"),
    ],
)
def test_an_entry_is_refused_by_its_name(entry, refusal):
    with pytest.raises(FleetError, match=refusal) as caught:
        parse_pools({"gpu": {"machine_type": "g2-standard-8", **entry}}, "gke_node_pools")
    assert "gpu" in str(caught.value)
