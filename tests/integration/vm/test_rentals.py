"""Rented VMs under default settings: their work, their results, their names, and a second operator."""

import pytest
from fleets import CONFIRMED, TEARDOWN, failure, laptop, steps, succeeded, told
from lab.system import wait_until

CAPACITY = ("site.yml", "--tags=capacity")
REAP = "gpufleet.core.reap"
BRIEF = {"gpu_vm_expires_after": "1s"}


@pytest.fixture
def own(vm_hosts, host_lab):
    """The variables that lead to the lab's SSH hosts."""
    return vm_hosts.variables | host_lab.variables


@pytest.fixture
def rent(cloud, vm_hosts, play, own):
    def run(*playbook, **variables):
        succeeded(play(*playbook or CAPACITY, **own | variables))
        [vm] = cloud.live_vms()
        return vm_hosts.host_of(vm)

    return run


def operator(tmp_path, name):
    """One who has named a journal, and not the same as everyone else."""
    return laptop(tmp_path / name, journal=tmp_path / name / "journal")


def test_no_vm_is_rented_until_a_journal_is_named(cloud, play, tmp_path):
    for mode in (["--check"], []):
        assert "Set gpufleet_journal" in failure(play(*CAPACITY, *mode, env=laptop(tmp_path)))
    assert cloud.writes() == []


def test_reap_on_a_machine_with_no_journal_ends_an_expired_vm_and_rents_none(cloud, rent, play, own, tmp_path):
    rent(**BRIEF)

    succeeded(play(REAP, env=laptop(tmp_path / "cron"), **own))

    assert cloud.live_vms() == []
    assert "The rental has ended" in succeeded(play("site.yml", **own, **BRIEF)).stdout
    assert "The rental has ended" in succeeded(play("site.yml", env=laptop(tmp_path / "cron"), **own, **BRIEF)).stdout
    assert len(cloud.calls("create_vm")) == 1


def test_a_vms_protection_travels_with_it(cloud, rent, play, own, tmp_path):
    rent(**BRIEF, gpu_vm_protected=True)

    assert "it is protected" in failure(play(REAP, env=laptop(tmp_path / "cron"), **own))
    assert len(cloud.live_vms()) == 1


def test_a_vm_from_an_interrupted_run_is_asked_and_emptied_before_it_goes(cloud, vm_hosts, play, own, tmp_path):
    """A run dies while the VM boots. An operator with another journal finishes it, and the first one reaps."""
    own |= BRIEF | {"gpu_vm_results": ["/srv/out"]}
    first, second = operator(tmp_path, "first"), operator(tmp_path, "second")
    cloud.settings.boot_seconds = 5

    def interrupt(job):
        wait_until(lambda: "Wait for the VM" in job.stdout, "the wait for the VM")
        job.kill()

    play(*CAPACITY, env=first, meanwhile=interrupt, **own)
    succeeded(play("site.yml", env=second, **own))
    [vm] = cloud.live_vms()
    host = vm_hosts.host_of(vm)
    host.run("mkdir /srv/out && echo weights > /srv/out/model")
    pid = host.start_job()

    assert f"sleep (pid {pid}) of root, on GPU 0, running for" in failure(play(REAP, env=first, **own))
    assert cloud.live_vms() == [vm]

    host.stop_job()
    succeeded(play(REAP, env=first, **own))
    assert (cloud.live_vms(), [path.read_text() for path in vm_hosts.results.rglob("model")]) == ([], ["weights\n"])


def test_a_process_that_writes_a_result_or_holds_another_vendors_gpu_is_work(cloud, rent, play, own):
    own |= BRIEF | {"gpu_vm_results": ["/srv/out"]}
    host = rent()
    host.run("install -d -o lyceum /srv/out && touch /dev/kfd")
    script = "python3 -c '__import__(\"time\").sleep(3600)' export.py --token hunter2"
    host.run(f"systemd-run --uid=lyceum --unit=export -p StandardOutput=file:/srv/out/model.onnx {script}")

    refusal = failure(play(REAP, **own))
    assert "of lyceum, writing /srv/out/model.onnx" in refusal
    assert ("export.py --token ..." in refusal, "hunter2" in refusal) == (True, False)

    host.run("systemctl stop export && systemd-run --unit=train -p StandardInput=file:/dev/kfd sleep 3600")
    assert "on /dev/kfd" in failure(play(TEARDOWN, *CONFIRMED, **own))
    assert len(cloud.live_vms()) == 1


