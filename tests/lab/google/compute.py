"""The Compute API: one public method for each operation in `routes`."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable

from lab.google.books import Group, Instance, Reservation
from lab.google.capacity import Capacity
from lab.google.catalog import ALL_ZONES, COMPUTE_LINK, MACHINE_TYPES, PROJECT, Settings, require
from lab.google.groups import Groups
from lab.google.operations import Operation, Operations
from lab.google.reservations import Reservations, Work
from lab.google.wire import page
from lab.web import Json

_NO_REQUEST_ID = "00000000-0000-0000-0000-000000000000"


class Compute:
    def __init__(self, settings: Settings, capacity: Capacity, operations: Operations, groups: Groups) -> None:
        self._groups = groups
        self._settings, self._capacity, self._operations = settings, capacity, operations
        self.reservations = Reservations(settings, capacity)

    def get_machine_type(self, params: Json) -> Json:
        zone, name = params["zone"], params["name"]
        _require_found(self._settings.offers(zone, name), "machineTypes", params)
        size = MACHINE_TYPES[name]
        shown = {"kind": "compute#machineType", "name": name, "zone": zone, "guestCpus": size.cpus}
        shown |= {"memoryMb": size.memory_gb * 1024, "selfLink": f"{COMPUTE_LINK}/zones/{zone}/machineTypes/{name}"}
        if size.gpus:
            shown["accelerators"] = [{"guestAcceleratorType": size.accelerator, "guestAcceleratorCount": size.gpus}]
        if size.local_ssds:
            shown["bundledLocalSsds"] = {"defaultInterface": "NVME", "partitionCount": size.local_ssds}
        return shown

    def get_zone_operation(self, params: Json) -> Json:
        found = [each for each in self._operations.of("compute", params["zone"]) if each.name == params["name"]]
        _require_found(found, "operations", params)
        return found[0].shown()

    def get_group(self, params: Json) -> Json:
        group = self._group(params)
        actions = Counter(each.action.lower() for each in group.members)
        return {
            "kind": "compute#instanceGroupManager",
            "name": group.name,
            "zone": f"{COMPUTE_LINK}/zones/{group.zone}",
            "selfLink": group.link,
            "baseInstanceName": group.base_name,
            "targetSize": len(group.wanted),
            "currentActions": {name: actions[name] for name in ("none", "creating", "recreating", "deleting")},
            "status": {"isStable": actions.keys() <= {"none"}},
        }

    def list_instances(self, params: Json) -> Json:
        # A group's default is not to page this list.
        members = self._group(params).members
        return {"managedInstances": [_managed(each) for each in members]} if members else {}

    def delete_instances(self, params: Json) -> Json:
        return self._mark(params, "deleteInstances", "DELETING")

    def recreate_instances(self, params: Json) -> Json:
        return self._mark(params, "recreateInstances", "RECREATING")

    def resize_group(self, params: Json) -> Json:
        def begin() -> Work:
            group, size = self._group(params), int(params["size"])
            return lambda: self._groups.resize(group, size)

        return self._once(
            params, "compute.instanceGroupManagers.resize", f"instanceGroupManagers/{params['name']}", begin
        )

    def get_reservation(self, params: Json) -> Json:
        return self.reservations.shown(self._reservation(params))

    def list_reservations(self, params: Json) -> Json:
        items, more = self._page(params)
        return {"kind": "compute#reservationList", **({"items": items} if items else {}), **more}

    def list_all_reservations(self, params: Json) -> Json:
        items, more = self._page(params)
        scopes = {}
        for zone in ALL_ZONES:
            here = [each for each in items if each["zone"].endswith(zone)]
            scopes[f"zones/{zone}"] = {"reservations": here} if here else {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        return {"kind": "compute#reservationAggregatedList", "items": scopes, **more}

    def create_reservation(self, params: Json) -> Json:
        target = f"reservations/{params['body'].get('name')}"
        return self._once(params, "insert", target, lambda: self.reservations.create(params["zone"], params["body"]))

    def resize_reservation(self, params: Json) -> Json:
        def begin() -> Work:
            return self.reservations.resize(self._reservation(params), params["body"])

        return self._once(params, "resize", f"reservations/{params['name']}", begin)

    def delete_reservation(self, params: Json) -> Json:
        target = f"reservations/{params['name']}"
        return self._once(params, "delete", target, lambda: self.reservations.delete(self._reservation(params)))

    def _once(self, params: Json, kind: str, target: str, begin: Callable[[], Work]) -> Json:
        """Start an operation, unless its request id already has one, failed or not."""
        zone, request_id = params["zone"], params.get("requestId")
        if request_id is not None:
            valid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", request_id, re.IGNORECASE)
            require(valid and request_id != _NO_REQUEST_ID, "The requestId must be a UUID other than zero.", "invalid")
            for each in self._operations.of("compute", zone):
                if each.request_id == request_id and self._settings.remembers_request_ids:
                    return each.shown()
        link = f"{COMPUTE_LINK}/zones/{zone}/{target}"
        return self._operations.add(Operation("compute", kind, zone, link, begin(), request_id)).shown()

    def _mark(self, params: Json, method: str, action: str) -> Json:
        def begin() -> Work:
            group, body = self._group(params), params["body"]
            require(body.get("instances"), "The field 'instances' is required.", "required")
            chosen = []
            for url in body["instances"]:
                found = [
                    each for each in group.wanted if f"/{url}".endswith(f"/zones/{each.zone}/instances/{each.name}")
                ]
                skipped = action == "DELETING" and body.get("skipInstancesOnValidationError")
                require(found or skipped, f"'{url}' is not a member of the group, or is being deleted.", "invalid")
                chosen += found

            def work() -> None:
                for instance in chosen:
                    instance.action, instance.since = action, time.monotonic()

            return work

        return self._once(
            params, f"compute.instanceGroupManagers.{method}", f"instanceGroupManagers/{params['name']}", begin
        )

    def _page(self, params: Json) -> tuple[list[Json], Json]:
        require("filter" not in params, "The lab does not model filters.", "invalid")
        held = [each for each in self._capacity.reservations if each.zone == params.get("zone", each.zone)]
        return page([self.reservations.shown(each) for each in held], params, self._settings.page_size)

    def _group(self, params: Json) -> Group:
        groups = (pool.groups.get(params["zone"]) for pool in self._capacity.pools)
        found = [group for group in groups if group and group.name == params["name"]]
        _require_found(found, "instanceGroupManagers", params)
        return found[0]

    def _reservation(self, params: Json) -> Reservation:
        found = self.reservations.find(params["zone"], params["name"])
        _require_found(found, "reservations", params)
        return found


def _managed(instance: Instance) -> Json:
    shown: Json = {"instance": instance.link, "name": instance.name, "currentAction": instance.action}
    if instance.running:
        shown |= {"id": instance.id, "instanceStatus": "RUNNING" if instance.action == "NONE" else "STOPPING"}
    if error := instance.error:
        shown["lastAttempt"] = {"errors": {"errors": [{"code": error.code, "message": error.message}]}}
    return shown


def _require_found(found: object, kind: str, params: Json) -> None:
    path = f"projects/{PROJECT}/zones/{params['zone']}/{kind}/{params['name']}"
    require(found, f"The resource '{path}' was not found", "notFound", 404)
