"""The host's package manager, whichever it is."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.deadline import Deadline
from ..system import host
from . import apt, dnf, dnf_files
from .dnf_epel import Epel
from .model import Archive, Installed, PackageManager, Repository


def installed_packages(seconds: float) -> dict[str, Installed]:
    return dnf_files.installed_packages(seconds) if host.uses_rpm() else apt.installed_packages(seconds)


def package_sources(names: Sequence[str], seconds: float) -> dict[str, str | None]:
    """Map each installed package to its repository: a URL with apt, an id with dnf, or None if unknown."""
    return dnf.package_sources(names, seconds) if host.uses_rpm() else apt.package_sources(names, seconds)


def manager_for(
    name: str,
    repository: Repository | None,
    deadline: Deadline,
    archive: Archive | None = None,
    epel: Epel | None = None,
) -> PackageManager:
    if host.uses_rpm():
        return dnf.Dnf(name, repository, deadline, archive, epel)
    return apt.Apt(name, repository, deadline)
