"""Health, users' rules and the baseline, on real nvidia-smi reports."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._gpu import diagnosis, health
from ansible_collections.gpufleet.core.plugins.module_utils._host.inspection import validation
from ansible_collections.gpufleet.core.plugins.plugin_utils._validation import baseline
from ansible_collections.gpufleet.core.plugins.plugin_utils._validation.rules import compile_rules

L40S, H100, T4 = "l40s-595-v13.xml", "h100x8-580-v13.xml", "t4-515-v11-busy.xml"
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


def checks(xml, severity, ignored=()):
    return {
        each["check"] for each in health.judge(health.read_details(xml), [], ignored) if each["severity"] == severity
    }


def test_no_real_gpu_fails_and_a_narrow_link_warns(test_data):
    reports = {path.name: path.read_text() for path in (test_data / "nvidia-smi").glob("*.xml")}
    real = {name: xml for name, xml in reports.items() if not name.startswith("mock-")}
    assert len(real) >= 11
    assert [name for name, xml in real.items() if checks(xml, "fail")] == []
    assert checks(real[L40S], "warn") == checks(real[T4], "warn") == {"pcie"}
    assert checks(real[H100], "warn") == checks(real[L40S], "warn", ["pcie"]) == set()


def test_ecc_errors_and_a_lost_gpu_fail(sample):
    assert checks(sample("mock-gb200x2-580-ecc.xml"), "fail") == {"ecc", "row_remapping"}
    findings = health.judge(health.read_details(sample("mock-gb200x2-580-gpu-lost.xml")), [])
    assert [each["message"][:13] for each in findings if each["check"] == "lost"] == ["GPU 1 is lost"]


@pytest.mark.parametrize(
    ("name", "healthy", "sick", "check", "severity"),
    [
        (H100, "<state>Completed", "<state>In Progress", "fabric", "fail"),
        (H100, "<status>Success", "<status>Timeout", "fabric", "fail"),
        (H100, "<remapped_row_pending>No", "<remapped_row_pending>Yes", "row_remapping", "fail"),
        (H100, "<sram_threshold_exceeded>No", "<sram_threshold_exceeded>Yes", "ecc", "fail"),
        (H100, "<gpu_recovery_action>None", "<gpu_recovery_action>Reset", "recovery", "fail"),
        (H100, "hw_slowdown>Not Active", "hw_slowdown>Active", "throttling", "warn"),
        (T4, "<pending_retirement>No", "<pending_retirement>Yes", "retired_pages", "fail"),
    ],
)
def test_each_sign_is_found(sample, name, healthy, sick, check, severity):
    assert checks(sample(name).replace(healthy, sick, 1), severity) == {check}


def test_xids_are_told_apart_and_can_be_ignored():
    log = "[5.1] NVRM: Xid (PCI:0000:05:00): 79, pid=1, fallen\n" + "NVRM: Xid (0000:06:00): 13, Graphics\n" * 2
    xids = health.read_xids(log)
    assert [(each["code"], each["count"]) for each in xids] == [(79, 1), (13, 2)]
    assert [each["severity"] for each in health.judge([], xids)] == ["fail", "warn"]
    assert [each["check"] for each in health.judge([], xids, ["xid_79"])] == ["xid_13"]
    with pytest.raises(FleetError, match="Did you mean 'pcie'"):
        health.check_names(["pci"])


@pytest.mark.parametrize(("shown", "declared", "fits"), [(15360, 16384, True), (40960, 81920, False)])
def test_memory_has_a_tolerance(shown, declared, fits):
    facts = validation.HostFacts([{"name": "GPU", "memory_total_mib": shown}], None, None, {}, None, {})
    assert (validation.find_problems(validation.Expectation(gpu_memory_mib=declared), facts) == []) is fits


def test_every_status_of_nvidia_smi_has_its_own_cause():
    causes = {diagnosis.diagnose("", status) for status in (2, 3, 4, 6, 8, 9, 10, 12, 13, 14, 15, 18, 255)}
    assert len(causes - {None}) == 13


def test_rules_see_numbers(sample):
    host = {"details": health.read_details(sample(H100))}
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


def test_what_is_no_safe_baseline_is_refused():
    for document, complaint in [([], "not a baseline"), ({"format_version": 2}, "format version 2")]:
        with pytest.raises(FleetError, match=complaint):
            baseline.fingerprint_in(document, "it")
    with pytest.raises(FleetError, match="template syntax"):
        baseline.render({**FINGERPRINT, "kernel": "{{ 1 }}"})
