"""Drives apt and dpkg.

Package lists are fetched into a private directory, so a plan needs no change to the host, and the installation then
uses the very lists that it was planned with.
"""

from __future__ import annotations

import atexit
import functools
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut, some
from ..system import host
from . import apt_files, openpgp
from .model import FileChange, Installed, Offers, Pin, Repository, Transaction, changed

HELPER = "/usr/lib/apt/apt-helper"
UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "APT_LISTCHANGES_FRONTEND": "none"}
# Enough for a query, or for putting holds back, after the task's deadline.
SHORTEST_SECONDS = 10.0
PRIVATE_SETTINGS = """
Dir::State::Lists "{0}/lists";
Dir::Cache::pkgcache "{0}/pkgcache.bin";
Dir::Cache::srcpkgcache "{0}/srcpkgcache.bin";
Dir::Etc::SourceParts "{0}/sources";
Dir::Etc::PreferencesParts "{0}/preferences";
Dir::Log::Planner "{0}/planner.xz";
Acquire::Languages "none";
Acquire::http::Timeout "20";
Acquire::Retries "1";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Get::AutomaticRemove "false";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def installed_packages(seconds: float) -> dict[str, Installed]:
    """List the installed packages, or none without dpkg. Those of a second architecture are NAME:ARCHITECTURE."""
    if not programs.find("dpkg-query"):
        return {}
    fields = "${Package} ${Architecture} ${Version} ${db:Status-Want} ${db:Status-Status}\n"
    outcome = programs.run(["dpkg-query", "--show", f"--showformat={fields}"], seconds)
    if outcome.status:
        raise FleetError(f"dpkg cannot list the packages: {outcome.last_words()} Run 'dpkg --audit'.")
    rows = [line.split(" ") for line in outcome.output.splitlines()]
    native = ("all", _architecture())
    return {
        name if architecture in native else f"{name}:{architecture}": Installed(
            version, held=want == "hold", sound=status == "installed"
        )
        for name, architecture, version, want, status in rows
        if status not in ("not-installed", "config-files")
    }


def package_sources(names: Sequence[str], seconds: float) -> dict[str, str | None]:
    """Map each package to the source of its installed version, according to the host's own package lists."""
    sources: dict[str, str | None] = dict.fromkeys(names)
    output = programs.run(["apt-cache", "policy", "--", *names], seconds).output if names else ""
    for block in re.split(r"\n(?=\S)", output):
        name = block.partition(":\n")[0]
        if name in sources and (found := re.search(r"^ \*\*\* .*\n +-?\d+ (\w[\w+]*:\S+)", block, re.MULTILINE)):
            sources[name] = re.sub(r"(?<=//)[^/]*@", "", found[1]).rstrip("/")
    return sources


@functools.cache
def _architecture() -> str:
    return programs.run(["dpkg", "--print-architecture"], SHORTEST_SECONDS).output.strip()


