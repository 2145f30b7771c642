"""VMs and their operations. Time moves them on whenever somebody looks."""

from __future__ import annotations

import re
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from lab.calls import Refusal
from lab.crusoe.catalog import IMAGES, LOCATIONS, PRODUCTS, Settings
from lab.web import Json


@dataclass
class Instance:
    name: str
    type: str
    location: str
    project: str
    listed_at: float
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    created: float = field(default_factory=time.time)
    # Ids of attached data disks.
    volumes: list[str] = field(default_factory=list)
    # The state until a moment, and the state from then on.
    course: tuple[str, float, str] = ("STATE_RUNNING", 0.0, "STATE_RUNNING")

    @property
    def state(self) -> str:
        return self.course[0] if time.time() < self.course[1] else self.course[2]

    @property
    def live(self) -> bool:
        return self.state != "STATE_DELETED"


class Instances:
    """Each public method that takes `params` answers the operation of its name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.all: dict[str, Instance] = {}
        # By id: the VM, when the operation ends, and its error.
        self._operations: dict[str, tuple[str, float, Json | None]] = {}

    def list_capacities(self, params: Json) -> Json:
        items = [
            {"type": name, "location": location, "quantity": 0 if name in self._settings.sold_out else 4}
            for name in PRODUCTS
            for location in LOCATIONS
        ]
        return {"items": [item for item in items if params.get("location") in (None, item["location"])]}

    def list_images(self, _params: Json) -> Json:
        common = {"description": "An image", "created_at": _time(0)}
        return {
            "items": [
                common | {"id": str(uuid.UUID(int=number)), "name": name, "tags": tags, "locations": locations}
                for number, (name, tags, locations) in enumerate(IMAGES)
            ]
        }

    def list_vms(self, params: Json) -> Json:
        vms = [
            vm
            for vm in self.all.values()
            if vm.project == params["project_id"] and time.time() >= vm.listed_at and self._remembered(vm)
        ]
        start = int(params.get("next_token", 0))
        if start and params.get("sort") != "created_at":
            vms.reverse()  # Unsorted pages repeat some entries and skip others.
        end = start + self._settings.page_size
        return {"items": [shown(vm) for vm in vms[start:end]], "next_page_token": str(end) if end < len(vms) else ""}

    def get_vm(self, params: Json) -> Json:
        return shown(self._find(params))

    def create_vm(self, params: Json) -> Json:
        settings = self._settings
        if not all(params.get(key) for key in ("name", "type", "location", "ssh_public_key")):
            raise Refusal("bad_request", "a required field is missing")
        if params["type"] not in PRODUCTS or params["location"] not in LOCATIONS:
            raise Refusal("bad_request", "unknown type or location")
        if "image" in params and params["image"] not in _images_in(params["location"]):
            raise Refusal("bad_request", "unknown image")
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", params["name"]):
            raise Refusal("bad_request", "invalid name")
        if settings.unique_names and any(vm.live and vm.name == params["name"] for vm in self.all.values()):
            raise Refusal("bad_request", "the name is taken")
        if params["type"] in settings.sold_out | settings.refused:
            if settings.refuses_at_once:
                raise Refusal("bad_request", "out of stock")
            return self.operate(str(uuid.uuid4()), {"code": "out_of_stock", "message": "out of stock"})
        listed_at = time.time() + settings.listing_delay
        vm = Instance(params["name"], params["type"], params["location"], params["project_id"], listed_at)
        self.all[vm.id] = vm
        return self._move(vm, "STATE_PROVISIONING", "STATE_RUNNING")

    def update_vm(self, params: Json) -> Json:
        vm = self._find(params)
        if (params["action"], vm.state) == ("STOP", "STATE_RUNNING"):
            return self._move(vm, "STATE_RUNNING", self._settings.stopped_state)
        if (params["action"], vm.state) != ("START", self._settings.stopped_state):
            raise Refusal("bad_request", f"cannot {params['action']} a VM in {vm.state}")
        if vm.type in self._settings.sold_out:
            return self.operate(vm.id, {"code": "out_of_stock", "message": "out of stock"})
        return self._move(vm, vm.state, "STATE_RUNNING")

    def delete_vm(self, params: Json) -> Json:
        vm = self._find(params)
        return self._move(vm, "STATE_DELETING" if vm.live else vm.state, "STATE_DELETED")

    def list_vm_operations(self, params: Json) -> Json:
        ids = [key for key, entry in self._operations.items() if params.get("resource_id") in (None, entry[0])]
        return {"items": [self._operation(key) for key in ids]}

    def get_vm_operation(self, params: Json) -> Json:
        if params["operation_id"] not in self._operations:
            raise Refusal("403", "unauthorized", 403)
        return self._operation(params["operation_id"])

    def _remembered(self, vm: Instance) -> bool:
        return vm.live or self._settings.keeps_deleted

    def _find(self, params: Json) -> Instance:
        vm = self.all.get(params["vm_id"])
        if vm is None or vm.project != params["project_id"] or not self._remembered(vm):
            status = self._settings.missing_status
            raise Refusal(str(status), "not_found" if status == 404 else "unauthorized", status)
        return vm

    def _move(self, vm: Instance, meanwhile: str, outcome: str) -> Json:
        vm.course = (meanwhile, time.time() + self._settings.operation_seconds, outcome)
        return self.operate(vm.id, None)

    def operate(self, vm_id: str, error: Json | None) -> Json:
        key = str(uuid.uuid4())
        self._operations[key] = (vm_id, time.time() + self._settings.operation_seconds, error)
        return {"operation": self._operation(key)}

    def _operation(self, key: str) -> Json:
        vm_id, ends, error = self._operations[key]
        common = {"operation_id": key, "metadata": {"id": vm_id}, "started_at": _time(ends), "completed_at": ""}
        if time.time() < ends:
            return common | {"state": "IN_PROGRESS"}
        return common | {
            "state": "FAILED" if error else "SUCCEEDED",
            "completed_at": _time(ends),
            "result": error or {},
        }


def _images_in(location: str) -> set[str]:
    here = [(name, tags) for name, tags, places in IMAGES if {location, location.rpartition("-")[0]} & set(places)]
    return {spelling for name, tags in here for tag in tags for spelling in (name, f"{name}:{tag}")}


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def shown(vm: Instance) -> Json:
    dates = {"created_at": _time(vm.created), "updated_at": _time(vm.created), "location": vm.location}
    disk = dates | {"type": "persistent-ssd", "size": "128GiB", "block_size": 4096, "mode": "read-write"}
    disks = [
        disk | {"id": key, "name": key, "serial_number": key, "attachment_type": kind}
        for key, kind in [(f"os-{vm.id}", "os"), *((key, "data") for key in vm.volumes)]
    ]
    public = {"address": "127.0.0.1" if vm.state == "STATE_RUNNING" else "", "id": vm.id, "type": "dynamic"}
    interface = dict.fromkeys(("id", "name", "network", "subnet", "mac_address", "external_dns_name"), "lab")
    interface |= {"interface_type": "ethernet"}
    addresses = {"ips": [{"private_ipv4": {"address": "127.0.0.2"}, "public_ipv4": public}]}
    return (
        dates
        | {"id": vm.id, "name": vm.name, "type": vm.type, "state": vm.state, "project_id": vm.project, "disks": disks}
        | {"network_interfaces": [interface | addresses], "host_channel_adapters": [], "maintenance_policy": "manual"}
    )
