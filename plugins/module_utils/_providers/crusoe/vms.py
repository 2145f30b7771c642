"""Crusoe's VMs, behind the `Cloud` interface."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, some
from ..._core.values import Json, dig
from ..._journal.send import Refused, made_nothing
from ..._vm.cloud import (
    IMAGE_OPTIONS,
    SSH_PORT_OPTION,
    Cloud,
    Hardware,
    IsWanted,
    Offer,
    State,
    Vm,
    epoch,
    reading,
    ssh_port,
)
from .client import NAME_TAKEN, SHORTAGE, Crusoe
from .config import CRUSOE_OPTIONS

_CONNECTION: Json = CRUSOE_OPTIONS | {"api_url": {"type": "str"}}
OFFER_OPTIONS: Json = _CONNECTION | {"location": {"type": "str"}}
# By how a location's name begins.
COUNTRIES = {"us-": "us", "eu-iceland": "is", "eu-norway": "no"}
VMS = ("compute", "vms", "instances")
STATES = {
    "STATE_RUNNING": State.READY,
    "STATE_STOPPED": State.STOPPED,
    "STATE_SHUTOFF": State.STOPPED,
    "STATE_FAILED": State.FAILED,
    "STATE_CRASHED": State.FAILED,
    "STATE_DELETING": State.TERMINATING,
    "STATE_DELETED": State.TERMINATED,
}


class CrusoeCloud(Cloud):
    provider = "crusoe"
    user = "ubuntu"
    connection_options = _CONNECTION | SSH_PORT_OPTION
    vm_options: ClassVar = {
        **IMAGE_OPTIONS,
        "transport_partition_id": {"type": "str"},
        "state": {"type": "str", "choices": ["present", "stopped", "absent"], "default": "present"},
    }
    # Crusoe charges a stopped VM only for its disks.
    bills_when_stopped = False
    needs_location = True

    def __init__(self, options: Json, deadline: Deadline) -> None:
        endpoint = options["api_url"] or options["crusoe_api_endpoint"]
        self._api = Crusoe(options | {"crusoe_api_endpoint": endpoint}, deadline)
        self._deadline = deadline
        self._image, self._partition = options.get("image"), options.get("transport_partition_id")
        self._port = ssh_port(options)
        # Crusoe may show a finished operation only once.
        self._never_made: dict[str, Vm] = {}

    def account(self) -> str:
        return self._api.project_id

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        offers = self.prices(is_wanted)
        with reading(self._api.unexpected):
            return [replace(each, obstacle=self._image_problem(each.hardware.location or "")) for each in offers]

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        stock: dict[Hardware, int] = {}
        with reading(self._api.unexpected):
            for item in (each for each in self._api.capacities() if each.get("type")):
                hardware = self._hardware(item)
                stock[hardware] = stock.get(hardware, 0) + item["quantity"]
        return [Offer(hardware, quantity > 0) for hardware, quantity in stock.items() if hardware.gpu_count]

    def listing(self) -> list[Vm]:
        with reading(self._api.unexpected):
            return [self._vm(item) for item in self._api.paged_items(*VMS)]

    def find(self, vm_id: str) -> Vm | None:
        try:
            with reading(self._api.unexpected):
                return self._vm(self._api.call("GET", *VMS, vm_id))
        except ServiceError as error:
            if error.status not in (403, 404):
                raise
            # A 403 is also Crusoe's word for "no such thing". A list that we may read tells the two apart.
            if error.status == 403 and (listed := [vm for vm in self.listing() if vm.id == vm_id]):
                return listed[0]
        for operation in self._api.items(*VMS, "operations", query={"resource_id": vm_id}):
            if operation.get("state") == "FAILED" and dig(operation, "metadata", "id") == vm_id:
                self._never_made[vm_id] = Vm(vm_id, State.TERMINATED, _failure(operation))
        return self._never_made.get(vm_id)

    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        body: Json = {"name": label, "type": hardware.hardware_profile, "location": hardware.location}
        body |= {"ssh_public_key": public_key} | ({"image": self._image} if self._image else {})
        if self._partition:
            body["host_channel_adapters"] = [{"transport_partition_id": self._partition}]
        try:
            reply = self._api.call("POST", *VMS, body=body)
        except ServiceError as error:
            if made_nothing(error) and error.code != NAME_TAKEN:
                message = f"Cannot create a VM ({hardware}). {error}"
                raise Refused(message, error.code, try_next=error.code == SHORTAGE) from error
            raise
        if not (vm_id := dig(reply, "operation", "metadata", "id")):
            raise ServiceError("Crusoe accepted the request, but named no VM.", code="no id")
        return str(vm_id)

    def terminate(self, vm_id: str) -> None:
        try:
            # The client repeats no write, but this one does no harm twice.
            self._deadline.retry(lambda: self._api.call("DELETE", *VMS, vm_id))
        except ServiceError:
            vm = self.find(vm_id)
            if vm and vm.state not in (State.TERMINATING, State.TERMINATED):
                raise

    def set_power(self, vm_id: str, running: bool) -> None:
        action = "start" if running else "stop"
        with reading(self._api.unexpected):
            operation = self._api.call("PATCH", *VMS, vm_id, body={"action": action.upper()})["operation"]
            while operation["state"] == "IN_PROGRESS":
                self._deadline.pause(f"Crusoe to {action} {vm_id}")
                operation = self._api.call("GET", *VMS, "operations", operation["operation_id"])
        if operation["state"] == "FAILED":
            raise FleetError(f"Crusoe could not {action} {vm_id}: {_failure(operation)}. Run again later.")

    @cached_property
    def _gpu_counts(self) -> dict[str, int]:
        return {each["product_name"]: each["num_gpu"] for each in self._api.items("compute", "vms", "types")}

    @cached_property
    def _images(self) -> list[Json]:
        return self._api.images()

    def _image_problem(self, location: str) -> str:
        """Say why a create there would be refused for its image, before a replacement ends the old VM."""
        if not self._image:
            return ""
        name, _colon, tag = self._image.partition(":")
        here = [each for each in self._images if _is_in(each, location)]
        namesakes = [each for each in here if each["name"] == name]
        if any(not tag or tag in (each["tags"] or ()) for each in namesakes):
            return ""
        tagged = {f"{name}:{other}" for each in namesakes for other in each["tags"] or ()}
        others = some(sorted(tagged or {each["name"] for each in here}))
        return f"Crusoe has no image {self._image} there" + (f", only {others}" if others else "")

    def _hardware(self, item: Json) -> Hardware:
        country = next((code for start, code in COUNTRIES.items() if item["location"].startswith(start)), None)
        return Hardware(item["type"], self._gpu_counts.get(item["type"], 0), location=item["location"], country=country)

    def _vm(self, item: Json) -> Vm:
        state = STATES.get(item["state"], State.PENDING)
        # Only a running VM's address is its own.
        host = address_of(item) if state is State.READY else None
        return Vm(
            id=item["id"],
            state=State.PENDING if state is State.READY and not host else state,
            status=item["state"],
            label=item["name"],
            created=epoch(item["created_at"]),
            hardware=self._hardware(item),
            host=host,
            port=self._port,
            volumes=tuple(disk["id"] for disk in item.get("disks") or () if disk["attachment_type"] != "os"),
        )


def address_of(item: Json) -> str | None:
    """Return the VM's address. A private one may be another machine's here, so it never replaces a late public one."""
    ips = [each for interface in item.get("network_interfaces") or () for each in interface.get("ips") or ()]
    public = [each.get("public_ipv4") or {} for each in ips]
    is_public = any(each.get("address") or each.get("type") in ("dynamic", "static") for each in public)
    addresses = (dig(each, "public_ipv4" if is_public else "private_ipv4", "address") for each in ips)
    return next(filter(None, addresses), None)


def _is_in(image: Json, location: str) -> bool:
    """Crusoe's description names an image's locations without their zone, as us-east1 for us-east1-a."""
    return not image["locations"] or any(f"{location}-".startswith(f"{each}-") for each in image["locations"])


def _failure(operation: Json) -> str:
    return str(dig(operation, "result", "message") or dig(operation, "result", "code", default="the operation failed"))
