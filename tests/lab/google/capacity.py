"""Stock, quota and reservations: whether a machine can be had, and the record of each one that was."""

from __future__ import annotations

import dataclasses

from lab.calls import Refusal
from lab.google.books import GkeCluster, Instance, Pool, Reservation
from lab.google.catalog import PROJECT, REGION, require

STOCKOUT, QUOTA = "ZONE_RESOURCE_POOL_EXHAUSTED", "QUOTA_EXCEEDED"
# A zone, a machine type, and whether it is preemptible: Spot or flex-start.
Offer = tuple[str, str, bool]


class Capacity:
    def __init__(self, clusters: dict[str, GkeCluster]) -> None:
        self._clusters = clusters
        # How many more can be bought. A machine that is given back goes to another customer.
        self.stock: dict[Offer, int] = {}
        # How many can be held at once.
        self.quota: dict[Offer, int] = {}
        self.reservations: list[Reservation] = []
        self.bought: list[Instance] = []
        self.reserved: list[Reservation] = []

    @property
    def pools(self) -> list[Pool]:
        return [pool for cluster in self._clusters.values() for pool in cluster.pools.values()]

    @property
    def instances(self) -> list[Instance]:
        return [each for pool in self.pools for each in pool.instances]

    def users(self, reservation: Reservation) -> list[Instance]:
        return [each for each in self.instances if each.reservation is reservation]

    def source(self, pool: Pool, zone: str) -> Reservation | None:
        """Find the reservation for a pool's next machine, or None for the open market. Refuse if neither has one."""
        if reservation := self.free_reservation(pool, zone):
            return reservation
        only_reserved = _affinity(pool) in ("SPECIFIC_RESERVATION", "ANY_RESERVATION_THEN_FAIL")
        require(not only_reserved, "The specified reservations do not have available resources.", STOCKOUT, 503)
        self._check((zone, pool.config["machineType"], pool.preemptible), 1)
        return None

    def can_supply(self, pool: Pool, zone: str) -> bool:
        try:
            self.source(pool, zone)
        except Refusal:
            return False
        return True

    def supply(self, instance: Instance) -> None:
        pool = instance.pool
        instance.reservation = self.source(pool, instance.zone)
        instance.machine_type = pool.config["machineType"]
        if not instance.reservation:
            self.take((instance.zone, instance.machine_type, pool.preemptible), 1)
        instance.running = True
        self.bought.append(dataclasses.replace(instance))

    def take(self, offer: Offer, count: int) -> None:
        self._check(offer, count)
        if offer in self.stock:
            self.stock[offer] -= count

    def free_reservation(self, pool: Pool, zone: str) -> Reservation | None:
        usable = (each for each in self.reservations if each.zone == zone and may_use(pool, each))
        return next((each for each in usable if each.status == "READY" and len(self.users(each)) < each.count), None)

    def _check(self, offer: Offer, count: int) -> None:
        zone, machine_type, preemptible = offer
        if offer in self.quota:
            alike = [each for each in self.instances if (each.zone, each.machine_type, each.pool.preemptible) == offer]
            held = sum(not each.reservation for each in alike)
            held += sum(
                each.count
                for each in self.reservations
                if (each.zone, each.machine_type, False) == offer and each.status != "CREATING"
            )
            metric = f"{'PREEMPTIBLE_' * preemptible}{machine_type.partition('-')[0].upper()}_GPUS"
            message = f"Quota '{metric}' exceeded. Limit: {self.quota[offer]}.0 in region {REGION}."
            require(held + count <= self.quota[offer], message, QUOTA, 403)
        message = f"The zone 'projects/{PROJECT}/zones/{zone}' does not have enough resources available."
        require(self.stock.get(offer, count) >= count, message, STOCKOUT, 503)


def may_use(pool: Pool, reservation: Reservation) -> bool:
    properties = reservation.fields["specificReservation"]["instanceProperties"]
    reserved = [(each["acceleratorType"], each["acceleratorCount"]) for each in properties.get("guestAccelerators", [])]
    asked = [(each["acceleratorType"], int(each["acceleratorCount"])) for each in pool.config.get("accelerators", [])]
    if pool.preemptible or (pool.config["machineType"], asked) != (reservation.machine_type, reserved):
        return False
    if _affinity(pool) == "SPECIFIC_RESERVATION":
        names = (reservation.name, f"projects/{PROJECT}/reservations/{reservation.name}")
        return reservation.specific and any(name in pool.config["reservationAffinity"]["values"] for name in names)
    return _affinity(pool) != "NO_RESERVATION" and not reservation.specific


def _affinity(pool: Pool) -> str:
    return pool.config.get("reservationAffinity", {}).get("consumeReservationType", "ANY_RESERVATION")
