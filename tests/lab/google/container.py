"""The Container API: one public method for each operation in `routes`."""

from __future__ import annotations

import base64
from urllib.parse import urlsplit

from lab.google.books import GkeCluster, Pool
from lab.google.catalog import END_OF_SUPPORT, require
from lab.google.operations import Operations
from lab.google.pools import Pools
from lab.web import Json


class Container:
    def __init__(self, clusters: dict[str, GkeCluster], pools: Pools, operations: Operations, closed: str) -> None:
        self._clusters, self._pools, self._operations, self._closed = clusters, pools, operations, closed

    def get_cluster(self, params: Json) -> Json:
        cluster = self._cluster(params)
        plane = cluster.control_plane
        authority = plane.ca_file.read_bytes() if plane else b"no control plane"
        shown = {
            "name": cluster.name,
            "id": cluster.id,
            "selfLink": cluster.link,
            "status": cluster.status,
            "location": cluster.location,
            "zone": cluster.location,
            "locations": cluster.zones,
            "endpoint": cluster.endpoint or (urlsplit(plane.url).netloc if plane else self._closed),
            "masterAuth": {"clusterCaCertificate": base64.b64encode(authority).decode()},
            "currentMasterVersion": cluster.version,
            "releaseChannel": {"channel": cluster.release_channel},
            "autopilot": {"enabled": cluster.autopilot},
        }
        if cluster.exclusion:
            exclusion = {"startTime": "2020-01-01T00:00:00Z", "endTime": END_OF_SUPPORT}
            exclusion["maintenanceExclusionOptions"] = {"scope": cluster.exclusion}
            shown["maintenancePolicy"] = {"window": {"maintenanceExclusions": {"hold": exclusion}}}
        return shown | self.list_pools(params)

    def list_pools(self, params: Json) -> Json:
        return {"nodePools": [pool.shown() for pool in self._cluster(params).pools.values()]}

    def get_pool(self, params: Json) -> Json:
        return self._pool(params).shown()

    def create_pool(self, params: Json) -> Json:
        cluster, body = self._cluster(params), params["body"].get("nodePool", {})
        self._pools.admit(cluster, cluster.pools.get(body.get("name")))
        return self._pools.create(cluster, body).shown()

    def update_pool(self, params: Json) -> Json:
        return self._pools.update(self._idle_pool(params), params["body"]).shown()

    def delete_pool(self, params: Json) -> Json:
        return self._pools.delete(self._idle_pool(params)).shown()

    def set_size(self, params: Json) -> Json:
        return self._pools.set_size(self._idle_pool(params), int(params["body"].get("nodeCount", 0))).shown()

    def set_autoscaling(self, params: Json) -> Json:
        return self._pools.set_part(self._idle_pool(params), "UPDATE_CLUSTER", "autoscaling", params["body"]).shown()

    def set_management(self, params: Json) -> Json:
        pool = self._idle_pool(params)
        return self._pools.set_part(pool, "SET_NODE_POOL_MANAGEMENT", "management", params["body"]).shown()

    def list_operations(self, params: Json) -> Json:
        return {"operations": [each.shown() for each in self._operations.of("container", params["location"])]}

    def get_operation(self, params: Json) -> Json:
        found = [each for each in self._operations.of("container", params["location"]) if each.name == params["name"]]
        require(found, f"Not found: operation {params['name']}.", "NOT_FOUND", 404)
        return found[0].shown()

    def _cluster(self, params: Json) -> GkeCluster:
        cluster = self._clusters.get(params["cluster"])
        path = "projects/{project}/locations/{location}/clusters/{cluster}".format_map(params)
        require(cluster and cluster.location == params["location"], f"Not found: {path}.", "NOT_FOUND", 404)
        return cluster

    def _pool(self, params: Json) -> Pool:
        pools = self._cluster(params).pools
        require(params["name"] in pools, f'Not found: node pool "{params["name"]}".', "NOT_FOUND", 404)
        return pools[params["name"]]

    def _idle_pool(self, params: Json) -> Pool:
        pool = self._pool(params)
        self._pools.admit(pool.cluster, pool)
        return pool
