"""Drives dnf 4 through its command line, since its Python binding exists only for the system's own interpreter.

As with apt, metadata goes into a private directory, so a plan needs no change to the host.
"""

from __future__ import annotations

import atexit
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._core import programs
from ..._core.deadline import Deadline
from ..._core.errors import FleetError, TimedOut, some
from ..system import host
from . import dnf_epel, dnf_files
from .dnf_files import Rpm
from .model import Archive, FileChange, Installed, Offers, Pin, Repository, Transaction, changed, upstream

SHORTEST_SECONDS = 10.0
STREAM_MODULES = ("nvidia-driver",)
SETTINGS = ("install_weak_deps=0", "clean_requirements_on_remove=0", "*.skip_if_unavailable=1", "timeout=20")
RESOLVED = re.compile(r"^---> Package (\S+)\.(\w+) (\S+) will be (.+)$", re.MULTILINE)
LACKS_DKMS = re.compile(rf"nothing provides {dnf_epel.PACKAGE}\s")
MODULE_FILE = re.compile(r"^(?:/usr)?/lib/modules/([^/]+)/.+\.ko(?:\.\w+)?$", re.MULTILINE)
ARRIVING = ("installed", "an upgrade", "a downgrade", "obsoleting", "reinstalled")
LEAVING = ("erased", "obsoleted")


def package_sources(names: Sequence[str], seconds: float) -> dict[str, str | None]:
    sources: dict[str, str | None] = dict.fromkeys(names)
    with tempfile.TemporaryDirectory(prefix="gpufleet-dnf-") as scratch:
        private = [f"--setopt={setting}={scratch}" for setting in ("logdir", "cachedir")]
        query = ["repoquery", "--installed", "--queryformat=%{name} %{from_repo}"]
        outcome = programs.run(["dnf", "--quiet", "--noplugins", "--disablerepo=*", *private, *query], seconds)
    for name, _space, source in (line.partition(" ") for line in outcome.output.splitlines()):
        if name in sources:
            sources[name] = source.strip() or None
    return sources


def read_transaction(output: str) -> Transaction:
    """Parse the transaction from what `dnf --verbose` says while it resolves, since its table wraps long names."""
    rows = [(Rpm.parse(name, version, machine), action) for name, machine, version, action in RESOLVED.findall(output)]
    install = {rpm.key: rpm.version for rpm, action in rows if action in ARRIVING}
    return Transaction(install, tuple(rpm.key for rpm, action in rows if action in LEAVING and rpm.key not in install))


