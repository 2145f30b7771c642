"""What a real node needs from the machine: a container runtime, and one image that is built here."""

from __future__ import annotations

import functools
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from lab.commands import cached, run
from lab.system import LabError, can_isolate

IMAGE = "lab.test/python:3"
# The distribution's, which is small and has gRPC as a package.
PYTHON = Path("/usr/bin/python3")
RUNTIME_PACKAGES = ("containerd", "runc", "containernetworking-plugins")


@functools.cache
def unavailable() -> str | None:
    """Why real nodes cannot run on this machine, if they cannot."""
    if not can_isolate() or not shutil.which("apt-get"):
        return "real kubelets need root on Debian or Ubuntu, with the right to make namespaces"
    has_grpc = PYTHON.exists() and not subprocess.run([PYTHON, "-c", "import grpc"], capture_output=True).returncode
    return None if has_grpc and shutil.which("ip") else "real kubelets need: apt-get install iproute2 python3-grpcio"


def prepare() -> None:
    """Download and build what is not cached. Call it before the lab loses its network."""
    runtime()
    image_archive()


def runtime() -> Path:
    """The packages unpacked and not installed, so that the machine gets no new service."""
    return cached("container-runtime", f"{RUNTIME_PACKAGES} {Path('/etc/os-release').read_text()}", _unpack_runtime)


@functools.cache
def image_archive() -> Path:
    recipe = run(PYTHON, "-VV") + Path(__file__).read_text()
    return cached("container-image", recipe, _build_image) / "image.tar"


def _unpack_runtime(directory: Path) -> None:
    try:
        run("apt-get", "download", *RUNTIME_PACKAGES, cwd=directory)
    except LabError:
        # The package lists are missing or stale.
        run("apt-get", "update")
        run("apt-get", "download", *RUNTIME_PACKAGES, cwd=directory)
    for package in list(directory.glob("*.deb")):
        run("dpkg", "--extract", package, directory)
        package.unlink()


def _build_image(directory: Path) -> None:
    """Python and nothing else: no shell. By default it sleeps, so it also serves as the sandbox and as a job."""
    library = Path(run(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))").strip())
    unwanted = re.compile(r"/(test|config-[^/]+|lib2to3|distutils|pydoc_data|unittest)/|\.opt-\d\.pyc$|sitecustomize")
    files = {PYTHON, *(path for path in library.rglob("*") if path.is_file() and not unwanted.search(str(path)))}
    linked = run("ldd", PYTHON, *library.glob("lib-dynload/*.so"))
    files |= set(map(Path, re.findall(r"(/\S+) \(0x", linked)))

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        for path in sorted(files | {parent for file in files for parent in file.parents[:-1]}):
            archive.add(path, recursive=False)
    sleep = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()"
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin"], "Cmd": ["python3", "-S", "-c", sleep]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(directory / "image.tar", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
