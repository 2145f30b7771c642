"""Azure Resource Manager in raw JSON: paging, throttling, long operations, and its errors put into words."""

from __future__ import annotations

import contextlib
import json
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ansible.module_utils.basic import missing_required_lib

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Throttled, cause_of
from ..._core.limits import read_reply
from ..._core.values import Json, dig
from .login import AzureLogin

BUSY_CODES = ("AnotherOperationInProgress", "RetryableErrorDueToAnotherOperation")


class Busy(ServiceError):
    """Another operation is under way, and the request may be sent again when it has ended."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: Json


@dataclass(frozen=True)
class Fault:
    code: str
    text: str

    @classmethod
    def parse(cls, body: Json) -> Fault:
        """Parse an error's body. Resource Manager wraps it in `error`, and AKS often does not."""
        error = body["error"] if isinstance(body.get("error"), dict) else body
        details = error.get("details")
        causes = (
            [cls.parse(each).text for each in details if isinstance(each, dict)] if isinstance(details, list) else []
        )
        parts = (str(error[key]).strip() for key in ("code", "subcode", "message") if error.get(key))
        return cls(str(error.get("code") or ""), " ".join([": ".join(parts), *causes]).rstrip(". "))


class Azure:
    def __init__(self, options: Json, deadline: Deadline) -> None:
        try:
            from azure.core.pipeline.policies import UserAgentPolicy
            from azure.mgmt.core import ARMPipelineClient
        except ImportError:
            raise FleetError(missing_required_lib("azure-mgmt-core")) from None
        self.login = AzureLogin(options, deadline)
        self.subscription = f"/subscriptions/{self.login.subscription}"
        self._deadline = deadline
        # Leave out redirects and the SDK's retry policy, which knows no deadline and repeats writes.
        self._client: Any = ARMPipelineClient(self.login.endpoint, policies=[UserAgentPolicy("gpufleet.core")])

    def get(self, path: str, version: str) -> Json:
        return self._request("GET", self._url(path, version)).body

    def find(self, path: str, version: str, query: Json | None = None) -> Iterator[Json]:
        url = self._url(path, version, query)
        while url:
            page = self._request("GET", url).body
            yield from page.get("value") or ()
            url = page.get("nextLink") or ""

    def ask(self, path: str, version: str, query: Json) -> Json:
        """Send a POST that only reads."""
        return self._request("POST", self._url(path, version, query)).body

    def write(self, method: str, path: str, version: str, body: Json | None, conditions: Mapping[str, str]) -> Reply:
        """Start a long operation. Only a request that was turned away unread is sent again."""
        return self._request(method, self._url(path, version), body, conditions, repeatable=False)

    def finish(self, started: Reply, awaited: str) -> Fault | None:
        """Wait for a long operation's end, and give Azure's reason if it did not succeed."""
        status_url = started.headers.get("Azure-AsyncOperation")
        url, reply = status_url or started.headers.get("Location"), started
        while url:
            self._obey(reply.headers, awaited)
            try:
                reply = self._request("GET", url)
            except ServiceError as error:
                if error.transient or not error.status:
                    raise
                if error.status in (403, 404):
                    # Polling takes rights on the resource group. The resource itself tells the outcome too.
                    return None
                return Fault(error.code, str(error))
            if status_url and reply.body.get("status") in ("Failed", "Canceled"):
                fault = Fault.parse(reply.body)
                return Fault(fault.code, fault.text or f"the operation ended as {reply.body['status']}")
            if reply.body.get("status") == "Succeeded" if status_url else reply.status != 202:
                return None
            self._deadline.pause(awaited, 0 if _retry_after(reply.headers) else None)
        return None

    def _obey(self, headers: Mapping[str, str], awaited: str) -> None:
        until = time.monotonic() + _retry_after(headers)
        while (left := until - time.monotonic()) > 0:
            self._deadline.pause(awaited, left)

    def _url(self, path: str, version: str, query: Json | None = None) -> str:
        parameters = urlencode({"api-version": version, **(query or {})}, quote_via=quote, safe="$")
        return f"{self.login.endpoint}{quote(path)}?{parameters}"

    def _request(
        self,
        method: str,
        url: str,
        body: Json | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
    ) -> Reply:
        if _origin(url) != _origin(self.login.endpoint):
            raise FleetError(
                f"Azure sent a link to {_origin(url)}, which must not get the token. Check cloud_environment."
            )

        def send() -> Reply:
            reply = self._send(method, url, body, headers or {}, new_token=False)
            if reply.status == 401:
                reply = self._send(method, url, body, headers or {}, new_token=True)
            if reply.status < 300:
                return reply
            error = _translate(reply)
            if isinstance(error, Throttled):
                self._obey(reply.headers, "Azure to stop throttling")
            raise error

        return self._deadline.retry(send, repeatable)

    def _send(self, method: str, url: str, body: Json | None, headers: Mapping[str, str], new_token: bool) -> Reply:
        from azure.core.exceptions import AzureError
        from azure.core.rest import HttpRequest

        endpoint = self.login.endpoint
        signed = {**headers, "Accept": "application/json", "Authorization": self.login.header(endpoint, new_token)}
        try:
            response = self._client.send_request(
                HttpRequest(method, url, headers=signed, json=body),
                connection_verify=self.login.verify,
                connection_timeout=10,
                read_timeout=self._deadline.request_timeout,
                stream=True,
            )
            with contextlib.closing(response):
                pieces = filter(None, response.iter_bytes())
                content = read_reply(lambda _size: next(pieces, b""), "Azure")
        except (AzureError, OSError) as error:
            untrusted = cause_of(error, ssl.SSLCertVerificationError) is not None
            cause = "its certificate is not trusted" if untrusted else type(error).__name__
            raise ServiceError(
                f"No answer from Azure at {endpoint} ({cause}). Check the network and cloud_environment.",
                transient=not untrusted,
            ) from error
        try:
            document = dict(json.loads(content or b"{}"))
        except (ValueError, TypeError):
            if response.status_code < 300:
                raise ServiceError(f"{endpoint} does not answer as Azure does. Check cloud_environment.") from None
            document = {}
        return Reply(response.status_code, response.headers, document)


def _translate(reply: Reply) -> ServiceError:
    fault = Fault.parse(reply.body)
    message = f"Azure answered {reply.status}: {fault.text or 'no reason given'}."
    # OperationNotAllowed also stands for refusals that last, and only its text tells them apart.
    in_progress = fault.code == "OperationNotAllowed" and re.search(r"in[- ]progress", fault.text, re.IGNORECASE)
    if in_progress or any(code in fault.text for code in BUSY_CODES):
        return Busy(message, reply.status, fault.code)
    if reply.status == 429:
        return Throttled(message, reply.status, fault.code)
    if reply.status in (401, 403):
        message += " Check subscription_id, and the roles of this identity."
    return ServiceError(message, reply.status, fault.code, transient=reply.status >= 500 or reply.status == 408)


def _retry_after(headers: Mapping[str, str]) -> float:
    seconds = dig(headers, "Retry-After", default="")
    return float(seconds) if re.fullmatch(r"\d+(\.\d+)?", seconds) else 0


def _origin(url: str) -> str:
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc.removesuffix(':443')}"
