"""What the project holds: clusters, pools, their groups of instances, and reservations."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field

from lab.calls import Refusal
from lab.cluster.api import timestamp
from lab.cluster.cluster import Cluster
from lab.google.catalog import COMPUTE_LINK, CONTAINER_LINK, VERSION
from lab.google.operations import Operation
from lab.web import Json


def new_id() -> str:
    return str(secrets.randbits(63))


@dataclass(eq=False)
class Reservation:
    name: str
    zone: str
    machine_type: str
    count: int
    # The request that made it, with its instanceProperties complete.
    fields: Json
    status: str = "CREATING"
    id: str = field(default_factory=new_id)
    created: str = field(default_factory=timestamp)

    @property
    def specific(self) -> bool:
        return bool(self.fields.get("specificReservationRequired"))

    @property
    def link(self) -> str:
        return f"{COMPUTE_LINK}/zones/{self.zone}/reservations/{self.name}"


@dataclass(eq=False)
class Instance:
    """A place in a group. It is a machine, and is billed, only while it is `running`."""

    name: str
    zone: str
    pool: Pool = field(repr=False)
    machine_type: str = ""
    running: bool = False
    action: str = "CREATING"
    # When its action began, on the monotonic clock.
    since: float = 0
    id: str = ""
    reservation: Reservation | None = None
    error: Refusal | None = None

    @property
    def link(self) -> str:
        return f"{COMPUTE_LINK}/zones/{self.zone}/instances/{self.name}"


@dataclass(eq=False)
class Group:
    base_name: str
    zone: str
    pool: Pool = field(repr=False)
    members: list[Instance] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.base_name}-grp"

    @property
    def link(self) -> str:
        return f"{COMPUTE_LINK}/zones/{self.zone}/instanceGroupManagers/{self.name}"

    @property
    def wanted(self) -> list[Instance]:
        return [each for each in self.members if each.action != "DELETING"]

    def add(self) -> Instance:
        name = f"{self.base_name}-{secrets.token_hex(2)}"
        if any(each.name == name for each in self.members):
            return self.add()
        self.members.append(Instance(name, self.zone, self.pool))
        return self.members[-1]


@dataclass(eq=False)
class Pool:
    cluster: GkeCluster = field(repr=False)
    # As the API spells them.
    fields: Json
    status: str = "PROVISIONING"
    conditions: list[Json] = field(default_factory=list)
    etag: str = ""
    operation: Operation | None = None
    groups: dict[str, Group] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.fields["name"]

    @property
    def config(self) -> Json:
        return self.fields["config"]

    @property
    def accelerator(self) -> Json:
        return next(iter(self.config.get("accelerators", [])), {})

    @property
    def preemptible(self) -> bool:
        return any(self.config.get(key) for key in ("spot", "preemptible", "flexStart"))

    @property
    def busy(self) -> bool:
        return bool(self.operation and self.operation.running)

    @property
    def members(self) -> list[Instance]:
        return [each for group in self.groups.values() for each in group.members]

    @property
    def instances(self) -> list[Instance]:
        return [each for each in self.members if each.running]

    @property
    def targets(self) -> dict[str, int]:
        """Each zone's target size."""
        return {zone: len(group.wanted) for zone, group in self.groups.items()}

    @property
    def link(self) -> str:
        return f"{self.cluster.link}/nodePools/{self.name}"

    def shown(self) -> Json:
        return self.fields | {
            "status": self.status,
            "conditions": self.conditions,
            "statusMessage": self.conditions[-1]["message"] if self.conditions else "",
            "etag": self.etag,
            "selfLink": self.link,
            "instanceGroupUrls": [group.link for group in self.groups.values()],
        }


@dataclass(eq=False)
class GkeCluster:
    name: str
    location: str
    zones: list[str]
    # With none, instances become no Nodes.
    control_plane: Cluster | None
    autopilot: bool
    release_channel: str | None
    version: str = VERSION
    status: str = "RUNNING"
    # In place of the control plane's address.
    endpoint: str | None = None
    # The scope of a maintenance exclusion that is in force.
    exclusion: str | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(32))
    pools: dict[str, Pool] = field(default_factory=dict)

    @property
    def link(self) -> str:
        kind = "zones" if self.location in self.zones else "locations"
        return f"{CONTAINER_LINK}/{kind}/{self.location}/clusters/{self.name}"
