"""Runs the load test, and DCGM's diagnostics, on a host that is idle."""

from __future__ import annotations

import contextlib
import sys
from datetime import datetime, timezone

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut, some
from ..._core.values import Json
from ..._gpu import dcgm
from ..._gpu.findings import DCGM, FAILED, NOT_TESTED, REBOOT, Finding, grouped, joined, messages, outcome
from ..._gpu.health import Readings, Rules
from ..._gpu.load.program import LoadTest, document_in
from ..._gpu.load.verdict import judge_load
from ..._gpu.load.yardsticks import parse_speeds, speeds_by_model
from ..._gpu.results import result_text
from ..system import host, slurm
from ..system.work import find_work
from .readings import RESULT_PATH, with_kernel_log


def load_host(options: Json, deadline: Deadline, check_mode: bool) -> Json:
    test, rules = LoadTest.from_options(options), Rules.from_options(options)
    baseline = parse_speeds(options["speeds"], "speeds")
    if check_mode:
        return _skipped("check mode puts no load on a GPU")
    if work := find_work(deadline):
        return _skipped(f"the GPUs may be in use: {some(work)}")
    with contextlib.ExitStack() as stack:
        try:
            has_jobs = stack.enter_context(slurm.closed_for_test(slurm.read_node(options["slurm_node"])))
        except FleetError as error:
            return _concluded(_untested(f"Slurm could start a job meanwhile. {str(error).rstrip('.')}"), options)
        if has_jobs:
            return _skipped("Slurm has jobs on the node")
        result = _load(test, rules, baseline, deadline)
        if options["level"] == DCGM and result["status"] != FAILED:
            result = joined(result, _diagnose(options["dcgm_run"], rules, deadline))
    # A job that began meanwhile took its share of the speed. A process of ours that hangs would look like one.
    if all(each["check"] != "hang" for each in result["health"]) and (work := find_work(deadline)):
        return _skipped(f"work began during the test: {some(work)}")
    if result["status"] != NOT_TESTED:
        # Only root can keep the result, and the test does not need root.
        with contextlib.suppress(FleetError):
            stored = result_text(result["status"], result["health"], result["gpus"], datetime.now(timezone.utc))
            host.write_file(RESULT_PATH, stored.encode())
    return _concluded(result, options)


def _concluded(result: Json, options: Json) -> Json:
    untested = [f"The load test did not run: {result['reason']}."] * (result["status"] == NOT_TESTED)
    problems = messages(result["health"], "fail") + untested * (options["if_not_tested"] == "fail")
    warnings = messages(result["health"], "warn") + untested * (not problems)
    failure = {"failed": True, "msg": " ".join(problems)} if problems else {}
    return result | failure | {"speeds": speeds_by_model(result["gpus"]), "problems": problems, "warnings": warnings}


def _untested(reason: str) -> Json:
    return outcome([], reason) | {"gpus": [], "pairs": []}


def _skipped(reason: str) -> Json:
    return _untested(reason) | {"speeds": {}, "problems": [], "warnings": [f"The load test did not run: {reason}."]}


def _load(test: LoadTest, rules: Rules, baseline: Json, deadline: Deadline) -> Json:
    deadline.doing(f"loading the GPUs for up to {test.duration} s")
    try:
        done = programs.run(test.command(sys.executable), test.longest_seconds)
    except TimedOut as error:
        finding = Finding("hang", True, "hung the load test", REBOOT, str(error))
        return _untested("") | outcome(grouped([("The driver", finding)]))
    if not (document := document_in(done.output)):
        return _untested(f"it ended with: {done.last_words(1)}")
    return judge_load(document, rules, baseline, with_kernel_log(Readings()))


def _diagnose(run: int, rules: Rules, deadline: Deadline) -> Json:
    if not programs.find("dcgmi"):
        return outcome([], "DCGM is not installed. Set validate_host_dcgm_version")
    deadline.doing(f"waiting for DCGM's diagnostics, run {run}")
    try:
        done = programs.run(["dcgmi", *dcgm.arguments(run)], dcgm.LONGEST_SECONDS[run])
    except TimedOut as error:
        return outcome([], str(error).rstrip("."))
    return dcgm.judge_dcgm(done.output + done.errors, rules)
