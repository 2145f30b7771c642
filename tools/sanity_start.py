"""Loaded by each Python of ansible-test while tools/sanity.py runs. It changes their speed, and no check.

The import test forgets every module after each file, so it would compile the same text hundreds of times.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import gc
import sys
from typing import Any

compile_once = functools.cache(compile)


def run_compiled_once(text: str, *scopes: dict[str, Any]) -> None:
    exec(compile_once(text, "<string>", "exec", dont_inherit=True), *scopes)


gc.set_threshold(200_000, 50, 100)
if "pylint" in sys.orig_argv and "--jobs" in sys.argv:
    # Each of several jobs would analyse the shared imports again, and `make test` has no core to spare.
    sys.argv[sys.argv.index("--jobs") + 1] = "1"
if sys.argv[0].endswith("/importer.py"):
    builtins.compile, dataclasses.exec = compile_once, run_compiled_once
