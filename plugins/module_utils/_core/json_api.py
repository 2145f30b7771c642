"""The client for every JSON-over-HTTP service that has no library of its own."""

from __future__ import annotations

import json
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from http.client import HTTPException, IncompleteRead
from typing import ClassVar
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

from .deadline import Deadline
from .errors import FleetError, ServiceError, Throttled, Unreachable
from .limits import MIB, REPLY_BYTES, read_reply, reply_too_large
from .values import Json

_PLAIN_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w.~/-]*)?", re.ASCII)
LONGEST_DETAIL = 400


def is_plain_url(url: str) -> bool:
    """Say whether a URL has no login, query or odd character, and so can be shown in an error."""
    return bool(_PLAIN_URL.fullmatch(url))


def secret_from(options: Json, name: str, variable: str, title: str) -> str:
    """Read a credential that goes into a header or a login."""
    if not (secret := (options[name] or "").strip()):
        raise FleetError(f"There is no {title}. Set {name} or {variable}.")
    if not re.fullmatch(r"[!-~]+", secret):
        raise FleetError(f"The {title} holds a space, a line break or the like. Copy it again.")
    return secret


def url_from(options: Json, default: str, root: str) -> str:
    """Read the option api_url, with or without the path that all calls begin with."""
    url = str(options["api_url"] or default).strip().rstrip("/").removesuffix(root)
    if not is_plain_url(url):
        raise FleetError(f"api_url is not a plain URL. Write it like {default}.")
    return url


class JsonApi(ABC):
    """A client that sends single requests to one service, and raises `ServiceError`. The subclass retries."""

    title: ClassVar[str]
    # The option that sets the service's address.
    url_option: ClassVar[str]
    # What to do about an error, by its HTTP status.
    advice: ClassVar[Mapping[int, str]]

    def __init__(self, url: str, deadline: Deadline) -> None:
        self.url = url
        self._deadline = deadline

    @abstractmethod
    def explain(self, document: Json, status: int) -> tuple[str, str]:
        """Read an error's body. Return the service's own words, without secrets, and a code to tell it apart by."""

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: Json | bytes | None, seconds: float = 0
    ) -> Json:
        """Send one request, and return the JSON object that answers it. `seconds` lengthens its time-out."""
        content = self.exchange(method, path, headers, body, seconds)
        try:
            return dict(json.loads(content) or {})
        except (ValueError, TypeError, RecursionError):
            raise self.unexpected() from None

    def exchange(
        self, method: str, path: str, headers: Mapping[str, str], body: Json | bytes | None, seconds: float = 0
    ) -> bytes:
        """Send one request, and return its answer as it came."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "User-Agent": "gpufleet.core", **headers}
        request = Request(self.url + path, data, headers, method=method)
        try:
            return _exchange(request, max(seconds, self._deadline.request_timeout))
        except HTTPError as error:
            raise self._translate(error) from error
        except (OSError, HTTPException) as error:
            raise Unreachable(
                f"No answer from {self.title} at {self.url} ({getattr(error, 'reason', type(error).__name__)}). "
                f"Check {self.url_option}, and that this machine can reach it."
            ) from error

    def unexpected(self) -> ServiceError:
        """Make the error for a reply that this service would never give."""
        return ServiceError(
            f"{self.url} does not answer as {self.title}'s API. Check {self.url_option}.", transient=True
        )

    def _translate(self, error: HTTPError) -> ServiceError:
        try:
            document = dict(json.loads(error.read(MIB)))
        except (ValueError, TypeError, RecursionError, OSError, HTTPException):
            document = {}
        words, code = self.explain(document, error.code)
        detail = (words or str(error.reason))[:LONGEST_DETAIL].rstrip(".")
        message = f"{self.title} answered {error.code}: {detail}. {self.advice.get(error.code, '')}".strip()
        if error.code == 429:
            throttled, seconds = Throttled(message, error.code, code), error.headers.get("Retry-After", "")
            throttled.retry_after = int(seconds) if seconds.isdecimal() else 0
            return throttled
        return ServiceError(message, error.code, code, transient=error.code >= 500 or error.code == 408)


class _NoRedirects(HTTPRedirectHandler):
    """A handler that refuses redirects, which would carry the credentials to another address."""

    # Not `redirect_request`, before which urllib parses the new address and raises ValueError for a malformed one.
    def http_error_302(self, *_request: object, **_details: object) -> None:
        return None

    http_error_301 = http_error_303 = http_error_307 = http_error_308 = http_error_302


@cache
def _opener() -> OpenerDirector:
    # Ansible's open_url reads all trusted certificates anew for each request, which costs 50 ms of CPU a poll.
    return build_opener(_NoRedirects, HTTPSHandler(context=ssl.create_default_context()))


def _exchange(request: Request, timeout: float) -> bytes:
    with _opener().open(request, timeout=timeout) as reply:
        if (reply.length or 0) > REPLY_BYTES:
            raise reply_too_large(request.host)
        content = read_reply(reply.read, request.host)
        # When a body is read in pieces, one that breaks off raises no error of its own.
        if reply.length:
            raise IncompleteRead(b"", reply.length)
        return content
