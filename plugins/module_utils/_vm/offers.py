"""Lists what a provider sells."""

from __future__ import annotations

from .._core.values import Json, distinct
from .cloud import Cloud

AVAILABILITY_OPTIONS: Json = {"hardware_profile": {"type": "list", "elements": "str"}, "gpu_count": {"type": "int"}}


def list_offers(cloud: Cloud, options: Json) -> list[Json]:
    profiles = distinct(options["hardware_profile"])
    return [
        vars(offer.hardware) | {"available": offer.available, "hourly_cost": offer.hourly_cost}
        for offer in cloud.offers()
        if (not profiles or any(map(offer.hardware.is_a, profiles)))
        and options["gpu_count"] in (None, offer.hardware.gpu_count)
        and options.get("location") in (None, offer.hardware.location)
    ]
