"""Single requests to HCP Terraform or Terraform Enterprise. The token goes to that one address only."""

from __future__ import annotations

import os
import re
from urllib.error import HTTPError
from urllib.parse import urljoin, urlsplit

from ..._core.deadline import Deadline
from ..._core.environment import variable
from ..._core.errors import FleetError, ServiceError, cause_of
from ..._core.json_api import JsonApi, is_plain_url
from ..._core.values import Json

DEFAULT_HOST, ROOT = "app.terraform.io", "/api/v2"
MEDIA_TYPE = "application/vnd.api+json"
MOST_REDIRECTS = 3


class _Host(JsonApi):
    title, url_option, advice = "HCP Terraform", "TFE_ADDRESS", {}

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        """Keep none of the service's words, which can quote a signed URL."""
        return "an error", ""


class Hcp:
    def __init__(self) -> None:
        self._address = _address()
        self._login = {"Authorization": f"Bearer {_token(urlsplit(self._address).hostname or '')}"}

    def call(self, method: str, path: str, body: Json | None, deadline: Deadline) -> Json:
        """Send one request, and return the object under `data` in its answer."""
        host = _Host(self._address, deadline)
        headers = {"Content-Type": MEDIA_TYPE, "Accept": MEDIA_TYPE, **self._login}
        found = host.send(method, ROOT + path, headers, body).get("data")
        if not isinstance(found, dict) or not re.fullmatch(r"[\w-]+", str(found.get("id") or ""), re.ASCII):
            raise host.unexpected()
        return found

    def download(self, link: str, deadline: Deadline) -> bytes:
        """Fetch a state. Its link is at the API and needs the token, or leads to a signed one elsewhere."""
        url = self._address
        for _hop in range(MOST_REDIRECTS + 1):
            url = self._followed(url, link)
            origin = _origin(url)
            login = self._login if origin == _origin(self._address) else {}
            try:
                return _Host(origin, deadline).exchange("GET", _target(url), login, None)
            except ServiceError as error:
                answer = cause_of(error, HTTPError)
                link = answer.headers.get("Location", "") if isinstance(answer, HTTPError) else ""
                if not link or error.status not in (301, 302, 303, 307, 308):
                    raise
        raise self._bad_link()

    def _followed(self, url: str, link: str) -> str:
        try:
            url = urljoin(url, link)
            is_sound = is_plain_url(_origin(url)) and re.fullmatch(r"[!-~]+", url)
        except ValueError:
            is_sound = False
        if not is_sound or urlsplit(url).scheme not in ("https", urlsplit(self._address).scheme):
            raise self._bad_link()
        return url

    def _bad_link(self) -> FleetError:
        return FleetError(
            f"{self._address} gave a link to the journal's state that is malformed, unencrypted or endless. "
            "Check TFE_ADDRESS, and any proxy on the way."
        )


def _origin(url: str) -> str:
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc.lower()}"
    return origin.removesuffix(":443") if parts.scheme == "https" else origin


def _target(url: str) -> str:
    parts = urlsplit(url)
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def _address() -> str:
    # Terraform's tfe provider pairs TFE_TOKEN with TFE_HOSTNAME. Ignoring that would send the token to the default.
    given = variable("TFE_ADDRESS", "TFE_HOSTNAME") or DEFAULT_HOST
    address = (given if "://" in given else f"https://{given}").rstrip("/").removesuffix(ROOT)
    try:
        if is_plain_url(address) and urlsplit(address).port != 0:
            return address
    except ValueError:
        pass
    raise FleetError(f"TFE_ADDRESS or TFE_HOSTNAME is not a plain URL. Write it like https://{DEFAULT_HOST}.")


def _token(host: str) -> str:
    # Terraform writes a dot as _, and a hyphen as itself or as __.
    own = [
        name
        for name in sorted(os.environ)
        if name.startswith("TF_TOKEN_")
        and name.removeprefix("TF_TOKEN_").replace("__", "-").replace("_", ".").lower() == host
    ]
    if not (token := variable("TFE_TOKEN", *own)):
        usual = "TF_TOKEN_" + host.replace("-", "__").replace(".", "_")
        raise FleetError(f"A journal in HCP Terraform needs a user's or a team's token. Set TFE_TOKEN or {usual}.")
    if not re.fullmatch(r"[!-~]+", token):
        raise FleetError("The HCP Terraform token holds a space, a line break or the like. Copy it again.")
    return token
