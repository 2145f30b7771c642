"""Azurite, Microsoft's emulator of Blob Storage, from npm, on conda-forge's Node.js.

package-lock.json is `npm install --package-lock-only --omit-lockfile-registry-resolved`, so it names no registry.
"""

from __future__ import annotations

import base64
import contextlib
import os
import shutil
import socket
import subprocess
import uuid
from pathlib import Path
from typing import Self

from lab import system
from lab.cluster.programs import provide
from lab.commands import cached

NODE = "nodejs==22.22.3"
MANIFESTS = [Path(__file__).with_name(name) for name in ("package.json", "package-lock.json")]
ACCOUNT = "labjournal"
KEY = base64.b64encode(b"a dummy key for the lab's storage account").decode()


def prepare() -> Path:
    """Azurite's program, installed unless it is cached. The lab has no network once it runs."""
    provide(_node().parents[1], [NODE], "Node.js (once)")

    def build(directory: Path) -> None:
        for manifest in MANIFESTS:
            shutil.copy(manifest, directory)
        command = [
            _node().with_name("npm"),
            "ci",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--no-update-notifier",
        ]
        variables = os.environ | {"PATH": f"{_node().parent}{os.pathsep}{os.defpath}"}
        done = subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True, check=False)
        if done.returncode:
            raise system.LabError(f"npm could not install Azurite:\n{done.stderr}")

    recipe = "".join(manifest.read_text() for manifest in MANIFESTS)
    return cached("azurite-emulator", recipe, build) / "node_modules" / ".bin" / "azurite-blob"


def _node() -> Path:
    return system.cache_dir() / "conda" / "nodejs" / "bin" / "node"


class Azurite:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        [port] = system.free_ports(1)
        self.url = f"http://127.0.0.1:{port}/{ACCOUNT}"
        self.connection_string = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.url}"
        self.environment = {"AZURE_STORAGE_CONNECTION_STRING": self.connection_string}
        self._directory.mkdir(parents=True, exist_ok=True)
        log = self._directory / "azurite.log"
        # The client is newer than the emulator, and asks for an API version that it has not heard of.
        flags = ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]
        variables = {"PATH": os.defpath, "HOME": str(self._directory), "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        command = [_node(), prepare(), "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]

        def listens() -> bool:
            if process.poll() is not None:
                raise system.LabError(f"Azurite ended:\n{log.read_text()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with contextlib.ExitStack() as stack:
            process = stack.enter_context(system.running(command, log=log, env=variables, cwd=self._directory, grace=2))
            system.wait_until(listens, "Azurite to listen")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    def add_container(self) -> str:
        """Make an empty container, and return a journal URL in it."""
        from azure.storage.blob import BlobServiceClient

        name = f"journal-{uuid.uuid4().hex}"
        with BlobServiceClient.from_connection_string(self.connection_string) as service:
            service.create_container(name)
        return f"azblob://{ACCOUNT}/{name}/gpufleet"
