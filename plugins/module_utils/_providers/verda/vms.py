"""Verda's VMs, behind the `Cloud` interface."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from ..._core.deadline import Deadline
from ..._core.errors import Replan, ServiceError, some
from ..._core.module import STATE_OPTION
from ..._core.values import Json, dig
from ..._journal.send import Refused, made_nothing
from ..._vm.account_keys import KeyKeepingCloud
from ..._vm.cloud import (
    DISK_OPTION,
    IMAGE_OPTIONS,
    ON_DEMAND,
    SPOT,
    SSH_PORT_OPTION,
    Hardware,
    IsWanted,
    Offer,
    State,
    Vm,
    epoch,
    preparing,
    reading,
    ssh_port,
)
from ..._vm.label import Label
from .client import SOLD_OUT, VERDA_OPTIONS, Verda

STATES = {
    "running": State.READY,
    "offline": State.STOPPED,
    **dict.fromkeys(("error", "installation_failed", "no_capacity"), State.FAILED),
    "deleting": State.TERMINATING,
    **dict.fromkeys(("discontinued", "notfound"), State.TERMINATED),
}
MARK_TAG = "gpufleet"
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class VerdaCloud(KeyKeepingCloud):
    provider = "verda"
    user = "root"
    connection_options = VERDA_OPTIONS | SSH_PORT_OPTION
    vm_options = STATE_OPTION | IMAGE_OPTIONS | DISK_OPTION

    def __init__(self, options: Json, deadline: Deadline) -> None:
        super().__init__(deadline)
        self._api = Verda(options, deadline)
        self._options, self._port = options, ssh_port(options)

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        with reading(self._api.unexpected):
            types = {each["instance_type"]: each for each in self._types()}
            offers = self._priced(list(types.values()))
            image = self._options.get("image") or ""
            problem = self._id_check(image.lower()) if UUID.fullmatch(image) else partial(_name_problem, image)
            return [
                replace(each, obstacle=problem(each.hardware, types[each.hardware.hardware_profile]["supported_os"]))
                if is_wanted(each.hardware)
                else each
                for each in offers
            ]

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        with reading(self._api.unexpected):
            return self._priced(self._types())

    def listing(self) -> list[Vm]:
        with reading(self._api.unexpected):
            return [self._vm(row) for row in self._api.get("instances")]

    def find(self, vm_id: str) -> Vm | None:
        row = self._row(vm_id)
        with reading(self._api.unexpected):
            return self._vm(row) if row else None

    def keys(self) -> dict[str, str]:
        with reading(self._api.unexpected):
            return {each["id"]: each["name"] for each in self._api.get("ssh-keys")}

    def add_key(self, name: str, public_key: str) -> str:
        return self._api.create("ssh-keys", {"name": name, "key": public_key})

    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        with preparing(hardware):
            image = self._options.get("image") or self._usual_image(hardware)
        key = self.proof_of_account(hardware, public_key)
        is_spot, hostname = hardware.capacity_type == SPOT, label[-60:].lstrip("-")
        # By default a reclaimed VM leaves its disk behind, which goes on billing.
        disk = {"name": hostname, "size": self._options["disk_gib"]} | (
            {"on_spot_discontinue": "move_to_trash"} if is_spot else {}
        )
        body: Json = {
            "instance_type": hardware.hardware_profile,
            "location_code": hardware.location,
            "is_spot": is_spot,
        }
        body |= {"image": image, "ssh_key_ids": [key], "os_volume": disk}
        body |= {"hostname": hostname, "description": label, "tags": [{"key": MARK_TAG, "value": label}]}
        try:
            return self._api.create("instances", body)
        except ServiceError as error:
            is_sold_out = error.status == 503 and error.code == SOLD_OUT
            if is_sold_out or made_nothing(error):
                raise Refused(f"Cannot create a VM ({hardware}). {error}", error.code, is_sold_out) from error
            raise

    def terminate(self, vm_id: str) -> None:
        if not (row := self._row(vm_id)):
            return
        # Any other disk was attached by someone else, and stays.
        disks = list(filter(None, [row.get("os_volume_id")]))
        body = {"action": "delete", "id": vm_id, "volume_ids": disks, "delete_permanently": True}
        try:
            answer = self._api.write("PUT", "instances", body)
            with reading(self._api.unexpected):
                failures = [each["error"] for each in json.loads(answer or "[]") if each.get("error")]
            if failures:
                raise ServiceError(f"Verda did not delete {vm_id}: {str(failures[0]).rstrip('.')}. Run again.")
        except ServiceError as error:
            vm = self.find(vm_id)
            if not vm or vm.state in (State.TERMINATING, State.TERMINATED):
                return
            # It may have finished booting since it was refused.
            if State.PENDING in (vm.state, self._vm(row).state):
                raise Replan(f"Verda to let {vm_id} be deleted (it is '{vm.status}')") from error
            raise

    @cached_property
    def _countries(self) -> dict[str, str]:
        return {each["code"]: each["country_code"].lower() for each in self._api.get("locations")}

    def _types(self) -> Sequence[Json]:
        return list(self._api.get("instance-types", currency="usd"))

    def _priced(self, every_type: Sequence[Json]) -> list[Offer]:
        offers = []
        types = [each for each in every_type if dig(each, "gpu", "number_of_gpus")]
        for kind, price_key in ((ON_DEMAND, "price_per_hour"), (SPOT, "spot_price")):
            places = self._api.get("instance-availability", is_spot=str(kind == SPOT).lower())
            for item in types:
                name, count = item["instance_type"], item["gpu"]["number_of_gpus"]
                for place in places:
                    where = place["location_code"]
                    hardware = Hardware(
                        name, count, kind, where, gpu_name=item["name"], country=self._countries.get(where)
                    )
                    offers.append(
                        Offer(hardware, name in place["availabilities"], float(item.get(price_key) or 0) or None)
                    )
        return offers

    def _id_check(self, image: str) -> Callable[[Hardware, Sequence[str]], str]:
        """Return the check of an offer for an image that is given by its id."""
        # Verda would also boot from a volume, which then is the VM's disk.
        if any(each["id"] == image for each in self._api.get("volumes")):
            return lambda _hardware, _supported: f"{image} is a volume, which would be deleted with the VM"
        ids = cache(lambda name: {each["id"] for each in self._api.get("images", instance_type=name)})
        lack = f"Verda has no image for it with the id {image}"
        return lambda hardware, _supported: "" if image in ids(hardware.hardware_profile) else lack

    def _usual_image(self, hardware: Hardware) -> str:
        with reading(self._api.unexpected):
            own = (each for each in self._types() if each["instance_type"] == hardware.hardware_profile)
            image = _best_ubuntu([name for each in own for name in each["supported_os"]])
        if not image:
            raise Refused(
                f"Verda lists no Ubuntu for {hardware.hardware_profile}. Set image.", "no image", try_next=True
            )
        return image

    def _row(self, vm_id: str) -> Json | None:
        try:
            with reading(self._api.unexpected):
                return dict(self._api.get("instances", vm_id))
        except ServiceError as error:
            if error.code == "not_found" or (error.status == 400 and error.code == "invalid_request"):
                return None
            raise

    def _vm(self, row: Json) -> Vm:
        state, where = STATES.get(row["status"], State.PENDING), row["location"]
        tagged = [each.get("value") or "" for each in row.get("tags") or () if each["key"] == MARK_TAG]
        hardware = Hardware(
            *(
                row["instance_type"],
                dig(row, "gpu", "number_of_gpus", default=0),
                SPOT if row["is_spot"] else ON_DEMAND,
                where,
            ),
            gpu_name=dig(row, "gpu", "description", default=""),
            country=self._countries.get(where),
        )
        return Vm(
            id=row["id"],
            state=State.PENDING if state is State.READY and not row.get("ip") else state,
            status=row["status"],
            label=next(filter(Label.parse, (*tagged, row.get("description") or "")), row["hostname"]),
            created=epoch(row["created_at"]),
            hardware=hardware,
            host=row.get("ip"),
            port=self._port,
            volumes=tuple(each for each in row.get("volume_ids") or () if each != row.get("os_volume_id")),
            is_sold_out=row["status"] == "no_capacity",
        )


def _best_ubuntu(supported: Sequence[str]) -> str:
    """Choose an Ubuntu with a driver, among the images that a type takes. Their names come in two forms."""
    images = [name for name in supported if re.fullmatch(r"(ubuntu-)?\d\d\.04\b.*", name)]
    # Those with cc are for confidential computing.
    return max(
        (name for name in images if "cc" not in re.split(r"[.-]", name)),
        key=lambda name: ("cuda" in name, "24.04" in name, "docker" in name, name.removeprefix("ubuntu-")),
        default="",
    )


def _name_problem(image: str, _hardware: Hardware, supported: Sequence[str]) -> str:
    """Say why a create would be refused for its image, before a replacement ends the old VM."""
    if not image:
        return "" if _best_ubuntu(supported) else "Verda lists no Ubuntu for it, so image must be set"
    # Where Verda lists the dotted names it still takes older ones, and no call tells which.
    may_be_alias = re.match(r"ubuntu-\d\d\.04\b", image) and any(re.match(r"\d\d\.04\.", name) for name in supported)
    if image in supported or may_be_alias or not supported:
        return ""
    return f"Verda has no image {image} for it, only {some(sorted(supported))}"
