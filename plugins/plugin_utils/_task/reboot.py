"""Reboots a task's host, which a module cannot outlive."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from ansible.utils.display import Display

from ...module_utils._core.progress import BEAT_SECONDS
from ...module_utils._core.values import Json


def reboot(caller: Any, variables: Json, seconds: int, message: str) -> str | None:
    """Reboot the host of an action plugin, and wait for it. Returns the error if it did not come back."""
    task = caller._task.copy()
    task.args = {"reboot_timeout": seconds, "msg": message}
    action = caller._shared_loader_obj.action_loader.get(
        "ansible.builtin.reboot",
        task=task,
        connection=caller._connection,
        play_context=caller._play_context,
        loader=caller._loader,
        templar=caller._templar,
        shared_loader_obj=caller._shared_loader_obj,
    )
    try:
        with _announcing(f"[{variables.get('inventory_hostname')}] waiting for the host to reboot"):
            result = action.run(task_vars=variables)
    finally:
        action.cleanup()
    if result.get("failed") or result.get("unreachable"):
        return f"The reboot did not succeed: {result.get('msg')}. Check the host's console, then run again."
    return None


@contextlib.contextmanager
def _announcing(activity: str) -> Iterator[None]:
    """Print progress from the controller, since a host that is down cannot give any."""
    done = threading.Event()
    started = time.monotonic()

    def beat() -> None:
        while not done.is_set():
            Display().display(f"{activity} ({time.monotonic() - started:.0f} s)", stderr=True)
            done.wait(BEAT_SECONDS)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
