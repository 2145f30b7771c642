"""Calls to Lyceum, with its errors put into words."""

from __future__ import annotations

from urllib.parse import quote, urlencode

from ansible.module_utils.basic import env_fallback

from ..._core.deadline import Deadline
from ..._core.json_api import JsonApi, secret_from, url_from
from ..._core.values import Json

DEFAULT_URL = "https://api.lyceum.technology"
ROOT = "/api/v2/external"
# As long as the vendor's own client allows. Giving up sooner would turn a slow answer into an uncertain one.
CREATE_SECONDS = 150.0
# Lyceum has no error codes. These parts of an answer's `detail` stand in for them.
SOLD_OUT, NO_SUCH_VM = "could not be provisioned", "vm not found"
ADVICE = {
    401: "Check api_key or LYCEUM_API_KEY.",
    402: "Add credit to the organisation.",
    403: "Check that the key may manage this organisation's VMs.",
}
LYCEUM_OPTIONS: Json = {
    "api_key": {"type": "str", "no_log": True, "fallback": (env_fallback, ["LYCEUM_API_KEY"])},
    "api_url": {"type": "str", "fallback": (env_fallback, ["LYCEUM_API_URL"])},
}


class Lyceum(JsonApi):
    title, url_option, advice = "Lyceum", "api_url", ADVICE

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._key = secret_from(options, "api_key", "LYCEUM_API_KEY", "Lyceum API key")
        super().__init__(url_from(options, DEFAULT_URL, ROOT), deadline)

    def call(self, method: str, *parts: str, query: Json | None = None, body: Json | None = None) -> Json:
        """Make one call. Lyceum has no idempotency key, so a POST is repeated only after throttling."""
        path = ROOT + "".join(f"/{quote(part, safe='')}" for part in parts) + (f"?{urlencode(query)}" if query else "")

        def attempt() -> Json:
            patience = min(CREATE_SECONDS, self._deadline.remaining) if method == "POST" else 0.0
            return self.send(method, path, {"Authorization": f"Bearer {self._key}"}, body, patience)

        return self._deadline.retry(attempt, repeatable=method != "POST")

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        # Mask the API key: the code goes into the journal, which Ansible does not mask.
        detail = str(document.get("detail") or document.get("error") or "").replace(self._key, "***")[:300]
        return detail, next((code for code in (SOLD_OUT, NO_SUCH_VM) if code in detail.lower()), detail)
