"""Hosts on which every command succeeds, and the GPUs are still of no use."""

import pytest
from lab.hosts import engines

ROOT = {"ANSIBLE_BECOME": "1"}


@pytest.fixture(scope="module")
def host(host_lab):
    host = host_lab.add("pitfalls", gpus=2)
    yield host
    host_lab.remove(host)


def test_nvswitches_without_a_running_fabric_manager_fail_validation(ansible, host):
    def is_named():
        problems = ansible.module("nvidia_gpu_info", on=host, env=ROOT, expect={"gpu_count": 2})["problems"]
        return any("Fabric Manager is not running" in problem for problem in problems)

    host.run("mkdir -p /proc/driver/nvidia-nvswitch/devices/0000:05:00.0")
    assert is_named()
    host.run("systemd-run --unit nvidia-fabricmanager -p Type=exec sleep infinity")
    assert not is_named()


def test_an_edit_that_the_engine_does_not_take_up_fails_and_is_undone(ansible, host_lab, host):
    prefix = "nvidia_toolkit_"
    source = {name.removeprefix(prefix): value for name, value in host_lab.variables.items() if name.startswith(prefix)}
    engines.add_crio(host)
    engines.write(host, {"/etc/crio/crio.conf.d/99-site.conf": '[crio.runtime]\ndefault_runtime = "crun"\n'})
    wanted = {"version": "1.19.1", "engines": ["crio"], "set_as_default": True, "cdi": False}

    assert (
        "needs runc or crun on the path"
        in ansible.module("nvidia_toolkit", on=host, env=ROOT, **source, **wanted)["msg"]
    )
    host.run("ln -s /bin/true /usr/local/bin/crun")
    result = ansible.module("nvidia_toolkit", on=host, env=ROOT, **source, **wanted)

    assert "the effective configuration of crio comes from somewhere else" in result["msg"]
    assert host.run("ls /etc/crio/crio.conf.d") == "99-site.conf\n"
