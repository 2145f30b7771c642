"""Inventories, options, kubeconfigs and names as people write them, through real Ansible."""

import base64
import json
import sys
from datetime import date

import inventory_forms as forms
import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

STRANGE = 'Zoë\'s "big" {{ 7 * 191 }} $(id) a/b?c#d'
RESERVATION = {
    "instance_types": ["g6e.4xlarge", "g6e.2xlarge"],
    "instance_count": 2,
    "end_date": "2099-03-01T00:00:00Z",
}
CLEAN = {
    "gpufleet_name": "research",
    "eks_region": "us-east-2",
    "eks_node_pools": {
        "gpu-inf": {"strategy": "reserved-spot-ondemand", "protected": True, "reservation": RESERVATION}
    },
}
UNTIDY = {
    "gpufleet_name": "research ",
    "gpufleet_when_busy": "",
    "gpufleet_wait_timeout": "20 min",
    "eks_region": " us-east-2",
    "eks_state": "Present",
    "eks_journal": "",
    "eks_node_pools": {
        "gpu-inf": {
            "strategy": "Reserved_Spot_OnDemand",
            "protected": "yes",
            "gpu_limit": None,
            "reservation": {
                "instance_types": "g6e.4xlarge, g6e.2xlarge",
                "instance_count": "2",
                "end_date": "1 March 2099",
            },
        }
    },
}


def test_every_form_of_an_inventory_gives_the_same_plan(aws, ansible, cluster, tmp_path):
    cluster.karpenter.install()

    def plan(name, text, *arguments):
        (tmp_path / name).write_bytes(text.encode())
        saved = tmp_path / f"{name}.plan"
        arguments += ("--check", "--tags", "capacity", "-e", f"gpufleet_plan_file={saved}")
        run = ansible.playbook("site.yml", tmp_path / name, *arguments)
        assert run.rc == 0, run.output
        return json.loads(saved.read_text())["steps"]

    clean = plan("clean.yml", forms.as_yaml("eks_clusters", "ml-east", CLEAN))
    assert any("2 x g6e.4xlarge" in step["reason"] for step in clean)

    for name, write in (("windows.yml", forms.as_yaml), ("windows.json", forms.as_json)):
        assert plan(name, forms.as_windows_saves(write("eks_clusters", "ml-east", UNTIDY))) == clean
    extra = "gpufleet_name=' research' gpufleet_wait_timeout=1h eks_purge=no gpufleet_allow_replace=off"
    assert (
        plan("hosts.ini", forms.as_ini("eks_clusters", "ml-east", UNTIDY).replace("\n", "\r\n"), "-e", extra) == clean
    )
    assert aws.writes() + cluster.writes() == []


@pytest.mark.parametrize("oldest", [False, True], ids=["ours", "oldest"])
def test_tidying_shows_no_secret_takes_dates_and_leaves_the_playbooks_their_variables(
    ansible, old_ansible, tmp_path, oldest
):
    pool = {"gpu_limit": "8", "extra_user_data": "SEALED", "pool_overrides": {"until": date(2027, 1, 1)}}
    variables = {
        "gpufleet_name": "research",
        "gpufleet_journal": "SEALED",
        "eks_journal": "",
        "eks_node_pools": {"gpu-inf": pool},
        "audit_vms": None,
        "validate_cluster_only_pools": "gpu-inf, gpu-train",
    }
    sealed = VaultLib().encrypt("open-sesame", VaultSecret(b"password")).decode()
    inventory = forms.as_yaml("eks_clusters", "one", variables)
    inventory = inventory.replace("SEALED", f"!vault {json.dumps(sealed)}")
    (tmp_path / "hosts.yml").write_text(inventory)
    (tmp_path / "password").write_text("password")
    seen = "{{ query('gpufleet.core.setting', 'eks_journal', 'audit_vms', 'validate_cluster_only_pools') }}"
    tasks = [
        {"set_fact": {"seen": seen}, "no_log": True},
        {"debug": {"msg": "{{ seen | to_json | b64encode }}"}},
    ]
    play = {"hosts": "all", "gather_facts": False, "vars": {"audit_vms": ["from-the-play"]}, "tasks": tasks}
    arguments = ("-vvv", "--vault-password-file", str(tmp_path / "password"))

    env = old_ansible if oldest else None

    checked = ansible.playbook("site.yml", tmp_path / "hosts.yml", "--tags", "hosts", *arguments, env=env)
    run = ansible.playbook([play], tmp_path / "hosts.yml", *arguments, env=env)

    assert (checked.rc, run.rc) == (0, 0), checked.output + run.output
    assert "open-sesame" not in checked.output + run.output
    assert json.loads(base64.b64decode(run.result["msg"])) == [
        "open-sesame",
        ["from-the-play"],
        ["gpu-inf", "gpu-train"],
    ]


