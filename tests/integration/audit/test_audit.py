"""The playbook audit, on a fleet with something wrong on every provider."""

import json
import shlex
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from lab.system import free_ports
from vm_driver import PUBLIC_KEY

STRANGE = "<b>{{ 7 * 191 }}</b>"


def mark(cluster, name):
    return {"gpufleet:fleet": "research", "gpufleet:cluster": cluster, "gpufleet:name": name}


def audit(ansible, inventory, directory, *arguments, **options):
    files = [f"--extra-vars=gpufleet_audit_{kind}={directory}/out/audit.{kind}" for kind in ("json", "html")]
    run = ansible.playbook("gpufleet.core.audit", inventory, *files, *arguments, **options)
    assert "Traceback" not in run.output
    assert (directory / "out/audit.html").exists(), run.output
    report = json.loads((directory / "out/audit.json").read_text())
    assert run.changed == 0
    return run, report, {(each["check"], each["subject"]): each for each in report["findings"]}


def set_up(ansible, *tasks):
    run = ansible.playbook([{"hosts": "localhost", "gather_facts": False, "tasks": list(tasks)}], {})
    assert run.rc == 0, run.output


@pytest.fixture
def clouds(lab):
    yield lab.lyceum, lab.crusoe
    lab.lyceum.reset()
    lab.crusoe.reset()


def test_every_provider_is_priced_and_judged_and_none_is_written_to(
    ansible, aws, aks_cluster, azure, osmo, other_cluster, clouds, tmp_path
):
    lyceum, crusoe = clouds
    other_cluster.karpenter.install()
    crusoe.add_cluster(other_cluster)
    pool = {
        "strategy": "reserved-spot-ondemand",
        "reservation": {"instance_types": ["g6e.4xlarge"], "instance_count": 2},
    }
    size = {"vm_size": "Standard_NV36ads_A10_v5", "node_taints": ["nvidia.com/gpu:NoSchedule"]}
    vm = {"fleet": "research", "hardware_profile": "h100", "gpu_count": 2, "ssh_public_key": PUBLIC_KEY}
    set_up(
        ansible,
        {"gpufleet.core.karpenter_node_pool": {"name": "gpu-inf", "cluster": "ml-west", "fleet": "research", **pool}},
        {"gpufleet.core.osmo_pools": {"fleet": "research", "cluster": "robotics", "node_pools": {"gone": size}}},
        {"gpufleet.core.lyceum_vm": {"name": "train-01", "expires_after": "2h", **vm}},
        {"gpufleet.core.lyceum_vm": {"name": "forgotten", **vm}},
    )
    [idle] = aws.ec2.live_reservations()
    stray = aws.ec2.add_reservation(tags=mark("retired", STRANGE))
    left = aws.ec2.add_reservation(tags=mark("retired", "left"))
    aws.ec2.add_reservation(count=5)  # someone else's
    now = datetime.now(UTC)
    dates = {"start_date": now - timedelta(days=1), "end_date": now + timedelta(hours=3)}
    block = aws.ec2.add_reservation(tags=mark("ml-west", "march"), **dates)
    azure.add_pool("old", size["vm_size"], count=1, tags=mark("robotics", "old"), nodeTaints=size["node_taints"])
    aks_cluster.add_node("bare", gpus=2)
    march = {"instance_type": "g6e.4xlarge", "duration_hours": 24, "max_upfront_fee": 100}
    vms = {"gpu_vm_provider": "lyceum", "gpu_vm_hardware_profile": "h100", "gpu_vm_ssh_public_key": PUBLIC_KEY}
    groups = {
        "eks_clusters": {"ml-west": {"eks_node_pools": {"gpu-inf": pool}, "eks_capacity_blocks": {"march": march}}},
        "aks_clusters": {
            "robotics": {"aks_resource_group": "rg-robotics", "aks_node_pools": {}, "osmo_backend": "default"}
        },
        "cmk_clusters": {"training": {"cmk_cluster_name": "ml-west", "cmk_project": "research", "cmk_node_pools": {}}},
        "gpu_vms": {"train-01": vms, "train-02": vms},
    }
    settings = {"gpufleet_name": "research", "eks_region": "us-east-2", "gpufleet_audit_prices": {size["vm_size"]: 3.2}}
    inventory = {"all": {"vars": settings, "children": {name: {"hosts": hosts} for name, hosts in groups.items()}}}
    services = (aws, azure, osmo, lyceum, crusoe, aks_cluster, other_cluster)
    for service in services:
        service.forget_calls()
    journal = {path: path.read_bytes() for path in ansible.journal.rglob("*.json")}

    run, report, found = audit(ansible, inventory, tmp_path, env={"ANSIBLE_SHOW_CUSTOM_STATS": "1"})

    assert run.rc == 0, run.output
    assert set(found) == {
        ("idle_reservation", idle.id),
        ("undeclared", stray.id),
        ("undeclared", left.id),
        ("unusable_reservation", block.id),
        ("ending", block.id),
        ("undeclared", "robotics/old"),
        ("stale_osmo_pool", "robotics/gone"),
        ("untainted_node", "robotics/bare"),
        ("undeclared", "forgotten"),
        ("ending", "train-01"),
        ("missing_vm", "train-02"),
    }, run.output
    spend = {each["provider"]: each["hourly_cost"] for each in report["spend"]["providers"]}
    reserved = 4 * aws.ec2.settings.prices["g6e.4xlarge"]
    assert spend == pytest.approx({"eks": reserved, "aks": 3.2, "cmk": 0, "lyceum": 4 * 2.79}, abs=0.001)
    assert STRANGE in found["undeclared", stray.id]["message"]
    assert "gpufleet_audit" in run.stdout.partition("CUSTOM STATS")[2]
    assert [call for service in services for call in service.writes()] == []
    assert {path: path.read_bytes() for path in ansible.journal.rglob("*.json")} == journal

    cancel = shlex.split(found["undeclared", left.id]["run"])
    subprocess.run(cancel, env=ansible.environment, stdin=subprocess.DEVNULL, cwd=tmp_path, check=True, timeout=60)
    _run, _report, found = audit(ansible, inventory, tmp_path, "--limit", "ml-west")

    assert {subject for check, subject in found if check == "undeclared" and subject.startswith("cr-")} == {stray.id}

    lyceum.fail(None, status=401, times=None)
    survey = json.dumps({"gpufleet_audit_fail_on": " Critical ", "gpufleet_audit_horizon_hours": ""})
    run, report, found = audit(ansible, inventory, tmp_path, "--limit", "train-01", "-e", survey)

    assert run.rc == 2
    assert "1 unknown" in run.result["msg"]
    assert (report["spend"]["hourly_cost"], report["spend"]["complete"]) == (None, False)
    assert set(found) == {("unread", "train-01"), ("undeclared", "research/lyceum-vm/forgotten.json")}


