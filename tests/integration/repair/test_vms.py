"""VMs with faulty GPUs, on Lyceum VMs that are real SSH hosts."""

import pytest
from fleets import failure, steps, succeeded
from gpu_reports import uuid_of
from lab.system import wait_until

REPAIR = "gpufleet.core.repair"
CONSENTS = ("-e", "gpufleet_allow_reboot=true", "-e", "gpufleet_allow_replace=true")
BROKEN = {"flipped-bit": 0}


@pytest.fixture
def own(vm_hosts, host_lab, tmp_path):
    return vm_hosts.variables | host_lab.variables | {"gpu_repair_report_dir": tmp_path, "gpufleet_wait_timeout": 90}


def rentals(cloud):
    return [call.name for call in cloud.writes()].count("lyceum:create_vm")


def test_a_new_vm_that_fails_or_holds_a_known_gpu_is_given_back_a_bounded_number_of_times(
    cloud, vm_hosts, play, own, tmp_path
):
    vm_hosts.next_gpus = [(1, BROKEN)]
    assert "No VM is left" in failure(play("site.yml", gpu_vm_most_rentals=1, **own))
    assert (rentals(cloud), cloud.live_vms()) == (1, [])

    vm_hosts.next_gpus = [(1, {}), (2, {})]
    later = {"hosts": "all", "gather_facts": False, "tasks": [{"raw": "cat /etc/lab/uuids"}]}
    done = succeeded(play([{"import_playbook": "gpufleet.core.site"}, later], **own))

    assert (rentals(cloud), len(cloud.live_vms()), done.result["stdout"].strip()) == (3, 1, uuid_of(2))
    assert f"{uuid_of(1)} has failed before" in done.output
    assert len(list(tmp_path.glob("*train-01*.txt"))) == 2


def test_a_vm_that_no_reboot_cures_is_emptied_and_replaced_and_a_killed_run_resumes(cloud, vm_hosts, play, own):
    vm_hosts.next_gpus = [(1, {}), (2, {})]
    own["gpu_vm_results"] = ["/home/lyceum"]
    succeeded(play("site.yml", **own))
    [old] = cloud.live_vms()
    host = vm_hosts.host_of(old)
    host.run("echo 'loss 0.02' > /home/lyceum/training.log")
    host.plant(BROKEN)

    refused = play(REPAIR, *CONSENTS[:2], **own)
    assert ([step["action"] for step in steps(refused)], "allow_replace" in failure(refused)) == (
        ["reset", "reboot"],
        True,
    )
    planned = succeeded(play(REPAIR, "--check", *CONSENTS, **own))
    assert [step["action"] for step in steps(planned)] == ["terminate", "create"]

    def kill(job):
        wait_until(lambda: rentals(cloud) == 2, "the successor to be rented")
        job.kill()

    play(REPAIR, *CONSENTS, meanwhile=kill, **own)
    resumed = succeeded(play(REPAIR, **own))

    [new] = cloud.live_vms()
    assert (new.id != old.id, rentals(cloud), "TFLOP/S" in resumed.stdout) == (True, 2, True)
    assert [path.read_text() for path in vm_hosts.results.rglob("training.log")] == ["loss 0.02\n"]
