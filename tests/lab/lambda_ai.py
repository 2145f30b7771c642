"""Lambda's API: stock, prices, keys and VMs."""

from __future__ import annotations

import math
import re
import time
import uuid

from lab.calls import Refusal
from lab.rented import JsonCloud, Machine
from lab.verda import JUPYTER_TOKEN
from lab.web import Json, Reply, Request, json_reply

API_KEY, OTHER_API_KEY = "secret_dummy_research", "secret_dummy_elsewhere"
REGIONS = {"us-east-1": "Virginia, USA", "europe-central-1": "Germany"}
# The GPUs, their name here and to nvidia-smi, and the price.
TYPES = {
    "gpu_1x_a10": (1, "A10 (24 GB PCIe)", "NVIDIA A10", 0.75),
    "gpu_1x_h100_pcie": (1, "H100 (80 GB PCIe)", "NVIDIA H100 PCIe", 2.49),
    "gpu_2x_h100_sxm5": (2, "H100 (80 GB SXM5)", "NVIDIA H100 80GB HBM3", 6.38),
    "gpu_8x_h100_sxm5": (8, "H100 (80 GB SXM5)", "NVIDIA H100 80GB HBM3", 23.92),
}
# A family, its architecture, and the Regions that have it.
IMAGES = (
    ("gpu-base-24-04", "x86_64", tuple(REGIONS)),
    ("ubuntu-24-04", "x86_64", ("europe-central-1",)),
    ("ubuntu-24-04", "arm64", tuple(REGIONS)),
)
STATUSES = {"booting": "booting", "running": "active", "stopped": "unhealthy", "sold out": "terminated"}
ACTIONS = ("migrate", "rebuild", "restart", "cold_reboot", "terminate")


