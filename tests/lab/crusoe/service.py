"""Crusoe's API: projects, clusters, node pools and VMs."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import threading
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from lab.calls import Call, CallLog, Refusal
from lab.cluster.api import ApiError, timestamp
from lab.cluster.cluster import Cluster
from lab.crusoe import signing
from lab.crusoe.catalog import (
    CLUSTER_VERSION,
    OTHER_PROJECT_ID,
    POOL_VERSIONS,
    PRODUCTS,
    PROJECT_ID,
    PROJECT_NAME,
    Settings,
)
from lab.crusoe.instances import Instance, Instances, shown
from lab.crusoe.pools import Pool, Pools
from lab.greeter import greeting
from lab.system import LabError, wait_until
from lab.web import HangUp, Json, Reply, Request, json_reply, serving

_PROJECT = "/projects/{project_id}"
_POOLS = f"{_PROJECT}/kubernetes/nodepools"
_VMS = f"{_PROJECT}/compute/vms/instances"
# Method and path as the API's description spells them, and our name for the operation.
ROUTES = [
    ("GET", "/organizations/projects", "list_projects"),
    ("GET", f"{_PROJECT}/compute/vms/types", "list_types"),
    ("GET", f"{_PROJECT}/kubernetes/versions", "list_versions"),
    ("GET", f"{_PROJECT}/kubernetes/clusters", "list_clusters"),
    ("POST", f"{_PROJECT}/kubernetes/clusters/{{cluster_id}}/get-credentials", "get_credentials"),
    ("GET", f"{_POOLS}/operations", "list_operations"),
    ("GET", f"{_POOLS}/operations/{{operation_id}}", "get_operation"),
    ("GET", _POOLS, "list_pools"),
    ("POST", _POOLS, "create_pool"),
    ("GET", f"{_POOLS}/{{node_pool_id}}", "get_pool"),
    ("PATCH", f"{_POOLS}/{{node_pool_id}}", "update_pool"),
    ("DELETE", f"{_POOLS}/{{node_pool_id}}", "delete_pool"),
    ("GET", "/capacities", "list_capacities"),
    ("GET", "/compute/images", "list_images"),
    ("GET", f"{_VMS}/operations", "list_vm_operations"),
    ("GET", f"{_VMS}/operations/{{operation_id}}", "get_vm_operation"),
    ("GET", _VMS, "list_vms"),
    ("POST", _VMS, "create_vm"),
    ("GET", f"{_VMS}/{{vm_id}}", "get_vm"),
    ("PATCH", f"{_VMS}/{{vm_id}}", "update_vm"),
    ("DELETE", f"{_VMS}/{{vm_id}}", "delete_vm"),
]
WRITES = ("create_pool", "update_pool", "delete_pool", "create_vm", "update_vm", "delete_vm")


@dataclass(frozen=True)
class Exchange:
    """A call that succeeded, for checking against the API's description."""

    method: str
    route: str
    query: Json
    body: Json | None
    reply: Json