def test_a_block_with_a_template_and_an_empty_journal_is_recorded_in_the_fleets(aws, ansible, cluster, tmp_path):
    block = {"instance_type": "p6-b200.48xlarge", "duration_hours": "7d", "max_upfront_fee": "{{ cap }}", "journal": ""}
    host = {"gpufleet_name": "research", "gpufleet_journal": str(tmp_path / "fleet"), "cap": 15000}
    host |= {"eks_node_pools": {"train": {"strategy": "static", "reservation": {"capacity_block": "march"}}}}
    host |= {"eks_capacity_blocks": {"march ": block}}
    cluster.karpenter.install("ReservedCapacity=true,StaticCapacity=true")

    run = ansible.playbook("site.yml", {"eks_clusters": {"hosts": {cluster.name: host}}}, "--tags=capacity")

    assert run.rc == 0, run.output
    assert len(aws.calls("PurchaseCapacityBlock")) == 1
    assert len(list((tmp_path / "fleet").rglob("ec2-capacity-block/**/*.json"))) == 1


def test_a_kubeconfig_may_have_several_contexts_and_an_exec_plugin(warm, cluster, other_cluster, tmp_path):
    for each in (cluster, other_cluster):
        each.add_node(f"{each.name}-gpu", labels={"nvidia.com/gpu.present": "true"})
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    (tmp_path / "log in.py").write_text(
        f"import json, os\nprint(json.dumps({credential} | {{'status': {{'token': os.environ['TOKEN']}}}}))"
    )
    login = {"apiVersion": credential["apiVersion"], "command": sys.executable, "args": [str(tmp_path / "log in.py")]}
    east, west = (yaml.safe_load(each.kubeconfig.read_text()) for each in (cluster, other_cluster))
    east["users"][0]["user"] = {"exec": login | {"env": [{"name": "TOKEN", "value": cluster.token}]}}
    both = west | {key: west[key] + east[key] for key in ("clusters", "users", "contexts")}
    (tmp_path / "config").write_bytes(forms.as_windows_saves(yaml.safe_dump(both)).encode())

    def nodes(**options):
        result = warm.module("k8s_gpu_node_info", kubeconfig=str(tmp_path / "config"), **options)
        return result["msg"] if result["failed"] else [node["name"] for node in result["nodes"]]

    assert nodes(context="") == ["ml-west-gpu"]
    assert nodes(context=" ml-east ") == nodes(cluster_name="ml-east") == ["ml-east-gpu"]
    assert "ml-north" in nodes(context="ml-north")


def test_a_proxys_password_shows_in_no_output(ansible, cluster):
    job = ansible.start_module(
        "k8s_gpu_node_info", kubeconfig=cluster.kubeconfig, proxy="ftp://me:hunter%402@127.0.0.1", verbose=True
    )
    run = job.wait()

    assert "is not a URL" in run.result["msg"]
    assert "ftp://me:" in run.output
    assert "hunter" not in run.output


def test_names_stay_text_on_their_way_to_an_api_and_back(aws, ansible, tmp_path):
    def declared(name):
        return {"name": name, "fleet": name, "instance_types": "g6e.4xlarge", "availability_zones": "us-east-2a"}

    tasks = [
        {"gpufleet.core.ec2_capacity_reservation": declared("{{ strange }}") | {"tags": {"note": "{{ strange }}"}}},
        {"gpufleet.core.ec2_capacity_reservation_info": {"fleet": "{{ strange }}"}, "register": "found"},
        {"set_fact": {"came_back": "{{ found.reservations[0].tags.note }}"}},
        {"gpufleet.core.ec2_capacity_reservation": declared("{{ came_back }}")},
    ]
    (tmp_path / "vars.yml").write_text(f"strange: !unsafe {json.dumps(STRANGE)}")

    run = ansible.playbook(
        [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}], [], "-e", f"@{tmp_path / 'vars.yml'}"
    )

    assert (run.rc, run.changed, run.result["changed"]) == (0, 1, False), run.output
    assert run.result["reservation"]["tags"]["note"] == STRANGE
    assert f"created reservation {STRANGE}" in run.stdout
    assert len(aws.ec2.live_reservations()) == 1
