"""The lab's own Kubernetes client. It works on plain dicts and kind names."""

from __future__ import annotations

import contextlib
import json
import ssl
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import urllib3

from lab.system import LabError
from lab.web import Json


class ApiError(LabError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_race(error: Exception) -> bool:
    """Whether an object went or changed under a stand-in controller, whose next tick sees that."""
    return isinstance(error, ApiError) and error.status in (404, 409)


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def age(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def is_deleting(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def condition(item: Json, kind: str) -> Json:
    return next((each for each in item.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def is_true(item: Json, kind: str) -> bool:
    return condition(item, kind).get("status") == "True"


class Api:
    """A namespaced kind defaults to the namespace `default`, except in `list`, which then covers all."""

    def __init__(self, url: str, tls: ssl.SSLContext) -> None:
        self.url = url
        self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=8, retries=False, timeout=30)
        self._kinds: dict[str, tuple[str, Json]] = {}
        self._thread = threading.local()

    @contextlib.contextmanager
    def remembering(self, replies: dict[str, urllib3.BaseHTTPResponse]) -> Iterator[None]:
        """Answer this thread's reads from `replies`, and add to them, until it writes."""
        self._thread.replies = replies
        try:
            yield
        finally:
            del self._thread.replies

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        content_type: str = "application/json",
        headers: dict[str, str] | None = None,
    ) -> Any:
        reply = self._send(method, path, body, {"Content-Type": content_type, **(headers or {})})
        return reply.json() if reply.headers.get("Content-Type") == "application/json" else reply.data.decode()

    def text(self, path: str) -> str:
        """For a reply that is more than one document, such as a watch's."""
        return self._send("GET", path, None, {}).data.decode()

    def get(self, kind: str, name: str, namespace: str = "default") -> Json | None:
        try:
            return dict(self.request("GET", self.path(kind, name, namespace)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind: str, namespace: str | None = None, labels: str = "", fields: str = "") -> list[Json]:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        found = self.request("GET", f"{self.path(kind, '', namespace)}?{query}")
        return [{"apiVersion": found["apiVersion"], "kind": kind, **item} for item in found["items"]]

    def create(self, item: Json) -> Json:
        path = self.path(item["kind"], "", item["metadata"].get("namespace", "default"))
        return dict(self.request("POST", path, item))

    def apply(self, item: Json, manager: str = "lab") -> Json:
        path = f"{self.path_of(item)}?force=true&fieldManager={manager}"
        return dict(self.request("PATCH", path, item, "application/apply-patch+yaml"))

    def patch(self, item: Json, changes: Json, subresource: str = "") -> Json:
        path = f"{self.path_of(item)}/{subresource}".rstrip("/")
        return dict(self.request("PATCH", f"{path}?fieldManager=lab", changes, "application/merge-patch+json"))

    def delete(self, kind: str, name: str, namespace: str = "default", **options: Any) -> None:
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def path_of(self, item: Json) -> str:
        return self.path(item["kind"], name_of(item), item["metadata"].get("namespace", "default"))

    def path(self, kind: str, name: str, namespace: str | None) -> str:
        if kind not in self._kinds:
            self._discover()
        if kind not in self._kinds:
            raise ApiError(404, f"the cluster has no kind {kind}")
        root, resource = self._kinds[kind]
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace else ""
        return f"{root}{scope}/{resource['name']}/{name}".rstrip("/")

    def _send(self, method: str, path: str, body: Json | None, headers: dict[str, str]) -> urllib3.BaseHTTPResponse:
        data = None if body is None else json.dumps(body)
        replies = getattr(self._thread, "replies", {})
        if method != "GET":
            replies.clear()
        reply = replies.get(path) or self._pool.request(method, self.url + path, body=data, headers=headers)
        if reply.status >= 400:
            raise ApiError(reply.status, f"{method} {path}: {reply.data.decode()}")
        if method == "GET":
            replies[path] = reply
        return reply

    def _discover(self) -> None:
        groups = self.request("GET", "/apis")["groups"]
        # The last one wins: a group's preferred version, and the core group's Event.
        versions = [version["groupVersion"] for group in groups for version in reversed(group["versions"])]
        found = {
            resource["kind"]: (root, resource)
            for root in [*(f"/apis/{version}" for version in versions), "/api/v1"]
            for resource in self._resources(root)
            if "/" not in resource["name"]
        }
        # All at once, or another thread could take a kind from a version that has yet to lose.
        self._kinds = self._kinds | found

    def _resources(self, root: str) -> tuple[Json, ...]:
        try:
            return tuple(self.request("GET", root)["resources"])
        except ApiError as error:
            if error.status != 404:  # a group is still listed just after its last CRD has gone
                raise
            return ()