class Crusoe(CallLog):
    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._stack = contextlib.ExitStack()
        self._stopping = threading.Event()
        self._crashes: list[str] = []
        self.reset()

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer))}/v1"
        self.environment = {
            "CRUSOE_API_ENDPOINT": self.url,
            "CRUSOE_ACCESS_KEY_ID": signing.ACCESS_KEY_ID,
            "CRUSOE_SECRET_KEY": signing.SECRET_KEY,
        }
        self.service_account = {
            "CRUSOE_CLIENT_ID": signing.CLIENT_ID,
            "CRUSOE_CLIENT_SECRET": signing.CLIENT_SECRET,
            "CRUSOE_TOKEN_URL": self.url.removesuffix("/v1") + signing.TOKEN_PATH,
        }
        self.ssh_port = self._stack.enter_context(greeting(lambda: self.settings.ssh_answers))
        loop = threading.Thread(target=self._run_operations, daemon=True)
        loop.start()
        self._stack.callback(loop.join)
        self._stack.callback(self._stopping.set)
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        with self._lock:
            self.settings = Settings()
            self._pools = Pools(self.settings)
            self._instances = Instances(self.settings)
            self._clusters: dict[str, Cluster] = {}
            self.exchanges: list[Exchange] = []
        self.forget_calls()
        self.clear_faults()
        self.raise_crashes()

    def raise_crashes(self) -> None:
        crashes, self._crashes = self._crashes, []
        if crashes:
            raise LabError(f"the Crusoe stand-in crashed:\n{crashes[0]}")

    def add_cluster(self, cluster: Cluster) -> None:
        # Crusoe hands out the administrator's certificate.
        cluster.grant_admin()
        self._clusters[_cluster_id(cluster)] = cluster

    def add_pool(self, cluster: Cluster, name: str, product_name: str, count: int = 1, **body: object) -> Pool:
        """A pool that someone made in the console."""
        body |= {"name": name, "product_name": product_name, "count": count, "cluster_id": _cluster_id(cluster)}
        with self._lock:
            self._pools.create(cluster, body)
            pool = self.pools[-1]
        wait_until(lambda: pool.fields["state"] == "STATE_RUNNING", f"the pool {name}")
        return pool

    def launch(self, pool: Pool) -> None:
        """What an autoscaler does."""
        with self._lock:
            pool.fields["count"] += 1
            self._pools.launch(pool)

    def live_vms(self) -> list[Instance]:
        """Everything that may bill, in any project, listed yet or not."""
        with self._lock:
            return [vm for vm in self._instances.all.values() if vm.live]

    def add_vm(self, name: str, product_name: str = "l40s-48gb.1x") -> Instance:
        """A VM that someone made in the console."""
        vm = Instance(name, product_name, "us-east1-a", PROJECT_ID, listed_at=0.0)
        with self._lock:
            self._instances.all[vm.id] = vm
        return vm

    def terminate(self, vm: Instance) -> None:
        vm.course = ("STATE_DELETED", 0.0, "STATE_DELETED")

    @property
    def pools(self) -> list[Pool]:
        with self._lock:
            return list(self._pools.all.values())

    def _run_operations(self) -> None:
        while not self._stopping.wait(0.1):
            with self._lock:
                try:
                    self._pools.tick()
                except Exception as error:
                    # A node may be deleted before it gets its late labels.
                    if not (isinstance(error, ApiError) and error.status == 404):
                        self._crashes.append(traceback.format_exc())

    def _answer(self, request: Request) -> Reply:
        if request.path == signing.TOKEN_PATH:
            return signing.issue_token(request)
        route, operation, ids = _route(request)
        body = json.loads(request.body) if request.body else None
        call = Call("crusoe", operation, {**request.query, **ids, **(body or {})}, operation in WRITES)
        self._record(call)
        try:
            signing.verify(request)
            if not route:
                raise Refusal("404", "not_found", 404)
            # A second project, which holds only VMs, stands for someone else's account.
            projects = (PROJECT_ID, OTHER_PROJECT_ID) if "/compute/" in route else (PROJECT_ID,)
            if ids.get("project_id", PROJECT_ID) not in projects:
                raise Refusal("403", "unauthorized", 403)
            self._run_hooks("before", call)
            handler: Callable[[Json], Json] = getattr(self._instances, operation, None) or getattr(
                self, f"_{operation}"
            )
            with self._lock:
                if operation in ("get_vm", "delete_vm") and self._pools.pool_of(ids["vm_id"]):
                    handler = self._delete_pool_vm if call.writes else self._get_pool_vm
                reply = json.loads(json.dumps(handler(call.params)))
                self.exchanges.append(Exchange(request.method, route, request.query, body, reply))
            call.acted, call.reply = True, json_reply(reply)
            self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            return json_reply({"code": refusal.code, "message": refusal.message}, refusal.status)
        except HangUp:
            call.error = "HangUp"
            raise
        return call.reply

    def _get_pool_vm(self, params: Json) -> Json:
        pool = self._pools.pool_of(params["vm_id"])
        vm = Instance(
            pool.instances[params["vm_id"]], pool.fields["type"], "us-east1-a", PROJECT_ID, 0, params["vm_id"]
        )
        return shown(vm) | ({"state": "STATE_DELETING"} if vm.id in pool.deleting else {})

    def _delete_pool_vm(self, params: Json) -> Json:
        self._pools.delete_instance(self._pools.pool_of(params["vm_id"]), params["vm_id"])
        return self._instances.operate(params["vm_id"], None)

    def _list_projects(self, _params: Json) -> Json:
        resources = {kind: {"count": 0} for kind in ("disks", "images", "instances", "snapshots", "vpc_networks")}
        project = {"id": PROJECT_ID, "name": PROJECT_NAME, "organization_id": str(uuid.UUID(int=1))}
        return {"items": [project | {"relation": "owner", "resources": resources}]}

    def _list_types(self, _params: Json) -> Json:
        machine = {"cpu_cores": 16, "cpu_type": "amd", "memory_gb": 64, "memory_type": "RAM"}
        machine |= {"disk_gb": 128, "disk_type": "SSD"}
        return {
            "items": [
                machine | {"product_name": name, "description": name, "num_gpu": gpus, "gpu_type": model}
                for name, (gpus, model, _label) in PRODUCTS.items()
            ]
        }

    def _list_versions(self, _params: Json) -> Json:
        versions = [
            {"node_pool_version_name": name, "supported_features": features, "tags": [], "version_details": {}}
            for name, features in POOL_VERSIONS.items()
        ]
        return {"kubernetes_cluster_versions": [], "kubernetes_node_pool_versions": versions}

    def _list_clusters(self, _params: Json) -> Json:
        common = {"project_id": PROJECT_ID, "state": "STATE_RUNNING", "version": CLUSTER_VERSION, "add_ons": []}
        common |= {"configuration": "ha", "dns_name": "localhost", "kubelogin_args": {}, "location": "us-east1-a"}
        common |= {"subnet_id": str(uuid.UUID(int=2)), "created_at": timestamp(), "updated_at": timestamp()}
        return {
            "items": [
                common
                | {"id": key, "name": cluster.name}
                | {"node_pools": [pool.fields["id"] for pool in self.pools if pool.cluster is cluster]}
                for key, cluster in self._clusters.items()
            ]
        }

    def _get_credentials(self, params: Json) -> Json:
        cluster = self._cluster(params)
        key, begin, certificate = cluster.client_pem.read_text().partition("-----BEGIN CERTIFICATE-----")
        pems = {
            "cluster_ca_certificate": cluster.ca_file.read_text(),
            "user_client_certificate": begin + certificate,
            "user_client_key": key,
        }
        if self.settings.base64_credentials:
            pems = {name: base64.b64encode(text.encode()).decode() for name, text in pems.items()}
        return {"cluster_name": cluster.name, "cluster_address": cluster.url, "user_name": "admin", **pems}

    def _list_operations(self, _params: Json) -> Json:
        return {"items": list(self._pools.operations.values())}

    def _get_operation(self, params: Json) -> Json:
        if params["operation_id"] not in self._pools.operations:
            raise Refusal("403", "unauthorized", 403)
        return self._pools.operations[params["operation_id"]]

    def _list_pools(self, params: Json) -> Json:
        pools = [pool for pool in self.pools if params.get("cluster_id") in (None, pool.fields["cluster_id"])]
        return {"items": [self._pools.shown(pool) for pool in pools if pool.listed]}

    def _create_pool(self, params: Json) -> Json:
        return self._pools.create(self._cluster(params), params)

    def _get_pool(self, params: Json) -> Json:
        return self._pools.shown(self._pools.find(params["node_pool_id"]))

    def _update_pool(self, params: Json) -> Json:
        return self._pools.update(self._pools.find(params["node_pool_id"]), params)

    def _delete_pool(self, params: Json) -> Json:
        return self._pools.delete(self._pools.find(params["node_pool_id"]))

    def _cluster(self, params: Json) -> Cluster:
        if params.get("cluster_id") not in self._clusters:
            raise Refusal("bad_request", "unknown cluster")
        return self._clusters[params["cluster_id"]]


def _cluster_id(cluster: Cluster) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, cluster.name))


def _route(request: Request) -> tuple[str, str, Json]:
    for method, route, operation in ROUTES:
        found = re.fullmatch("/v1" + re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route), request.path)
        if found and method == request.method:
            return route, operation, found.groupdict()
    return "", "unknown", {}
