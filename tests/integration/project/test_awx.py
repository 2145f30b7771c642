"""Every AWX template through ansible-runner, each job in a new directory and home."""

import pytest
from fleets import KEY
from lab.aws.identity import ACCOUNT
from lab.azure import catalog
from lab.runner import Awx

DRIVER = "580.178.04"
POOL = {"strategy": "reserved-spot-ondemand", "reservation": {"instance_types": ["g6e.4xlarge"], "instance_count": 1}}
LYCEUM_VM = {"gpu_vm_provider": "lyceum", "gpu_vm_hardware_profile": "l40s", "gpu_vm_ssh_public_key": KEY}


@pytest.fixture
def awx(lab, ansible, aws, tmp_path):
    server = Awx(tmp_path, ansible.environment)
    server.inventory = {"all": {"vars": {"gpufleet_name": "research", "gpufleet_wait_timeout": 60}}}
    lyceum, crusoe = lab.lyceum.environment, lab.crusoe.environment
    server.credentials = {
        "gpufleet journal": {"location": aws.add_bucket(), "region": "us-east-2"},
        "Amazon Web Services": {"username": ACCOUNT.access_key, "password": ACCOUNT.secret_key},
        "Lyceum": {"api_key": lyceum["LYCEUM_API_KEY"], "api_url": lab.lyceum.url},
        "Crusoe": {
            "access_key_id": crusoe["CRUSOE_ACCESS_KEY_ID"],
            "secret_key": crusoe["CRUSOE_SECRET_KEY"],
            "api_endpoint": lab.crusoe.url,
        },
    }
    yield server
    lab.lyceum.reset()
    lab.crusoe.reset()
    for job in server.jobs:
        print(job.output)  # pytest shows it after a failure
        for unwanted in ("Traceback", ACCOUNT.secret_key, lyceum["LYCEUM_API_KEY"], crusoe["CRUSOE_SECRET_KEY"]):
            assert unwanted not in f"{job.output}{job.artifacts}"


@pytest.fixture
def host(awx, host_lab):
    added = host_lab.add("gpu01")
    awx.inventory["gpu_hosts"] = {"hosts": {"gpu01": added.variables}, "vars": host_lab.variables}
    yield added
    host_lab.remove(added)


def passed(*jobs):
    for job in jobs:
        assert job.rc == 0, job.output
    return "".join(job.output for job in jobs)


def refused(job):
    assert job.rc != 0, job.output
    return " ".join(job.output.split())


def test_the_workflow_is_refused_once_the_world_has_moved_and_otherwise_applies_the_plan(awx, aws, cluster, host):
    cluster.karpenter.install()
    awx.inventory["eks_clusters"] = {"hosts": {"ml-east": {"eks_node_pools": {"gpu-inf": POOL}}}}
    awx.inventory["eks_clusters"]["vars"] = {"eks_region": "us-east-2"}
    awx.inventory["gpu_hosts"]["vars"]["nvidia_driver_version"] = DRIVER
    aws.forget_calls()
    cluster.forget_calls()

    def untouched():
        return not aws.writes() + cluster.writes() and DRIVER not in host.run("dpkg-query --show")

    assert "gpufleet_require_approval" in refused(awx.launch("gpufleet apply"))

    def approve_while_the_price_doubles(_artifacts):
        aws.ec2.settings.prices["g6e.4xlarge"] = 6.0
        return True

    stale = awx.launch_workflow("gpufleet change", approve_while_the_price_doubles)
    assert list(stale) == ["plan", "apply"], passed(*stale["plan"])
    assert "3.00" in passed(*stale["plan"])
    assert "it now has 6 USD/h" in refused(*stale["apply"])
    assert untouched()

    def approve(artifacts):
        return isinstance(artifacts["gpufleet_plan"], str) and untouched()

    fresh = awx.launch_workflow("gpufleet change", approve)
    passed(*(job for jobs in fresh.values() for job in jobs))
    assert list(fresh) == ["plan", "apply", "validate"]
    assert (len(aws.ec2.live_reservations()), len(cluster.list("NodePool"))) == (1, 1)
    assert DRIVER in host.run("nvidia-smi")
    # A slice for each inventory host, of which the one with the GPU host has something to test.
    assert [(DRIVER in job.output, job.changed) for job in fresh["validate"]] == [(True, 0), (False, 0)]


