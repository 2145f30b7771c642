"""An Ansible callback that lets runs share the modules that they have packed, and idle more cheaply."""

from __future__ import annotations

import contextlib
import importlib
import os
from pathlib import Path

from ansible import constants, release
from ansible.plugins.callback import CallbackBase

CHECKOUT = Path(__file__).resolve().parents[4]


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "lab_quick"

    def __init__(self) -> None:
        super().__init__()
        # Looking for results a thousand times a second takes a tenth of a core from the other labs.
        constants.DEFAULT_INTERNAL_POLL_INTERVAL = 0.025
        if _runs_the_checkout():
            with contextlib.suppress(FileExistsError):
                Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache").symlink_to(_packed_modules())


def _packed_modules() -> Path:
    path = Path(os.environ["LAB_PACKED_MODULES"], release.__version__)
    # An older Ansible guards its cache only against its own workers, so there each lab keeps to itself.
    if tuple(map(int, release.__version__.split(".")[:2])) < (2, 19):
        path /= Path(os.environ["LAB_MODULE_SERVER"]).parent.name
    path.mkdir(parents=True, exist_ok=True)
    return path


def _runs_the_checkout() -> bool:
    try:
        collection = importlib.import_module("ansible_collections.gpufleet.core")
    except ImportError:
        return False
    return Path(collection.__path__[0], "plugins").resolve() == CHECKOUT / "plugins"
