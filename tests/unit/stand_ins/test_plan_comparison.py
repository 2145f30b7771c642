"""The comparison behind test_plan_is_true must notice each way in which a plan can be untrue."""

import pytest
from plans.comparison import differences

CREATE = {"action": "create", "target": "VM a", "reason": "1 x h100", "impact": ["billable"], "hourly_cost": 2.79}
CORDON = {"action": "cordon", "target": "node n", "reason": "it goes", "impact": []}
UNCORDON = CORDON | {"action": "uncordon"}
LATER = UNCORDON | {"target": "the remaining nodes of gpu", "deferred": True}


@pytest.mark.parametrize(
    ("applied", "fault"),
    [
        ([CREATE], "planned and not applied"),
        ([CORDON, CREATE], "the order differs"),
        ([CREATE, CORDON, CORDON | {"action": "taint"}], "applied and not planned"),
        ([CREATE, CORDON, UNCORDON | {"impact": ["disruptive"]}], "applied and not planned"),
        ([CREATE, CORDON, UNCORDON | {"busy": ["train.py"]}], "applied and not planned"),
        ([CREATE | {"hourly_cost": 4.29}, CORDON], "has the hourly_cost"),
        ([CREATE | {"reason": "1 x h200"}, CORDON], "has the reason"),
        ([CREATE, CORDON | {"impact": ["destructive"]}], "has the impact"),
        ([CREATE, CORDON | {"busy": ["train.py"]}], "interrupted work"),
    ],
)
def test_each_departure_from_the_plan_is_named(applied, fault):
    [found] = differences([CREATE, CORDON, LATER], applied)

    assert fault in found


def test_only_deferred_steps_and_fallbacks_may_differ():
    fallback = CREATE | {"reason": "1 x h200", "hourly_cost": 4.29}

    assert differences([CREATE, LATER], [CREATE]) == []
    assert differences([CREATE, LATER], [CREATE, UNCORDON]) == []
    assert differences([CREATE], [fallback], scarce=True) == []
