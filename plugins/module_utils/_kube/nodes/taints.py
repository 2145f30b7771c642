"""Parses taints as people write them, and edits a node's list of taints. Pure."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..._core.errors import FleetError, unknown_key
from ..._core.marks import NAME
from ..._core.options import as_choice, as_labels, is_blank
from ..._core.values import Json

DEFAULT_GPU_TAINT = "nvidia.com/gpu=present:NoSchedule"
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
PREFIX = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/"


@dataclass(frozen=True)
class Taint:
    """A taint, identified by its key and effect. In a removal, no effect means every effect."""

    key: str
    value: str = ""
    effect: str = ""

    @classmethod
    def of(cls, item: Mapping[str, str]) -> Taint:
        return cls(item["key"], item.get("value") or "", item.get("effect") or "")

    def __str__(self) -> str:
        return self.key + (f"={self.value}" if self.value else "") + (f":{self.effect}" if self.effect else "")

    def as_json(self) -> Json:
        return {"key": self.key, **({"value": self.value} if self.value else {}), "effect": self.effect}

    def covers(self, other: Taint) -> bool:
        return self.key == other.key and self.effect in ("", other.effect)

    def tolerated_by(self, tolerations: Iterable[Json]) -> bool:
        """Say whether the taint is tolerated for good. A toleration with a time limit only postpones the eviction."""
        return any(
            each.get("key", "") in ("", self.key)
            and each.get("effect", "") in ("", self.effect)
            and (each.get("operator") == "Exists" or each.get("value", "") == self.value)
            and each.get("tolerationSeconds") is None
            for each in tolerations
        )


@dataclass(frozen=True)
class TaintEdit:
    add: tuple[Taint, ...] = ()
    remove: tuple[Taint, ...] = ()

    @classmethod
    def parse(cls, written: Iterable[object], present: bool) -> TaintEdit:
        add: list[Taint] = []
        remove: list[Taint] = []
        for item in written:
            # kubectl spells a removal with a dash at the end.
            if present and not (isinstance(item, str) and item.strip().endswith("-")):
                add.append(parse_taint(item))
            else:
                remove.append(parse_taint(item.strip().removesuffix("-") if isinstance(item, str) else item, True))
        for taint in add:
            if any(other.covers(taint) for other in remove) or any(t.covers(taint) and t != taint for t in add):
                raise FleetError(f"taints says two things about {taint.key}:{taint.effect}. Keep one.")
        return cls(tuple(dict.fromkeys(add)), tuple(remove))

    def applied_to(self, current: Sequence[Json]) -> list[Json]:
        """Return a node's taints after this edit. All other taints stay exactly as they are, and in their order."""
        outdated = (*self.remove, *self.add)
        kept = [
            item
            for item in current
            if Taint.of(item) in self.add or not any(taint.covers(Taint.of(item)) for taint in outdated)
        ]
        return kept + [taint.as_json() for taint in self.add if taint not in map(Taint.of, kept)]


def parse_taint(written: object, effect_optional: bool = False) -> Taint:
    """Parse a taint from `key=value:Effect`, or from a mapping of those three."""
    if is_blank(written):
        raise FleetError(f"The taint is empty. Write it like {DEFAULT_GPU_TAINT}.")
    if isinstance(written, Mapping):
        parts = as_labels(written, "taint")
        if unknown := [key for key in parts if key not in ("key", "value", "effect")]:
            raise unknown_key(unknown[0], ("key", "value", "effect"), "a taint")
        key, value, effect = (parts.get(part) or "" for part in ("key", "value", "effect"))
    else:
        pair, _colon, effect = str(written).partition(":")
        key, _equals, value = pair.partition("=")
    with contextlib.suppress(ValueError):
        effect = as_choice(effect, EFFECTS)
    taint = Taint(key.strip(), value.strip(), effect.strip())

    if not re.fullmatch(f"({PREFIX})?{NAME}", taint.key) or not re.fullmatch(f"({NAME})?", taint.value):
        raise FleetError(f"'{taint}' is not a valid taint. Write it like {DEFAULT_GPU_TAINT}.")
    if taint.effect not in EFFECTS and (taint.effect or not effect_optional):
        raise FleetError(f"The taint '{taint}' needs an effect: {', '.join(EFFECTS)}.")
    return taint
