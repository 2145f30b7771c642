"""The toolkit and validation against the real Docker, containerd and podman, over SSH.

The tests share one host, and each leaves it with every engine set up.
"""

import json
from collections import namedtuple

import pytest
from lab.hosts import engines

DOCKER, CONTAINERD = "/etc/docker/daemon.json", "/etc/containerd/config.toml"
TOOLKIT, VALIDATE = ["nvidia_toolkit"], ["validate_host"]
PIN = {
    "nvidia_driver_version": "580.178.04",
    "nvidia_toolkit_version": "1.19.1",
    "nvidia_toolkit_engines": ["docker", "containerd", "podman"],
    "nvidia_toolkit_set_as_default": True,
}
OFFLINE = {"validate_host_image": engines.TEST_IMAGE, "validate_host_pull": "never"}

Played = namedtuple("Played", "failure output changed toolkit host")


@pytest.fixture(scope="module")
def host(host_lab):
    host = host_lab.add("engines", gpus=2, image=engines.IMAGE)
    engines.equip(host)
    yield host
    host_lab.remove(host)


@pytest.fixture(scope="module")
def run(lab, host_lab, host):
    def run_roles(roles, *arguments, pin=PIN, **variables):
        play = {"hosts": "all", "gather_facts": False, "roles": [f"gpufleet.core.{role}" for role in roles]}
        inventory = {
            "all": {"hosts": {host.name: {**host.variables, **host_lab.variables, **pin, **OFFLINE, **variables}}}
        }
        done = lab.ansible.playbook([play], inventory, *arguments)
        assert "Traceback" not in done.output
        results = [task["result"] for task in done.tasks]
        toolkit, seen = (next((each for each in results if key in each), None) for key in ("engines", "fingerprint"))
        return Played(done.result["msg"] if done.rc else None, done.output, done.changed, toolkit, seen)

    return run_roles


@pytest.fixture(scope="module")
def first(host, run):
    """The check and the real run that set the host up."""
    host.run(f"chmod 600 {DOCKER}")
    predicted = run(TOOLKIT, "--check", "--diff")
    assert (predicted.failure, host.run(f"cat {DOCKER}")) == (None, engines.DOCKER_SETTINGS)
    real = run(["nvidia_driver", *TOOLKIT])
    assert real.failure is None
    return predicted, real


def steps(played):
    return [f"{step['action']} {step['target']}" for step in played.toolkit["plan"]]


def starts(host):
    return host.run("systemctl show -p InvocationID docker containerd; journalctl -q _PID=1 | grep -c Reloading || :")


def test_engines_are_set_up_as_predicted_and_keep_their_settings(host, first):
    predicted, real = first
    assert steps(predicted) == steps(real)
    assert steps(real)[-6:] == [
        "configure containerd",
        "restart containerd",
        "configure docker",
        "restart docker",
        "configure CDI refresh service",
        "generate CDI specification",
    ]
    assert not any(step["impact"] for step in real.toolkit["plan"])
    assert "sandbox_image" not in predicted.output
    assert host.run("docker info --format '{{.DefaultRuntime}} {{.Driver}}'") == "nvidia vfs\n"
    assert host.run(f"stat -c %a {DOCKER}") == "600\n"
    assert set(engines.CONTAINERD_SETTINGS.splitlines()) < set(host.run(f"cat {CONTAINERD}").splitlines())
    assert host.run("containerd config dump").count("SystemdCgroup = true") == 2
    assert host.run("ctr plugins list | grep ' cri '").split()[-1] == "ok"


@pytest.mark.usefixtures("first")
def test_containers_see_every_gpu_and_a_baseline_pins_and_compares(host, run, tmp_path):
    path, before = tmp_path / "baseline.json", starts(host)
    workload = {"validate_host_workload_image": engines.TEST_IMAGE, "validate_host_workload_command": ["nvidia-smi"]}
    saved = run(VALIDATE, validate_host_save_baseline=str(path), validate_host_gpu_memory_mib=49152, **workload)
    assert saved.failure is None
    tested = [(each["engine"], each["outcome"]) for each in saved.host["containers"]]
    assert tested == [(name, "passed") for name in ("docker", "docker", "containerd", "podman")]
    fingerprint = json.loads(path.read_text())["validate_host_baseline"]["fingerprint"]
    assert fingerprint["toolkit"]["packages"]["libnvidia-container1"]["source"].endswith("/toolkit")

    again = run(["nvidia_driver", *TOOLKIT, *VALIDATE], "-e", f"@{path}", pin={}, validate_host_container_test=False)
    assert (again.failure, again.changed, starts(host)) == (None, 0, before)

    path.write_text(path.read_text().replace('"count": 2', '"count": 8'))
    host.run("echo 'NVRM: Xid (PCI:0000:01:00): 79, pid=1' > /etc/lab/kernel-log")
    rules = ["length(gpus) == `2`", {"name": "big", "expression": "min(details[].fb_memory_usage.total) > `80000`"}]
    failure = run(VALIDATE, validate_host_baseline=str(path), validate_host_rules=rules).failure
    host.run(": > /etc/lab/kernel-log")
    for problem in ("Xid 79", "breaks the rule 'big'", "baseline: gpus.count is 2, not 8."):
        assert problem in failure
    assert "length(gpus)" not in failure


