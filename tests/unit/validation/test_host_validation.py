"""Users' rules and the baseline, on real nvidia-smi reports."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._gpu import details, diagnosis
from ansible_collections.gpufleet.core.plugins.module_utils._host.inspection import validation
from ansible_collections.gpufleet.core.plugins.plugin_utils._validation import baseline
from ansible_collections.gpufleet.core.plugins.plugin_utils._validation.rules import compile_rules
from ansible_collections.gpufleet.core.plugins.plugin_utils._validation.verdict import load_baseline

H100 = "h100x8-580-v13.xml"
FINGERPRINT = {
    "kernel": "6.8.0-60-generic",
    "gpus": {"count": 8, "models": ["NVIDIA H100 80GB HBM3"]},
    "driver": {
        "version": "595.80",
        "module_flavour": "open",
        "packages": {"libcuda1": {"version": "1", "source": "a"}},
    },
    "toolkit": {"version": None, "packages": {}},
    "runtime": {},
    "cdi": False,
}


@pytest.fixture
def sample(test_data):
    return lambda name: (test_data / "nvidia-smi" / name).read_text()


@pytest.mark.parametrize(("shown", "declared", "fits"), [(15360, 16384, True), (40960, 81920, False)])
def test_memory_has_a_tolerance(shown, declared, fits):
    facts = validation.HostFacts([{"name": "GPU", "memory_total_mib": shown}], None, None, {}, None, {})
    assert (validation.find_problems(validation.Expectation(gpu_memory_mib=declared), facts) == []) is fits


def test_every_status_of_nvidia_smi_has_its_own_cause():
    causes = {diagnosis.diagnose("", status) for status in (2, 3, 4, 6, 8, 9, 10, 12, 13, 14, 15, 18, 255)}
    assert len(causes - {None}) == 13


def test_rules_see_numbers(sample):
    host = {"details": details.read_details(sample(H100))}
    cool, cold, misspelt = compile_rules(
        [
            "max(details[].temperature.gpu_temp) < `85`",
            {"name": "cold", "expression": "max(details[].temperature.gpu_temp) < `0`", "message": "Open a window."},
            "details[0].temprature",
        ]
    )
    assert cool.breach(host) is None
    assert cold.breach(host) == "The host breaks the rule 'cold'. Open a window."
    with pytest.raises(FleetError, match="gives null"):
        misspelt.breach(host)


@pytest.mark.parametrize("rule", ["a[", "", 3, {"expresion": "a"}, {"expression": "a", "severity": "loud"}])
def test_a_bad_rule_is_refused(rule):
    with pytest.raises(FleetError, match="rule"):
        compile_rules([rule])


def test_a_baseline_holds_the_pin_and_is_compared_by_field():
    saved = json.loads(baseline.render(FINGERPRINT))
    assert (saved["nvidia_driver_version"], saved["nvidia_driver_kernel"]) == ("595.80", "6.8.0-60-generic")
    assert "nvidia_toolkit_version" not in saved
    wanted = baseline.fingerprint_in(saved, "it")
    assert baseline.differences(wanted, FINGERPRINT) == []
    later = {**FINGERPRINT, "kernel": "7", "driver": {**FINGERPRINT["driver"], "packages": {}}}
    assert [each["field"] for each in baseline.differences(wanted, later)] == [
        "driver.packages.libcuda1.version",
        "kernel",
    ]
    assert len(baseline.differences({"a": {"source": "nvidia"}}, {"a": {"source": "mirror"}})) == 1
    assert baseline.differences(wanted, later, ["kernel", "driver.packages"]) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_is_read_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "train.json").write_text(baseline.render(FINGERPRINT), encoding, newline="\r\n")
    assert load_baseline(str(path)) == FINGERPRINT


def test_a_slip_in_an_edited_baseline_is_named_by_its_line(tmp_path):
    (path := tmp_path / "train.json").write_text('{\n  "a": 1\n  "b": 2\n}')
    with pytest.raises(FleetError, match="not JSON at line 3"):
        load_baseline(str(path))


def test_what_is_no_safe_baseline_is_refused():
    for document, complaint in [([], "not a baseline"), ({"format_version": 2}, "format version 2")]:
        with pytest.raises(FleetError, match=complaint):
            baseline.fingerprint_in(document, "it")
    with pytest.raises(FleetError, match="template syntax"):
        baseline.render({**FINGERPRINT, "kernel": "{{ 1 }}"})
