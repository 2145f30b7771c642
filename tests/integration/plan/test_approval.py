"""Plan, approve and apply, as a person does it at a terminal."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret
from fleets import KEY
from lab.azure import catalog
from lab.lyceum.catalog import API_KEY
from lab.system import REPOSITORY, free_ports
from lab.vms import VmHosts

OLD, NEW = "580.178.04", "595.91.07"


class Site:
    """Runs a playbook on an inventory that the test goes on editing."""

    def __init__(self, ansible, inventory, path, playbook="site.yml"):
        self.path = path
        self._run = lambda *more, env=None: ansible.playbook(playbook, inventory, *more, env=env)

    def run(self, *arguments, rc=0, env=None):
        done = self._run(*arguments, env=env)
        assert (done.rc, "Traceback" in done.output) == (rc, False), done.output
        return done

    def plan(self, *arguments, **options):
        self.output = self.run("--check", "-e", f"gpufleet_plan_file={self.path}", *arguments, **options).stdout
        return json.loads(self.path.read_text())

    def apply(self, *arguments, **options):
        return self.run("-e", f"gpufleet_approved_plan={self.path}", *arguments, **options)

    def refusal(self, *arguments, **options):
        return self.apply(*arguments, rc=2, **options).result["msg"]


def test_a_plan_outlives_failures_and_buys_only_what_it_names_once(aws, ansible, cluster, cloud, old_ansible, tmp_path):
    cluster.karpenter.install()
    reservation = {"instance_types": ["g6e.4xlarge"], "instance_count": 1}
    pools = {"gpu-inf": {"strategy": "reserved-spot-ondemand", "reservation": reservation}}
    vm = {"gpu_vm_provider": "lyceum", "gpu_vm_hardware_profile": ["l40s", "h100"], "gpu_vm_ssh_public_key": KEY}
    inventory = {
        "all": {"vars": {"gpufleet_name": "research", "gpufleet_require_approval": True}},
        "eks_clusters": {"hosts": {"ml-east": {"eks_node_pools": pools}}},
        "gpu_vms": {"hosts": {"train-01": vm}},
        "gpu_clusters": {"hosts": {"broken": {"gpufleet_connection": {"kubeconfig": str(tmp_path / "missing")}}}},
        "gpu_hosts": {"hosts": {"down": {"ansible_host": "127.0.0.1", "ansible_port": free_ports(1)[0]}}},
    }
    site = Site(ansible, inventory, tmp_path / "plan.json")

    plan = site.plan(rc=2, env=old_ansible)
    assert [each["host"] for each in plan["failures"]] == ["broken", "down"]
    assert "cannot be reached" in plan["failures"][1]["message"]
    assert ("Incomplete, because 2 hosts" in site.output, "can be applied" in site.output) == (True, False)
    assert "Plan: 4 to create, 0 to change" in site.output
    held, bought = (step for step in plan["steps"] if step["candidates"])
    assert (held["account"].startswith("AWS account"), bought["account"]) == (True, "account org-research")
    assert (len(bought["candidates"]), bought["hourly_cost"], bought["price_ceiling"]) == (2, 1.19, 2.79)
    assert plan["hourly_cost"]["change"] == pytest.approx(1.19 + held["hourly_cost"])
    assert not any(key in site.path.read_text() for key in (API_KEY, ansible.environment["AWS_SECRET_ACCESS_KEY"]))

    del inventory["gpu_clusters"], inventory["gpu_hosts"]
    assert "has no approved plan" in site.run(rc=2).result["msg"]
    # The cluster comes first and is as planned. It must stay untouched all the same.
    vm["gpu_vm_gpu_count"] = 8
    assert "[train-01] create VM train-01: it buys" in site.refusal("--tags=capacity")
    assert aws.writes() + cluster.writes() + cloud.writes() == []

    del vm["gpu_vm_gpu_count"]
    # As AWX hands it on.
    site.path.write_text(json.dumps({"gpufleet_plan": json.dumps(plan)}))
    site.run("-e", f"@{site.path}", "--limit=ml-east", env=old_ansible)
    assert len(aws.ec2.live_reservations()) == 1

    del inventory["gpu_vms"]
    inventory["all"]["vars"]["gpufleet_confirm"] = "research"
    teardown = Site(ansible, inventory, tmp_path / "teardown.json", "gpufleet.core.teardown")
    [node] = (
        each["metadata"]["name"] for each in cluster.list("Node") if "gpu-inf" in each["metadata"]["labels"].values()
    )
    teardown.plan()
    cluster.run_job(node=node)
    assert "work that the plan does not name" in teardown.refusal("-e", "gpufleet_when_busy=evict")
    removal = teardown.plan()
    assert (len(removal["jobs_at_risk"]), removal["hourly_cost"]["change"]) == (1, -held["hourly_cost"])
    teardown.apply()

    site.path.write_text(json.dumps(plan))
    assert "A plan buys once" in site.refusal("--tags=capacity")
    site.path.write_text(json.dumps(plan | {"expires_at": plan["created_at"]}))
    assert "the plan expired" in site.refusal()
    assert aws.ec2.live_reservations() == []


def test_a_plan_sets_up_a_new_vm_reboots_it_and_interrupts_the_named_job(ansible, cloud, host_lab, tmp_path):
    with VmHosts(cloud, host_lab) as hosts:
        vm = {"gpu_vm_provider": "lyceum", "gpu_vm_hardware_profile": ["a100", "l40s"], "gpu_vm_ssh_public_key": KEY}
        vm |= {"gpufleet_name": "research", "nvidia_driver_version": OLD} | hosts.variables | host_lab.variables
        inventory = {"gpu_hosts": {"children": {"gpu_vms": {"hosts": {"train-01": vm}}}}}
        site = Site(ansible, inventory, tmp_path / "plan.json")

        assert site.plan()["new_hosts"] == ["train-01"]
        cloud.settings.refused = {("a100", "on-demand")}
        assert [row["driver_version"] for row in site.apply().result["rows"]] == [OLD]
        [made] = cloud.live_vms()
        host = hosts.host_of(made)

        vm["nvidia_driver_version"] = NEW
        upgrade = site.plan("--tags=hosts")
        assert [step["needs"] for step in upgrade["steps"] if step["action"] == "reboot"] == [["allow_reboot"]]
        site.apply("--tags=hosts")
        assert NEW in host.run("cat /proc/driver/nvidia/version")

        vm["gpu_vm_state"] = "absent"
        first = host.start_job()
        removal = site.plan("--tags=capacity")
        assert [f"(pid {first})" in job for job in removal["jobs_at_risk"]] == [True]
        assert removal["hourly_cost"]["change"] == -1.19
        site.apply("--tags=capacity")
        assert cloud.live_vms() == []


def test_an_approved_replacement_on_aks_goes_through_all_its_phases(ansible, azure, aks_cluster, tmp_path):
    azure.settings.retry_after = None
    pools = {"a10": {"vm_size": "Standard_NV36ads_A10_v5", "subnet_address_prefixes": ["10.0.7.0/24"], "node_count": 2}}
    host = {"gpufleet_name": "research", "gpufleet_wait_timeout": 40, "aks_resource_group": catalog.RESOURCE_GROUP}
    inventory = {"aks_clusters": {"hosts": {catalog.CLUSTER: host | {"aks_node_pools": pools}}}}
    site = Site(ansible, inventory, tmp_path / "plan.json")
    site.run("--tags=capacity")

    del pools["a10"]
    pools["h100"] = {
        "vm_size": "Standard_NC40ads_H100_v5",
        "subnet_address_prefixes": ["10.0.8.0/24"],
        "replaces": "a10",
    }
    pools["h100"] |= {"should_enable_auto_scaling": True, "min_count": 0, "max_count": 4}
    [account] = {step["account"] for step in site.plan("--tags=capacity")["steps"]}
    site.apply("--tags=capacity")

    assert (account.endswith(f"/managedClusters/{catalog.CLUSTER}"), set(azure.pools)) == (True, {"system", "h100"})


def test_passwords_are_asked_for_once(tmp_path):
    vault = VaultLib([("default", VaultSecret(b"sesame"))])
    (tmp_path / "hosts.yml").write_text(json.dumps({"gpu_clusters": {"hosts": {"lab": None}}}))
    (tmp_path / "secrets.yml").write_bytes(vault.encrypt("gpufleet_name: research"))
    command = [Path(sys.executable).with_name("ansible-playbook"), "gpufleet.core.site", "-i", "hosts.yml"]
    command += ["--tags=always", "--ask-become-pass", "--ask-vault-pass", "-e", "@secrets.yml"]
    env = {
        "PATH": os.defpath,
        "HOME": tmp_path,
        "LANG": "C.UTF-8",
        "ANSIBLE_COLLECTIONS_PATH": REPOSITORY / "collections",
    }

    for arguments in (["--check", "-e", "gpufleet_plan_file=plan.json"], ["-e", "gpufleet_approved_plan=plan.json"]):
        done = subprocess.run(
            command + arguments,
            input="root\nsesame\n",
            env=env,
            cwd=tmp_path,
            text=True,
            capture_output=True,
            start_new_session=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "covers all that the fleet needs" in done.stdout
