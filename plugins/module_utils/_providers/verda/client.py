"""Calls to Verda, with its login and its errors put into words."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from ansible.module_utils.basic import env_fallback

from ..._core.deadline import Deadline
from ..._core.json_api import JsonApi, secret_from, url_from
from ..._core.values import Json
from ..._vm.cloud import reading

DEFAULT_URL, ROOT = "https://api.verda.com", "/v1"
SOLD_OUT = "service_unavailable"
RENEWAL_MARGIN_SECONDS = 120
ADVICE = {
    401: "Check client_id and client_secret, or VERDA_CLIENT_ID and VERDA_CLIENT_SECRET.",
    402: "Add funds to the project.",
}
VERDA_OPTIONS: Json = {
    "client_id": {"type": "str", "fallback": (env_fallback, ["VERDA_CLIENT_ID"])},
    "client_secret": {"type": "str", "no_log": True, "fallback": (env_fallback, ["VERDA_CLIENT_SECRET"])},
    "api_url": {"type": "str", "fallback": (env_fallback, ["VERDA_API_URL"])},
}


class Verda(JsonApi):
    title, url_option, advice = "Verda", "api_url", ADVICE

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._id = secret_from(options, "client_id", "VERDA_CLIENT_ID", "Verda client id")
        self._secret = secret_from(options, "client_secret", "VERDA_CLIENT_SECRET", "Verda client secret")
        super().__init__(url_from(options, DEFAULT_URL, ROOT), deadline)
        self._token, self._renew_at = "", 0.0

    def get(self, *parts: str, **query: str) -> Any:
        path = _path(parts) + (f"?{urlencode(query)}" if query else "")

        def attempt() -> Any:
            content = self.exchange("GET", path, self.login(), None)
            with reading(self.unexpected):
                return json.loads(content)

        return self._deadline.retry(attempt)

    def write(self, method: str, part: str, body: Json) -> str:
        """Make one call, and return its answer as text. Verda has no idempotency key, so a POST is not repeated."""
        content = self._deadline.retry(
            lambda: self.exchange(method, _path([part]), self.login(), body), method != "POST"
        )
        return content.decode(errors="replace").strip()

    def create(self, part: str, body: Json) -> str:
        """Make something, and return its id, which comes bare or in quotes."""
        made = self.write("POST", part, body).strip('"')
        if not made.replace("-", "").isalnum():
            raise self.unexpected()
        return made

    def login(self) -> dict[str, str]:
        if time.monotonic() >= self._renew_at:
            body = {"grant_type": "client_credentials", "client_id": self._id, "client_secret": self._secret}
            reply = self._deadline.retry(lambda: self.send("POST", f"{ROOT}/oauth2/token", {}, body))
            with reading(self.unexpected):
                self._token = reply["access_token"]
                self._renew_at = time.monotonic() + float(reply["expires_in"]) - RENEWAL_MARGIN_SECONDS
        return {"Authorization": f"Bearer {self._token}"}

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        words = str(document.get("message") or "").replace(self._token or self._secret, "***")
        return words, str(document.get("code") or "")[:60]


def _path(parts: Sequence[str]) -> str:
    return ROOT + "".join(f"/{quote(part, safe='')}" for part in parts)
