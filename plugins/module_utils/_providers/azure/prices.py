"""Looks up the retail prices of VM sizes. A price is only advice, so one that cannot be read is None."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote

from ..._core.deadline import Deadline
from ..._core.environment import variable
from ..._core.errors import FleetError, ServiceError
from ..._core.json_api import JsonApi, is_plain_url
from ..._core.values import Json
from .client import Azure
from .login import AZURE_CLOUDS

DEFAULT_URL = "https://prices.azure.com"
# A firewall that drops this service's packets must not hold every plan up.
PATIENCE_SECONDS = 5


class RetailPrices(JsonApi):
    """The list is public, so no token goes with a request."""

    title, url_option = "Azure's price list", "AZURE_PRICES_URL"
    advice: ClassVar[Mapping[int, str]] = {}

    def __init__(self, azure: Azure, location: str, declared: Mapping[str, float] | None = None) -> None:
        is_public = azure.login.endpoint == AZURE_CLOUDS["AzureCloud"][0]
        super().__init__(variable(self.url_option).rstrip("/") or DEFAULT_URL * is_public, Deadline(PATIENCE_SECONDS))
        if self.url and not is_plain_url(self.url):
            raise FleetError(f"{self.url_option} is not a plain URL. Write it like {DEFAULT_URL}.")
        self._location, self._declared = location.lower().replace(" ", ""), declared or {}
        self._meters: dict[str, list[Json]] = {}

    def of(self, settings: Json, nodes: int = 1) -> float | None:
        """Price some nodes of a pool with these settings, in USD an hour."""
        size, is_spot = settings["vm_size"], settings["priority"] == "Spot"
        if size not in self._meters:
            self._meters[size] = self._read(size)
        own = [each["retailPrice"] for each in self._meters[size] if each["skuName"].endswith(" Spot") == is_spot]
        price = max(own, default=0) or self._declared.get(size)
        return None if price is None else round(price * nodes, 4)

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        return "", ""

    def _read(self, size: str) -> list[Json]:
        terms = {
            "serviceName": "Virtual Machines",
            "priceType": "Consumption",
            "armRegionName": self._location,
            "armSkuName": size,
        }
        query = " and ".join(f"""{key} eq '{text.replace("'", "''")}'""" for key, text in terms.items())
        path, deadline = f"/api/retail/prices?$filter={quote(query)}", Deadline(PATIENCE_SECONDS)
        try:
            items = deadline.retry(lambda: self.send("GET", path, {}, None))["Items"] if self.url else []
            # One size also has meters for Windows, for Batch's low priority and for Cloud Services.
            others = ("Windows", "Low Priority", "Cloud Services", "CloudServices")
            return [
                {"skuName": str(each["skuName"]), "retailPrice": float(each["retailPrice"])}
                for each in items
                if not any(word in f"{each['productName']} {each['skuName']}" for word in others)
            ]
        except (ServiceError, KeyError, TypeError, ValueError):
            return []
