"""Journal records as ConfigMaps."""

from __future__ import annotations

import base64
import hashlib

from ..._core.deadline import Deadline
from ..._core.environment import variable
from ..._core.errors import FleetError, ServiceError
from ..._core.values import Json, dig
from ..._kube.access import Access
from ..._kube.kubeconfig import read_access
from ..._kube.transport import Transport, document_in
from ..store import Conflict, Stored
from .remote import failure, retrying

JOURNAL_LABEL = "gpufleet.core/journal"
KEY_ANNOTATION = "gpufleet.core/key"
PAGE_SIZE = 200
_FIELD = "record"
CLUSTER_NAMESPACE = "gpufleet-journal"


class KubernetesStore:
    unknown_version: str | None = "1"
    _advice = "The namespace must exist, and the credentials need get, list, create and update on its configmaps."

    def __init__(self, namespace: str, name: str, access: Access, deadline: Deadline) -> None:
        self._namespace, self._name = namespace, name
        self._namespace_path = f"/api/v1/namespaces/{namespace}"
        self._path = f"{self._namespace_path}/configmaps"
        self._deadline = deadline
        self._transport = Transport(access)
        self._namespace_checked = False

    def locate(self, key: str) -> str:
        return f"k8s://{self._namespace}/{self._name}/{key}"

    def read(self, key: str) -> Stored | None:
        try:
            item = self._call("GET", f"{self._path}/{self._object_name(key)}")
        except ServiceError as error:
            if error.code != "NotFound":
                raise
            self._require_namespace()
            return None
        data = dig(item, "data", _FIELD, default="").encode()
        binary = base64.b64decode(dig(item, "binaryData", _FIELD, default=""))
        return Stored(data or binary, item["metadata"]["resourceVersion"])

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        name = self._object_name(key)
        metadata = {"name": name, "labels": {JOURNAL_LABEL: self._name}, "annotations": {KEY_ANNOTATION: key}}
        item: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        try:
            item["data"] = {_FIELD: data.decode()}
        except UnicodeDecodeError:
            item["binaryData"] = {_FIELD: base64.b64encode(data).decode()}
        try:
            if expected:
                metadata["resourceVersion"] = expected
                written = self._call("PUT", f"{self._path}/{name}", item)
            else:
                written = self._call("POST", self._path, item)
        except ServiceError as error:
            if error.status == 409 or (expected and error.code == "NotFound"):
                raise Conflict from error
            raise
        return str(written["metadata"]["resourceVersion"])

    def keys(self, prefix: str) -> list[str]:
        query: Json = {"labelSelector": f"{JOURNAL_LABEL}={self._name}", "limit": PAGE_SIZE}
        found: list[str] = []
        while True:
            page = self._call("GET", self._path, query=query)
            found += [dig(item, "metadata", "annotations", KEY_ANNOTATION) for item in page.get("items") or []]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                break
        if not found:
            self._require_namespace()
        return sorted(key for key in found if key and key.startswith(prefix))

    def _object_name(self, key: str) -> str:
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    def _require_namespace(self) -> None:
        """Fail if the namespace is missing, since it reads as empty. Without the right to ask, a write finds out."""
        if self._namespace_checked:
            return
        try:
            self._call("GET", self._namespace_path)
        except ServiceError as error:
            if error.status != 403:
                raise
        self._namespace_checked = True

    def _call(self, method: str, path: str, body: Json | None = None, query: Json | None = None) -> Json:
        def send(timeout: float) -> Json:
            try:
                status, answer = self._transport.send(method, path, timeout, query, body)
            except ServiceError as error:
                message = f"Cannot use the journal at {self.locate('')}. {error}"
                raise ServiceError(message, transient=error.transient) from error
            document = document_in(answer)
            if not 200 <= status < 300:
                raise failure(self, status, document.get("reason", ""), self._advice)
            if "metadata" not in document:
                raise FleetError(f"What answers for {self.locate('')} is not a Kubernetes API. Check the address.")
            return document

        return retrying(self._deadline, send, repeatable=method == "GET")


class ClusterStore(KubernetesStore):
    """A store, inside a cluster, for the records of what is bought for it. The first write creates the namespace."""

    _advice = "The credentials need to create that namespace, and to get, list, create and update its configmaps."

    def __init__(self, access: Access, deadline: Deadline) -> None:
        super().__init__(CLUSTER_NAMESPACE, "gpufleet", access, deadline)
        # Fails here if the cluster is out of reach, or closed to these credentials.
        self._call("GET", self._path, query={"limit": 1})

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        try:
            return super().swap(key, data, expected)
        except ServiceError as error:
            if error.code != "NotFound":
                raise
        try:
            self._call("POST", "/api/v1/namespaces", {"kind": "Namespace", "metadata": {"name": CLUSTER_NAMESPACE}})
        except ServiceError as error:
            if error.status != 409:
                raise
        return super().swap(key, data, expected)

    def _require_namespace(self) -> None:
        """Accept a missing namespace: a cluster for which nothing has been bought has none."""


def access_from_environment(context: str) -> Access:
    """Find the access to a named journal. Task options are ignored, so it is the same for every task's cluster."""
    host, token = variable("K8S_AUTH_HOST"), variable("K8S_AUTH_API_KEY")
    if host and not context:
        return _from_variables(host, token)
    try:
        access = read_access(variable("K8S_AUTH_KUBECONFIG") or None, context or variable("K8S_AUTH_CONTEXT") or None)
    except FleetError as error:
        raise FleetError(f"Cannot connect to the journal's cluster: check the context in its URL. {error}") from error
    return access.overridden({})


def _from_variables(host: str, token: str) -> Access:
    """Build the access from the variables that AWX's Kubernetes credential sets."""
    # Ignoring the host would open another cluster's journal, which looks empty.
    if len(token.split()) != 1:
        raise FleetError(
            "K8S_AUTH_HOST is set, so the journal needs a token, on one line, in K8S_AUTH_API_KEY. "
            "To use a kubeconfig instead, add ?context=CONTEXT to the journal's URL."
        )
    verify = variable("K8S_AUTH_VERIFY_SSL", "K8S_AUTH_VALIDATE_CERTS").lower() not in ("false", "no", "off", "0")
    authority = variable("K8S_AUTH_SSL_CA_CERT", "K8S_AUTH_CA_CERT")
    return Access().overridden({"host": host, "api_key": token, "validate_certs": verify, "ca_cert": authority})
