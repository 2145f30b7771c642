"""Writes a file so that a reader, or a crash, sees either all of the old content or all of the new."""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from pathlib import Path

DRAFT_SUFFIX = "~"  # apt passes over a name that ends in a tilde


def write_atomically(path: Path, content: bytes, mode: int | None = None, draft_directory: Path | None = None) -> None:
    """Replace a file in one step, and sync it. Without `mode`, an existing file keeps its mode and its owner."""
    old = path.stat() if mode is None and path.exists() else None
    draft = (draft_directory or path.parent) / f".{path.name}.{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}"
    is_ordinary = mode is None and old is None
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if is_ordinary else 0o600), "wb") as file:
            if old:
                # Only root can give a file away.
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
            if not is_ordinary:
                os.fchmod(file.fileno(), old.st_mode & 0o7777 if old else mode or 0)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def write_text(path: Path, text: str) -> None:
    """Save a document on the controller, and make its directory if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), text.encode(errors="replace"))


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2, sort_keys=True))
