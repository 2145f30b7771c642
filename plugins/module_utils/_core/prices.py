"""The price list that a user declares, for machines whose provider publishes no price."""

from __future__ import annotations

import math

from .errors import FleetError
from .options import by_name
from .values import Json

PRICES_OPTION: Json = {"prices": {"type": "dict", "default": {}}}
COST_OPTION: Json = {"with_cost": {"type": "bool", "default": False}}


def parse_prices(given: Json | None) -> dict[str, float]:
    prices = {}
    for kind, price in by_name(given or {}, "the prices").items():
        try:
            prices[kind] = float(price)
        except (TypeError, ValueError):
            prices[kind] = -1
        if isinstance(price, bool) or not 0 <= prices[kind] < math.inf:
            raise FleetError(f"The declared price of {kind} is '{price}'. Give USD for one machine and hour, like 3.2.")
    return prices