def test_pin_validate_audit_reap_and_teardown_take_their_answers_as_text(lab, awx, ansible, host):
    awx.inventory["gpu_hosts"]["vars"]["nvidia_driver_version"] = "570.211.01"
    assert "Put it in quotes" in refused(awx.launch("gpufleet pin driver", pin_version="550.120"))
    answers = {"pin_version": f'"{DRIVER}" ', "rolling_batches": "1,25%", "gpufleet_when_busy": "wait"}
    passed(awx.launch("gpufleet pin driver", **answers))
    assert DRIVER in host.run("nvidia-smi")

    awx.inventory["gpu_hosts"]["vars"]["nvidia_driver_version"] = DRIVER
    assert "NVIDIA L40S" in passed(awx.launch("gpufleet validate", validate_host_container_test="false"))
    host.plant({"crawls": 0}, until="reset")
    assert "of what its clocks allow" in refused(awx.launch("gpufleet load test", validate_host_duration="2m"))
    assert "reset GPU-" in passed(awx.launch("gpufleet repair"))

    owner = {"fleet": "research", "journal": awx.credentials["gpufleet journal"]["location"], "ssh_public_key": KEY}
    connection = {"ssh_port": lab.crusoe.ssh_port}
    on_crusoe = {"hardware_profile": "l40s-48gb.1x", "location": "us-east1-a"}
    assert not ansible.module("lyceum_vm", name="old", hardware_profile="l40s", expires_after="1s", **owner)["failed"]
    young = ansible.module("crusoe_vm", name="young", **on_crusoe, **connection, **owner)["vm"]
    on_crusoe |= {"provider": "crusoe", "connection": connection}
    vms = {"old": {}, "young": {f"gpu_vm_{name}": value for name, value in on_crusoe.items()}}
    # These VMs greet like SSH and allow no login, so whether they are busy cannot be told.
    awx.inventory["gpu_vms"] = {"hosts": vms, "vars": LYCEUM_VM | {"ansible_ssh_args": "-F /dev/null"}}
    del awx.inventory["gpu_hosts"]

    audit = awx.launch_schedule("Daily audit")
    assert audit.changed == 0
    assert "gpufleet_audit" in audit.artifacts, audit.output
    assert "gpufleet.core.reap" in audit.output
    assert "says what to run" in refused(awx.launch("gpufleet audit", gpufleet_audit_fail_on="warning"))

    assert "cannot be reached" in refused(awx.launch_schedule("Hourly reap"))
    passed(awx.launch("gpufleet reap", gpufleet_when_busy="evict"))
    assert (lab.lyceum.live_vms(), [vm.id for vm in lab.crusoe.live_vms()]) == ([], [young["id"]])

    # An answer is never a template.
    teardown = awx.launch("gpufleet teardown", gpufleet_confirm="{{ gpufleet_name }}", gpufleet_when_busy="evict")
    assert "Nothing was removed" in refused(teardown)
    passed(awx.launch("gpufleet teardown", gpufleet_confirm="research", gpufleet_when_busy="evict"))
    assert lab.crusoe.live_vms() == []


def test_a_plan_reaches_osmo_with_its_credential(awx, azure, aks_cluster, osmo):
    pool = {"vm_size": "Standard_NV36ads_A10_v5", "subnet_address_prefixes": ["10.0.7.0/24"], "node_count": 1}
    own = {"aks_resource_group": catalog.RESOURCE_GROUP, "aks_node_pools": {"gpu": pool}, "osmo_default_pool": "gpu"}
    awx.inventory["aks_clusters"] = {"hosts": {catalog.CLUSTER: own}}
    awx.environment |= azure.environment
    awx.credentials["OSMO"] = {"url": osmo.url, "token": osmo.environment["OSMO_TOKEN"]}

    plan = awx.launch("gpufleet plan")

    assert "OSMO pool gpu" in passed(plan)
    assert osmo.calls()
    assert azure.writes() + osmo.writes() == []
    assert awx.credentials["OSMO"]["token"] not in f"{plan.output}{plan.artifacts}"
