#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: helm_release
short_description: Install, upgrade or remove one pinned Helm release
version_added: 0.1.0
description:
  - Upgrades when the chart or the values differ, the last revision failed, or one of the release's objects is missing.
  - An upgrade that replaces or removes pods, and an uninstall, look for running work first.
  - The diff shows the rendered objects. The values of Secrets, and values under keys such as C(password) or C(token),
    are hidden.
  - With O(wait), the task ends when the release's Deployments, DaemonSets and StatefulSets have rolled out.
author: The gpufleet.core developers (!UNKNOWN)
requirements: [Helm 3.13 or later or Helm 4]
extends_documentation_fragment:
  - gpufleet.core.common
  - gpufleet.core.common.tenant
  - gpufleet.core.common.fleet_moved_from
  - gpufleet.core.common.helm
  - gpufleet.core.common.state
  - gpufleet.core.common.wait
  - gpufleet.core.common.when_busy
  - gpufleet.core.connection.any_cluster
options:
  name:
    description: The release's name.
    type: str
    required: true
    aliases: [release_name]
  namespace:
    description: The release's namespace. It is created if need be, and never removed.
    type: str
    required: true
    aliases: [release_namespace]
  chart:
    description:
      - A chart in O(repository), C(REPOSITORY/CHART) for one that Helm knows, an C(oci://) address, or a path.
      - A path begins with C(/), C(.) or C(~), or ends with C(.tgz). Required unless O(state=absent).
    type: str
    aliases: [chart_ref]
  chart_version:
    description: The chart's exact version. Required unless the chart is a path, which is then checked against it.
    type: raw
  repository:
    description: The address of the chart's repository or OCI registry, with no login.
    type: str
    aliases: [chart_repo_url]
  values:
    description: All of the release's values. One that is left out goes back to the chart's default.
    type: dict
    default: {}
    aliases: [release_values]
  disable_openapi_validation:
    description: Skip Helm's check against the cluster's schemas, for a chart that upgrades its own CRDs in a hook.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Install a chart from a mirror
  gpufleet.core.helm_release:
    context: research
    name: kueue
    namespace: kueue-system
    chart: kueue
    chart_version: "0.14.1"
    repository: https://charts.example.com/mirror
    values:
      enablePrometheus: true
"""

RETURN = r"""
release:
  description: The release, or null if there is none to manage. Its values are left out, as they may be secret.
  returned: success
  type: dict
  sample: {name: demo, namespace: demo, chart: demo, chart_version: 1.2.3, revision: 2, status: deployed}
plan:
  description: The steps taken, or in check mode those that would be.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._cluster.helm.module import HelmModule
from ..module_utils._cluster.helm.reconciler import ReleaseReconciler
from ..module_utils._cluster.helm.spec import HELM_OPTIONS
from ..module_utils._core.module import BUSY_OPTION, STATE_OPTION, TIMEOUT_OPTION, WAIT_OPTION
from ..module_utils._providers.clusters import CLUSTER_OPTIONS


def main() -> None:
    options = {
        "name": {"type": "str", "required": True, "aliases": ["release_name"]},
        "namespace": {"type": "str", "required": True, "aliases": ["release_namespace"]},
        "chart": {"type": "str", "aliases": ["chart_ref"]},
        "disable_openapi_validation": {"type": "bool", "default": False},
    }
    HelmModule(
        options | HELM_OPTIONS | STATE_OPTION | WAIT_OPTION | TIMEOUT_OPTION | BUSY_OPTION | CLUSTER_OPTIONS,
        required_if=[("state", "present", ("chart",))],
    ).converge(ReleaseReconciler)


if __name__ == "__main__":
    main()
