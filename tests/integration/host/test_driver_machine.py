"""What nvidia_driver does besides packages: checks, services, nouveau and removal, on hosts reached over SSH."""

from __future__ import annotations

import json
import subprocess

import pytest
from lab.commands import FILES

PINNED = "580.178.04"
FABRIC_MANAGER, PERSISTENCED = "nvidia-fabricmanager.service", "nvidia-persistenced.service"
NOUVEAU = "/etc/modprobe.d/gpufleet-nouveau.conf"
CANONICAL_UNIT = """[Unit]
StopWhenUnneeded=true
[Service]
ExecStart=/usr/local/bin/persist --no-persistence-mode
"""


@pytest.fixture
def host(host_lab):
    host = host_lab.add("hgx", gpus=8, model="NVIDIA H100 80GB HBM3")
    yield host
    host_lab.remove(host)


@pytest.fixture
def source(host_lab):
    prefix = "nvidia_driver_"
    return {name.removeprefix(prefix): value for name, value in host_lab.variables.items() if name.startswith(prefix)}


@pytest.fixture
def driver(ansible, host, source):
    return lambda **options: ansible.module(
        "nvidia_driver", on=host, env={"ANSIBLE_BECOME": "1"}, **{"version": PINNED, **source, **options}
    )


def steps(result):
    assert not result["failed"], result["msg"]
    return [(step["action"], step["target"]) for step in result["plan"]]


def started(host):
    return host.run(f"systemctl show -p InvocationID -p ActiveState {FABRIC_MANAGER} {PERSISTENCED}")


def reloads(host):
    return host.run("journalctl _PID=1 -o cat").count("Reloading")


def test_an_nvswitch_host_from_an_ad_hoc_command_to_removal(ansible, host, driver, source, tmp_path):
    host.add_nvswitches(4)
    predicted = driver(check=True)
    inventory = tmp_path / "inventory.json"
    inventory.write_text(json.dumps({"all": {"hosts": {host.name: host.variables}}}))
    arguments = " ".join(f"{name}={value}" for name, value in {"version": PINNED, **source}.items())
    command = ["ansible", host.name, "-i", inventory, "-b", "-m", "gpufleet.core.nvidia_driver", "-a", arguments]
    environment = {**ansible.environment, "ANSIBLE_CALLBACK_RESULT_FORMAT": "json"}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    real = json.loads(done.stdout.partition("=>")[2])
    assert real["plan"] == predicted["plan"]
    assert not any(step["impact"] for step in real["plan"])
    assert real["components"] == ["fabric_manager", "persistenced"]
    assert host.packages()["nvidia-fabricmanager"].startswith(PINNED)
    assert started(host).count("ActiveState=active") == 2
    assert "blacklist nouveau" in host.run(f"cat {NOUVEAU}")

    pid = host.start_job()
    before = (started(host), reloads(host))
    assert steps(driver()) == []
    assert (started(host), reloads(host)) == before

    host.run(f"install /dev/stdin /usr/sbin/grubby <<'END'\n{(FILES / 'grubby').read_text()}END")
    host.run("touch /boot/vmlinuz-99.0.0; grubby --set-default=/boot/vmlinuz-99.0.0")
    assert steps(driver()) == [("select", "boot kernel")]
    assert host.run("grubby --default-kernel") == host.run("echo /boot/vmlinuz-$(uname -r)")

    host.run("printf '#!/bin/sh\\nexec tail -f /dev/null\\n' | install /dev/stdin /usr/local/bin/persist")
    host.run(f"cat > /etc/systemd/system/{PERSISTENCED} <<'END'\n{CANONICAL_UNIT}END")
    host.run(
        f"systemctl disable {PERSISTENCED}; rm -f /etc/systemd/system/*.wants/{PERSISTENCED}; systemctl daemon-reload"
    )
    before = (started(host), reloads(host), host.written())
    assert f"(pid {pid})" in driver()["msg"]
    assert f"(pid {pid})" in driver(state="absent")["msg"]
    assert (started(host), reloads(host), host.written()) == before

    host.stop_job()
    assert [target for _action, target in steps(driver())] == [PERSISTENCED] * 2
    assert "--no-persistence-mode" not in host.run(f"systemctl show -p ExecStart {PERSISTENCED}")
    assert started(host).count("ActiveState=active") == 2

    removed = driver(state="absent", allow_reboot=True)
    assert {("disable", FABRIC_MANAGER), ("unblock", "nouveau"), ("reboot", "the host")} <= set(steps(removed))
    assert (removed["loaded_version"], removed["reboot_required"], host.packages()) == (None, False, {})
    assert host.run("find /etc/systemd /etc/modprobe.d -name 'gpufleet*' -o -type l -name 'nvidia*'") == ""
    assert steps(driver(state="absent")) == []


def test_each_check_refuses_before_any_change(host, driver):
    def refusal(arrangement=":", **options):
        host.run(arrangement)
        untouched = host.written()
        result = driver(**options)
        assert result["failed"]
        assert host.written() == untouched
        return result["msg"]

    assert "CUDA 13.1 needs driver 590.44.01" in refusal(cuda_version="13.1")
    assert "Set allow_uninstall to true" in refusal("touch /usr/bin/nvidia-uninstall")
    mokutil = "printf '#!/bin/sh\\necho SecureBoot enabled\\n' | install /dev/stdin /usr/bin/mokutil"
    assert "Secure Boot is on" in refusal(f"rm /usr/bin/nvidia-uninstall; {mokutil}")
    volta = "echo '1 32768 Tesla V100' > /etc/lab/gpus; lab-pci"
    assert "no longer supports this host's GPU 10de:1db5" in refusal(volta, version="595.91.07", module_flavour="open")


def test_an_nvswitch_host_goes_to_branch_620_and_back(host, driver):
    host.add_nvswitches(4)
    assert steps(driver())

    for version, manager in (("620.70.06", "nvidia-fabricmanager-direct"), (PINNED, "nvidia-fabricmanager")):
        assert steps(driver(version=version, allow_reboot=True))
        assert [name for name in host.packages() if "fabricmanager" in name] == [manager]
        assert (manager in host.holds(), started(host).count("ActiveState=active")) == (True, 2)
        assert host.packages().get("libnvidia-fmdrv1") == ("620.70.06-1" if version != PINNED else None)
        assert steps(driver(version=version)) == []
