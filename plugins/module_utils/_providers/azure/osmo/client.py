"""Calls to NVIDIA OSMO's service, with its errors put into words."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from urllib.parse import quote, urlencode

from ansible.module_utils.basic import env_fallback

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, ServiceError
from ...._core.json_api import JsonApi, is_plain_url
from ...._core.values import Json

# A login lasts five minutes, which is less than a wait for workflows.
LOGIN_RENEWAL_SECONDS = 200
LIVE = ("PENDING", "RUNNING", "WAITING")
PAGE_SIZE = 1000
ADVICE = {
    401: "Check token or OSMO_TOKEN.",
    403: "The token needs the role osmo-admin.",
    404: "Check url: it is the service's address, without /api.",
    **dict.fromkeys((405, 409), "Set mode to 'configmap' or 'values'."),
}
OSMO_CONNECTION: Json = {
    "url": {"type": "str", "fallback": (env_fallback, ["OSMO_URL"])},
    "token": {"type": "str", "no_log": True, "fallback": (env_fallback, ["OSMO_TOKEN"])},
    "dev_user": {"type": "str"},
}


class Osmo(JsonApi):
    title, url_option, advice = "OSMO", "url", ADVICE

    def __init__(self, options: Json, deadline: Deadline) -> None:
        url, self._token, self._dev_user = ((options[key] or "").strip() for key in ("url", "token", "dev_user"))
        super().__init__(url.rstrip("/"), deadline)
        self._login, self._logged_in_at = "", 0.0
        if not is_plain_url(self.url):
            raise FleetError(
                "OSMO's url is missing or not a plain URL. Set url or OSMO_URL, like https://osmo.example."
            )
        if not re.fullmatch(r"[!-~]+", self._dev_user or self._token):
            raise FleetError(
                "OSMO's token is missing, or holds a space or the like. Set token or OSMO_TOKEN to an access token, "
                "or dev_user for a service that has no login."
            )

    def read(self, *parts: str, key: str) -> Json:
        """GET a reply that must hold `key`, so that another service's answer never passes for an empty list."""
        found = self.call("GET", *parts)
        if key not in found:
            raise self.unexpected()
        return found

    def live_workflows(self, pools: Iterable[str]) -> list[Json]:
        """List every user's live workflows in these pools. Without `all_users` OSMO lists only the caller's."""
        query: Json = {"pools": sorted(pools), "statuses": LIVE, "all_users": "true", "limit": PAGE_SIZE, "offset": 0}
        found: Json = {}
        while query["pools"]:
            page = self.call("GET", "workflow", query=query)
            if "workflows" not in page:
                raise self.unexpected()
            found.update({workflow["name"]: workflow for workflow in page["workflows"]})
            if not (page.get("more_entries") and page["workflows"]):
                break
            # Pages overlap, because a workflow that ends meanwhile moves the others up.
            query["offset"] += max(1, len(page["workflows"]) * 9 // 10)
        return list(found.values())

    def cancel(self, workflow: str) -> None:
        try:
            self.call("POST", "workflow", workflow, "cancel", query={"message": "gpufleet removes its node pool"})
        except ServiceError as error:
            # It has ended meanwhile.
            if error.status not in (400, 404):
                raise

    def call(self, method: str, *parts: str, query: Json | None = None, body: Json | None = None) -> Json:
        """Make one call, with retries. Our writes all replace or delete by name, and so are safe to repeat."""
        path = "/".join(("/api", *(quote(part, safe="") for part in parts)))
        path += f"?{urlencode(query, doseq=True)}" if query else ""

        def attempt() -> Json:
            try:
                return self.send(method, path, self._credentials(), body)
            except ServiceError as error:
                if error.status != 401 or not self._login:
                    raise
            self._login = ""
            return self.send(method, path, self._credentials(), body)

        return self._deadline.retry(attempt)

    def _credentials(self) -> dict[str, str]:
        if self._dev_user:
            return {"x-osmo-user": self._dev_user}
        if not self._login or time.time() - self._logged_in_at > LOGIN_RENEWAL_SECONDS:
            try:
                login = self.send("POST", "/api/auth/jwt/access_token", {}, {"token": self._token}).get("token")
            except ServiceError as error:
                if error.status != 400:
                    raise
                raise ServiceError(f"{error} {ADVICE[401]}", error.status) from None
            if not login:
                raise self.unexpected()
            self._login, self._logged_in_at = str(login), time.time()
        return {"Authorization": f"Bearer {self._login}"}

    def unexpected(self) -> ServiceError:
        return ServiceError(f"{self.url} does not answer as OSMO 6.2 or later. Check url.", transient=True)

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        detail = str(document.get("message") or document.get("detail") or "")
        for secret in filter(None, (self._token, self._login)):
            detail = detail.replace(secret, "***")
        return detail, ""
