"""What is known about the nodes and the two mechanisms. Pure."""

from __future__ import annotations

from dataclasses import dataclass

from ..._kube.nodes.pods import Pod
from ..._kube.nodes.state import Node
from ..manifests.plan import Entry


@dataclass(frozen=True)
class AdmissionPolicy:
    entries: tuple[Entry, ...] = ()
    # Whether a dry-run create of a Node came back with the taint. None while it is too early to tell.
    acts: bool | None = False
    why_not: str = ""


@dataclass(frozen=True)
class Agent:
    """A pod of the DaemonSet as it is declared now."""

    node: str
    ready: bool
    why_not: str = ""
    # Waiting will not get its container started.
    cannot_start: bool = False
    # The API server turns its calls away.
    refused: bool = False


@dataclass(frozen=True)
class DaemonSet:
    entries: tuple[Entry, ...] = ()
    # None until it is known whether the policy acts.
    wanted: bool | None = False
    # Every object is as declared. Only then are the fields below filled in.
    installed: bool = False
    agents: tuple[Agent, ...] = ()
    denied_verbs: tuple[str, ...] = ()
    why_no_pods: str = ""


@dataclass(frozen=True)
class GpuTaintWorld:
    nodes: tuple[Node, ...] = ()
    pods: tuple[Pod, ...] = ()
    policy: AdmissionPolicy = AdmissionPolicy()
    daemonset: DaemonSet = DaemonSet()
    # This run's writes have had time to reach the API server's caches and the agents.
    settled: bool = True
