"""VMs with faulty GPUs, on Lyceum VMs that are real SSH hosts."""

import pytest
from fleets import failure, steps, succeeded
from gpu_reports import uuid_of
from lab.system import wait_until

REPAIR = "gpufleet.core.repair"
CONSENTS = ("-e", "gpufleet_allow_reboot=true", "-e", "gpu_repair_allow_replace=true")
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


def test_a_fault_that_comes_with_the_image_ends_the_renting_and_condemns_no_gpu(ansible, cloud, vm_hosts, play, own):
    vm_hosts.next_gpus = [(number, {"802": -1}) for number in (1, 2, 3)]

    assert "Check the image and the driver" in failure(play("site.yml", **own))
    assert (rentals(cloud), cloud.live_vms(), list(ansible.journal.glob("*/bad-gpu/*"))) == (2, [], [])


def test_a_vm_that_an_earlier_run_rented_is_never_given_back_and_a_refused_repair_rents_nothing_later(
    cloud, vm_hosts, play, own
):
    vm_hosts.next_gpus = [(1, BROKEN), (2, {})]

    def kill(job):
        wait_until(lambda: rentals(cloud) == 1, "the VM to be rented")
        job.kill()

    play("site.yml", meanwhile=kill, **own)
    assert "does not keep" in failure(play("site.yml", **own))
    [vm] = cloud.live_vms()

    assert "allow_replace" in failure(play(REPAIR, *CONSENTS, gpu_vm_allow_replace=False, **own))
    cloud.terminate(vm)
    succeeded(play(REPAIR, *CONSENTS, **own))
    assert rentals(cloud) == 1
