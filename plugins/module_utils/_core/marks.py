"""Our mark on a resource: fleet, cluster and name together. It is how a lost journal is rebuilt."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .values import Json

MARK_FORMAT = "1"
TAG_PREFIX = "gpufleet:"
TOKEN_TAG = f"{TAG_PREFIX}token"
KUBERNETES_PREFIX = "gpufleet.core/"
# The Helm label that names the module which installed a release.
MADE_BY_LABEL = f"{KUBERNETES_PREFIX}made-by"
# What Kubernetes allows as a label's value, and as the last part of its key.
NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


@dataclass(frozen=True)
class Mark:
    fleet: str
    cluster: str
    name: str
    # What the fleet and the resource were called before a rename. What has those marks is ours too.
    former_fleet: str = field(default="", compare=False)
    former_name: str = field(default="", compare=False)

    @classmethod
    def read(cls, fields: Mapping[str, str], prefix: str) -> Mark | None:
        if f"{prefix}fleet" not in fields:
            return None
        return cls(*(fields.get(prefix + part, "") for part in ("fleet", "cluster", "name")))

    @classmethod
    def of_fleet(cls, options: Json) -> Mark:
        """Make the mark of a module whose option `fleet` may be unset. A former name counts only with a new one."""
        fleet = (options.get("fleet") or "").strip()
        return cls(fleet, "", "").moved(options if fleet else {})

    def moved(self, options: Json) -> Mark:
        """Add the former names that a module's options give."""
        former = ((options.get(option) or "").strip() for option in ("fleet_moved_from", "moved_from"))
        return Mark(self.fleet, self.cluster, self.name, *former)

    @property
    def fleets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.fleet, self.former_fleet or self.fleet)))

    @property
    def spellings(self) -> list[Mark]:
        """List this mark, and then each former mark that the resource may still have."""
        names = dict.fromkeys((self.name, self.former_name or self.name))
        return [Mark(fleet, self.cluster, name) for fleet in self.fleets for name in names]

    def fields(self, prefix: str) -> dict[str, str]:
        """Return the mark as cloud tags or as Kubernetes annotations, which unlike labels take any text."""
        parts = {"format": MARK_FORMAT, "fleet": self.fleet, "cluster": self.cluster, "name": self.name}
        return {prefix + key: value for key, value in parts.items() if value}


def other_fleets(what: str, fleet: str) -> str:
    """Write the message that refuses to touch another fleet's resource."""
    return (
        f"{what} belongs to the fleet '{fleet}'. If that was this fleet's name, set gpufleet_moved_from to it "
        "(fleet_moved_from on a module). Otherwise choose another name."
    )


def as_label(text: str) -> str:
    """Turn text into a valid label value. Invalid text keeps some of its letters, and gets a digest."""
    if re.fullmatch(NAME, text):
        return text
    readable = re.sub(r"[^A-Za-z0-9]+", "-", text)[:46].strip("-")
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:16]}".lstrip("-")
