"""A Compute Engine reservation as Google shows it."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ..._core.marks import TAG_PREFIX, TOKEN_TAG, Mark
from ..._core.values import Json, dig, parse_time
from ..._journal.ledger import Observation, Phase

LOCATION_TAG = f"{TAG_PREFIX}location"


@dataclass(frozen=True)
class Reservation:
    id: str
    name: str
    zone: str
    machine_type: str
    count: int
    in_use: int
    status: str
    created: float
    # A reservation has no labels, so its description holds our mark and the token of its request.
    mark: Mark | None = None
    token: str = ""
    location: str = ""

    @classmethod
    def parse(cls, item: Json) -> Reservation:
        try:
            tags = dict(json.loads(item.get("description", "")))
        except (ValueError, TypeError):
            tags = {}
        held = item.get("specificReservation") or {}
        return cls(
            id=str(item["id"]),
            name=item["name"],
            zone=item["zone"].rpartition("/")[2],
            machine_type=dig(held, "instanceProperties", "machineType", default="").rpartition("/")[2],
            count=int(held.get("count", 0)),
            in_use=int(held.get("inUseCount", 0)),
            status=item.get("status", ""),
            created=parse_time(item["creationTimestamp"], "A reservation's date").timestamp(),
            mark=Mark.read(tags, TAG_PREFIX),
            token=tags.get(TOKEN_TAG, ""),
            location=tags.get(LOCATION_TAG, ""),
        )

    @property
    def path(self) -> str:
        return f"/zones/{self.zone}/reservations/{self.name}"

    def is_marked_for(self, cluster: str, location: str) -> bool:
        """Say whether some fleet bought it for this cluster. A cluster's name is unique only in its location."""
        return self.mark is not None and self.mark.cluster == cluster and self.location == location

    @property
    def observation(self) -> Observation:
        phases = {"READY": Phase.LIVE, "UPDATING": Phase.LIVE, "INVALID": Phase.FAILED}
        phase = phases.get(self.status, Phase.PENDING)
        return Observation(self.id, self.token, self.created, phase, self.status, bool(self.in_use))

    def describe(self) -> Json:
        owner = {"fleet": self.mark.fleet, "pool": self.mark.name} if self.mark else {"fleet": None, "pool": None}
        return {key: getattr(self, key) for key in ("id", "name", "zone", "machine_type", "count", "in_use")} | owner