class Lambda(JsonCloud):
    name, user = "lambda", "ubuntu"
    routes = (
        ("GET", "/api/v1/instance-types", "list_types"),
        ("GET", "/api/v1/images", "list_images"),
        ("GET", "/api/v1/ssh-keys", "list_keys"),
        ("POST", "/api/v1/ssh-keys", "add_key"),
        ("GET", "/api/v1/instances", "list_vms"),
        ("GET", "/api/v1/instances/(?P<id>[^/]+)", "get_vm"),
        ("POST", "/api/v1/instances/(?P<id>[^/]+)", "rename_vm"),
        ("POST", "/api/v1/instance-operations/launch", "create_vm"),
        ("POST", "/api/v1/instance-operations/terminate", "delete_vm"),
    )

    @property
    def environment(self) -> dict[str, str]:
        return {"LAMBDA_API_URL": self.url, "LAMBDA_API_KEY": API_KEY}

    def authenticate(self, request: Request, operation: str) -> str:
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.headers.get("User-Agent", "").startswith("Python-urllib"):
            raise Refusal("", "Forbidden", 403)
        if operation == "unknown":
            raise Refusal("global/not-found", "Not found.", 404)
        if key not in (API_KEY, OTHER_API_KEY):
            raise Refusal("global/invalid-api-key", "API key was invalid, expired, or deleted.", 401)
        return key.rpartition("_")[2]

    def error_reply(self, refusal: Refusal) -> Reply:
        headers = {"Retry-After": str(math.ceil(self.settings.launch_interval))} if refusal.status == 429 else None
        error = {"code": refusal.code, "message": refusal.message, "suggestion": "Read the documentation."}
        return json_reply({"error": error}, refusal.status, headers)

    def _list_types(self, _account: str, _params: Json) -> Reply:
        def regions(name: str) -> list[Json]:
            return [] if name in self.settings.sold_out else list(map(_region, REGIONS))

        return _data(
            {
                name: {"instance_type": self._type(name), "regions_with_capacity_available": regions(name)}
                for name in TYPES
            }
        )

    def _list_images(self, _account: str, _params: Json) -> Reply:
        common = dict.fromkeys(("created_time", "updated_time"), "2025-01-01T00:00:00Z") | {"version": "24.04.01"}
        return _data(
            [
                common
                | {"id": str(uuid.uuid4()), "name": family, "description": family, "family": family}
                | {"architecture": architecture, "region": _region(region)}
                for family, architecture, regions in IMAGES
                for region in regions
            ]
        )

    def _list_keys(self, account: str, _params: Json) -> Reply:
        return _data([_key(name, each) for name, each in self.keys.items() if each["account"] == account])

    def _add_key(self, account: str, body: Json) -> Reply:
        if self._key_named(account, body["name"]) or len(body["name"]) > 64:
            raise Refusal("global/invalid-parameters", "An SSH key with that name exists.")
        self.keys[made := uuid.uuid4().hex] = {"account": account, "name": body["name"], "key": body["public_key"]}
        return _data(_key(made, self.keys[made]))

    def _list_vms(self, account: str, _params: Json) -> Reply:
        return _data([self._shown(each) for each in self.listed(account) if each.live and each.phase != "sold out"])

    def _get_vm(self, account: str, params: Json) -> Reply:
        return _data(self._shown(self._find(account, params["id"])))

    def _rename_vm(self, account: str, params: Json) -> Reply:
        machine = self._find(account, params["id"])
        machine.request = machine.request | {"name": params["name"]}
        return _data(self._shown(machine))

    def _create_vm(self, account: str, body: Json) -> Reply:
        name, keys = (
            body.get("instance_type_name"),
            [self._key_named(account, each) for each in body.get("ssh_key_names", ())],
        )
        are_tags_sound = all(re.fullmatch(r"[a-z][a-z0-9:-]{1,54}", tag["key"]) for tag in body.get("tags", ()))
        if (
            time.time()
            < max((each.created for each in self.machines.values()), default=0) + self.settings.launch_interval
        ):
            raise Refusal("global/rate-limited", "Too many requests.", 429)
        if len(keys) != 1 or len(body.get("name", "")) > 64 or not are_tags_sound:
            raise Refusal("global/invalid-parameters", "Invalid request data.")
        if name not in TYPES or body.get("region_name") not in REGIONS or not keys[0]:
            raise Refusal("global/object-does-not-exist", "Specified object does not exist.", 404)
        wanted = (body.get("image", {}).get("family"), "arm64" if "gh200" in name else "x86_64")
        if wanted[0] and not any(each[:2] == wanted and body["region_name"] in each[2] for each in IMAGES):
            raise Refusal("global/object-does-not-exist", "Specified image does not exist.", 404)
        if not self.settings.has_funds:
            raise Refusal("global/account-inactive", "Your account is inactive.", 403)
        if name in self.settings.over_quota:
            raise Refusal("global/quota-exceeded", "Quota exceeded.")
        if name in self.settings.sold_out | self.settings.refused:
            raise Refusal(
                "instance-operations/launch/insufficient-capacity", "Not enough capacity to fulfill launch request."
            )
        count, _model, product, _price = TYPES[name]
        machine = Machine(uuid.uuid4().hex, name, count, product, body["region_name"], keys[0]["key"], account, body)
        return _data({"instance_ids": [self.start(machine).id]})

    def _delete_vm(self, account: str, body: Json) -> Reply:
        machines = [self._find(account, each) for each in body["instance_ids"]]
        for machine in machines:
            self.terminate(machine, self.settings.termination_seconds)
        return _data({"terminated_instances": list(map(self._shown, machines))})

    def _find(self, account: str, vm_id: str) -> Machine:
        if not (machine := self.known(account, vm_id)):
            raise Refusal("global/object-does-not-exist", "Specified instance does not exist.", 404)
        return machine

    def _key_named(self, account: str, name: str) -> Json | None:
        return next((each for each in self.keys.values() if (each["account"], each["name"]) == (account, name)), None)

    def _type(self, name: str) -> Json:
        count, model, _product, price = TYPES[name]
        return {
            "name": name,
            "description": f"{count}x {model}",
            "gpu_description": model,
            "price_cents_per_hour": round(100 * self.settings.prices.get(name, price)),
            "specs": {"vcpus": 26 * count, "memory_gib": 200 * count, "storage_gib": 1024, "gpus": count},
        }

    def _shown(self, machine: Machine) -> Json:
        status = "terminating" if machine.ends_at else STATUSES[machine.phase]
        return {
            **{key: machine.request[key] for key in ("name", "ssh_key_names", "tags") if key in machine.request},
            **({"ip": machine.address} if machine.address else {}),
            "id": machine.id,
            "status": status if machine.live else "terminated",
            "file_system_names": [],
            "region": _region(machine.location),
            "instance_type": self._type(machine.hardware_profile),
            "jupyter_token": JUPYTER_TOKEN,
            "actions": {action: {"available": True} for action in ACTIONS},
        }


def _data(document: object) -> Reply:
    return json_reply({"data": document})


def _region(name: str) -> Json:
    return {"name": name, "description": REGIONS[name]}


def _key(key_id: str, key: Json) -> Json:
    return {"id": key_id, "name": key["name"], "public_key": key["key"]}
