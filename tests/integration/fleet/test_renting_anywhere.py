"""Placed VMs, offers and prices, through the playbooks."""

import json

import pytest
from fleets import KEY, eks_fleet, failure, succeeded, told
from lab.vms import PORT, VmHosts

FLEET = {"gpufleet_name": "research", "gpufleet_wait_timeout": 90}
OTHER_KEY = f"{KEY.rpartition(' ')[0] if KEY.count(' ') > 1 else KEY} ada's laptop, $HOME"


@pytest.fixture
def anywhere(lab, ansible, aws, cloud):
    ports = {"verda": {"ssh_port": lab.verda.ssh_port}, "lambda": {"ssh_port": lab.lambda_ai.ssh_port}}
    declared = {"gpu_vm_gpus": "8 x H100", "gpu_vm_providers": ["verda", "lambda"], "gpu_vm_provider_options": ports}

    def run(playbook, *arguments, hosts=None, **variables):
        group = {
            "hosts": hosts or {"train-01": None},
            "vars": FLEET | declared | {"gpu_vm_ssh_public_key": KEY} | variables,
        }
        done = ansible.playbook(playbook, {"gpu_hosts": {"children": {"gpu_vms": group}}}, *arguments)
        assert "Traceback" not in done.output
        return done

    yield run
    lab.verda.reset()
    lab.lambda_ai.reset()


def test_the_offers_need_no_inventory(lab, ansible, aws, cloud):
    aws.ec2.settings.prices["p5.48xlarge"] = 55.04

    shown = succeeded(
        ansible.playbook("gpufleet.core.offers", [], "-e", "gpu_vm_gpus=H100:8", env={"LAMBDA_API_KEY": None})
    )

    rows = [line.split() for line in shown.stdout.splitlines() if " x H100" in line]
    assert [row[0] for row in rows if "on-demand" in row and "verda" in row] == ["18.32"] * 2
    assert (rows[0][0], rows[-1][0]) == ("8.80", "unknown")
    assert "lambda gave no answer: There is no Lambda API key" in shown.stdout


@pytest.mark.parametrize(("provider", "gpus"), [("verda", "L40S"), ("ec2", "L40S")])
def test_a_placed_vm_is_pinned_validated_handed_over_audited_and_emptied(
    lab, aws, host_lab, anywhere, tmp_path, provider, gpus
):
    books = {"verda": lab.verda, "ec2": aws.launches}[provider]
    aws.admit_ssh(PORT)
    with VmHosts(books, host_lab) as hosts:
        hosts.user_data = "printf '#!/bin/sh\\nrm $0' > /usr/bin/nvidia-uninstall; chmod +x /usr/bin/nvidia-uninstall"
        own = hosts.variables | host_lab.variables | {"nvidia_driver_version": "580.178.04", "gpu_vm_gpus": gpus}
        own |= {"gpu_vm_providers": [provider, "lambda"], "gpu_vm_provider_options": {provider: {"ssh_port": PORT}}}
        own |= {"gpu_vm_ssh_public_keys": [own.pop("gpu_vm_ssh_public_key"), OTHER_KEY], "gpu_vm_ssh_public_key": None}
        own |= {"gpu_vm_results": ["/etc/hostname"], "gpufleet_tags": {"team": "vision"}, "gpu_vm_expires_after": "1h"}

        built = succeeded(anywhere("site.yml", **own))
        [machine] = books.live_vms()
        host, keys = hosts.host_of(machine), f"cat ~{books.user}/.ssh/authorized_keys"
        assert f"ssh -p {PORT} {books.user}@{host.address}" in built.stdout
        assert ("TFLOP/S" in built.stdout, "uninstalled the .run driver" in built.stdout) == (True, True)
        assert OTHER_KEY in host.run(keys)

        own["gpu_vm_ssh_public_keys"].pop()
        assert (succeeded(anywhere("site.yml", **own)).changed, OTHER_KEY in host.run(keys)) == (1, False)
        path = tmp_path / "audit.json"
        succeeded(anywhere("gpufleet.core.audit", gpufleet_audit_json=path, gpufleet_audit_group_by="team", **own))
        report = json.loads(path.read_text())
        assert [each["check"] for each in report["findings"]] == ["ending"]
        price = {"verda": 0.91, "ec2": 2.2421}[provider]
        assert [(each["tag"], each["hourly_cost"]) for each in report["spend"]["groups"]] == [("vision", price)]

        succeeded(anywhere("gpufleet.core.teardown", "-e", "gpufleet_confirm=research", **own))
        assert (books.live_vms(), len(list(hosts.results.rglob("hostname")))) == ([], 1)


