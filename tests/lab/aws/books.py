"""EC2's own books: the reservations and instances that exist, whatever any caller was told."""

from __future__ import annotations

import secrets
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from lab.aws.identity import ACCOUNT, ZONES
from lab.calls import Refusal
from lab.rented import Machine
from lab.web import Json

Capacity = Literal["available", "none", "failed", "quota"]


def now() -> datetime:
    return datetime.now(UTC)


@dataclass
class Reservation:
    instance_type: str
    zone: str
    count: int = 1
    tags: dict[str, str] = field(default_factory=dict)
    match_criteria: str = "open"
    end_date: datetime | None = None
    account: str = ACCOUNT.id
    platform: str = "Linux/UNIX"
    settled_state: str = "active"
    pending_seconds: float = 0
    token: str | None = None
    # Only a Capacity Block has one.
    start_date: datetime | None = None
    shared_with: tuple[str, ...] = ()
    request: Json = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"cr-0{secrets.token_hex(8)}")
    created: datetime = field(default_factory=now)

    @property
    def age(self) -> float:
        return (now() - self.created).total_seconds()

    @property
    def state(self) -> str:
        if self.age < self.pending_seconds:
            return "payment-pending" if self.start_date else "pending"
        if self.settled_state == "active" and self.start_date and self.start_date > now():
            return "scheduled"
        if self.settled_state == "active" and self.end_date and self.end_date <= now():
            return "expired"
        return self.settled_state

    @property
    def is_live(self) -> bool:
        return self.state in ("pending", "payment-pending", "scheduled", "active")

    def end(self, state: str) -> None:
        self.settled_state, self.pending_seconds = state, 0


@dataclass
class Instance:
    instance_type: str
    zone: str
    tags: dict[str, str] = field(default_factory=dict)
    reservation: Reservation | None = None
    spot: bool = False
    # Launched by AWS itself, as on Auto Mode.
    managed: bool = False
    account: str = ACCOUNT.id
    gone_at: datetime | None = None
    id: str = field(default_factory=lambda: f"i-0{secrets.token_hex(8)}")
    created: datetime = field(default_factory=now)
    # For one that RunInstances made.
    machine: Machine | None = None

    @property
    def state(self) -> str:
        if machine := self.machine:
            if machine.phase == "sold out" or not machine.live:
                return "terminated"
            return "shutting-down" if machine.ends_at else {"booting": "pending"}.get(machine.phase, machine.phase)
        if self.gone_at is None:
            return "running"
        return "terminated" if self.gone_at <= now() else "shutting-down"

    @property
    def reservation_id(self) -> str | None:
        """An instance outlives its reservation, and then runs on demand."""
        holds_slot = self.reservation and self.reservation.state == "active" and self.state != "terminated"
        return self.reservation.id if self.reservation and holds_slot else None


@dataclass
class Ec2Settings:
    pending_seconds: float = 0.5
    page_size: int = 1000
    listing_lag: float = 0  # seconds for which a search misses a new reservation
    id_lag: float = 0  # seconds for which a new reservation's own id is unknown
    release_lag: float = 0  # seconds for which a reservation still counts an instance that has ended
    vcpu_quota: float = 10_000
    block_payment_fails: bool = False
    blocks_start_today: bool = False
    # The zone of each day's offering, from tomorrow on. By default each zone that sells the type has one.
    block_zones: tuple[str, ...] = ()
    # In USD for one instance. A type that is not here has no price.
    prices: dict[str, float] = field(default_factory=lambda: {"g6e.4xlarge": 3.00424, "g6e.2xlarge": 2.24208})
    # AWS does not document the rest, so the product has to work with either value.
    cancels_failed: bool = False
    cancels_pending: bool = False
    replays_dead_token: bool = True  # otherwise a token whose reservation has ended buys a new one
    token_spans_zones: bool = False  # otherwise the same token buys again in another zone
    shrinks_below_usage: bool = False
    quota_code: str = "InstanceLimitExceeded"
    wrong_state_code: str = "IncorrectCapacityReservationState"


class Ec2Books:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self.settings = Ec2Settings()
            self.reservations: dict[str, Reservation] = {}
            self.instances: dict[str, Instance] = {}
            self.offerings: dict[str, Json] = {}
            self.extensions: list[Json] = []
            self._capacity_rules: list[tuple[str | None, str | None, Capacity]] = []

    def set_capacity(self, outcome: Capacity, instance_type: str | None = None, zone: str | None = None) -> None:
        """What asking for a type in a zone leads to. None stands for any, and the latest rule wins."""
        self._capacity_rules.insert(0, (instance_type, zone, outcome))

    def capacity(self, instance_type: str, zone: str) -> Capacity:
        for rule_type, rule_zone, outcome in self._capacity_rules:
            if rule_type in (None, instance_type) and rule_zone in (None, zone):
                return outcome
        return "available"

    def add_reservation(
        self, instance_type: str = "g6e.4xlarge", zone: str = ZONES[0], **fields: object
    ) -> Reservation:
        reservation = Reservation(instance_type, zone, **fields)
        with self.lock:
            self.reservations[reservation.id] = reservation
        return reservation

    def live_reservations(self) -> list[Reservation]:
        """Those that bill, or are about to."""
        with self.lock:
            return [each for each in self.reservations.values() if each.is_live]

    def live_instances(self) -> list[Instance]:
        with self.lock:
            return [each for each in self.instances.values() if each.state != "terminated"]

    def used(self, reservation: Reservation) -> int:
        since = now() - timedelta(seconds=self.settings.release_lag)
        ended = (each for each in list(self.instances.values()) if each.state == "terminated" and each.gone_at)
        lingering = sum(each.reservation is reservation and each.gone_at > since for each in ended)
        return lingering + sum(instance.reservation_id == reservation.id for instance in self.live_instances())

    def free(self, reservation: Reservation) -> int:
        return max(0, reservation.count - self.used(reservation)) if reservation.state == "active" else 0

    def cancel(self, reservation_id: str) -> None:
        self.reservations[reservation_id].end("cancelled")

    def expire(self, reservation_id: str) -> None:
        self.reservations[reservation_id].end("expired")

    def launch(self, instance: Instance) -> Instance:
        with self.lock:
            if instance.reservation and not self.free(instance.reservation):
                raise Refusal("ReservationCapacityExceeded", f"{instance.reservation.id} has no free capacity.")
            self.instances[instance.id] = instance
        return instance

    def occupy(self, reservation_id: str, tags: dict[str, str] | None = None) -> Instance:
        """Launch someone's instance into a reservation."""
        held = self.reservations[reservation_id]
        return self.launch(Instance(held.instance_type, held.zone, tags or {}, held, account=held.account))

    def terminate(self, instance_id: str, seconds: float = 0) -> None:
        instance = self.instances[instance_id]
        instance.gone_at = instance.gone_at or now() + timedelta(seconds=seconds)
