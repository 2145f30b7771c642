# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: cluster
short_description: What the inventory says about the current host's cluster
version_added: 0.1.0
description:
  - Lets one task serve every kind of cluster.
  - A host's group, such as C(eks_clusters), says which provider it has. For a host in none of our groups, the map of
    pools that it sets does. Any other cluster is found in the kubeconfig by the host's name.
  - C(gpufleet_connection) adds to those options.
author: The gpufleet.core developers (!UNKNOWN)
options:
  _terms:
    description:
      - V(provider) gives the name of the host's provider, such as V(eks), or else V(kubernetes).
      - V(connection) gives the connection options of the C(k8s_) modules.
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
from ..module_utils._core.values import Json
from ..plugin_utils._inventory.providers import PLAIN_CLUSTER, provider_of
from ..plugin_utils._providers.base import ClusterProvider
from ..plugin_utils._settings.reading import read_settings

TERMS = ("connection", "provider")


class LookupModule(LookupBase):  # type: ignore[misc]  # Ansible ships no types
    def run(self, terms: list[str], variables: Json | None = None, **_options: Any) -> list[Any]:
        value = read_settings(self._templar, variables or {})
        try:
            if unknown := [term for term in terms if term not in TERMS]:
                raise unknown_key(unknown[0], TERMS, "the cluster lookup")
            provider = own if isinstance(own := provider_of(value), ClusterProvider) else PLAIN_CLUSTER
            return [provider.name if term == "provider" else provider.connection(value) for term in terms]
        except FleetError as error:
            raise AnsibleLookupError(str(error)) from None
