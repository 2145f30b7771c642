"""Buys and cancels the reservations of a cluster's pools, each through a journal record of its own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from ...._core.deadline import Deadline
from ...._core.errors import ServiceError
from ...._core.marks import TAG_PREFIX, TOKEN_TAG, Mark
from ...._core.values import Json
from ...._journal.acquire import Acquirer
from ...._journal.entry import record_key
from ...._journal.ledger import Attempt, Ledger, Observation, Phase, Status
from ...._journal.records import Journal
from ...._journal.send import Refused, made_nothing
from ..cluster import GkeCluster
from ..compute import Failed
from ..reservation import LOCATION_TAG, Reservation
from .spec import ClusterSpec

RECORD_KIND = "gce-reservation"
# A request that got no answer is sent again with its own id and name, so it needs only a short search.
SETTLE_SECONDS = 5.0
SHORTAGES = ("ZONE_RESOURCE_POOL_EXHAUSTED", "QUOTA_EXCEEDED")


class PoolReservation:
    def __init__(self, cluster: GkeCluster, spec: ClusterSpec, pool: str, journal: Journal, deadline: Deadline) -> None:
        def key_of(mark: Mark) -> str:
            return record_key(mark.fleet, RECORD_KIND, cluster.location, cluster.name, mark.name)

        self._compute, self._location, self._mark = cluster.compute, cluster.location, spec.label_mark(pool)
        self.entry = journal.record(replace(spec.mark, name=pool), key_of, deadline)
        self.acquirer = Acquirer(self, self.entry, cluster.login.project, SETTLE_SECONDS)
        self._seen: dict[str, Reservation] = {}

    def ledger(self, recorded: Sequence[Attempt], listed: Sequence[Reservation]) -> Ledger:
        self._seen |= {each.id: each for each in listed}
        ids = {each.id for each in listed}
        gone = [self._ending(each) for each in recorded if each.status is Status.HELD and each.id not in ids]
        return self.acquirer.ledger(recorded, [*(each.observation for each in listed), *filter(None, gone)])

    def _ending(self, held: Attempt) -> Observation | None:
        """Confirm that a reservation which was once usable has gone. A deleted one leaves no trace in the list."""
        if not (held.request and held.id) or held.account != self._compute.login.project:
            return None
        found = self._compute.find(f"/zones/{held.request['zone']}/reservations/{held.request['name']}")
        if found and str(found["id"]) == held.id:
            return None
        return Observation(held.id, held.token, held.sent_at, Phase.CANCELLED, "deleted", in_use=False)

    def create(self, request: Json, token: str) -> str:
        zone = request["zone"]
        body = {
            "name": request["name"],
            "description": json.dumps(self._mark.fields(TAG_PREFIX) | {TOKEN_TAG: token, LOCATION_TAG: self._location}),
            # Or any matching VM of the project would take the pool's machines.
            "specificReservationRequired": True,
            "specificReservation": {
                "count": str(request["instance_count"]),
                "instanceProperties": request["properties"],
            },
        }
        try:
            operation = self._compute.start("POST", f"/zones/{zone}/reservations", body, token)
        except ServiceError as error:
            # A sign-in can end between two tries, and then says nothing about the first.
            if made_nothing(error) and error.status != 401:
                raise Refused(f"Cannot reserve for the node pool {self._mark.name}. {error}", error.code) from error
            raise
        try:
            self._compute.finish(zone, operation, self.entry.read)
        except Failed as error:
            raise Refused(str(error), error.code, try_next=error.code.startswith(SHORTAGES)) from None
        return str(self._compute.call("GET", f"/zones/{zone}/reservations/{request['name']}")["id"])

    def release(self, resource_id: str) -> None:
        held = self._seen[resource_id]
        try:
            self._compute.finish(held.zone, self._compute.start("DELETE", held.path, None), self.entry.read)
        except ServiceError as error:
            if error.status != 404:
                raise
