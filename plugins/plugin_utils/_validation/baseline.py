"""Writes, reads and compares baselines. A baseline is a host's fingerprint with the pin that gives it. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json, dig
from ...module_utils._gpu.load.yardsticks import parse_speeds
from ...module_utils._host.driver.catalogue import DISTRIBUTIONS, DriverNames

FORMAT_VERSION = 1
# The file is a file of role variables, and this one holds the baseline itself.
VARIABLE = "validate_host_baseline"
NOISE = 0.05


def render(fingerprint: Json, speeds: Json | None = None) -> str:
    driver, engines = fingerprint["driver"], fingerprint["runtime"]
    set_up = {name: engine for name, engine in engines.items() if engine["ready"]}
    toolkit = fingerprint["toolkit"]["version"]
    pin = {
        "nvidia_driver_version": driver["version"],
        "nvidia_driver_module_flavour": driver["module_flavour"],
        "nvidia_driver_source": "distribution" if _is_the_distributions(fingerprint) else None,
        "nvidia_driver_package_versions": {name: each["version"] for name, each in driver["packages"].items()},
        "nvidia_driver_kernel": fingerprint["kernel"],
        "nvidia_toolkit_version": toolkit,
        "nvidia_toolkit_engines": toolkit and sorted(set_up),
        "nvidia_toolkit_set_as_default": toolkit and any(each.get("nvidia_is_default") for each in set_up.values()),
        "nvidia_toolkit_cdi": toolkit and fingerprint["cdi"],
    }
    variables = {name: value for name, value in pin.items() if value}
    variables[VARIABLE] = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint}
    variables[VARIABLE] |= {"speeds": speeds} if speeds else {}
    text = json.dumps(variables, indent=2, sort_keys=True) + "\n"
    # Ansible would run it on the controller when the file is fed back.
    if re.search(r"\{[{%#]", text):
        raise FleetError("The host's fingerprint has template syntax in it, so it is not saved. Inspect the host.")
    return text


def fingerprint_in(document: object, origin: str) -> Json:
    """Return the fingerprint in a baseline's file, or in the value of its variable."""
    baseline = document.get(VARIABLE, document) if isinstance(document, Mapping) else None
    if not isinstance(baseline, Mapping) or not isinstance(baseline.get("format_version"), int):
        raise FleetError(f"{origin} is not a baseline. Make one with validate_host_save_baseline.")
    if baseline["format_version"] != FORMAT_VERSION:
        raise FleetError(
            f"{origin} has format version {baseline['format_version']}, and this release reads {FORMAT_VERSION}. "
            "Upgrade gpufleet.core, or save the baseline again."
        )
    if not isinstance(baseline.get("fingerprint"), Mapping) or not baseline["fingerprint"]:
        raise FleetError(f"{origin} has no fingerprint. Save the baseline again.")
    return dict(baseline["fingerprint"])


def speeds_in(document: Json, origin: str) -> Json:
    """Return what the load test measured on the baseline's host, if it ran there."""
    return parse_speeds(document.get(VARIABLE, document).get("speeds", {}), f"{origin}: speeds")


def steady_speeds(saved: Json, measured: Json) -> Json:
    """Keep the saved speeds while they are within a measurement's noise, so that saving again changes nothing."""
    pairs = [(dig(saved, model, key), speed) for model, speeds in measured.items() for key, speed in speeds.items()]
    return saved if all(old and abs(new / old - 1) < NOISE for old, new in pairs) else measured


def differences(baseline: Json, found: Json, ignored: Sequence[str] = ()) -> list[Json]:
    before, after = dict(_fields(baseline)), dict(_fields(found))
    return [
        {"field": field, "baseline": before.get(field), "found": after.get(field)}
        for field in sorted({*before, *after})
        if before.get(field) != after.get(field)
        # apt forgets where a package came from once its lists move on.
        and not (field.endswith(".source") and None in (before.get(field), after.get(field)))
        and not any(fnmatchcase(field, each) or fnmatchcase(field, f"{each}.*") for each in ignored)
    ]


def describe(found: Sequence[Json]) -> str:
    def shown(value: object) -> str:
        return "absent" if value is None else value if isinstance(value, str) else json.dumps(value)

    listing = "; ".join(f"{each['field']} is {shown(each['found'])}, not {shown(each['baseline'])}" for each in found)
    return f"The host differs from the baseline: {listing}. Pin it to the baseline, or save a new one."


def _is_the_distributions(fingerprint: Json) -> bool:
    """Say whether the driver came from the distribution. Its packages' names count too, since apt forgets sources."""
    packages, version = fingerprint["driver"]["packages"], fingerprint["driver"]["version"] or ""
    system = fingerprint.get("system", {}).get("distribution")
    families = [row.family for (name, _release), row in DISTRIBUTIONS.items() if name == system]
    sources = {package["source"] for package in packages.values()}

    def has(table: Sequence[DriverNames]) -> bool:
        sets = ((module, *names.libraries) for names in table for module in (names.open, names.proprietary))
        return any(all(name.format(branch=version.partition(".")[0]) in packages for name in each) for each in sets)

    return any(
        (has(family.archive) and not has(family.nvidia))
        or (family.archive_repository and sources == {family.archive_repository.identifier})
        for family in families
    )


def _fields(node: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
