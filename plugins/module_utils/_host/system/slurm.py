"""This host as a node of Slurm, through scontrol."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..._core import programs
from ..._core.errors import FleetError
from . import processes

# Our drains begin so, and we resume no others.
OUR_REASON = "gpufleet: "
TEST_REASON = "load test"
ANSWER_SECONDS = 60


@dataclass(frozen=True)
class SlurmNode:
    name: str
    # Such as MIXED and DRAIN.
    states: frozenset[str]
    reason: str

    @property
    def is_closed(self) -> bool:
        return not self.states.isdisjoint({"DRAIN", "DOWN", "FAIL"})

    @property
    def is_ours(self) -> bool:
        return self.is_closed and self.reason.startswith(OUR_REASON)

    @property
    def is_in_test(self) -> bool:
        return self.is_closed and self.reason.startswith(OUR_REASON + TEST_REASON)

    @property
    def has_jobs(self) -> bool:
        return not self.states.isdisjoint({"ALLOCATED", "MIXED", "COMPLETING"})


def read_node(name: str | None) -> SlurmNode | None:
    """Read the named node, or else the one with this host's name. None if the host runs no slurmd."""
    if not (name or processes.named("slurmd")):
        return None
    name = name or os.uname().nodename.partition(".")[0]
    shown = _scontrol("show", "node", name)
    state, reason = (re.search(pattern, shown) for pattern in (r"\sState=(\S+)", r"\sReason=(.*)"))
    if not state:
        raise FleetError(f"Slurm has no node {name}. Set gpu_repair_slurm_node to this host's name there.")
    return SlurmNode(name, frozenset(re.findall(r"[A-Z_]+", state[1])), reason[1] if reason else "")


def drain(node: str, reason: str) -> None:
    """Keep new jobs off the node. Unlike DOWN, this lets the running ones end."""
    _scontrol("update", f"NodeName={node}", "State=DRAIN", f"Reason={OUR_REASON}{reason[:200]}")


def resume(node: str) -> None:
    _scontrol("update", f"NodeName={node}", "State=RESUME")


@contextlib.contextmanager
def closed_for_test(node: SlurmNode | None) -> Iterator[bool]:
    """Keep new jobs off the node meanwhile, and yield whether it has any. A drain that a killed test left is lifted."""
    if node is None or node.has_jobs or (node.is_closed and not node.is_in_test):
        yield bool(node and node.has_jobs)
        return
    drain(node.name, TEST_REASON)
    try:
        now = read_node(node.name)
        yield bool(now and now.has_jobs)
    finally:
        if (now := read_node(node.name)) and now.is_in_test:
            resume(node.name)


def _scontrol(*arguments: str) -> str:
    done = programs.run(["scontrol", *arguments], ANSWER_SECONDS)
    if done.status:
        raise FleetError(
            f"'scontrol {' '.join(arguments[:3])}' failed: {done.last_words(2)} "
            "Check that Slurm's controller answers, and gpu_repair_slurm_node."
        )
    return done.output
