# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: cluster
short_description: What the inventory says about the current host's cluster
version_added: 0.1.0
description:
  - Lets one task serve every kind of cluster. The collection's roles use it for their defaults.
  - A host's group, such as C(eks_clusters), says which provider it has. For a host in none of our groups, the map of
    pools that it sets does. Any other cluster is found in the kubeconfig by the host's name.
  - C(gpufleet_connection) adds to those options.
author: The gpufleet.core developers (!UNKNOWN)
options:
  _terms:
    description:
      - V(provider) gives V(eks), V(aks), V(cmk) or V(kubernetes).
      - V(connection) gives the connection options of the C(k8s_) modules.
      - V(pool_connection) gives them without the cluster's name, for the modules of Karpenter's and Azure's pools.
      - V(aws_connection), V(azure_connection) and V(crusoe_connection) give only those of that cloud's own API.
      - V(node_pools) gives the names of the Karpenter GPU pools that are to exist.
      - V(eks_pools) gives the options of every declared Karpenter pool, by its name in the cluster.
      - V(eks_blocks) gives the options of every declared Capacity Block, by its name.
      - V(aks_pools) gives the settings of every declared AKS pool, by its name at Azure.
      - V(aks_node_pools) gives the names of the AKS GPU pools that are to exist.
      - V(aks_standing_pools) gives those of them that are never to be without a node.
      - V(osmo) gives the host's C(osmo_) settings as the option C(osmo) of M(gpufleet.core.aks_node_pools).
      - V(cmk_node_pools) gives the names of the Crusoe pools that are to have nodes with NVIDIA GPUs.
      - V(cmk_pools) gives the options of every declared Crusoe pool, by its name.
      - V(cmk_standing_pools) gives the names of those that are never to be without a node.
      - V(pools_to_test) gives the names of the pools that the role C(validate_cluster) tests.
    required: true
"""

EXAMPLES = r"""
- name: Apply manifests to whichever cluster this host is
  gpufleet.core.k8s_manifests:
    src: manifests/
  module_defaults:
    gpufleet.core.k8s_manifests: "{{ lookup('gpufleet.core.cluster', 'connection') }}"
"""

RETURN = r"""
_raw:
  description: One value for each term.
  type: list
  elements: raw
"""

from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.errors import FleetError, unknown_key
from ..module_utils._core.options import as_list, is_blank
from ..module_utils._core.values import Json
from ..module_utils._providers.aws.karpenter.spec import GENERAL
from ..module_utils._providers.azure.pool_map import NodePool
from ..module_utils._providers.crusoe.pools.pool import has_nvidia_gpus
from ..plugin_utils._providers import connection as _connection
from ..plugin_utils._providers.pools import aks_pools, declared_pools, eks_blocks, eks_pools, osmo_settings, provider_of
from ..plugin_utils._settings.variables import Lookup, task_settings, with_dates_as_text


def _node_pools(value: Lookup) -> list[str]:
    return [
        name
        for name, pool in eks_pools(value).items()
        if "absent" not in (pool.get("state"), value("eks_state")) and pool.get("strategy") != GENERAL
    ]


def _aks_gpu_pools(value: Lookup) -> list[NodePool]:
    pools = () if value("aks_state") == "absent" else aks_pools(value).values()
    return [pool for pool in pools if pool.present and pool.has_gpus]


def _aks_standing_pools(value: Lookup) -> list[str]:
    # A count that is unset is whatever Azure has, and that may be zero.
    return [
        pool.name for pool in _aks_gpu_pools(value) if not pool.can_reach_zero and (pool.min_count or pool.node_count)
    ]


def _cmk_node_pools(value: Lookup) -> list[str]:
    return [
        name
        for name, pool in declared_pools("cmk", value).items()
        if "absent" not in (pool.get("state"), value("cmk_state"))
        and pool.get("count") != 0
        and has_nvidia_gpus(pool.get("product_name", "").lower())
    ]


def _cmk_standing_pools(value: Lookup) -> list[str]:
    # With no count the autoscaler decides, and may have chosen zero.
    return [name for name, pool in declared_pools("cmk", value).items() if pool.get("count")]


def _pools_to_test(value: Lookup) -> list[str]:
    kinds = ("node", "aks", "cmk") if is_blank(value("validate_cluster_only_pools")) else ("only",)
    return [str(name).strip() for kind in kinds for name in as_list(value(f"validate_cluster_{kind}_pools"))]


READERS = {
    "provider": provider_of,
    "connection": _connection.connection,
    "pool_connection": _connection.pool_connection,
    "aws_connection": _connection.aws_connection,
    "azure_connection": _connection.azure_connection,
    "crusoe_connection": _connection.crusoe_connection,
    "node_pools": _node_pools,
    "eks_pools": eks_pools,
    "eks_blocks": eks_blocks,
    "aks_pools": lambda value: declared_pools("aks", value),
    "aks_node_pools": lambda value: [pool.name for pool in _aks_gpu_pools(value)],
    "aks_standing_pools": _aks_standing_pools,
    "osmo": osmo_settings,
    "cmk_node_pools": _cmk_node_pools,
    "cmk_pools": lambda value: declared_pools("cmk", value),
    "cmk_standing_pools": _cmk_standing_pools,
    "pools_to_test": _pools_to_test,
}


class LookupModule(LookupBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, terms: list[str], variables: Json | None = None, **_options: Any) -> list[Any]:
        value = task_settings(self._templar, variables or {})
        try:
            if unknown := [term for term in terms if term not in READERS]:
                raise unknown_key(unknown[0], READERS, "the cluster lookup")
            return [with_dates_as_text(READERS[term](value)) for term in terms]
        except FleetError as error:
            raise AnsibleLookupError(str(error)) from None
