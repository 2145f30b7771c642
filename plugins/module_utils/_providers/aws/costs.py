"""Looks up prices and vCPU quotas. Both are only advice, so one that cannot be read is None."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from functools import partial

from ..._core.errors import ServiceError
from ..._core.runner import THREADS
from .client import Aws

PRODUCT = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "tenancy": "Shared",
}
# The On-Demand quota of each GPU family, by the first letter of its types.
QUOTA_CODES = {"g": "L-DB2E81BA", "p": "L-417A185B"}


def hourly_price(aws: Aws, instance_type: str) -> float | None:
    """Return the On-Demand price of one instance in USD an hour, or None if it cannot be read."""
    terms = {**PRODUCT, "regionCode": aws.region, "instanceType": instance_type}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    try:
        prices = [
            float(dimension["pricePerUnit"]["USD"])
            for item in aws.pages("pricing", "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=filters)
            for term in json.loads(item)["terms"]["OnDemand"].values()
            for dimension in term["priceDimensions"].values()
        ]
    except (ServiceError, KeyError, ValueError):
        return None
    return max(prices, default=0) or None


def vcpu_quota(aws: Aws, family: str) -> float | None:
    if family not in QUOTA_CODES:
        return None
    try:
        reply = aws.call("service-quotas", "get_service_quota", ServiceCode="ec2", QuotaCode=QUOTA_CODES[family])
    except ServiceError:
        return None
    return float(reply["Quota"]["Value"])


def spot_prices(aws: Aws, instance_types: Sequence[str]) -> dict[tuple[str, str], float]:
    """Return the present Spot price by type and zone. Asked from now on, the history gives each one's last change."""
    request = {
        "InstanceTypes": list(instance_types),
        "ProductDescriptions": ["Linux/UNIX"],
        "StartTime": datetime.now(timezone.utc),
    }
    try:
        history = (
            aws.pages("ec2", "describe_spot_price_history", "SpotPriceHistory", **request) if instance_types else ()
        )
        changes = sorted(history, key=lambda each: each["Timestamp"])
    except ServiceError:
        return {}
    return {(each["InstanceType"], each["AvailabilityZone"]): float(each["SpotPrice"]) for each in changes}


def hourly_prices(aws: Aws, instance_types: Iterable[str]) -> dict[str, float | None]:
    names = list(dict.fromkeys(instance_types))
    with ThreadPoolExecutor(THREADS) as pool:
        return dict(zip(names, pool.map(partial(hourly_price, aws), names)))
