"""The example inventories, varied mechanically. Each variant means the same, or is refused by its key."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import inventory_forms as forms
import manual
import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pool_map import READERS
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pools.spec import (
    find_secrets,
    osmo_options,
)
from ansible_collections.gpufleet.core.plugins.plugin_utils._inventory.providers import provider_of
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.variables import VARIABLES
from inventory_forms import ENTRIES, edited, meaning, places
from lab import quick

EXAMPLES = sorted(path.stem for path in manual.EXAMPLES.glob("*.yml"))
# What the examples leave out, so that every kind of value is varied.
MORE = {
    "aks": {
        ("aks_node_pools", "gpu", "priority"): "Spot",
        ("aks_node_pools", "gpu", "spot_max_price"): 1.5,
        ("aks_node_pools", "gpu", "zones"): ["1", "2"],
        ("aks_node_pools", "gpu", "node_labels"): {"team": "vision"},
        ("aks_node_pools", "gpu", "osmo"): {"enabled": False},
        ("osmo_mode",): "configmap",
    },
    "anywhere": {("gpu_vm_ssh_public_keys",): forms.KEY},
    "crusoe": {
        ("cmk_node_pools", "h100", "node_taints"): ["a=b:NoSchedule", "c:NoExecute"],
        ("cmk_node_pools", "h100", "node_labels"): {"team": "vision"},
        ("cmk_node_pools", "h100", "node_pool_version"): "1.30",
        ("cmk_node_pools", "h100", "public_ip_type"): "static",
        ("cmk_purge",): True,
    },
    "eks": {
        ("eks_node_pools", "gpu-inf", "reservation", "end_date"): "2027-03-01T00:00:00Z",
        ("eks_node_pools", "gpu-inf", "reservation", "tags"): {"team": "vision"},
        ("eks_state",): "absent",
        ("gpufleet_wait_timeout",): 5400,
    },
    "hosts": {("nvidia_toolkit_engines",): ["docker", "crio"], ("gpufleet_allow_reboot",): False},
    "vms": {("gpu_vm_capacity_types",): ["spot", "on-demand"], ("gpu_vm_ssh_public_key",): forms.KEY},
}


def example(name):
    variables = {}
    for group in yaml.safe_load((manual.EXAMPLES / f"{name}.yml").read_text()).values():
        for each in (group.get("vars"), *group.get("hosts", {}).values()):
            variables |= each or {}
    for path, value in MORE.get(name, {}).items():
        variables = edited(variables, path, value)
    return variables


def outcome(variables):
    try:
        return meaning(variables)
    except FleetError as error:
        return str(error)


def is_option(path):
    """As opposed to a name that the user chose."""
    return len(path) != 2 and not {"node_labels", "tags", "osmo"} & set(path[:-1])


@pytest.mark.parametrize("name", EXAMPLES)
def test_any_value_or_key_may_be_untidy(name):
    clean = example(name)
    variants = [
        (path, spelling, None)
        for path, value in places(clean)
        if path[-1] not in forms.FOREIGN
        for spelling in forms.spellings(value)
    ]
    variants += [(path, value, f"{path[-1]} ") for path, value in places(clean) if len(path) > 1 and "osmo" not in path]
    expected = meaning(clean)

    assert len(variants) > 10
    assert [each for each in variants if outcome(edited(clean, *each)) != expected] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_misspelt_key_is_refused_with_the_nearest_one(name):
    clean = example(name)
    for path, value in places(clean):
        # EC2 has both region and regions, so a slip of one is as near to the other.
        if is_option(path) and path[-1] != "regions":
            key = path[-1]
            for slip in {key[:-2] + key[-1] + key[-2], key[:-1], key + "s"} - {key, "instance_type", *VARIABLES}:
                refusal = str(outcome(edited(clean, path, value, slip)))
                assert re.search(f"'{slip}'.*Did you mean '{key}'", refusal), refusal


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_value_of_the_wrong_kind_is_read_or_refused_by_its_key(name):
    clean = example(name)
    for path, value in places(clean):
        if isinstance(value, dict) or path[-1] in forms.FOREIGN:
            continue
        for wrong in ({"a": {"b": 1}}, [["a"]], 1.1, True):
            result = outcome(edited(clean, path, wrong))
            assert not isinstance(result, str) or path[-1].removeprefix("gpu_vm_") in result, (path, wrong)


@pytest.mark.parametrize("blank", [None, "", "  "])
@pytest.mark.parametrize(
    ("name", "path", "keys"),
    [
        ("eks", ("eks_node_pools", "gpu-inf"), ENTRIES["eks_node_pools"]),
        ("eks", ("eks_node_pools", "gpu-inf", "reservation"), ENTRIES["eks_node_pools"]["reservation"]["options"]),
        ("b200-fsx", ("eks_capacity_blocks", "march"), ENTRIES["eks_capacity_blocks"]),
        ("crusoe", ("cmk_node_pools", "h100"), ENTRIES["cmk_node_pools"]),
        ("aks", ("aks_node_pools", "gpu"), READERS),
    ],
    ids=["pool", "reservation", "block", "crusoe", "aks"],
)
def test_an_empty_setting_is_unset(name, path, keys, blank):
    clean = example(name)
    entry = dict(places(clean))[path]

    assert meaning(edited(clean, path, dict.fromkeys(keys, blank) | entry)) == meaning(clean)


@pytest.mark.parametrize(
    ("name", "path", "spellings"),
    [
        ("aks", ("aks_node_pools", "gpu", "priority"), ["spot", "SPOT"]),
        ("aks", ("aks_node_pools", "gpu", "zones"), [[1, 2], "2,1"]),
        ("aks", ("aks_node_pools", "gpu", "node_taints"), ["nvidia.com/gpu:no_schedule"]),
        ("aks", ("osmo_mode",), ["ConfigMap", "config_map"]),
        ("eks", ("eks_state",), ["Absent"]),
        ("eks", ("eks_node_pools", "gpu-inf", "strategy"), ["reserved_spot_on_demand", "Reserved-Spot-OnDemand"]),
        ("eks", ("gpufleet_wait_timeout",), ["90m", "1.5 hours", "1h30m", "PT1H30M", "01:30:00"]),
        (
            "eks",
            ("eks_node_pools", "gpu-inf", "reservation", "end_date"),
            [date(2027, 3, 1), datetime(2027, 3, 1, tzinfo=UTC), "2027/3/1", 20270301, "1 Mar 2027", "March 1st, 2027"],
        ),
        ("b200-fsx", ("eks_capacity_blocks", "march", "duration_hours"), ["7d", "1 week", "168h"]),
        ("hosts", ("nvidia_toolkit_engines",), ["Docker, CRI-O"]),
        ("vms", ("gpu_vm_provider",), ["Lyceum"]),
        ("vms", ("gpu_vm_capacity_types",), ["Spot, On_Demand", ["SPOT", "OnDemand"]]),
        ("vms", ("gpu_vm_hardware_profile",), [["h100"]]),
    ],
)
def test_choices_dates_and_durations_have_their_usual_spellings(name, path, spellings):
    clean = example(name)

    assert [each for each in spellings if outcome(edited(clean, path, each)) != meaning(clean)] == []


@pytest.mark.parametrize(
    ("name", "path", "value", "cause"),
    [
        ("hosts", ("nvidia_driver_version",), 580.10, "quotes"),
        ("hosts", ("nvidia_toolkit_version",), 1.20, "quotes"),
        ("hosts", ("nvidia_driver_cuda_version",), 12.10, "quotes"),
        ("hosts", ("nvidia_driver_kernel",), 6.10, "quotes"),
        ("cluster", ("gpu_stack_driver_version",), 580.10, "quotes"),
        ("cluster", ("gpufleet_gpu_selector",), {"cuda": 12.10}, "quotes"),
        ("cluster", ("gpu_stack_chart_version",), 25.10, "quotes"),
        ("crusoe", ("cmk_node_pools", "h100", "node_pool_version"), 1.30, "quotes"),
        ("crusoe", ("cmk_node_pools", "h100", "node_labels", "cuda"), 12.10, "quotes"),
        ("aks", ("aks_node_pools", "gpu", "node_labels", "cuda"), 12.10, "quotes"),
        ("eks", ("eks_node_pools", "gpu-inf", "reservation", "tags", "release"), 1.20, "quotes"),
        ("eks", ("eks_node_pools", "gpu-inf", "reservation", "end_date"), "01/02/2027", "not a date"),
        ("eks", ("eks_node_pools", "gpu-inf", "reservation", "end_date"), "2027-03-01 18:00 CST", "not a date"),
        ("eks", ("eks_node_pools", "gpu-inf", "reservation", "instance_count"), 1.5, "whole number"),
        ("eks", ("gpufleet_wait_timeout",), "1:30", "like 90m"),
        ("eks", ("gpufleet_when_busy",), "force", "one of fail, wait, evict"),
        ("eks", ("gpufleet_allow_replace",), "maybe", "true or false"),
        ("b200-fsx", ("eks_capacity_blocks", "march", "max_upfront_fee"), "15,000", "a number"),
        ("b200-fsx", ("eks_capacity_blocks", "march", "max_upfront_fee"), float("inf"), "a number"),
        ("b200-fsx", ("eks_capacity_blocks", "march", "max_upfront_fee"), "", "is empty"),
        ("cluster", ("gpu_stack_kind",), None, "is empty"),
        ("cluster", ("gpu_stack_time_slicing",), "", "is empty"),
        ("hosts", ("validate_host_gpu_count",), "", "is empty"),
        ("aks", ("osmo_purge",), "", "is empty"),
        ("aks", ("osmo_node_pools",), None, "is empty"),
        ("hosts", ("validate_host_workload_command",), "python -c 'print(1,2)'", "list of words"),
        ("vms", ("gpu_vm_expires_after",), "1 month", "like 90m"),
        ("vms", ("gpu_vm_expires_after",), "3M", "like 90m"),
        ("vms", ("gpu_vm_expires_after",), yaml.safe_load("8:00"), "with its unit"),
    ],
)
def test_what_is_in_doubt_is_never_guessed(name, path, value, cause):
    with pytest.raises(FleetError, match=f"{path[-1].removeprefix('gpu_vm_')}.*{cause}"):
        meaning(edited(example(name), path, value))


def test_no_two_choices_differ_only_in_what_is_ignored():
    for rules in VARIABLES.values():
        choices = rules.get("choices", ())
        assert len({re.sub(r"[\s_-]", "", each).lower() for each in choices}) == len(choices)


# It prints the variables named in `names` as a role's task reads them, and the pools.
SHOW = """
from ansible_collections.gpufleet.core.plugins.plugin_utils._inventory.providers import provider_of
from ansible_collections.gpufleet.core.plugins.plugin_utils._task.task import Task

