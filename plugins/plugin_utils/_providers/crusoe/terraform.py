"""Finds the Crusoe node pools in a Terraform state. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....module_utils._core.errors import FleetError
from ....module_utils._core.marks import NAME
from ..._terraform.findings import Cluster, Finding, Pool, State, attempt, unsupported, without_empty
from ..._terraform.state import Resource

UNSUPPORTED = {"crusoe_compute_instance": "it is a VM, and only pools are imported. gpu_vm_id adopts one"}


def find_pools(state: State) -> Iterator[Finding]:
    yield from (attempt(each, _pool, state) for each in state.managed("crusoe_kubernetes_node_pool"))
    yield from unsupported(state, UNSUPPORTED)


def _pool(resource: Resource, state: State) -> Pool:
    name, cluster_id = resource.text("name"), resource.text("cluster_id")
    if not re.fullmatch(NAME, name):
        raise FleetError("its name cannot be the value of a label")
    clusters = (each.values for each in state.resources if each.type == "crusoe_kubernetes_cluster")
    # The id serves as a name too, where the cluster is in another state.
    cluster = next((each.get("name") for each in clusters if each.get("id") == cluster_id), None) or cluster_id
    # Our default taint would keep off the nodes every pod that runs there without a toleration today.
    variables = without_empty({"cmk_project": resource.values.get("project_id")}) | {"cmk_gpu_taint": ""}
    entry = {"product_name": resource.text("type"), "allow_adopt": True}
    return Pool(Cluster("cmk", str(cluster), variables), name, entry, (resource,))
