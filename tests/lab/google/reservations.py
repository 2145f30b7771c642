"""Compute Engine's reservations, and the work of their operations."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable

from lab.calls import Refusal
from lab.cluster.api import age
from lab.google.books import Reservation
from lab.google.capacity import Capacity
from lab.google.catalog import ATTACHABLE, COMPUTE_LINK, LOCAL_SSD_GB, MACHINE_TYPES, Settings, require
from lab.web import Json

Work = Callable[[], None]
_FIELDS = {"name", "description", "zone", "specificReservation", "specificReservationRequired", "deleteAtTime"}
_IN_USE = "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"


def bundled(machine_type: str) -> Json:
    """Give the instanceProperties that a machine type comes with."""
    size = MACHINE_TYPES[machine_type]
    gpus = [{"acceleratorType": size.accelerator, "acceleratorCount": size.gpus}] if size.gpus else []
    disks = [{"diskSizeGb": str(LOCAL_SSD_GB), "interface": "NVME"}] * size.local_ssds
    parts = {"machineType": machine_type, "guestAccelerators": gpus, "localSsds": disks}
    return {key: value for key, value in parts.items() if value}


class Reservations:
    def __init__(self, settings: Settings, capacity: Capacity) -> None:
        self._settings, self._capacity = settings, capacity

    def tick(self) -> None:
        for each in list(self._capacity.reservations):
            if each.status == "READY" and "deleteAtTime" in each.fields and age(each.fields["deleteAtTime"]) >= 0:
                self._remove(each)

    def find(self, zone: str, name: str) -> Reservation | None:
        return next((each for each in self._capacity.reservations if (each.zone, each.name) == (zone, name)), None)

    def shown(self, reservation: Reservation) -> Json:
        count, used = str(reservation.count), str(len(self._capacity.users(reservation)))
        counts = {"count": count, "assuredCount": count, "inUseCount": used}
        return reservation.fields | {
            "kind": "compute#reservation",
            "id": reservation.id,
            "creationTimestamp": reservation.created,
            "selfLink": reservation.link,
            "zone": f"{COMPUTE_LINK}/zones/{reservation.zone}",
            "status": reservation.status,
            "specificReservationRequired": reservation.specific,
            "specificReservation": reservation.fields["specificReservation"] | counts,
        }

    def create(self, zone: str, body: Json) -> Work:
        fields, name = copy.deepcopy(body), body.get("name", "")
        require(body.keys() <= _FIELDS, f"Unknown fields: {sorted(body.keys() - _FIELDS)}.", "invalid")
        require(re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name), f"Invalid name '{name}'.", "invalid")
        require(not self.find(zone, name), f"The resource '{name}' already exists", "alreadyExists", 409)
        require("deleteAtTime" not in body or _is_ahead(body["deleteAtTime"]), "Invalid deleteAtTime.", "invalid")
        specific = fields.get("specificReservation", {})
        properties = specific["instanceProperties"] = self._checked(zone, specific.get("instanceProperties", {}))
        reservation = Reservation(name, zone, properties["machineType"], _count(specific.get("count")), fields)
        self._capacity.reservations.append(reservation)

        def work() -> None:
            try:
                self._capacity.take((zone, reservation.machine_type, False), reservation.count)
            except Refusal:
                self._remove(reservation)
                raise
            reservation.status = "READY"
            self._capacity.reserved.append(reservation)

        return work

    def resize(self, reservation: Reservation, body: Json) -> Work:
        count = _count(body.get("specificSkuCount"))
        _hold(reservation, "UPDATING")

        def work() -> None:
            reservation.status = "READY"
            if count > reservation.count:
                self._capacity.take((reservation.zone, reservation.machine_type, False), count - reservation.count)
            self._let_go(reservation, count)
            reservation.count = count

        return work

    def delete(self, reservation: Reservation) -> Work:
        _hold(reservation, "DELETING")

        def work() -> None:
            reservation.status = "READY"
            self._let_go(reservation, 0)
            self._remove(reservation)

        return work

    def _let_go(self, reservation: Reservation, kept: int) -> None:
        """Turn out the machines above a count. Those that named the reservation cannot be."""
        surplus = self._capacity.users(reservation)[kept:]
        require(not (surplus and reservation.specific), f"The reservation '{reservation.name}' is in use.", _IN_USE)
        for instance in surplus:
            instance.reservation = None

    def _remove(self, reservation: Reservation) -> None:
        for instance in self._capacity.users(reservation):
            instance.reservation = None
        self._capacity.reservations.remove(reservation)

    def _checked(self, zone: str, properties: Json) -> Json:
        name = properties.get("machineType", "")
        require(self._settings.offers(zone, name), f"The machine type '{name}' is not in the zone {zone}.", "invalid")
        own = bundled(name)
        if self._settings.completes_reservations:
            properties = own | properties
        gpus = properties.get("guestAccelerators", [])
        for each in gpus:
            each["acceleratorCount"] = int(each.get("acceleratorCount", 0))
        attached = {(each.get("acceleratorType"), each["acceleratorCount"]) for each in gpus}
        fits = attached <= ATTACHABLE if name.startswith("n1-") else gpus == own.get("guestAccelerators", [])
        require(fits, f"The guestAccelerators do not fit the machine type {name}.", "invalid")
        disks = [each | {"diskSizeGb": str(each.get("diskSizeGb"))} for each in properties.get("localSsds", [])]
        require(disks == own.get("localSsds", disks), f"The localSsds do not fit the machine type {name}.", "invalid")
        return properties | ({"localSsds": disks} if disks else {})


def _hold(reservation: Reservation, status: str) -> None:
    require(reservation.status == "READY", f"The resource '{reservation.name}' is not ready", "resourceNotReady")
    reservation.status = status


def _count(value: object) -> int:
    require(str(value).isdigit() and 1 <= int(str(value)) <= 1000, "The count must be from 1 to 1000.", "invalid")
    return int(str(value))


def _is_ahead(moment: str) -> bool:
    try:
        return age(moment) < 0
    except (TypeError, ValueError):
        return False
