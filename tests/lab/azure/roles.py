"""Which actions a request is authorised by, as Azure's list of resource provider operations has them."""

from __future__ import annotations

from collections.abc import Iterator

from lab import permissions
from lab.azure.catalog import require
from lab.web import Json

VERBS = {"GET": "read", "PUT": "write", "DELETE": "delete"}
# A write that names another resource in one of these properties also needs an action on that resource.
LINKED = {
    "vnetSubnetID": "Microsoft.Network/virtualNetworks/subnets/join/action",
    "podSubnetID": "Microsoft.Network/virtualNetworks/subnets/join/action",
    "capacityReservationGroupID": "Microsoft.Compute/capacityReservationGroups/write",
    "networkSecurityGroup": "Microsoft.Network/networkSecurityGroups/join/action",
    "natGateway": "Microsoft.Network/natGateways/join/action",
    "routeTable": "Microsoft.Network/routeTables/join/action",
}


def authorise(method: str, path: str, properties: Json) -> None:
    for action, code in needs(method, path, properties):
        message = f"The client does not have authorization to perform action '{action}'."
        require(action.lower() in permissions.azure_actions(), message, code, 403)


def needs(method: str, path: str, properties: Json) -> Iterator[tuple[str, str]]:
    # After the provider's name, a path has a type and a name by turns.
    provider, *parts = path.rpartition("/providers/")[2].split("/")
    yield "/".join((provider, *parts[::2], VERBS.get(method, "action"))), "AuthorizationFailed"
    yield from ((action, "LinkedAuthorizationFailed") for key, action in LINKED.items() if properties.get(key))
