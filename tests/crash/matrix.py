"""Runs cases, and counts them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from crash import cluster_scenarios, ec2_scenarios, gke_scenarios, repair_scenarios, vm_scenarios
from crash.bench import Bench
from crash.cases import PASSING, Case, cases_from
from crash.faults import Fault, Saboteur
from crash.judge import Judge
from crash.trace import Trace

SCENARIOS = ec2_scenarios.SCENARIOS + vm_scenarios.SCENARIOS + cluster_scenarios.SCENARIOS + repair_scenarios.SCENARIOS
SCENARIOS += gke_scenarios.SCENARIOS
MODULES = list(dict.fromkeys(scenario.module for scenario in SCENARIOS))
# Most of a case is waiting: for a retry, a poll or a boot.
AT_ONCE = 12


@dataclass(frozen=True)
class Outcome:
    case: Case
    fired: bool
    findings: list[str]
    trace: Trace


def run_case(lab, case, runner):
    """`runner` is the fixture `warm` or `ansible`."""
    with Bench(lab, case.scenario.on_cluster, lagging=case.fault is Fault.STALE_READ) as bench:
        scenario = case.scenario(bench)
        scenario.prepare()

        def start(**more):
            options = scenario.options | more
            return runner.start_module(scenario.module, env=bench.environment, verbose=True, diff=True, **options)

        judge = Judge(scenario)
        saboteur = Saboteur(bench.services, case.place, case.fault)
        run = saboteur.follow(start())
        if saboteur.fired:
            judge.interrupted(run, absorbed=case.fault in PASSING)
            scenario.before_rerun()
            run = start().wait()
            if run.tasks and run.result["failed"] and (decision := scenario.decision(run.result)):
                judge.interrupted(run, absorbed=False)
                run = start(**decision).wait()
        judge.final(run)
        return Outcome(case, bool(saboteur.fired), judge.findings, Trace() if case.fault else saboteur.trace)


def run_cases(lab, cases, runner=None, at_once=AT_ONCE):
    runner = runner or lab.warm
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda case: run_case(lab, case, runner), cases))


def generate(lab, scenarios):
    """The cases of these scenarios, from a clean run of each."""
    clean = run_cases(lab, [Case(scenario) for scenario in scenarios])
    assert_sound(clean)
    return cases_from({each.case.scenario: each.trace for each in clean})


def assert_sound(outcomes):
    findings = [f"{each.case}\n    {finding}" for each in outcomes for finding in each.findings]
    assert not findings, "\n".join(findings)


def table(outcomes):
    """The cases whose fault fired, by module and fault, in Markdown."""
    counts = Counter((each.case.scenario.module, each.case.fault) for each in outcomes if each.fired)
    rows = {f"`{module}`": [counts[module, fault] for fault in Fault] for module in MODULES}
    rows["All"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    lines = [["Module", *Fault, "all"], ["---"] * (len(Fault) + 2)]
    lines += [[title, *map(str, row), str(sum(row))] for title, row in rows.items()]
    unfired, unsound = sum(not each.fired for each in outcomes), sum(bool(each.findings) for each in outcomes)
    summary = f"{unsound} cases had a finding. {unfired} more never reached their call, and are not counted."
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", summary])
