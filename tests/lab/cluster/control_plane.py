"""etcd, the API server, the controller manager and the scheduler, as child processes."""

from __future__ import annotations

import base64
import contextlib
import json
import secrets
import ssl
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trustme
from urllib3.exceptions import HTTPError

from lab.cluster import audit, programs
from lab.cluster.api import Api, ApiError
from lab.system import LabError, free_ports, running, stop, wait_until
from lab.web import Json

BUILT_IN_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
_SERVE_POLICIES = {"runtime_config": "admissionregistration.k8s.io/v1beta1=true"}
# The API server's flags for each way in which a cluster can treat a MutatingAdmissionPolicy.
MUTATING_POLICIES = {
    "acting": {**_SERVE_POLICIES, "feature_gates": "MutatingAdmissionPolicy=true"},
    "ignored": _SERVE_POLICIES,
    "unserved": {},
}
# Go's defaults spend more on looking for work and for garbage than these idle programs spend on requests.
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "GOMAXPROCS": "1", "GOGC": "400"}
# No test has work for these, and each watches or polls.
_UNUSED_CONTROLLERS = (
    *("persistentvolume-attach-detach", "persistentvolume-expander", "ephemeral-volume", "horizontal-pod-autoscaler"),
    *("certificatesigningrequest-approving", "certificatesigningrequest-cleaner", "certificatesigningrequest-signing"),
    *("endpoints", "endpointslice", "endpointslice-mirroring", "legacy-serviceaccount-token-cleaner", "ttl"),
)


