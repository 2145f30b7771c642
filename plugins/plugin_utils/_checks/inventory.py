# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""What makes an inventory wrong, found before anything connects."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches

from ...module_utils._core.errors import FleetError, some, unknown_key
from ...module_utils._core.options import about, is_blank, tidy, validated
from ...module_utils._core.values import Json
from ...module_utils._host.driver.spec import driver_version, toolkit_version
from ...module_utils._kube.nodes.taints import DEFAULT_GPU_TAINT
from ...module_utils._providers.aws.blocks.spec import BlockSpec
from ...module_utils._providers.aws.karpenter.spec import PoolSpec
from ...module_utils._providers.crusoe.pools import spec as crusoe
from ...module_utils._vm.spec import VmSpec
from .._providers.pools import KUBERNETES, aks_pools, declared_pools, eks_blocks, eks_pools, osmo_settings, provider_of
from .._settings.variables import ENTRIES, FLEET_VARIABLES, Lookup, known_variables, role_options
from .._validation.rules import compile_rules
from .._vm import rules as _gpu_vm

ROLE_OUTPUTS = {
    "aks_changed_pools",
    "cmk_changed_pools",
    "eks_changed_pools",
    "gpu_stack_result",
    "gpu_taint_result",
    "gpu_vm_info",
    "gpu_vm_result",
    "gpufleet_audit",
    "nvidia_driver_result",
    "nvidia_toolkit_result",
    "validate_cluster_gpus",
    "validate_host_gpus",
    "validate_host_result",
}
# NVIDIA's own driver role has the same prefix as ours, and its variables may stay in an inventory.
NVIDIAS_ROLE = re.compile(
    r"nvidia_driver_((debian|rhel|ubuntu)_\w+|add_repos|branch|module_(file|params)|package_(state|version)"
    r"|persistence_mode_on|skip_reboot)"
)
# Low enough to catch two swapped letters.
NEAR_MISS = 0.88
LOOK_ALIKE = 0.8


def check_groups(wanted: Collection[str], groups: Mapping[str, Collection[str]], hosts: Collection[str]) -> list[str]:
    """Returns warnings: a look-alike such as cpu_hosts may well be meant."""
    # Ansible's INI reader takes the mark for a part of the first line.
    if any(host.startswith("\ufeff") for host in hosts):
        raise FleetError("An INI inventory begins with a byte-order mark. Save it as UTF-8 without one.")
    doubts = [
        f"The playbook does not know the group '{name}'. Did you mean '{nearest[0]}'?"
        for name in groups
        if (nearest := get_close_matches(name, wanted, n=1, cutoff=NEAR_MISS)) and not groups.get(nearest[0])
        if name not in wanted
    ]
    if wanted and {host for name in wanted for host in groups.get(name, ())}.isdisjoint(hosts):
        advice = (
            doubts[0] if doubts else "Pass an inventory with -i (if INI, with no byte-order mark), and check --limit."
        )
        raise FleetError(f"The inventory has no host for this run in any of the groups {some(wanted)}. {advice}")
    return doubts


def check_names(names: Iterable[str]) -> list[str]:
    """Refuse an unknown variable under one of our prefixes or close to one of our names, and warn of a look-alike."""
    names, known, doubts = list(names), set(known_variables()), []
    # Elsewhere a user's own gpu_provider is no slip.
    if not any(name.startswith("gpu_vm_") and name not in ROLE_OUTPUTS for name in names):
        known = {name for name in known if not name.startswith("gpu_vm_")}
    first_words = tuple({name.partition("_")[0] for name in known})
    for name in names:
        if name in known or name in ROLE_OUTPUTS or name.startswith(("ansible_", "_", "gpufleet_audit_")):
            continue
        if NVIDIAS_ROLE.fullmatch(name):
            continue
        if name.startswith("gpufleet_"):
            raise unknown_key(name, FLEET_VARIABLES, "the inventory")
        alike = get_close_matches(name, known, n=1, cutoff=LOOK_ALIKE)
        # In a short name, two swapped letters are a large part.
        if alike and (sorted(name) == sorted(alike[0]) or get_close_matches(name, alike, cutoff=NEAR_MISS)):
            raise FleetError(f"Unknown variable '{name}'. Did you mean '{alike[0]}'?")
        if role := next((each for each in role_options() if name.startswith(f"{each}_")), None):
            hint = f"Did you mean '{alike[0]}'? " if alike else ""
            raise FleetError(
                f"Unknown variable '{name}'. {hint}The prefix {role}_ is our role's, and 'ansible-doc -t role "
                f"gpufleet.core.{role}' lists its variables. If this one is your own, give it another prefix."
            )
        if alike and name.startswith(first_words):
            doubts.append(f"No role reads the variable '{name}'. Did you mean '{alike[0]}'?")
    return doubts


