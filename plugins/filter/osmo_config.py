# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The osmo_config filter."""

from __future__ import annotations

DOCUMENTATION = r"""
name: osmo_config
short_description: Turn a map of AKS node pools into NVIDIA OSMO's pools and pod templates
version_added: 0.1.0
author: The gpufleet.core developers (!UNKNOWN)
description:
  - Each node pool becomes an OSMO pool of the same name, whose template selects its nodes and tolerates their taints.
  - The pools refer to the templates and validations that come with OSMO's chart.
  - It asks no OSMO, so it inherits no identity templates. M(gpufleet.core.osmo_pools) does.
positional: default_pool
options:
  _input:
    description: The map that M(gpufleet.core.aks_node_pools) takes.
    type: dict
    required: true
  default_pool:
    description: The node pool that OSMO's shared pool follows. Unset, it is the first by name, with a warning.
    type: str
  backend:
    description: The OSMO backend of the cluster.
    type: str
    default: default
  shared_pool:
    description: The shared pool's name.
    type: str
    default: default
"""

EXAMPLES = r"""
- name: Show what OSMO would get
  ansible.builtin.debug:
    msg: "{{ aks_node_pools | gpufleet.core.osmo_config(default_pool='gpu') }}"
"""

RETURN = r"""
_value:
  description: The documents, in the shapes of OSMO's API and ConfigMap.
  type: dict
  contains:
    pools:
      description: By name, with the shared pool.
      type: dict
    pod_templates:
      description: By name. Ansible leaves OSMO's placeholders in them alone.
      type: dict
"""

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible.utils.display import Display
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._core.errors import FleetError
from ..module_utils._providers.azure.osmo.reconciler import generated


def osmo_config(
    node_pools: object, default_pool: str | None = None, backend: str = "default", shared_pool: str = "default"
) -> Any:
    try:
        settings = {"default_pool": default_pool, "backend": backend, "shared_pool": shared_pool}
        documents, warnings = generated(node_pools, settings)
    except FleetError as error:
        failure = str(error)
    else:
        for warning in warnings:
            Display().warning(warning)
        return wrap_var(documents)
    raise AnsibleFilterError(failure)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"osmo_config": osmo_config}
