"""Calls to Google's REST APIs, with their errors put into words."""

from __future__ import annotations

from urllib.parse import urlencode

from ..._core.deadline import Deadline
from ..._core.environment import variable
from ..._core.errors import FleetError, ServiceError, Throttled
from ..._core.json_api import JsonApi, is_plain_url
from ..._core.values import Json, dig
from .login import SIGN_IN, Login

ADVICE = {401: SIGN_IN, 403: "Check the project, its quotas, and that the account has the permissions in the manual."}
# Compute Engine throttles with a 403.
RATE_LIMITS = ("rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED")


class GoogleApi(JsonApi):
    """One API of one project. gcloud's own variable, `url_option`, gives it another address."""

    advice = ADVICE

    def __init__(self, default_url: str, root: str, login: Login, deadline: Deadline) -> None:
        url = (variable(self.url_option) or default_url).rstrip("/")
        if not is_plain_url(url):
            raise FleetError(f"{self.url_option} is not a plain URL. Write it like {default_url}.")
        super().__init__(url, deadline)
        self.login, self._root = login, f"{root}/projects/{login.project}"

    def call(self, method: str, path: str, body: Json | None = None, query: Json | None = None) -> Json:
        """Send a request that is safe to repeat."""
        return self._deadline.retry(lambda: self.once(method, path, body, query))

    def find(self, path: str) -> Json | None:
        try:
            return self.call("GET", path)
        except ServiceError as error:
            if error.status != 404:
                raise
            return None

    def pages(self, method: str, path: str) -> list[Json]:
        found = [self.call(method, path)]
        while token := found[-1].get("nextPageToken"):
            found.append(self.call(method, path, query={"pageToken": token}))
        return found

    def once(self, method: str, path: str, body: Json | None = None, query: Json | None = None) -> Json:
        target = self._root + path + (f"?{urlencode(query)}" if query else "")
        try:
            return self.send(method, target, {"Authorization": self.login.header()}, body)
        except ServiceError as error:
            if error.code in RATE_LIMITS:
                raise Throttled(str(error), error.status, error.code) from error
            if error.status != 401:
                raise
        return self.send(method, target, {"Authorization": self.login.header(renew=True)}, body)

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        details = (*dig(document, "error", "details", default=()), *dig(document, "error", "errors", default=()))
        reasons = (dig(each, "reason") for each in details)
        code = next(filter(None, reasons), None) or dig(document, "error", "status", default="")
        return str(dig(document, "error", "message", default="")), str(code)
