"""The vendor's lyceum-cli. Its exact pins clash with our tools, so it has a virtual environment of its own.

Building that needs the network, so it comes before the lab. cli.lock is `uv pip compile` of lyceum-cli==1.2.2.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from lab.commands import cached, run
from lab.lyceum.catalog import API_KEY
from lab.system import LabError

LOCK = Path(__file__).with_name("cli.lock")


def prepare() -> Path:
    """The directory of its programs."""
    uv = Path(sys.executable).with_name("uv")

    def build(directory: Path) -> None:
        run(uv, "venv", "--relocatable", "--python", sys.executable, directory / "venv")
        run(uv, "pip", "install", "--compile-bytecode", "--python", directory / "venv/bin/python", "-r", LOCK)

    return cached("lyceum-cli", f"{sys.version} {sys.base_prefix} {LOCK.read_text()}", build) / "venv" / "bin"


class LyceumCli:
    def __init__(self, home: Path, url: str) -> None:
        self._programs = prepare()
        self._url = url
        # Nothing else, so that no proxy applies. Only the file below can point the CLI away from production.
        self._environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "COLUMNS": "200"}
        (home / ".lyceum").mkdir(parents=True)
        settings = {"api_key": API_KEY} | dict.fromkeys(("base_url", "dashboard_url", "iris_url"), url)
        (home / ".lyceum/config.json").write_text(json.dumps(settings))

    def vm(self, *arguments: str) -> str:
        """Run `lyceum vm ...`, once the CLI itself has said that it would talk to the stand-in."""
        ask = "from lyceum.shared.config import config; print(config.base_url)"
        base_url = self._run("python", "-c", ask).strip()
        if base_url != self._url or urlsplit(base_url).hostname != "127.0.0.1":
            raise LabError(f"lyceum-cli would talk to {base_url}, so it was not run")
        return self._run("lyceum", "vm", *arguments)

    def _run(self, program: str, *arguments: str) -> str:
        command = [str(self._programs / program), *arguments]
        done = subprocess.run(
            command, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )
        if done.returncode:
            raise LabError(f"{program} {' '.join(arguments)} failed: {done.stdout}{done.stderr}")
        return done.stdout
