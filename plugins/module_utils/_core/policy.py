"""What the user has allowed this run to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .approval import Approval, entry_for
from .errors import NotAllowed, some
from .steps import Step
from .values import Json


@dataclass(frozen=True)
class Policy:
    check_mode: bool = False
    wait: bool = True
    when_busy: str = "fail"
    granted: frozenset[str] = frozenset()
    sees_work: bool = True
    # For a run that follows an approved plan: the plan, where this module acts, and what masks its secrets.
    approval: Approval | None = None
    account: str = ""
    hide: Callable[[Any], Any] = lambda value: value

    @classmethod
    def from_options(cls, options: Json, check_mode: bool) -> Policy:
        return cls(
            check_mode=check_mode,
            wait=options.get("wait", True),
            when_busy=options.get("when_busy", "fail"),
            granted=frozenset(name for name, value in options.items() if name.startswith("allow_") and value),
        )

    def lacking(self, step: Step) -> list[str]:
        """List the options that the user must set before this step may run."""
        granted = set(self.granted)
        if self.approval:
            if self.unapproved(step):
                return ["approval"]
            granted |= {"when_busy", *self.approval.consents_for(self.entry_for(step))}
        options = ["when_busy"] if step.busy and self.when_busy == "fail" else []
        return [each for each in (*options, *(consent.option for consent in step.consents)) if each not in granted]

    def unapproved(self, step: Step) -> list[str]:
        """List how the step goes beyond the approved plan, if there is one. No option can allow that."""
        return self.approval.objections(step, self.entry_for(step), self.when_busy != "wait") if self.approval else []

    def entry_for(self, step: Step) -> Json:
        return entry_for(step, self.account, self.hide)

    def require_consent(self, steps: Sequence[Step]) -> None:
        """Refuse the whole plan if any step of it lacks consent, so that no run stops halfway for that."""
        refused = [step for step in steps if self.lacking(step)]
        if not refused:
            return
        if beyond := [f"{s.action} {s.label} ({'; '.join(why)})" for s in refused if (why := self.unapproved(s))]:
            advice = "Make a new plan with --check, and have that approved."
            raise NotAllowed(f"Refusing to go beyond the approved plan: {some(beyond)}. {advice}", ["approval"])
        last = refused[-1]
        sentences = [f"Refusing to {last.action} {last.label}."]
        if work := work_at_risk([step for step in refused if "when_busy" in self.lacking(step)]):
            advice = (
                "Let it finish, or set when_busy to 'wait', or to 'evict' to interrupt it."
                if self.sees_work
                else "Once none is, run again with fresh evidence of that, or set when_busy to 'evict' to interrupt it."
            )
            sentences.append(f"Work may be running: {some(work)}. {advice}")
        consents = (consent for step in refused for consent in step.consents if consent.option in self.lacking(step))
        sentences += [f"{c.consequence} Set {c.option} to true to allow that." for c in dict.fromkeys(consents)]
        raise NotAllowed(" ".join(sentences), (option for step in refused for option in self.lacking(step)))


def work_at_risk(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(work for step in steps for work in step.busy))
