"""Time-slicing and MIG, and the node labels by which NVIDIA's device plugin and MIG manager learn of them. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..._core.errors import FleetError, some
from ..._core.marks import NAME
from ..._core.steps import MISSING, Plan, Wait
from ..._core.values import Json
from .state import Node

PLUGIN_CONFIG_LABEL = "nvidia.com/device-plugin.config"
MIG_LABEL = "nvidia.com/mig.config"
MIG_STATE_LABEL = f"{MIG_LABEL}.state"
SHARING_LABELS = (PLUGIN_CONFIG_LABEL, MIG_LABEL)
NO_MIG = "all-disabled"
SHARING_OPTIONS: Json = {"time_slicing": {"type": "int"}, "mig_profile": {"type": "str"}}


@dataclass(frozen=True)
class Sharing:
    """How GPUs are divided among pods. None leaves that way of dividing them as it is."""

    time_slicing: int | None = None
    mig_profile: str | None = None

    def __post_init__(self) -> None:
        if self.time_slicing is not None and self.time_slicing < 1:
            raise FleetError("time_slicing is how many pods share each GPU. Give 2 or more, or 1 for no sharing.")
        if self.mig_profile and not re.fullmatch(NAME, self.mig_profile):
            raise FleetError(f"mig_profile is '{self.mig_profile}'. Give a profile's name, like all-1g.10gb.")
        # Any other name may be a profile of the user's own.
        slip = re.fullmatch(r"(?:all-?)?(\d)g[.-]?(\d+)gb?", (self.mig_profile or "").lower())
        if slip and (meant := f"all-{slip[1]}g.{slip[2]}gb") != self.mig_profile:
            raise FleetError(f"mig_profile is '{self.mig_profile}', which names no profile. Write {meant}.")

    @classmethod
    def from_options(cls, options: Json) -> Sharing:
        return cls(options.get("time_slicing"), options.get("mig_profile") or None)

    @property
    def splits(self) -> bool:
        return self.mig_profile not in (None, NO_MIG)

    @property
    def divides(self) -> bool:
        return self.most_shares > 1 or self.splits

    @property
    def most_shares(self) -> int:
        """Count the devices that one GPU may appear as. It has seven parts for MIG."""
        size = re.match(r"all-([1-7])g\.", self.mig_profile or "")
        return (self.time_slicing or 1) * (7 // int(size[1]) if size else 7 if self.splits else 1)

    def require_strategy(self, mig_strategy: str | None) -> None:
        if self.splits and mig_strategy == "none":
            raise FleetError("With mig_strategy 'none' no pod could use mig_profile's slices. Use 'single' or 'mixed'.")
        if self.mig_profile == "all-balanced" and mig_strategy != "mixed":
            raise FleetError("The profile all-balanced has slices of several sizes. Set mig_strategy to 'mixed'.")

    def require_fit(self, machine: str, has_gpus: bool, lacks_mig: bool) -> None:
        if self.divides and not has_gpus:
            raise FleetError(f"{machine} has no NVIDIA GPU to share. Remove time_slicing and mig_profile.")
        if self.splits and lacks_mig:
            raise FleetError(f"The GPUs of {machine} have no MIG. Remove mig_profile, or use time_slicing.")

    @property
    def labels(self) -> dict[str, str]:
        values = (self.time_slicing and config_name(self.time_slicing), self.mig_profile)
        return {key: value for key, value in zip(SHARING_LABELS, values) if value}

    def __str__(self) -> str:
        """Say what a pod gets. It is empty if nothing is declared."""
        is_split, pods = self.splits, self.time_slicing or 1
        parts = [f"MIG splits each GPU as {self.mig_profile}" if is_split else "MIG is off"] * bool(self.mig_profile)
        if pods > 1:
            parts.append(f"{pods} pods share each {'slice' if is_split else 'GPU'} by time-slicing")
        elif self.time_slicing:
            parts.append("time-slicing is off")
        return ", and ".join(parts)


def config_name(time_slicing: int) -> str:
    """Name the device plugin's configuration for this many pods on each GPU."""
    return f"time-slicing-{time_slicing}"


def time_slicing_in(name: str | None) -> int | None:
    """Read the number of pods back from the name of a configuration, if it is one of ours."""
    found = re.fullmatch(r"time-slicing-([1-9]\d{0,5})", name or "")
    return int(found[1]) if found else None


def changes_sharing(before: Mapping[str, str | None], after: Mapping[str, str | None]) -> bool:
    """Say whether this change of a node's labels changes its devices, which no running job survives for certain."""
    return any(before.get(key) != after.get(key) for key in SHARING_LABELS)


def await_partitions(nodes: Iterable[Node]) -> Plan:
    """Wait for the MIG manager, which stops whatever has a GPU open, before these nodes take pods again."""
    busy = [node.name for node in nodes if node.labels.get(MIG_STATE_LABEL) in ("pending", "rebooting")]
    return [Wait(f"the MIG manager to finish with {some(busy)}")] if busy else []


def with_words(reason: str, sharing: Sharing) -> str:
    """Add what pods get to a step's reason."""
    return "; ".join(filter(None, (reason if reason != MISSING else "", str(sharing)))) or reason
