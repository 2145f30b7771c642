"""Finds what is wrong in an inventory, before anything connects."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches

from ...module_utils._core.errors import FleetError, some, unknown_key
from ...module_utils._core.options import about, is_blank
from ...module_utils._core.values import Json
from ...module_utils._gpu.health import Rules
from ...module_utils._gpu.repair import most_out
from ...module_utils._host.driver.dcgm import dcgm_version
from ...module_utils._host.driver.spec import driver_version, toolkit_version
from .._inventory.providers import CLUSTER_PROVIDERS, provider_of
from .._providers.base import ClusterProvider
from .._settings.reading import Settings, named_options
from .._settings.variables import FLEET_VARIABLES, ROLE_VARIABLES, VARIABLES
from .._validation.rules import compile_rules
from .._vm.rules import declared

ROLE_OUTPUTS = {
    *(f"{provider.role}_changed_pools" for provider in CLUSTER_PROVIDERS),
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
    """Refuse an inventory with no host for this run. A group like one of ours, such as cpu_hosts, gets a warning."""
    # Ansible's INI reader takes the mark for a part of the first line.
    if any(host.startswith("\ufeff") for host in hosts):
        raise FleetError("An INI inventory begins with a byte-order mark. Save it as UTF-8 without one.")
    for group in (each for each in groups if each != "all"):
        for name in filter(VARIABLES.__contains__, groups[group]):
            raise FleetError(
                f"The inventory lists {name} as a host of {group}, but it is a variable. "
                "Indent it under its host, or put it under the group's vars."
            )
    doubts = [
        f"The playbook does not know the group '{name}'. Did you mean '{nearest[0]}'?"
        for name in groups
        if (nearest := get_close_matches(name, wanted, n=1, cutoff=NEAR_MISS)) and not groups.get(nearest[0])
        if name not in wanted
    ]
    if wanted and {host for name in wanted for host in groups.get(name, ())}.isdisjoint(hosts):
        usual = "Pass an inventory with -i, in UTF-8 (if INI, with no byte-order mark), and check --limit."
        advice = doubts[0] if doubts else usual
        raise FleetError(f"The inventory has no host for this run in any of the groups {some(wanted)}. {advice}")
    return doubts


def check_names(names: Iterable[str]) -> list[str]:
    """Refuse an unknown variable under one of our prefixes or close to one of our names, and warn of a look-alike."""
    names, known, doubts = list(names), set(VARIABLES), []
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
        close = get_close_matches(name, known, cutoff=LOOK_ALIKE)
        alike = sorted(close, key=lambda each: sorted(each) != sorted(name))[:1]
        # In a short name, two swapped letters are a large part.
        if alike and (sorted(name) == sorted(alike[0]) or get_close_matches(name, alike, cutoff=NEAR_MISS)):
            raise FleetError(f"Unknown variable '{name}'. Did you mean '{alike[0]}'?")
        if role := next((each for each in ROLE_VARIABLES if name.startswith(f"{each}_")), None):
            hint = f"Did you mean '{alike[0]}'? " if alike else ""
            raise FleetError(
                f"Unknown variable '{name}'. {hint}The prefix {role}_ is our role's, and 'ansible-doc -t role "
                f"gpufleet.core.{role}' lists its variables. If this one is your own, give it another prefix."
            )
        if alike and name.startswith(first_words):
            doubts.append(f"No role reads the variable '{name}'. Did you mean '{alike[0]}'?")
        # Only a doubt, since a name in capitals may be the user's own, for a program's environment.
        elif name.lower() in known and name.lower() not in names:
            doubts.append(f"No role reads the variable '{name}'. Did you mean '{name.lower()}'?")
    return doubts


def check_host(
    variables: Json, value: Settings, roles: Iterable[str], is_template: Callable[[object], bool]
) -> list[str]:
    """Refuse what is wrong in one host's variables, as far as these roles need them. Returns warnings."""
    doubts = check_names(variables)
    # A template may rest on a later task, and is checked when it is read.
    for name in (name for name in VARIABLES if name in variables and not is_template(variables[name])):
        value(name)
    for role in roles:
        for name in (name for name, rules in ROLE_VARIABLES[role].items() if rules.get("required")):
            if is_blank(value(name)):
                raise _missing(name, role, variables)
        _check_role(role, value)
    return doubts


def _missing(name: str, role: str, variables: Json) -> FleetError:
    if name not in variables:
        return FleetError(f"{name} is not set, and the role {role} needs it. Set it in the inventory.")
    keys = {
        key for provider in CLUSTER_PROVIDERS if name == f"{provider.role}_node_pools" for key in provider.pool_keys
    }
    for other, written in variables.items():
        if isinstance(written, Mapping) and written and set(written) <= keys:
            return FleetError(f"{name} is empty, and '{other}' beside it looks like a pool. Indent it under {name}.")
    return FleetError(f"{name} is empty, and the role {role} needs it. If its lines follow, indent them under it.")


def _check_role(role: str, value: Settings) -> None:
    provider = provider_of(value)
    if any(each.role == role for each in CLUSTER_PROVIDERS):
        if not isinstance(provider, ClusterProvider) or provider.role != role:
            raise FleetError(
                f"The role {role} cannot manage a cluster of {provider.group}. Put the host in {role}_clusters."
            )
        if not provider.fleet(value):
            raise FleetError("gpufleet_name is not set. Set it in the inventory: it marks what this fleet owns.")
        provider.check(value)
        _check_sharing(provider, value)
    elif check := {"gpu_vm": declared, "nvidia_driver": _check_driver, "validate_host": _check_pins}.get(role):
        check(value)


def _check_sharing(provider: ClusterProvider, value: Settings) -> None:
    """Refuse a pool whose labels would ask for sharing that no GPU stack of ours is there to give."""
    kind = value("gpu_stack_kind")
    for name, (sharing, _taints) in provider.stack_needs(value).items():
        place = f"{provider.role}_node_pools.{name}"
        if sharing.splits and kind != "operator":
            raise FleetError(f"{place}.mig_profile needs the GPU Operator. Set gpu_stack_kind to operator.")
        if sharing.divides and kind in (None, "none"):
            raise FleetError(
                f"{place}.time_slicing needs a GPU stack. Set gpu_stack_kind to device_plugin or operator."
            )
        with about(f"In {place}"):
            sharing.require_strategy(value("gpu_stack_mig_strategy"))
        if sharing.mig_profile and value("gpu_stack_mig_profile"):
            raise FleetError(f"gpu_stack_mig_profile is for every GPU node, and {place} has its own. Keep one of them.")


def _check_pins(value: Settings) -> None:
    checks = {"nvidia_driver_version": driver_version, "nvidia_toolkit_version": toolkit_version}
    for name, check in (checks | {"validate_host_dcgm_version": dcgm_version}).items():
        if value(name) is not None:
            check(value(name), name)
    compile_rules(value("validate_host_rules") or ())
    most_out(value("gpu_repair_max_out"), 0, "gpu_repair_max_out")
    with about("In the validate_host_ variables"):
        Rules.from_options(
            {"ignore_health": []} | named_options(value, "validate_host", "ignore_health", "xid_actions")
        )


def _check_driver(value: Settings) -> None:
    if is_blank(value("nvidia_driver_version")) and value("nvidia_driver_state") != "absent":
        raise FleetError(
            "nvidia_driver_version is not set. Give the exact version: -e nvidia_driver_version=580.178.04"
        )