class ActionModule(Task):
    def perform(self):
        pools = [provider_of(self.value).pools(self.value)] if self.value("eks_node_pools") else []
        return {"msg": [*map(self.value, self._task.args["names"]), *pools], "_ansible_verbose_always": True}
"""
PLAY = """
- hosts: all
  gather_facts: false
  tasks:
    - show: {{names: [eks_state, eks_journal, eks_when_busy, eks_purge]}}
"""
SITE = "- ansible.builtin.import_playbook: gpufleet.core.site"
UNTIDY = {
    "gpufleet_name": "research",
    "gpufleet_journal": "s3://acme/journal",
    "gpufleet_when_busy": "",
    "eks_journal": "",
    "eks_state": "Absent",
    "eks_purge": "yes",
    "eks_node_pools": {"gpu-inf ": {"protected": True, "gpu_limit": "8", "instance_categories": "g, p"}},
}
POOL = {"protected": True, "gpu_limit": 8, "instance_categories": ["g", "p"]}


@pytest.fixture
def check(tmp_path, tmp_path_factory):
    """Runs the playbooks' check, or another play that connects to nothing, in real Ansible."""

    def run(sources, *arguments, play=PLAY):
        (tmp_path / "play.yml").write_text(play.format())
        (tmp_path / "action_plugins").mkdir(exist_ok=True)
        (tmp_path / "action_plugins/show.py").write_text(SHOW)
        for name, text in sources.items():
            (tmp_path / name).write_bytes(text.encode())
        environment = {
            "PATH": os.defpath,
            "HOME": str(tmp_path),
            "LANG": "C.UTF-8",
            "ANSIBLE_COLLECTIONS_PATH": str(manual.ROOT / "collections"),
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
            **quick.for_python(tmp_path_factory.getbasetemp()),
        }
        command = [Path(sys.executable).with_name("ansible-playbook"), "play.yml", *arguments]
        command += [f"--inventory={name}" for name in sources]
        return subprocess.run(command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)

    return run


