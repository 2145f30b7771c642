"""pin_driver and the roll, on SSH hosts that are nodes of a real API server, with the oldest ansible-core too."""

import json
import re
import subprocess

import pytest
from lab.system import REPOSITORY, wait_until

OLD, NEW = "580.178.04", "595.91.07"
PIN = "gpufleet.core.pin_driver"
RECORD = "/var/lib/gpufleet/rolling.json"
REBOOT = ("-e", "gpufleet_allow_reboot=true")


@pytest.fixture
def add_hosts(host_lab):
    added = []

    def add(count, original=None):
        added.extend(host_lab.add(f"gpu{len(added) + 1}", original=original) for _each in range(count))
        return added

    yield add
    for host in added:
        host_lab.remove(host)


def using(programs, ansible):
    return {"PATH": f"{programs}:{ansible.environment['PATH']}"}


def version(number):
    return "-e", f"nvidia_driver_version={number}"


def failures(run):
    assert "Traceback" not in run.output
    return {task["host"]: task["result"]["msg"] for task in run.tasks if task["result"]["failed"]}


def batches(run):
    return re.findall(r"^TASK .* validate batch \d+ of \d+: (.*)\]", run.stdout, re.M)


def loaded(host):
    return next(each for each in (OLD, NEW) if each in host.run("cat /proc/driver/nvidia/version"))


def cordoned(cluster):
    return [node["metadata"]["name"] for node in cluster.list("Node") if node["spec"].get("unschedulable")]


def test_two_named_hosts_need_no_set_up_and_a_busy_one_is_left_untouched(ansible, host_lab, add_hosts, bare_ansible):
    idle, busy = add_hosts(2)
    login = {name: value for name, value in idle.variables.items() if "host" not in name and "python" not in name}
    settings = ("-e", json.dumps(login | host_lab.variables))

    def pin(*arguments):
        named = f"{idle.address},{busy.address},"
        return ansible.playbook(PIN, named, *settings, *arguments, env=using(bare_ansible, ansible))

    first = pin(*version(OLD))
    assert (first.rc, batches(first)) == (0, []), first.output
    assert [row["driver_version"] for row in first.result["rows"]] == [OLD, OLD]

    pid = busy.start_job()
    untouched = idle.written(), busy.written()
    refused = failures(pin(*version(NEW)))
    assert "gpufleet_allow_reboot=true" in refused[idle.address]
    assert f"(pid {pid})" in refused[busy.address]
    assert (idle.written(), busy.written()) == untouched

    rolled = pin(*version(NEW), *REBOOT)
    assert (list(failures(rolled)), rolled.recap[busy.address]["changed"]) == ([busy.address], 0)
    assert "would" not in rolled.output
    assert f"-e gpufleet_when_busy=wait --limit {busy.address}" in rolled.stdout
    assert (loaded(idle), loaded(busy), busy.written()) == (NEW, OLD, untouched[1])


