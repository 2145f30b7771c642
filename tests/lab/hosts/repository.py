"""Builds the packages into signed apt repositories, and serves them over HTTP."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ..commands import FILES, cached, run, write_tree
from . import packages


def build(image: Path) -> Path:
    sources = (Path(__file__), Path(packages.__file__), FILES / "nvml.c", FILES / "dkms")
    recipe = "".join([image.name, os.uname().release, *(path.read_text() for path in sources)])
    return cached("host-packages", recipe, functools.partial(_publish, image))


@contextlib.contextmanager
def signing_keys(home: Path, directory: Path) -> Iterator[Callable[..., str]]:
    """Make NVIDIA's and the distribution's keys, publish them in `directory`, and yield a gpg that has them."""
    gpg = functools.partial(run, "gpg", "--batch", "--homedir", home)
    try:
        for signer in ("nvidia", "distribution"):
            gpg("--passphrase", "", "--quick-generate-key", f"{signer}@example.invalid", "rsa2048", "sign", "never")
            (directory / f"{signer}.pub").write_text(gpg("--armor", "--export", f"{signer}@"))
            fingerprint = re.findall(r"^fpr:+(\w+)", gpg("--with-colons", "--list-keys", f"{signer}@"), re.M)[0]
            (directory / f"{signer}.fingerprint").write_text(fingerprint)
        yield gpg
    finally:
        run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


def _publish(image: Path, directory: Path) -> None:
    architecture = run("dpkg", "--print-architecture").strip()
    with tempfile.TemporaryDirectory(dir="/tmp") as name, signing_keys(Path(name), directory) as gpg:
        scratch = Path(name)
        for repository, offered in packages.catalogue(image / "nvidia-smi", scratch).items():
            folder = directory / repository
            folder.mkdir()
            for package in offered:
                tree = scratch / repository / f"{package.name}_{package.version}"
                write_tree(tree, {**package.files, "DEBIAN/control": package.control(architecture)})
                run("dpkg-deb", "-Znone", "--root-owner-group", "--build", tree, folder)
            (folder / "Packages").write_text(run("apt-ftparchive", "packages", ".", cwd=folder))
            (folder / "Release").write_text(run("apt-ftparchive", "release", ".", cwd=folder))
            signer = "distribution@" if repository == "distribution" else "nvidia@"
            gpg("--local-user", signer, "--clearsign", "--output", folder / "InRelease", folder / "Release")


class Server:
    """`requests` lists the path of every request, with the address that sent it."""

    def __init__(self, directory: Path, address: str) -> None:
        self.directory = directory
        self.requests: list[tuple[str, str]] = []
        requests = self.requests

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_outcome: object) -> None:
                requests.append((self.client_address[0], self.path))

            def log_message(self, *_message: object) -> None:
                pass

        self._server = ThreadingHTTPServer((address, 0), functools.partial(Handler, directory=directory))
        self.url = f"http://{address}:{self._server.server_port}"

    @property
    def fingerprint(self) -> str:
        return (self.directory / "nvidia.fingerprint").read_text()

    def variables(self, driver_directory: str) -> dict[str, str]:
        """Inventory variables that point the roles here."""
        return {
            "nvidia_driver_repository_url": f"{self.url}/{driver_directory}",
            "nvidia_driver_key_url": f"{self.url}/nvidia.pub",
            "nvidia_driver_key_fingerprint": self.fingerprint,
            "nvidia_toolkit_repository_url": f"{self.url}/toolkit",
            "nvidia_toolkit_key_url": f"{self.url}/nvidia.pub",
            "nvidia_toolkit_key_fingerprint": self.fingerprint,
        }

    def __enter__(self) -> Server:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def distribution_files(self) -> dict[str, str]:
        """The files that give a host its distribution's repository, which has dkms and the kernel's headers."""
        return {
            "etc/apt/sources.list": f"deb [signed-by=/etc/apt/keyrings/lab.asc] {self.url}/distribution/ /\n",
            "etc/apt/keyrings/lab.asc": (self.directory / "distribution.pub").read_text(),
        }
