"""Countries, by their ISO codes, and the groups that a request may name. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.errors import unknown_key

_EU = "at be bg cy cz de dk ee es fi fr gr hr hu ie it lt lu lv mt nl pl pt ro se si sk"
_BEYOND_EUROPE = "ae au bh br ca cl hk id il in jp kr mx my nz sa sg th tw us za"
EU, OTHERS = frozenset(_EU.split()), frozenset(_BEYOND_EUROPE.split())
EEA = EU | {"is", "li", "no"}
EUROPE = EEA | {"ch", "gb"}
# YAML reads Norway's code as false.
NAMES = {code: frozenset([code]) for code in EUROPE | OTHERS} | {"uk": frozenset(["gb"]), "false": frozenset(["no"])}
NAMES |= {"eu": EU, "eea": EEA, "europe": EUROPE}


def countries_in(names: Iterable[object] | None) -> frozenset[str]:
    found: set[str] = set()
    for name in (str(each).strip().lower() for each in names or ()):
        if name not in NAMES:
            raise unknown_key(name, sorted(set(NAMES) - {"false"}), "countries (ISO codes, eu, eea or europe)")
        found |= NAMES[name]
    return frozenset(found)
