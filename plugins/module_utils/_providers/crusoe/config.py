"""Crusoe's credentials: from options, from the vendor's variables, or from its config file."""

from __future__ import annotations

import base64
import importlib
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ansible.module_utils.basic import env_fallback, missing_required_lib

from ..._core.errors import FleetError, some
from ..._core.json_api import is_plain_url
from ..._core.values import Json

CONFIG_FILE = "~/.crusoe/config"
DEFAULT_ENDPOINT = "https://api.cloud.crusoe.ai/v1"
# Older config files still name this address, and the vendor's tools rewrite it too.
RETIRED_ENDPOINT = re.compile(r"https://api\.crusoecloud\.com/v1(alpha5)?")


def _option(variable: str, no_log: bool = False) -> Json:
    return {"type": "str", "fallback": (env_fallback, [variable]), "no_log": no_log}


CRUSOE_OPTIONS: Json = {
    "crusoe_access_key_id": _option("CRUSOE_ACCESS_KEY_ID"),
    "crusoe_secret_key": _option("CRUSOE_SECRET_KEY", no_log=True),
    "crusoe_profile": _option("CRUSOE_PROFILE"),
    "crusoe_project": _option("CRUSOE_DEFAULT_PROJECT"),
    "crusoe_api_endpoint": _option("CRUSOE_API_ENDPOINT"),
}


@dataclass(frozen=True)
class CrusoeConfig:
    access_key_id: str
    secret: bytes = field(repr=False)
    endpoint: str
    # A name or an id. Empty if none was chosen.
    project: str

    @classmethod
    def load(cls, options: Json) -> CrusoeConfig:
        profile = _read_profile(options["crusoe_profile"])

        def setting(option: str, key: str) -> str:
            return str(options[option] or profile.get(key) or "").strip()

        key_id, secret = setting("crusoe_access_key_id", "access_key_id"), setting("crusoe_secret_key", "secret_key")
        if not (key_id and secret):
            raise FleetError(
                "There are no Crusoe credentials. Set CRUSOE_ACCESS_KEY_ID and CRUSOE_SECRET_KEY, "
                f"or access_key_id and secret_key in a profile of {CONFIG_FILE}."
            )
        if not re.fullmatch(r"[!-9;-~]+", key_id):
            raise FleetError("The Crusoe access key id holds a space, a colon or the like. Copy it again.")
        endpoint = _endpoint(setting("crusoe_api_endpoint", "api_endpoint"))
        return cls(key_id, _decode_secret(secret), endpoint, setting("crusoe_project", "default_project"))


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
        toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    except ImportError:
        raise FleetError(missing_required_lib("tomli", reason=f"to read {path}")) from None
    try:
        return dict(toml.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise FleetError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except ValueError as error:
        # The parser's own words may quote a secret.
        place = re.search(r" \(at line \d+", str(error))
        raise FleetError(f"{path} is not valid TOML{place[0] + ')' if place else ''}. Correct it.") from None
