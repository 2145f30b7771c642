"""Size limits on what is read from outside. Each is far above real use, and docs/inventory.md lists them."""

from __future__ import annotations

from collections.abc import Callable

from .errors import ServiceError

MIB = 2**20
REPLY_BYTES = 128 * MIB
REPORT_BYTES = 16 * MIB
REPORT_LINES = 500_000
MANIFEST_BYTES = 32 * MIB
# Counted with every alias expanded, since a few lines of YAML can stand for billions of values.
MANIFEST_VALUES = 1_000_000
# The deepest nesting of a manifest's mappings and lists, and of a report's elements.
DEPTH = 100


def reply_too_large(service: str) -> ServiceError:
    """Make the error for an oversized reply. It has no status, so a write counts as uncertain, never as refused."""
    return ServiceError(
        f"The reply from {service} is over {REPLY_BYTES // MIB} MiB, which no answer of its API is. "
        "Check the address, and any proxy on the way."
    )


def read_reply(read: Callable[[int], bytes], service: str) -> bytes:
    """Read a whole body with a stream's `read`. Fail at the size limit, so that an endless reply ends too."""
    body = bytearray()
    while piece := read(MIB):
        body += piece
        if len(body) > REPLY_BYTES:
            raise reply_too_large(service)
    return bytes(body)
