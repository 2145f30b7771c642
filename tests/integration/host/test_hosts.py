"""The host roles, through Ansible, on hosts that are reached over SSH as a user with sudo."""

from __future__ import annotations

import os

import pytest
from lab.system import wait_until

OLD, PINNED, NEW = "580.105.08", "580.178.04", "595.91.07"
DRIVER, TOOLKIT, VALIDATE = ["nvidia_driver"], ["nvidia_toolkit"], ["validate_host"]
DECLARED = {"nvidia_driver_version": PINNED, "nvidia_toolkit_version": "1.19.1"}
KERNEL = {f"linux-{part}-{os.uname().release.lower()}" for part in ("image", "headers")}
DRIVER_PIN = "/etc/apt/preferences.d/00-gpufleet-nvidia-driver"


@pytest.fixture
def host(request, host_lab):
    """It has no driver, unless the test also uses `pinned_original`."""
    original = request.getfixturevalue("pinned_original") if "pinned_original" in request.fixturenames else None
    host = host_lab.add("gpu", gpus=2, original=original)
    yield host
    host_lab.remove(host)


class Played:
    """What a run's roles returned, and the message that it failed with."""

    def __init__(self, run):
        assert "Traceback" not in run.output
        self.output = run.output
        self.failure = run.result["msg"] if run.rc else None
        results = [task["result"] for task in run.tasks]
        self.driver = next((each for each in results if "reboot_required" in each), None)
        self.toolkit = next((each for each in results if "plan" in each and each is not self.driver), None)
        facts = (each.get("ansible_facts", {}).get("validate_host_gpus") for each in results)
        self.gpus = next(filter(None, facts), None)


@pytest.fixture
def start(ansible, host_lab, host):
    def start_roles(roles, *arguments, **variables):
        play = {"hosts": "all", "gather_facts": False, "roles": [f"gpufleet.core.{role}" for role in roles]}
        inventory = {"all": {"hosts": {host.name: {**host.variables, **host_lab.variables, **DECLARED, **variables}}}}
        return ansible.start_playbook([play], inventory, *arguments)

    return start_roles


@pytest.fixture
def run(start):
    return lambda *arguments, **variables: Played(start(*arguments, **variables).wait())


def actions(result):
    return [step["action"] for step in result["plan"]]


def versions(host):
    return {version.split("-")[0] for version in host.packages().values()}


def loaded(host):
    return host.run("cat /proc/driver/nvidia/version")


def test_a_first_run_is_predicted_and_a_second_does_nothing(host_lab, host, run):
    roles = DRIVER + TOOLKIT + VALIDATE
    untouched = host.written()
    predicted = run(roles, "--check", "--diff")
    assert (predicted.failure, predicted.gpus) == (None, None)
    assert "[deferred]" in predicted.output
    assert "Pin-Priority: 1001" in predicted.output
    assert host.written() == untouched

    real = run(roles, validate_host_gpu_count=2, validate_host_gpu_model="l40s")
    assert real.failure is None
    assert actions(real.driver) == ["configure", "pin", "install", "hold", "block", "enable", "load", "start"]
    assert (real.driver["plan"], real.toolkit["plan"]) == (predicted.driver["plan"], predicted.toolkit["plan"])
    assert (real.driver["loaded_version"], real.driver["reboot_required"]) == (PINNED, False)
    assert versions(host) == {PINNED, "1.19.1"}
    assert host.holds() == set(host.packages()) | KERNEL
    seen = [(gpu["name"], gpu["memory_total_mib"], gpu["driver_version"]) for gpu in real.gpus]
    assert seen == [("NVIDIA L40S", 46068, PINNED)] * 2

    host.start_job()
    converged, requests = host.written(), len(host_lab.repository.requests)
    again = run(roles)
    assert (again.failure, again.driver["changed"], again.toolkit["changed"]) == (None, False, False)
    assert (host.written(), len(host_lab.repository.requests)) == (converged, requests)

    fitting = f"kind: nvidia.com/gpu\npaths: [/dev/nvidia0, /dev/nvidia1, libcuda.so.{PINNED}]"
    host.run(f"mkdir -p /etc/cdi; echo '{fitting}' > /etc/cdi/nvidia.yaml")
    # Without a reboot the old module stays loaded, and the specification goes on fitting it.
    for reboots, expected in ((False, []), (True, ["generate"])):
        change = {"nvidia_driver_version": NEW, "nvidia_toolkit_cdi": True, "gpufleet_allow_reboot": reboots}
        assert actions(run(DRIVER + TOOLKIT, "--check", **change).toolkit) == expected

    host.run(f"apt-mark unhold libcuda1 && rm {DRIVER_PIN}")
    assert actions(run(DRIVER).driver) == ["pin", "hold"]


