"""One HTTPS endpoint for the login and for Resource Manager. It holds the cluster `robotics` and its system pool.

It runs with no lab too: until `add_cluster`, machines become no Nodes and the API server's address is a closed port.
"""

from __future__ import annotations

import contextlib
import json
import re
import ssl
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

import trustme

from lab.azure import catalog, managed_cluster, prices, roles
from lab.azure.catalog import CLUSTER_ID, GROUP_ID, LOCATION, SUBSCRIPTION, VNET_ID, Settings, Throttled, require
from lab.azure.entra import AKS_AUDIENCE, ARM_AUDIENCE, Entra
from lab.azure.machines import Pool
from lab.azure.operations import Operation
from lab.azure.pools import Pools
from lab.calls import Call, CallLog, Hook, Match, Refusal
from lab.cluster.api import ApiError
from lab.cluster.cluster import Cluster
from lab.system import LabError, free_ports
from lab.web import HangUp, Json, Reply, Request, json_reply, serving

_COMPUTE = f"/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute"
_OPERATIONS = f"/subscriptions/{SUBSCRIPTION}/providers/Microsoft.ContainerService/locations/{LOCATION}"
# Service, method, path, and our name for the operation in `calls()` and in planted faults.
ROUTES = [
    ("entra", "GET", "/metadata/endpoints", "get_endpoints"),
    ("entra", "GET", "/{tenant}/v2.0/.well-known/openid-configuration", "get_login_configuration"),
    ("entra", "POST", "/{tenant}/oauth2/v2.0/token", "get_token"),
    ("aks", "GET", CLUSTER_ID, "get_cluster"),
    ("aks", "POST", f"{CLUSTER_ID}/listClusterUserCredential", "get_credentials"),
    ("aks", "GET", f"{CLUSTER_ID}/agentPools", "list_pools"),
    ("aks", "GET", f"{CLUSTER_ID}/agentPools/{{name}}", "get_pool"),
    ("aks", "PUT", f"{CLUSTER_ID}/agentPools/{{name}}", "put_pool"),
    ("aks", "DELETE", f"{CLUSTER_ID}/agentPools/{{name}}", "delete_pool"),
    ("aks", "GET", f"{CLUSTER_ID}/agentPools/{{name}}/machines", "list_machines"),
    ("aks", "POST", f"{CLUSTER_ID}/agentPools/{{name}}/deleteMachines", "delete_machines"),
    ("aks", "GET", f"{_OPERATIONS}/operations/{{name}}", "get_operation"),
    ("aks", "GET", f"{_OPERATIONS}/operationresults/{{name}}", "get_operation_result"),
    ("network", "GET", VNET_ID, "get_vnet"),
    ("network", "GET", f"{VNET_ID}/subnets", "list_subnets"),
    ("network", "GET", f"{VNET_ID}/subnets/{{name}}", "get_subnet"),
    ("network", "PUT", f"{VNET_ID}/subnets/{{name}}", "put_subnet"),
    ("network", "DELETE", f"{VNET_ID}/subnets/{{name}}", "delete_subnet"),
    ("compute", "GET", f"{_COMPUTE}/skus", "list_skus"),
    ("compute", "GET", f"{_COMPUTE}/locations/{LOCATION}/usages", "list_usages"),
]
Answer = Json | list[Json] | Operation | Reply | None