def check_role(role: str, value: Lookup) -> None:
    """`value` gives a variable's value, or None if it is not set."""
    if role not in role_options():
        raise unknown_key(role, role_options(), "roles")
    for name, rules in role_options()[role].items():
        if rules.get("required") and is_blank(value(name)):
            raise FleetError(f"{name} is not set, and the role {role} needs it. Set it in the inventory.")
    if check := ROLE_CHECKS.get(role):
        check(value)


def _identity(role: str, value: Lookup) -> Json:
    if (provider := provider_of(value)) != role:
        group = "gpu_clusters" if provider == KUBERNETES else f"{provider}_clusters"
        raise FleetError(f"The role {role} cannot manage a cluster of {group}. Put the host in {role}_clusters.")
    fleet = value(f"{role}_fleet") or value("gpufleet_name")
    if is_blank(fleet):
        raise FleetError("gpufleet_name is not set. Set it in the inventory: it marks what this fleet owns.")
    cluster = value(f"{role}_cluster_name") or value("inventory_hostname")
    return {"fleet": str(fleet), "cluster": str(cluster), "fleet_moved_from": value("gpufleet_moved_from")}


def _check_eks(value: Lookup) -> None:
    identity = _identity("eks", value)
    for variable, declared, parse in (
        ("eks_node_pools", eks_pools(value), PoolSpec.from_options),
        ("eks_capacity_blocks", eks_blocks(value), BlockSpec.from_options),
    ):
        for name, entry in declared.items():
            checked = validated(ENTRIES[variable], entry, f"{variable}.{name}")
            with about(f"In {variable}.{name}"):
                parse(checked | identity | {"name": name})


def _check_aks(value: Lookup) -> None:
    _identity("aks", value)
    pools = aks_pools(value)
    # The rest of OSMO's rules need the live pools, or differ in a teardown, and so are left to the module.
    overridden = [name for name, pool in pools.items() if pool.osmo and pool.osmo.get("enabled") is not False]
    if not osmo_settings(value) and overridden:
        raise FleetError(f"aks_node_pools has OSMO overrides for {some(overridden)}, but no OSMO. Set osmo_url.")


def _check_cmk(value: Lookup) -> None:
    taints = (value("cmk_gpu_taint"), value("gpufleet_gpu_taint"), DEFAULT_GPU_TAINT)
    shared = _identity("cmk", value) | {"gpu_taint": next(taint for taint in taints if taint is not None)}
    for name, pool in declared_pools("cmk", value).items():
        place = f"cmk_node_pools.{name}"
        options = validated(ENTRIES["cmk_node_pools"], pool, place)
        with about(f"In {place}"):
            spec = crusoe.CrusoePoolSpec.from_options(options | shared | {"name": name})
        if spec.present and not spec.product_name:
            raise FleetError(f"In {place}: product_name is not set. Give the VM type, such as h100-80gb-sxm-ib.8x.")


def check_vm(declaration: _gpu_vm.Declaration) -> None:
    place = "the gpu_vm_ variables"
    options = validated(_gpu_vm.MODULE_OPTIONS[declaration.provider], declaration.options, place)
    with about(f"In {place}"):
        VmSpec.from_options(options)


def _check_host(value: Lookup) -> None:
    for name, check in (("nvidia_driver_version", driver_version), ("nvidia_toolkit_version", toolkit_version)):
        if value(name) is not None:
            check(value(name), name)
    compile_rules(tidy("validate_host_rules", {"type": "list"}, value("validate_host_rules")) or ())


def _check_driver(value: Lookup) -> None:
    if is_blank(value("nvidia_driver_version")) and value("nvidia_driver_state") != "absent":
        raise FleetError(
            "nvidia_driver_version is not set. Give the exact version: -e nvidia_driver_version=580.178.04"
        )


# What a role's argument spec cannot say.
ROLE_CHECKS: dict[str, Callable[[Lookup], object]] = {
    "aks": _check_aks,
    "cmk": _check_cmk,
    "eks": _check_eks,
    "gpu_vm": lambda value: check_vm(_gpu_vm.declared(value)),
    "nvidia_driver": _check_driver,
    "validate_cluster": provider_of,
    "validate_host": _check_host,
}
