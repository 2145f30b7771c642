"""Which hosts a roll takes, what holds one back, and the advice about a host's Python."""

import re
import subprocess
import sys

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.plugin_utils._roles import rolling_rules as rules
from ansible_collections.gpufleet.core.plugins.plugin_utils._roles.rolling_rules import batches_of
from ansible_collections.gpufleet.core.plugins.plugin_utils._task.python import python_advice

HOSTS = ["gpu", "web", "ml-east"]
UPGRADE = {"action": "upgrade", "impact": ["disruptive"]}
REBOOT = {"action": "reboot", "impact": ["disruptive"]}


@pytest.mark.parametrize(
    ("groups", "sources", "limited", "chosen"),
    [
        ({}, ["gpu,web,ml-east,"], False, HOSTS),
        ({"gpu_hosts": ["gpu"]}, ["hosts.yml"], False, ["gpu"]),
        ({"gpu_hosts": ["gpu"]}, ["hosts.yml", "web,"], True, ["gpu"]),
        ({"eks_clusters": ["ml-east"]}, ["hosts.yml"], True, ["gpu", "web"]),
    ],
)
def test_only_hosts_that_were_meant_are_pinned(groups, sources, limited, chosen):
    assert rules.hosts_to_pin(HOSTS, {"all": HOSTS, **groups}, sources, limited) == chosen


def test_an_inventory_that_names_no_gpu_host_is_refused():
    with pytest.raises(FleetError, match="--limit"):
        rules.hosts_to_pin(HOSTS, {"all": HOSTS}, ["hosts.yml"], limited=False)


@pytest.mark.parametrize("sizes", [[], [0], [1, "0%"], [-1], ["101%"], [1.5], [True], ["half"]])
def test_a_batch_size_that_could_mean_every_host_is_refused(sizes):
    with pytest.raises(FleetError, match="rolling_batches"):
        rules.batch_sizes(sizes)


def test_what_would_stop_a_host_halfway_is_found_beforehand():
    busy = UPGRADE | {"busy": ["train (pid 7)"]}
    found = rules.obstacles([{"plan": [busy | {"needs": ["when_busy"]}], "reboot_required": True}, {}], "gpu", False)

    for obstacle, words in zip(found, ("train (pid 7)", "gpufleet_allow_reboot", "rolling_connection"), strict=True):
        assert words in obstacle
    assert rules.obstacles([{"plan": [busy, REBOOT], "reboot_required": True}], "gpu", True) == []


@pytest.mark.parametrize(
    ("drain", "declared", "kubelet", "record", "node"),
    [
        ("auto", None, False, None, None),
        ("auto", None, True, None, "gpu01"),
        ("auto", "n1", False, None, "n1"),
        ("auto", "n1", False, rules.RollRecord("n0", uncordon=True), "n0"),
        ("always", None, False, rules.RollRecord(), "gpu01"),
        ("never", "n1", True, None, None),
    ],
)
def test_which_node_is_drained(drain, declared, kubelet, record, node):
    assert rules.node_to_drain(drain, declared, "GPU01", kubelet, record) == node


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2, "node": null, "uncordon": false}', '{"format": 1}'])
def test_an_unreadable_record_is_never_taken_for_a_finished_change(text):
    with pytest.raises(FleetError, match="unfinished change"):
        rules.RollRecord.parse(text)


def test_a_host_that_an_earlier_run_may_have_broken_holds_the_roll_back():
    reason = rules.reason_to_stop(failed=[], unread=["b"], stuck=["a"])

    assert re.search(r"a cannot finish.*b could not be read.*--limit 'all:!a:!b'", reason)
    assert rules.reason_to_stop([], [], []) == ""


def test_advice_about_python(tmp_path):
    def shell(script):
        return subprocess.run(["/bin/sh", "-c", script], env={"PATH": tmp_path}, capture_output=True, text=True).stdout

    old = tmp_path / "platform-python"
    old.write_text("#!/bin/sh\necho Python 3.6.8\n")
    old.chmod(0o755)
    assert python_advice(sys.executable, shell) is None
    assert "is Python 3.6. On RHEL, Rocky or Alma 8, run 'dnf install" in python_advice(str(old), shell)

    (tmp_path / "python3.11").symlink_to(sys.executable)
    assert f"Set ansible_python_interpreter to {tmp_path}/python3.11" in python_advice(str(old), shell)


@pytest.mark.parametrize(
    ("unfinished", "sizes", "expected"),
    [
        ("", ["1", "25%"], ["a", "bc", "de", "fg", "h"]),
        ("", ["3"], ["abc", "def", "gh"]),
        ("", ["1%"], list("abcdefgh")),
        ("xy", ["1", "100%"], ["x", "y", "a", "bcdefgh"]),
    ],
)
def test_unfinished_hosts_go_first_and_alone_and_the_last_size_repeats(unfinished, sizes, expected):
    assert ["".join(batch) for batch in batches_of(list(unfinished), list("abcdefgh"), sizes)] == expected
