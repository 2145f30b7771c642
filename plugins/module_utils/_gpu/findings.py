"""What a health check finds, and the four things that can be done about it. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field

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
