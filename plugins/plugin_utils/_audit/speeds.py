"""Sets the fleet's last load tests side by side. Pure."""

from __future__ import annotations

from ...module_utils._core.values import Json
from ...module_utils._gpu.findings import FAILED, PASSED
from ...module_utils._gpu.load.yardsticks import SPEEDS, fleet_outliers, is_compared, speeds_by_model
from .._output.commands import playbook
from .model import CRITICAL, Tally


def judge_load_tests(tally: Tally) -> list[Json]:
    """Find the slow machines, and return a row for each machine. `share` sets its slowest GPU against the median."""
    tests = tally.load_tests
    outliers = fleet_outliers({machine: test["gpus"] for machine, test in tests.items() if test["status"] == PASSED})
    for machine, [(gpu, finding), *_others] in outliers.items():
        message = f"GPU {gpu['index']} {finding.text}: {finding.evidence}."
        tally.find(CRITICAL, "slow_gpu", machine, message, playbook("repair"))
    medians = speeds_by_model(gpu for test in tests.values() for gpu in test["gpus"])
    rows = []
    for machine, test in sorted(tests.items()):
        known = [gpu for gpu in test["gpus"] if gpu["name"] in medians and is_compared(gpu)]
        shares = [gpu[key] / medians[gpu["name"]][key] for gpu in known for key in SPEEDS if gpu[key]]
        rows.append(
            {
                "machine": machine,
                "model": next((gpu["name"] for gpu in test["gpus"]), "unknown"),
                "status": FAILED if machine in outliers else test["status"],
                "at": test["at"],
                "share": round(min(shares), 3) if shares else None,
                "gpus": test["gpus"],
            }
        )
    return rows
