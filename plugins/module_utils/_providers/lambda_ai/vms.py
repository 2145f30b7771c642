"""Lambda's VMs, behind the `Cloud` interface."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.errors import ServiceError, some
from ..._core.marks import TAG_PREFIX
from ..._core.module import STATE_OPTION
from ..._core.values import Json
from ..._journal.send import Refused, made_nothing
from ..._vm.account_keys import KeyKeepingCloud, key_name
from ..._vm.cloud import (
    IMAGE_OPTIONS,
    SSH_PORT_OPTION,
    Hardware,
    IsWanted,
    Offer,
    State,
    Vm,
    reading,
    ssh_port,
)
from .client import LAMBDA_OPTIONS, NO_SUCH_THING, OVER_QUOTA, SOLD_OUT, Lambda

STATES = {
    "active": State.READY,
    "unhealthy": State.FAILED,
    "terminating": State.TERMINATING,
    **dict.fromkeys(("terminated", "preempted"), State.TERMINATED),
}
# Lambda does not say when a VM was made, and a lifetime counts from then.
CREATED_TAG = f"{TAG_PREFIX}created"
# By how a Region's name begins.
COUNTRIES = {
    "us-": "us",
    "europe-central-1": "de",
    "asia-northeast-": "jp",
    "asia-south-1": "in",
    "me-west-1": "il",
    "australia-": "au",
}


class LambdaCloud(KeyKeepingCloud):
    provider = "lambda"
    user = "ubuntu"
    connection_options = LAMBDA_OPTIONS | SSH_PORT_OPTION
    vm_options = STATE_OPTION | IMAGE_OPTIONS
    can_rename = True

    def __init__(self, options: Json, deadline: Deadline) -> None:
        super().__init__(deadline)
        self._api = Lambda(options, deadline)
        self._image, self._port = options.get("image"), ssh_port(options)

    def offers(self, is_wanted: IsWanted) -> list[Offer]:
        offers = self.prices(is_wanted)
        if not self._image:
            return offers
        with reading(self._api.unexpected):
            images = self._api.call("images")
            return [replace(each, obstacle=_image_problem(self._image, images, each.hardware)) for each in offers]

    def prices(self, is_wanted: IsWanted) -> list[Offer]:
        offers = []
        with reading(self._api.unexpected):
            for item in self._api.call("instance-types").values():
                kind, regions = (
                    item["instance_type"],
                    [each["name"] for each in item["regions_with_capacity_available"]],
                )
                price = kind["price_cents_per_hour"] / 100 or None
                # A type that is sold out everywhere is listed with no Region.
                offers += [
                    Offer(_hardware(kind, each), bool(each), price, quota=kind["name"]) for each in regions or [None]
                ]
        return [each for each in offers if each.hardware.gpu_count]

    def listing(self) -> list[Vm]:
        with reading(self._api.unexpected):
            return [self._vm(row) for row in self._api.call("instances")]

    def find(self, vm_id: str) -> Vm | None:
        try:
            with reading(self._api.unexpected):
                return self._vm(self._api.call("instances", vm_id))
        except ServiceError as error:
            if error.code == NO_SUCH_THING:
                return None
            raise

    def keys(self) -> dict[str, str]:
        with reading(self._api.unexpected):
            return {each["id"]: each["name"] for each in self._api.call("ssh-keys")}

    def add_key(self, name: str, public_key: str) -> str:
        try:
            with reading(self._api.unexpected):
                return str(
                    self._api.call("ssh-keys", body={"name": name, "public_key": public_key}, repeatable=False)["id"]
                )
        except ServiceError as error:
            # Names are unique, and another host's task may have just added it.
            if error.status == 400 and (added := [key_id for key_id, each in self.keys().items() if each == name]):
                return added[0]
            raise

    def create(self, label: str, hardware: Hardware, public_key: str) -> str:
        self.proof_of_account(hardware, public_key)
        body: Json = {"region_name": hardware.location, "instance_type_name": hardware.hardware_profile, "name": label}
        body |= {"ssh_key_names": [key_name(public_key)], "tags": [{"key": CREATED_TAG, "value": f"{time.time():.3f}"}]}
        body |= {"image": {"family": self._image}} if self._image else {}
        try:
            with reading(self._api.unexpected):
                return str(
                    self._api.call("instance-operations", "launch", body=body, repeatable=False)["instance_ids"][0]
                )
        except ServiceError as error:
            if made_nothing(error):
                message, try_next = f"Cannot create a VM ({hardware}). {error}", error.code in (SOLD_OUT, OVER_QUOTA)
                raise Refused(message, error.code, try_next, error.code == OVER_QUOTA) from error
            raise

    def terminate(self, vm_id: str) -> None:
        try:
            self._api.call("instance-operations", "terminate", body={"instance_ids": [vm_id]})
        except ServiceError as error:
            if error.code != NO_SUCH_THING:
                raise

    def rename(self, vm_id: str, label: str) -> None:
        self._api.call("instances", vm_id, body={"name": label})

    def _vm(self, row: Json) -> Vm:
        state = STATES.get(row["status"], State.PENDING)
        created = next((each["value"] for each in row.get("tags") or () if each["key"] == CREATED_TAG), "")
        return Vm(
            id=row["id"],
            state=State.PENDING if state is State.READY and not row.get("ip") else state,
            status=row["status"],
            label=row.get("name") or "",
            created=float(created) if created.replace(".", "", 1).isdecimal() else 0.0,
            hardware=_hardware(row["instance_type"], row["region"]["name"]),
            host=row.get("ip"),
            port=self._port,
            volumes=tuple(row.get("file_system_names") or ()),
        )


def _image_problem(family: str, images: Sequence[Json], hardware: Hardware) -> str:
    """Say why a create would be refused for its image, before a replacement ends the old VM."""
    # Lambda does not state a type's processor. Grace is Arm, and beside a GPU that we do not know either may be.
    gpu = hardware.gpu
    architecture = gpu and ("arm64" if gpu.model.startswith(("GH", "GB")) else "x86_64")
    families = {
        each["family"]
        for each in images
        if hardware.location in (None, each["region"]["name"]) and architecture in (None, each["architecture"])
    }
    if family in families:
        return ""
    return f"Lambda has no image {family} for it there" + (f", only {some(sorted(families))}" if families else "")


def _hardware(kind: Json, region: str | None) -> Hardware:
    country = next((code for start, code in COUNTRIES.items() if (region or "").startswith(start)), None)
    return Hardware(
        kind["name"], kind["specs"]["gpus"], location=region, gpu_name=kind["gpu_description"], country=country
    )
