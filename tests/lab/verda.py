"""Verda's API: stock, prices, keys and VMs, whose disks bill until they are deleted."""

from __future__ import annotations

import json
import uuid
from datetime import UTC, datetime

from lab.calls import Refusal
from lab.rented import JsonCloud, Machine
from lab.web import Json, Reply, Request, json_reply

CLIENT_ID, OTHER_CLIENT_ID, SECRET = "verda-research", "verda-elsewhere", "verda-dummy-secret"
JUPYTER_TOKEN = "jupyter-dummy-token"
LOCATIONS = {"FIN-01": "FI", "ICE-01": "IS"}
# The GPUs, their name here and to nvidia-smi, and the price on demand.
TYPES = {
    "1L40S.20V": (1, "L40S 48GB", "NVIDIA L40S", 0.91),
    "2H100.80S.60V": (2, "H100 SXM5 80GB", "NVIDIA H100 80GB HBM3", 4.58),
    "8H100.80S.176V": (8, "H100 SXM5 80GB", "NVIDIA H100 80GB HBM3", 18.32),
    "1V100.6V": (1, "Tesla V100 16GB", "Tesla V100-SXM2-16GB", 0.14),
    "CPU.4V.16G": (0, "AMD EPYC", "", 0.03),
}
STATUSES = {"booting": "provisioning", "running": "running", "stopped": "offline", "sold out": "no_capacity"}


def images_of(name: str, dotted: bool = False) -> list[str]:
    if dotted:
        return [
            "24.04.base",
            "24.04.cuda13.0.docker.cc",
            "24.04.cuda12.9-v100.docker" if "V100" in name else "24.04.cuda13.0.docker",
        ]
    return ["ubuntu-24.04", "ubuntu-22.04-cuda-12.4-docker"] + ["ubuntu-24.04-cuda-13.0-open-docker"] * (
        "V100" not in name
    )


def image_id(image: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, image))


