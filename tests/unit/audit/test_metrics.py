"""The audit's load tests and metrics, and the files of ops/, with Debian's promtool and systemd."""

import os
import re
import shutil
import subprocess

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.plugin_utils._audit.metrics import metrics_text
from audit_samples import audited, eks, host, large_fleet, load_test, node
from lab import debs
from lab.system import REPOSITORY

OPS = REPOSITORY / "ops"
FAULT = {"check": "memory", "severity": "fail", "action": "reset", "message": "GPU 0 forgets.", "evidence": []}


@pytest.fixture
def promtool():
    if reason := debs.unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    def run(*arguments, text=None):
        program = debs.program("bookworm", "prometheus", "promtool")
        done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_failed_load_tests_of_hosts_and_nodes_are_findings_that_lead_to_repair():
    failed = load_test(480, [FAULT])
    nodes = [node("bad", faults=[FAULT], last_load_test=failed), node("out", in_repair=True)]

    report = audited(clusters=[eks(nodes=nodes)], hosts=[host(gpus={"last_load_test": failed})])

    found = {(each["subject"], each["severity"]) for each in report["findings"] if "core.repair" in each["run"]}
    assert found == {("gpu01", "critical"), ("ml-east/bad", "critical"), ("ml-east/out", "warning")}
    assert (report["hosts"][0]["state"], [each["status"] for each in report["load_tests"]]) == (
        "unhealthy",
        ["failed"] * 2,
    )


def test_prometheus_reads_the_metrics_whatever_a_host_is_called(promtool):
    name = 'a"b\\c\nd'

    text = metrics_text(audited(hosts=[host(name, gpus={"last_load_test": load_test(480, [FAULT])})]))

    promtool("check", "metrics", text=text)
    assert 'gpufleet_machine_faulty{machine="a\\"b\\\\c\\nd"} 1\n' in text


def test_the_alert_rules_fire_on_a_troubled_fleets_own_metrics(promtool, tmp_path):
    text = metrics_text(large_fleet())
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    now = int(samples["gpufleet_audit_timestamp_seconds"])
    # promtool's clock starts at zero.
    values = {
        name: float(value) - now * ("timestamp" in name) for name, value in samples.items() if "_gpu_" not in name[:14]
    }
    series = [{"series": name, "values": f"{value:.3f}+0x420"} for name, value in values.items()]
    counts = {
        "GpuFaulty": 3,
        "GpuFleetPaysForUndeclared": 1,
        "GpuReservationIdle": 1,
        "GpuCapacityEnds": 1,
        "GpuFleetUnwatched": 1,
    }
    fired = [{"labels": f'{{alertname="{name}"}}', "value": count} for name, count in counts.items()]
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "7h", "exp_samples": fired}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    rules = OPS / "prometheus/alerts.yml"
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [case]}))

    promtool("check", "metrics", text=text)
    promtool("check", "rules", rules)
    promtool("test", "rules", tmp_path / "test.yml")
    assert set(re.findall(r"gpufleet_\w+(?![.\w])", rules.read_text())) <= set(re.findall(r"TYPE (\w+)", text))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_timers_and_the_ci_job_run_audit_reap_and_repair():
    timers = sorted(OPS.glob("systemd/*.timer"))

    done = subprocess.run(["systemd-analyze", "verify", "--man=no", *timers], capture_output=True, text=True)

    assert (done.returncode, "gpufleet" in done.stderr) == (0, False), done.stderr
    names = [re.search(r"Unit=gpufleet@(\w+)", timer.read_text())[1] for timer in timers]
    assert names == ["audit", "reap", "repair"]
    assert f"({'|'.join(names)})" in yaml.safe_load((OPS / "gitlab-ci.yml").read_text())["gpufleet"]["rules"][0]["if"]
