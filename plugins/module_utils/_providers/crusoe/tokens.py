"""Exchanges a Crusoe service account's secret for tokens, and renews them."""

from __future__ import annotations

import base64
import re
import time
from typing import ClassVar
from urllib.parse import quote_plus, urlencode

from ..._core.deadline import Deadline
from ..._core.json_api import JsonApi
from ..._core.values import Json
from .config import ServiceAccount

# A token is renewed this long before it ends.
MARGIN_SECONDS = 60


class Tokens(JsonApi):
    title, url_option = "Crusoe's login", "crusoe_token_url"
    advice: ClassVar = dict.fromkeys((400, 401), "Check CRUSOE_CLIENT_ID and CRUSOE_CLIENT_SECRET.")

    def __init__(self, account: ServiceAccount, deadline: Deadline) -> None:
        super().__init__(account.token_url, deadline)
        self._account = account
        self._token, self._renew_at = "", 0.0

    def current(self) -> str:
        if time.monotonic() >= self._renew_at:
            login = base64.b64encode(f"{quote_plus(self._account.id)}:{quote_plus(self._account.secret)}".encode())
            headers = {"Authorization": f"Basic {login.decode()}", "Content-Type": "application/x-www-form-urlencoded"}
            form = urlencode({"grant_type": "client_credentials", "audience": self._account.audience}).encode()
            reply = self._deadline.retry(lambda: self.send("POST", "", headers, form))
            token, lifetime = reply.get("access_token"), reply.get("expires_in")
            if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
                raise self.unexpected()
            self._token = token
            self._renew_at = time.monotonic() + (lifetime if isinstance(lifetime, int) else 0) - MARGIN_SECONDS
        return self._token

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        # The description may repeat what was sent.
        return str(document.get("error", "")), ""