class Dnf:
    """The PackageManager for dnf. `name` names the files that it writes, and `archive` stands in for `repository`."""

    def __init__(
        self,
        name: str,
        repository: Repository | None,
        deadline: Deadline,
        archive: Archive | None = None,
        epel: dnf_epel.Epel | None = None,
    ) -> None:
        self._name = name
        self._repository = repository
        self._deadline = deadline
        self.renews_key = False
        self._archive = archive
        self._epel = epel
        self._kernels: dict[tuple[str, ...], tuple[str, ...]] = {}

    def installed(self) -> dict[str, Installed]:
        return dnf_files.installed_packages(self._seconds)

    def repository_changes(self) -> list[FileChange]:
        source, key = dnf_files.repository_path(self._name), dnf_files.key_path(self._name)
        if not self._repository:
            return changed(source, None) + changed(key, None)
        return changed(key, self._key) + changed(source, dnf_files.repository_text(self._name, self._repository, key))

    def pin_changes(self, pin: Pin | None) -> list[FileChange]:
        if pin:
            dnf_files.require_locks_in_force()
        if pin and pin.stream:
            module, stream = pin.stream
            path = dnf_files.stream_path(module)
            # dnf rewrites the file, and records profiles in it.
            current = [dnf_files.setting(str(path), key) for key in ("stream", "state")]
            return [] if current == [stream, "enabled"] else changed(path, dnf_files.stream_text(module, stream))
        # Under a pin with no stream the file is dnf's, which enables one by itself if the repository has any.
        return changed(dnf_files.stream_path(self._name), None) if not pin and self._name in STREAM_MODULES else []

    def repository_offers(self) -> Offers:
        return self._offers

    def host_offers(self, patterns: Sequence[str], ignored_url: str = "") -> Offers:
        """List matching packages. `ignored_url` means a driver is sought, so only the distribution's archive counts."""
        only = [f"--repo={self._archive.identifier}"] if self._archive and ignored_url else []
        return self._query(*only, *patterns)[0]

    def kernels_of(self, packages: Mapping[str, str | None]) -> tuple[str, ...]:
        """List the kernels that these packages have a module for, by the repository's list of their files."""
        names = tuple(_argument(name, version) for name, version in packages.items())
        if names not in self._kernels:
            listing = self._dnf("--assumeyes", *self._traceless, "repoquery", "--available", "--list", *names).output
            self._kernels[names] = tuple(sorted(set(MODULE_FILE.findall(listing))))
        return self._kernels[names]

    def simulate(self, request: Transaction, preferred: Mapping[str, str]) -> Transaction:
        self._deadline.doing("simulating the installation")
        while True:
            simulated = self._resolve(request)
            # dnf has no preferences, so a dependency that came out at another version is asked for by name.
            strays = {
                name: preferred[name]
                for name, version in simulated.install.items()
                if name in preferred.keys() - request.install.keys()
                and upstream(version or "") != upstream(preferred[name])
            }
            if not strays:
                return simulated
            request = Transaction({**request.install, **strays}, request.remove)

    def is_locked(self) -> bool:
        owner = (host.read_text("/var/lib/dnf/rpmdb_lock.pid") or "").strip()
        if owner.isdigit() and os.path.exists(f"/proc/{owner}"):
            return True
        if not os.path.exists(path := "/var/lib/rpm/.rpm.lock"):
            return False
        if lock := host.try_lock(path):
            lock.close()
        return lock is None

    def install(self, request: Transaction) -> None:
        leaving = self._rpms(request.remove)
        outcome = self._transact(request, "--assumeyes")
        if missed := self._unmet(request, Transaction()):
            raise FleetError(
                f"dnf failed to change {some(missed)}: {outcome.last_words()} "
                "Put that right and run again; /var/log/dnf.log has the details."
            )
        dnf_files.set_locks({rpm.name: None for rpm in leaving})

    def hold(self, names: Sequence[str]) -> None:
        dnf_files.set_locks({rpm.name: rpm.lock for rpm in self._rpms(names)})

    def restore_holds(self, names: Sequence[str]) -> None:
        """Do nothing: the old locks were never lifted, and they still name the old version, as they should."""

    def release(self, names: Sequence[str]) -> None:
        dnf_files.set_locks({rpm.name: None for rpm in self._rpms(names)})

    def _rpms(self, names: Sequence[str]) -> list[Rpm]:
        return [rpm for rpm in dnf_files.installed_rpms(self._seconds) if rpm.key in names] if names else []

    def _resolve(self, request: Transaction) -> Transaction:
        outcome = self._transact(request, "--assumeno", "--verbose", *self._traceless)
        simulated = read_transaction(outcome.output)
        if missed := self._unmet(request, simulated):
            # The shell prints the solver's problems among its ordinary output.
            problems = re.findall(r"^ (?:Problem| - ).*", outcome.output, re.MULTILINE)
            words = " ".join(problems).split()[:120] or outcome.errors.split()[-120:]
            advice = "Add the repository that has what is missing, or remove what conflicts."
            if (epel := self._epel) and LACKS_DKMS.search(" ".join(problems)):
                if epel.repository and not epel.in_use:
                    epel.in_use = True
                    self._add_epel(self._private)
                    return self._resolve(request)
                advice = (
                    f"Check that this host can reach {epel.repository.url}, or set epel_url to a mirror of EPEL."
                    if epel.repository
                    else "Add a repository that has it, or on Enterprise Linux set epel_url to your mirror of EPEL."
                )
            raise FleetError(
                f"dnf cannot change {some(missed)}, and nothing was changed. It says: {' '.join(words)}. {advice}"
            )
        return simulated

    def _unmet(self, request: Transaction, pending: Transaction) -> list[str]:
        """List the packages that are not as requested, since dnf's shell exits with 0 whatever happened."""
        present = {name: package.version for name, package in self.installed().items() if name not in pending.remove}
        after = {**present, **pending.install}
        lacking = [
            name for name, wanted in request.install.items() if name not in after or wanted not in (None, after[name])
        ]
        return lacking + [name for name in request.remove if name in after]

    def _transact(self, request: Transaction, *options: str) -> programs.Outcome:
        """Run a transaction through dnf's shell, which alone can install and remove at once."""
        commands = {
            "remove": [_argument(name, None) for name in request.remove],
            "install": [_argument(name, version) for name, version in request.install.items()],
        }
        script = "".join(f"{verb} {' '.join(names)}\n" for verb, names in commands.items() if names)
        host.write_file(self._private / "script", f"{script}run\n".encode())
        offline = [] if request.install else ["--disablerepo=*"]
        return self._dnf(*options, *offline, "--allowerasing", "shell", str(self._private / "script"))

    @functools.cached_property
    def _offers(self) -> Offers:
        if not self._repository:
            return {}
        offers, complaint = self._query(f"--repo={dnf_files.repository_id(self._name)}")
        if not offers:
            raise FleetError(
                f"dnf cannot use the repository {self._repository.url}: {complaint or 'It is empty.'} "
                "Check repository_url, that this host can reach it, and that the key is the one that signs it."
            )
        return offers

    def _query(self, *arguments: str) -> tuple[Offers, str]:
        self._deadline.doing("fetching the package lists")
        fields = "--queryformat=%{name} %{epoch}:%{version}-%{release} %{arch}"
        machines = f"--arch={os.uname().machine},noarch"
        outcome = self._dnf("--assumeyes", *self._traceless, "repoquery", "--available", machines, fields, *arguments)
        offers: dict[str, list[str]] = {}
        for row in re.findall(r"^(\S+) (\d+:\S+) (\w+)$", outcome.output, re.MULTILINE):
            rpm = Rpm.parse(*row)
            offers.setdefault(rpm.key, []).append(rpm.version)
        return offers, " ".join(outcome.errors.split()[-80:])

    @functools.cached_property
    def _key(self) -> bytes | None:
        if not self._repository:
            return None
        return dnf_files.trusted_key(self._name, self._repository, self._deadline, self.renews_key)

    @functools.cached_property
    def _private(self) -> Path:
        """Build a private directory with the host's repositories, and ours as it is about to be."""
        directory = Path(tempfile.mkdtemp(prefix="gpufleet-dnf-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        (directory / "repositories").mkdir()
        ours = dnf_files.repository_path(self._name)
        for path in set(dnf_files.REPOSITORIES.glob("*.repo")) - {ours, self._epel and self._epel.path}:
            (directory / "repositories" / path.name).symlink_to(path)
        if self._repository:
            host.write_file(directory / "key.asc", self._key)
            text = dnf_files.repository_text(self._name, self._repository, directory / "key.asc")
            # The simulation must see a stream that is not enabled yet, and the real run must see the same.
            host.write_file(directory / "repositories" / ours.name, text + b"module_hotfixes=1\n")
        self._add_epel(directory)
        return directory

    def _add_epel(self, directory: Path) -> None:
        if self._epel:
            files = self._epel.files(directory / "repositories" / self._epel.path.name, directory / "epel.asc")
            for path, content in files.items():
                host.write_file(path, content)

    @property
    def _traceless(self) -> list[str]:
        return [f"--setopt={setting}={self._private / setting}" for setting in ("logdir", "persistdir")]

    @property
    def _seconds(self) -> float:
        return max(SHORTEST_SECONDS, self._deadline.remaining)

    def _dnf(self, *arguments: str) -> programs.Outcome:
        settings = [*SETTINGS, f"reposdir={self._private / 'repositories'}", f"cachedir={self._private / 'cache'}"]
        if self._archive:
            # The archive may have module streams, which would hide all branches but one.
            settings += (f"{self._archive.identifier}.module_hotfixes=1", f"{self._archive.identifier}.enabled=1")
        # The old locks stay in their file until the new packages are in. The planner protects other people's.
        # The second plugin writes under /var/cache whatever the settings say.
        plugins = "--disableplugin=versionlock,generate_completion_cache"
        command = ["dnf", plugins, *(f"--setopt={each}" for each in settings), *arguments]
        try:
            return programs.run(command, self._seconds)
        except TimedOut as error:
            raise TimedOut(
                f"Timed out ({self._deadline.progress.activity}): {error} Run again to carry on, or raise wait_timeout."
            ) from None


def _argument(key: str, version: str | None) -> str:
    name, _colon, architecture = key.partition(":")
    # A kernel's key has its version in it.
    if version and f"-{version.split(':')[-1]}." not in name:
        name = f"{name}-{version}"
    return f"{name}.{architecture}" if architecture else name
