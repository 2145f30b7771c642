"""Crusoe's request signature and its service accounts' tokens, from the side that checks them."""

from __future__ import annotations

import base64
import hmac
import string
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from lab.calls import Refusal
from lab.web import Reply, Request, json_reply

ACCESS_KEY_ID = "labCrusoeAccessKey"
SECRET_KEY = "bGFiLW9ubHktc2VjcmV0_w"
CLIENT_ID, CLIENT_SECRET, TOKEN = "lab-client", "lab-client-secret", "lab.service.token"
TOKEN_PATH = "/oauth2/token"
ALLOWED_SKEW_SECONDS = 60
_BARE = (string.ascii_letters + string.digits + "-_.~").encode()


def expected_signature(secret: str, method: str, target: str, timestamp: str) -> str:
    url = urlsplit(target)
    pairs = sorted(parse_qsl(url.query, keep_blank_values=True), key=lambda pair: pair[0])
    query = "&".join(f"{_escape(key)}={_escape(value)}" for key, value in pairs)
    message = f"{unquote(url.path)}\n{query}\n{method}\n{timestamp}\n"
    digest = hmac.digest(base64.urlsafe_b64decode(secret + "=="), message.encode(), "sha256")
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def issue_token(request: Request) -> Reply:
    login = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
    if request.headers.get("Authorization") != f"Basic {login}":
        return json_reply({"error": "invalid_client"}, 401)
    form = dict(parse_qsl(request.body.decode())) if "urlencoded" in request.headers["Content-Type"] else {}
    if form != {"grant_type": "client_credentials", "audience": "https://api.crusoe.ai"}:
        return json_reply({"error": "invalid_request"}, 400)
    return json_reply({"access_token": TOKEN, "token_type": "bearer", "expires_in": 3599})


def verify(request: Request) -> None:
    if request.headers.get("Authorization") == f"Bearer {TOKEN}":
        return
    timestamp = request.headers.get("X-Crusoe-Timestamp", "")
    try:
        fresh = abs((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()) < ALLOWED_SKEW_SECONDS
    except (ValueError, TypeError):
        fresh = False
    expected = f"Bearer 1.0:{ACCESS_KEY_ID}:{expected_signature(SECRET_KEY, request.method, request.target, timestamp)}"
    if not fresh or ";" in request.target or request.headers.get("Authorization") != expected:
        raise Refusal("401", "bad_credential", 401)


def _escape(text: str) -> str:
    return "".join(chr(byte) if byte in _BARE else "+" if byte == 32 else f"%{byte:02X}" for byte in text.encode())
