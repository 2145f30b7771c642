"""Turns an inventory's pools into module options. The keys of the EKS guide's map are strategies, not names. Pure."""

from __future__ import annotations

from collections.abc import Mapping

from ....module_utils._core.errors import FleetError
from ....module_utils._core.values import Json, dig, merged
from ....module_utils._providers.aws.karpenter.spec import GENERAL, RESERVED, SPOT, STATIC

# Each key's pool, with what the guide's manifests say about it.
GUIDE_POOLS: dict[str, tuple[str, Json]] = {
    GENERAL: (GENERAL, {"strategy": GENERAL}),
    SPOT: ("gpu-inf", {"strategy": SPOT}),
    RESERVED: ("gpu-inf", {"strategy": RESERVED}),
    "b-200s-static": ("gpu-static", {"strategy": STATIC}),
    "b-200s-static-fsx": ("gpu-static-fsx", {"strategy": STATIC}),
}


def by_pool_name(declared: Mapping[str, Json]) -> dict[str, Json]:
    """Return each pool's options under its real name. Null options are left out."""
    pools: dict[str, Json] = {}
    keys: dict[str, str] = {}
    for key, given in declared.items():
        options = {option: value for option, value in given.items() if value is not None}
        name, implied = GUIDE_POOLS[key] if key in GUIDE_POOLS and "strategy" not in options else (key, {})
        if name in pools:
            raise FleetError(f"{keys[name]} and {key} both manage the pool {name}. Keep one of them.")
        if implied.get("strategy") == STATIC and not options.get("reservation"):
            raise FleetError(f"{key} needs a reservation, with the id or the capacity_block that it runs on.")
        pools[name], keys[name] = implied | options, key
    return pools


def with_block_terms(pool: Json, blocks: Mapping[str, Json]) -> Json:
    """Tell a pool what its block will be, so that it can be checked before the purchase."""
    block = blocks.get(str(dig(pool, "reservation", "capacity_block")))
    if not block:
        return pool
    terms = {
        "instance_types": block.get("instance_type"),
        "availability_zones": block.get("availability_zones"),
        "capacity_block_moved_from": block.get("moved_from"),
    }
    return dict(merged(pool, {"reservation": terms}))
