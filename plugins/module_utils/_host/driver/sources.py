"""The repositories that the options name, checked. Pure."""

from __future__ import annotations

import re

from ..._core.errors import FleetError, some
from ..._core.values import Json
from ..packages.model import Repository
from ..system.host import Platform
from . import catalogue
from .catalogue import Distribution

# A URL goes into a line of apt's sources, where a space, a quote or a bracket would start something else.
URL = re.compile(r"(https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d+)?|file:(?=/))(/[\w.~+=,/-]*)?", re.ASCII)
URL_OPTIONS = ("repository_url", "key_url", "epel_url")


def driver_repository(options: Json, source: str, distribution: Distribution, platform: Platform) -> Repository | None:
    if source not in catalogue.SOURCES:
        raise FleetError(f"source is {source!r}. Use one of {some(catalogue.SOURCES)}.")
    if source == "distribution":
        if not distribution.family.archive:
            raise FleetError(
                f"No driver of {platform.distribution} {platform.release}'s own is supported. "
                "Set source to 'nvidia' or 'mirror'."
            )
        if options.get("repository_url"):
            raise FleetError(
                "source 'distribution' uses the host's own sources. Unset repository_url, or set source to 'mirror'."
            )
        return None
    if source == "mirror" and not options.get("repository_url"):
        raise FleetError("source is 'mirror', so set repository_url to your copy of NVIDIA's repository.")
    url = _url(options, "repository_url", distribution.cuda_repository(platform.machine))
    key = _url(options, "key_url", f"{url}/{distribution.key_file}")
    return Repository(url, key, _fingerprint(options, "key_fingerprint", distribution.key_fingerprint))


def toolkit_repository(options: Json, distribution: Distribution, platform: Platform) -> Repository:
    url = _url(options, "repository_url", distribution.toolkit_repository(platform.machine))
    # NVIDIA keeps the key at the top of its tree, and so does a whole copy of that.
    top = re.sub(r"/(stable|experimental)/(deb|rpm)/[^/]+$", "", url)
    key = _url(options, "key_url", f"{top}/gpgkey")
    fingerprint = _fingerprint(options, "key_fingerprint", catalogue.TOOLKIT_FINGERPRINT)
    return Repository(url, key, fingerprint, signs_index=True)


def epel_repository(options: Json, distribution: Distribution, platform: Platform) -> Repository | None:
    """Return EPEL, for a host with no source of dkms. A user of a mirror gets none unless epel_url is set too."""
    epel = distribution.epel
    if not epel or (options.get("repository_url") and not options.get("epel_url")):
        return None
    top = _url(options, "epel_url", catalogue.EPEL)
    fingerprint = _fingerprint(options, "epel_key_fingerprint", epel.key_fingerprint)
    url, key = f"{top}/{epel.directory}/Everything/{platform.machine}", f"{top}/{epel.key_file}"
    return Repository(url, key, fingerprint)


def _url(options: Json, option: str, default: str) -> str:
    url = (options.get(option) or "").strip().rstrip("/") or default
    if not URL.fullmatch(url):
        raise FleetError(
            f"{option} must be a plain http, https or file URL, with no spaces, query or login. "
            "With apt, put a mirror's login in /etc/apt/auth.conf.d."
        )
    return url


def _fingerprint(options: Json, option: str, default: str) -> str:
    fingerprint = "".join((options.get(option) or default).split()).upper()
    if not re.fullmatch(r"[0-9A-F]{40}", fingerprint):
        raise FleetError(f"{option} must be the key's whole fingerprint: 40 hexadecimal digits.")
    return fingerprint
