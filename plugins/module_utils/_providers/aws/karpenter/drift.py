"""Predicts which nodes Karpenter will replace after an edit. Pure."""

from __future__ import annotations

import json
import operator
from collections.abc import Collection, Mapping

from ...._core.values import Json, dig
from ...._kube.nodes.karpenter import reservation_of
from .manifests import requirements_of

# Each machine's labels, by its name.
Machines = Mapping[str, Mapping[str, str]]

RESERVATION_TERMS = "capacityReservationSelectorTerms"
COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}


def drifted_by_pool(before: Json | None, after: Json, nodes: Machines, ignored: Collection[str] = ()) -> dict[str, str]:
    """Map each node that this edit of a pool replaces to the field that causes it."""
    if before is None:
        return {}
    old, new = ({k: v for k, v in _template_fields(pool).items() if k not in ignored} for pool in (before, after))
    if edited := _edited(old, new):
        return dict.fromkeys(nodes, edited)
    old_rules, new_rules = requirements_of(before), requirements_of(after)
    added = [rule for rule in new_rules if rule not in old_rules]
    return {name: "requirements" for name, labels in nodes.items() if not all(admits(rule, labels) for rule in added)}


def drifted_by_class(before: Json | None, after: Json, nodes: Machines) -> dict[str, str]:
    """Map each node that a class edit replaces to the field. Any selector edit counts: only Karpenter resolves it."""
    if before is None:
        return {}
    old, new = ({k: v for k, v in each["spec"].items() if k != RESERVATION_TERMS} for each in (before, after))
    if edited := _edited(old, new):
        return dict.fromkeys(nodes, edited)
    if before["spec"].get(RESERVATION_TERMS) == after["spec"].get(RESERVATION_TERMS):
        return {}
    selected = [None, *(term.get("id") for term in after["spec"].get(RESERVATION_TERMS, ()))]
    return {name: RESERVATION_TERMS for name, labels in nodes.items() if reservation_of(dict(labels)) not in selected}


def holds_drift_back(pool: Json | None) -> bool:
    """Return whether a permanent budget keeps Karpenter from replacing drifted nodes."""
    return any(
        budget["nodes"] in ("0", "0%") and "Drifted" in budget.get("reasons", ["Drifted"]) and "schedule" not in budget
        for budget in dig(pool, "spec", "disruption", "budgets", default=())
    )


def admits(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values", [])
    if compare := COMPARISONS.get(requirement["operator"]):
        return value is not None and value.isdigit() and bool(compare(int(value), int(values[0])))
    outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return outcomes.get(requirement["operator"], value is None)


def _template_fields(pool: Json) -> Json:
    template = pool["spec"]["template"]
    fields = {**template.get("metadata", {}), **template["spec"]}
    del fields["requirements"]
    # Karpenter ignores the order of a template's lists.
    return {
        k: sorted(json.dumps(i, sort_keys=True) for i in v) if isinstance(v, list) else v for k, v in fields.items()
    }


def _edited(old: Json, new: Json) -> str:
    return ", ".join(sorted(key for key in old.keys() | new.keys() if (old.get(key) or None) != (new.get(key) or None)))
