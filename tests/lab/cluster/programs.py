"""The control plane's programs and Helm, from conda-forge."""

from __future__ import annotations

import asyncio
import fcntl
from pathlib import Path

from lab.system import cache_dir, say

KUBERNETES_VERSION = "1.34.3"
PACKAGES = [
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    "etcd==3.4.16",
    "kubernetes-helm==4.2.0",
]
HELM_3_PACKAGES = ["kubernetes-helm==3.19.0"]


def directory() -> Path:
    return cache_dir() / "conda" / "programs" / "bin"


def helm(major: int) -> Path:
    """Helm 4 is on the lab's PATH. Helm 3 has the same name, so it has a prefix of its own."""
    return {3: cache_dir() / "conda" / "helm3" / "bin", 4: directory()}[major] / "helm"


def prepare() -> None:
    """Download the programs unless they are cached."""
    provide(directory().parent, PACKAGES, "etcd, Kubernetes and Helm 4 (185 MB, once)")
    provide(helm(3).parents[1], HELM_3_PACKAGES, "Helm 3 (13 MB, once)")


def provide(prefix: Path, packages: list[str], what: str) -> None:
    stamp, wanted = prefix / "installed.txt", "\n".join(packages)
    # Labs that start together download once.
    with (cache_dir() / "conda.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            say(f"fetching {what}")
            asyncio.run(_install(prefix, packages))
            stamp.write_text(wanted)


async def _install(prefix: Path, packages: list[str]) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    gateway = Gateway(cache_dir=prefix.parent / "repodata")
    records = await solve(["conda-forge"], packages, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, cache_dir=prefix.parent / "pkgs", show_progress=False)
