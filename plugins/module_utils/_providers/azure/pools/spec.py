"""What the user declares about a cluster's node pools."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ...._core.environment import variable
from ...._core.errors import FleetError
from ...._core.marks import Mark
from ...._core.module import ADOPT_OPTION, BUSY_OPTION, FLEET_MOVE_OPTION, REPLACE_OPTION, STATE_OPTION
from ...._core.options import SECONDS, validated
from ...._core.values import Json, named
from ...._kube.connection import kubeconfig_secrets
from ..osmo.spec import OSMO_OPTIONS
from ..pool_map import NodePool, parse_pools, resource_id, successors
from .info import CLUSTER_NAME_OPTIONS

POOLS_OPTIONS: Json = {
    "fleet": {"type": "str", "required": True},
    "node_pools": {"type": "dict", "required": True},
    "purge": {"type": "bool", "default": False},
    "network_security_group_id": {"type": "str"},
    "nat_gateway_id": {"type": "str"},
    "osmo": {"type": "dict"},
    **CLUSTER_NAME_OPTIONS,
    **STATE_OPTION,
    **REPLACE_OPTION,
    **ADOPT_OPTION,
    **FLEET_MOVE_OPTION,
    **BUSY_OPTION,
    # One task makes, drains and deletes pools, and Azure takes minutes over each.
    "wait_timeout": {"type": "int", "default": 3600, **SECONDS},
}
# A subnet's field, with the option that sets it and the kind of resource that it names.
ATTACHMENTS = {
    "networkSecurityGroup": ("network_security_group_id", "networkSecurityGroups"),
    "natGateway": ("nat_gateway_id", "natGateways"),
}


@dataclass(frozen=True)
class AksSpec:
    fleet: str
    cluster: str
    pools: Mapping[str, NodePool]
    teardown: bool = False
    purge: bool = False
    attachments: Mapping[str, str] = field(default_factory=dict)
    allow_adopt: bool = False
    former_fleet: str = ""

    @classmethod
    def from_options(cls, options: Json) -> AksSpec:
        attachments = {}
        for key, (option, kind) in ATTACHMENTS.items():
            try:
                if options[option]:
                    attachments[key] = resource_id(kind)(options[option])
            except ValueError as error:
                raise FleetError(f"{option} is '{options[option]}'. It must be {error}.") from None
        fleet, cluster = (named(options[option], option) for option in ("fleet", "cluster_name"))
        pools = parse_pools(options["node_pools"])
        teardown, former = options["state"] == "absent", (options["fleet_moved_from"] or "").strip()
        return cls(fleet, cluster, pools, teardown, options["purge"], attachments, options["allow_adopt"], former)

    def mark(self, name: str = "") -> Mark:
        return Mark(self.fleet, self.cluster, name, self.former_fleet)

    @property
    def staying(self) -> dict[str, NodePool]:
        return {name: pool for name, pool in self.pools.items() if pool.present and not self.teardown}

    @property
    def leaving(self) -> dict[str, str]:
        """Map each pool that the declaration says must go to the reason."""
        absent = {name: "it is declared absent" for name in self.pools if name not in self.staying}
        replaced = {old: f"{new} replaces it" for old, new in successors(self.pools).items()}
        return (
            dict.fromkeys([*absent, *replaced], "the pools are declared absent") if self.teardown else absent | replaced
        )


def osmo_options(given: Json) -> Json:
    """Validate the `osmo` option and fill in its defaults, as osmo_pools does with its own options."""
    return validated(OSMO_OPTIONS, given, "osmo")


def find_secrets(options: Json) -> Iterator[str]:
    yield from kubeconfig_secrets(options)
    osmo = options.get("osmo")
    if isinstance(osmo, Mapping):
        # Strip the keys as osmo_options will.
        yield from (str(value) for key, value in osmo.items() if str(key).strip() == "token" and value is not None)
    yield variable("OSMO_TOKEN")
