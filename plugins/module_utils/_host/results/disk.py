"""A VM's half of saving its results: lists, hashes and packs them.

Names travel percent-encoded, since a file's name need not be text.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote_to_bytes

from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from ..._core.jobs import job_ids
from ..._core.options import VERBATIM
from ..._core.values import Json
from ..system.work import find_work

FILE_OPTIONS: Json = {
    "step": {"type": "str", "required": True, "choices": ["work", "list", "hash", "pack"]},
    "paths": {"type": "list", "elements": "str", "default": [], **VERBATIM},
    "pieces": {"type": "list", "elements": "dict", "default": []},
    "owner": {"type": "int", "default": 0},
}
BLOCK_BYTES = 1 << 20
PARCEL_PREFIX = "gpufleet-results-"
# Scratch files that this task itself keeps in a home directory or /tmp while it lists them.
OWN_SCRATCH = re.compile(r"ansible-(tmp|moduletmp)-\d+\.\d+-.+|ansible_gpufleet\..+_payload_.+|\.gpufleet-progress-.+")
SOFTWARE = re.compile(
    r"((/usr(/local)?)?/(s?bin|lib(32|64|x32|exec)?|include)|/usr/local/cuda(-[\d.]+)?|/proc|/sys|/snap|/nix/store)(/|$)"
)


def encoded(path: str) -> str:
    return quote(os.fsencode(path))


def decoded(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))


def sha256_of(path: str | os.PathLike[str]) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def copy_bytes(source: BinaryIO, target: BinaryIO, count: int) -> None:
    while count:
        block = source.read(min(count, BLOCK_BYTES))
        if not block:
            raise FleetError("A result became shorter while it was copied. Stop what writes to it, then run again.")
        target.write(block)
        count -= len(block)


def read(options: Json, deadline: Deadline) -> Json:
    try:
        if options["step"] == "pack":
            return {"parcel": _pack(options["pieces"], options["owner"])}
        paths = options["paths"]
        found = {} if options["step"] == "work" else _listing(paths, options["step"] == "hash", deadline)
    except OSError as error:
        name = encoded(error.filename) if error.filename else "the results"
        raise FleetError(f"Could not read or stage {name}: {error.strerror}. Mend that, then run again.") from None
    # Look for work last, so that the answer is as fresh as it can be.
    work = find_work(deadline, _among(paths) if paths else None)
    return {**found, "work": list(work), "job_ids": job_ids(work)}


def _among(paths: Sequence[str]) -> Callable[[str], bool]:
    """Make a test of whether a real path is saved with the declared ones."""
    tops = tuple(f"{os.path.realpath(path)}/" for path in paths)
    return lambda path: f"{path}/".startswith(tops) and not any(map(OWN_SCRATCH.fullmatch, path.split("/")))


def _listing(paths: Sequence[str], with_hashes: bool, deadline: Deadline) -> Json:
    files, links, unsaved, is_saved = {}, {}, {}, _among(paths)
    missing = [path for path in paths if not os.path.exists(path)]
    for top in (path for path in paths if path not in missing):
        # A declared path is followed, as results often sit behind a link to a scratch disk.
        for path, status in _walk(top, os.stat(top)):
            if stat.S_ISLNK(status.st_mode):
                links[encoded(path)] = encoded(os.readlink(path))
                if not is_saved(target := os.path.realpath(path)) and _leads_to_data(path, target):
                    unsaved[encoded(path)] = encoded(target)
            elif stat.S_ISREG(status.st_mode):
                entry: Json = {"size": status.st_size, "stamp": f"{status.st_mtime_ns}-{status.st_ctime_ns}"}
                if with_hashes:
                    deadline.doing(f"hashing {encoded(path)}")
                    entry["sha256"] = sha256_of(path)
                files[encoded(path)] = entry
    return {"files": files, "links": links, "unsaved": unsaved, "missing": missing}


def _leads_to_data(link: str, target: str) -> bool:
    """Say whether a link's target is anything but installed software, a socket, or nothing at all."""
    if not (os.path.isfile(target) or os.path.isdir(target)) or SOFTWARE.match(target):
        return False
    folders = (folder for folder in Path(link).parents if folder.name in ("bin", "include", "lib", "lib64"))
    return not any(folder.with_name("pyvenv.cfg").is_file() for folder in folders)


def _walk(path: str, status: os.stat_result) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a path and all below it. Unlike os.walk, fail at a directory that cannot be read."""
    yield path, status
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            if not OWN_SCRATCH.fullmatch(name):
                child = os.path.join(path, name)
                yield from _walk(child, os.lstat(child))


def _pack(pieces: Sequence[Json], owner: int) -> str:
    """Pack pieces into a file private to the login user, as whom Ansible fetches. The results may be root's."""
    descriptor, path = tempfile.mkstemp(prefix=PARCEL_PREFIX)
    try:
        with open(descriptor, "wb") as parcel:
            for piece in pieces:
                with open(decoded(piece["name"]), "rb") as source:
                    source.seek(piece["offset"])
                    copy_bytes(source, parcel, piece["length"])
            os.fchown(descriptor, owner, -1)
    except (OSError, FleetError):
        os.unlink(path)
        raise
    return path
