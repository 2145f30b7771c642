"""The JSON of dcgmi diag, made up in the shapes of versions 3 and 4."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.dcgm import judge_dcgm
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.health import Rules
from gpu_reports import diagnosis


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    ("status", "warning", "expected"),
    [
        ("Pass", None, ("passed", [])),
        ("Fail", {"error_id": 33, "error_severity": 2}, ("failed", [("fail", "GPU 1 fails DCGM's test memory")])),
        ("Fail", None, ("failed", [("fail", "GPU 1 fails DCGM's test memory")])),
        ("Fail", {"error_id": 29, "error_severity": 5}, ("passed", [])),
        (
            "Fail",
            {"error_id": 40, "error_severity": 5},
            ("passed", [("warn", "GPU 1 has a warning from DCGM's test memory")]),
        ),
        (
            "Pass",
            {"error_id": 64, "error_severity": 4},
            ("passed", [("warn", "GPU 1 has a warning from DCGM's test memory")]),
        ),
    ],
)
def test_a_result_is_judged_by_its_status_and_severity(version, status, warning, expected):
    result = judge_dcgm(f"Started host engine\n{diagnosis(version, status, warning)}\nbye", Rules())

    found = [(each["severity"], each["message"].partition(".")[0]) for each in result["health"]]
    assert ((result["status"], found), result["skipped_tests"]) == (expected, ["pcie"])


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("Error: unable to establish a connection to the specified host: localhost", "unable to establish"),
        ('{"DCGM Diagnostic": {"runtime_error": "A diagnostic is already running"}}', "already running"),
        (diagnosis(4, "Skip", others="Skip"), "skipped every test"),
        (diagnosis(3, "Fail")[:-20], "dcgmi said"),
        ("", "nothing"),
    ],
)
def test_dcgm_out_of_reach_condemns_no_gpu(output, cause):
    result = judge_dcgm(output, Rules())

    assert (result["status"], result["health"], cause in result["reason"]) == ("not tested", [], True)


@pytest.mark.parametrize(("has_hardware_tests", "status"), [(True, "not tested"), (False, "passed")])
def test_the_software_test_alone_passes_only_a_run_that_has_no_other(has_hardware_tests, status):
    document = json.loads(diagnosis(4, "Skip", others="Skip"))
    categories = document["DCGM Diagnostic"]["test_categories"]
    software = {"category": "Deployment", "tests": [{"name": "software", "results": [{"status": "Pass"}]}]}
    categories[:] = [software, *categories * has_hardware_tests]

    assert judge_dcgm(json.dumps(document), Rules())["status"] == status