class ControlPlane:
    """With `service_address`, the API server is the Service `kubernetes` itself, so pods need no kube-proxy."""

    def __init__(self, name: str, directory: Path, stack: contextlib.ExitStack, service_address: str | None) -> None:
        self._name, self._directory, self._stack = name, directory, stack
        self._address = service_address or "127.0.0.1"
        # By default within loopback, so that no Service points off the machine.
        self._service_range = f"{service_address.rpartition('.')[0]}.0/16" if service_address else "127.96.0.0/16"
        self._mutating_policies = "acting"
        self._processes: dict[str, subprocess.Popen[Any]] = {}
        self._ca = trustme.CA()
        self.authority = self._ca.cert_pem.bytes()
        self.ca_file = self._write("ca.crt", self.authority.decode())
        self.audit_log = directory / "audit.log"
        self.product_token = secrets.token_hex(16)

        self._port, etcd_port, self._peer_port = free_ports(3)
        if service_address:
            self._port = 443
        self.url = f"https://{self._address}:{self._port}"
        self.etcd_url = f"http://127.0.0.1:{etcd_port}"

        self._server_pem = self.issue("server", "lab")
        self.server_tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.server_tls.load_cert_chain(self._server_pem)
        self._admin_pem = self.issue("lab", "system:masters")
        self.admin_tls = ssl.create_default_context(cafile=self.ca_file)
        self.admin_tls.load_cert_chain(self._admin_pem)
        self.product_pem = self.issue("operator", audit.PRODUCT_GROUP)
        self._api = Api(self.url, self.admin_tls)

    def kubeconfig(self, user: Json, server: str | None = None) -> Json:
        cluster = {
            "server": server or self.url,
            "certificate-authority-data": base64.b64encode(self.authority).decode(),
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self._name,
            "clusters": [{"name": self._name, "cluster": cluster}],
            "users": [{"name": self._name, "user": user}],
            "contexts": [{"name": self._name, "context": {"cluster": self._name, "user": self._name}}],
        }

    def start_api_server(self, token_webhook: str) -> None:
        peer = f"http://127.0.0.1:{self._peer_port}"
        self._start(
            "etcd",
            data_dir=self._directory / "etcd",
            listen_client_urls=self.etcd_url,
            advertise_client_urls=self.etcd_url,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
            unsafe_no_fsync="true",
            heartbeat_interval=300,
            election_timeout=1500,
            backend_batch_interval="2s",
        )
        self._write("webhook.json", json.dumps(self.kubeconfig({}, token_webhook)))
        self._serve_api()

    def set_mutating_policies(self, treatment: str) -> None:
        """Restart the API server as one of MUTATING_POLICIES says, unless it runs so already."""
        if treatment != self._mutating_policies:
            self._mutating_policies = treatment
            stop(self._processes["kube-apiserver"], grace=0)
            self._serve_api()

    def signal(self, number: int) -> None:
        for process in self._processes.values():
            process.send_signal(number)

    def _serve_api(self) -> None:
        self._start(
            "kube-apiserver",
            etcd_servers=self.etcd_url,
            watch_cache="false",  # this etcd cannot report progress, and cached watches would time out
            bind_address=self._address,
            advertise_address=self._address,
            secure_port=self._port,
            endpoint_reconciler_type="none",
            service_cluster_ip_range=self._service_range,
            tls_cert_file=self._server_pem,
            tls_private_key_file=self._server_pem,
            client_ca_file=self.ca_file,
            token_auth_file=self._write("tokens.csv", f"{self.product_token},operator,1,{audit.PRODUCT_GROUP}\n"),
            authentication_token_webhook_config_file=self._directory / "webhook.json",
            authentication_token_webhook_version="v1",
            authentication_token_webhook_cache_ttl="0s",
            authorization_mode="Node,RBAC",
            enable_admission_plugins="NodeRestriction",
            allow_privileged="true",
            enable_priority_and_fairness="false",
            service_account_key_file=self._server_pem,
            service_account_signing_key_file=self._server_pem,
            service_account_issuer="https://kubernetes.default.svc",
            kubelet_client_certificate=self._admin_pem,
            kubelet_client_key=self._admin_pem,
            kubelet_preferred_address_types="InternalIP",
            audit_policy_file=self._write("audit-policy.json", json.dumps(audit.POLICY)),
            audit_log_path=self.audit_log,
            audit_log_maxsize=10_000,
            **MUTATING_POLICIES[self._mutating_policies],
        )
        self._wait(lambda: self._api.request("GET", "/readyz"), "the API server")

    def start_controllers(self) -> None:
        """Call this after installing CRDs: the garbage collector looks for new kinds only every 30 s."""
        user = {"client-certificate": str(self._admin_pem), "client-key": str(self._admin_pem)}
        common = {
            "kubeconfig": self._write("controllers.json", json.dumps(self.kubeconfig(user))),
            "secure_port": 0,
            "leader_elect": "false",
            "kube_api_qps": 200,
            "kube_api_burst": 400,
        }
        self._start(
            "kube-controller-manager",
            service_account_private_key_file=self._server_pem,
            root_ca_file=self.ca_file,
            flex_volume_plugin_dir=self._directory / "flex",
            node_monitor_grace_period="24h",  # simulated nodes send no heartbeats
            controllers=",".join(["*", *(f"-{name}-controller" for name in _UNUSED_CONTROLLERS)]),
            **common,
        )
        self._start("kube-scheduler", **common)
        for namespace in BUILT_IN_NAMESPACES:
            for kind, name in (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")):
                path = self._api.path(kind, name, namespace)
                self._wait(lambda path=path: self._api.request("GET", path), "the controller manager")

    def _start(self, program: str, **flags: object) -> None:
        command = [programs.directory() / program, *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())]
        # Nothing here outlives the lab, so a graceful end would only take time.
        child = running(command, log=self._directory / f"{program}.log", env=_ENVIRONMENT, grace=0)
        self._processes[program] = self._stack.enter_context(child)

    def _wait(self, probe: Callable[[], object], what: str) -> None:
        def ready() -> object:
            for program, process in self._processes.items():
                if process.poll() is not None:
                    raise LabError(f"{program} ended:\n{(self._directory / f'{program}.log').read_text()[-2000:]}")
            with contextlib.suppress(ApiError, HTTPError):
                return probe()
            return None

        wait_until(ready, what, timeout=180, interval=0.2)

    def issue(self, user: str, group: str) -> Path:
        certificate = self._ca.issue_cert("127.0.0.1", self._address, common_name=user, organization_name=group)
        return self._write(f"{user}.pem", certificate.private_key_and_cert_chain_pem.bytes().decode())

    def _write(self, name: str, text: str) -> Path:
        (self._directory / name).write_text(text)
        return self._directory / name
