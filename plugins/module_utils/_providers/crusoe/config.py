"""Crusoe's credentials: from options, from the vendor's variables, or from its config file."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ansible.module_utils.basic import env_fallback

from ..._core.errors import FleetError, some
from ..._core.json_api import is_plain_url
from ..._core.toml import parse_toml
from ..._core.values import Json

CONFIG_FILE = "~/.crusoe/config"
DEFAULT_ENDPOINT = "https://api.cloud.crusoe.ai/v1"
DEFAULT_TOKEN_URL, DEFAULT_AUDIENCE = "https://auth.crusoe.ai/oauth2/token", "https://api.crusoe.ai"
# Older config files still name this address, and the vendor's tools rewrite it too.
RETIRED_ENDPOINT = re.compile(r"https://api\.crusoecloud\.com/v1(alpha5)?")


def _option(variable: str, no_log: bool = False) -> Json:
    return {"type": "str", "fallback": (env_fallback, [variable]), "no_log": no_log}


CRUSOE_OPTIONS: Json = {
    "crusoe_access_key_id": _option("CRUSOE_ACCESS_KEY_ID"),
    "crusoe_secret_key": _option("CRUSOE_SECRET_KEY", no_log=True),
    "crusoe_client_id": _option("CRUSOE_CLIENT_ID"),
    "crusoe_client_secret": _option("CRUSOE_CLIENT_SECRET", no_log=True),
    "crusoe_token_url": _option("CRUSOE_TOKEN_URL"),
    "crusoe_audience": _option("CRUSOE_AUDIENCE"),
    "crusoe_profile": _option("CRUSOE_PROFILE"),
    "crusoe_project": _option("CRUSOE_DEFAULT_PROJECT"),
    "crusoe_api_endpoint": _option("CRUSOE_API_ENDPOINT"),
}


@dataclass(frozen=True)
class AccessKey:
    id: str
    secret: bytes = field(repr=False)


@dataclass(frozen=True)
class ServiceAccount:
    id: str
    secret: str = field(repr=False)
    token_url: str
    audience: str


@dataclass(frozen=True)
class CrusoeConfig:
    login: AccessKey | ServiceAccount
    endpoint: str
    # A name or an id. Empty if none was chosen.
    project: str

    @classmethod
    def load(cls, options: Json) -> CrusoeConfig:
        profile = _read_profile(options["crusoe_profile"])

        def given(key: str) -> str:
            return str(options[f"crusoe_{key}"] or "").strip()

        def setting(key: str) -> str:
            return given(key) or str(profile.get(key) or "").strip()

        # An option or a variable beats the profile. Within either, an access key beats a service account.
        has_key = options["crusoe_access_key_id"] or (profile.get("access_key_id") and not options["crusoe_client_id"])
        is_account = setting("client_id") and not has_key
        # A secret goes only to the login that its own source names.
        login = _service_account(given if given("client_id") else setting) if is_account else _access_key(setting)
        project = str(options["crusoe_project"] or profile.get("default_project") or "").strip()
        return cls(login, _endpoint(setting("api_endpoint")), project)


def _access_key(setting: Callable[[str], str]) -> AccessKey:
    key_id, secret = setting("access_key_id"), setting("secret_key")
    if not (key_id and secret):
        raise FleetError(
            "There are no Crusoe credentials. Set CRUSOE_ACCESS_KEY_ID and CRUSOE_SECRET_KEY, or CRUSOE_CLIENT_ID and "
            f"CRUSOE_CLIENT_SECRET, or the same in a profile of {CONFIG_FILE}."
        )
    if not re.fullmatch(r"[!-9;-~]+", key_id):
        raise FleetError("The Crusoe access key id holds a space, a colon or the like. Copy it again.")
    return AccessKey(key_id, _decode_secret(secret))


def _service_account(setting: Callable[[str], str]) -> ServiceAccount:
    if not setting("client_secret"):
        raise FleetError("The Crusoe service account has no secret. Set CRUSOE_CLIENT_SECRET.")
    if not is_plain_url(token_url := setting("token_url") or DEFAULT_TOKEN_URL):
        raise FleetError(f"The Crusoe token URL is not a plain URL. Write it like {DEFAULT_TOKEN_URL}.")
    return ServiceAccount(
        setting("client_id"), setting("client_secret"), token_url, setting("audience") or DEFAULT_AUDIENCE
    )


def _decode_secret(secret: str) -> bytes:
    bare = secret.rstrip("=")
    if not re.fullmatch(r"[A-Za-z0-9_-]+", bare) or len(bare) % 4 == 1:
        raise FleetError("The Crusoe secret key is not URL-safe base64. Copy it again, whole.")
    return base64.urlsafe_b64decode(bare + "=" * (-len(bare) % 4))


def _endpoint(written: str) -> str:
    endpoint = written.rstrip("/")
    if not endpoint or RETIRED_ENDPOINT.fullmatch(endpoint):
        return DEFAULT_ENDPOINT
    if not is_plain_url(endpoint):
        raise FleetError(f"The Crusoe API endpoint is not a plain URL. Write it like {DEFAULT_ENDPOINT}.")
    return endpoint if urlsplit(endpoint).path else f"{endpoint}/v1"


def _read_profile(chosen: str | None) -> Json:
    path = Path(os.path.expanduser(CONFIG_FILE))
    document = _read_toml(path) if os.path.exists(path) else {}
    profiles = {name: table for name, table in document.items() if isinstance(table, dict)}
    name = chosen or document.get("profile")
    if name and name != "default" and name not in profiles:
        raise FleetError(f"{path} has no profile '{name}'. It has: {some(profiles) or 'none'}. Check crusoe_profile.")
    return profiles.get(name or "default", {})


def _read_toml(path: Path) -> Json:
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"), str(path))
    except OSError as error:
        raise FleetError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnicodeError:
        raise FleetError(f"{path} is not valid TOML. Save it as UTF-8.") from None
