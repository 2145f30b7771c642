#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: k8s_manifests
short_description: Apply a set of Kubernetes manifests in dependency order, with one diff
version_added: 0.1.0
description:
  - Applies with server-side apply. Namespaces and CRDs go first, then accounts and configuration, then workloads,
    custom resources and webhooks. Removal goes the other way, and waits for each layer to be gone.
  - The API server judges every object before the first is written. One that needs a namespace, a CRD or an account
    from the same set is judged when that exists, and check mode lists it as C(deferred).
  - Deleting a workload or namespace, changing a pod template and lowering replicas all look for running work first.
  - Removal takes only what O(fleet) made or adopted, and no namespace or CRD that holds other people's objects.
  - The values of Secrets appear in no diff, message or result.
author: The gpufleet.core developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.tenant
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.state
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  definitions:
    description: A manifest, YAML text with any number of them, or a list of those. A C(List) is unpacked.
    type: raw
    aliases: [definition]
  src:
    description: Manifest files or directories of them, on the machine that runs the task.
    type: list
    elements: path
  namespace:
    description: The namespace of objects that need one and name none.
    type: str
    default: default
  allow_adopt:
    description:
      - Take over objects that exist and that no fleet has marked, so that O(state=absent) removes them.
      - Without it they are still updated. Another fleet's objects are never removed.
    type: bool
    default: false
  force_conflicts:
    description: Whether to take over fields that another manager has set to other values. Otherwise that is an error.
    type: bool
    default: false
  wait_for_prerequisites:
    description:
      - Whether to wait for a kind or namespace that something else is to bring, such as a chart. Check mode then lists
        the object as C(deferred). Otherwise that is an error.
      - On removal, whether a namespace waits for a release that this collection installed in it to be uninstalled.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Apply a directory of manifests
  gpufleet.core.k8s_manifests:
    eks_cluster: ml-east
    region: us-east-2
    src: manifests/

- name: Apply a template
  gpufleet.core.k8s_manifests:
    context: research
    definitions: "{{ lookup('ansible.builtin.template', 'quota.yml.j2') }}"
"""

RETURN = r"""
objects:
  description: The objects of the set.
  returned: success
  type: list
  elements: dict
  sample: [{api_version: v1, kind: ConfigMap, namespace: ml, name: settings, exists: true}]
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.manifests.loading import manifest_secrets
from ..module_utils._cluster.manifests.reconciler import ManifestReconciler
from ..module_utils._core.module import (
    ADOPT_OPTION,
    BUSY_OPTION,
    STATE_OPTION,
    TENANT_OPTIONS,
    TIMEOUT_OPTION,
    WAIT_OPTION,
    FleetModule,
)
from ..module_utils._kube.connection import kubeconfig_secrets
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {
        "definitions": {"type": "raw", "aliases": ["definition"]},
        "src": {"type": "list", "elements": "path"},
        "namespace": {"type": "str", "default": "default"},
        "force_conflicts": {"type": "bool", "default": False},
        "wait_for_prerequisites": {"type": "bool", "default": False},
    }
    FleetModule(
        options
        | TENANT_OPTIONS
        | ADOPT_OPTION
        | STATE_OPTION
        | WAIT_OPTION
        | TIMEOUT_OPTION
        | BUSY_OPTION
        | CLUSTER_OPTIONS,
        lambda given: [*kubeconfig_secrets(given), *manifest_secrets(given)],
        required_one_of=[("definitions", "src")],
    ).converge(ManifestReconciler.from_options)


if __name__ == "__main__":
    main()
