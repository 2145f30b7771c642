"""Asks whether an SSH server is behind a port. It never logs in."""

from __future__ import annotations

import socket

ANSWER_SECONDS = 3.0


def ssh_answers(host: str, port: int) -> bool:
    """Say whether an SSH greeting arrives. A provider's proxy accepts connections before the VM does."""
    try:
        with socket.create_connection((host, port), ANSWER_SECONDS) as connection, connection.makefile("rb") as stream:
            # A server may send a few other lines first.
            return any(stream.readline(256).startswith(b"SSH-") for _line in range(5))
    except (OSError, ValueError, OverflowError):
        return False
