"""Picks one public key out of a key file by its fingerprint. Hosts need not have gpg, and apt checks the signatures."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import re
import time
from collections.abc import Callable, Iterator

from ..._core.errors import FleetError, some
from .model import Repository

SIGNATURE_TAG, PUBLIC_KEY_TAG, SUBKEY_TAG = 2, 6, 14
# The part of a signature that says how many seconds its key lives.
KEY_LIFETIME = 9
ARMOUR = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END", re.DOTALL)


def keys_in(content: bytes) -> dict[str, bytes]:
    """Map fingerprints to primary keys with their subkeys, in binary form. Empty if `content` is not a key file."""
    keys: dict[str, bytes] = {}
    with contextlib.suppress(ValueError, IndexError):
        current = None
        for tag, packet, body in _packets(_without_armour(content)):
            if tag == PUBLIC_KEY_TAG:
                current = _fingerprint(body)
            if current:
                keys[current] = keys.get(current, b"") + packet
        return keys
    return {}


def trusted_key(
    repository: Repository, stored: bytes | None, download: Callable[[str], bytes], renew: bool = False
) -> bytes:
    """Return only the key with the declared fingerprint, whatever else its file holds.

    A publisher renews a key under the same fingerprint, so it is fetched again with `renew`, or once it has expired.
    """
    url, fingerprint = repository.key_url, repository.key_fingerprint
    keys = keys_in(stored or b"")
    if fingerprint not in keys:
        keys = keys_in(download(url))
    elif renew or has_expired(keys[fingerprint], time.time()):
        with contextlib.suppress(FleetError):
            keys |= keys_in(download(url))
    if fingerprint not in keys:
        found = f"has the fingerprint {some(keys)}" if keys else "is no OpenPGP public key"
        raise FleetError(
            f"The key at {url} {found}, and {fingerprint} was expected. "
            "Check key_url. Change key_fingerprint only to one that the publisher confirms."
        )
    return keys[fingerprint]


def has_expired(key: bytes, now: float) -> bool:
    """Say whether a key has expired, or each of its subkeys has."""
    ends: list[list[float]] = []
    created = 0
    with contextlib.suppress(IndexError):
        for tag, _packet, body in _packets(key):
            if tag in (PUBLIC_KEY_TAG, SUBKEY_TAG):
                created = int.from_bytes(body[1:5], "big")
                ends.append([])
            elif tag == SIGNATURE_TAG and body[0] == 4 and (lifetime := _lifetime(body)):
                ends[-1].append(created + lifetime)
    primary, *subkeys = [bool(each) and max(each) < now for each in ends]
    return primary or (bool(subkeys) and all(subkeys))


def _lifetime(signature: bytes) -> int:
    """Read a key's lifetime from a signature's hashed subpackets (RFC 4880, section 5.2.3.1). Zero means for ever."""
    data = signature[6 : 6 + int.from_bytes(signature[4:6], "big")]
    while data:
        start, length = _length(data, 0, two_bytes_below=255)
        if data[start] & 0x7F == KEY_LIFETIME:
            return int.from_bytes(data[start + 1 : start + length], "big")
        data = data[start + length :]
    return 0


def _length(data: bytes, at: int, two_bytes_below: int = 224) -> tuple[int, int]:
    """Read a length in the new format. Return where the content starts, and its length."""
    first = data[at]
    if first < 192:
        return at + 1, first
    if first < two_bytes_below:
        return at + 2, (first - 192 << 8) + data[at + 1] + 192
    if first == 255:
        return at + 5, int.from_bytes(data[at + 1 : at + 5], "big")
    raise ValueError("a key has no partial lengths")


def armoured(key: bytes) -> bytes:
    """Encode a key as text with its checksum (RFC 4880, section 6), the only form that rpm reads."""
    checksum = 0xB704CE
    for byte in key:
        checksum ^= byte << 16
        for _bit in range(8):
            checksum = checksum << 1 ^ (0x1864CFB if checksum & 0x800000 else 0)
    body = re.sub(rb"(.{1,64})", rb"\1\n", base64.b64encode(key)) + b"=" + base64.b64encode(checksum.to_bytes(3, "big"))
    return b"-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n" + body + b"\n-----END PGP PUBLIC KEY BLOCK-----\n"


def _without_armour(content: bytes) -> bytes:
    blocks = ARMOUR.findall(content)
    if not blocks:
        return content
    # Headers have a colon, and the checksum's line starts with "=".
    return b"".join(
        base64.b64decode(b"".join(line for line in block.splitlines() if b":" not in line and line[:1] != b"="))
        for block in blocks
    )


def _packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the tag, all the bytes and the body of each packet (RFC 4880, section 4.2)."""
    while data:
        first = data[0]
        if first < 0x80:
            raise ValueError("no packet")
        if first < 0xC0:
            tag, start = first >> 2 & 0x0F, 1 + (1, 2, 4)[first & 3]
            length = int.from_bytes(data[1:start], "big")
        else:
            tag, (start, length) = first & 0x3F, _length(data, 1)
        end = start + length
        if end > len(data):
            raise ValueError("cut short")
        yield tag, data[:end], data[start:end]
        data = data[end:]


def _fingerprint(body: bytes) -> str | None:
    if body[0] != 4 or len(body) > 0xFFFF:
        return None
    return hashlib.sha1(b"\x99" + len(body).to_bytes(2, "big") + body, usedforsecurity=False).hexdigest().upper()
