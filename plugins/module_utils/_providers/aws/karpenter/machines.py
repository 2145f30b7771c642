"""A Karpenter pool's machines, for repairs. Each is a NodeClaim."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...._core.deadline import Deadline
from ...._core.values import Json, dig
from ...._kube.nodes.karpenter import NODE_CLAIM, NODE_POOL, POOL_LABEL, read_claims
from ...._kube.nodes.machines import PoolMachines, PoolState
from ...._kube.nodes.state import Node
from ...clusters import connect
from .manifests import mark_of


class KarpenterMachines(PoolMachines):
    def __init__(self, options: Json, pool: str, deadline: Deadline) -> None:
        self.kube, self.selector, self._name = connect(options, deadline), f"{POOL_LABEL}={pool}", pool

    def read(self, nodes: Sequence[Node], doomed: Collection[str]) -> PoolState | None:
        if not (pool := self.kube.get(NODE_POOL, self._name)):
            return None
        mark, claims = mark_of(pool), read_claims(self.kube, self._name)
        return PoolState(
            mark.fleet if mark else "",
            {claim.node: claim.name for claim in claims if claim.node},
            [claim.name for claim in claims],
            # Any pool but a static one launches a node only when a pod waits for it.
            dig(pool, "spec", "replicas"),
            going=[claim.name for claim in claims if claim.terminating],
        )

    def terminate(self, machine: str) -> None:
        self.kube.delete(NODE_CLAIM, machine)