def test_a_virtualenv_keeps_no_vm_billing_and_a_link_to_data_is_never_dropped_in_silence(cloud, rent, play, own):
    own |= BRIEF | {"gpu_vm_results": ["/home/lyceum"]}
    host = rent()
    host.run("cd /home/lyceum && python3 -m venv --without-pip .venv")
    assert "] terminate VM" in succeeded(play(REAP, "--check", **own)).stdout

    host.run("mkdir -p /scratch/ckpt && echo w > /scratch/ckpt/model && ln -s /scratch/ckpt /home/lyceum/checkpoints")
    refusal = failure(play(REAP, **own))
    assert ("/home/lyceum/checkpoints -> /scratch/ckpt" in refusal, ".venv" in refusal) == (True, False)

    given_up = succeeded(play(REAP, **own, gpu_vm_missing_results="skip"))
    assert ("/home/lyceum/checkpoints -> /scratch/ckpt" in told(given_up), cloud.live_vms()) == (True, [])


def test_a_slip_in_the_name_of_gpu_vm_results_stops_every_playbook(cloud, play):
    for playbook in (CAPACITY, (REAP,), (TEARDOWN, *CONFIRMED)):
        assert "gpu_vm_outputs" in failure(play(*playbook, gpu_vm_outputs=["/srv/out"]))
    assert cloud.calls() == []


@pytest.mark.parametrize(
    ("change", "way_out"),
    [
        ({"hosts": ("train-a",)}, {"gpu_vm_moved_from": "train-01"}),
        ({"gpufleet_name": "Research"}, {"gpufleet_moved_from": "research"}),
    ],
    ids=["host", "fleet"],
)
def test_a_rename_names_the_vm_that_it_would_leave_and_moved_from_keeps_it(cloud, rent, play, own, change, way_out):
    rent()
    change = own | change
    [old] = cloud.live_vms()

    for mode in (["--check"], []):
        refusal = failure(play(*CAPACITY, *mode, **change))
        assert all(part in refusal for part in (old.id, "1.19 USD/h", *way_out)), refusal
    succeeded(play(*CAPACITY, **change, **way_out))

    settled = succeeded(play(*CAPACITY, **change))
    assert (steps(settled), "Still billing" in settled.output, cloud.live_vms()) == ([], False, [old])


def test_what_limit_leaves_out_is_still_declared(cloud, rent, play, own):
    rent()

    limited = succeeded(play(*CAPACITY, "--limit=train-02", hosts=("train-01", "train-02"), **own))

    assert ("Still billing" in limited.output, len(cloud.live_vms())) == (False, 2)


def test_reap_names_the_vm_of_the_last_host_to_be_deleted(ansible, cloud, rent):
    rent()
    others = {"gpu_hosts": {"hosts": {"gpu01": {"gpufleet_name": "research", "nvidia_driver_version": "580.178.04"}}}}

    assert cloud.live_vms()[0].id in told(succeeded(ansible.playbook(REAP, others)))


def test_require_approval_holds_for_every_playbook_that_disrupts(cloud, rent, play, own, tmp_path):
    own |= BRIEF | {"gpu_vm_max_hourly_cost": 2}
    rent()
    own |= {"gpufleet_require_approval": True}
    cloud.forget_calls()
    for playbook in (REAP, "gpufleet.core.pin_driver", "gpufleet.core.verify_rebuild"):
        assert "gpufleet_require_approval" in failure(play(playbook, **own))
    assert cloud.writes() == []

    plan = tmp_path / "plan.json"
    succeeded(play(REAP, "--check", "-e", f"gpufleet_plan_file={plan}", **own))
    succeeded(play(REAP, "-e", f"gpufleet_approved_plan={plan}", **own))
    assert cloud.live_vms() == []