def printed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(each)["msg"] for each in re.findall(r"=> (\{\n.*?\n\})", done.stdout, re.S)]


def test_roles_see_the_clean_form_from_every_kind_of_file(check):
    sources = {}
    for suffix, write in (("yml", forms.as_yaml), ("json", forms.as_json), ("ini", forms.as_ini)):
        sources[f"plain.{suffix}"] = write(f"plain_{suffix}", f"plain-{suffix}", UNTIDY)
        sources[f"windows.{suffix}"] = forms.as_windows_saves(write(f"windows_{suffix}", f"windows-{suffix}", UNTIDY))

    # Ansible's own INI reader cannot take the mark.
    sources["windows.ini"] = sources["windows.ini"].removeprefix("\N{BYTE ORDER MARK}")

    done = check(sources)

    assert printed(done) == [["absent", "s3://acme/journal", "fail", True, {"gpu-inf": POOL}]] * len(sources)


def test_a_byte_order_mark_in_an_ini_file_is_named(check):
    done = check({"hosts.ini": forms.as_windows_saves("gpu01\n")}, play=SITE)

    assert done.returncode == 2
    assert "begins with a byte-order mark" in done.stdout


def test_an_extra_variable_is_read_like_any_other(check):
    inventory = forms.as_yaml("eks_clusters", "one", UNTIDY)

    done = check({"hosts.yml": inventory}, "-e", "gpufleet_when_busy=Wait eks_purge=no eks_state=")

    assert printed(done) == [["present", "s3://acme/journal", "wait", False, {"gpu-inf": POOL}]]


