"""Creates, deletes and faults in a seeded random order. After each step: never twice, and never a job killed."""

import os
import time

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

SEED = int(os.environ.get("GPUFLEET_TEST_SEED", "2027"))
# Longer than any listing delay below, which is the condition of the first promise.
SETTLE = 0.3
FAULTS = st.one_of(
    st.sampled_from([None, "dropped reply", "dropped request", "5xx after acting", "late listing"]),
    st.tuples(st.sampled_from(["before", "after"]), st.integers(4, 14)),
)


class Fleet(RuleBasedStateMachine):
    def __init__(self, vms, seen):
        super().__init__()
        vms.reset()
        self.vms, self.seen = vms, seen
        self.working = set()

    def evidence(self):
        """What an honest look at the VM finds."""
        found = [
            {"id": key, "checked_at": time.time(), "work": ["train.py"] if key in self.working else []}
            for key in self.vms.live_ids()
        ]
        return {"evidence": found[0]} if found else {}

    def run(self, fault, **options):
        service = self.vms.service
        options |= {"settle_timeout": SETTLE}
        if isinstance(fault, tuple):
            self.seen["kills"] += self.vms.run_killed(*fault, **options)
            return None
        if fault == "dropped request":
            service.drop_request(lambda call: call.writes)
        elif fault == "5xx after acting":
            service.fail(lambda call: call.writes, after_acting=True)
        elif fault:
            service.settings.listing_delay = 0.1 if fault == "late listing" else 0
            service.drop_reply(lambda call: call.writes)
        result = self.vms.run(**options)
        service.clear_faults()
        service.settings.listing_delay = 0
        if "msg" in result:
            # These faults are all survivable, so only a guard may stop a run.
            assert result["msg"].startswith("Refusing to"), result["msg"]
            self.seen["refusals"] += 1
            return None
        return result

    @rule(fault=FAULTS, large=st.booleans(), then_work=st.booleans())
    def create(self, fault, large, then_work):
        profile = self.vms.large if large else self.vms.small
        if result := self.run(fault, hardware_profile=profile, allow_replace=True, **self.evidence()):
            assert self.vms.live_ids() == [result["vm"]["id"]]
            assert result["vm"]["hardware_profile"] == profile
            self.working |= {result["vm"]["id"]} if then_work else set()
            self.seen["creates"] += result["changed"]

    @rule(fault=FAULTS, looked=st.booleans())
    def delete(self, fault, looked):
        if result := self.run(fault, state="absent", protected=False, **(self.evidence() if looked else {})):
            assert self.vms.live_ids() == []
            self.seen["deletes"] += result["changed"]

    @rule(fault=FAULTS)
    def finish_the_work_and_delete(self, fault):
        self.working.clear()
        self.delete(fault, looked=True)

    @rule()
    def eight_runs_at_once(self):
        runs = [
            self.vms.process(hardware_profile=[self.vms.small, self.vms.large], allow_replace=True) for _ in range(8)
        ]
        for run in runs:
            run.start()
        for run in runs:
            run.join()
        assert ([run.exitcode for run in runs], len(self.vms.live_ids())) == ([0] * 8, 1)

    @rule()
    def lose_the_journal(self):
        for vm in self.vms.service.live_vms():
            time.sleep(max(0, vm.listed_at - time.time()))
        self.vms.lose_journal()

    @rule()
    def someone_terminates_it(self):
        self.working.clear()
        for vm in self.vms.service.live_vms():
            # A VM that vanishes before any run has seen it is awaited for ten minutes.
            self.vms.converge(hardware_profile=[self.vms.small, self.vms.large], allow_replace=True)
            self.vms.service.terminate(vm)

    @invariant()
    def it_never_pays_twice(self):
        live = self.vms.live_ids()
        assert len(live) <= 1
        assert [vm["id"] for vm in self.vms.list()] == live

    @invariant()
    def it_never_kills_a_job(self):
        assert self.working <= set(self.vms.live_ids())


def test_the_first_two_promises_hold_after_every_step(vms):
    seen = dict.fromkeys(["creates", "deletes", "kills", "refusals"], 0)
    limits = settings(
        max_examples=4,
        stateful_step_count=20,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )

    run_state_machine_as_test(seed(SEED)(lambda: Fleet(vms, seen)), settings=limits)

    assert all(seen.values()), f"the seed leaves a kind of step out: {seen}"
