"""Parses a label selector, because policies and node affinity do not take kubectl's syntax. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.marks import NAME
from ..._core.values import Json
from ..._kube.nodes.selection import selector_text
from ..._kube.nodes.taints import PREFIX

KEY = f"(?P<key>({PREFIX})?{NAME})"
FORMS = (
    ("Exists", KEY),
    ("DoesNotExist", rf"!\s*{KEY}"),
    ("In", rf"{KEY}\s*==?(?P<values>[^,]*)"),
    ("NotIn", rf"{KEY}\s*!=(?P<values>[^,]*)"),
    ("In", rf"{KEY}\s+in\s*\((?P<values>.+)\)"),
    ("NotIn", rf"{KEY}\s+notin\s*\((?P<values>.+)\)"),
)
COMMA_OUTSIDE_BRACKETS = r",(?![^()]*\))"


@dataclass(frozen=True, order=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        """Return whether a label's value meets the requirement. None stands for a node without the label."""
        holds = value in self.values if self.values else value is not None
        return holds == (self.operator in ("In", "Exists"))

    def as_json(self) -> Json:
        """Return the requirement as an expression of a node affinity."""
        return {"key": self.key, "operator": self.operator, **({"values": list(self.values)} if self.values else {})}


@dataclass(frozen=True)
class Selector:
    text: str
    # Sorted, so that writing the terms in another order changes no object.
    requirements: tuple[Requirement, ...]

    @classmethod
    def parse(cls, written: object) -> Selector:
        text = selector_text(written)
        selector = cls(text, tuple(sorted(set(requirements_in(text)))))
        selector.sample_labels()
        return selector

    @property
    def keys(self) -> list[str]:
        return sorted({each.key for each in self.requirements})

    def expressions(self) -> list[Json]:
        return [each.as_json() for each in self.requirements]

    def sample_labels(self) -> dict[str, str]:
        """Make up the labels of a node that matches the selector."""
        labels = {}
        for key in self.keys:
            rules = [each for each in self.requirements if each.key == key]
            named = [value for rule in rules for value in rule.values]
            unnamed = [f"value-{number}" for number in range(len(named) + 1)]
            fitting = [value for value in (None, *named, *unnamed) if all(rule.admits(value) for rule in rules)]
            if not fitting:
                raise FleetError(f"No node can match label_selector: its terms on {key} exclude each other. Drop one.")
            if fitting[0] is not None:
                labels[key] = fitting[0]
        return labels


def requirements_in(text: str) -> list[Requirement]:
    return [_requirement(term.strip()) for term in re.split(COMMA_OUTSIDE_BRACKETS, text)]


def _requirement(term: str) -> Requirement:
    for operator, form in FORMS:
        if found := re.fullmatch(form, term):
            listed = found.groupdict().get("values")
            values = () if listed is None else tuple(sorted({value.strip() for value in listed.split(",")}))
            if all(re.fullmatch(f"({NAME})?", value) for value in values):
                return Requirement(found["key"], operator, values)
    raise FleetError(
        f"label_selector has the term '{term}', which is not valid here. "
        "Write each like key=value, key!=value, key in (a,b), key notin (a,b), key or !key."
    )