def test_bad_input_changes_nothing(host_lab, host, run):
    url = host_lab.repository.url
    other_key = {
        "nvidia_driver_key_url": f"{url}/distribution.pub",
        "nvidia_driver_key_fingerprint": (host_lab.repository.directory / "distribution.fingerprint").read_text(),
    }
    untouched = host.written()
    for variables, complaint in [
        ({"nvidia_driver_version": 580.10}, "Put it in quotes"),
        (
            {"nvidia_driver_version": "580.178.4"},
            f"Choose one of {PINNED}, {OLD}, 620.70.06, 615.71.09, {NEW}, 570.211.01.",
        ),
        ({"nvidia_driver_key_url": f"{url}/distribution.pub"}, f"{host_lab.repository.fingerprint} was expected"),
        (other_key, "NO_PUBKEY"),
        ({"nvidia_driver_repository_url": f"{url}/nothing"}, "Check repository_url"),
        ({"nvidia_driver_repository_url": url.replace("//", "//me:hunter2@")}, "auth.conf.d"),
        ({"ansible_become": False}, "needs root"),
    ]:
        played = run(DRIVER, "-v", **variables)
        assert complaint in played.failure
        assert "hunter2" not in played.output
    assert host.written() == untouched


@pytest.mark.usefixtures("pinned_original")
def test_upgrade_then_reboot_then_downgrade_to_the_other_flavour(host, run):
    first_boot = host.boot_id()
    predicted = run(DRIVER + VALIDATE, "--check", nvidia_driver_version=NEW)
    assert (predicted.failure, predicted.driver["reboot_required"]) == (None, True)

    upgraded = run(DRIVER + VALIDATE, nvidia_driver_version=NEW)
    assert upgraded.driver["plan"] == predicted.driver["plan"]
    assert actions(upgraded.driver) == ["pin", "upgrade", "hold"]
    assert (upgraded.driver["installed_version"], upgraded.driver["loaded_version"]) == (NEW, PINNED)
    assert "Reboot to load the new module" in upgraded.failure
    assert host.boot_id() == first_boot

    # nvidia-smi cannot list work now, so only the open device protects the job.
    pid = host.start_job()
    assert f"(pid {pid})" in run(DRIVER, nvidia_driver_version=NEW, gpufleet_allow_reboot=True).failure
    assert host.boot_id() == first_boot

    change = {"nvidia_driver_version": OLD, "nvidia_driver_module_flavour": "proprietary"}
    downgraded = run(DRIVER, gpufleet_allow_reboot=True, gpufleet_when_busy="evict", **change)
    assert downgraded.failure is None
    assert actions(downgraded.driver) == ["pin", "downgrade", "hold", "reboot"]
    assert (downgraded.driver["loaded_version"], downgraded.driver["reboot_required"]) == (OLD, False)
    assert "waiting for the host to reboot" in downgraded.output
    assert f"x86_64 Kernel Module  {OLD}" in loaded(host)
    assert versions(host) == {OLD}
    assert host.holds() == set(host.packages()) | KERNEL
    assert run(DRIVER, nvidia_driver_version=OLD).driver["changed"] is False


def test_a_busy_host_is_left_untouched(host, run):
    assert run(DRIVER + TOOLKIT).failure is None
    untouched = host.written()
    pid = host.start_job(holds_device=False)
    assert f"sleep (pid {pid}) of root" in run(DRIVER, nvidia_driver_version=NEW).failure
    assert f"sleep (pid {pid}) of root" in run(TOOLKIT, nvidia_toolkit_version="1.18.2").failure
    [_pin, upgrade, _hold] = run(DRIVER, "--check", nvidia_driver_version=NEW).driver["plan"]
    assert (upgrade["impact"], upgrade["needs"]) == (["disruptive"], ["when_busy"])
    assert host.written() == untouched
    host.stop_job()

    host.run("cp /bin/sleep /run/nvidia-persistenced")
    host.run("mount -o remount,exec /run; systemd-run sh -c 'exec /run/nvidia-persistenced infinity < /dev/nvidia0'")
    assert host.run("ls -l /proc/$(pidof nvidia-persistenced)/fd/0").endswith("/dev/nvidia0\n")
    assert actions(run(TOOLKIT, nvidia_toolkit_version="1.18.2").toolkit) == ["pin", "downgrade", "hold"]
    assert versions(host) == {PINNED, "1.18.2"}

    host.run("touch /etc/lab/nvml-hangs")
    assert "nvidia-smi gave no answer" in run(DRIVER, nvidia_driver_version=NEW).failure


