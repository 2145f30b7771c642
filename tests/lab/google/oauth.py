"""A service account's key, and the access tokens that its signed assertions buy."""

from __future__ import annotations

import base64
import functools
import json
import secrets
import time
from urllib.parse import parse_qsl

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from lab.calls import Refusal
from lab.google.catalog import PROJECT, SCOPES, require
from lab.web import Json

EMAIL = f"gpufleet@{PROJECT}.iam.gserviceaccount.com"
CLOUD_PLATFORM = f"{SCOPES}cloud-platform"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
# google-auth names this audience whatever the key's token_uri is.
_AUDIENCE = "https://oauth2.googleapis.com/token"


@functools.cache
def _key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def key_document(token_uri: str) -> Json:
    encoding = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {
        "type": "service_account",
        "project_id": PROJECT,
        "private_key_id": "0" * 40,
        "private_key": _key().private_bytes(*encoding).decode(),
        "client_email": EMAIL,
        "client_id": "1" * 21,
        "token_uri": token_uri,
    }


class OAuth:
    def __init__(self, token_uri: str) -> None:
        self._audiences = (_AUDIENCE, token_uri)
        # Each token's scopes and expiry.
        self.tokens: dict[str, tuple[list[str], float]] = {}

    def issue(self, lifetime: float, scope: str = CLOUD_PLATFORM) -> str:
        token = f"lab-google-{secrets.token_hex(16)}"
        self.tokens[token] = (scope.split(), time.time() + lifetime)
        return token

    def exchange(self, body: bytes, lifetime: int) -> Json:
        form = dict(parse_qsl(body.decode()))
        require(form.get("grant_type") == _GRANT, "The grant type is not supported.", "unsupported_grant_type")
        claims = _verified(form.get("assertion", ""))
        require(claims.get("iss") == EMAIL, "The account was not found.", "invalid_grant")
        require(claims.get("aud") in self._audiences, "The JWT has another audience.", "invalid_grant")
        issued, expiry = claims.get("iat", 0), claims.get("exp", 0)
        require(issued - 300 <= time.time() < expiry <= issued + 3900, "The JWT is out of date.", "invalid_grant")
        require(claims.get("scope"), "The JWT names no scope.", "invalid_scope")
        return {"access_token": self.issue(lifetime, claims["scope"]), "expires_in": lifetime, "token_type": "Bearer"}

    def is_live(self, token: str) -> bool:
        return token in self.tokens and time.time() < self.tokens[token][1]

    def accepts(self, token: str) -> bool:
        return self.is_live(token) and CLOUD_PLATFORM in self.tokens[token][0]


def _verified(assertion: str) -> Json:
    try:
        _header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in assertion.split("."))
        signed = assertion.rpartition(".")[0].encode()
        _key().public_key().verify(signature, signed, padding.PKCS1v15(), hashes.SHA256())
        return json.loads(claims)
    except (ValueError, InvalidSignature):
        raise Refusal("invalid_grant", "Invalid JWT Signature.") from None
