"""The overflow test: reserved nodes must fill first, and the rest must land elsewhere."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.values import Json, counted
from ..._kube.api import Kube
from ..._providers.aws.compute import class_reference, compute_of
from ..._providers.aws.ec2 import Ec2
from ..._providers.aws.karpenter.world import listed_reservations


def free_slots(kube: Kube, ec2: Ec2, pool: Json) -> int | None:
    """None for a pool that has no reservation, or nowhere to overflow to."""
    compute = compute_of(pool)
    if compute is None or "replicas" in pool["spec"]:
        return None
    ids = listed_reservations(kube.get(compute.class_kind, class_reference(pool)["name"]))
    # Karpenter's status has no counts.
    found = [reservation for each in ids if (reservation := ec2.reservation(each))]
    return sum(each.available_instance_count for each in found) if found else None


def overflow_problem(slots: int, capacity_types: Sequence[str | None]) -> str | None:
    reserved = capacity_types.count("reserved")
    others = [each for each in capacity_types if each != "reserved"]
    if reserved == slots and all(each in ("spot", "on-demand") for each in others):
        return None
    return (
        f"The reservation had {counted(slots, 'free slot')}, but {reserved} of {len(capacity_types)} pods got reserved "
        "nodes. Check that the pool admits the reservation's type and zone, and the capacity type 'reserved'."
    )