@pytest.mark.usefixtures("pinned_original")
@pytest.mark.parametrize("pipelining", [True, False])
def test_a_wait_shows_progress_while_it_waits(host, start, pipelining):
    pid = host.start_job(listed=False)
    job = start(DRIVER, nvidia_driver_version=NEW, gpufleet_when_busy="wait", ansible_pipelining=pipelining)
    wait_until(lambda: f"[gpu] waiting for work to finish: sleep (pid {pid})" in job.stderr, "progress", timeout=20)
    assert versions(host) == {PINNED}

    host.stop_job()
    assert (Played(job.wait()).failure, versions(host)) == (None, {NEW})


@pytest.mark.usefixtures("pinned_original")
def test_work_that_starts_during_the_change_stops_the_reboot(host, run):
    first_boot = host.boot_id()
    job = "systemd-run -p Type=exec -p StandardInput=file:/dev/nvidia1 sleep infinity"
    host.run(f"""echo 'DPkg::Post-Invoke {{"{job}";}};' > /etc/apt/apt.conf.d/start-work""")
    played = run(DRIVER, nvidia_driver_version=NEW, gpufleet_allow_reboot=True)
    assert "Refusing to reboot the host" in played.failure
    assert (host.boot_id(), versions(host)) == (first_boot, {NEW})
    assert NEW in host.run(f"cat {DRIVER_PIN}")


@pytest.mark.usefixtures("pinned_original")
def test_a_failed_change_puts_the_pin_and_the_holds_back(host, run):
    pin, holds = host.run(f"cat {DRIVER_PIN}"), host.holds()
    host.run("touch /etc/lab/build-fails")
    assert "apt failed" in run(DRIVER, nvidia_driver_version=NEW).failure
    assert (host.run(f"cat {DRIVER_PIN}"), host.holds()) == (pin, holds)

    # The deadline must not cut off a build that has begun.
    host.run("rm /etc/lab/build-fails; echo 13 > /etc/lab/build-seconds")
    assert run(DRIVER, nvidia_driver_version=NEW, gpufleet_wait_timeout=12).failure is None
    assert (versions(host), host.holds()) == ({NEW}, holds)

    host.run("rm /etc/lab/build-seconds")
    mended = run(DRIVER)
    assert (mended.failure, mended.driver["reboot_required"], versions(host)) == (None, False, {PINNED})
    assert host.run("dpkg --audit") == ""


def test_an_image_that_came_with_a_mixed_driver_and_its_own_source(host_lab, host, run):
    key = (host_lab.repository.directory / "nvidia.pub").read_text()
    source = f"deb [signed-by=/usr/share/keyrings/cuda.asc] {host_lab.repository.url}/debian12/ /"
    host.run(f"echo '{key}' > /usr/share/keyrings/cuda.asc; echo '{source}' > /etc/apt/sources.list.d/cuda.list")
    host.run(f"apt-get update && apt-get install --yes nvidia-open={PINNED}-1")
    assert versions(host) == {PINNED, "620.70.06"}

    played = run(DRIVER)
    assert (played.failure, versions(host)) == (None, {PINNED})
    assert actions(played.driver) == ["pin", "downgrade", "hold", "block", "enable", "load", "start"]

    host.run("apt-get update && apt-get install --yes trainer")
    assert "trainer" in run(DRIVER, nvidia_driver_version=NEW).failure
    assert versions(host) == {PINNED}


def test_validation_names_every_difference(run):
    assert "nvidia-smi is not installed" in run(VALIDATE).failure
    declared = {"validate_host_gpu_count": 8, "validate_host_gpu_model": "L4", "validate_host_driver_version": NEW}
    played = run(DRIVER + VALIDATE, **declared)
    for problem in ("2 GPUs, not 8", "NVIDIA L40S, not L4", f"{PINNED}, not {NEW}", "toolkit is not installed"):
        assert problem in played.failure
    assert played.gpus is None
