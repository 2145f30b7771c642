"""Lyceum's API: stock, prices and VMs."""

from __future__ import annotations

import contextlib
import json
import re
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from lab.calls import Call, CallLog, Refusal
from lab.greeter import greeting
from lab.lyceum.catalog import API_KEY, GPU_COUNTS, ORGS, PRICES, Settings
from lab.system import LabError
from lab.web import HangUp, Json, Reply, Request, json_reply, serving

ROUTES = [
    ("GET", "/user/org", "get_org"),
    ("GET", "/user/status", "get_user"),
    ("GET", "/pricing", "list_prices"),
    ("GET", "/vms/availability", "list_availability"),
    ("GET", "/vms/list", "list_vms"),
    ("POST", "/vms/create", "create_vm"),
    ("GET", "/vms/(?P<vm_id>[^/]+)/status", "get_vm"),
    ("PATCH", "/vms/(?P<vm_id>[^/]+)", "rename_vm"),
    ("DELETE", "/vms/(?P<vm_id>[^/]+)", "delete_vm"),
]
WRITES = ("create_vm", "rename_vm", "delete_vm")
LIST_FLAGS = {"ready": "ready", "failed": "failed", "error": "failed", "terminated": "terminated"}


@dataclass
class Vm:
    id: str
    name: str
    org: str
    hardware_profile: str
    gpu_count: int
    instance_type: str
    public_key: str
    listed_at: float
    created: float = field(default_factory=time.time)
    status: str = "pending"
    address: str | None = None
    address_at: float = 0.0
    volumes: list[Json] = field(default_factory=list)
    # Set when a delete is accepted. The status may follow later.
    ends_at: float | None = None

    @property
    def live(self) -> bool:
        return self.ends_at is None or time.time() < self.ends_at


