"""Long operations of both APIs: the work is done once it is due, and a Refusal from it fails the operation."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from lab.calls import Refusal
from lab.cluster.api import timestamp
from lab.google.catalog import COMPUTE_LINK, CONTAINER_LINK, Settings
from lab.web import Json

_RPC_CODES = {"GCE_STOCKOUT": 8, "GCE_QUOTA_EXCEEDED": 8}


class NotYet(Exception):
    """Raised by an operation's work, to be run again later."""


@dataclass
class Operation:
    service: str
    kind: str
    location: str
    target: str
    work: Callable[[], object]
    request_id: str | None = None
    name: str = field(default_factory=lambda: f"operation-{time.time_ns() // 10**6}-{uuid.uuid4()}")
    started: float = field(default_factory=time.monotonic)
    start_time: str = field(default_factory=timestamp)
    end_time: str = ""
    error: Refusal | None = None

    @property
    def running(self) -> bool:
        return not self.end_time

    @property
    def age(self) -> float:
        return time.monotonic() - self.started

    def finish(self) -> None:
        try:
            self.work()
        except NotYet:
            return
        except Refusal as refusal:
            self.error = refusal
        self.end_time = timestamp()

    def shown(self) -> Json:
        shown = {"name": self.name, "operationType": self.kind, "targetLink": self.target}
        shown |= {"status": "RUNNING" if self.running else "DONE", "startTime": self.start_time}
        shown |= {"endTime": self.end_time} if self.end_time else {}
        return shown | (self._of_compute() if self.service == "compute" else self._of_container())

    def _of_container(self) -> Json:
        link = f"{CONTAINER_LINK}/locations/{self.location}/operations/{self.name}"
        shown: Json = {"zone": self.location, "selfLink": link}
        if error := self.error:
            shown["error"] = {"code": _RPC_CODES.get(error.code, 13), "message": error.message}
            shown["statusMessage"] = error.message
        return shown

    def _of_compute(self) -> Json:
        zone = f"{COMPUTE_LINK}/zones/{self.location}"
        shown: Json = {"kind": "compute#operation", "zone": zone, "selfLink": f"{zone}/operations/{self.name}"}
        if self.request_id:
            shown["clientOperationId"] = self.request_id
        if error := self.error:
            shown["error"] = {"errors": [{"code": error.code, "message": error.message}]}
            shown["httpErrorStatusCode"] = error.status
        return shown


class Operations:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.all: dict[str, Operation] = {}

    def add(self, operation: Operation) -> Operation:
        self.all[operation.name] = operation
        return operation

    def of(self, service: str, location: str) -> list[Operation]:
        return [each for each in self.all.values() if each.service == service and location in ("-", each.location)]

    def finish_what_is_due(self) -> None:
        for operation in self.all.values():
            if operation.running and operation.age >= self._settings.operation_seconds:
                operation.finish()
