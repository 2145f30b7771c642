"""What the stand-ins of VM clouds share: machines that boot, bill and end, and a JSON API in front of them."""

from __future__ import annotations

import contextlib
import json
import re
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from lab.calls import Call, CallLog, Refusal
from lab.greeter import greeting
from lab.system import LabError
from lab.web import HangUp, Json, Reply, Request, serving


@dataclass
class Machine:
    id: str
    hardware_profile: str
    gpu_count: int
    # As nvidia-smi names it.
    model: str
    location: str
    public_key: str
    account: str
    # What the create asked for.
    request: Json
    created: float = field(default_factory=time.time)
    # One of booting, running, stopped and sold out. Each cloud has words of its own for them.
    phase: str = "booting"
    address: str | None = None
    ends_at: float | None = None

    @property
    def live(self) -> bool:
        return self.ends_at is None or time.time() < self.ends_at


@dataclass
class Settings:
    boot_seconds: float = 0.1
    ssh_answers: bool = True
    # Types. What is `sold_out` shows so, what is `refused` shows as available, and what `dies` is even accepted.
    sold_out: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    dies: set[str] = field(default_factory=set)
    over_quota: set[str] = field(default_factory=set)
    # In place of the catalogue's, in USD an hour by type.
    prices: dict[str, float] = field(default_factory=dict)
    has_funds: bool = True
    # The least time between two creates.
    launch_interval: float = 0.0

    # No source settles these.
    listing_delay: float = 0.0
    termination_seconds: float = 0.0
    keeps_terminated: bool = True
    quotes_ids: bool = False
    dotted_images: bool = False

    def flip_unconfirmed(self) -> None:
        self.listing_delay = self.termination_seconds = 0.2
        self.keeps_terminated, self.quotes_ids, self.dotted_images = False, True, True


class Machines:
    """Assign `on_boot` and `on_terminate` to put real hosts behind the machines. `clear` leaves them assigned."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.machines: dict[str, Machine] = {}
        self.settings = Settings()
        self._workers: list[threading.Thread] = []
        self._crashes: list[str] = []
        self.on_boot: Callable[[Machine], tuple[str, int]] = lambda _machine: ("127.0.0.1", 0)
        self.on_terminate: Callable[[Machine], object] = lambda _machine: None

    def live_vms(self) -> list[Machine]:
        """Everything that may bill, in any account, listed yet or not."""
        with self.lock:
            return [each for each in self.machines.values() if each.live and each.phase != "sold out"]

    def start(self, machine: Machine) -> Machine:
        self.machines[machine.id] = machine
        seconds, dies = self.settings.boot_seconds, machine.hardware_profile in self.settings.dies
        self._in_background(lambda: self._boot(machine, seconds, dies))
        return machine

    def terminate(self, machine: Machine, after: float = 0.0) -> None:
        with self.lock:
            if machine.ends_at is None and machine.address:
                self._in_background(lambda: self.on_terminate(machine))
            machine.ends_at = min(machine.ends_at or float("inf"), time.time() + after)

    def clear(self) -> None:
        for machine in list(self.machines.values()):
            self.terminate(machine)
        while self._workers:
            self._workers.pop(0).join()
        self.machines, self.settings = {}, Settings()
        crashes, self._crashes = self._crashes, []
        if crashes:
            raise LabError(f"a hook of a cloud's stand-in crashed:\n{crashes[0]}")

    def listed(self, account: str) -> list[Machine]:
        own = (each for each in self.machines.values() if each.account == account)
        return [each for each in own if time.time() >= each.created + self.settings.listing_delay]

    def known(self, account: str, machine_id: str) -> Machine | None:
        machine = self.machines.get(machine_id)
        return (
            machine
            if machine and machine.account == account and (machine.live or self.settings.keeps_terminated)
            else None
        )

    def _boot(self, machine: Machine, seconds: float, dies: bool) -> None:
        while machine.ends_at is None and time.time() < machine.created + seconds:
            time.sleep(0.02)
        if dies or machine.ends_at is not None:
            machine.phase = "sold out" if dies else machine.phase
            return
        address, _port = self.on_boot(machine)
        with self.lock:
            machine.address, machine.phase, has_ended = address, "running", machine.ends_at is not None
        if has_ended:
            self.on_terminate(machine)

    def _in_background(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception:
                self._crashes.append(traceback.format_exc())

        worker = threading.Thread(target=guarded, daemon=True)
        worker.start()
        self._workers.append(worker)


class JsonCloud(CallLog, Machines):
    """A subclass has a method `_OPERATION(account, params)` for each of its routes."""

    name = ""
    # Each route's method, pattern and operation.
    routes: Sequence[tuple[str, str, str]] = ()

    def __init__(self) -> None:
        CallLog.__init__(self)
        Machines.__init__(self)
        self._stack = contextlib.ExitStack()
        # By id, each with its `account`, `name` and `key`.
        self.keys: dict[str, Json] = {}

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer))}"
        self.ssh_port = self._stack.enter_context(greeting(lambda: self.settings.ssh_answers))
        return self

    def __exit__(self, *_error: object) -> None:
        with self._stack:
            self.reset()

    def reset(self) -> None:
        self.clear()
        self.keys.clear()
        self.forget_calls()
        self.clear_faults()

    def authenticate(self, request: Request, operation: str) -> str:
        """Return the caller's account, or raise Refusal."""
        raise NotImplementedError

    def error_reply(self, refusal: Refusal) -> Reply:
        raise NotImplementedError

    def _answer(self, request: Request) -> Reply:
        matches = (
            (re.fullmatch(path, request.path), name) for method, path, name in self.routes if method == request.method
        )
        found, operation = next(((found, name) for found, name in matches if found), (None, "unknown"))
        params = request.query | (found.groupdict() if found else {}) | json.loads(request.body or "{}")
        call = Call(self.name, operation, params, request.method != "GET" and operation != "get_token")
        self._record(call)
        try:
            call.account = self.authenticate(request, operation)
            self._run_hooks("before", call)
            try:
                with self.lock:
                    call.reply, call.acted = getattr(self, f"_{operation}")(call.account, params), True
            except Refusal as refusal:
                call.reply, call.error = self.error_reply(refusal), refusal.code
            self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            return self.error_reply(refusal)
        except HangUp:
            call.error = "HangUp"
            raise
        return call.reply
