"""Shows a running module's progress, by following the file that it writes."""

from __future__ import annotations

import contextlib
import copy
import shlex
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._core.progress import FIRST_BEAT_SECONDS

LOCAL_POLL_SECONDS = 0.25
REMOTE_POLL_SECONDS = 3.0


@contextlib.contextmanager
def following(path: str, connection: Any, show: Callable[[str], None]) -> Iterator[None]:
    """Show each new line of the file on the connection's host, while the block runs."""
    local = connection.transport == "local"
    done = threading.Event()

    def follow() -> None:
        shown = 0
        # No line comes earlier, so a quick task costs no extra command.
        pause = FIRST_BEAT_SECONDS
        while not done.wait(pause):
            pause = LOCAL_POLL_SECONDS if local else REMOTE_POLL_SECONDS
            with contextlib.suppress(OSError, AnsibleError):
                text = Path(path).read_bytes() if local else _read_remote(connection, path)
                lines = text.decode(errors="replace").split("\n")[:-1]
                for line in lines[shown:]:
                    show(line.rstrip())
                shown = max(shown, len(lines))

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        done.set()
        follower.join(timeout=REMOTE_POLL_SECONDS)


def _read_remote(connection: Any, path: str) -> bytes:
    # A copy, because the module's own command is using the original and its become state.
    reader = copy.copy(connection)
    reader.become = None
    status, output, _errors = reader.exec_command(f"cat {shlex.quote(path)}", sudoable=False)
    return bytes(output) if status == 0 else b""
