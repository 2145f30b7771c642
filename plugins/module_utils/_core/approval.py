"""How a saved plan names a step, and whether an approved plan covers one. Pure."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .errors import some
from .jobs import job_ids, unnamed
from .steps import BILLABLE, DISRUPTIVE, Step
from .values import Json

# The action plugin hands a module its part of the plan under this name. It is no option of the user's.
APPROVAL_ARGUMENT = "_gpufleet_approval"
# The module answers with its steps under this name, and the action plugin takes them out of the result.
STEPS_RESULT = "_gpufleet_steps"

_TEMPLATE_MARK = re.compile(r"\{(?=[{%#])|#(?=jinja2:)")


def inert(value: Any) -> Any:
    """Copy data with its template markers broken up, since Ansible templates all that comes as extra variables."""
    if isinstance(value, Mapping):
        return {inert(key): inert(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [inert(each) for each in value]
    return _TEMPLATE_MARK.sub(r"\g<0> ", value) if isinstance(value, str) else value


def needs_approval(step: Step) -> bool:
    return bool(step.impact or step.busy)


def entry_for(step: Step, account: str, hide: Callable[[Any], Any]) -> Json:
    """Describe a step as an entry of a plan. `hide` masks secrets, which stay out of the digest too."""

    def digest(document: object) -> str:
        plain = hide(json.loads(json.dumps(document, default=str)))
        return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]

    choices = step.choices
    # A Capacity Block's offering has a new id in every search.
    outcomes = [{key: value for key, value in each.request.items() if key != "id"} for each in choices]
    outcomes = outcomes or [step.asked_for or step.after]
    prices = [each.hourly_cost for each in choices] or [step.hourly_cost]
    words = {
        "account": account,
        "target": step.label,
        "name": step.target,
        "reason": step.reason,
        "jobs": list(step.busy),
        "job_ids": job_ids(step.busy),
        "warnings": [step.warning] if step.warning else [],
        "consequences": list(dict.fromkeys(consent.consequence for consent in step.consents)),
    }
    entry = {
        **hide(words),
        "action": step.action,
        "impact": list(step.impact),
        "consents": sorted({consent.option for consent in step.consents}),
        "candidates": [{"name": each.name, "hourly_cost": each.hourly_cost} for each in choices],
        "hourly_cost": step.hourly_cost,
        "price_ceiling": max((price for price in prices if price is not None), default=None),
        "upfront_cost": step.upfront_cost,
        "outcomes": [digest(each) for each in outcomes if each is not None],
        "deferred": step.deferred,
    }
    return dict(inert(entry))


@dataclass(frozen=True)
class Approval:
    """One host's part of an approved plan."""

    steps: tuple[Json, ...] = ()
    # This is the check run just before an approved run, so the fleet should look as it did to the plan.
    recheck: bool = False
    # This run has found, before it changed anything, that the plan covers all that the fleet needs.
    admitted: bool = False
    # This task sets up machines, and the plan buys or starts some for this host.
    first_setup: bool = False
    # Why the plan no longer covers anything (`void`), or no longer covers purchases (`no_purchases`).
    void: str = ""
    no_purchases: str = ""

    def matching(self, entry: Json) -> Json | None:
        on_target = [each for each in self.steps if each["target"] == entry["target"]]
        same = [each for each in on_target if each["action"] == entry["action"]]
        if self.admitted and not same and entry["impact"] == [BILLABLE] and not entry["candidates"]:
            # A new pool may reach its approved size in phases, each with an action of its own.
            same = [each for each in on_target if BILLABLE in each["impact"]]
        return min(same, key=lambda each: each["account"] != entry["account"], default=None)

    def consents_for(self, entry: Json) -> set[str]:
        """Return the consents of all approved steps on this name: a purchase can carry that of a later removal."""
        approved = self.matching(entry)
        if self.void or not approved or approved["account"] != entry["account"]:
            return set()
        namesakes = (each for each in self._in_account_of(entry) if each["name"] == entry["name"])
        return {option for each in namesakes for option in each["consents"]}

    def objections(self, step: Step, entry: Json, interrupts: bool) -> list[str]:
        """List how the step goes beyond the plan. `interrupts` is false if the run waits for work to end."""
        # A harmless step needs no approval, but one that the plan lists must still be the one that people read.
        if not (needs_approval(step) or (self.recheck and not step.quiet and self.matching(entry))):
            return []
        if self.void:
            return [self.void]
        if BILLABLE in step.impact and self.no_purchases:
            return [self.no_purchases]
        if not (interrupts and step.busy) and self._is_implied(step, entry):
            return []
        approved = self.matching(entry)
        if approved is None:
            return ["it is not in the plan"]
        if approved["account"] != entry["account"]:
            return [f"it acts in {entry['account']}, and the plan names {approved['account']}"]
        found = self._excess(approved, entry)
        if interrupts and (jobs := unnamed(entry["jobs"], entry["job_ids"], approved["job_ids"])):
            found.append(f"it interrupts work that the plan does not name: {some(jobs)}")
        return found

    def _in_account_of(self, entry: Json) -> list[Json]:
        return [each for each in self.steps if each["account"] == entry["account"]]

    def _is_implied(self, step: Step, entry: Json) -> bool:
        """Say whether this is a follow-up step, which no plan can list but which its approval covers."""
        if step.incidental:
            return any(each["impact"] for each in (self.steps if self.admitted else self._in_account_of(entry)))
        return self.admitted and self.first_setup and step.impact == (DISRUPTIVE,)

    def _excess(self, approved: Json, entry: Json) -> list[str]:
        # A deferred step depends on the host's other steps, and may turn out to have as much impact as they do.
        basis = self.steps if approved["deferred"] and not self.recheck else [approved]
        allowed = {word for each in basis for word in each["impact"]}
        if more := [word for word in entry["impact"] if word not in allowed]:
            return [f"it is now {' and '.join(more)}"]
        prices = {each["name"]: each["hourly_cost"] for each in approved["candidates"]}
        chosen = entry["candidates"][0]["name"] if entry["candidates"] else None
        if chosen and chosen not in prices:
            return [f"it buys {chosen}, and the plan names {some(prices)}"]
        price, ceiling = entry["hourly_cost"], approved["price_ceiling"]
        if prices.get(chosen, ceiling) is not None and (price is None or price > ceiling):
            cost = "an unknown price" if price is None else f"{price:g} USD/h"
            return [f"it now has {cost}, and the plan's ceiling is {ceiling:g} USD/h"]
        fee, most = entry["upfront_cost"] or 0, approved["upfront_cost"] or 0
        if fee > most:
            return [f"it now costs {fee:.2f} USD up front, and the plan's ceiling is {most:.2f} USD"]
        # Once the run is under way, its own earlier steps alter what the later ones have left to do.
        exact = not self.admitted and approved["outcomes"] and entry["outcomes"]
        if exact and entry["outcomes"][0] not in approved["outcomes"]:
            return [f"its settings differ from the plan's. It was: {approved['reason']}. It is: {entry['reason']}"]
        return []
