"""What a health check finds, and the four things that can be done about it. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from .._core.errors import some
from .._core.values import Json

PASSED, WARNED, FAILED, NOT_TESTED = "passed", "warned", "failed", "not tested"
# How deep a validation goes. Each level includes those before it.
REPORT, LOAD, DCGM = LEVELS = ("report", "load", "dcgm")
# From the lightest to the heaviest. A reset is `nvidia-smi --gpu-reset`.
NONE, RESET, REBOOT, REPLACE = ACTIONS = ("none", "reset", "reboot", "replace")
ADVICE = {
    NONE: "",
    RESET: "Reset it or reboot, and have the machine replaced if it comes back.",
    REBOOT: "Reboot, and have the machine replaced if it comes back.",
    REPLACE: "Have the machine replaced.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    fatal: bool
    # Completes "GPU 0 ...".
    text: str
    action: str = NONE
    # What was read: a field with its value, or a line of the log. GPUs with the same finding share one entry.
    evidence: str = field(default="", compare=False)
    # The next step, where the action's own advice does not fit.
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text}. {self.advice or ADVICE[self.action]}".strip()


def grouped(found: Sequence[tuple[str, Finding]]) -> list[Json]:
    """Make one entry of each finding, which names all the subjects that share it."""
    groups: dict[tuple[str, Finding], dict[str, str]] = {}
    for subject, finding in found:
        noun, _space, name = subject.partition(" ")
        groups.setdefault((noun, finding), {})[name] = finding.evidence
    return [
        {
            "check": finding.check,
            "severity": "fail" if finding.fatal else "warn",
            "action": finding.action,
            "message": f"{noun} {some(evidence)} {finding}",
            "evidence": [f"{noun} {name}: {each}" for name, each in evidence.items()],
        }
        for (noun, finding), evidence in groups.items()
    ]


def verdict_on(findings: Collection[Finding]) -> Json:
    """Sum one GPU's findings up."""
    return {
        "verdict": FAILED if any(each.fatal for each in findings) else WARNED if findings else PASSED,
        "action": heaviest(each.action for each in findings),
    }


def outcome(health: list[Json], why_untested: str = "") -> Json:
    """Sum a test up. A fault stands even if a part of the test could not run."""
    if messages(health, "fail"):
        return {"status": FAILED, "reason": " ".join(messages(health, "fail")), "health": health}
    return {"status": NOT_TESTED if why_untested else PASSED, "reason": why_untested, "health": health}


def joined(first: Json, second: Json) -> Json:
    """Sum two tests up as one, which has passed only if both have."""
    untested = "; ".join(each["reason"] for each in (first, second) if each["status"] == NOT_TESTED)
    return first | second | outcome(first["health"] + second["health"], untested)


def heaviest(actions: Iterable[str]) -> str:
    return max((NONE, *actions), key=ACTIONS.index)


def messages(health: Iterable[Json], severity: str) -> list[str]:
    return [each["message"] for each in health if each["severity"] == severity]


def faults_in(health: Iterable[Json]) -> list[Json]:
    """Pick the findings that a repair can do something about. A missing licence, for one, is not among them."""
    return [each for each in health if each["severity"] == "fail" and each["action"] in (RESET, REBOOT, REPLACE)]
