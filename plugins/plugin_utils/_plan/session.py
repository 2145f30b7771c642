"""Gives each task of a run its part of the approved plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ...module_utils._core.approval import Approval, inert
from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json
from .document import buyers, expiry, parse_plan
from .notes import latest, note

# A run plans, rechecks an approved plan for the run that started it, or applies one that has passed its recheck.
PLANNING, RECHECKING, APPLYING = "planning", "rechecking", "applying"
HOST_SETUP, NODE_SETUP = ("nvidia_driver", "nvidia_toolkit"), ("gpu_stack", "gpu_taint")
TEST_MODULE = "k8s_gpu_test"


@dataclass(frozen=True)
class Session:
    """Whether this run makes a plan or keeps to one."""

    mode: str = ""
    approved: Json | None = None

    @classmethod
    def current(cls) -> Session:
        return cls(**latest("session"))

    def start(self) -> None:
        note("session", vars(self))

    @property
    def collects(self) -> bool:
        return self.mode in (PLANNING, RECHECKING)

    def approval(self, module: str, variables: Json, render: Callable[[Any], Any]) -> Approval | None:
        """Return what this task may do, or None if it is held to no plan."""
        # A test buys nothing that lasts. The recheck has judged it, and a later validation needs no approval.
        if module == TEST_MODULE and self.mode != RECHECKING:
            return None
        unopened = not self.mode and not variables.get("ansible_check_mode")
        plan = given_plan(variables, render) if unopened else self.approved
        if plan is None:
            return None
        host = inert(str(variables["inventory_hostname"]))
        steps = tuple(step for step in plan["steps"] if step["host"] == host)
        if unopened:
            # Only our playbooks record that a plan has been spent.
            no_purchases = "only the playbook site buys on a plan's approval"
            return Approval(steps, void=expiry(plan, datetime.now(timezone.utc)), no_purchases=no_purchases)
        new_host = module in HOST_SETUP and host in (*plan["new_hosts"], *plan["started_hosts"])
        new_nodes = module in NODE_SETUP and bool(buyers(steps))
        recheck, admitted = self.mode == RECHECKING, self.mode == APPLYING
        return Approval(steps, recheck=recheck, admitted=admitted, first_setup=new_host or new_nodes)


def given_plan(variables: Json, render: Callable[[Any], Any]) -> Json | None:
    """Load the approved plan, if one was given. Only its path is templated, and never its content."""
    handed_on, path = variables.get("gpufleet_plan"), str(render(variables.get("gpufleet_approved_plan")) or "").strip()
    if handed_on and path:
        raise FleetError("Both gpufleet_plan and gpufleet_approved_plan are set. Pass the one that was approved.")
    if not path:
        return parse_plan(handed_on, "gpufleet_plan") if handed_on else None
    try:
        return parse_plan(Path(path).expanduser().read_bytes(), path)
    except OSError as error:
        raise FleetError(f"Cannot read the plan {path}: {error.strerror}. Correct gpufleet_approved_plan.") from None
