"""The edits to each engine's configuration, and the toolkit's plan."""

import json
import os
import tomllib

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Step
from ansible_collections.gpufleet.core.plugins.module_utils._host.packages.model import FileChange
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.engines import Daemon
from ansible_collections.gpufleet.core.plugins.module_utils._host.toolkit import cdi, plan, settings, toml_text
from ansible_collections.gpufleet.core.plugins.module_utils._host.toolkit.engines import (
    Engine,
    needs_old_cdi,
    read_engine,
)
from ansible_collections.gpufleet.core.plugins.module_utils._host.toolkit.settings import (
    RUNTIME_PATH,
    DesiredSettings,
    Settings,
)

NVIDIA = Settings(RUNTIME_PATH, default=True, cdi=True)
AWKWARD = """# ours
version = 3
note = '''
[not.a.table]
'''
[plugins.'io.containerd.cri.v1.runtime']  # why
  list = [
    "a]",  # ]
  ]
  enable_cdi = false # for now
  containerd.default_runtime_name = "runc"
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
  SystemdCgroup = true"""


def test_containerd_keeps_comments_and_inherits_the_cgroup_driver():
    edited = settings.edit_containerd(AWKWARD, AWKWARD, NVIDIA)
    cri = tomllib.loads(edited)["plugins"]["io.containerd.cri.v1.runtime"]
    assert cri["containerd"]["runtimes"]["nvidia"]["options"] == {"SystemdCgroup": True, "BinaryName": RUNTIME_PATH}
    assert settings.containerd_dump(edited) == NVIDIA
    removed = settings.edit_containerd(edited, edited, DesiredSettings(present=False).applied_to(NVIDIA))
    assert removed == AWKWARD.replace("false # for now", "true # for now") + "\n"


def test_containerd_with_no_file_keeps_runc():
    config = tomllib.loads(settings.edit_containerd("", "", Settings(RUNTIME_PATH, cdi=None)))
    assert config["version"] == 2
    assert set(config["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]["runtimes"]) == {"runc", "nvidia"}


@pytest.mark.parametrize(("text", "complaint"), [("a = {b = 1}", "inline"), ("\na = [", "line 2"), ("?", "line 1")])
def test_toml_that_cannot_be_edited_is_refused(text, complaint):
    with pytest.raises(FleetError, match=complaint):
        toml_text.assign(text, ("a", "c"), "1")


def test_docker_keeps_other_settings_and_an_existing_runtime():
    mine = {"log-driver": "local", "runtimes": {"kata": {"path": "kata"}}}
    wanted = Settings(RUNTIME_PATH, default=True)
    edited = settings.edit_docker(json.dumps(mine), Settings(), wanted)
    assert settings.docker_file(edited) == wanted
    assert json.loads(settings.edit_docker(edited, wanted, Settings())) == mine
    operators = Settings("/usr/local/nvidia/toolkit/nvidia-container-runtime")
    assert DesiredSettings().applied_to(operators) == DesiredSettings(present=False).applied_to(operators) == operators


@pytest.mark.parametrize("text", ["{", "[]", '{"runtimes": 1}'])
def test_a_damaged_daemon_json_is_refused(text):
    with pytest.raises(FleetError, match="JSON"):
        settings.docker_file(text)


def test_crio_gets_conmon_and_loses_its_drop_in():
    dump = '[crio.runtime.runtimes.crun]\nmonitor_path = "/usr/libexec/crio/conmon"\n'
    drop_in = settings.edit_crio("", dump, NVIDIA)
    assert tomllib.loads(drop_in)["crio"]["runtime"]["runtimes"]["nvidia"]["monitor_path"].endswith("crio/conmon")
    assert settings.crio_dump(drop_in) == NVIDIA
    assert settings.edit_crio(drop_in, drop_in, Settings(cdi=True)) == ""


@pytest.mark.parametrize(("busy", "containers", "impact"), [((), (), 0), (("train",), (), 1), ((), ("web",), 1)])
def test_a_restart_is_disruptive_only_if_it_can_stop_something(busy, containers, impact):
    engine = Engine("docker", Daemon(True), Settings(), NVIDIA, FileChange("f", None, b"x"), True, containers)
    _configure, restart = plan.plan_toolkit(DesiredSettings(), plan.EngineWorld((engine,), busy=busy), [])
    assert (restart.impact, restart.busy) == (("disruptive",) * impact, busy + containers)


def test_a_stopped_engine_is_not_started_and_a_removal_ends_with_the_packages():
    engine = Engine("crio", Daemon(), NVIDIA, Settings(), FileChange("f", b"x", None))
    steps = plan.plan_toolkit(
        DesiredSettings(False), plan.EngineWorld((engine,), {"spec": True}), [Step("remove", "packages", "")]
    )
    assert [step.target for step in steps] == ["crio", "CDI specification", "packages"]


@pytest.mark.parametrize(("version", "count"), [("1.9.0", 2), ("1.16.2", 1), ("1.17.7", 1), ("1.17.8", 0)])
def test_critical_vulnerabilities(version, count):
    assert len(plan.advisories(version)) == count


def test_a_specification_goes_stale_with_the_driver_or_the_gpus():
    text = "kind: nvidia.com/gpu\n- path: /dev/nvidia0\n- hostPath: /usr/lib/libcuda.so.580.178.04\n"
    assert cdi.fits(text, "580.178.04", {"/dev/nvidia0"})
    assert not cdi.fits(text, "595.91.07", {"/dev/nvidia0"})
    assert not cdi.fits(text, "580.178.04", {"/dev/nvidia0", "/dev/nvidia1"})


@pytest.mark.parametrize(
    ("version", "is_warned_of", "gets_old_format"),
    [("3.4.4", True, False), ("4.9.3", False, True), ("5.1.0", False, False)],
)
def test_podmans_version_decides_which_cdi_it_can_read(tmp_path, monkeypatch, version, is_warned_of, gets_old_format):
    (tmp_path / "podman").write_text(f"#!/bin/sh\necho podman version {version}\n")
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    desired = DesiredSettings(cdi=True)

    found = [read_engine("podman", desired)]

    assert ("podman is too old for CDI" in str(plan.engine_warnings(desired, found))) == is_warned_of
    assert needs_old_cdi(found) == gets_old_format