class Verda(JsonCloud):
    name, user = "verda", "root"
    routes = (
        ("POST", "/v1/oauth2/token", "get_token"),
        ("GET", "/v1/instance-types", "list_types"),
        ("GET", "/v1/instance-availability", "list_availability"),
        ("GET", "/v1/locations", "list_locations"),
        ("GET", "/v1/images", "list_images"),
        ("GET", "/v1/volumes", "list_volumes"),
        ("GET", "/v1/ssh-?keys", "list_keys"),
        ("POST", "/v1/ssh-?keys", "add_key"),
        ("GET", "/v1/instances", "list_vms"),
        ("POST", "/v1/instances", "create_vm"),
        ("PUT", "/v1/instances", "delete_vm"),
        ("GET", "/v1/instances/(?P<id>[^/]+)", "get_vm"),
    )

    def __init__(self) -> None:
        super().__init__()
        # The disks that bill or lie in the trash.
        self.volumes: set[str] = set()
        # The user's own OS volumes, which a VM can boot from: each one's location, by id.
        self.own_volumes: dict[str, str] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {"VERDA_API_URL": self.url, "VERDA_CLIENT_ID": CLIENT_ID, "VERDA_CLIENT_SECRET": SECRET}

    def reset(self) -> None:
        super().reset()
        self.volumes.clear()
        self.own_volumes.clear()

    def authenticate(self, request: Request, operation: str) -> str:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if operation == "unknown":
            raise Refusal("not_found", "Not found", 404)
        if operation not in ("get_token", "list_types") and not token.startswith(f"{SECRET}-token-"):
            raise Refusal("unauthorized_request", "Access token is missing or invalid", 401)
        return token.rpartition("-token-")[2]

    def error_reply(self, refusal: Refusal) -> Reply:
        return json_reply({"code": refusal.code, "message": refusal.message}, refusal.status)

    def _get_token(self, _account: str, body: Json) -> Reply:
        if body.get("grant_type") != "client_credentials" or body.get("client_secret") != SECRET:
            raise Refusal("unauthorized_request", "Invalid client id or client secret", 401)
        tokens = {"access_token": f"{SECRET}-token-{body['client_id']}", "refresh_token": f"{SECRET}-refresh"}
        return json_reply(tokens | {"token_type": "Bearer", "expires_in": 3600, "scope": "cloud-api-v1"})

    def _list_types(self, _account: str, params: Json) -> Reply:
        # The account is billed in euros, unless another currency is asked for.
        currency = params.get("currency", "eur")
        rate = 1 if currency == "usd" else 0.9
        return _reply(
            [
                self._specification(name)
                | {"id": name, "name": model, "model": model.split()[0], "display_name": f"NVIDIA {model}"}
                | {
                    "price_per_hour": f"{self._price(name) * rate:.3f}",
                    "spot_price": f"{self._price(name) * rate / 2:.3f}",
                }
                | {
                    "currency": currency,
                    "supported_os": images_of(name, self.settings.dotted_images),
                    "manufacturer": "NVIDIA",
                }
                | {"description": "Dedicated Hardware Instance", "best_for": [], "p2p": ""}
                for name, (_count, model, _product, _price) in TYPES.items()
            ]
        )

    def _list_availability(self, _account: str, _params: Json) -> Reply:
        in_stock = [name for name in TYPES if name not in self.settings.sold_out]
        return _reply([{"location_code": code, "availabilities": in_stock} for code in LOCATIONS])

    def _list_locations(self, _account: str, _params: Json) -> Reply:
        return _reply([{"code": code, "name": code, "country_code": country} for code, country in LOCATIONS.items()])

    def _list_images(self, _account: str, params: Json) -> Reply:
        types = [params["instance_type"]] if "instance_type" in params else TYPES
        images = sorted({image for name in types for image in images_of(name, self.settings.dotted_images)})
        return _reply([{"id": image_id(each), "image_type": each, "name": each, "details": []} for each in images])

    def _list_volumes(self, _account: str, _params: Json) -> Reply:
        users = {self._os_volume(each): each.id for each in self.live_vms()}
        return _reply(
            [
                {"id": volume, "location": location, "is_os_volume": True, "instance_id": users.get(volume)}
                | {"status": "attached" if volume in users else "detached"}
                for volume, location in self.own_volumes.items()
            ]
        )

    def _list_keys(self, account: str, _params: Json) -> Reply:
        own = {name: each for name, each in self.keys.items() if each["account"] == account}
        return _reply([{"id": name, "name": each["name"], "key": each["key"]} for name, each in own.items()])

    def _add_key(self, account: str, body: Json) -> Reply:
        self.keys[made := str(uuid.uuid4())] = {"account": account, "name": body["name"], "key": body["key"]}
        return self._id_reply(made, 201)

    def _list_vms(self, account: str, _params: Json) -> Reply:
        return _reply([self._shown(each) for each in self.listed(account) if each.live])

    def _get_vm(self, account: str, params: Json) -> Reply:
        return _reply(self._shown(self._find(account, params["id"])))

    def _create_vm(self, account: str, body: Json) -> Reply:
        name, keys = body.get("instance_type"), [self.keys.get(each) for each in body.get("ssh_key_ids", ())]
        is_whole = (
            name in TYPES and body.get("location_code") in LOCATIONS and body.get("description") and keys and all(keys)
        )
        if not is_whole or not 0 < len(body.get("hostname", "")) <= 60:
            raise Refusal("invalid_request", "A property is missing or invalid")
        if body.get("image") not in self._bootable(name, body["location_code"]):
            raise Refusal("invalid_request", "Operating system is not valid for this instance type")
        if any(len(tag["key"]) > 63 or len(tag.get("value", "")) > 127 for tag in body.get("tags") or ()):
            raise Refusal("invalid_request", "A tag is too long")
        if not self.settings.has_funds:
            raise Refusal("insufficient_funds", "Not enough funds to perform the action", 402)
        if name in self.settings.sold_out | self.settings.refused:
            raise Refusal("service_unavailable", "Not enough resources at the moment", 503)
        count, _model, product, _price = TYPES[name]
        machine = self.start(
            Machine(str(uuid.uuid4()), name, count, product, body["location_code"], keys[0]["key"], account, body)
        )
        self.volumes.add(self._os_volume(machine))
        return self._id_reply(machine.id, 202)

    def _delete_vm(self, account: str, body: Json) -> Reply:
        [vm_id] = body["id"] if isinstance(body["id"], list) else [body["id"]]
        machine = self._find(account, vm_id)
        if body["action"] != "delete" or not machine.live:
            raise Refusal("forbidden_action", "Can't perform the current action", 403)
        if machine.phase == "booting":
            return _reply([{"instanceId": vm_id, "status": "error", "error": "The instance is provisioning"}], 207)
        self.terminate(machine, self.settings.termination_seconds)
        if body.get("delete_permanently"):
            for volume in [self._os_volume(machine)] if body.get("volume_ids") is None else body["volume_ids"]:
                self.volumes.discard(volume)
                self.own_volumes.pop(volume, None)
        return Reply(202, b"")

    def _bootable(self, name: str, location: str) -> set[str]:
        listed = images_of(name, self.settings.dotted_images)
        free = {volume for volume, place in self.own_volumes.items() if place == location} - self.volumes
        # The older names are still taken where the list has the dotted ones.
        return {*listed, *map(image_id, listed), *images_of(name), *free}

    def _os_volume(self, machine: Machine) -> str:
        image = machine.request.get("image")
        return image if image in self.own_volumes else f"os-{machine.id}"

    def _find(self, account: str, vm_id: str) -> Machine:
        if not (machine := self.known(account, vm_id)):
            raise Refusal("not_found", "Instance not found", 404)
        return machine

    def _price(self, name: str) -> float:
        return self.settings.prices.get(name, TYPES[name][3])

    def _id_reply(self, made: str, status: int) -> Reply:
        return _reply(made, status) if self.settings.quotes_ids else Reply(status, made.encode())

    def _specification(self, name: str) -> Json:
        count, model, _product, _price = TYPES[name]
        sizes = {
            "cpu": {"number_of_cores": 20},
            "memory": {"size_in_gigabytes": 60},
            "storage": {"description": "dynamic"},
        }
        gpus = {
            "gpu": {"description": f"{count}x {model}", "number_of_gpus": count},
            "gpu_memory": {"size_in_gigabytes": 0},
        }
        return {"instance_type": name} | sizes | gpus

    def _shown(self, machine: Machine) -> Json:
        asked, status = machine.request, "deleting" if machine.ends_at else STATUSES[machine.phase]
        return self._specification(machine.hardware_profile) | {
            **{key: asked.get(key) for key in ("hostname", "description", "image", "ssh_key_ids", "tags")},
            "id": machine.id,
            "ip": machine.address,
            "status": status if machine.live else "discontinued",
            "created_at": datetime.fromtimestamp(machine.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "location": machine.location,
            "is_spot": bool(asked.get("is_spot")),
            "price_per_hour": self._price(machine.hardware_profile) * 0.9,
            "os_volume_id": self._os_volume(machine),
            "volume_ids": [self._os_volume(machine), *asked.get("existing_volumes", ())],
            "jupyter_token": JUPYTER_TOKEN,
        }


def _reply(document: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})
