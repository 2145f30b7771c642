"""One EKS cluster of the lab, and what a test does to it."""

from __future__ import annotations

import contextlib
import functools
import json
import signal
import threading
import traceback
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Self

from urllib3 import BaseHTTPResponse

from lab import permissions
from lab.aws.service import Aws
from lab.cluster.api import Api, ApiError, is_race, is_true
from lab.cluster.audit import PRODUCT_GROUP, ApiCall, AuditLog
from lab.cluster.authenticator import Authenticator
from lab.cluster.control_plane import ControlPlane
from lab.cluster.kubelet import Kubelet
from lab.cluster.pods import GPU
from lab.cluster.programs import KUBERNETES_VERSION
from lab.cluster.snapshot import Snapshot
from lab.karpenter import crds
from lab.karpenter.controller import Karpenter
from lab.system import LabError, say, wait_until
from lab.web import Json, serving

TICK_SECONDS = 0.25


def _stored_deletion(moment: int) -> bytes:
    """A deletionTimestamp in protobuf: field 9 of the metadata, whose own field 1 is the seconds in five bytes."""
    return b"\x4a\x08\x08" + bytes(moment >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))


class Cluster(Api):
    """Its own calls are an administrator's, and never count among the product's."""

    service_address: str | None = None

    def __init__(self, name: str, directory: Path, aws: Aws) -> None:
        directory.mkdir(parents=True)
        self.name = name
        self._aws = aws
        self._stack = contextlib.ExitStack()
        self._plane = ControlPlane(name, directory, self._stack, self.service_address)
        super().__init__(self._plane.url, self._plane.admin_tls)
        self._audit = AuditLog(self._plane.audit_log)
        self._ticking = threading.Lock()
        self._stopping = threading.Event()
        self._resting = False
        self._switching = threading.Lock()
        self._crashes: list[str] = []

        self.authenticator = Authenticator(name)
        self.kubelet = Kubelet(self)
        self.karpenter = Karpenter(name, self, aws, self.kubelet)
        # Three more ways for the product to connect, beside the cluster's name.
        self.ca_file, self.token, self.client_pem = (
            self._plane.ca_file,
            self._plane.product_token,
            self._plane.product_pem,
        )
        self.server_tls = self._plane.server_tls
        self.kubeconfig = directory / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(self._plane.kubeconfig({"token": self.token})))

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_error: object) -> None:
        self.wake()
        self._stack.close()

    def register(self) -> None:
        """Make the cluster and its subnets known to AWS, which forgets them at each of its resets."""
        if self.name not in self._aws.eks_clusters:
            self._aws.add_eks_cluster(self.name, self.url, self._plane.authority, KUBERNETES_VERSION.rpartition(".")[0])

    def reset(self) -> None:
        with self._ticking:
            self._snapshot.restore()
            for part in (self.authenticator, self.kubelet, self.karpenter):
                part.reset()
            self.forget_calls()
            self._wait_for_karpenter_kinds()
        self.raise_crashes()

    def rest(self) -> None:
        """Suspend the control plane and the stand-in controllers until they are next used. Even idle, they cost CPU."""
        with self._ticking, self._switching:
            self._resting = True
            # On waking, the API server would close these as idle, perhaps under a new request.
            self._pool.clear()
            self._plane.signal(signal.SIGSTOP)

    def wake(self) -> None:
        with self._switching:
            self._plane.signal(signal.SIGCONT)
            self._resting = False

    def revision(self) -> str:
        """It changes with every write to the cluster."""
        return self._snapshot.revision()

    def grant_admin(self) -> None:
        """Give the product cluster-admin until the next reset. Otherwise it has only the manual's roles."""
        self._bind("ClusterRole", "cluster-admin")
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
        review["spec"] = {"groups": [PRODUCT_GROUP], "resourceAttributes": {"verb": "*", "resource": "*", "group": "*"}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.request("POST", path, review)["status"]["allowed"], "the binding", interval=0.02)

    def raise_crashes(self) -> None:
        crashes, self._crashes = self._crashes, []
        if crashes:
            raise LabError(f"a stand-in controller of {self.name} crashed:\n{crashes[0]}")

    def calls(self) -> list[ApiCall]:
        return self._audit.calls()

    def writes(self) -> list[ApiCall]:
        """The product's requests for a change, refused ones included and dry runs left out."""
        return [call for call in self.calls() if call.writes]

    def forget_calls(self) -> None:
        self._audit.forget()

    def add_node(
        self,
        name: str,
        gpus: int = 1,
        model: str = "L40S",
        labels: dict[str, str] | None = None,
        taints: list[Json] | None = None,
    ) -> Json:
        """A node that no pool owns. Returns once pods can be scheduled on it."""
        node = self.kubelet.node(name, gpus, model)
        node["metadata"]["labels"].update(labels or {})
        node["spec"]["taints"] = taints or []
        self.create(node)

        def schedulable() -> Json | None:
            current = self.get("Node", name)
            keys = [taint["key"] for taint in current["spec"].get("taints", [])]
            return None if "node.kubernetes.io/not-ready" in keys else current

        return wait_until(schedulable, f"the node {name}")

    def run_job(
        self,
        name: str = "training",
        pool: str | None = None,
        node: str | None = None,
        gpus: int = 1,
        namespace: str = "default",
        annotations: dict[str, str] | None = None,
        labels: dict[str, str] | None = None,
        wait: bool = True,
    ) -> Json:
        """A pod that holds GPUs until it is deleted. Returns once it is Running, unless told not to wait."""
        if self.get("Namespace", namespace) is None:
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        wait_until(lambda: self.get("ServiceAccount", "default", namespace), f"the namespace {namespace}")
        selector = {"karpenter.sh/nodepool": pool, "kubernetes.io/hostname": node}
        container = {"name": "job", "image": "lab.test/training", "resources": {"limits": {GPU: gpus} if gpus else {}}}
        pod = self.create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": name, "namespace": namespace, "annotations": annotations, "labels": labels},
                "spec": {
                    "containers": [container],
                    "restartPolicy": "Never",
                    "nodeSelector": {key: value for key, value in selector.items() if value},
                    "tolerations": [{"key": GPU, "operator": "Exists"}],
                },
            }
        )
        return self.wait_for("Pod", name, "Ready", namespace) if wait else pod

    def backdate_deletion(self, pod: str, seconds: int, namespace: str = "default") -> None:
        """Make a terminating pod's deletion that much older. Only the API server may set that time."""
        deleted = datetime.fromisoformat(self.get("Pod", pod, namespace)["metadata"]["deletionTimestamp"])
        old, new = (_stored_deletion(int(deleted.timestamp()) - shift) for shift in (0, seconds))
        self._snapshot.replace(f"/registry/pods/{namespace}/{pod}", old, new)

    def wait_for(self, kind: str, name: str, condition: str = "Ready", namespace: str = "default") -> Json:
        def met() -> Json | None:
            self.raise_crashes()
            item = self.get(kind, name, namespace)
            return item if item and is_true(item, condition) else None

        return wait_until(met, f"{kind} {name} to be {condition}", interval=0.1)

    def _send(self, method: str, path: str, body: Json | None, headers: dict[str, str]) -> BaseHTTPResponse:
        # A stand-in for a cloud may be reset after its cluster.
        if self._resting:
            self.wake()
        return super()._send(method, path, body, headers)

    def _start(self) -> None:
        tls = self._plane.server_tls
        self.kubelet.port = self._stack.enter_context(serving(self.kubelet.answer, tls))
        webhook_port = self._stack.enter_context(serving(self.authenticator.answer, tls))
        self._plane.start_api_server(f"https://127.0.0.1:{webhook_port}")
        wait_until(lambda: self.get("Namespace", "default"), "the namespace default")
        for item in permissions.kubernetes_objects():
            self.create(item)
            if "rules" in item:
                self._bind(item["kind"], **item["metadata"])
        for definition in crds.definitions():
            self.create(definition)
        self._wait_for_karpenter_kinds()
        self._plane.start_controllers()
        for kind, name in (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")):
            wait_until(functools.partial(self.get, kind, name, "gpufleet-journal"), "the journal's namespace")
        self._snapshot = Snapshot(self._plane.etcd_url)
        self.register()

        loop = threading.Thread(target=self._run_controllers, daemon=True)
        loop.start()
        self._stack.callback(loop.join)
        self._stack.callback(self._stopping.set)

    def _bind(self, kind: str, name: str, namespace: str | None = None) -> None:
        binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": f"{kind}Binding"}
        binding |= {"metadata": {"name": f"lab-{name}", **({"namespace": namespace} if namespace else {})}}
        self.apply(
            binding | {"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "Group", "name": PRODUCT_GROUP}]}
        )

    def _wait_for_karpenter_kinds(self) -> None:
        def served() -> bool:
            with contextlib.suppress(ApiError):
                for kind in crds.KINDS:
                    self.list(kind)
                return True
            return False

        wait_until(served, "Karpenter's CRDs", interval=0.2)

    def _run_controllers(self) -> None:
        # Like a real controller's cache: an unchanged cluster is not listed again.
        seen, replies = "", {}
        while not self._stopping.wait(TICK_SECONDS):
            with self._ticking, self.remembering(replies), self._noting_crashes():
                if self._resting:
                    continue
                if seen != (seen := self.revision()):
                    replies.clear()
                for controller in (self.kubelet, self.karpenter):
                    with self._noting_crashes():
                        controller.tick()

    @contextlib.contextmanager
    def _noting_crashes(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_race(error):
                if not self._crashes:
                    say(traceback.format_exc())
                self._crashes.append(traceback.format_exc())
