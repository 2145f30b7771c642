"""OSMO's configuration and workflow API. Its workflows run as bare pods if it is given a cluster."""

from __future__ import annotations

import contextlib
import json
import secrets
import threading
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

from lab.calls import Call, CallLog, Refusal
from lab.osmo import documents, openapi
from lab.web import HangUp, Json, Reply, Request, json_reply, serving

if TYPE_CHECKING:
    from lab.cluster.cluster import Cluster

TOKEN = "lab-osmo-access-token".ljust(43, "0")
NAMESPACE, CONFIG_MAP = "osmo", "osmo-service-configs"
LIVE = ("PENDING", "RUNNING", "WAITING")
TEMPLATES = ("common_pod_template", "override_pod_template")
VALIDATIONS = ("common_resource_validations", "resource_validations")


class Osmo(CallLog):
    """An operation is named like "PUT pool". `pools`, `pod_templates`, `resource_validations` and `backends` hold
    what it serves. With `cluster` set, `submit` makes a pod in the namespace `default`.
    """

    def __init__(self, version: str = "6.3", cluster: Cluster | None = None) -> None:
        super().__init__()
        self._first_version, self.cluster = version, cluster
        self._lock = threading.RLock()
        self._stack = contextlib.ExitStack()
        self.reset()

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer))}"
        self.environment = {"OSMO_URL": self.url, "OSMO_TOKEN": TOKEN}
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        self.version = self._first_version
        self.writes_retired = False
        self.page_size = 1000
        # How many more reads of the pools still get the old content after the ConfigMap has changed.
        self.reload_lag = 1
        self._follows_config_map, self._stale_reads = False, 0
        self._loaded: Json = {}
        self._logins: set[str] = set()
        self.workflows: Json = {}
        self.load(documents.installed())
        self.forget_calls()
        self.clear_faults()

    def load(self, config: Json) -> None:
        """Serve a config.yaml. References are not checked."""
        with self._lock:
            self._loaded = config
            self.pools = {name: documents.stored_pool(pool) for name, pool in config["pools"].items()}
            self.pod_templates = dict(config["pod_templates"])
            self.resource_validations = dict(config["resource_validations"])
            self.backends = {
                name: documents.filled(documents.BACKEND, each) for name, each in config["backends"].items()
            }

    def use_config_map(self) -> None:
        """Create osmo/osmo-service-configs in the cluster, follow it, and refuse writes."""
        self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        metadata, data = {"name": CONFIG_MAP, "namespace": NAMESPACE}, {"config.yaml": yaml.safe_dump(self._loaded)}
        self.cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        self.writes_retired = self._follows_config_map = True

    def helm_upgrade(self, *files: Json) -> None:
        """Serve the chart's defaults with these values laid over them in turn."""
        keys = {"podTemplates": "pod_templates", "resourceValidations": "resource_validations"}
        config = documents.installed()
        for values in files:
            sections = {keys.get(key, key): each for key, each in values["services"]["configs"].items()}
            config = documents.overlay(config, sections, lists=False)
        self.load(config)

    def expire_logins(self) -> None:
        self._logins.clear()

    def pod(self, name: str, pool: str = "default", platform: str | None = None, gpus: int = 0) -> Json:
        """The pod that OSMO would make from the templates that it serves now."""
        settings = self.pools[pool]
        platform = platform or settings["default_platform"]
        labels = {"osmo.pool": pool, "osmo.platform": platform, "osmo.workflow_id": name}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default", "labels": labels}}
        for template in settings[TEMPLATES[0]] + settings["platforms"][platform][TEMPLATES[1]]:
            pod = documents.overlay(pod, self.pod_templates.get(template, {}), lists=True)
        variables = settings["common_default_variables"] | settings["platforms"][platform]["default_variables"]
        pod = documents.rendered(pod, variables | {"USER_GPU": gpus, "USER_CONTAINER_NAME": "task"})
        pod["spec"]["restartPolicy"] = "Never"
        for container in pod["spec"]["containers"]:
            container["image"] = "lab.test/workflow"
            # The lab's nodes report no disk.
            for amounts in container.get("resources", {}).values():
                amounts.pop("ephemeral-storage", None)
        return pod

    def submit(
        self, name: str, pool: str = "default", platform: str | None = None, gpus: int = 0, user: str = "ada"
    ) -> Json:
        """Submit a workflow and return its pod, or raise the Refusal that a user would get."""
        with self._lock:
            if pool not in self.pools:
                raise Refusal("USER", f"Pool {pool} not found.")
            settings = self.pools[pool]
            platform = platform or settings["default_platform"]
            if settings["enable_maintenance"] and user != "admin":
                raise Refusal("USER", f"Pool {pool} is undergoing maintenance.")
            if platform not in settings["platforms"]:
                raise Refusal("USER", f"Platform {platform} does not exist in pool {pool}.")
            pod = self.pod(name, pool, platform, gpus)
            for validation in settings[VALIDATIONS[0]] + settings["platforms"][platform][VALIDATIONS[1]]:
                for rule in self.resource_validations.get(validation, []):
                    if "K8_" in json.dumps(rule) and not self._has_node_for(pod):
                        raise Refusal("USER", f"There are no resources in platform {platform} and pool {pool}!")
                    left = rule["left_operand"].replace("{{USER_GPU}}", str(gpus))
                    if rule["operator"] == "EQ" and left != rule["right_operand"]:
                        raise Refusal("USER", rule["assert_message"])
            created = self.cluster.create(pod) if self.cluster else pod
            self.workflows[name] = {"name": name, "user": user, "pool": pool, "status": "RUNNING"}
            return created

    def finish(self, name: str) -> None:
        """Let a workflow end by itself, unless it was killed before."""
        with self._lock:
            if self.status(name) in LIVE:
                self.workflows[name]["status"] = "COMPLETED"
                if self.cluster:
                    self.cluster.delete("Pod", name, gracePeriodSeconds=0)

    def status(self, name: str) -> str:
        """A workflow whose pod was evicted or deleted has failed."""
        with self._lock:
            workflow = self.workflows[name]
            if self.cluster and workflow["status"] in LIVE:
                pod = self.cluster.get("Pod", name)
                if pod is None or "deletionTimestamp" in pod["metadata"]:
                    workflow["status"] = "FAILED_BACKEND_ERROR"
                else:
                    workflow["status"] = "RUNNING" if pod["spec"].get("nodeName") else "PENDING"
            return str(workflow["status"])

    def _has_node_for(self, pod: Json) -> bool:
        from lab.cluster.pods import tolerates

        selector = ",".join(f"{key}={value}" for key, value in pod["spec"].get("nodeSelector", {}).items())
        nodes = self.cluster.list("Node", labels=selector) if self.cluster else []
        return any(tolerates(pod, node["spec"].get("taints", [])) for node in nodes)

    def _answer(self, request: Request) -> Reply:
        parts = [unquote(part) for part in request.path.removeprefix("/api/").removeprefix("configs/").split("/")]
        query, body = parse_qs(urlsplit(request.target).query), json.loads(request.body or "null")
        writes = request.method != "GET" and parts[0] != "auth"
        params = {"name": "/".join(parts[1:]), "query": query, "body": body}
        call = Call("osmo", f"{request.method} {parts[0]}", params, writes)
        self._record(call)
        try:
            if problems := openapi.violations(self.version, request.method, request.path, query, body):
                raise Refusal("SCHEMA", "; ".join(problems), 422)
            self._run_hooks("before", call)
            login = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if parts[0] not in ("auth", "version") and login not in self._logins:
                raise Refusal("AUTH", "Jwt is missing or expired", 401)
            with self._lock:
                reply = json_reply(self._write(call, request.method, parts[0]) if writes else self._read(call))
            call.acted = True
            self._run_hooks("after", call)
            return reply
        except Refusal as refusal:
            call.error = refusal.code
            document = {"message": refusal.message, "error_code": refusal.code, "workflow_id": None}
            return json_reply({"detail": refusal.message} if refusal.status == 422 else document, refusal.status)
        except HangUp:
            call.error = "HangUp"
            raise

    def _read(self, call: Call) -> Any:
        match call.operation, call.params["name"]:
            case "GET version", "":
                return dict(zip(("major", "minor"), self.version.split("."), strict=True), revision="0", hash="")
            case "POST auth", "jwt/access_token":
                if call.params["body"]["token"] != TOKEN:
                    raise Refusal("USER", "Access Token is invalid")
                self._logins.add(login := secrets.token_hex(16))
                return {"token": login, "expires_at": 0}
            case "GET pool", "":
                self._reload()
                quotas = (pool["resources"]["gpu"] or {} for pool in self.pools.values())
                if not all(isinstance(amount, int) for quota in quotas for amount in quota.values()):
                    raise Refusal("SERVER", "1 validation error for PoolEditable", 500)
                if call.params["query"].get("verbose") == ["true"]:
                    self._merge_templates()
                states = {False: "ONLINE", True: "MAINTENANCE"}
                pools = self.pools.items()
                return {"pools": {n: {"name": n, "status": states[p["enable_maintenance"]], **p} for n, p in pools}}
            case "GET pod_template", "":
                return self.pod_templates
            case "GET resource_validation", "":
                return self.resource_validations
            case "GET backend", "":
                return {"backends": [{"name": name, "online": True, **each} for name, each in self.backends.items()]}
            case "GET workflow", "":
                return self._list_workflows(call.params["query"])
        raise Refusal("NOT_FOUND", "Not Found", 404)

    def _merge_templates(self) -> None:
        """OSMO stores any template, and fails only when it reads a platform's tolerations out of one."""
        used = {name for pool in self.pools.values() for name in documents.references(pool, *TEMPLATES)}
        for name in used & self.pod_templates.keys():
            for toleration in self.pod_templates[name].get("spec", {}).get("tolerations", []):
                if "key" not in toleration or not isinstance(toleration.get("value", ""), str):
                    raise Refusal("SERVER", "1 validation error for Pool: tolerations", 500)
        if not all("label" in key for pool in self.pools.values() for key in pool["topology_keys"]):
            raise Refusal("SERVER", "1 validation error for Pool: topology_keys", 500)

    def _reload(self) -> None:
        if self._follows_config_map:
            config = yaml.safe_load(self.cluster.get("ConfigMap", CONFIG_MAP, NAMESPACE)["data"]["config.yaml"])
            self._stale_reads = self._stale_reads + 1 if config != self._loaded else 0
            if self._stale_reads > self.reload_lag:
                self.load(config)
                self._stale_reads = 0

    def _list_workflows(self, query: dict[str, list[str]]) -> Json:
        found = [
            each
            for name, each in self.workflows.items()
            if self.status(name) in query.get("statuses", [each["status"]])
            and each["pool"] in query.get("pools", ["default"])
            and (query.get("all_users") == ["true"] or each["user"] == "admin")
        ]
        start = int(query.get("offset", [0])[0])
        end = start + min(int(query.get("limit", [20])[0]), self.page_size)
        return {"workflows": found[start:end], "more_entries": end < len(found)}

    def _write(self, call: Call, method: str, kind: str) -> None:
        name, body = call.params["name"], call.params["body"]
        if (method, kind) == ("POST", "workflow"):
            self.workflows[name.removesuffix("/cancel")]["status"] = "FAILED_CANCELED"
            return
        if self.writes_retired:
            raise Refusal("USER", "Configs are managed by ConfigMap and cannot be changed here.", 409)
        if body is None:
            raise Refusal("SCHEMA", "A body is required.", 422)
        parts = {
            "pod_template": (self.pod_templates, TEMPLATES),
            "resource_validation": (self.resource_validations, VALIDATIONS),
        }
        match method, kind:
            case "PUT", "pool":
                pool = documents.stored_pool(body["configs"])
                for known, lists in parts.values():
                    if missing := documents.references(pool, *lists) - set(known):
                        raise Refusal("USAGE", f"{min(missing)} does not exist!")
                if pool["default_platform"] and pool["default_platform"] not in pool["platforms"]:
                    raise Refusal("USAGE", f"Default platform {pool['default_platform']} not in platforms")
                self.pools[name] = pool
                if pool["backend"] not in self.backends:
                    raise Refusal("SERVER", f"Backend {pool['backend']} is not found.", 500)
            case "DELETE", "pool":
                self.pools.pop(name, None)
            case "PUT", "pod_template" | "resource_validation":
                parts[kind][0][name] = body["configs"]
                self._merge_templates()
            case "DELETE", "pod_template" | "resource_validation":
                known, lists = parts[kind]
                if users := [key for key, pool in self.pools.items() if name in documents.references(pool, *lists)]:
                    raise Refusal("USER", f"{name} is used in pools {', '.join(users)}")
                known.pop(name, None)
            case "POST", "backend":
                for key, value in body["configs"].items():
                    if value is not None and key in documents.BACKEND:
                        default = documents.BACKEND[key]
                        self.backends[name][key] = (
                            documents.filled(default, value) if isinstance(default, dict) else value
                        )
            case _:
                raise Refusal("NOT_FOUND", "Not Found", 404)
