"""The price list and Service Quotas, which speak JSON."""

from __future__ import annotations

import json

from lab.aws.books import Ec2Settings
from lab.calls import Call, Refusal
from lab.web import Json

SERVICES = ("pricing", "servicequotas")
PRICING_REGIONS = ("us-east-1", "eu-central-1", "ap-south-1")


def answer(call: Call, settings: Ec2Settings) -> Json:
    if call.name == "servicequotas:GetServiceQuota" and call.params["QuotaCode"] in ("L-DB2E81BA", "L-417A185B"):
        return {"Quota": {"QuotaCode": call.params["QuotaCode"], "Value": settings.vcpu_quota}}
    if call.name != "pricing:GetProducts" or call.region not in PRICING_REGIONS:
        raise Refusal("NoSuchResourceException", f"The lab does not serve {call.name} in {call.region}.")
    wanted = {each["Field"]: each["Value"] for each in call.params["Filters"]}
    family = "Compute Instance (bare metal)" if ".metal" in wanted["instanceType"] else "Compute Instance"
    price = settings.prices.get(wanted["instanceType"]) if wanted.get("productFamily", family) == family else None
    # The real list also has entries that cost nothing.
    terms = [{"t": {"priceDimensions": {"d": {"pricePerUnit": {"USD": f"{usd:.10f}"}}}}} for usd in (0, price or 0)]
    return {"PriceList": [json.dumps({"terms": {"OnDemand": each}}) for each in terms] if price else []}
