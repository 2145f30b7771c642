"""The load test and the playbook repair, on SSH hosts with the stand-in libcuda."""

import json
import time

import pytest
from fleets import failure, is_alive, steps, succeeded, told
from gpu_reports import diagnosis
from lab.hosts import engines, slurm
from lab.system import wait_until

REPAIR, VALIDATE = "gpufleet.core.repair", "gpufleet.core.validate"
REBOOT = ("-e", "gpufleet_allow_reboot=true")
DRIVER = {"nvidia_driver_version": "580.178.04"}
H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture(scope="module")
def pinned(lab, host_lab):
    """A host whose disk has the driver, for others to start from."""
    host = host_lab.add("original", gpus=2, model=H100)
    inventory = {"gpu_hosts": {"hosts": {host.name: host.variables | host_lab.variables | DRIVER}}}
    first = succeeded(lab.ansible.playbook("site.yml", inventory))
    assert "TFLOP/S" in first.stdout, "site must load what it has just changed"
    host.run("rm /var/lib/gpufleet/load-test.json")
    assert "TFLOP/S" not in succeeded(lab.ansible.playbook("site.yml", inventory)).stdout
    yield host
    host_lab.remove(host)


@pytest.fixture
def fleet(ansible, host_lab, pinned, tmp_path):
    hosts = []

    def run(playbook, *arguments, **variables):
        declared = host_lab.variables | DRIVER | {"gpu_repair_report_dir": tmp_path, "gpufleet_wait_timeout": 60}
        group = {"hosts": {host.name: host.variables for host in hosts}, "vars": declared | variables}
        done = ansible.playbook(playbook, {"gpu_hosts": group}, *arguments)
        assert "Traceback" not in done.output
        return done

    def add(count=1):
        hosts.extend(host_lab.add(f"gpu{len(hosts) + 1}", 2, H100, original=pinned) for _each in range(count))
        return hosts

    run.add = add
    yield run
    for host in hosts:
        host_lab.remove(host)


def taken(run):
    return [step["action"] for step in steps(run) if not step.get("deferred")]


def test_the_module_never_runs_beside_a_job_and_a_declared_test_that_cannot_run_fails(ansible, fleet, tmp_path):
    [host] = fleet.add()
    pid = host.start_job()
    beside = ansible.module("nvidia_load_test", on=host)
    assert (beside["failed"], beside["status"], f"pid {pid}" in beside["reason"]) == (False, "not tested", True)
    host.stop_job()

    baseline = tmp_path / "good.json"
    succeeded(fleet(VALIDATE, validate_host_save_baseline=baseline))
    host.plant({"slow": -1})
    assert "61% of the baseline" in failure(fleet(VALIDATE, "-e", f"@{baseline}"))

    host.plant({"old-driver": -1})
    assert "The load test did not run" in told(succeeded(fleet(VALIDATE)))
    assert "error 222" in failure(fleet(VALIDATE, validate_host_level="load"))


def test_dcgm_is_pinned_started_and_read(fleet):
    [host] = fleet.add()
    engines.write(host, {"/etc/lab/diagnosis": diagnosis(4, "Fail", {"error_severity": 2})})
    assert "DCGM is not installed" in failure(fleet(VALIDATE, validate_host_level="dcgm"))

    pin = {"validate_host_level": "dcgm", "validate_host_dcgm_version": "4.5.2"}
    assert "GPU 1 fails DCGM's test memory" in failure(fleet(VALIDATE, **pin))
    assert {"datacenter-gpu-manager-4-core", "datacenter-gpu-manager-4-cuda13"} <= host.holds()
    assert host.packages()["datacenter-gpu-manager-4-cuda13"] == "1:4.5.2-1"

    engines.write(host, {"/etc/lab/diagnosis": diagnosis(4)})
    assert succeeded(fleet(VALIDATE, **pin)).changed == 0


