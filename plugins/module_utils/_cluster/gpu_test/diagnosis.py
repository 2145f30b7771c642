"""Explains why a pod does not run, from its status, its events and Karpenter's claims. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..._core.values import Json, dig
from ..._kube.nodes.karpenter import Claim, explained
from ..._kube.nodes.state import condition

# Waiting does not cure these, and the node bills meanwhile.
HOPELESS = {"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}


def hopeless(pod: Json) -> str | None:
    waiting = _container_state(pod, "waiting")
    return explained(waiting) if waiting.get("reason") in HOPELESS else None


def no_room(pod: Json) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    lacks = re.findall(r"Insufficient [\w./-]*\w|Too many pods", scheduled.get("message", ""))
    return ", ".join(lacks) if scheduled.get("status") == "False" and lacks else None


def why_pending(pod: Json, warnings: Iterable[Json], claims: Iterable[Claim]) -> str:
    """Say why a pod is pending. `warnings` are the events of the pod, its pool and its pool's claims, oldest first."""
    if dig(pod, "status", "phase") == "Running":
        return "it is running"
    scheduled = condition(pod, "PodScheduled")
    causes = [explained(_container_state(pod, "waiting"))]
    for claim in claims:
        if claim.trouble and not claim.terminating:
            hint = " (no device plugin runs on it)" if "ResourceNotRegistered" in claim.trouble else ""
            causes.append(f"NodeClaim {claim.name} is {claim.trouble}{hint}")
    # A claim that finds no capacity is deleted at once, so only its event is left to tell.
    latest = {(event.get("reason"), _reporter(event)): event for event in warnings}
    causes += [explained(event) for event in latest.values()]
    if scheduled.get("status") == "False" and not any(scheduled.get("message", "") in cause for cause in causes):
        causes.append(explained(scheduled))
    return "; ".join(dict.fromkeys(cause.rstrip(". ") for cause in causes if cause)) or "no reason is given yet"


def exit_code(pod: Json) -> int | None:
    return _container_state(pod, "terminated").get("exitCode")


def why_failed(pod: Json, log: str) -> str:
    ended = _container_state(pod, "terminated")
    code = f"exit code {ended['exitCode']}" if ended else ""
    said = " ".join(log.split())[-300:]
    return "; ".join(filter(None, (code, explained(ended), explained(pod["status"]), said)))


def _container_state(pod: Json, state: str) -> Json:
    states = (dig(each, "state", state) for each in dig(pod, "status", "containerStatuses", default=()))
    return next(filter(None, states), {})


def _reporter(event: Json) -> str:
    return str(event.get("reportingComponent") or dig(event, "source", "component", default=""))
