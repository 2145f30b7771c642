"""The role gpu_vm and its playbooks, on Lyceum VMs that are real SSH hosts."""

import json
import time

from fleets import KEY, failure, steps
from lab.hosts import engines

DRIVER = "580.178.04"
TEARDOWN = ("gpufleet.core.teardown", "-e", "gpufleet_confirm=research")


def test_a_plan_and_the_later_tags_need_no_vm(ansible, cloud, play):
    plan = play("site.yml", "--check", "--diff")
    assert (plan.rc, plan.changed) == (0, 1), plan.output
    assert "+ [train-01] create VM train-01" in plan.stdout
    assert "New hosts, whose first set-up the plan covers: train-01." in plan.stdout

    role_in_check_mode = [
        {"hosts": "all", "gather_facts": False, "check_mode": True, "roles": ["gpufleet.core.gpu_vm"]}
    ]
    assert "[train-01] would create" in play(role_in_check_mode).stdout

    later = play("site.yml", "--tags", "hosts,validate")
    assert (later.rc, later.changed) == (0, 0), later.output
    assert "no running VM" in later.stdout
    assert (cloud.writes(), list(ansible.journal.rglob("*"))) == ([], [])


def test_with_one_fork_all_vms_are_requested_before_any_is_awaited(cloud, play):
    cloud.settings.boot_seconds = 600

    run = play("site.yml", "--forks", "1", hosts=("a", "b"), gpu_vm_wait_timeout=3)

    assert run.rc != 0
    assert [call.operation for call in cloud.writes()] == ["create_vm"] * 2 + ["delete_vm"] * 2, run.output


def test_a_vm_is_pinned_rebuilt_emptied_and_terminated(ansible, cloud, host_lab, vm_hosts, play, old_ansible, tmp_path):
    # What earlier tenants of every address left behind.
    vm_hosts.known_hosts.write_text(f"*10.77.0.* {KEY}\n")
    baseline = tmp_path / "baseline.json"
    own = vm_hosts.variables | host_lab.variables | {"gpu_vm_results": ["/srv/out", "/home/lyceum"]}
    own |= {"gpu_vm_max_hourly_cost": 2, "nvidia_toolkit_version": "1.19.1", "nvidia_toolkit_engines": ["podman"]}
    own |= {"validate_host_image": engines.TEST_IMAGE, "validate_host_pull": "never"}
    vm_hosts.with_engines = True

    first = play("site.yml", env=old_ansible, **own, validate_host_save_baseline=baseline)
    assert first.rc == 0, first.output
    assert [(row["host"], row["driver_version"]) for row in first.result["rows"]] == [("train-01", DRIVER)]
    [vm] = cloud.live_vms()
    host = vm_hosts.host_of(vm)
    assert f"gpufleet-lyceum-{vm.id} " in vm_hosts.known_hosts.read_text()

    rebuilt = play("gpufleet.core.verify_rebuild", "-e", f"@{baseline}", **own, gpu_vm_id=vm.id)
    assert (rebuilt.rc, cloud.live_vms(), len(cloud.calls("create_vm"))) == (0, [vm], 2), rebuilt.output
    [report] = (json.loads(path.read_text()) for path in vm_hosts.results.glob("rebuild-*/report.json"))
    assert (report["passed"], report["fingerprint"]["driver"]["version"]) == (True, DRIVER)
    assert [each["outcome"] for each in report["containers"]].count("passed") == 1
    assert report["vm"]["id"] != vm.id
    assert report["vm"]["expires_at"]

    source = tmp_path / "research.gpu_vms.yml"
    settings = {"fleet": "research", "providers": {"lyceum": None}, "known_hosts": str(vm_hosts.known_hosts)}
    settings |= {"cache": True, "cache_plugin": "jsonfile", "cache_connection": str(tmp_path / "cache")}
    settings |= {"keyed_groups": [{"key": "gpu_vm_info.hardware_profile", "prefix": "profile"}]}
    settings |= {"compose": {"gpus": "gpu_vm_info.gpu_count"}}
    source.write_text(json.dumps({"plugin": "gpufleet.core.gpu_vms", **settings}))
    ask = [{"hosts": "profile_l40s", "gather_facts": False, "tasks": [{"command": "echo {{ gpus }} $USER"}]}]
    for asks_lyceum in (True, False):
        cloud.forget_calls()
        found = ansible.playbook(ask, [source, {"all": {"vars": vm_hosts.variables}}], env=old_ansible)
        assert (found.result.get("stdout"), bool(cloud.calls())) == ("1 lyceum", asks_lyceum), found.output

    assert "It has no /srv/out" in failure(play(*TEARDOWN, **own))
    host.run("mkdir -m 700 /srv/out && echo weights > /srv/out/model")
    pid = host.start_job()
    assert f"(pid {pid})" in failure(play(*TEARDOWN, **own))
    plan = play(*TEARDOWN, "--check", **own, gpufleet_when_busy="wait")
    assert (plan.rc, "would copy" in plan.output, plan.stdout.count("] terminate VM")) == (0, True, 1), plan.output
    assert [(step["action"], "needs" in step, len(step["busy"])) for step in steps(plan)] == [("terminate", False, 1)]
    host.stop_job()
    assert (cloud.writes(), (vm_hosts.results / "train-01").exists()) == ([], False)

    # Without pipelining, the task that lists the home directory has its own files there.
    own |= {"ansible_pipelining": False, "gpu_vm_hardware_profile": "h100", "gpu_vm_max_hourly_cost": 3}
    vm_hosts.with_engines = False
    role = {
        "hosts": "all",
        "gather_facts": False,
        "roles": ["gpufleet.core.gpu_vm"],
        "tasks": [{"command": "hostname"}],
    }
    # A job starts on the old VM while its successor boots, and writes a newer result as it ends.
    cloud.after("create_vm", lambda _call: host.start_job())

    def finish_the_job(run):
        give_up = time.monotonic() + 120
        while "to finish" not in run.stderr:
            assert vm in cloud.live_vms(), "it was terminated under its job"
            assert time.monotonic() < give_up, run.stdout
            time.sleep(0.1)
        assert len(cloud.live_vms()) == 2
        host.run("echo newer weights > /srv/out/model")
        host.stop_job()

    replacing = {"gpu_vm_allow_replace": True, "gpu_vm_create_before_destroy": True, "gpu_vm_when_busy": "wait"}
    replaced = play([role], env=old_ansible, meanwhile=finish_the_job, **own, **replacing)
    assert (replaced.rc, [step["action"] for step in steps(replaced)]) == (0, ["create", "terminate"]), replaced.output
    [successor] = cloud.live_vms()
    assert replaced.result["stdout"] == vm_hosts.host_of(successor).name != host.name
    assert (vm_hosts.results / "train-01" / vm.id / "files/srv/out/model").read_text() == "newer weights\n"

    gone = play(*TEARDOWN, **own, gpu_vm_missing_results="skip")
    assert (gone.rc, cloud.live_vms()) == (0, []), gone.output
    assert (vm_hosts.results / "train-01" / successor.id / "files/home/lyceum/.ssh/authorized_keys").exists()


