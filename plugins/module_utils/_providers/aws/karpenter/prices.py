"""What a Karpenter pool's nodes cost, and what it would cost at its limit."""

from __future__ import annotations

from collections.abc import Sequence

from ...._core.values import Json, dig
from ...._kube.nodes.karpenter import CAPACITY_TYPE_LABEL, Claim
from ...._kube.nodes.state import GPU_RESOURCE
from ..client import Aws
from ..compute import compute_of
from ..costs import hourly_prices, spot_prices
from ..ec2 import Ec2
from .drift import admits
from .labels import labels_of_type


def cost_of_claims(aws: Aws, claims: Sequence[Claim]) -> float | None:
    """Add up the nodes' prices. A reserved one is paid for with its reservation."""
    paid = [(each.instance_type, each) for each in claims if each.instance_type and each.capacity_type != "reserved"]
    spot = spot_prices(aws, sorted({kind for kind, each in paid if each.capacity_type == "spot"}))
    known = [spot.get((kind, each.zone or "")) if each.capacity_type == "spot" else None for kind, each in paid]
    # Spot costs no more than On-Demand, whose price stands in for one that cannot be read.
    on_demand = hourly_prices(aws, (kind for (kind, _claim), price in zip(paid, known) if price is None))
    prices = [price or on_demand[kind] or 0 for (kind, _claim), price in zip(paid, known)]
    return sum(prices) if all(prices) else None


def cost_at_limit(aws: Aws, pool: Json | None) -> float | None:
    """Price a pool's GPU limit at the dearest GPU that it may launch On-Demand or as Spot."""
    limit, compute = str(dig(pool, "spec", "limits", GPU_RESOURCE)), compute_of(pool)
    if not (limit.isdecimal() and compute):
        return None
    requirements = dig(pool, "spec", "template", "spec", "requirements", default=())

    def allows(labels: dict[str, str]) -> bool:
        return all(admits(each, labels) for each in requirements if each["key"] in labels)

    if not any(allows({CAPACITY_TYPE_LABEL: kind}) for kind in ("on-demand", "spot")):
        return None
    sizes = {
        name: size
        for name, size in Ec2(aws).gpu_sizes().items()
        if allows(labels_of_type(compute, name, size.description))
    }
    per_gpu = [price / sizes[name].gpus for name, price in hourly_prices(aws, sizes).items() if price]
    return int(limit) * max(per_gpu) if per_gpu else None
