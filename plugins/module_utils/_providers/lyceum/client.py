"""Calls to Lyceum, with its errors put into words."""

from __future__ import annotations

import json
import re
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

from ansible.module_utils.basic import env_fallback

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, Throttled
from ..._core.json_api import error_document, no_answer, send
from ..._core.values import Json

DEFAULT_URL = "https://api.lyceum.technology"
ROOT = "/api/v2/external"
# As long as the vendor's own client allows. Giving up sooner would turn a slow answer into an uncertain one.
CREATE_SECONDS = 150.0
ADVICE = {
    401: "Check api_key or LYCEUM_API_KEY.",
    402: "Add credit to the organisation.",
    403: "Check that the key may manage this organisation's VMs.",
}
LYCEUM_OPTIONS: Json = {
    "api_key": {"type": "str", "no_log": True, "fallback": (env_fallback, ["LYCEUM_API_KEY"])},
    "api_url": {"type": "str", "fallback": (env_fallback, ["LYCEUM_API_URL"])},
}


class Lyceum:
    """A ServiceError's `code` is the `detail` of the answer, which is all that tells Lyceum's errors apart."""

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._key = (options["api_key"] or "").strip()
        self._url = (options["api_url"] or DEFAULT_URL).strip().rstrip("/").removesuffix(ROOT)
        self._deadline = deadline
        if not self._key:
            raise FleetError("There is no Lyceum API key. Set api_key or LYCEUM_API_KEY.")
        if not re.fullmatch(r"[!-~]+", self._key):
            raise FleetError("The Lyceum API key holds a space, a line break or the like. Copy it again.")
        if not re.fullmatch(r"https?://([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[A-Za-z0-9._~/-]*)?", self._url):
            raise FleetError(f"api_url is not a plain URL. Write it like {DEFAULT_URL}.")

    def call(self, method: str, *parts: str, query: Json | None = None, body: Json | None = None) -> Json:
        """Lyceum has no idempotency key, so a POST is repeated only after throttling."""
        url = self._url + ROOT + "".join(f"/{quote(part, safe='')}" for part in parts)
        url += f"?{urlencode(query)}" if query else ""
        return self._deadline.retry(lambda: self._send(method, url, body), repeatable=method != "POST")

    def unexpected(self) -> ServiceError:
        return ServiceError(f"{self._url} does not answer as Lyceum's API. Check api_url.", transient=True)

    def _send(self, method: str, url: str, body: Json | None) -> Json:
        patience = min(CREATE_SECONDS, self._deadline.remaining) if method == "POST" else 0.0
        headers = {"Authorization": f"Bearer {self._key}"}
        try:
            content = send(method, url, headers, body, max(patience, self._deadline.request_timeout))
        except HTTPError as error:
            raise self._translate(error) from error
        except (OSError, HTTPException) as error:
            raise no_answer("Lyceum", self._url, "api_url", error) from error
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            raise self.unexpected() from None

    def _translate(self, error: HTTPError) -> ServiceError:
        document = error_document(error)
        # The detail goes into the journal, which Ansible does not mask.
        detail = str(document.get("detail") or document.get("error") or error.reason).replace(self._key, "***")[:300]
        message = f"Lyceum answered {error.code}: {detail.rstrip('.')}. {ADVICE.get(error.code, '')}".strip()
        if error.code == 429:
            return Throttled(message, error.code, detail)
        return ServiceError(message, error.code, detail, transient=error.code >= 500 or error.code == 408)