def test_reap_leaves_an_unreachable_vm_until_its_results_are_given_up(ansible, cloud, play, old_ansible, tmp_path):
    # These VMs greet like SSH, and allow no login.
    for name, lifetime in (("old", "1s"), ("young", "8h")):
        options = {"hardware_profile": "l40s", "ssh_public_key": KEY, "expires_after": lifetime}
        assert not ansible.module("lyceum_vm", fleet="research", name=name, **options)["failed"]
    old, young = cloud.live_vms()
    own = {"hosts": ("old", "young"), "gpufleet_when_busy": "evict", "ansible_ssh_args": "-F /dev/null"}
    own |= {"gpu_vm_results_dir": tmp_path, "gpu_vm_known_hosts": tmp_path / "keys"}

    refusal = failure(play("gpufleet.core.reap", **own, gpu_vm_results=["/srv/out"]))
    assert f"{old.id} stays" in refusal
    assert "cannot be reached" in refusal
    assert cloud.live_vms() == [old, young]

    reaped = play("gpufleet.core.reap", env=old_ansible, **own)
    assert (reaped.rc, cloud.live_vms()) == (0, [young]), reaped.output
    assert [step["action"] for step in steps(reaped)] == ["terminate"]
    assert "would" not in reaped.output


def test_on_crusoe_the_role_replaces_a_vm_and_the_inventory_lists_the_new_one(lab, ansible, play, request, tmp_path):
    request.addfinalizer(lab.crusoe.reset)
    connection = {"ssh_port": lab.crusoe.ssh_port}
    options = {"hardware_profile": "l40s-48gb.1x", "location": "us-east1-a", "ssh_public_key": KEY, **connection}
    old = ansible.module("crusoe_vm", fleet="research", name="train-01", **options)["vm"]
    own = {"gpu_vm_provider": "crusoe", "gpu_vm_connection": connection, "gpu_vm_location": "us-east1-a"}
    own |= {"gpu_vm_hardware_profile": "h100-80gb-sxm-ib.8x", "gpu_vm_allow_replace": True, "gpu_vm_when_busy": "evict"}
    own |= {"gpu_vm_known_hosts": tmp_path / "keys", "ansible_ssh_args": "-F /dev/null", "gpu_vm_wait_timeout": 4}

    run = play([{"hosts": "all", "gather_facts": False, "roles": ["gpufleet.core.gpu_vm"]}], **own)

    # These VMs greet like SSH and no more, so the role gets as far as its last task.
    assert "allowed no login" in failure(run)
    [new] = lab.crusoe.live_vms()
    assert [(step["action"], old["id"] in step["target"]) for step in steps(run)] == [
        ("terminate", True),
        ("create", False),
    ]

    source = tmp_path / "research.gpu_vms.yml"
    settings = {"plugin": "gpufleet.core.gpu_vms", "fleet": "research", "providers": {"crusoe": connection}}
    source.write_text(json.dumps(settings))
    show = {"debug": {"msg": "{{ gpu_vm_info.id }} {{ ansible_user }}@{{ ansible_host }}:{{ ansible_port }}"}}
    found = ansible.playbook([{"hosts": "running_vms", "gather_facts": False, "tasks": [show]}], [source])
    assert found.result["msg"] == f"{new.id} ubuntu@127.0.0.1:{lab.crusoe.ssh_port}"