@pytest.mark.usefixtures("first")
def test_a_container_that_misses_a_gpu_fails(host, run):
    host.run("sed s/^2/1/ /etc/lab/gpus > /etc/lab/one")
    host.run("""sed -i.good 's|"hostPath": "/etc/lab/gpus"|"hostPath": "/etc/lab/one"|' /etc/cdi/nvidia.yaml""")
    workload = {"validate_host_workload_image": "localhost/absent:1"}
    failure = run(VALIDATE, validate_host_engines=["docker", "podman"], **workload).failure
    host.run("mv /etc/cdi/nvidia.yaml.good /etc/cdi/nvidia.yaml")
    assert "on podman sees 1 of 2 GPUs" in failure
    assert "does not have the image localhost/absent:1" in failure


@pytest.mark.usefixtures("first")
def test_a_missing_engine_and_a_busy_host_change_nothing(host, run):
    before = starts(host), host.run(f"cat {DOCKER} {CONTAINERD}"), host.packages()
    missing = run(TOOLKIT, nvidia_toolkit_engines=["crio"], nvidia_toolkit_version="1.20.0")
    assert "crio, which this host does not have" in missing.failure
    pid = host.start_job()
    busy = run(TOOLKIT, nvidia_toolkit_set_as_default=False)
    host.stop_job()
    assert "Refusing to restart docker" in busy.failure
    assert f"(pid {pid})" in busy.failure
    assert (starts(host), host.run(f"cat {DOCKER} {CONTAINERD}"), host.packages()) == before


@pytest.mark.usefixtures("first")
def test_an_edit_that_stops_the_engine_is_undone(host, run):
    fussy = "/etc/systemd/system/docker.service.d/fussy.conf"
    engines.write(host, {fussy: f"[Service]\nRestart=no\nExecStartPre=grep -q default-runtime {DOCKER}\n"})
    before = host.run(f"systemctl daemon-reload; cat {DOCKER}")
    failure = run(TOOLKIT, nvidia_toolkit_engines=["docker"], nvidia_toolkit_set_as_default=False).failure
    host.run(f"rm {fussy}; systemctl daemon-reload")
    assert "docker did not start" in failure
    assert host.run(f"systemctl is-active --quiet docker && cat {DOCKER}") == before


@pytest.mark.usefixtures("first")
def test_removal_then_crio_and_an_imported_file(host, run):
    removed = run(TOOLKIT, pin={}, nvidia_toolkit_state="absent")
    assert removed.failure is None
    assert json.loads(host.run(f"cat {DOCKER}")) == json.loads(engines.DOCKER_SETTINGS)
    assert "nvidia" not in host.run("containerd config dump; docker info --format '{{.Runtimes}}'; ls /etc/cdi")
    assert not any("container" in name for name in host.packages())
    assert run(TOOLKIT, pin={}, nvidia_toolkit_state="absent").changed == 0

    engines.add_crio(host)
    main = 'version = 2\nimports = ["/etc/containerd/conf.d/*.toml"]\n'
    engines.write(host, {CONTAINERD: main, "/etc/containerd/conf.d/site.toml": engines.CONTAINERD_SETTINGS})
    played = run(TOOLKIT, nvidia_toolkit_engines=[*PIN["nvidia_toolkit_engines"], "crio"])
    assert played.failure is None
    assert {"configure crio", "restart crio"} < set(steps(played))
    assert all(played.toolkit["engines"][name]["nvidia_is_default"] for name in ("containerd", "crio", "docker"))
    assert "localhost/pause:1" in host.run("containerd config dump")
    assert host.run(f"cat {CONTAINERD}") == main
    host.run("systemctl stop crio; rm /usr/bin/crio")


@pytest.mark.usefixtures("first")
@pytest.mark.parametrize("name", ["k3s", "rke2"])
def test_k3s_and_rke2_get_the_runtime_by_a_restart_and_the_default_by_their_own_setting(host, run, name):
    engines.add_k3s(host, name)
    written = f"cat /var/lib/rancher/{name}/agent/etc/containerd/config.toml"

    played = run(TOOLKIT, nvidia_toolkit_engines=[name])

    assert (played.failure, steps(played)) == (None, [f"configure {name}", f"restart {name}"])
    assert 'default_runtime_name = "nvidia"' in host.run(f"systemctl restart {name}-agent; {written}")
    if name == "k3s":
        assert run(TOOLKIT, nvidia_toolkit_engines=[name]).changed == 0
        assert run(TOOLKIT, nvidia_toolkit_engines=[name], nvidia_toolkit_set_as_default=False).failure is None
        assert "default_runtime_name" not in host.run(written)
    host.run(f"systemctl stop {name}-agent; rm /usr/local/bin/{name}")


@pytest.mark.usefixtures("first")
def test_cdi_follows_a_change_of_mig(host, run):
    instance = "/proc/driver/nvidia/capabilities/gpu0/mig/gi1"
    engines.write(
        host, {f"{instance}/access": "DeviceFileMinor: 12\n", f"{instance}/ci0/access": "DeviceFileMinor: 13\n"}
    )
    assert steps(run(TOOLKIT)) == ["generate CDI specification"]
    assert "nvidia-cap13" in host.run("cat /etc/cdi/nvidia.yaml")

    host.run("rm -r /proc/driver/nvidia/capabilities")
    assert steps(run(TOOLKIT)) == ["generate CDI specification"]
    assert "nvidia-cap" not in host.run("cat /etc/cdi/nvidia.yaml")
