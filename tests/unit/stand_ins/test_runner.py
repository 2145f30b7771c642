"""The runner's own rules, on scripted plans."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.policy import Policy
from ansible_collections.gpufleet.core.plugins.module_utils._core.runner import Reconciler, Runner
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import DESTRUCTIVE, Step


class Scripted(Reconciler):
    """Each observation is the next of these plans."""

    def __init__(self, *plans):
        self._plans, self.applied = iter(plans), []

    def observe(self):
        return next(self._plans, [])

    def plan(self, world):
        return world

    def apply(self, step):
        self.applied.append(step.change)

    def result(self, world):
        return {}


def deletion(change, *busy):
    return Step("delete", "pool gpu", "it is declared absent", change, (DESTRUCTIVE,), busy=busy)


def run(reconciler):
    Runner(reconciler, Policy.from_options({"when_busy": "fail"}, False), Deadline(60)).run()


def test_a_step_that_a_stale_read_brings_back_is_neither_repeated_nor_refused():
    reconciler = Scripted([deletion("first")], [deletion("first", "a machine that Kubernetes does not show")])

    run(reconciler)

    assert reconciler.applied == ["first"]


def test_another_change_to_the_same_target_is_still_refused():
    reconciler = Scripted([deletion("first")], [deletion("second", "pod default/training")])

    with pytest.raises(FleetError, match="default/training"):
        run(reconciler)
    assert reconciler.applied == ["first"]


def test_a_deferred_step_does_not_hide_an_edit_of_its_target():
    edit = Step("update", "pool gpu", "its weight differs", "edit", before={"weight": 1}, after={"weight": 2})
    later = Step("update", "pool gpu", "it gets 2 replicas", deferred=True)
    runner = Runner(Scripted([edit, later]), Policy(check_mode=True), Deadline(60))

    runner.run()

    result = runner.result(with_diff=True)
    assert [step["reason"] for step in result["plan"]] == ["its weight differs; it gets 2 replicas"]
    assert result["diff"]["after"] == {"pool gpu": {"weight": 2}}


def test_a_failed_clean_up_is_in_the_message_and_the_result():
    class Stuck(Scripted):
        def abandon(self):
            raise FleetError("No answer.")

    runner = Runner(Stuck([deletion("first")], [deletion("second", "pod default/training")]), Policy(), Deadline(60))

    with pytest.raises(FleetError, match=r"default/training.* Cleaning up then failed too: No answer"):
        runner.run()
    assert runner.result(with_diff=False)["cleanup_failed"]


def test_a_time_out_that_quotes_a_sentence_has_one_full_stop():
    with pytest.raises(FleetError, match=r"try again later\. Run again"):
        Deadline(0).pause("a pod to go: Too many requests, please try again later.")
