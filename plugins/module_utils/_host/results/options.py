"""The options that the module gpu_vm_files shares with its action plugin."""

from __future__ import annotations

from ..._core.module import BUSY_OPTION, TIMEOUT_OPTION
from ..._core.values import Json

FILE_OPTIONS: Json = {
    "step": {"type": "str", "required": True, "choices": ["copy", "verify", "work", "list", "hash", "pack"]},
    "id": {"type": "str"},
    "paths": {"type": "list", "elements": "str", "default": []},
    "dest": {"type": "str"},
    "missing": {"type": "str", "choices": ["fail", "skip"], "default": "fail"},
    **BUSY_OPTION,
    **TIMEOUT_OPTION,
    "pieces": {"type": "list", "elements": "dict", "default": []},
    "owner": {"type": "int", "default": 0},
}
