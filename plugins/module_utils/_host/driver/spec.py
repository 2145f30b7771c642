"""What the user declared for the driver or the toolkit, checked. Pure."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar

from ..._core.errors import FleetError, some
from ..._core.values import Json, version_order
from ..packages.model import Archive, Installed, Pin, Repository, upstream
from ..system.host import Platform
from . import catalogue, sources
from .kernel import Choice, Kernel

DRIVER_VERSION = re.compile(r"[1-9]\d{2,3}\.\d+(\.\d+)?", re.ASCII)
TOOLKIT_VERSION = re.compile(r"\d+\.\d+\.\d+", re.ASCII)
KERNEL_RELEASE = re.compile(r"\d+\.\d+[\w.+~-]*[A-Za-z0-9]", re.ASCII)

PACKAGE_OPTIONS: Json = {
    "version": {"type": "raw", "required": True},
    "repository_url": {"type": "str"},
    "key_url": {"type": "str", "no_log": False},
    "key_fingerprint": {"type": "str", "no_log": False},
}


@dataclass(frozen=True)
class PackageSet(ABC):
    """Packages that must all be at one version, or all be gone."""

    subject: ClassVar[str]
    # Names the files that are written for it.
    name: ClassVar[str]
    patterns: ClassVar[tuple[str, ...]]
    # With no repository of its own, it takes nothing from here. Up to 580 NVIDIA's packages have Ubuntu's names.
    shunned_url: ClassVar[str] = catalogue.CUDA_REPOSITORIES
    # Empty if the set is to be removed and no version was given.
    version: str
    present: bool
    # None if the packages are the distribution's, or are to be removed.
    repository: Repository | None
    distribution: catalogue.Distribution

    @abstractmethod
    def is_member(self, name: str, version: str) -> bool: ...

    @abstractmethod
    def required(self, version: str) -> tuple[str, ...]:
        """List the packages that make up a version, with what they depend on."""

    def optional(self) -> tuple[str, ...]:
        return ()

    def companions(self) -> tuple[Choice, ...]:
        """List further members that this host needs."""
        return ()

    def supports(self) -> tuple[Choice, ...]:
        """List packages from outside the set that this host needs, at any version."""
        return tuple((name,) for name in catalogue.HOLDING_TOOLS[self.distribution.family.package_format])

    def optional_supports(self, installed: Collection[str]) -> tuple[str, ...]:
        return ()

    def support_patterns(self) -> tuple[str, ...]:
        return tuple(name for choice in self.supports() for name in choice)

    def explain_missing(self, choice: Choice, available: Iterable[str]) -> str:
        return f"No repository of this host offers {choice[0]}. Add the one that has it, and check that it answers."

    def also_holds(self, name: str) -> bool:
        """Say whether a package from outside the set is held along with it."""
        return False

    def excludes(self, name: str) -> bool:
        """Say whether a package has to go, even if it is on offer at the declared version."""
        return False

    def revisions(self) -> dict[str, str]:
        """Map the members that must be at one exact revision to that full version."""
        return {}

    @property
    def archive(self) -> Archive | None:
        return None

    @property
    def label(self) -> str:
        return self.subject

    @property
    def origin(self) -> str:
        return self.repository.url if self.repository else "The distribution"

    @property
    def pin(self) -> Pin | None:
        return Pin(self.version, self.patterns) if self.present else None

    def members(self, installed: Mapping[str, Installed]) -> dict[str, Installed]:
        return {name: package for name, package in sorted(installed.items()) if self.is_member(name, package.version)}


@dataclass(frozen=True)
class ToolkitSpec(PackageSet):
    subject = "NVIDIA container toolkit"
    name = "nvidia-toolkit"
    patterns = catalogue.TOOLKIT_PACKAGES

    @classmethod
    def from_options(cls, options: Json, platform: Platform) -> ToolkitSpec:
        present = options.get("state") != "absent"
        version = toolkit_version(options.get("version"), "version") if present else ""
        distribution = catalogue.look_up(platform)
        repository = sources.toolkit_repository(options, distribution, platform)
        return cls(version, present, repository if present else None, distribution)

    def is_member(self, name: str, version: str) -> bool:
        return name in self.patterns

    def required(self, version: str) -> tuple[str, ...]:
        return self.patterns


@dataclass(frozen=True)
class DriverSpec(PackageSet):
    subject = "NVIDIA driver"
    name = "nvidia-driver"
    patterns = catalogue.DRIVER_PATTERNS
    flavour: str
    source: str
    # The declared release, or else the running one.
    kernel: str
    components: frozenset[str]
    allow_reboot: bool
    # Where dkms may come from, if the host has no source of it.
    epel: Repository | None
    package_versions: Mapping[str, str]

    @classmethod
    def from_options(
        cls, options: Json, platform: Platform, current_flavour: str | None, components: frozenset[str] = frozenset()
    ) -> DriverSpec:
        present = options.get("state") != "absent"
        version = driver_version(options.get("version"), "version") if present else ""
        flavour = options.get("module_flavour") or current_flavour or "open"
        if flavour == "proprietary" and _branch(version) >= catalogue.FIRST_OPEN_ONLY_BRANCH:
            raise FleetError(
                f"There is no proprietary kernel module from branch {catalogue.FIRST_OPEN_ONLY_BRANCH} on. "
                f"Set module_flavour to 'open', or choose a version before {version}'s branch."
            )
        kernel = str(options.get("kernel") or "").strip()
        if kernel and not KERNEL_RELEASE.fullmatch(kernel):
            raise FleetError(f"kernel is {kernel!r}. Give a release as 'uname -r' prints it, like {platform.kernel}.")
        distribution = catalogue.look_up(platform)
        source = (options.get("source") or "nvidia") if present else "nvidia"
        repository = sources.driver_repository(options, source, distribution, platform) if present else None
        spec = cls(
            version,
            present,
            repository,
            distribution,
            flavour,
            source,
            kernel or platform.kernel,
            components,
            bool(options.get("allow_reboot")),
            sources.epel_repository(options, distribution, platform) if repository else None,
            _package_versions(options.get("package_versions") or {}),
        )
        if flavour == "proprietary" and not spec._names(version).proprietary:
            raise FleetError(
                f"{platform.distribution} packages only the open module. "
                "Set module_flavour to 'open', or source to 'nvidia' or 'mirror'."
            )
        if lacking := sorted(components - spec._names(version).components.keys()):
            raise FleetError(
                f"This host needs {some(lacking)}, which {platform.distribution} does not package. "
                "Set source to 'nvidia' or 'mirror'."
            )
        return spec

    @property
    def label(self) -> str:
        return f"{self.subject} with the {self.flavour} module"

    @property
    def pin(self) -> Pin | None:
        if not self.present:
            return None
        stream = (catalogue.STREAM_MODULE, self._named(catalogue.STREAMS[self.flavour]))
        has_streams = self.distribution.has_streams and not self.archive
        return Pin(self.version, self.patterns, self._kernel_patterns, stream if has_streams else None)

    @property
    def archive(self) -> Archive | None:
        return self.distribution.family.archive_repository if self.source == "distribution" else None

    @property
    def prebuilt(self) -> bool:
        return self._names(self.version).prebuilt

    @property
    def pinned_kernel(self) -> Kernel:
        return Kernel(self.kernel, self.distribution.family)

    def is_member(self, name: str, version: str) -> bool:
        return is_driver_package(name, version) and name not in self._names(self.version).independent

    def required(self, version: str) -> tuple[str, ...]:
        names = self._names(version)
        module = names.open if self.flavour == "open" else names.proprietary
        return tuple(name.format(branch=_branch(version)) for name in (module, *names.libraries))

    def optional(self) -> tuple[str, ...]:
        return tuple(map(self._named, self._names(self.version).optional))

    def companions(self) -> tuple[Choice, ...]:
        return tuple(each for each in self._component_choices if each[0] not in self._names(self.version).independent)

    def supports(self) -> tuple[Choice, ...]:
        independent = (each for each in self._component_choices if each not in self.companions())
        return (*self.pinned_kernel.required, *independent, *super().supports())

    def optional_supports(self, installed: Collection[str]) -> tuple[str, ...]:
        kernel = self.pinned_kernel
        return tuple(dict.fromkeys((*kernel.optional, *kernel.carried_over(installed), *self._compilers)))

    def support_patterns(self) -> tuple[str, ...]:
        return (*self._kernel_patterns, *self._compilers, *super().support_patterns())

    def explain_missing(self, choice: Choice, available: Iterable[str]) -> str:
        if choice in self.pinned_kernel.required:
            return self.pinned_kernel.explain_missing(choice, available)
        return super().explain_missing(choice, available)

    def also_holds(self, name: str) -> bool:
        # NVIDIA's tools with a version of their own are held too, but not the distribution's InfiniBand stack.
        is_tool = "nv" in name and name in self._names(self.version).independent
        return (is_tool or self.pinned_kernel.holds(name)) and not self.excludes(name)

    def excludes(self, name: str) -> bool:
        rivals = catalogue.DKMS_MODULES if self.prebuilt else catalogue.SIGNED_MODULES
        if re.fullmatch(f"{catalogue.PREBUILT_MODULES}|{rivals}", name) or (name == "nvlsm" and not self.present):
            return True
        if name in catalogue.DIRECT_PACKAGES:
            return name not in self._names(self.version).independent
        wants_server = "-server" in self._names(self.version).open
        if wants_server and re.fullmatch(catalogue.DESKTOP_PACKAGES, name):
            return is_driver_package(name, self.version)
        # NVIDIA's own pin would go on naming the version that it came with.
        return _flavour_of(name) not in (None, self.flavour) or name.startswith("nvidia-driver-pinning-")

    def revisions(self) -> dict[str, str]:
        """Return the declared revisions for this version and flavour only, so a baseline's pin can be overridden."""
        return {
            name: version
            for name, version in self.package_versions.items()
            if upstream(version) == self.version and self.is_member(name, version) and not self.excludes(name)
        }

    @property
    def _compilers(self) -> tuple[str, ...]:
        """List what DKMS needs to build the module, and NVIDIA's packages do not depend on."""
        if self.prebuilt:
            return ()
        if self.distribution.family.package_format == "rpm":
            return ("gcc-c++",)
        # Ubuntu 22.04 builds its later kernels with another compiler than its default. DKMS uses it if it is there.
        is_later = self.distribution.directory == "ubuntu2204" and version_order(self.kernel) >= [5, 19]
        return ("gcc-12", "g++-12") if is_later else ()

    @property
    def _kernel_patterns(self) -> tuple[str, ...]:
        return self.distribution.family.kernel.patterns

    @property
    def _component_choices(self) -> list[Choice]:
        table = self._names(self.version).components
        return [tuple(self._named(each).split("|")) for name in sorted(self.components) for each in table[name]]

    def _named(self, template: str) -> str:
        return template.format(branch=_branch(self.version))

    def _names(self, version: str) -> catalogue.DriverNames:
        family = self.distribution.family
        table = family.archive if self.source == "distribution" else family.nvidia
        return next(names for names in table if _branch(version) >= names.first_branch)


