"""How Google's APIs spell errors, pages and default values."""

from __future__ import annotations

from typing import Any

from lab.calls import Refusal
from lab.web import Json, Reply, json_reply

BUSY = "CLUSTER_ALREADY_HAS_OPERATION"
_MAPS = ("labels", "resourceLabels", "metadata")
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def error_reply(service: str, refusal: Refusal) -> Reply:
    if service == "oauth":
        return json_reply({"error": refusal.code, "error_description": refusal.message}, refusal.status)
    error: Json = {"code": refusal.status, "message": refusal.message}
    if service == "compute":
        error["errors"] = [{"message": refusal.message, "domain": "global", "reason": refusal.code}]
    elif refusal.code == BUSY:
        reason = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "container.googleapis.com"}
        error |= {"status": "FAILED_PRECONDITION", "details": [reason | {"reason": BUSY}]}
    else:
        error["status"] = refusal.code if refusal.code.isupper() else _STATUSES.get(refusal.status, "INTERNAL")
    return json_reply({"error": error}, refusal.status)


def without_defaults(value: Any) -> Any:
    """Leave out zero, false and what is empty, as protobuf's JSON does. An empty message stays."""
    if isinstance(value, list):
        return [without_defaults(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: each if key in _MAPS else without_defaults(each)
        for key, each in value.items()
        if each or (each == {} and key not in _MAPS)
    }


def page(items: list[Json], params: Json, size: int) -> tuple[list[Json], Json]:
    """Cut one of Compute's pages, and give the field that leads to the next."""
    start = int(params.get("pageToken") or 0)
    end = start + min(size, int(params.get("maxResults") or size))
    return items[start:end], {"nextPageToken": str(end)} if end < len(items) else {}
