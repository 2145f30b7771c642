"""Calls to Lambda, with its errors put into words."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from ansible.module_utils.basic import env_fallback

from ..._core.deadline import Deadline
from ..._core.json_api import JsonApi, secret_from, url_from
from ..._core.values import Json, dig

DEFAULT_URL, ROOT = "https://cloud.lambda.com", "/api/v1"
SOLD_OUT, OVER_QUOTA = "instance-operations/launch/insufficient-capacity", "global/quota-exceeded"
NO_SUCH_THING = "global/object-does-not-exist"
ADVICE = {401: "Check api_key or LAMBDA_API_KEY.", 403: "Check that the account is active, and has a way to pay."}
LAMBDA_OPTIONS: Json = {
    "api_key": {"type": "str", "no_log": True, "fallback": (env_fallback, ["LAMBDA_API_KEY"])},
    "api_url": {"type": "str", "fallback": (env_fallback, ["LAMBDA_API_URL"])},
}


class Lambda(JsonApi):
    title, url_option, advice = "Lambda", "api_url", ADVICE

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._key = secret_from(options, "api_key", "LAMBDA_API_KEY", "Lambda API key")
        super().__init__(url_from(options, DEFAULT_URL, ROOT), deadline)

    def call(self, *parts: str, body: Json | None = None, repeatable: bool = True) -> Any:
        """Make one call, which is a POST if it has a body. Lambda has no idempotency key."""
        path = ROOT + "".join(f"/{quote(part, safe='')}" for part in parts)

        def attempt() -> Any:
            reply = self.send("POST" if body else "GET", path, {"Authorization": f"Bearer {self._key}"}, body)
            if "data" not in reply:
                raise self.unexpected()
            return reply["data"]

        return self._deadline.retry(attempt, repeatable)

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        words = " ".join(str(dig(document, "error", key, default="")) for key in ("message", "suggestion"))
        return words.replace(self._key, "***").strip(), str(dig(document, "error", "code", default=""))[:80]