def test_the_fleets_ceiling_counts_the_dearest_fallback_and_what_limit_leaves_out(lab, warm, anywhere):
    own = {"providers": ["verda"], "provider_options": {"verda": {"ssh_port": lab.verda.ssh_port}}}
    assert not warm.module("_placed_vm", fleet="research", name="old", gpus="8 x H100", ssh_public_key=KEY, **own)[
        "failed"
    ]
    hosts = {"old": None, "new": None}

    refused = anywhere("site.yml", "--limit", "new", hosts=hosts, gpufleet_max_hourly_cost=40)
    assert "costs 18.32 USD an hour, this run could add 23.92" in failure(refused)
    assert (len(lab.verda.live_vms()), lab.lambda_ai.writes()) == (1, [])

    planned = succeeded(
        anywhere(
            "site.yml",
            "--check",
            "--tags",
            "capacity",
            hosts=hosts,
            gpufleet_max_hourly_cost=40,
            gpu_vm_max_hourly_cost=20,
        )
    )
    assert "gpu_8x_h100_sxm5, on-demand on lambda in us-east-1, europe-central-1: too expensive at 23.92" in told(
        planned
    )
    assert "Cost after this plan: 36.64 USD an hour" in planned.stdout
    capped = {"hosts": hosts, "gpufleet_max_hourly_cost": 1000}
    assert "none is known for new: 8 x h100-80gb" in failure(
        anywhere("site.yml", "-l", "new", gpu_vm_providers=["verda", "crusoe"], **capped)
    )
    lab.lambda_ai.fail(None, status=403, times=None)
    assert "needs the whole bill" in failure(anywhere("site.yml", "-l", "new", **capped))
    lab.lambda_ai.clear_faults()
    assert "may exist already" in failure(anywhere("site.yml", hosts={"renamed": None}, gpu_vm_gpus="8xH100"))
    dropped = anywhere("gpufleet.core.reap", hosts={"old": None}, gpu_vm_providers=["lambda"])
    assert ("VM old" in succeeded(dropped).stdout, "no longer declared" in dropped.output) == (True, False)


def test_an_aks_pool_that_scales_is_priced_as_a_range_and_adds_up_under_its_tag(ansible, aks_cluster):
    pool = {"vm_size": "Standard_NV36ads_A10_v5", "subnet_address_prefixes": ["10.0.7.0/24"], "priority": "Spot"}
    pool |= {"eviction_policy": "Delete", "should_enable_auto_scaling": True, "min_count": 1, "max_count": 4}
    aks = {"aks_resource_group": "rg-robotics", "aks_node_pools": {"gpu": pool | {"node_labels": {"team": "robots"}}}}

    def run(playbook, *arguments):
        return succeeded(
            ansible.playbook(playbook, {"aks_clusters": {"hosts": {"robotics": FLEET | aks}}}, *arguments)
        ).stdout

    assert "0.80 to 3.20 USD/h" in run("site.yml", "--check", "--tags", "capacity")
    assert "0.80, up to 3.20" in run("site.yml", "--tags", "capacity", "-e", "gpufleet_max_hourly_cost=1")
    shown = run("gpufleet.core.audit", "-e", "gpufleet_audit_group_by=team")
    assert ("up to 3.20" in shown, ["robots", "1", "0.80"] in map(str.split, shown.splitlines())) == (True, True)
    assert "saves 0.80 USD/h" in run("gpufleet.core.teardown", "--check")


def test_a_karpenter_pool_is_priced_up_to_its_limit_and_its_spot_node_from_the_history(ansible, aws, cluster):
    cluster.karpenter.install()
    only = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["g6e.4xlarge"]}
    pool = {
        "strategy": "spot-ondemand",
        "gpu_limit": 4,
        "pool_overrides": {"template": {"spec": {"requirements": [only]}}},
    }

    def run(playbook, *arguments):
        return succeeded(ansible.playbook(playbook, eks_fleet({"gpu": pool}), *arguments)).stdout

    assert "0.00 to 12.02 USD/h" in run("site.yml", "--check", "--tags", "capacity")
    run("site.yml", "--tags", "capacity")
    cluster.run_job(pool="gpu")
    assert [instance.spot for instance in aws.ec2.live_instances()] == [True]
    assert ("1.20 USD an hour" in run("site.yml", "--tags", "capacity"), "1.20" in run("gpufleet.core.audit")) == (
        True,
        True,
    )
