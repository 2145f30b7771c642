"""Node pools and their operations. An instance becomes a Node on the lab's real API server."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from lab.calls import Refusal
from lab.cluster.api import timestamp
from lab.cluster.cluster import Cluster
from lab.crusoe.catalog import POOL_VERSIONS, PRODUCTS, PROJECT_ID, Settings
from lab.web import Json

CONTAINERD = "ephemeral_storage_for_containerd"


@dataclass
class Pool:
    cluster: Cluster
    version: str
    fields: Json
    # Each instance's node name.
    instances: dict[str, str] = field(default_factory=dict)
    listed: bool = True
    deleting: set[str] = field(default_factory=set)


class Pools:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.all: dict[str, Pool] = {}
        self.operations: dict[str, Json] = {}
        self._due: list[tuple[float, Callable[[], object]]] = []

    def tick(self) -> None:
        for entry in [each for each in self._due if each[0] <= time.monotonic()]:
            self._due.remove(entry)
            entry[1]()

    def find(self, pool_id: str) -> Pool:
        if pool_id not in self.all:
            status = self._settings.missing_status
            raise Refusal(str(status), "not_found" if status == 404 else "unauthorized", status)
        return self.all[pool_id]

    def shown(self, pool: Pool) -> Json:
        added = {"crusoe.ai/nodepool.name": pool.fields["name"]} if self._settings.adds_own_labels else {}
        return {**pool.fields, "node_labels": pool.fields["node_labels"] | added, "instance_ids": list(pool.instances)}

    def create(self, cluster: Cluster, body: Json) -> Json:
        _require(all(key in body for key in ("name", "product_name", "count")), "a required field is missing")
        _require(body["product_name"] in PRODUCTS, "unknown product")
        taken = any(each.cluster is cluster and each.fields["name"] == body["name"] for each in self.all.values())
        _require(not (taken and self._settings.unique_names), "the name is taken")
        version = _version(body.get("node_pool_version") or list(POOL_VERSIONS)[-1])
        _check(body, version)
        fields = {
            **{key: body[key] for key in ("name", "cluster_id", "count")},
            "id": str(uuid.uuid4()),
            "project_id": PROJECT_ID,
            "type": body["product_name"],
            "image_id": str(uuid.uuid5(uuid.NAMESPACE_OID, version)),
            "node_labels": body.get("node_labels") or {},
            "node_taints": body.get("node_taints") or [],
            CONTAINERD: body.get(CONTAINERD, False),
            "subnet_id": body.get("subnet_id") or str(uuid.uuid5(uuid.NAMESPACE_OID, "subnet")),
            "public_ip_type": body.get("public_ip_type", "dynamic"),
            "reservation_id": "",
            "state": "STATE_PROVISIONING",
            "created_at": timestamp(),
            "updated_at": timestamp(),
        }
        pool = self.all[fields["id"]] = Pool(cluster, version, fields, listed=self._settings.listed_while_creating)
        return self._start(pool, lambda: self._resize(pool, None))

    def update(self, pool: Pool, body: Json) -> Json:
        _require(pool.fields["state"] == "STATE_RUNNING", "another operation is in progress")
        version = _version(body.get("node_pool_version") or pool.version)
        _check(body, version)
        old = self.shown(pool)

        def finish() -> Json:
            pool.version = version
            if self._settings.absent_count_means_zero:
                pool.fields["count"] = 0
            keys = ("count", "node_labels", "node_taints", CONTAINERD)
            pool.fields.update({key: body[key] for key in keys if body.get(key) is not None})
            return self._resize(pool, old)

        pool.fields["state"] = "STATE_UPDATING"
        return self._start(pool, finish)

    def delete(self, pool: Pool) -> Json:
        _require(pool.fields["state"] == "STATE_RUNNING", "another operation is in progress")

        def finish() -> Json:
            pool.fields["count"] = 0
            for instance in list(pool.instances):
                self._remove(pool, instance)
            result = self._resize(pool, None)
            del self.all[pool.fields["id"]]
            return result

        pool.fields["state"] = "STATE_DELETING"
        return self._start(pool, finish)

    def pool_of(self, instance: str) -> Pool | None:
        return next((pool for pool in self.all.values() if instance in pool.instances), None)

    def delete_instance(self, pool: Pool, instance: str) -> None:
        """The node goes before the pool stops listing its VM, and the pool then refills itself to its count."""
        if instance not in pool.deleting:
            pool.deleting.add(instance)
            pool.cluster.delete("Node", pool.instances[instance])

            def finish() -> None:
                pool.instances.pop(instance, None)
                while len(pool.instances) < pool.fields["count"]:
                    self.launch(pool)

            self._later(finish)

    def _remove(self, pool: Pool, instance: str) -> None:
        node = pool.instances.pop(instance)
        if instance not in pool.deleting:
            pool.cluster.delete("Node", node)

    def launch(self, pool: Pool) -> None:
        """One more instance, with the labels and taints that the pool has now."""
        instance, fields = str(uuid.uuid4()), pool.fields
        name = pool.instances[instance] = f"np-{fields['id'][:8]}-{instance[:4]}"
        if not self._settings.nodes_join:
            return
        gpus, model, accelerator = PRODUCTS[fields["type"]]
        node = pool.cluster.kubelet.node(name, gpus if accelerator.startswith("nvidia") else 0, model)
        node["spec"] = {"providerID": f"crusoe://{instance}", "taints": fields["node_taints"]}
        node["metadata"]["labels"] |= fields["node_labels"]
        labels = {"nodepool.id": fields["id"], "nodepool.name": fields["name"], "instance.id": instance}
        labels = {f"crusoe.ai/{key}": value for key, value in (labels | {"accelerator": accelerator}).items() if value}
        if self._settings.labels_at_registration:
            node["metadata"]["labels"] |= labels
        else:
            self._later(lambda: pool.cluster.patch(node, {"metadata": {"labels": labels}}))
        pool.cluster.create(node)

    def _resize(self, pool: Pool, old: Json | None) -> Json:
        settings, wanted, before = self._settings, pool.fields["count"], len(pool.instances)
        # A lower count deletes no VM, as Crusoe's Terraform provider warns.
        while len(pool.instances) < wanted and settings.stock != 0:
            self.launch(pool)
            settings.stock = settings.stock and settings.stock - 1
        details: Json = {"num_vms_created": max(0, len(pool.instances) - before)}
        if len(pool.instances) < wanted:
            details["error"] = "out of stock"
            if settings.shortfall_lowers_count:
                pool.fields["count"] = len(pool.instances)
        pool.fields["state"], pool.listed = "STATE_RUNNING", True
        shown = old or self.shown(pool)
        return shown if settings.bare_results else {"node_pool": shown, "details": details}

    def _start(self, pool: Pool, finish: Callable[[], Json]) -> Json:
        operation = {
            "operation_id": str(uuid.uuid4()),
            "state": "IN_PROGRESS",
            "metadata": {"id": pool.fields["id"]} if self._settings.operations_name_their_pool else {},
            "started_at": timestamp(),
            "completed_at": "",
        }
        self.operations[operation["operation_id"]] = operation
        self._later(lambda: operation.update(result=finish(), state="SUCCEEDED", completed_at=timestamp()))
        return {"operation": dict(operation)}

    def _later(self, action: Callable[[], object]) -> None:
        self._due.append((time.monotonic() + self._settings.operation_seconds, action))


def _version(name: str) -> str:
    builds = [each for each in POOL_VERSIONS if each == name or each.startswith(f"{name}.")]
    _require(bool(builds), "unknown node pool version")
    return builds[-1]


def _check(body: Json, version: str) -> None:
    taints = body.get("node_taints") or []
    _require(body.get("count", 0) >= 0, "count is negative")
    _require(not taints or "node_taints" in POOL_VERSIONS[version], "this version does not support node_taints")
    _require(
        len({(each["key"], each["effect"]) for each in taints}) == len(taints) <= 50, "too many or repeated taints"
    )
    _require(not any(each["key"].startswith("crusoe.ai/") for each in taints), "a taint has the reserved prefix")
    _require(all(each["effect"] in ("NoSchedule", "PreferNoSchedule", "NoExecute") for each in taints), "bad effect")


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise Refusal("bad_request", complaint)
