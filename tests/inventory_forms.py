"""What a host's variables mean to the collection, and the ways in which a person might have written them."""

import json
from dataclasses import replace

import yaml
from ansible_collections.gpufleet.core.plugins.module_utils._core.options import validated
from ansible_collections.gpufleet.core.plugins.module_utils._fleet.placement.sellers import given_options, options_of
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.spec import BlockSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.karpenter.spec import PoolSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.pool_map import parse_pools
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.spec import CrusoePoolSpec
from ansible_collections.gpufleet.core.plugins.module_utils._providers.google.pools import spec as gke_spec
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.aws import provider as eks
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.azure.provider import AksProvider
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.crusoe import provider as cmk
from ansible_collections.gpufleet.core.plugins.plugin_utils._providers.google.provider import GkeProvider
from ansible_collections.gpufleet.core.plugins.plugin_utils._settings.variables import VARIABLES
from ansible_collections.gpufleet.core.plugins.plugin_utils._vm.rules import declared
from host_variables import check

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
ROLE_BY_VARIABLE = {
    "eks_node_pools": "eks",
    "aks_node_pools": "aks",
    "cmk_node_pools": "cmk",
    "gke_node_pools": "gke",
    "gpu_vm_provider": "gpu_vm",
    "gpu_vm_providers": "gpu_vm",
}
ENTRIES = {"eks_node_pools": eks.POOL_SPEC, "eks_capacity_blocks": eks.BLOCK_SPEC, "cmk_node_pools": cmk.POOL_SPEC}
# They are another program's documents, which are handed on as they are.
FOREIGN = ("class_overrides", "pool_overrides", "extra_user_data")


def meaning(written):
    """The checked declarations that the modules would act on. Raises FleetError as the playbooks' check does."""
    value = check(written, "validate_host", *(role for name, role in ROLE_BY_VARIABLE.items() if name in written))
    owner = {"fleet": "research", "cluster": "one", "gpu_taint": "", "fleet_moved_from": None}

    def specs(kind, variable, entries):
        return [
            kind.from_options(validated(ENTRIES[variable], each, name) | owner | {"name": name})
            for name, each in entries.items()
        ]

    maps = (*ENTRIES, "aks_node_pools", "gke_node_pools")
    plain = [name for name in written if name in VARIABLES and name not in maps and not name.startswith("gpu_vm_")]
    return {
        "eks": specs(PoolSpec, "eks_node_pools", eks.EksProvider().pools(value)),
        "blocks": specs(BlockSpec, "eks_capacity_blocks", eks.declared_blocks(value)),
        "cmk": specs(CrusoePoolSpec, "cmk_node_pools", cmk.CmkProvider().pools(value)),
        "aks": parse_pools(AksProvider().pools(value)),
        "gke": gke_spec.parse_pools(GkeProvider().pools(value), "gke_node_pools"),
        "vm": bool({"gpu_vm_provider", "gpu_vm_providers"} & set(written)) and as_read(declared(value)),
        "rest": {name: value(name) for name in plain},
    }


def as_read(vm):
    """provider_options is handed to the module as it was written, and read there."""
    if "provider_options" not in vm.connection:
        return vm
    read = {name: options_of(name, own) for name, own in given_options(vm.connection).items()}
    return replace(vm, connection=vm.connection | {"provider_options": read})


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
