"""The VM modules through Ansible, and beside the vendor's own CLI."""

import json

import pytest
from lab.crusoe.signing import SECRET_KEY
from lab.lyceum.catalog import API_KEY
from vm_driver import PUBLIC_KEY, actions

OWNER = {"fleet": "research", "name": "train-01"}


@pytest.fixture
def clouds(lab, ansible):
    yield lab
    ansible.reset()
    lab.lyceum.reset()
    lab.crusoe.reset()


@pytest.mark.parametrize("provider", ["lyceum", "crusoe"])
def test_a_life_in_one_play_shows_no_secret(clouds, ansible, provider):
    service, module = getattr(clouds, provider), f"gpufleet.core.{provider}_vm"
    own = {
        "lyceum": {"hardware_profile": "l40s"},
        "crusoe": {"hardware_profile": "l40s-48gb", "location": "us-east1-a"},
    }
    vm = OWNER | own[provider] | {"ssh_public_key": PUBLIC_KEY, "wait_timeout": 60}
    vm |= {"ssh_port": service.ssh_port} if provider == "crusoe" else {}
    tasks = [
        {f"{module}_availability_info": own[provider] | {"gpu_count": 1}},
        {module: vm, "check_mode": True},
        {module: vm},
        {module: vm},
        {f"{module}_info": {"fleet": "research"}},
        {module: OWNER | {"state": "absent", "when_busy": "evict"}},
    ]

    run = ansible.playbook(
        [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}], {"all": {}}, "-vvv", "--diff"
    )

    assert run.rc == 0, run.output
    offered, planned, created, again, listed, ended = (task["result"] for task in run.tasks)
    assert [offer["hourly_cost"] for offer in offered["offers"]] == [1.19 if provider == "lyceum" else None]
    assert (planned["plan"], actions(created), again["changed"]) == (created["plan"], ["create"], False)
    assert [each["id"] for each in listed["vms"]] == [created["vm"]["id"]] == ended["terminated"]
    assert (service.live_vms(), len(service.writes())) == ([], 2)
    written = run.output + "".join(path.read_text() for path in ansible.journal.rglob("*.json"))
    assert [secret for secret in (API_KEY, SECRET_KEY) if secret in written] == []


def test_a_private_key_is_neither_sent_nor_shown(clouds, ansible):
    body = "bm90IGEgcmVhbCBrZXksIG9ubHkgaXRzIHNoYXBl"
    key = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{body}\n-----END OPENSSH PRIVATE KEY-----\n"

    run = ansible.start_module("lyceum_vm", verbose=True, hardware_profile="h100", ssh_public_key=key, **OWNER).wait()

    assert "holds a private key" in run.result["msg"]
    # Ansible quotes the failing task's own source lines, which is not the module's doing.
    assert body not in json.dumps(run.result)
    assert clouds.lyceum.calls() == []


def test_the_vendors_cli_lists_our_vm_and_we_adopt_its(clouds, ansible, lyceum_cli):
    ours = ansible.module("lyceum_vm", hardware_profile="h100", gpu_count=8, ssh_public_key=PUBLIC_KEY, **OWNER)["vm"]

    listed = json.loads(lyceum_cli.vm("list", "--json"))
    rows = listed["vms"] if isinstance(listed, dict) else listed
    assert [(row["vm_id"], row["display_name"], row["gpu_count"]) for row in rows] == [
        (ours["id"], ours["provider_name"], 8)
    ]

    lyceum_cli.vm("start", "-h", "a100", "-g", "2", "-k", PUBLIC_KEY, "-n", "from-the-cli", "--async")
    (theirs,) = (vm for vm in clouds.lyceum.live_vms() if vm.name == "from-the-cli")
    result = ansible.module("lyceum_vm", fleet="research", name="adopted", id=theirs.id)

    assert actions(result) == ["adopt", "rename"]
    assert [result["vm"][key] for key in ("id", "hardware_profile", "gpu_count", "status")] == [
        theirs.id,
        "a100",
        2,
        "ready",
    ]
    assert len(clouds.lyceum.live_vms()) == 2


@pytest.mark.parametrize("vms", ["crusoe"], indirect=True)
def test_a_crusoe_vm_joins_its_infiniband_partition(vms):
    vms.converge(hardware_profile=vms.large, transport_partition_id="4e1f")

    [created] = vms.service.calls("create_vm")
    assert created.params["host_channel_adapters"] == [{"transport_partition_id": "4e1f"}]


@pytest.mark.parametrize("vms", ["crusoe"], indirect=True)
def test_a_crusoe_vm_that_has_crashed_is_failed_and_not_awaited(vms):
    vms.converge()
    vms.service.live_vms()[0].course = ("STATE_CRASHED", 0.0, "STATE_CRASHED")

    assert [vm["status"] for vm in vms.list()] == ["failed"]