def is_driver_package(name: str, version: str) -> bool:
    numbered = DRIVER_VERSION.fullmatch(upstream(version))
    return bool(numbered) and any(fnmatchcase(name, pattern) for pattern in catalogue.DRIVER_PATTERNS)


def driver_packages(installed: Mapping[str, Installed]) -> dict[str, Installed]:
    """Return the installed packages that must share one version. In Debian's own packaging a few tools need not."""
    is_debians = {"nvidia-alternative", "nvidia-smi"} <= installed.keys()
    independent = catalogue.DEBIAN.archive[0].independent if is_debians else ()
    return {
        name: package
        for name, package in installed.items()
        if is_driver_package(name, package.version) and name not in independent
    }


def installed_flavour(installed: Mapping[str, Installed]) -> str | None:
    modules = (name for name in sorted(installed) if re.search(r"(?<!no-)dkms|-kmod$", name))
    return next(filter(None, map(_flavour_of, modules)), None)


def driver_version(value: object, option: str) -> str:
    return _exact_version(value, option, DRIVER_VERSION, "580.178.04")


def toolkit_version(value: object, option: str) -> str:
    return _exact_version(value, option, TOOLKIT_VERSION, "1.19.1")


def _exact_version(value: object, option: str, shape: re.Pattern[str], example: str) -> str:
    if value is None or value == "":
        raise FleetError(f'{option} is not set. Give one exact version in quotes, like "{example}".')
    if isinstance(value, float):
        raise FleetError(
            f'{option} was read as the number {value}, which may have lost digits. Put it in quotes, like "{example}".'
        )
    if not isinstance(value, str) or not shape.fullmatch(value.strip()):
        raise FleetError(
            f'{option} is {value!r}. Give one exact version in quotes, with no package revision, like "{example}".'
        )
    return value.strip()


def _package_versions(declared: object) -> dict[str, str]:
    if not isinstance(declared, Mapping):
        raise FleetError("package_versions is not a mapping. Give each package's name and its full version.")
    for name, version in declared.items():
        if not isinstance(version, str) or "-" not in version:
            raise FleetError(
                f'package_versions has {version!r} for {name}. Give a version with its revision, like "580.178.04-1".'
            )
    return {name: str(version) for name, version in declared.items()}


def _branch(version: str) -> int:
    return int(version.partition(".")[0] or 0)


def _flavour_of(name: str) -> str | None:
    return next((flavour for flavour, shape in catalogue.FLAVOUR_PATTERNS.items() if re.fullmatch(shape, name)), None)


def secrets_in(options: Json) -> list[str]:
    """Find the secrets that a URL which is about to be refused may hold: a login, or a signed query."""
    urls = (str(options.get(option) or "") for option in sources.URL_OPTIONS)
    return [secret for url in urls for secret in re.findall(r"(?<=//).+(?=@)|(?<=\?).+", url)]