def test_a_bad_canary_stops_a_roll_of_five_and_a_rerun_finishes_it(
    ansible, cluster, host_lab, add_hosts, pinned_original, old_ansible
):
    add_hosts(1, pinned_original)
    # The first run pins these two nodes, one of which somebody has cordoned.
    add_hosts(2)
    hosts = canary, *others = add_hosts(2, pinned_original)
    shared = {"rolling_connection": {"kubeconfig": cluster.kubeconfig}, "rolling_batches": [1, "100%"]}
    members = {host.name: dict(host.variables) for host in hosts}
    inventory = {"gpu_hosts": {"hosts": members, "vars": host_lab.variables | shared}}
    for host in hosts[:3]:
        host.run("mkdir -p /var/lib/kubelet/pods")
        cluster.add_node(host.name)
    cluster.patch(cluster.get("Node", "gpu3"), {"spec": {"unschedulable": True}})
    first = ansible.playbook(PIN, inventory, *version(OLD))
    assert (first.rc, batches(first), cordoned(cluster)) == (0, [], ["gpu3"]), first.output

    # The canary takes the change and reboots, so only its validation can tell.
    members["gpu1"]["validate_host_gpu_count"] = 2
    untouched = [host.written() for host in others]
    for env in (old_ansible, None):
        stopped = ansible.playbook(PIN, inventory, *version(NEW), *REBOOT, env=env)
        assert (list(failures(stopped)), batches(stopped)[0]) == (["gpu1"], "gpu1"), stopped.output
        assert stopped.output.count("[gpu2, gpu3, gpu4, gpu5] Left untouched. The roll stopped, because gpu1") == 1
        assert [name for name, counts in stopped.recap.items() if counts["changed"] and name != "gpu1"] == []
        assert (loaded(canary), cordoned(cluster)) == (NEW, ["gpu1", "gpu3"])
        assert [host.written() for host in others] == untouched

    del members["gpu1"]["validate_host_gpu_count"]
    finished = ansible.playbook("site.yml", inventory, *version(NEW), *REBOOT, env=old_ansible)
    assert (finished.rc, batches(finished)) == (0, ["gpu1", "gpu2", "gpu3, gpu4, gpu5"]), finished.output
    assert ([loaded(host) for host in hosts], cordoned(cluster)) == ([NEW] * 5, ["gpu3"])
    assert not any(RECORD.lstrip("/") in host.written() for host in hosts)


def test_one_failure_in_a_batch_spares_its_neighbour_and_stops_the_next(
    ansible, cluster, host_lab, add_hosts, pinned_original, old_ansible
):
    hosts = add_hosts(3, pinned_original)
    shared = {"rolling_connection": {"kubeconfig": cluster.kubeconfig}, "rolling_batches": 2, "rolling_drain": "always"}
    members = {host.name: host.variables for host in hosts}
    inventory = {"gpu_hosts": {"hosts": members, "vars": host_lab.variables | shared}}
    for host in hosts:
        cluster.add_node(host.name)
    cluster.run_job(node="gpu1")
    untouched = [host.written() for host in hosts]

    cluster.forget_calls()
    plan = ansible.playbook(PIN, inventory, *version(NEW), "--check")
    assert (plan.rc, batches(plan)) == (0, ["gpu1, gpu2", "gpu3"]), plan.output
    assert "would uncordon node gpu3" in plan.output
    assert ([host.written() for host in hosts], cluster.writes()) == (untouched, [])

    run = ansible.playbook(PIN, inventory, *version(NEW), *REBOOT, env=old_ansible)
    assert "default/training on gpu1 (holds a GPU, and has no controller)" in failures(run)["gpu1"]
    assert "[gpu3] Left untouched. The roll stopped, because gpu1 failed" in run.stdout
    assert ([loaded(host) for host in hosts], cordoned(cluster)) == ([OLD, NEW, OLD], [])
    assert [host.written() for host in hosts[::2]] == untouched[::2]


def test_a_job_that_starts_after_the_plan_leaves_no_unfinished_change_behind(
    ansible, host_lab, add_hosts, pinned_original
):
    canary, late = hosts = add_hosts(2, pinned_original)
    inventory = {"gpu_hosts": {"hosts": {host.name: host.variables for host in hosts}, "vars": host_lab.variables}}

    roll = ansible.start_playbook(PIN, inventory, *version(NEW), *REBOOT, env={"PYTHONUNBUFFERED": "1"})
    wait_until(lambda: "validate batch 1 of 2: gpu1" in roll.stdout, "the canary's turn")
    pid = late.start_job()

    assert f"(pid {pid})" in failures(roll.wait())["gpu2"]
    assert (loaded(canary), loaded(late), RECORD.lstrip("/") in late.written()) == (NEW, OLD, False)