def test_hosts_are_compared_with_their_pins_and_one_that_is_down_is_unknown(
    ansible, host_lab, pinned_original, tmp_path, request
):
    host = host_lab.add("gpu", gpus=2, original=pinned_original)
    request.addfinalizer(lambda: host_lab.remove(host))
    # One machine under three names, each with a pin of its own.
    pins = {"pinned": "580.178.04", "behind": "595.91.07", "withdrawn": "580.1.02"}
    hosts = {name: {**host.variables, "nvidia_driver_version": pin} for name, pin in pins.items()}
    hosts["down"] = {**hosts["pinned"], "ansible_host": "127.0.0.1", "ansible_port": free_ports(1)[0]}
    hosts["down"]["ansible_ssh_args"] = "-F /dev/null"
    inventory = {"gpu_hosts": {"hosts": hosts, "vars": host_lab.variables}}
    before = host.written()

    run, report, found = audit(ansible, inventory, tmp_path)

    assert run.rc == 0, run.output
    assert {each["host"]: (each["state"], each["driver"]) for each in report["hosts"]} == {
        "pinned": ("ok", "580.178.04"),
        "behind": ("off pin", "580.178.04"),
        "withdrawn": ("off pin", "580.178.04"),
        "down": ("unknown", None),
    }, run.output
    assert set(found) == {
        ("off_pin", "behind"),
        ("off_pin", "withdrawn"),
        ("pin_unavailable", "withdrawn"),
        ("unread", "down"),
    }
    assert host.written() == before

    host.run("""printf '#!/bin/sh\\necho "NVRM: Xid (PCI:0000:01:00): 79, pid=1"\\n' > /usr/local/bin/dmesg""")
    host.run("chmod +x /usr/local/bin/dmesg && touch /run/reboot-required")
    host.run("apt-mark unhold $(apt-mark showhold)")
    nowhere = f"nvidia_driver_repository_url={host_lab.repository.url}/nowhere"
    run, report, found = audit(ansible, inventory, tmp_path, "--limit", "pinned", "-e", nowhere)

    assert {check for check, _host in found} == {"unhealthy_gpu", "reboot_required", "off_pin", "unread"}, run.output
    assert "Xid 79" in found["unhealthy_gpu", "pinned"]["message"]


def test_a_misspelt_setting_is_refused_before_anything_is_read(ansible, aws):
    inventory = {"eks_clusters": {"hosts": {"ml-east": {"eks_region": "us-east-2", "eks_node_pools": {}}}}}

    run = ansible.playbook("gpufleet.core.audit", inventory, "-e", "gpufleet_name=x gpufleet_audit_failon=critical")

    assert "Did you mean 'gpufleet_audit_fail_on'?" in run.result["msg"]
    assert (run.rc, aws.calls()) == (2, [])
