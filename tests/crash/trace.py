"""Names each call of a run by its place, in a way that polling does not disturb."""

import threading
from collections import Counter
from dataclasses import dataclass

from lab.calls import Call, Refusal
from lab.web import Instead

JOURNAL = "s3"
# S3, and Kubernetes without a resourceVersion, promise that a read shows every earlier write.
MAY_LAG = ("ec2", "lyceum", "crusoe", "verda", "lambda", "aks", "network", "container", "compute")
# Reads by id, and their answer while the id has not spread yet.
NOT_YET = {
    "lyceum:get_vm": ("404", "VM not found", 404),
    "verda:get_vm": ("not_found", "Instance not found", 404),
    "lambda:get_vm": ("global/object-does-not-exist", "Specified instance does not exist.", 404),
    "crusoe:get_vm": ("404", "not_found", 404),
    "crusoe:get_operation": ("403", "unauthorized", 403),
    "aks:get_operation": ("NotFound", "The operation was not found.", 404),
}
NO_SUCH_INSTANCE = ("InvalidInstanceID.NotFound", "The ID does not exist", 400)
NO_SUCH_RESERVATION = ("InvalidCapacityReservationId.NotFound", "The ID was not found", 400)


@dataclass(frozen=True, order=True)
class Place:
    """A write is the `nth` of its name. A read is the first of its name `after` a write."""

    name: str
    nth: int = 0
    after: str = ""

    def __str__(self):
        return f"{self.name} #{self.nth}" if self.nth else f"{self.name} after {self.after or 'the start'}"


@dataclass(frozen=True)
class Entry:
    place: Place
    call: Call
    service: object


class Trace:
    """The calls of one run, over all of its stand-ins."""

    def __init__(self):
        self.entries = []
        self._writes, self._last_write = Counter(), ""
        self._lock = threading.Lock()

    def add(self, service, call):
        with self._lock:
            if call.writes:
                self._writes[call.name] += 1
                place = Place(call.name, self._writes[call.name])
                self._last_write = str(place)
            else:
                place = Place(call.name, after=self._last_write)
            self.entries.append(entry := Entry(place, call, service))
        return entry

    def stale_answer(self, entry):
        """What this read got before its provider's last change, as an exception to raise. None if it cannot lag."""
        call = entry.call
        if call.writes or call.service not in MAY_LAG:
            return None
        position = next(index for index, each in enumerate(self.entries) if each is entry)
        earlier = [each.call for each in self.entries[:position] if each.service is entry.service]
        changes = [
            index for index, each in enumerate(earlier) if each.writes and each.acted and each.service != JOURNAL
        ]
        if not changes:
            return None
        for old in reversed(earlier[: changes[-1]]):
            if (old.name, old.params) == (call.name, call.params) and old.reply:
                return Instead(old.reply)
        unknown = NO_SUCH_RESERVATION if "CapacityReservationIds" in call.params else NOT_YET.get(call.name)
        unknown = NO_SUCH_INSTANCE if "InstanceIds" in call.params else unknown
        return Refusal(*unknown) if unknown and "Extension" not in call.name else None
