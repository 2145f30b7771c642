"""A client for the Kubernetes API, which takes and returns plain dicts."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from http.client import responses
from urllib.parse import quote

from .._core.deadline import Deadline
from .._core.errors import ServiceError, Throttled
from .._core.limits import REPORT_BYTES
from .._core.values import Json, dig
from .access import Access
from .transport import Transport, document_in

FIELD_MANAGER = "gpufleet"
PAGE_SIZE = 500
# Discovery goes on listing a kind for a moment after its CRD has gone.
DISCOVERY_PAUSES = (0.25, 0.5, 1, 2)
# The causes of a refused eviction.
BUDGET, NAMESPACE_TERMINATING = "DisruptionBudget", "NamespaceTerminating"


@dataclass(frozen=True)
class Kind:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = False

    def path(self, name: str | None = None, namespace: str | None = None) -> str:
        scope = ["namespaces", namespace] if self.namespaced and namespace else []
        parts = [*scope, self.plural, *([name] if name else [])]
        return _api_root(self.api_version) + "".join(f"/{quote(part, safe='')}" for part in parts)


POD = Kind("v1", "Pod", "pods", namespaced=True)
SECRET = Kind("v1", "Secret", "secrets", namespaced=True)
NAMESPACE = Kind("v1", "Namespace", "namespaces")
NODE = Kind("v1", "Node", "nodes")
EVENT = Kind("v1", "Event", "events", namespaced=True)


class UndeclaredFields(ServiceError):
    """An object does not fit its kind's schema. `fields` lists the paths that the schema lacks."""

    def __init__(self, message: str, status: int, fields: list[str]) -> None:
        super().__init__(message, status)
        self.fields = fields