def test_a_fault_climbs_the_ladder_with_each_consent_and_the_node_opens_only_after_a_passed_test(
    cluster, fleet, tmp_path
):
    [host] = fleet.add()
    host.run("mkdir -p /var/lib/kubelet/pods")
    cluster.add_node(host.name, gpus=2)
    own = {"rolling_connection": {"kubeconfig": cluster.kubeconfig}}
    host.plant({"flipped-bit": 1}, until="reboot")
    assert "Name its cluster in rolling_connection" in told(succeeded(fleet(VALIDATE)))
    cluster.forget_calls()
    assert "gpufleet.core.repair" in fleet(VALIDATE, **own).stdout
    assert (len(cluster.writes()), cluster.get("Node", host.name)["spec"].get("unschedulable")) == (2, None)
    job, boot = cluster.run_job(), host.boot_id()
    assert "default/training may use a GPU" in told(succeeded(fleet(VALIDATE, **own)))
    cluster.forget_calls()

    untouched, planned = host.written(), succeeded(fleet(REPAIR, "--check", **own))
    assert (taken(planned)[-2:], host.written(), cluster.writes()) == (["evict", "reset"], untouched, [])

    assert "default/training" in failure(fleet(REPAIR, **own))
    node = cluster.get("Node", host.name)
    assert (node["spec"]["unschedulable"], is_alive(cluster, job)) == (True, True)
    assert node["metadata"]["annotations"]["gpufleet.core/reason"].startswith("GPU 1 does not keep")

    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    reset = fleet(REPAIR, **own)
    assert ("allow_reboot" in failure(reset), "-e gpufleet_allow_reboot=true" in reset.stdout) == (True, True)
    assert host.run("cat /etc/lab/resets; systemctl is-active nvidia-persistenced").split() == [
        *("--gpu-reset", "--id=GPU-1ab00000-0000-0000-0000-000000000001", "active")
    ]
    assert (host.boot_id(), cluster.get("Node", host.name)["spec"]["unschedulable"]) == (boot, True)

    assert taken(succeeded(fleet(REPAIR, *REBOOT, **own))) == ["reboot", "uncordon"]
    assert (host.boot_id() != boot, cluster.get("Node", host.name)["spec"].get("unschedulable")) == (True, None)

    host.plant({"flipped-bit": 1}, until="reboot")
    assert "only new hardware can cure it" in failure(fleet(REPAIR, *REBOOT, **own))
    [report] = (path.read_text() for path in tmp_path.glob("*gpu1.txt"))
    for words in ("GPU 1 does not keep", "read back wrong", ": reset", ": reboot", "000000000001  580.178.04  failed"):
        assert words in report


def test_a_host_that_is_slow_as_a_whole_is_found_by_the_fleet_and_many_failures_stop_the_repair(fleet):
    first, second, _third = fleet.add(3)
    first.plant({"slow": -1}, until="reset")
    found = fleet(VALIDATE)
    assert (found.rc != 0, "[gpu1] GPU 0 multiplies at 61% of the fleet's median" in found.stdout) == (True, True)

    second.plant({"wrong-product": 0}, until="reset")
    first.plant({"crawls": -1}, until="reset")
    refused = fleet(REPAIR)
    assert ("2 of 3 machines" in failure(refused), refused.changed) == (True, 0)

    second.plant({}, until="reset")
    second.run("echo damaged > /var/lib/gpufleet/repair.json")
    assert "2 of 3 machines" in fleet(REPAIR).output, "a host that cannot be examined counts as out"
    second.run("rm /var/lib/gpufleet/repair.json")

    first.plant({}, until="reset")
    first.plant({"slow": -1}, until="reboot")
    assert taken(fleet(REPAIR)) == ["reset"]
    assert "allow_reboot" in failure(fleet(REPAIR, "--limit", first.name)), (
        "alone, it is still held to the fleet's speed"
    )
    assert taken(succeeded(fleet(REPAIR, *REBOOT))) == ["reboot"]


