"""A GKE node pool as Google shows it, in the terms of our options."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from ...._core.marks import KUBERNETES_PREFIX, Mark
from ...._core.values import Json, dig, parse_time
from ...._kube.nodes.state import Node
from ...._kube.nodes.taints import Taint
from ..compute import Compute, Group, Instance
from ..gke import POOL_LABEL
from .spec import FLEX_START, ON_DEMAND, RESERVED, SPOT

PROTECTED_LABEL = f"{KUBERNETES_PREFIX}protected"
NOTICE = timedelta(days=30)
EFFECTS = {"NoSchedule": "NO_SCHEDULE", "PreferNoSchedule": "PREFER_NO_SCHEDULE", "NoExecute": "NO_EXECUTE"}
_SPELT_BACK = {theirs: ours for ours, theirs in EFFECTS.items()}


@dataclass(frozen=True)
class LivePool:
    document: Json
    # The pool does not show its own size. Its groups do.
    groups: tuple[Group, ...] = ()

    @classmethod
    def read(cls, document: Json, compute: Compute) -> LivePool:
        return cls(document, tuple(filter(None, map(compute.group, document.get("instanceGroupUrls") or ()))))

    @property
    def name(self) -> str:
        return str(self.document["name"])

    @property
    def identity(self) -> str:
        """Tell it from an earlier pool of its name."""
        return " ".join(self.document.get("instanceGroupUrls") or self.zones)

    @property
    def status(self) -> str:
        return str(self.document.get("status", ""))

    @property
    def in_progress(self) -> bool:
        return self.status in ("PROVISIONING", "RECONCILING", "STOPPING")

    @property
    def config(self) -> Json:
        return dict(self.document.get("config") or {})

    @property
    def machine_type(self) -> str:
        return str(self.config.get("machineType", ""))

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(sorted(self.document.get("locations") or ()))

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.config.get("labels") or {})

    @property
    def taints(self) -> tuple[Taint, ...]:
        items = self.config.get("taints") or ()
        return tuple(Taint.of({**each, "effect": _SPELT_BACK.get(each.get("effect"), "")}) for each in items)

    @property
    def mark(self) -> Mark | None:
        return Mark.read(self.labels, KUBERNETES_PREFIX)

    @property
    def protected(self) -> bool:
        return self.labels.get(PROTECTED_LABEL) == "true"

    @property
    def accelerator(self) -> Json:
        return dict(next(iter(self.config.get("accelerators") or ()), {}))

    @property
    def reservation_name(self) -> str:
        affinity = self.config.get("reservationAffinity") or {}
        is_specific = affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION"
        return str(next(iter(affinity.get("values") or ()), "")) if is_specific else ""

    @property
    def capacity_type(self) -> str:
        if self.config.get("spot") or self.config.get("preemptible"):
            return SPOT
        return FLEX_START if self.config.get("flexStart") else RESERVED if self.reservation_name else ON_DEMAND

    @property
    def autoscaling(self) -> Json:
        return dict(self.document.get("autoscaling") or {})

    @property
    def size(self) -> int:
        return sum(group.target for group in self.groups)

    @property
    def instances(self) -> list[Instance]:
        return [each for group in self.groups for each in group.instances]

    @property
    def machines(self) -> list[str]:
        return [each.name for each in self.instances if each.exists]

    @property
    def is_short(self) -> bool:
        return len(self.machines) < self.size or not all(each.exists for each in self.instances)

    @property
    def lacks_groups(self) -> bool:
        return len(self.groups) < len(self.document.get("instanceGroupUrls") or ())

    @property
    def trouble(self) -> str:
        conditions = self.document.get("conditions") or ()
        words = (": ".join(filter(None, (each.get("code"), each.get("message")))) for each in conditions)
        return "; ".join(words) or str(self.document.get("statusMessage", ""))

    @property
    def exclusion(self) -> Json:
        return dict(dig(self.document, "maintenancePolicy", "exclusionUntilEndOfSupport", default={}))

    @property
    def upgrades_itself(self) -> bool:
        return bool(dig(self.document, "management", "autoUpgrade") and not self.exclusion.get("enabled"))

    def range_of(self, autoscaling: Json) -> tuple[int, int] | None:
        """Return the fewest and the most nodes that these settings allow, over all zones."""
        if not autoscaling.get("enabled"):
            return None
        if autoscaling.get("totalMaxNodeCount"):
            return autoscaling.get("totalMinNodeCount", 0), autoscaling["totalMaxNodeCount"]
        return autoscaling.get("minNodeCount", 0) * len(self.zones), autoscaling.get("maxNodeCount", 0) * len(
            self.zones
        )

    def group_of(self, machine: str) -> Group:
        return next(group for group in self.groups if any(each.name == machine for each in group.instances))

    def nodes_among(self, nodes: Iterable[Node]) -> list[Node]:
        machines = set(self.machines)
        return [node for node in nodes if node.labels.get(POOL_LABEL) == self.name or machine_of(node) in machines]

    def describe(self) -> Json:
        least, most = self.range_of(self.autoscaling) or (None, None)
        return {
            "name": self.name,
            "fleet": self.mark.fleet if self.mark else None,
            "status": self.status,
            "machine_type": self.machine_type,
            "capacity_type": self.capacity_type,
            "reservation_name": self.reservation_name or None,
            "zones": list(self.zones),
            "node_count": self.size,
            "min_count": least,
            "max_count": most,
            "node_version": self.document.get("version"),
            "auto_upgrade": self.upgrades_itself,
            "upgrades_held_until": self.exclusion.get("endTime") if self.exclusion.get("enabled") else None,
            "protected": self.protected,
            "labels": {key: each for key, each in self.labels.items() if not key.startswith(KUBERNETES_PREFIX)},
            "taints": list(map(str, self.taints)),
            "instances": self.machines,
        }


def upgrade_notice(described: Json, now: datetime) -> str | None:
    """Warn that a pool's exclusion ends soon. Moving its jobs takes longer than most things that end."""
    if not (end := described["upgrades_held_until"]) or parse_time(end, "An exclusion's end") - now > NOTICE:
        return None
    return (
        f"From {end} GKE upgrades the node pool {described['name']}, which ends its jobs. "
        "Upgrade the cluster and set node_version before then."
    )


def machine_of(node: Node) -> str:
    return node.provider_id.rpartition("/")[2] or node.name
