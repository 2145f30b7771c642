"""Checks the option `ssh_public_key`, where it is easy to give a private key by mistake."""

from __future__ import annotations

import base64
import re

from .errors import FleetError
from .values import Json


def misplaced_secrets(options: Json) -> list[str]:
    """Return the text given as the public key if it may be a private one, so that Ansible does not print it."""
    text = str(options.get("ssh_public_key") or "")
    suspect = _is_private(text) or (len(text) > 60 and not _is_public(_bare(text)))
    return [text, *(line for line in text.splitlines() if len(line) > 20)] if suspect else []


def public_key(text: str | None) -> str | None:
    text = _bare(text or "")
    if _is_private(text):
        raise FleetError("ssh_public_key holds a private key, which was not sent. Give the content of its .pub file.")
    if text and not _is_public(text):
        raise FleetError(
            "ssh_public_key is not one OpenSSH public key. Give the content of a .pub file, not its path: "
            "one line that starts like 'ssh-ed25519 AAAA'."
        )
    return text or None


def _bare(text: str) -> str:
    """Drop the byte-order mark that Ansible's file lookup leaves in."""
    return text.lstrip("\ufeff").strip()


def _is_private(text: str) -> bool:
    return "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text


def _is_public(text: str) -> bool:
    """Say whether text is an OpenSSH public key, whose encoded part begins by repeating the key's type."""
    match = re.fullmatch(r"([!-~]{1,100}) +([A-Za-z0-9+/]+)={0,2}( [^\r\n]*)?", text)
    if not match or len(match[2]) % 4 == 1:
        return False
    kind = match[1].encode()
    return base64.b64decode(match[2] + "==").startswith(len(kind).to_bytes(4, "big") + kind)
