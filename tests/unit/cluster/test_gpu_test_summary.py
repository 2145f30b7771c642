"""What a node's several test pods add up to."""

from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_test.plan import Outcome, Probe
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_test.summary import summed_up


def test_a_node_that_was_removed_before_its_load_test_ended_has_not_passed():
    report, load = (Probe("node gpu-1", "gpu-1", {}, kind) for kind in ("report", "load"))

    summary = summed_up([(report, Outcome("passed")), (load, Outcome("cordoned", "it was removed"))], True)

    assert [node["status"] for node in summary["nodes"]] == ["cordoned"]
    assert summary["warnings"] == ["These nodes were not tested: gpu-1 (cordoned)."]
