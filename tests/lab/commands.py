"""Running the machine's tools, and caching what they build."""

from __future__ import annotations

import fcntl
import hashlib
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from .system import LabError, cache_dir, say

FILES = Path(__file__).with_name("hosts") / "files"


def run(*command: str | Path, cwd: Path | None = None, timeout: float = 900) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise LabError(f"{' '.join(map(str, command))} failed with {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout


def write_tree(root: Path, files: Mapping[str, str | bytes]) -> None:
    """Scripts and programs become executable."""
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644)


def cached(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """The directory that `build` fills, made once for each `recipe`."""
    path = cache_dir() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with (cache_dir() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            say(f"building the {name.replace('-', ' ')}")
            unfinished = path.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(path)
    return path
