"""Every fault at every call, for each module that spends or destroys."""

import fcntl
import json

import pytest
from crash.cases import Case
from crash.faults import Fault
from crash.matrix import MODULES, SCENARIOS, Outcome, assert_sound, generate, run_cases, table
from crash.trace import Trace
from lab.system import turn_directory

TARGET = 500
# The other workers run as many.
AT_ONCE = 6


def with_earlier(outcomes):
    """These outcomes, and those that any worker of this run has had before, with only what the table needs."""
    with (turn_directory() / "crash-outcomes").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        for each in outcomes:
            row = [SCENARIOS.index(each.case.scenario), each.case.fault, each.fired, each.findings]
            print(json.dumps(row), file=file)
        file.seek(0)
        rows = [json.loads(line) for line in file]
    return [
        Outcome(Case(SCENARIOS[number], fault=fault and Fault(fault)), fired, findings, Trace())
        for number, fault, fired, findings in rows
    ]


@pytest.mark.parametrize("module", MODULES)
def test_no_fault_breaks_a_promise(lab, warm, cluster, module):
    cluster.karpenter.install("StaticCapacity=true")
    cluster.karpenter.settings.paused = module not in ("karpenter_node_pool", "_pool_repair")  # its polling costs time

    found = run_cases(lab, generate(lab, [each for each in SCENARIOS if each.module == module]), at_once=AT_ONCE)

    gathered = with_earlier(found)
    is_last = {each.case.scenario.module for each in gathered} == set(MODULES)
    print(f"\n{table(gathered if is_last else found)}")
    assert_sound(found)
    # A call can vanish from a run in which the provider was quicker, but most must be there every time.
    assert sum(each.fired for each in found) > 0.95 * len(found)
    if is_last:
        assert sum(each.fired for each in gathered) >= TARGET
