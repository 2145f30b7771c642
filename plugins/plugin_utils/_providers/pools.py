# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Which provider a cluster has, and its declared pools under the names that they have there."""

from __future__ import annotations

from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import about, tidied
from ...module_utils._core.values import Json, dig
from ...module_utils._providers.azure.osmo.spec import OSMO_OPTIONS
from ...module_utils._providers.azure.pool_map import NodePool, parse_pools
from .._settings.variables import MOVED_FROM, Lookup, entries
from .aws.guide import by_pool_name, with_block_terms

PROVIDERS = ("eks", "aks", "cmk")
KUBERNETES = "kubernetes"
# Where the playbooks and the roles register the survey.
SURVEY = "__gpufleet_survey"


def provider_of(value: Lookup) -> str:
    """Return a cluster's provider. Its group decides, and for a host in none of ours, the pools that it declares."""
    host, groups = value("inventory_hostname"), value("group_names") or ()
    by_group = [each for each in PROVIDERS if f"{each}_clusters" in groups]
    if len(by_group) > 1:
        raise FleetError(f"{host} is in both {by_group[0]}_clusters and {by_group[1]}_clusters. Keep it in one.")
    if by_group:
        return by_group[0]
    defined = [each for each in PROVIDERS if value(f"{each}_node_pools") is not None]
    with_pools = [each for each in defined if value(f"{each}_node_pools")]
    if "gpu_clusters" in groups and with_pools:
        raise FleetError(
            f"{host} is in gpu_clusters, where nothing reads {with_pools[0]}_node_pools. "
            f"Move the host to {with_pools[0]}_clusters, or set that variable only for that group."
        )
    if {"gpu_clusters", "gpu_hosts", "gpu_vms"} & set(groups):
        return KUBERNETES
    if len(possible := with_pools or defined) > 1:
        raise FleetError(
            f"{host} has both {possible[0]}_node_pools and {possible[1]}_node_pools. "
            f"Put it in its provider's group, such as {possible[0]}_clusters."
        )
    return possible[0] if possible else KUBERNETES


def pools_by_key(provider: str, value: Lookup) -> dict[str, Json]:
    """Return a host's pools as the inventory names them. It has none at another provider than its own."""
    variable = f"{provider}_node_pools"
    pools = entries(variable, value(variable)) if provider_of(value) == provider else {}
    return by_pool_name(pools) if provider == "eks" else pools


def kept_names(provider: str, value: Lookup) -> dict[str, str]:
    """Map each renamed pool's key to its name at the provider. Without a survey, `moved_from` is taken at its word."""
    found = dig(value(SURVEY), "names", value("inventory_hostname"))
    if found is not None:
        return {str(key): str(name) for key, name in found.items()}
    pools = pools_by_key(provider, value)
    return {key: str(pool[MOVED_FROM]).strip() for key, pool in pools.items() if pool.get(MOVED_FROM)}


def declared_pools(provider: str, value: Lookup) -> dict[str, Json]:
    """Return each pool's options under its name at the provider."""
    names, pools = kept_names(provider, value), dict[str, Json]()
    for key, written in pools_by_key(provider, value).items():
        if (name := names.get(key, key)) in pools:
            raise FleetError(f"{provider}_node_pools has {name}, and a pool that has moved from it. Keep one of them.")
        pools[name] = {option: each for option, each in written.items() if option != MOVED_FROM}
        if (replaced := str(written.get("replaces")).strip()) in names:
            pools[name]["replaces"] = names[replaced]
    return pools


def eks_blocks(value: Lookup) -> dict[str, Json]:
    return entries("eks_capacity_blocks", value("eks_capacity_blocks")) if provider_of(value) == "eks" else {}


def eks_pools(value: Lookup) -> dict[str, Json]:
    blocks = eks_blocks(value)
    return {name: with_block_terms(pool, blocks) for name, pool in declared_pools("eks", value).items()}


def aks_pools(value: Lookup) -> dict[str, NodePool]:
    pools = declared_pools("aks", value)
    with about("In aks_node_pools"):
        return parse_pools(pools)


def osmo_settings(value: Lookup) -> Json:
    """Empty for a cluster without OSMO. OSMO_URL alone does not count, as it would reach every cluster of the run."""
    spec = {f"osmo_{key}": rules for key, rules in OSMO_OPTIONS.items()}
    given = tidied(spec, {name: value(name) for name in spec})
    if default := given.get("osmo_default_pool"):
        given["osmo_default_pool"] = kept_names("aks", value).get(default, default)
    return {name.removeprefix("osmo_"): setting for name, setting in given.items()}
