"""Has Azure accept a pool with no nodes, before the pool of that name is deleted to make room for it.

Only a real write passes all of Azure's checks, such as its policies and the rights on linked resources.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from ...._core.marks import TAG_PREFIX
from ...._core.steps import Plan, Step
from ...._core.values import Json
from .live import TRIAL_TAG
from .world import AksWorld, DeletePool


@dataclass(frozen=True)
class TryPool:
    name: str
    attempt: int
    properties: Json = field(compare=False)

    @property
    def trial_name(self) -> str:
        return _trial_name(self.name)


def plan_trial(world: AksWorld, fleet: str, name: str, properties: Json) -> Plan:
    if name in world.tried or name not in world.lasting:
        return []
    tags = {key: value for key, value in properties["tags"].items() if not key.startswith(TAG_PREFIX)}
    # Only a user pool may be empty.
    empty = {key: value for key, value in properties.items() if key not in ("minCount", "maxCount")}
    empty |= {"count": 0, "enableAutoScaling": False, "mode": "User", "tags": tags | {TRIAL_TAG: fleet}}
    reason = "Azure must accept a copy with no nodes before the old pool goes"
    return [Step("try", f"the new node pool {name}", reason, TryPool(name, world.attempt, empty), fence=True)]


def plan_trials_end(world: AksWorld) -> Plan:
    """Delete this fleet's trial pools, also one that a killed run left."""
    own = set(map(_trial_name, world.tried))
    return [
        Step(
            "delete",
            # This run's trial has the same name, and deleting it is another step.
            f"{'trial' if pool.name in own else 'leftover trial'} pool {pool.name}",
            "it has served",
            DeletePool(pool.name, world.attempt, pool.etag),
            fence=True,
            quiet=True,
        )
        for pool in world.trials
        if not pool.in_progress
    ]


def _trial_name(pool: str) -> str:
    return f"try{hashlib.sha256(pool.encode()).hexdigest()[:9]}"