class Kube:
    def __init__(self, access: Access, deadline: Deadline) -> None:
        self.host = access.host
        self.access = access
        self._deadline = deadline
        self._transport = Transport(access)
        self._discovered: set[str] = set()

    def kinds(self, api_version: str) -> dict[str, Kind]:
        """Return the kinds that the server serves at this group and version, by name."""
        return {kind.kind: kind for kind, _verbs in self._resources(api_version)}

    def versions_of(self, api_version: str, kind: str) -> list[str]:
        """List the versions of this group at which the server serves a kind."""
        group = api_version.rpartition("/")[0]
        return [each for each in self._versions() if each.rpartition("/")[0] == group and kind in self.kinds(each)]

    def deletable_kinds(self) -> list[Kind]:
        """List every kind whose objects can be listed and deleted, at its preferred version."""
        versions = ["v1", *(each["preferredVersion"]["groupVersion"] for each in self._groups())]
        return [kind for each in versions for kind, verbs in self._resources(each) if {"list", "delete"} <= set(verbs)]

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        return self._unless_withdrawn(kind, partial(self._unless_gone, "GET", kind.path(name, namespace)))

    def find(self, kind: Kind, namespace: str | None = None, labels: str = "", fields: str = "") -> Iterator[Json]:
        """Yield the matching objects page by page, so that a caller that keeps little of each needs little memory."""
        query: Json = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE_SIZE}
        next_page = partial(self._json, "GET", kind.path(namespace=namespace), query)
        while (page := self._unless_withdrawn(kind, next_page)) is not None:
            yield from page["items"] or []
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def create(self, kind: Kind, body: Json) -> Json:
        """Create an object that has no name, such as a review. Use `apply` for the rest: it is safe to repeat."""
        return self._json("POST", kind.path(), body=body)

    def apply(self, kind: Kind, manifest: Json, dry_run: bool = False, force: bool = True) -> Json:
        """Apply a manifest on the server side. A dry run returns what the object would become."""
        metadata = manifest["metadata"]
        query = {
            "fieldManager": FIELD_MANAGER,
            "fieldValidation": "Strict",
            "force": force and "true",
            "dryRun": dry_run and "All",
        }
        path = kind.path(metadata["name"], metadata.get("namespace"))
        return self._json("PATCH", path, query, manifest, "application/apply-patch+yaml")

    def patch(self, kind: Kind, name: str, patch: Json, namespace: str | None = None) -> Json:
        """Send a JSON merge patch. With `metadata.resourceVersion` in it, a concurrent write gives a 409."""
        query = {"fieldManager": f"{FIELD_MANAGER}-patch"}
        return self._json("PATCH", kind.path(name, namespace), query, patch, "application/merge-patch+json")

    def delete(self, kind: Kind, name: str, namespace: str | None = None) -> None:
        options = {"propagationPolicy": "Background"}
        self._unless_withdrawn(kind, partial(self._unless_gone, "DELETE", kind.path(name, namespace), options))

    def evict(self, name: str, namespace: str, uid: str) -> None:
        """Evict a pod. A disruption budget that forbids it gives status 429, and a pod with another uid gives 409."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        self._unless_gone("POST", POD.path(name, namespace) + "/eviction", eviction)

    def log(self, name: str, namespace: str) -> str:
        """Read a pod's log, up to one byte past the limit for a report, so that its reader can tell it is too large."""
        query = {"limitBytes": REPORT_BYTES + 1}
        return self._request("GET", POD.path(name, namespace) + "/log", query).decode(errors="replace")

    def _groups(self) -> list[Json]:
        return list(self._json("GET", "/apis")["groups"])

    def _versions(self) -> list[str]:
        return ["v1", *(each["groupVersion"] for group in self._groups() for each in group["versions"])]

    def _resources(self, api_version: str) -> list[tuple[Kind, list[str]]]:
        request = partial(self._unless_gone, "GET", _api_root(api_version))
        served = self._unless_unlisted(request, lambda: api_version in self._versions()) or {}
        resources = [
            (Kind(api_version, item["kind"], item["name"], item["namespaced"]), item.get("verbs") or [])
            for item in served.get("resources", [])
            if "/" not in item["name"]
        ]
        self._discovered.update(kind.path() for kind, _verbs in resources)
        return resources

    def _unless_withdrawn(self, kind: Kind, request: Callable[[], Json | None]) -> Json | None:
        """Return the answer, or None if the kind has gone since it was discovered, as when its CRD is deleted."""
        if kind.path() not in self._discovered:
            return request()
        return self._unless_unlisted(request, lambda: bool(self.versions_of(kind.api_version, kind.kind)))

    def _unless_unlisted(self, request: Callable[[], Json | None], is_listed: Callable[[], bool]) -> Json | None:
        """Return the answer, or None if it is a bare 404 and discovery does not list what was asked for.

        The API server answers so for a kind or a version that it lacks, but so does a proxy that has lost its route.
        """
        pauses = list(DISCOVERY_PAUSES)
        while True:
            try:
                return request()
            except ServiceError as error:
                if error.status != 404 or error.code:
                    raise
                if not is_listed():
                    return None
                if not pauses or self._deadline.remaining <= 0:
                    raise
            self._deadline.pause(f"{self.host} to serve what its discovery lists", pauses.pop(0))

    def _unless_gone(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return self._json(method, path, body=body)
        except ServiceError as error:
            # Only Kubernetes can say that an object is gone. A proxy's 404 page cannot.
            if error.status == 404 and error.code == "NotFound":
                return None
            raise

    def _json(
        self, method: str, path: str, query: Json | None = None, body: Json | None = None, content_type: str = ""
    ) -> Json:
        try:
            return dict(json.loads(self._request(method, path, query, body, content_type)))
        except (ValueError, TypeError):
            raise ServiceError(f"{self.host} does not answer as a Kubernetes API. Check the address.") from None

    def _request(
        self, method: str, path: str, query: Json | None = None, body: Json | None = None, content_type: str = ""
    ) -> bytes:
        def send() -> bytes:
            timeout = self._deadline.request_timeout
            status, answer = self._transport.send(method, path, timeout, query, body, content_type)
            if 200 <= status < 300:
                return answer
            raise self._translate(status, document_in(answer))

        return self._deadline.retry(send)

    def _translate(self, status: int, document: Json) -> ServiceError:
        code = document.get("reason", "")
        message = f"Kubernetes at {self.host} answered {status}: {document.get('message') or responses.get(status)}"
        if status == 401:
            advice = "Renew the credentials. A managed cluster must also list the identity, as in an access entry."
            message = f"{message.rstrip('.')}. {advice}"
        causes = dig(document, "details", "causes", default=())
        if any(cause.get("reason") == NAMESPACE_TERMINATING for cause in causes):
            code = NAMESPACE_TERMINATING
        if budgets := [cause for cause in causes if cause.get("reason") == BUDGET]:
            return ServiceError(" ".join(cause.get("message", "") for cause in budgets), status, BUDGET)
        if status == 429:
            return Throttled(message, status, code)
        # Server-side apply reports a field that the schema lacks with status 500.
        if "failed to create typed patch" in (said := str(document.get("message"))):
            return UndeclaredFields(message, status, re.findall(r"(\S+): field not declared in schema", said))
        return ServiceError(message, status, code, transient=status >= 500)


def _api_root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