class Apt:
    """The PackageManager for apt. `name` names the files that it writes."""

    def __init__(self, name: str, repository: Repository | None, deadline: Deadline) -> None:
        self._name = name
        self._repository = repository
        self._deadline = deadline
        self.renews_key = False

    def installed(self) -> dict[str, Installed]:
        return installed_packages(self._seconds)

    def repository_changes(self) -> list[FileChange]:
        source, keyring = apt_files.source_path(self._name), apt_files.keyring_path(self._name)
        if not self._repository:
            return changed(source, None) + changed(keyring, None)
        if not self._key:
            return changed(source, None)
        return changed(keyring, self._key) + changed(source, apt_files.source_text(self._repository, keyring))

    def pin_changes(self, pin: Pin | None) -> list[FileChange]:
        preference = apt_files.pin_text(pin.patterns, f"{pin.version}-*") if pin else None
        blocklist = apt_files.unattended_text(pin.patterns + pin.protected) if pin else None
        return changed(apt_files.pin_path(self._name), preference) + changed(
            apt_files.unattended_path(self._name), blocklist
        )

    def repository_offers(self) -> Offers:
        return self._offers

    def host_offers(self, patterns: Sequence[str], ignored_url: str = "") -> Offers:
        if complaint := self._update_complaint:
            self._deadline.doing(f"going on without some package lists: {complaint}")
        known = self._apt("apt-cache", "pkgnames").output.split()
        names = [name for name in known if any(fnmatchcase(name, pattern) for pattern in patterns)]
        listing = self._apt("apt-cache", "madison", "--", *names).output if names else ""
        offers: dict[str, list[str]] = {}
        for name, version, url in re.findall(r"^ *(\S+) \| +(\S+) \| (\S+) .*Packages$", listing, re.MULTILINE):
            if not (ignored_url and url.startswith(ignored_url)):
                offers.setdefault(name, []).append(version)
        return offers

    @functools.cached_property
    def _update_complaint(self) -> str:
        """Fetch the lists and return apt's errors. Another's broken repository matters only if a package is missing."""
        self._deadline.doing("fetching the package lists")
        return " ".join(self._apt_get("update").errors.split()[:80])

    @functools.cached_property
    def _offers(self) -> Offers:
        if not self._repository:
            return {}
        url, complaint = self._repository.url, self._update_complaint
        targets = self._apt_get("indextargets", "--format", "$(REPO_URI) $(FILENAME)", "Identifier: Packages")
        rows = (line.partition(" ") for line in targets.output.splitlines())
        indexes = [path for address, _space, path in rows if _same_url(address, url)]
        if not indexes:
            raise FleetError(
                f"apt cannot use the repository {url}: {complaint} "
                "Check repository_url, that this host can reach it, and that the key is the one that signs it."
            )
        offers: dict[str, list[str]] = {}
        for stanza in self._run([HELPER, "cat-file", *indexes]).output.split("\n\n"):
            fields = dict(re.findall(r"^(Package|Version|Architecture): *(\S+)", stanza, re.MULTILINE))
            if len(fields) == 3 and fields["Architecture"] in ("all", _architecture()):
                offers.setdefault(fields["Package"], []).append(fields["Version"])
        return offers

    def simulate(self, request: Transaction, preferred: Mapping[str, str]) -> Transaction:
        self._deadline.doing("simulating the installation")
        pins = (apt_files.pin_text([name], version) for name, version in preferred.items())
        host.write_file(self._private / "preferences" / "0", b"\n".join(pins))
        outcome = self._apt_get("--simulate", *_install_arguments(request))
        if outcome.status:
            raise FleetError(
                f"apt cannot change {some([*request.install, *request.remove])}, and nothing was changed. It says: "
                f"{outcome.last_words()} Add the repository that has what is missing, or remove what conflicts."
            )
        return Transaction(
            dict(re.findall(r"^(?:Inst|Conf) (\S+) (?:\[\S+\] )?\((\S+)", outcome.output, re.MULTILINE)),
            tuple(re.findall(r"^(?:Remv|Purg) (\S+)", outcome.output, re.MULTILINE)),
        )

    def is_locked(self) -> bool:
        lock = host.try_lock("/var/lib/dpkg/lock-frontend")
        if lock:
            lock.close()
        return lock is None

    def install(self, request: Transaction) -> None:
        if any(Path("/var/lib/dpkg/updates").glob("[0-9]*")):
            # apt refuses to start after an interrupted run. What still fails here is for the installation to mend.
            self._run(["dpkg", "--force-confold", "--configure", "--pending"])
        options = ("DPkg::Lock::Timeout=60", "DPkg::Options::=--force-confold", "DPkg::Use-Pty=false")
        outcome = self._apt_get(*(f"--option={option}" for option in options), *_install_arguments(request))
        if outcome.status:
            raise FleetError(
                f"apt failed: {outcome.last_words()} Put that right and run again; /var/log/dpkg.log has the details."
            )

    def hold(self, names: Sequence[str]) -> None:
        if names and (outcome := self._run(["apt-mark", "hold", *names])).status:
            raise FleetError(f"apt-mark cannot hold {some(names)}: {outcome.last_words()} Run again.")

    def restore_holds(self, names: Sequence[str]) -> None:
        installed = self.installed() if names else {}
        self.hold([name for name in names if name in installed and not installed[name].held])

    def release(self, names: Sequence[str]) -> None:
        if names and (outcome := self._run(["apt-mark", "unhold", *names])).status:
            raise FleetError(f"apt-mark cannot release {some(names)}: {outcome.last_words()} Run again.")

    @functools.cached_property
    def _key(self) -> bytes | None:
        """Return the repository's trusted key, or None if we need no source of our own."""
        if not self._repository or apt_files.is_listed_elsewhere(self._name, self._repository, _architecture()):
            return None
        stored = host.read_bytes(apt_files.keyring_path(self._name))
        return openpgp.trusted_key(self._repository, stored, self._download, self.renews_key)

    def _download(self, url: str) -> bytes:
        """Download a key through apt, so that its proxy and its credentials apply."""
        self._deadline.doing(f"fetching {url}")
        target = self._scratch / "key"
        outcome = self._run([HELPER, "-c", str(self._scratch / "apt.conf"), "download-file", url, str(target)])
        if outcome.status:
            raise FleetError(
                f"Cannot fetch the key {url}: {' '.join(outcome.errors.split())} "
                "Check key_url, and that this host can reach it."
            )
        return host.read_bytes(target) or b""

    @functools.cached_property
    def _scratch(self) -> Path:
        directory = Path(tempfile.mkdtemp(prefix="gpufleet-apt-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        # apt downloads and verifies as a user of its own.
        directory.chmod(0o755)
        host.write_file(directory / "apt.conf", PRIVATE_SETTINGS.format(directory).encode())
        return directory

    @functools.cached_property
    def _private(self) -> Path:
        """Build a private directory with the host's sources and pins, and ours as they are about to be."""
        directory = self._scratch
        for name in ("lists", "sources", "preferences"):
            (directory / name).mkdir()
            (directory / name).chmod(0o755)
        ours = (apt_files.source_path(self._name), apt_files.pin_path(self._name))
        for name, folder in (("sources", apt_files.SOURCES), ("preferences", apt_files.PREFERENCES)):
            for path in set(folder.glob("*")).difference(ours):
                (directory / name / path.name).symlink_to(path)
        if self._repository and self._key:
            keyring = directory / "key.gpg"
            host.write_file(keyring, self._key)
            host.write_file(directory / "sources" / ours[0].name, apt_files.source_text(self._repository, keyring))
        return directory

    @property
    def _seconds(self) -> float:
        return max(SHORTEST_SECONDS, self._deadline.remaining)

    def _apt_get(self, *arguments: str) -> programs.Outcome:
        return self._apt("apt-get", *arguments)

    def _apt(self, program: str, *arguments: str) -> programs.Outcome:
        return self._run([program, "--quiet", "-c", str(self._private / "apt.conf"), *arguments])

    def _run(self, command: Sequence[str]) -> programs.Outcome:
        try:
            return programs.run(command, self._seconds, UNATTENDED)
        except TimedOut as error:
            raise TimedOut(
                f"Timed out ({self._deadline.progress.activity}): {error} Run again to carry on, or raise wait_timeout."
            ) from None


def _install_arguments(request: Transaction) -> list[str]:
    wanted = [name if version is None else f"{name}={version}" for name, version in request.install.items()]
    consent = ["--yes", "--allow-downgrades", "--allow-change-held-packages"]
    # A removal takes the configuration along, or the driver's files in modprobe.d would outlive it.
    purge = [] if wanted else ["--purge"]
    return [*consent, *purge, "install", "--", *wanted, *(f"{name}-" for name in request.remove)]


def _same_url(first: str, second: str) -> bool:
    """Compare two URLs, allowing for apt's shortening of file:///path to file:/path."""
    return re.sub("/+", "/", f"{first}/") == re.sub("/+", "/", f"{second}/")
