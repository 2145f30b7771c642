"""Signed calls to Crusoe Cloud, with its errors put into words."""

from __future__ import annotations

import base64
import hashlib
import hmac
import re
from datetime import datetime, timezone
from functools import cached_property
from urllib.parse import quote, unquote, urlencode, urlsplit

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, some
from ..._core.json_api import JsonApi
from ..._core.values import Json, format_time
from .config import CrusoeConfig, ServiceAccount
from .tokens import Tokens

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
ADVICE = {
    401: "Check the access key, its secret and this machine's clock, or the service account.",
    403: "Check crusoe_project, and that the key's owner may use that project.",
}
# Crusoe documents no code for either answer, so we recognise these two by the words of its message.
SHORTAGE, NAME_TAKEN = "out of stock or quota", "name taken"
_WORDS = {NAME_TAKEN: r"name.*(taken|exists|in use)", SHORTAGE: r"stock|capacity|quota"}


def canonical_query(query: Json) -> str:
    return urlencode(sorted((key, value) for key, value in query.items() if value))


def signature(secret: bytes, method: str, path: str, query: str, timestamp: str) -> str:
    message = "".join(f"{part}\n" for part in (unquote(path), query, method, timestamp))
    return base64.urlsafe_b64encode(hmac.new(secret, message.encode(), hashlib.sha256).digest()).decode().rstrip("=")


class Crusoe(JsonApi):
    title, url_option, advice = "Crusoe", "crusoe_api_endpoint", ADVICE

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._config = CrusoeConfig.load(options)
        super().__init__(self._config.endpoint, deadline)
        login = self._config.login
        self._login = Tokens(login, deadline) if isinstance(login, ServiceAccount) else login

    @cached_property
    def project_id(self) -> str:
        wanted = self._config.project
        if UUID.fullmatch(wanted):
            return wanted.lower()
        projects = self._items(self._request("GET", "/organizations/projects", {}, None, True))
        matching = [project["id"] for project in projects if wanted in ("", project["name"])]
        if len(matching) != 1:
            visible = some(f"{project['name']} ({project['id']})" for project in projects) or "none"
            problem = f"'{wanted}' does not name exactly one Crusoe project" if wanted else "No Crusoe project is set"
            raise FleetError(f"{problem}. These credentials see: {visible}. Set crusoe_project (cmk_project) to one.")
        return str(matching[0])

    def call(
        self, method: str, *parts: str, query: Json | None = None, body: Json | None = None, read_only: bool = False
    ) -> Json:
        """Call the project's API. Crusoe has no idempotency key, so a write is repeated only after throttling."""
        path = "".join(f"/{quote(part, safe='')}" for part in ("projects", self.project_id, *parts))
        return self._request(method, path, query or {}, body, read_only or method == "GET")

    def items(self, *parts: str, query: Json | None = None) -> list[Json]:
        return self._items(self.call("GET", *parts, query=query))

    def paged_items(self, *parts: str) -> list[Json]:
        # Unsorted pages repeat some entries and skip others.
        query, found = {"sort": "created_at"}, []
        while True:
            page = self.call("GET", *parts, query=query)
            found += self._items(page)
            if page.get("next_page_token") in (None, "", query.get("next_token")):
                return found
            query["next_token"] = page["next_page_token"]

    def capacities(self) -> list[Json]:
        return self._items(self._request("GET", "/capacities", {}, None, True))

    def images(self) -> list[Json]:
        return self._items(self._request("GET", "/compute/images", {}, None, True))

    def _items(self, reply: Json) -> list[Json]:
        # A reply that lacks its list must not pass for an empty project.
        if "items" not in reply:
            raise self.unexpected()
        return list(reply["items"] or [])

    def _request(self, method: str, path: str, query: Json, body: Json | None, repeatable: bool) -> Json:
        return self._deadline.retry(lambda: self._send(method, path, canonical_query(query), body), repeatable)

    def _send(self, method: str, path: str, query: str, body: Json | None) -> Json:
        login = self._login
        if isinstance(login, Tokens):
            headers = {"Authorization": f"Bearer {login.current()}"}
        else:
            timestamp = format_time(datetime.now(timezone.utc))
            signed = signature(login.secret, method, urlsplit(self.url).path + path, query, timestamp)
            headers = {"Authorization": f"Bearer 1.0:{login.id}:{signed}", "X-Crusoe-Timestamp": timestamp}
        return self.send(method, path + (f"?{query}" if query else ""), headers, body)

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        # Crusoe puts the word for the error in either field.
        words = [str(document[key]) for key in ("code", "message", "reason") if document.get(key)]
        said = ": ".join(word for word in words if word != str(status))
        known = (code for code, pattern in _WORDS.items() if re.search(pattern, said, re.IGNORECASE))
        return said, next(known, str(document.get("code", "")))
