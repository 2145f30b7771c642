"""What a host's repair plans when another run has been there first."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.repair import Attempt
from ansible_collections.gpufleet.core.plugins.module_utils._host.repair.plan import (
    RepairRecord,
    RepairWorld,
    plan_repair,
    rung_for,
)

NOW, BOOT = 1000.0, "this boot"
FAULT = {"check": "memory", "action": "reset", "message": "GPU 0 does not keep what is written to it."}
OPTIONS = {"faults": [FAULT], "uuids": ["GPU-0"], "speeds": {}, "when_busy": "fail", "allow_reboot": True}
RESET, REBOOT = (
    Attempt("reset", 910, ["memory"], "an earlier boot"),
    Attempt("reboot", 920, ["memory"], "an earlier boot"),
)


def world(*tried, out_since=900):
    return RepairWorld(RepairRecord(out_since, tried), None, (), BOOT, NOW, 2)


@pytest.mark.parametrize(
    ("tried", "found_after", "rung"),
    [
        ([RESET], 0, "retest"),
        ([RESET], RESET.at, "reboot"),
        ([RESET, REBOOT], RESET.at, "retest"),
        ([RESET, REBOOT], REBOOT.at, "replace"),
        # The other run was killed before the host went down.
        ([RESET, Attempt("reboot", 920, ["memory"], BOOT)], RESET.at, "reboot"),
    ],
)
def test_only_a_fault_that_was_found_after_the_last_rung_leads_to_the_next(tried, found_after, rung):
    assert rung_for(OPTIONS | {"found_after": found_after}, world(*tried)) == rung


@pytest.mark.parametrize("stage", ["out", "climb"])
def test_a_host_that_another_run_has_brought_back_is_left_in_service(stage):
    back = world(RESET, out_since=None)

    assert plan_repair(OPTIONS | {"stage": stage, "found_after": 0}, back) == []
    assert plan_repair(OPTIONS | {"stage": stage, "found_after": RESET.at}, back)
