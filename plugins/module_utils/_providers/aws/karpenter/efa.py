"""Lays out the network interfaces that give an instance type all its EFA devices. Pure."""

from __future__ import annotations

from ...._core.errors import FleetError
from ...._core.values import Json, dig


def network_interfaces(instance_type: str, description: Json) -> list[Json]:
    """Follow AWS's layout that uses one address: an ordinary interface, and one for EFA alone on each card."""
    network = dig(description, "NetworkInfo", default={})
    count, cards = dig(network, "EfaInfo", "MaximumEfaInterfaces", default=0), network.get("MaximumNetworkCards", 1)
    if not count:
        raise FleetError(f"A {instance_type} has no EFA. Remove efa, or reserve a type that has it.")
    # A p6e shares bandwidth between pairs of cards, so AWS leaves the choice among them to the user.
    if instance_type.startswith("p6e") or count not in (cards, cards - 1):
        raise FleetError(
            f"A {instance_type} has no one layout for EFA. Remove efa, and give networkInterfaces in class_overrides."
        )
    # Where one card has no EFA, it is the first.
    places = [(0, 0, "interface"), *((card, int(card == 0), "efa-only") for card in range(cards - count, cards))]
    return [dict(zip(("networkCardIndex", "deviceIndex", "interfaceType"), place)) for place in places]
