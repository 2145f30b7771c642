"""Azure's public list of retail prices."""

from __future__ import annotations

import re

from lab.web import Json, Reply, Request, json_reply

# USD an hour on Linux. A size that is not here has no price.
PRICES = {"Standard_NV36ads_A10_v5": 3.2, "Standard_NC40ads_H100_v5": 6.98}
SPOT_SHARE = 0.25


def answer(request: Request) -> Reply:
    wanted = dict(re.findall(r"(\w+) eq '([^']*)'", request.query.get("$filter", "")))
    if request.path != "/api/retail/prices" or "Authorization" in request.headers:
        return json_reply({"Error": {"Code": "BadRequest"}}, 400)
    kind = wanted.pop("priceType", None)
    items = [
        each
        for each in _meters(wanted.get("armRegionName", ""))
        if wanted.items() <= each.items() and kind in (None, each["type"])
    ]
    return json_reply({"BillingCurrency": "USD", "Items": items, "NextPageLink": None, "Count": len(items)})


def _meters(region: str) -> list[Json]:
    ways = (
        ("", "Consumption", 1),
        (" Spot", "Consumption", SPOT_SHARE),
        (" Low Priority", "Consumption", 0.2),
        ("", "Reservation", 5000),
    )
    return [
        {"serviceName": "Virtual Machines", "armRegionName": region, "armSkuName": size, "type": kind}
        | {"skuName": size + suffix, "productName": f"Virtual Machines GPU Series{system}"}
        | {"retailPrice": price * share * licence, "unitOfMeasure": "1 Hour", "currencyCode": "USD"}
        for size, price in PRICES.items()
        for suffix, kind, share in ways
        for system, licence in (("", 1), (" Windows", 1.5))
    ]
