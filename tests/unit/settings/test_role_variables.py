"""Every variable that a role documents is read, and reaches the module that it is meant for."""

import importlib
from datetime import date
from pathlib import Path

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.options import SECONDS, SELECTOR, has_form
from ansible_collections.gpufleet.core.plugins.module_utils._fleet.providers import CLOUDS
from ansible_collections.gpufleet.core.plugins.module_utils._providers.vm_modules import vm_options
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.aws.provider import EksProvider, declared_blocks
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.crusoe.provider import CmkProvider
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.reading import plain
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.variables import ROLE_VARIABLES
from ansible_collections.gpufleet.core.plugins.plugin_utils._vm.rules import ROLE_ONLY, declared
from host_variables import settings
from inventory_forms import KEY

ROOT = Path(__file__).resolve().parents[3]
VM_HOST = {"gpufleet_name": "research", "gpu_vm_provider": "crusoe", "gpu_vm_ssh_public_key": KEY}
VM_VALUES = {
    **dict.fromkeys(("name", "moved_from", "location", "image", "id", "fleet", "journal"), "other"),
    **dict.fromkeys(("gpu_count", "disk_gib", "max_hourly_cost", "hourly_price", "settle_timeout", "wait_timeout"), 7),
    **dict.fromkeys(("protected", "allow_replace", "create_before_destroy", "wait_for_stock"), True),
    **{name: ["other"] for name in ("security_groups", "subnet_ids", "reservation_ids")},
    "gpus": ["8 x H100"],
    "countries": ["eu"],
    "state": "stopped",
    "transport_partition_id": "4e1f",
    "on_failure": "keep",
    "expires_after": "2h",
    "ssh_public_key": f"{KEY} me",
    "hardware_profile": ["h100"],
    "capacity_types": ["spot"],
}
# The roles that hand all their variables but these to one module.
HANDED_ON = {
    "aks": ("aks_node_pools", ()),
    "gpu_stack": ("gpu_stack", ("connection", "manifests", "manifests_namespace", "helm_binary")),
    "gpu_taint": ("gpu_taint", ("connection",)),
    "nvidia_driver": ("nvidia_driver", ()),
    "nvidia_toolkit": ("nvidia_toolkit", ()),
    "osmo": ("osmo_pools", ()),
}


@pytest.mark.parametrize(
    "option", sorted({name.removeprefix("gpu_vm_") for name in ROLE_VARIABLES["gpu_vm"]} - set(ROLE_ONLY))
)
def test_each_variable_of_a_vm_reaches_its_module(option):
    provider = next(
        name
        for name, cloud in CLOUDS.items()
        if option in vm_options(cloud) and (option != "state" or name == "crusoe")
    )
    options = declared(settings(VM_HOST | {"gpu_vm_provider": provider, f"gpu_vm_{option}": VM_VALUES[option]})).options

    assert options[option] == VM_VALUES[option]
    assert declared(settings(VM_HOST)).options.get(option) != VM_VALUES[option]


def argument_spec(module, monkeypatch):
    """The spec that a module's main() gives to Ansible."""

    class Given(Exception):
        pass

    def keep(_module, argument_spec, **_rules):
        raise Given(argument_spec)

    monkeypatch.setattr("ansible.module_utils.basic.AnsibleModule.__init__", keep)
    with pytest.raises(Given) as given:
        importlib.import_module(f"ansible_collections.gpufleet.core.plugins.modules.{module}").main()
    return given.value.args[0]


@pytest.mark.parametrize("role", HANDED_ON)
def test_each_variable_that_is_handed_on_is_an_option_and_is_read_in_the_same_way(role, monkeypatch):
    module, own = HANDED_ON[role]
    spec = argument_spec(module, monkeypatch)
    variables = {name.removeprefix(f"{role}_"): rules for name, rules in ROLE_VARIABLES[role].items()}

    assert set(variables) - set(spec) == set(own)
    for form in (SECONDS, SELECTOR):
        assert {name for name in variables if has_form(variables[name], form)} == {
            name for name in variables if has_form(spec.get(name, {}), form)
        }


def test_every_other_variable_is_read_by_its_name():
    source = " ".join(path.read_text() for path in ROOT.glob("plugins/plugin_utils/**/*.py"))
    own = {role: names for role, (_module, names) in HANDED_ON.items()} | {"gpu_vm": ROLE_ONLY}
    unread = [
        name
        for role, variables in ROLE_VARIABLES.items()
        for name in variables
        if (option := name.removeprefix(f"{role}_")) in own.get(role, [option])
        if f'"{name}"' not in source and f'_{option}"' not in source and (role in own or f'"{option}"' not in source)
    ]

    assert unread == []


def test_the_entries_of_pools_and_blocks_are_tidied():
    pool = {"gpu_limit": "8", "pool_overrides": {"until": date(2027, 1, 1)}}
    block = {"max_upfront_fee": "15000", "availability_zones": "", "journal": ""}
    counts = {"idle": {"count": "0"}, "fixed ": {"count": "2"}, "scaled": {"count": ""}}
    value = settings({"eks_node_pools": {"a": pool}, "eks_capacity_blocks": {"march": block}, "cmk_node_pools": counts})

    assert plain(EksProvider().pools(value)) == {"a": {"gpu_limit": 8, "pool_overrides": {"until": "2027-01-01"}}}
    assert declared_blocks(value) == {"march": {"max_upfront_fee": 15000}}
    assert CmkProvider().pools(value) == {"idle": {"count": 0}, "fixed": {"count": 2}, "scaled": {}}
