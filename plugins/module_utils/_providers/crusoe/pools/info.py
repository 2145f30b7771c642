"""Lists a Crusoe cluster's pools."""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...._core.marks import as_label
from ...._core.values import Json, named
from ..client import Crusoe
from ..cluster import CmkCluster
from .pool import Pool


def list_pools(options: Json, deadline: Deadline) -> Json:
    name, fleet = (None if options[key] is None else named(options[key], key) for key in ("name", "fleet"))
    cluster = CmkCluster(Crusoe(options, deadline), named(options["cluster"], "cluster"))
    pools = [Pool.parse(item).describe() for item in cluster.project_pools() if item["cluster_id"] == cluster.id]
    return {
        "cluster": {key: cluster.description.get(key) for key in ("id", "name", "version", "location", "add_ons")},
        "pools": [
            pool for pool in pools if name in (None, pool["name"]) and (not fleet or pool["fleet"] == as_label(fleet))
        ],
    }
