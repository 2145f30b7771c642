"""Our edits of containerd's files, read back by the real containerd of each release."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._host.system.engines import Daemon
from ansible_collections.gpufleet.core.plugins.module_utils._host.toolkit import engines
from ansible_collections.gpufleet.core.plugins.module_utils._host.toolkit.settings import RUNTIME_PATH, DesiredSettings
from lab import debs
from lab.hosts import containerds

CRI = 'plugins."io.containerd.grpc.v1.cri"'
RUNC_TYPE = "io.containerd.runc.v2"
CRUN = f"""version = 2
[{CRI}.containerd]
  snapshotter = "native"
  default_runtime_name = "crun"  # faster
[{CRI}.containerd.runtimes.runc]
  runtime_type = "{RUNC_TYPE}"
[{CRI}.containerd.runtimes.crun]
  runtime_type = "{RUNC_TYPE}"
[{CRI}.containerd.runtimes.crun.options]
  BinaryName = "/usr/bin/crun"
  SystemdCgroup = true
"""
DEFAULT, REMOVED = DesiredSettings(default=True), DesiredSettings(present=False)
every_release = pytest.mark.parametrize("containerd", containerds.SUITES, indirect=True)
since_2 = pytest.mark.parametrize("containerd", ["2"], indirect=True)


class Containerd:
    def __init__(self, main):
        self.main = main

    def read(self, desired=None):
        return engines.read_containerd(Daemon(arguments=("--config", str(self.main))), desired)

    def converge(self, desired):
        """Make the edit, and return containerd's own view of its runtimes."""
        edit = self.read(desired).edit
        Path(edit.path).write_bytes(edit.after)
        after = self.read(desired)
        assert (after.effective, after.edit) == (after.wanted, None)
        dump = subprocess.check_output(["containerd", "--config", self.main, "config", "dump"], text=True)
        plugins = tomllib.loads(dump)["plugins"]
        return (plugins.get("io.containerd.cri.v1.runtime") or plugins["io.containerd.grpc.v1.cri"])["containerd"]


@pytest.fixture
def containerd(request, monkeypatch, tmp_path):
    if reason := debs.unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    monkeypatch.setenv("PATH", str(containerds.directory(request.param)), prepend=os.pathsep)
    return Containerd(tmp_path / "config.toml")


@every_release
def test_nvidia_takes_the_default_runtimes_options_and_gives_its_place_back(containerd):
    containerd.main.write_text(CRUN)

    added = containerd.converge(DEFAULT)

    options = added["runtimes"]["nvidia"]["options"]
    assert (added["default_runtime_name"], options["SystemdCgroup"]) == ("nvidia", True)
    assert (options["BinaryName"], containerd.read().snapshotter) == (RUNTIME_PATH, "native")
    assert containerd.converge(REMOVED)["default_runtime_name"] == "crun"
    assert containerd.main.read_text() == CRUN


@every_release
@pytest.mark.parametrize("text", ["", "disabled_plugins = []\n"])
def test_a_file_with_no_version_can_be_configured(containerd, text):
    containerd.main.write_text(text)

    assert set(containerd.converge(DEFAULT)["runtimes"]) == {"runc", "nvidia"}


@since_2
def test_a_missing_version_is_named_where_we_cannot_add_it(containerd):
    containerd.main.write_text('[plugins.cri]\nsandbox_image = "localhost/pause:1"\n')

    with pytest.raises(FleetError, match="there is no version"):
        containerd.read(DEFAULT)


@since_2
def test_a_drop_in_of_another_version_is_not_edited(containerd, tmp_path):
    runc = f'[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]\nruntime_type = "{RUNC_TYPE}"\n'
    # The drop-in's runtime is lost only if the main file names one too.
    containerd.main.write_text(f'version = 3\nimports = ["{tmp_path}/site.toml"]\n{runc}')
    (tmp_path / "site.toml").write_text(f'version = 2\n[{CRI}.registry]\nconfig_path = "/etc/certs"\n')

    assert containerd.converge(DEFAULT)["runtimes"]["nvidia"]["runtime_type"] == RUNC_TYPE


@every_release
def test_a_runtime_with_no_type_gets_one(containerd):
    containerd.main.write_text(f'{CRUN}[{CRI}.containerd.runtimes.nvidia.options]\nBinaryName = "/opt/nvidia"\n')

    nvidia = containerd.converge(DEFAULT)["runtimes"]["nvidia"]

    assert (nvidia["runtime_type"], nvidia["options"]["BinaryName"]) == (RUNC_TYPE, "/opt/nvidia")