class Azure(CallLog):
    """A call's `params` hold its query, `name`, `properties` and the headers `If-Match` and `If-None-Match`."""

    cluster_name, resource_group = catalog.CLUSTER, catalog.RESOURCE_GROUP

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._stack = contextlib.ExitStack()
        self._stopping = threading.Event()
        self._crashes: list[str] = []

    def __enter__(self) -> Self:
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        self.ca_file = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-azure-"))) / "ca.crt"
        authority.cert_pem.write_to_path(self.ca_file)
        self.url = f"https://127.0.0.1:{self._stack.enter_context(serving(self._answer, tls))}"
        self.closed_url = f"https://127.0.0.1:{free_ports(1)[0]}"
        self.environment = {
            "ANSIBLE_AZURE_AUTH_SOURCE": "env",
            "AZURE_SUBSCRIPTION_ID": SUBSCRIPTION,
            "AZURE_TENANT": catalog.TENANT,
            "AZURE_CLIENT_ID": catalog.CLIENT_ID,
            "AZURE_SECRET": catalog.SECRET,
            "AZURE_CLOUD_ENVIRONMENT": self.url,
            "AZURE_ADFS_AUTHORITY_URL": self.url,
            "AZURE_AUTHORITY_HOST": self.url,
            "AZURE_DISABLE_INSTANCE_DISCOVERY": "true",
            "AZURE_PRICES_URL": f"http://127.0.0.1:{self._stack.enter_context(serving(prices.answer))}",
            "REQUESTS_CA_BUNDLE": str(self.ca_file),
        }
        self.reset()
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
            self.entra = Entra(self.url)
            self._pools = Pools(self.settings)
            self._network, self._machines = self._pools.network, self._pools.machines
            self._operations: dict[str, Operation] = {}
            subnet = self.add_subnet(catalog.SYSTEM_SUBNET, catalog.SYSTEM_RANGE)
            taints = ["CriticalAddonsOnly=true:NoSchedule"]
            self.add_pool("system", "Standard_D8ds_v5", mode="System", vnetSubnetID=subnet, nodeTaints=taints)
        self.forget_calls()
        self.clear_faults()
        self.raise_crashes()

    def raise_crashes(self) -> None:
        crashes, self._crashes = self._crashes, []
        if crashes:
            raise LabError(f"the Azure stand-in crashed:\n{crashes[0]}")

    def add_cluster(self, cluster: Cluster) -> None:
        """Make this control plane the cluster's. It then accepts Entra ID's tokens, and machines join it."""
        with self._lock:
            self._machines.cluster = cluster
            cluster.authenticator.verifier = lambda token: self.entra.accepts(token, AKS_AUDIENCE)
            for pool in self._pools.all.values():
                pool.machines.clear()
                for _machine in range(pool.properties["count"]):
                    self._machines.launch(pool)

    def add_subnet(self, name: str, *prefixes: str) -> str:
        """A subnet that someone else made, with the NSG and the NAT gateway. Returns its id."""
        attached = {"networkSecurityGroup": {"id": catalog.NSG_ID}, "natGateway": {"id": catalog.NAT_GATEWAY_ID}}
        ranges = {"addressPrefix": prefixes[0]} if len(prefixes) == 1 else {"addressPrefixes": list(prefixes)}
        with self._lock:
            self._network.put(name, ranges | attached | {"defaultOutboundAccess": False}).finish()
        return f"{VNET_ID}/subnets/{name}"

    def add_pool(self, name: str, size: str, **properties: object) -> Pool:
        """A pool that someone else made, from properties as Azure spells them. A sold-out size leaves it Failed."""
        with self._lock:
            self._pools.put(name, {"vmSize": size, "type": "VirtualMachineScaleSets", **properties}).finish()
            return self._pools.all[name]

    def change_pool(self, name: str, **properties: object) -> None:
        """Someone else's update, or the autoscaler's with `count`. The ETag changes."""
        with self._lock:
            body = self._pools.all[name].properties | {"nodeImageVersion": None} | properties
            self._pools.put(name, body).finish()

    def throttle(self, match: Match = None, nth: int = 1, times: int | None = 1, seconds: int = 1) -> Hook:
        def refuse(_call: Call) -> None:
            raise Throttled(seconds)

        return self.before(match, refuse, nth, times)

    @property
    def pools(self) -> dict[str, Pool]:
        """By name, the pool `system` among them."""
        with self._lock:
            return dict(self._pools.all)

    @property
    def subnets(self) -> dict[str, Json]:
        """Each subnet's properties, by name."""
        with self._lock:
            return dict(self._network.subnets)

    @property
    def killed(self) -> list[str]:
        """The pods that still ran on a machine when Azure took it away."""
        return list(self._machines.killed)

    def _run_operations(self) -> None:
        while not self._stopping.wait(0.25):
            with self._lock:
                try:
                    self._finish_what_is_due()
                    if self.settings.autoscaler_runs:
                        self._pools.autoscale()
                except Exception as error:
                    if not (isinstance(error, ApiError) and error.status == 404):
                        self._crashes.append(traceback.format_exc())

    def _finish_what_is_due(self) -> None:
        for operation in self._operations.values():
            if operation.running and time.monotonic() - operation.started >= self.settings.operation_seconds:
                operation.finish()

    def _answer(self, request: Request) -> Reply:
        service, operation, ids = _route(request)
        params = request.query | ids | {key: request.headers[key] for key in ("If-Match", "If-None-Match")}
        if request.method == "PUT":
            params["properties"] = json.loads(request.body).get("properties", {})
        call = Call(
            service, operation, params, request.method in ("PUT", "DELETE", "PATCH") or operation == "delete_machines"
        )
        self._record(call)
        try:
            if service != "entra":
                self._admit(request, operation)
                roles.authorise(request.method, request.path, params.get("properties", {}))
            self._run_hooks("before", call)
            with self._lock:
                self._finish_what_is_due()
                reply = self._reply(getattr(self, f"_{operation}")(params | {"body": request.body}), request)
            call.acted, call.reply = True, reply
            self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            return self._error(service, refusal)
        except HangUp:
            call.error = "HangUp"
            raise
        return reply

    def _admit(self, request: Request, operation: str) -> None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        require(self.entra.accepts(token, ARM_AUDIENCE), "The token is invalid.", "InvalidAuthenticationToken", 401)
        require("api-version" in request.query, "api-version is required.", "MissingApiVersionParameter")
        if operation == "unknown":
            path = request.path.lower()
            require(SUBSCRIPTION in path, "The subscription could not be found.", "SubscriptionNotFound", 404)
            require(f"{GROUP_ID}/".lower() in path, "The resource group was not found.", "ResourceGroupNotFound", 404)
            raise Refusal("ResourceNotFound", f"The resource {request.path} was not found.", 404)

    def _error(self, service: str, refusal: Refusal) -> Reply:
        body: Json = {"code": refusal.code, "message": refusal.message}
        if service == "entra":
            body = {"error": refusal.code, "error_description": refusal.message}
        elif service == "aks" and self.settings.flat_errors:
            body |= {"subcode": "", "details": None}
        else:
            body = {"error": body}
        seconds = refusal.seconds if isinstance(refusal, Throttled) else 1
        return json_reply(body, refusal.status, {"Retry-After": str(seconds)} if refusal.status == 429 else None)

    def _reply(self, answer: Answer, request: Request) -> Reply:
        if isinstance(answer, Operation):
            self._operations[answer.id] = answer
            headers = self._polling_headers(answer)
            if answer.resource:
                return json_reply(answer.resource(), 201 if answer.created else 200, headers)
            return Reply(202, b"", headers)
        if isinstance(answer, list):
            start = int(request.query.get("$skipToken", 0))
            end = start + self.settings.page_size
            link = f"{self.url}{request.path}?{urlencode(request.query | {'$skipToken': end})}"
            return json_reply({"value": answer[start:end]} | ({"nextLink": link} if end < len(answer) else {}))
        if answer is None:
            return Reply(204, b"")
        return answer if isinstance(answer, Reply) else json_reply(answer)

    def _polling_headers(self, operation: Operation) -> dict[str, str]:
        name, kind = (
            ("Azure-AsyncOperation", "operations") if self.settings.async_header else ("Location", "operationresults")
        )
        headers = {name: f"{self.url}{_OPERATIONS}/{kind}/{operation.id}?api-version=2016-03-30"}
        return headers | ({} if self.settings.retry_after is None else {"Retry-After": str(self.settings.retry_after)})

    def _get_endpoints(self, _params: Json) -> Json:
        login = {"loginEndpoint": self.url, "audiences": [f"{ARM_AUDIENCE}/"], "tenant": "common"}
        return {"name": "Lab", "resourceManager": f"{self.url}/", "authentication": login}

    def _get_login_configuration(self, params: Json) -> Json:
        return self.entra.configuration(params["tenant"])

    def _get_token(self, params: Json) -> Json:
        return self.entra.issue(params["body"], self.settings.token_lifetime)

    def _address(self) -> str:
        cluster = self._machines.cluster
        return self.settings.private_address or (cluster.url if cluster else self.closed_url)

    def _get_cluster(self, params: Json) -> Json:
        private = self.settings.private_address is not None
        return managed_cluster.shown(self._address(), private, self.settings.cluster_busy, self._list_pools(params))

    def _get_credentials(self, _params: Json) -> Json:
        return managed_cluster.credentials(self._address(), (self._machines.cluster or self).ca_file.read_bytes())

    def _list_pools(self, _params: Json) -> list[Json]:
        return [self._pools.shown(pool) for pool in self._pools.all.values()]

    def _get_pool(self, params: Json) -> Json:
        return self._pools.shown(self._pools.find(params["name"]))

    def _put_pool(self, params: Json) -> Operation:
        return self._pools.put(params["name"], params["properties"], params["If-Match"], params["If-None-Match"])

    def _delete_pool(self, params: Json) -> Operation | None:
        ignore_budgets = params.get("ignore-pod-disruption-budget") == "true"
        return self._pools.delete(params["name"], params["If-Match"], ignore_budgets)

    def _delete_machines(self, params: Json) -> Operation:
        return self._pools.delete_machines(params["name"], json.loads(params["body"])["machineNames"])

    def _list_machines(self, params: Json) -> list[Json]:
        pool = self._pools.find(params["name"])
        return [{"id": f"{CLUSTER_ID}/agentPools/{pool.name}/machines/{name}", "name": name} for name in pool.machines]

    def _operation(self, params: Json) -> Operation:
        require(params["name"] in self._operations, "The operation was not found.", "NotFound", 404)
        return self._operations[params["name"]]

    def _get_operation(self, params: Json) -> Reply:
        operation = self._operation(params)
        wait = {key: value for key, value in self._polling_headers(operation).items() if key == "Retry-After"}
        return json_reply(operation.shown(), 200, wait if operation.running else None)

    def _get_operation_result(self, params: Json) -> Answer:
        operation = self._operation(params)
        if operation.running:
            return Reply(202, b"", self._polling_headers(operation))
        if operation.error:
            raise Refusal(operation.error["code"], operation.error["message"])
        return operation.resource() if operation.resource else None

    def _get_vnet(self, _params: Json) -> Json:
        return self._network.vnet()

    def _list_subnets(self, _params: Json) -> list[Json]:
        return [self._network.shown(name) for name in self._network.subnets]

    def _get_subnet(self, params: Json) -> Json:
        return self._network.shown(params["name"])

    def _put_subnet(self, params: Json) -> Operation:
        name, etag = params["name"], params["If-Match"]
        current = self._network.shown(name)["etag"] if name in self._network.subnets else None
        require(etag in (None, current), "The subnet has changed.", "PreconditionFailed", 412)
        return self._network.put(name, params["properties"])

    def _delete_subnet(self, params: Json) -> Operation | None:
        return self._network.delete(params["name"])

    def _list_skus(self, params: Json) -> list[Json]:
        return catalog.skus(self.settings) if LOCATION in params.get("$filter", LOCATION).lower() else []

    def _list_usages(self, _params: Json) -> list[Json]:
        return self._pools.usages()


def _route(request: Request) -> tuple[str, str, Json]:
    for service, method, route, operation in ROUTES:
        found = re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route), request.path, re.IGNORECASE)
        if found and method == request.method:
            return service, operation, found.groupdict()
    return "arm", "unknown", {}
