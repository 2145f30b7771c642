"""Lyceum's VMs, behind the `Cloud` interface."""

from __future__ import annotations

from urllib.parse import urlsplit

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, Replan, ServiceError
from ..._core.module import STATE_OPTION
from ..._core.values import Json, dig
from ..._journal.send import Refused, made_nothing
from ..._vm.cloud import ON_DEMAND, Cloud, Hardware, IsWanted, Offer, State, Vm, epoch, reading
from .client import LYCEUM_OPTIONS, NO_SUCH_VM, SOLD_OUT, Lyceum

STATES = {
    "ready": State.READY,
    "running": State.READY,
    "stopped": State.STOPPED,
    "failed": State.FAILED,
    "error": State.FAILED,
    "terminating": State.TERMINATING,
    "terminated": State.TERMINATED,
}


class LyceumCloud(Cloud):
    provider = "lyceum"
    user = "lyceum"
    connection_options = LYCEUM_OPTIONS
    vm_options = STATE_OPTION
    can_rename = True

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._api = Lyceum(options, deadline)

    def account(self) -> str:
        try:
            reply = self._api.call("GET", "user", "org")
        except ServiceError as error:
            if error.status != 404:
                raise
            # Older gateways lack that route.
            reply = self._api.call("GET", "user", "status")
        with reading(self._api.unexpected):
            return str(reply["org_id"] or reply["user_id"])

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        reply, prices, offers = self._api.call("GET", "vms", "availability"), self._prices(), []
        with reading(self._api.unexpected):
            for variant in reply["available_instance_variants"]:
                profile, kind = variant["hardware_profile"], variant["instance_type"]
                in_stock, per_gpu = variant["available_gpus_per_instance"] or [], variant.get("price_per_hour")
                for count in sorted({*(variant.get("allowed_gpus_per_instance") or []), *in_stock}):
                    price = prices.get(f"{kind}.{profile}.{count}x") or round(float(per_gpu or 0) * count, 4)
                    offers.append(Offer(Hardware(profile, count, kind), count in in_stock, price or None))
        return offers

    def listing(self) -> list[Vm]:
        query = {f"include_{group}": "true" for group in ("provisioning", "ready", "failed")}
        # There is no paging. If the list is cut short, leaving the terminated out may make room.
        for terminated in ("true", "false"):
            reply = self._api.call("GET", "vms", "list", query=query | {"include_terminated": terminated})
            with reading(self._api.unexpected):
                if len(reply["vms"]) >= (reply.get("total") or 0):
                    return [_vm(row) for row in reply["vms"]]
        raise FleetError(
            f"Lyceum lists only {len(reply['vms'])} of {reply['total']} VMs, so ours may be among the rest. "
            "Ask Lyceum to raise the limit."
        )

    def find(self, vm_id: str) -> Vm | None:
        try:
            reply = self._api.call("GET", "vms", vm_id, "status")
        except ServiceError as error:
            if _no_such_vm(error):
                return None
            raise
        with reading(self._api.unexpected):
            return _vm(reply)

    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        body = {
            "display_name": label,
            "user_public_key": public_key,
            "hardware_profile": hardware.hardware_profile,
            "instance_type": hardware.capacity_type,
            "instance_specs": {"gpu_count": hardware.gpu_count},
        }
        try:
            reply = self._api.call("POST", "vms", "create", body=body)
        except ServiceError as error:
            sold_out = error.status == 500 and error.code == SOLD_OUT
            if sold_out or made_nothing(error):
                raise Refused(f"Cannot create a VM ({hardware}). {error}", error.code, try_next=sold_out) from error
            raise
        if not reply.get("vm_id"):
            raise self._api.unexpected()
        return str(reply["vm_id"])

    def terminate(self, vm_id: str) -> None:
        try:
            self._api.call("DELETE", "vms", vm_id)
        except ServiceError as error:
            if error.status == 409:
                raise Replan(f"Lyceum to let {vm_id} be terminated ({error.code})") from error
            if not _no_such_vm(error):
                raise

    def rename(self, vm_id: str, label: str) -> None:
        self._api.call("PATCH", "vms", vm_id, body={"display_name": label})

    def _prices(self) -> dict[str, float]:
        """Read the hourly prices of whole VMs. If that list is unavailable, there is still the price for one GPU."""
        try:
            reply = self._api.call("GET", "pricing")
        except ServiceError as error:
            if error.status not in (403, 404):
                raise
            return {}
        with reading(self._api.unexpected):
            return {
                dig(row.get("applies_to") or row.get("group_by"), "hardware_profile"): float(row["unit_price_per_hour"])
                for row in reply["prices"]
                if row.get("meter_slug") == "vm_running" and row.get("unit_price_per_hour")
            }


def _no_such_vm(error: ServiceError) -> bool:
    # An unknown route is a 404 too, and says nothing about any VM.
    return error.status == 404 and error.code == NO_SUCH_VM


def _vm(row: Json) -> Vm:
    address = urlsplit(f"//{row.get('ip_address') or ''}")
    state = STATES.get(row["status"], State.PENDING)
    hardware = Hardware(
        row.get("hardware_profile") or dig(row, "instance_specs", "gpu_type", default=""),
        row.get("gpu_count") or dig(row, "instance_specs", "gpu_count", default=0),
        row.get("instance_type") or ON_DEMAND,
    )
    return Vm(
        id=row["vm_id"],
        state=State.PENDING if state is State.READY and not address.hostname else state,
        status=row["status"],
        label=row.get("display_name") or "",
        created=epoch(row["created_at"]),
        hardware=hardware,
        host=address.hostname,
        port=address.port or 22,
        volumes=tuple(volume["volume_id"] for volume in row.get("volumes") or ()),
    )