def test_a_converged_host_takes_one_module_execution(ansible, host_lab, add_hosts):
    [host] = add_hosts(1)
    declared = {"nvidia_driver_version": OLD, "nvidia_toolkit_version": "1.19.1"}
    inventory = {"gpu_hosts": {"hosts": {host.name: host.variables}, "vars": host_lab.variables | declared}}
    first = ansible.playbook("site.yml", inventory)
    assert first.rc == 0, first.output

    again = ansible.playbook("site.yml", inventory, "-vvv")

    modules = [line.rpartition("/")[2] for line in again.stdout.splitlines() if "Using module file" in line]
    assert (again.rc, again.changed, len(again.result["rows"])) == (0, 0, 1)
    assert modules == ["_nvidia_host.py"]
    [pinned] = (task["result"] for task in again.tasks if "driver" in task["result"])
    assert (pinned["driver"]["installed_version"], pinned["toolkit"]["installed_version"]) == (OLD, "1.19.1")


def test_a_host_without_python_is_told_what_to_install(ansible, add_hosts, bare_ansible, tmp_path):
    [host] = add_hosts(1)
    login = {name: value for name, value in host.variables.items() if "python" not in name}
    inventory = tmp_path / "inventory.json"
    inventory.write_text(json.dumps({"gpu_hosts": {"hosts": {host.name: login}}}))
    # On a busy controller, ssh may have stopped reading before Ansible sends the module, and not yet have ended.
    (hasty := tmp_path / "ssh").write_text('#!/bin/sh\nexec </dev/null\nssh "$@"\nended=$?\nsleep 0.3\nexit $ended\n')
    hasty.chmod(0o755)
    racing = {"ANSIBLE_SSH_EXECUTABLE": str(hasty)}

    def played(env):
        return failures(ansible.playbook(PIN, inventory, *version(OLD), env=env))[host.name]

    def ad_hoc(env):
        return subprocess.run(
            ["ansible", host.name, "-i", inventory, "-b", "-m", "gpufleet.core.nvidia_driver", "-a", f"version={OLD}"],
            env=ansible.environment | using(bare_ansible, ansible) | env,
            cwd=REPOSITORY,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        ).stdout

    assert "The host cannot be reached" in played(racing | {"ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3"})
    host.run("rm /usr/bin/python3*")

    for message in (run(env) for run in (played, ad_hoc) for env in ({}, racing)):
        assert "needs Python 3.9 or later" in message
        assert "dnf install python3.12" in message


@pytest.mark.parametrize(
    ("inventory", "message"),
    [([], "no host to pin"), ("gpu01,", "nvidia_driver_version is not set")],
)
def test_a_mistake_stops_pin_driver_before_it_connects(ansible, inventory, message):
    [failure] = failures(ansible.playbook(PIN, inventory, "-c", "local")).values()
    assert message in failure


def test_site_builds_an_eks_pool_on_the_oldest_ansible(ansible, cluster_inventory, old_ansible):
    run = ansible.playbook("site.yml", cluster_inventory, env=old_ansible)

    assert run.rc == 0, run.output
    assert "NVIDIA L40S" in [row["name"] for row in run.result["rows"]]


def test_in_a_play_of_the_users_the_role_rolls_once_and_only_with_a_canary(ansible, host_lab, add_hosts):
    [host] = add_hosts(1)
    inventory = {"gpu_hosts": {"hosts": {host.name: host.variables}, "vars": host_lab.variables}}
    twice = {"hosts": "all", "gather_facts": False, "tasks": [{"include_role": {"name": "gpufleet.core.rolling"}}] * 2}
    assert ansible.playbook([twice], inventory, *version(OLD)).rc == 0

    free = ansible.playbook([twice | {"strategy": "free"}], inventory, *version(NEW), *REBOOT)
    assert ("strategy: linear" in failures(free)["gpu1"], loaded(host)) == (True, OLD)

    rolled = ansible.playbook([twice], inventory, *version(NEW), *REBOOT)
    assert (rolled.rc, batches(rolled), loaded(host)) == (0, ["gpu1"], NEW), rolled.output