class Lyceum(CallLog):
    """Assign `on_boot` and `on_terminate` to put real hosts behind the VMs. `reset` leaves them assigned."""

    user = "lyceum"

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._stack = contextlib.ExitStack()
        self._vms: dict[str, Vm] = {}
        self._workers: list[threading.Thread] = []
        self._crashes: list[str] = []
        self.settings = Settings()
        self.on_boot: Callable[[Vm], tuple[str, int]] = lambda _vm: ("127.0.0.1", self.ssh_port)
        self.on_terminate: Callable[[Vm], object] = lambda _vm: None

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer))}"
        self.ssh_port = self._stack.enter_context(greeting(lambda: self.settings.ssh_answers))
        self.environment = {"LYCEUM_API_URL": self.url, "LYCEUM_API_KEY": API_KEY}
        return self

    def __exit__(self, *_error: object) -> None:
        with self._stack:
            self.reset()

    def reset(self) -> None:
        for vm in self.live_vms():
            self.terminate(vm)
        while self._workers:
            self._workers.pop(0).join()
        with self._lock:
            self._vms.clear()
            self.settings = Settings()
        self.forget_calls()
        self.clear_faults()
        crashes, self._crashes = self._crashes, []
        if crashes:
            raise LabError(f"a hook of the Lyceum stand-in crashed:\n{crashes[0]}")

    def live_vms(self) -> list[Vm]:
        """Everything that may bill, in any organisation, listed yet or not."""
        with self._lock:
            return [vm for vm in self._vms.values() if vm.live]

    def add_vm(self, name: str, hardware_profile: str = "h100", gpu_count: int = 1, public_key: str = "key") -> Vm:
        """A VM that someone made in the dashboard."""
        body = {"display_name": name, "hardware_profile": hardware_profile, "user_public_key": public_key}
        with self._lock:
            reply = self._create_vm(ORGS[API_KEY], body | {"instance_specs": {"gpu_count": gpu_count}})
            return self._vms[reply["vm_id"]]

    def terminate(self, vm: Vm, after: float = 0.0) -> None:
        with self._lock:
            if vm.ends_at is None and vm.address:
                self._in_background(lambda: self.on_terminate(vm))
            vm.ends_at = min(vm.ends_at or float("inf"), time.time() + after)

    def reclaim(self, vm: Vm) -> None:
        if self.settings.reclaimed_status == "terminated":
            self.terminate(vm)
        else:
            vm.status = self.settings.reclaimed_status

    def _in_background(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception:
                self._crashes.append(traceback.format_exc())

        worker = threading.Thread(target=guarded, daemon=True)
        worker.start()
        self._workers.append(worker)

    def _boot(self, vm: Vm, seconds: float, fails: bool) -> None:
        while vm.live and time.time() < vm.created + seconds:
            time.sleep(0.02)
        if fails or vm.ends_at is not None:
            vm.status = "failed" if fails else vm.status
            return
        vm.status = "provisioning"
        host, port = self.on_boot(vm)
        with self._lock:
            vm.address = host if port == 22 else f"{host}:{port}"
            vm.status, vm.address_at = "ready", time.time() + self.settings.address_delay
            ended_meanwhile = vm.ends_at is not None
        if ended_meanwhile:
            self.on_terminate(vm)

    def _answer(self, request: Request) -> Reply:
        operation, ids = _route(request)
        params = {**request.query, **ids, **(json.loads(request.body) if request.body else {})}
        org = ORGS.get(request.headers.get("Authorization", "").removeprefix("Bearer "), "")
        call = Call("lyceum", operation, params, operation in WRITES, account=org)
        self._record(call)
        try:
            if operation == "unknown":
                raise Refusal("404", "Not Found", 404)
            if not org:
                raise Refusal("401", "Invalid API key", 401)
            self._run_hooks("before", call)
            with self._lock:
                reply = getattr(self, f"_{operation}")(org, params)
            call.acted, call.reply = True, json_reply(reply)
            self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            return json_reply({"detail": refusal.message}, refusal.status)
        except HangUp:
            call.error = "HangUp"
            raise
        return call.reply

    def _get_org(self, org: str, _params: Json) -> Json:
        if not self.settings.has_org_route:
            raise Refusal("404", "Not Found", 404)
        return {"org_id": org, "slug": org, "name": org, "is_personal": False, "is_key_scoped": True}

    def _get_user(self, org: str, _params: Json) -> Json:
        return {"org_id": org, "user_id": "user-1", "credit_balance": 1000.0, "is_active": True}

    def _list_prices(self, _org: str, _params: Json) -> Json:
        rows = [
            {"meter_slug": "vm_running", "unit": "second", "unit_price": f"{price * count / 3600:.9f}"}
            | {"unit_price_per_hour": f"{price * count:.2f}"}
            | {self.settings.price_key: {"hardware_profile": f"{kind}.{profile}.{count}x"}}
            for (profile, kind), price in PRICES.items()
            for count in GPU_COUNTS
        ]
        return {"prices": [{"meter_slug": "storage", "unit": "gb_hour", "unit_price": "0.0001"}, *rows]}

    def _list_availability(self, _org: str, _params: Json) -> Json:
        variants = [
            {"hardware_profile": profile, "instance_type": kind, "price_per_hour": price}
            | {"allowed_gpus_per_instance": list(GPU_COUNTS)}
            | {"available_gpus_per_instance": [] if (profile, kind) in self.settings.sold_out else [8, 1, 4, 2]}
            for (profile, kind), price in PRICES.items()
        ]
        return {"available_instance_variants": variants, "available_hardware_profiles": []}

    def _list_vms(self, org: str, params: Json) -> Json:
        rows = [
            self._shown(vm) | {"org_id": org, "user_id": "user-1"}
            for vm in self._vms.values()
            if vm.org == org and time.time() >= vm.listed_at and (vm.live or self.settings.keeps_terminated)
        ]
        rows = [
            row for row in rows if params.get(f"include_{LIST_FLAGS.get(row['status'], 'provisioning')}") != "false"
        ]
        return {"vms": rows[: self.settings.list_limit], "total": len(rows)}

    def _create_vm(self, org: str, body: Json) -> Json:
        if not (body.get("user_public_key") and body.get("hardware_profile")):
            raise Refusal("422", "Field required", 422)
        profile, kind = body["hardware_profile"], body.get("instance_type", "on-demand")
        # As on the real service, a count of 0 becomes 1, and one outside instance_specs is ignored.
        count = (body.get("instance_specs") or {}).get("gpu_count") or 1
        name, settings = body.get("display_name") or "", self.settings
        if (profile, "on-demand") not in PRICES:
            raise Refusal("400", f"Unknown hardware_profile '{profile}'. Valid: l40s, a100, h100, h200")
        if count not in GPU_COUNTS or len(name) > 120:
            raise Refusal("400", "Invalid request")
        if settings.unique_names and name and any(vm.name == name for vm in self.live_vms()):
            raise Refusal("409", "The display name is taken", 409)
        if (profile, kind) not in PRICES or (profile, kind) in settings.sold_out | settings.refused:
            raise Refusal("500", "The VM could not be provisioned", 500)
        vm_id = str(uuid.uuid4()) if settings.dashed_ids else uuid.uuid4().hex
        vm = Vm(vm_id, name, org, profile, count, kind, body["user_public_key"], time.time() + settings.listing_delay)
        self._vms[vm_id] = vm
        reply = self._shown(vm) | {"hardware_profile": None, "gpu_count": None, "org_id": org, "user_id": "user-1"}
        boot = (vm, settings.boot_seconds, settings.boot_fails)
        self._in_background(lambda: self._boot(*boot))
        return reply | {"created_at": reply["created_at"].removesuffix("Z"), "status_check_url": f"/vms/{vm_id}/status"}

    def _get_vm(self, org: str, params: Json) -> Json:
        vm = self._find(org, params)
        return self._shown(vm) | {"uptime_seconds": int(time.time() - vm.created), "volumes": vm.volumes}

    def _rename_vm(self, org: str, params: Json) -> Json:
        self._find(org, params).name = params["display_name"]
        return {"display_name": params["display_name"]}

    def _delete_vm(self, org: str, params: Json) -> Json:
        vm = self._find(org, params)
        if vm.ends_at is not None and self.settings.repeated_delete_status == 404:
            raise Refusal("404", "VM not found", 404)
        if vm.status in ("pending", "provisioning") and vm.live and not self.settings.deletes_while_provisioning:
            raise Refusal("409", "The VM is still provisioning", 409)
        self.terminate(vm, self.settings.termination_seconds)
        detached = [volume["volume_id"] for volume in vm.volumes]
        return {"vm_id": vm.id, "status": "terminated", "message": "VM terminated", "detached_volumes": detached}

    def _find(self, org: str, params: Json) -> Vm:
        vm = self._vms.get(params["vm_id"])
        if vm is None or vm.org != org or not (vm.live or self.settings.keeps_terminated):
            raise Refusal("404", "VM not found", 404)
        return vm

    def _shown(self, vm: Vm) -> Json:
        return {
            "vm_id": vm.id,
            "name": f"vm-{vm.id[:8]}",
            "display_name": vm.name or None,
            "status": vm.status if vm.live else "terminated",
            "ip_address": vm.address if time.time() >= vm.address_at else None,
            "hardware_profile": vm.hardware_profile,
            "gpu_count": vm.gpu_count,
            "instance_specs": {"gpu_type": vm.hardware_profile, "gpu_count": vm.gpu_count},
            "instance_type": vm.instance_type,
            "created_at": datetime.fromtimestamp(vm.created, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "billed": 0.0,
            "croesus_billed": None,
        }


def _route(request: Request) -> tuple[str, Json]:
    for method, route, operation in ROUTES:
        found = re.fullmatch(f"/api/v2/external{route}", request.path)
        if found and method == request.method:
            return operation, found.groupdict()
    return "unknown", {}
