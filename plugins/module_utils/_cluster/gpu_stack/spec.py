"""The GPU stack's options, parsed and validated. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.values import Json, dig, distinct
from ..._host.driver.spec import driver_version
from ..._kube.nodes.selection import selector_text
from ..._kube.nodes.sharing import Sharing
from ..._kube.nodes.taints import Taint, parse_taint
from ..gpu_taint.selector import requirements_in
from ..helm.client import Address
from ..helm.spec import as_stored, exact_version, release_address
from .catalogue import DEVICE_PLUGIN, DRIVER, NONE, OPERATOR, PLUGIN, PRODUCTS, SECTIONS, TOOLKIT

TUNING_OPTIONS = ("time_slicing", "mig_strategy", "mig_profile", "pool_time_slicing", "pool_mig_profiles", "values")
# The options that each kind of stack has no use for.
IDLE_OPTIONS = {
    OPERATOR: (),
    DEVICE_PLUGIN: ("driver_version", "toolkit_version", "mig_profile", "pool_mig_profiles"),
    NONE: ("driver_version", "toolkit_version", "device_plugin_version", "chart_version", *TUNING_OPTIONS),
}


@dataclass(frozen=True)
class StackSpec:
    kind: str
    present: bool
    address: Address
    chart: str | None
    chart_version: str | None
    repository: str | None
    # The declared versions, by part.
    versions: Mapping[str, str]
    taint: Taint
    label_selector: str
    platform: str
    hosts_with_driver: tuple[str, ...]
    hosts_with_toolkit: tuple[str, ...]
    time_slicing: int
    mig_strategy: str | None
    mig_profile: str | None
    values: Json
    allow_adopt: bool
    # What some pools' nodes ask for by their labels, and the taints that those nodes have.
    pool_time_slicing: tuple[int, ...] = ()
    pool_mig_profiles: tuple[str, ...] = ()
    pool_taints: tuple[Taint, ...] = ()

    @classmethod
    def from_options(cls, options: Json) -> StackSpec:
        kind, selector = options["kind"], options.get("label_selector")
        name = PRODUCTS.get(kind, PRODUCTS[OPERATOR]).chart
        spec = cls(
            kind=kind,
            present=options["state"] == "present",
            address=release_address(options.get("namespace") or name, options.get("name") or name),
            chart=options.get("chart") or None,
            chart_version=exact_version(options.get("chart_version"), "chart_version"),
            repository=options.get("repository") or None,
            versions=_versions(options),
            taint=parse_taint(options["taint"]),
            label_selector=selector_text(selector) if selector else "",
            platform=options["platform"],
            hosts_with_driver=distinct(options.get("hosts_with_driver")),
            hosts_with_toolkit=distinct(options.get("hosts_with_toolkit")),
            time_slicing=1 if options.get("time_slicing") is None else options["time_slicing"],
            mig_strategy=options.get("mig_strategy"),
            mig_profile=options.get("mig_profile") or None,
            values=as_stored(options.get("values")),
            allow_adopt=bool(options.get("allow_adopt")),
            pool_time_slicing=tuple(options.get("pool_time_slicing") or ()),
            pool_mig_profiles=distinct(options.get("pool_mig_profiles")),
            pool_taints=tuple(map(parse_taint, options.get("pool_taints") or ())),
        )
        selector_terms(spec.label_selector)
        if spec.present:
            spec._check(options)
        return spec

    @property
    def tunes_plugin(self) -> bool:
        return max((self.time_slicing, *self.pool_time_slicing)) > 1 or bool(self.mig_strategy or self.mig_profile)

    def _check(self, options: Json) -> None:
        if idle := [option for option in IDLE_OPTIONS[self.kind] if options.get(option)]:
            raise FleetError(f"{idle[0]} has no effect with kind '{self.kind}'. Remove it, or use kind 'operator'.")
        for time_slicing in (self.time_slicing, *self.pool_time_slicing):
            Sharing(time_slicing)
        if self.mig_profile and self.pool_mig_profiles:
            raise FleetError("The stack's mig_profile is for every GPU node, and a pool has its own. Keep one of them.")
        for profile in filter(None, (self.mig_profile, *self.pool_mig_profiles)):
            Sharing(mig_profile=profile).require_strategy(self.mig_strategy)
        for part in SECTIONS if self.kind == OPERATOR else [PLUGIN]:
            if dig(self.values, *pin_path(self.kind, part)) is not None:
                raise FleetError(f"values sets {'.'.join(pin_path(self.kind, part))}. Use {part}_version for that.")


def pin_path(kind: str, part: str) -> tuple[str, str]:
    """Return the path in a chart's values that holds a part's version."""
    return (SECTIONS[part], "version") if kind == OPERATOR else ("image", "tag")


def selector_terms(selector: str) -> list[Json]:
    """Convert a label selector to the expressions of a node affinity."""
    return [each.as_json() for each in requirements_in(selector)] if selector else []


def _versions(options: Json) -> dict[str, str]:
    versions = {}
    if options.get("driver_version") not in (None, ""):
        versions[DRIVER] = driver_version(options["driver_version"], "driver_version")
    for part in (TOOLKIT, PLUGIN):
        if version := exact_version(options.get(f"{part}_version"), f"{part}_version"):
            # The images' tags have the v, though the packages and the plugin's chart do not.
            versions[part] = f"v{version.lstrip('v')}"
    return versions
