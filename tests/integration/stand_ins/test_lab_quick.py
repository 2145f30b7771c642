"""The aids to a quick start change nothing that a test can see."""

import os
import sys

import psutil
import pytest
from lab.forked_playbooks import Fork
from lab.system import wait_until

MODULE = """\
#!/usr/bin/python
import os, pathlib, sys, time
from ansible.module_utils import basic

module = basic.AnsibleModule({"pid_file": {}, "imports": {"default": "os"}})
__import__(module.params["imports"])
if module.params["pid_file"]:
    pathlib.Path(module.params["pid_file"]).write_text(str(os.getpid()))
    time.sleep(600)
about = {"preloaded": "boto3" in sys.modules, "served": "module_server" in str(sys.orig_argv), "user": os.getuid()}
module.exit_json(**about, basic=basic.__file__, mark=os.environ["MARK"])
"""


@pytest.fixture(params=[False, True], ids=["file", "pipelined"])
def start(request, ansible, tmp_path):
    (tmp_path / "probe.py").write_text(MODULE)

    def start_probe(env=None, **arguments):
        task = {"probe": arguments, "environment": {"MARK": "the task's"}}
        play = {"hosts": "localhost", "gather_facts": False, "tasks": [task]}
        # Its payload must not stay among the shared ones.
        settings = {"ANSIBLE_LIBRARY": tmp_path, "ANSIBLE_PIPELINING": request.param, "LAB_PACKED_MODULES": tmp_path}
        return ansible.start_playbook([play], {"all": {}}, env=settings | (env or {}))

    return start_probe


def test_the_packed_payload_runs_in_the_server_with_the_tasks_environment(start):
    result = start().wait().result

    assert (result["preloaded"], result["mark"]) == (True, "the task's")
    assert "_payload.zip/" in result["basic"]


def test_on_a_host_only_roots_modules_are_served_and_a_file_that_is_not_packed_is_missed(ansible, host_lab, tmp_path):
    (tmp_path / "probe.py").write_text(MODULE)
    host = host_lab.add("quick")
    tasks = [{"probe": {}, "environment": {"MARK": name}, "become": name == "root"} for name in ("root", "admin")]
    # This one's payload has the file.
    tasks.append({"ansible.builtin.uri": {"url": f"{host_lab.repository.url}/nvidia.pub"}, "become": True})
    tasks.append({"probe": {"imports": "ansible.module_utils.urls"}, "become": True})
    inventory = {"all": {"hosts": {host.name: host.variables}}}
    settings = {"ANSIBLE_LIBRARY": tmp_path, "LAB_PACKED_MODULES": tmp_path}
    try:
        run = ansible.playbook([{"hosts": "all", "gather_facts": False, "tasks": tasks}], inventory, env=settings)
    finally:
        host_lab.remove(host)

    seen = [(task["result"]["mark"], task["result"]["user"], task["result"]["served"]) for task in run.tasks[:2]]
    assert seen == [("root", 0, True), ("admin", 1000, False)]
    assert run.tasks[2]["result"]["status"] == 200
    assert "No module named 'ansible.module_utils.urls'" in run.output


def test_the_oldest_ansible_has_a_server_of_its_own(start, old_ansible):
    assert old_ansible["LAB_MODULE_SERVER_PREFIX"] != sys.prefix
    assert start(old_ansible).wait().result["preloaded"]


def test_a_forked_run_has_its_own_directory_output_and_exit_status(ansible):
    def run(word):
        note = {"ansible.builtin.debug": {"msg": "{{ lookup('pipe', 'ls -d $ANSIBLE_LOCAL_TEMP/*').split() }}"}}
        end = {"ansible.builtin.assert": {"that": f"'{word}' != 'wrong'"}}
        job = ansible.start_playbook([{"hosts": "localhost", "gather_facts": False, "tasks": [note, end]}], [])
        return isinstance(job.process, Fork), job.wait()

    *_, (first_is_fork, first), (last_is_fork, last) = map(run, ("one", "two", "right", "wrong"))

    assert (first_is_fork, first.rc, last_is_fork, last.rc) == (True, 0, True, 2)
    assert ("wrong" in first.stdout, "wrong" in last.stdout) == (False, True)
    during_first, during_last = (set(each.tasks[0]["result"]["msg"]) for each in (first, last))
    assert (len(during_first - during_last), len(during_last - during_first)) == (1, 1)


def test_a_kill_of_ansible_reaches_the_module(start, tmp_path):
    pid_file = tmp_path / "pid"
    job = start(pid_file=os.fspath(pid_file))
    module = psutil.Process(int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the module")))

    job.kill()

    wait_until(lambda: not module.is_running(), "the module to die", timeout=10)
