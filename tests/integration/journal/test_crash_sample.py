"""A seeded sample of the crash matrix through real Ansible at -vvv, and proof that its judges can fail."""

import itertools
import os
import random

import pytest
from crash import vm_scenarios
from crash.cases import AT_A_PROVIDERS_WRITE, Case
from crash.cluster_scenarios import ShrinkAksPool
from crash.faults import Fault
from crash.matrix import MODULES, SCENARIOS, assert_sound, generate, run_case, run_cases, table
from crash.trace import JOURNAL, Place
from lab.calls import Refusal
from lab.crusoe.signing import SECRET_KEY

SEED = int(os.environ.get("GPUFLEET_TEST_SEED", "2027"))
CREATE = Place("lyceum:create_vm", 1)


def test_every_module_and_every_fault_through_ansible(lab, ansible, warm, cluster):
    cluster.karpenter.install("StaticCapacity=true")
    draw = random.Random(SEED)
    acting = [each for each in SCENARIOS if not each.refusal]
    scenarios = [draw.choice([each for each in acting if each.module == module]) for module in MODULES]
    cases = generate(lab, [*scenarios, CreateVm])
    # Only calls that every run makes, however quick the provider is, so that the seed alone decides.
    writes = [case for case in cases if case.place.nth and not case.place.name.startswith(f"{JOURNAL}:")]
    faults = itertools.cycle(draw.sample(AT_A_PROVIDERS_WRITE, len(AT_A_PROVIDERS_WRITE)))
    sample = [
        draw.choice(sorted((case for case in writes if (case.scenario, case.fault) == pair), key=str))
        for pair in zip(scenarios, faults, strict=False)
    ]
    sample.append(next(case for case in cases if (case.scenario, case.fault) == (CreateVm, Fault.STALE_READ)))

    outcomes = run_cases(lab, sample, ansible, at_once=3)

    assert_sound(outcomes)
    fired = [each.case for each in outcomes if each.fired]
    assert ({case.scenario.module for case in fired}, {case.fault for case in fired}) == (set(MODULES), set(Fault))


class CreateVm(vm_scenarios.Create, vm_scenarios.OnLyceum):
    pass


class BrieflyTwice(CreateVm):
    def declare(self):
        super().declare()
        self.cloud.before("create_vm", lambda _call: self.cloud.add_vm("twin"))

    def before_rerun(self):
        self.cloud.terminate(self.cloud.live_vms()[0])


class LeavesAStray(CreateVm):
    purchases = 2

    def before_rerun(self):
        self.cloud.add_vm("stray")


class SucceedsWithNothing(CreateVm):
    def declare(self):
        super().declare()
        self.options["check"] = True


class Leaks(CreateVm):
    def before_rerun(self):
        def refuse(_call):
            raise Refusal("400", f"Traceback (most recent call last): {SECRET_KEY}")

        self.cloud.before(None, refuse)


class LosesItsJob(vm_scenarios.TerminateBusy, vm_scenarios.OnLyceum):
    def before_rerun(self):
        self.cloud.terminate(self.cloud.live_vms()[0])


@pytest.mark.parametrize(
    ("scenario", "place", "expected"),
    [
        (BrieflyTwice, CREATE, {"duplicate"}),
        (LeavesAStray, CREATE, {"orphan", "not recovered"}),
        (SucceedsWithNothing, Place("lyceum:list_vms"), {"not recovered"}),
        (Leaks, CREATE, {"secret", "traceback", "not recovered", "orphan"}),
        (LosesItsJob, Place("lyceum:list_vms"), {"harm", "not recovered"}),
    ],
)
def test_the_judges_find_what_is_planted(lab, warm, scenario, place, expected):
    outcome = run_case(lab, Case(scenario, place, Fault.KILL_AFTER), warm)

    assert {finding.partition(":")[0] for finding in outcome.findings} == expected


class BuysUnseen(CreateVm):
    def declare(self):
        super().declare()
        self.cloud.before("list_vms", lambda _call: self.cloud.add_vm("stray"))


@pytest.mark.parametrize(
    ("scenario", "place", "fault", "expected"),
    [
        (SucceedsWithNothing, Place("lyceum:list_vms"), Fault.THROTTLING, "not absorbed"),
        (BuysUnseen, Place("lyceum:list_vms"), Fault.EXPIRED_TOKEN, "orphan: the run does not name"),
    ],
)
def test_the_run_that_meets_the_fault_is_judged_too(lab, warm, scenario, place, fault, expected):
    outcome = run_case(lab, Case(scenario, place, fault), warm)

    assert outcome.findings[0].startswith(expected)


class BuysTheWrongOne(CreateVm):
    def declare(self):
        super().declare()
        self.options["hardware_profile"] = self.large


def test_a_run_that_sits_out_an_outage_and_ends_wrongly_is_a_false_success(lab, warm):
    outages = [case.place for case in generate(lab, [CreateVm]) if case.fault is Fault.ERROR]
    *_earlier, after_the_purchase = (place for place in outages if place.name == "lyceum:list_vms")

    outcome = run_case(lab, Case(BuysTheWrongOne, after_the_purchase, Fault.ERROR), warm)

    assert outcome.findings[0].startswith("false success")


def test_a_kill_at_any_write_to_a_vm_cloud_breaks_no_promise(lab, warm):
    cases = generate(lab, [each for each in vm_scenarios.SCENARIOS if not each.refusal])
    kills = [case for case in cases if case.fault in (Fault.KILL_BEFORE, Fault.KILL_AFTER)]

    outcomes = run_cases(lab, [case for case in kills if not case.place.name.startswith(f"{JOURNAL}:")], at_once=4)

    assert_sound(outcomes)
    assert len([each for each in outcomes if each.fired]) >= 24


def test_a_fault_that_never_fires_is_not_counted(lab, warm):
    places = (CREATE, Place("lyceum:create_vm", 2))

    outcomes = run_cases(lab, [Case(CreateVm, place, Fault.KILL_BEFORE) for place in places])

    assert [each.fired for each in outcomes] == [True, False]
    assert "| All | 1 | 0 | 0 | 0 | 0 | 0 | 0 | 0 | 1 |" in table(outcomes)


def test_a_stale_listing_of_a_pool_that_has_shrunk_is_not_taken_for_hidden_work(lab, warm, cluster):
    cases = [case for case in generate(lab, [ShrinkAksPool]) if case.fault is Fault.STALE_READ]

    outcomes = run_cases(lab, cases)

    assert_sound(outcomes)
    assert any(each.fired for each in outcomes)