FORBIDS = """
- ansible.builtin.import_playbook: gpufleet.core.site
- hosts: all
  gather_facts: false
  vars: {{gpufleet_allow_reboot: false}}
  tasks:
    - show: {{names: [gpufleet_allow_reboot, nvidia_driver_allow_reboot]}}
"""


@pytest.mark.parametrize("consent", ["true", "yes", "True", "1"])
def test_a_play_that_forbids_beats_the_inventory_however_that_spells_its_consent(check, consent):
    done = check(
        {"hosts.ini": f"[gpu_hosts]\ngpu01\n[gpu_hosts:vars]\ngpufleet_allow_reboot={consent}\n"},
        "--skip-tags=validate",
        play=FORBIDS,
    )

    assert printed(done) == [[False, False]]


@pytest.mark.parametrize("name", ["gpu_vm_outputs", "eks_hold_nodes", "rolling_parallelism", "validate_host_burn"])
def test_an_unknown_variable_under_the_prefix_of_a_role_is_refused(name):
    with pytest.raises(FleetError, match=name):
        meaning(example("vms") | {name: "x"})


def test_the_variables_of_nvidias_own_role_are_let_be():
    theirs = {"nvidia_driver_package_state": "present", "nvidia_driver_ubuntu_branch": "535"}

    assert meaning(example("hosts") | theirs) == meaning(example("hosts"))


@pytest.mark.parametrize(
    ("groups", "variables", "provider"),
    [
        (["aks_clusters"], {"eks_node_pools": {}, "aks_node_pools": {"gpu": {}}}, "aks"),
        (["cmk_clusters"], {"eks_node_pools": {"gpu": {}}}, "cmk"),
        (["gpu_clusters"], {"eks_node_pools": {}}, "kubernetes"),
        (["mine"], {"eks_node_pools": {}, "cmk_node_pools": {"gpu": {}}}, "cmk"),
    ],
)
def test_a_clusters_group_says_which_provider_it_has(groups, variables, provider):
    assert provider_of((variables | {"inventory_hostname": "one", "group_names": groups}).get).name == provider


