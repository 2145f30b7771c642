"""Judges the JSON that `dcgmi diag` prints, in versions 3 and 4. Pure."""

from __future__ import annotations

import json
from collections.abc import Iterator

from .._core.values import Json
from .findings import NONE, RESET, Finding, grouped, outcome
from .health import Rules

ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
# Twice what NVIDIA gives for each run.
LONGEST_SECONDS = {1: 120, 2: 600, 3: 3600, 4: 4 * 3600}
# Values of error_severity that do not condemn a GPU: something to watch, and a matter of configuration.
MONITOR, CONFIGURATION = 1, 5
PERSISTENCE_MODE_IS_OFF = 29
# Its tests look only at the software, and are all that run 1 has.
SETUP_CATEGORY = "Deployment"


def arguments(run: int) -> list[str]:
    return ["diag", "-r", str(run), "-j"]


def judge_dcgm(output: str, rules: Rules) -> Json:
    """Return the run's `status` and `reason`, its findings as `health`, and its `skipped_tests`."""
    try:
        document = json.JSONDecoder().raw_decode(output[output.index("{") :])[0]
        root = next(document[key] for key in ROOTS if key in document)
        results = [
            (test["name"], result)
            for category in root.get("test_categories") or ()
            for test in category["tests"]
            for result in test.get("results") or ()
        ]
        setup = {
            test["name"]
            for category in root.get("test_categories") or ()
            for test in category["tests"]
            if category.get("category") == SETUP_CATEGORY
        }
        found = [each for name, result in results for each in _of_result(name, result)]
    except (ValueError, StopIteration, TypeError, KeyError, AttributeError):
        return outcome([], f"dcgmi said: {' '.join(output.split())[-300:] or 'nothing'}") | {"skipped_tests": []}
    ran = {name for name, result in results if result.get("status") in ("Pass", "Fail", "Warn")}
    skipped = {name for name, _result in results} - ran
    is_empty = not ran or (skipped - setup and ran <= setup)
    # DCGM being out of reach says nothing about a GPU.
    reason = root.get("runtime_error") or ("DCGM skipped every test of the hardware" if is_empty else "")
    findings = grouped([each for each in found if not rules.ignores(each[1].check)])
    return outcome(findings, str(reason)) | {"skipped_tests": sorted(skipped)}


def _of_result(test: str, result: Json) -> Iterator[tuple[str, Finding]]:
    number = result.get("entity_id", result.get("gpu_id"))
    subject = "The host" if number is None else f"GPU {number}"
    has_failed = result.get("status") == "Fail"
    for warning in result.get("warnings") or ([{}] if has_failed else []):
        said = str(warning.get("warning") or warning.get("warnings") or "it gave no reason")
        is_harmless = warning.get("error_severity") in (MONITOR, CONFIGURATION)
        if warning.get("error_id") == PERSISTENCE_MODE_IS_OFF:
            continue
        # Version 4.5 passes a test that could not get its memory, with a warning.
        if has_failed and not is_harmless:
            yield subject, Finding("dcgm", True, f"fails DCGM's test {test}", RESET, said)
        else:
            yield subject, Finding("dcgm", False, f"has a warning from DCGM's test {test}", NONE, said, said)
