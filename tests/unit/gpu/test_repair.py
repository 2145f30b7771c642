"""The ladder and the limit that all repairs share."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._gpu import xids
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.repair import Attempt, most_out, next_rung, proven_bad
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.results import parse_result

DAY, NOW, BOOT = 86400, 10 * 86400, "this boot"


def tried(rung, days_ago=0, check="slow", boot="an earlier boot"):
    return Attempt(rung, NOW - days_ago * DAY, [check], boot)


@pytest.mark.parametrize(
    ("action", "history", "rung"),
    [
        ("reset", [], "reset"),
        ("reboot", [], "reboot"),
        ("replace", [], "replace"),
        ("reset", [tried("reset")], "reboot"),
        ("reset", [tried("reset", check="memory")], "reboot"),
        ("reset", [tried("reset"), tried("reboot")], "replace"),
        # The run was killed before the host went down.
        ("reset", [tried("reset"), tried("reboot", boot=BOOT)], "reboot"),
        # Earlier repairs count if the same fault is back soon.
        ("reset", [tried("reboot", days_ago=2)], "replace"),
        ("reset", [tried("reboot", days_ago=2, check="memory")], "reset"),
        ("reset", [tried("reboot", days_ago=4)], "reset"),
    ],
)
def test_a_fault_goes_up_a_rung_from_what_was_tried_on_it(action, history, rung):
    assert next_rung([{"check": "slow", "action": action}], history, NOW - 60, BOOT, NOW) == rung


@pytest.mark.parametrize(
    ("limit", "size", "most"), [("20%", 1, 1), ("20%", 9, 1), ("20%", 10, 2), (3, 4, 3), (" 50 %", 4, 2)]
)
def test_a_fifth_may_be_out_and_always_one(limit, size, most):
    assert most_out(limit, size) == most


@pytest.mark.parametrize("limit", [0, "0%", "-1", "half", 0.2])
def test_any_other_limit_is_refused(limit):
    with pytest.raises(FleetError, match="like 2 or 20%"):
        most_out(limit, 10)


@pytest.mark.parametrize(
    "text", [None, "", "[]", '{"format": 2}', '{"format": 1, "at": "?", "status": 1, "gpus": [], "health": []}']
)
def test_a_stored_result_that_cannot_be_read_counts_as_none(text):
    assert parse_result(text) is None


@pytest.mark.parametrize(
    ("verdicts", "bad"),
    [(["failed"], ["0"]), (["passed", "failed"], ["1"]), (["failed", "failed"], []), (["passed"], [])],
)
def test_a_fault_of_the_whole_machine_condemns_no_gpu(verdicts, bad):
    assert proven_bad([{"uuid": str(number), "verdict": each} for number, each in enumerate(verdicts)]) == bad


def test_a_reset_clears_the_earlier_errors_that_a_reset_cures():
    lines = (f"[{at}.0] NVRM: Xid (PCI:0000:3b:00): {code}, pid=1" for at, code in ((10, 119), (10, 79), (90, 48)))

    events = xids.after_reset(xids.read_events("\n".join(lines)), 50)

    assert {event.code: event.cleared for event in events} == {119: True, 79: False, 48: False}