@pytest.mark.parametrize(
    ("groups", "cause"),
    [(["eks_clusters", "aks_clusters"], "is in both"), (["gpu_clusters"], "nothing reads"), (["mine"], "has both")],
)
def test_a_provider_is_never_guessed(groups, cause):
    variables = {"eks_node_pools": {"a": {}}, "aks_node_pools": {"b": {}}}

    with pytest.raises(FleetError, match=cause):
        provider_of((variables | {"inventory_hostname": "one", "group_names": groups}).get)


def test_a_token_under_an_untidy_key_is_masked():
    osmo = {"url": "https://osmo.example", "token ": "open-sesame"}

    assert osmo_options(osmo)["token"] in set(find_secrets({"osmo": osmo}))


MISSPELT = """
- hosts: localhost
  gather_facts: false
  vars: {{ansible_remote_tmp: $HOME/tmp}}
  tasks:
    - gpufleet.core.osmo_pools_info: {{bakend: a, token: open-sesame}}
      ignore_errors: true
      register: refused
    - ansible.builtin.debug:
        msg: "{{{{ refused }}}}"
"""


def test_a_module_names_a_misspelt_option_and_still_masks_its_secrets(check):
    done = check({}, "-vvv", play=MISSPELT)

    assert "Unknown key 'bakend' in the options. Did you mean 'backend'?" in done.stdout
    results = re.findall(r"=> (\{\n.*?\n\})", done.stdout, re.S)
    assert "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER" in results[0]
    assert "open-sesame" not in "".join(results)


HEAD = """
eks_clusters:
  vars: {gpufleet_name: research}
  hosts:
    ml-west: {eks_node_pools: {}}
    ml-east:
"""
SLIPS = {
    "a setting level with its pool": (
        "      eks_node_pools:\n        vision:\n        reservation: {instance_types: [g6e.4xlarge]}",
        "ml-east: eks_node_pools.reservation stands where a pool's name belongs",
    ),
    "a pool level with its map": (
        "      eks_node_pools:\n      vision: {gpu_limit: 8}",
        "ml-east: eks_node_pools is empty, and 'vision' beside it looks like a pool",
    ),
    "a variable level with its host": (
        "    eks_node_pools:\n      vision: {gpu_limit: 8}",
        "lists eks_node_pools as a host of eks_clusters, but it is a variable",
    ),
    "a reservation's setting level with it": (
        "      eks_node_pools:\n        vision: {reservation: , instance_count: 2}",
        "ml-east: Unknown key 'instance_count' in eks_node_pools.vision. It belongs under 'reservation'",
    ),
    "a pool's setting in its reservation": (
        "      eks_node_pools:\n        vision: {reservation: {gpu_limit: 8}}",
        "ml-east: eks_node_pools.vision.reservation.gpu_limit is indented too far",
    ),
    "a variable among the pools": (
        "      eks_node_pools:\n        vision:\n        eks_region: us-east-2",
        "ml-east: eks_node_pools.eks_region is indented too far",
    ),
    "a key that is like none": (
        "      eks_node_pools:\n        vision: {colour: []}",
        "ml-east: Unknown key 'colour' in eks_node_pools.vision. The valid keys are",
    ),
}


@pytest.mark.parametrize(("lines", "error"), SLIPS.values(), ids=SLIPS)
def test_a_slip_in_the_inventory_is_named_once_with_its_host_and_key(check, lines, error):
    done = check({"hosts.yml": HEAD + lines}, play=SITE)

    assert (done.returncode, (done.stdout + done.stderr).count(error)) == (2, 1), done.stdout
    assert "Origin" not in done.stdout + done.stderr


def test_an_error_that_many_hosts_share_is_printed_once(check):
    done = check({"hosts.ini": "[gpu_hosts]\ngpu[01:20]\n[gpu_hosts:vars]\ngpufleet_when_busy=force\n"}, play=SITE)

    assert (done.stdout + done.stderr).count("gpufleet_when_busy") == 1
    assert "gpu01, gpu02, gpu03 and 17 more" in done.stdout
