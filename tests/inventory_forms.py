"""What a host's variables mean to the collection, and the ways in which a person might have written them."""

import json

import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._core.options import tidied, validated
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.spec import BlockSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter.spec import PoolSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.spec import CrusoePoolSpec
from ansible_collections.gpufleet.core.plugins.plugin_utils._checks import inventory as _inventory
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers import pools as _pools
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings import variables as _variables
from ansible_collections.gpufleet.core.plugins.plugin_utils._vm import rules as _gpu_vm

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
ROLE_BY_VARIABLE = {
    "eks_node_pools": "eks",
    "aks_node_pools": "aks",
    "cmk_node_pools": "cmk",
    "gpu_vm_provider": "gpu_vm",
}
# They are another program's documents, which are handed on as they are.
FOREIGN = ("class_overrides", "pool_overrides", "extra_user_data")


def meaning(written):
    """The checked declarations that the modules would act on. Raises FleetError as the playbooks' check does."""
    known = _variables.known_variables()
    _inventory.check_names(written)
    ours = {name: value for name, value in written.items() if name in known}
    variables = {"inventory_hostname": "one", "group_names": []} | written
    variables |= {name: _variables.clean_form(name, each, lambda *default: None) for name, each in ours.items()}
    value, owner = variables.get, {"fleet": "research", "cluster": "one", "gpu_taint": "", "fleet_moved_from": None}
    for role in ("validate_host", *(role for name, role in ROLE_BY_VARIABLE.items() if name in ours)):
        _inventory.check_role(role, value)

    def specs(kind, variable, entries):
        options = _variables.ENTRIES[variable]
        return [kind.from_options(validated(options, each, name) | owner | {"name": name}) for name, each in entries]

    maps = (*_variables.ENTRIES, "aks_node_pools")
    plain = {name: each for name, each in ours.items() if name not in maps and not name.startswith("gpu_vm_")}
    return {
        "eks": specs(PoolSpec, "eks_node_pools", _pools.eks_pools(value).items()),
        "blocks": specs(BlockSpec, "eks_capacity_blocks", _pools.eks_blocks(value).items()),
        "cmk": specs(CrusoePoolSpec, "cmk_node_pools", _pools.declared_pools("cmk", value).items()),
        "aks": _pools.aks_pools(value),
        "vm": "gpu_vm_provider" in ours and _gpu_vm.declared(value),
        "rest": tidied(known, {name: variables[name] for name in plain}),
    }


def places(document, path=()):
    """Each key of ours, at any depth, with its value."""
    for key, value in document.items():
        yield (*path, key), value
        if isinstance(value, dict) and key not in FOREIGN:
            yield from places(value, (*path, key))


def edited(document, path, value, key=None):
    """A copy with another value at `path`, and perhaps under another key."""
    first, *rest = path
    if rest:
        return document | {first: edited(document[first], rest, value, key)}
    return {name: each for name, each in document.items() if name != first} | {key or first: value}


def spellings(value):
    """Other ways to write a value that leave no doubt of it."""
    if isinstance(value, bool):
        return ["yes", "True", " on ", 1] if value else ["no", "FALSE", "off", 0]
    if isinstance(value, int):
        return [str(value), f" {value} ", float(value)]
    if isinstance(value, float):
        return [str(value), f"{value} "]
    if isinstance(value, str):
        return [f" {value}", f"{value}\t", f"{value}\r\n", f"{value}\N{NO-BREAK SPACE}"]
    if isinstance(value, list):
        texts = [",".join(value), ", ".join(value) + ",", json.dumps(value), f"[{', '.join(value)}]"]
        return [*texts, [f" {item} " for item in value], [*value, None, ""]]
    return []


def as_yaml(group, host, variables):
    return yaml.safe_dump({group: {"hosts": {host: variables}}}, allow_unicode=True)


def as_json(group, host, variables):
    return json.dumps({group: {"hosts": {host: variables}}}, indent=2)


def as_ini(group, host, variables):
    lines = (f"{name} = {as_argument(value)}" for name, value in variables.items())
    return "\n".join([f"[{group}]", host, "", f"[{group}:vars]", *lines, ""])


def as_argument(value):
    return value if isinstance(value, str) else json.dumps(value)


def as_windows_saves(text):
    return "\N{BYTE ORDER MARK}" + text.replace("\n", "\r\n")