def test_a_rebuild_that_cannot_run_the_test_container_fails_unless_that_is_waived(cloud, host_lab, vm_hosts, play):
    baseline = {"format_version": 1, "fingerprint": {"driver": {"version": DRIVER}}}
    own = vm_hosts.variables | host_lab.variables | {"gpu_vm_max_hourly_cost": 2, "validate_host_baseline": baseline}
    own["validate_host_baseline_ignore"] = ["*"]

    refusal = failure(play("gpufleet.core.verify_rebuild", **own))
    assert "The test container did not run" in refusal
    waived = play("gpufleet.core.verify_rebuild", **own, validate_host_container_test=False)

    assert (waived.rc, cloud.live_vms()) == (0, []), waived.output
    reports = (json.loads(path.read_text()) for path in vm_hosts.results.glob("rebuild-*/report.json"))
    assert sorted(report["passed"] for report in reports) == [False, True]


def test_a_rebuild_whose_host_never_allows_a_login_leaves_no_vm(cloud, play, tmp_path):
    own = {"validate_host_baseline": {"format_version": 1, "fingerprint": {"kernel": "6.1"}}}
    own |= {"gpu_vm_results_dir": tmp_path, "gpu_vm_known_hosts": tmp_path / "keys", "ansible_ssh_args": "-F /dev/null"}

    run = play("gpufleet.core.verify_rebuild", **own, gpu_vm_max_hourly_cost=2, gpu_vm_wait_timeout=5)

    assert "allowed no login" in failure(run)
    assert (len(cloud.calls("create_vm")), cloud.live_vms()) == (1, [])
    assert [json.loads(path.read_text())["passed"] for path in tmp_path.glob("rebuild-*/report.json")] == [False]


def test_a_rebuild_whose_host_stops_answering_leaves_no_vm(cloud, vm_hosts, play, old_ansible):
    # The first login is the last.
    vm_hosts.user_data = "echo 'sudo rm ~/.ssh/authorized_keys' > /home/lyceum/.ssh/rc"
    own = vm_hosts.variables | {"ansible_ssh_args": "-F /dev/null", "gpu_vm_max_hourly_cost": 2}
    own |= {"validate_host_baseline": {"format_version": 1, "fingerprint": {"kernel": "6.1"}}}

    run = play("gpufleet.core.verify_rebuild", env=old_ansible, **own)

    assert "no VM of it is left" in failure(run)
    assert "Permission denied" in failure(run)
    assert "allowed no login" not in failure(run)
    assert (len(cloud.calls("create_vm")), cloud.live_vms()) == (1, [])


def test_tags_keep_a_removal_from_running_and_never_leave_a_vm_its_old_address(cloud, play):
    own_play = {
        "hosts": "all",
        "gather_facts": False,
        "tags": ["deploy"],
        "tasks": [{"debug": {"var": "ansible_host"}}],
    }

    deployed = play([{"import_playbook": "gpufleet.core.site"}, own_play], "-t", "deploy", ansible_host="stale.invalid")
    assert deployed.result["ansible_host"] == "no-running-vm.invalid"

    wrapped = [{"import_playbook": "gpufleet.core.reap", "tags": ["never", "reap"]}]
    assert "terminate the VM" in play(wrapped, "--tags", "reap").stdout
    for run in (play(wrapped), play("gpufleet.core.teardown", "--tags", "capacity")):
        assert (run.rc, "terminate the VM" in run.stdout) == (0, False), run.output
