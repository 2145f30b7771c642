"""What dnf keeps on a host: the rpm database, repositories, module streams and version locks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError
from ..system import host
from . import openpgp
from .model import NOTICE, Installed, Repository

REPOSITORIES = Path("/etc/yum.repos.d")
MODULES = Path("/etc/dnf/modules.d")
LOCK_SETTINGS = "/etc/dnf/plugins/versionlock.conf"
LOCK_LIST = "/etc/dnf/plugins/versionlock.list"
LARGEST_KEY_BYTES = 1 << 20
KERNEL_PACKAGE = re.compile(r"kernel[\d.]*(-64k)?(-core|-devel|-devel-matched|-modules[a-z-]*)?")


@dataclass(frozen=True)
class Rpm:
    name: str
    # [EPOCH:]VERSION-RELEASE, with no epoch of 0.
    version: str
    architecture: str

    @classmethod
    def parse(cls, name: str, version: str, architecture: str) -> Rpm:
        return cls(name, version.removeprefix("0:"), architecture)

    @property
    def key(self) -> str:
        """Return the package's name for the planners. Kernels install side by side, so theirs ends in the release."""
        if KERNEL_PACKAGE.fullmatch(self.name):
            return f"{self.name}-{self.version.split(':')[-1]}.{self.architecture}"
        return f"{self.name}:i686" if self.architecture == "i686" else self.name

    @property
    def lock(self) -> str:
        return f"{self.name}-{'' if ':' in self.version else '0:'}{self.version}.*"

    def is_locked_by(self, entry: str) -> bool:
        """Say whether a versionlock entry matches this package. Older plugins wrote the epoch first."""
        entry = re.sub(r"^(\d+:)(.+)-(?=[^-]+-[^-]+$)", r"\2-\1", entry)
        return fnmatchcase(self.lock.removesuffix("*") + self.architecture, entry)


def installed_rpms(seconds: float) -> list[Rpm]:
    fields = r"%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE} %{ARCH}\n"
    outcome = programs.run(["rpm", "--query", "--all", f"--queryformat={fields}"], seconds)
    if outcome.status:
        raise FleetError(f"rpm cannot list the packages: {outcome.last_words()} Run 'rpm --rebuilddb'.")
    return [Rpm.parse(*line.split()) for line in outcome.output.splitlines() if not line.startswith("gpg-pubkey ")]


def installed_packages(seconds: float) -> dict[str, Installed]:
    locks: dict[str, list[str]] = {}
    for entry in _lock_entries():
        locks.setdefault(_locked_name(entry), []).append(entry)
    installed: dict[str, Installed] = {}
    for rpm in installed_rpms(seconds):
        entries = locks.get(rpm.name, [])
        # A second lock for the same name would let an upgrade through.
        held = bool(entries) and all(map(rpm.is_locked_by, entries))
        # An interrupted transaction leaves both the old and the new version.
        installed[rpm.key] = Installed(rpm.version, held, sound=rpm.key not in installed)
    return installed


def set_locks(locks: Mapping[str, str | None]) -> None:
    """Replace the version locks of these package names, and keep all others. None unlocks."""
    entries = _lock_entries()
    kept = [entry for entry in entries if _locked_name(entry) not in locks]
    wanted = [*kept, *filter(None, locks.values())]
    if wanted != entries:
        host.write_file(_lock_list(), "".join(f"{entry}\n" for entry in wanted).encode())


def require_locks_in_force() -> None:
    settings = host.read_text(LOCK_SETTINGS) or ""
    if re.search(r"^enabled\s*=\s*(0|no|false|off)\s*$", settings, re.IGNORECASE | re.MULTILINE):
        raise FleetError(
            f"dnf's versionlock plugin is off, so nothing can be held. Set enabled = 1 in {LOCK_SETTINGS}."
        )


def repository_id(name: str) -> str:
    return f"gpufleet-{name}"


def repository_path(name: str) -> Path:
    return REPOSITORIES / f"{repository_id(name)}.repo"


def key_path(name: str) -> Path:
    return Path(f"/etc/pki/rpm-gpg/{repository_id(name)}.asc")


def trusted_key(name: str, repository: Repository, deadline: Deadline, renew: bool = False) -> bytes:
    """Return the repository's key as rpm reads it. It is downloaded unless the host has it already."""

    def download(url: str) -> bytes:
        # Imported late, since they load ssl and email, which would slow every converged run on every host.
        import http.client
        import urllib.request

        deadline.doing(f"fetching {url}")
        proxy = setting("/etc/dnf/dnf.conf", "proxy")
        proxies = dict.fromkeys(("http", "https"), proxy) if proxy and "://" in proxy else None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
        try:
            with contextlib.closing(opener.open(url, timeout=deadline.request_timeout)) as response:
                return bytes(response.read(LARGEST_KEY_BYTES))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise FleetError(
                f"Cannot fetch the key {url}: {error}. Check key_url, and that this host can reach it."
            ) from None

    return openpgp.armoured(openpgp.trusted_key(repository, host.read_bytes(key_path(name)), download, renew))


def repository_text(name: str, repository: Repository, key: Path) -> bytes:
    settings = {
        "name": f"{name}, pinned by gpufleet.core",
        "baseurl": repository.url,
        "enabled": 1,
        "gpgcheck": int(not repository.signs_index),
        "repo_gpgcheck": int(repository.signs_index),
        "gpgkey": f"file://{key}",
    }
    return (NOTICE + _section(repository_id(name), settings.items())).encode()


def stream_path(module: str) -> Path:
    return MODULES / f"{module}.module"


def stream_text(module: str, stream: str) -> bytes:
    """Return what 'dnf module enable' writes. As a file, it can be shown in a diff and put back after a failure."""
    return _section(module, [("name", module), ("stream", stream), ("profiles", ""), ("state", "enabled")]).encode()


def setting(path: str, key: str) -> str | None:
    found = re.search(rf"^{key}\s*=[ \t]*(\S+)", host.read_text(path) or "", re.MULTILINE)
    return found[1] if found else None


def _section(title: str, settings: Iterable[tuple[str, object]]) -> str:
    return f"[{title}]\n" + "".join(f"{key}={value}\n" for key, value in settings)


def _lock_list() -> str:
    return setting(LOCK_SETTINGS, "locklist") or LOCK_LIST


def _lock_entries() -> list[str]:
    return [line.strip() for line in (host.read_text(_lock_list()) or "").splitlines()]


def _locked_name(entry: str) -> str:
    return re.sub(r"^\d+:", "", entry).rsplit("-", 2)[0]
