"""Our mark on a VM. These clouds have no tags, so it is all in the name: SLUG-gf2-FLEETNAME-TOKENTERMS.

The slug is for people. Fleet and name are hashed, so that any text fits the strictest naming rules. The terms are `p`
for protected or else `u`, and the lifetime in seconds as a hexadecimal number. Format 1, `gf1`, has no terms.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from .._core.marks import Mark

TOKEN_LENGTH = 12
_LONGEST = 63
_PATTERN = re.compile(r"(.*)-gf[12]-([0-9a-f]{8})([0-9a-f]{8})-([0-9a-f]{12})(?:([pu])([0-9a-f]{1,8}))?")


def digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


@dataclass(frozen=True)
class Terms:
    """What an operator who lacks our journal must know before ending the VM."""

    protected: bool
    # In seconds from the VM's creation. Zero means for ever.
    lifetime: int


@dataclass(frozen=True)
class Label:
    slug: str
    fleet_digest: str
    name_digest: str
    token: str
    terms: Terms | None

    @classmethod
    def parse(cls, text: str) -> Label | None:
        match = _PATTERN.fullmatch(text)
        if not match:
            return None
        slug, fleet, name, token, protection, lifetime = match.groups()
        return cls(slug, fleet, name, token, Terms(protection == "p", int(lifetime, 16)) if protection else None)

    def marks(self, fleet: str, name: str) -> bool:
        return (self.fleet_digest, self.name_digest) == (digest(fleet), digest(name))


def label_for(mark: Mark, token: str, terms: Terms) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", mark.name.lower()).strip("-")
    slug = slug if slug[:1].isalpha() else f"vm-{slug}"
    owner, protection = digest(mark.fleet) + digest(mark.name), "p" if terms.protected else "u"
    rest = f"-gf2-{owner}-{token[:TOKEN_LENGTH]}{protection}{terms.lifetime:x}"
    return slug[: _LONGEST - len(rest)].rstrip("-") + rest


def terms_in(text: str) -> Terms | None:
    label = Label.parse(text)
    return label.terms if label else None


def is_marked(text: str, mark: Mark) -> bool:
    """Say whether the name has the mark, in its present spelling or a former one."""
    label = Label.parse(text)
    return label is not None and any(label.marks(each.fleet, each.name) for each in mark.spellings)