def test_a_gpu_that_has_left_the_bus_since_the_repair_began_keeps_its_host_out(fleet, tmp_path):
    [host] = fleet.add()
    host.plant({"flipped-bit": 1}, until="reboot")
    assert "allow_reboot" in failure(fleet(REPAIR))
    host.plant({}, until="reboot")
    host.run("sed -i 's/^2 /1 /' /etc/lab/gpus && lab-pci")

    assert "has 1 GPU, and had 2 when the repair began" in failure(fleet(REPAIR))
    succeeded(fleet("gpufleet.core.audit", gpufleet_audit_json=tmp_path / "audit.json"))
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert audit["hosts"][0]["state"] == "unhealthy"
    assert [each["severity"] for each in audit["findings"] if "had 2 when" in each["message"]] == ["critical"]


@pytest.mark.parametrize("is_back", [False, True], ids=["still out", "back and busy"])
def test_a_fault_that_was_seen_before_another_runs_reset_is_tested_again_and_causes_no_reboot(
    ansible, host_lab, fleet, is_back
):
    [host] = fleet.add()
    host.plant({"flipped-bit": 1}, until="reset")
    hold = "import fcntl, time; fcntl.lockf(f := open('/run/gpufleet-repair.lock', 'a'), fcntl.LOCK_EX); time.sleep(99)"
    host.run(f'systemd-run --unit=other-run python3 -c "{hold}"')
    wait_until(lambda: host.run("ls /run/gpufleet-repair.lock || :"), "the other run's lock")
    inventory = {"gpu_hosts": {"hosts": {host.name: host.variables | host_lab.variables | DRIVER}}}
    repair, boot = ansible.start_playbook(REPAIR, inventory, *REBOOT), host.boot_id()
    wait_until(lambda: "waiting for another run" in repair.stderr, "the repair to find the fault")

    reset = {"rung": "reset", "at": time.time(), "checks": ["memory"], "boot": boot}
    record = {"format": 1, "out_since": None if is_back else reset["at"], "tried": [reset]}
    engines.write(host, {"/var/lib/gpufleet/repair.json": json.dumps(record)})
    if is_back:
        host.start_job()
    host.run("rm /run/lab-faults-until-reset && systemctl stop other-run")

    assert (taken(succeeded(repair.wait())), host.boot_id()) == ([], boot)
    assert json.loads(host.run("cat /var/lib/gpufleet/repair.json"))["out_since"] is None


def test_slurm_is_drained_with_the_reason_and_its_job_is_waited_for(ansible, host_lab, request, tmp_path):
    host = host_lab.add("node1", image=slurm.IMAGE, files=slurm.files("node1"))
    request.addfinalizer(lambda: (host.run("pkill -KILL slurmstepd || :"), host_lab.remove(host)))
    declared = host.variables | host_lab.variables | DRIVER | {"gpufleet_wait_timeout": 90}
    inventory = {"gpu_hosts": {"hosts": {host.name: declared}}}
    host.plant({"crawls": 0}, until="reset")
    assert "its clocks allow" in failure(ansible.playbook("site.yml", inventory))

    assert ("set to: gpufleet: load test" in host.run("cat /var/log/slurm*/slurmctld.log"), slurm.state(host)[:4]) == (
        True,
        "idle",
    )

    host.run("scontrol update NodeName=node1 State=DRAIN Reason='new disks'")
    assert "Left alone, since it has Slurm's reason 'new disks" in succeeded(ansible.playbook(REPAIR, inventory)).stdout
    host.run("scontrol update NodeName=node1 State=RESUME")

    slurm.submit(host)
    waiting = ansible.start_playbook(REPAIR, inventory, "-e", "gpufleet_when_busy=wait")
    wait_until(
        lambda: "waiting for work to finish: Slurm's job 1.batch" in waiting.stderr, "the repair to wait for the job"
    )
    assert slurm.state(host).startswith("draining gpufleet: GPU 0 multiplies")
    waiting.kill()
    host.run("scancel 1")

    # The killed run's module lives on, so either run may be the one that resets.
    assert taken(succeeded(ansible.playbook(REPAIR, inventory, "-e", "gpufleet_when_busy=wait")))[-1] == "resume"
    assert host.run("cat /etc/lab/resets").count("--gpu-reset") == 1
    assert slurm.state(host).startswith("idle")
    assert json.loads(host.run("cat /var/lib/gpufleet/repair.json"))["out_since"] is None
