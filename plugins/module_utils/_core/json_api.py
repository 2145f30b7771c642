"""One HTTP request with a JSON body, for the providers that have no client library."""

from __future__ import annotations

import json
import ssl
from functools import cache
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

from .errors import ServiceError
from .limits import MIB, REPLY_BYTES, read_reply, reply_too_large
from .values import Json


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the credentials to another address."""

    def redirect_request(self, *_request: object, **_details: object) -> None:
        return None


@cache
def _opener() -> OpenerDirector:
    # Ansible's open_url reads all trusted certificates anew for each request, which costs 50 ms of CPU a poll.
    return build_opener(_NoRedirects, HTTPSHandler(context=ssl.create_default_context()))


def send(method: str, url: str, headers: dict[str, str], body: Json | None, timeout: float) -> bytes:
    """The reply's body. Raises HTTPError for an error status, and OSError or HTTPException if there is no answer."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "User-Agent": "gpufleet.core", **headers}
    with _opener().open(Request(url, data, headers, method=method), timeout=timeout) as reply:
        service = urlsplit(url).netloc
        if (reply.length or 0) > REPLY_BYTES:
            raise reply_too_large(service)
        content = read_reply(reply.read, service)
        # Read in pieces, a body that breaks off raises nothing.
        if reply.length:
            raise IncompleteRead(b"", reply.length)
        return content


def error_document(error: HTTPError) -> Json:
    """Empty if the body of the error is no JSON object, is too long for a message, or breaks off."""
    try:
        return dict(json.loads(error.read(MIB)))
    except (ValueError, TypeError, RecursionError, OSError, HTTPException):
        return {}


def no_answer(service: str, address: str, option: str, error: Exception) -> ServiceError:
    return ServiceError(
        f"No answer from {service} at {address} ({getattr(error, 'reason', type(error).__name__)}). "
        f"Check {option}, and that this machine can reach it.",
        transient=True,
    )
