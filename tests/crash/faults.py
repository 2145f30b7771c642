"""The faults, and how each service words them."""

import threading
from enum import StrEnum

from lab.aws.service import THROTTLED
from lab.calls import Refusal
from lab.web import HangUp

from crash.trace import JOURNAL, Trace

# As often as the clients try a call, so that the fault gets past their retries.
REPEATS = 4
EXPIRED = {
    "ec2": ("RequestExpired", 400),
    "s3": ("ExpiredToken", 400),
    "sts": ("ExpiredToken", 403),
    "eks": ("ExpiredTokenException", 403),
    **dict.fromkeys(("pricing", "servicequotas", "ssm"), ("ExpiredTokenException", 400)),
    **dict.fromkeys(("aks", "network", "compute"), ("ExpiredAuthenticationToken", 401)),
    "container": ("UNAUTHENTICATED", 401),
    "entra": ("invalid_client", 401),
}


class Fault(StrEnum):
    KILL_BEFORE = "kill before"
    KILL_AFTER = "kill after"
    DROPPED_REPLY = "dropped reply"
    ERROR = "5xx"
    ERROR_AFTER_ACTING = "5xx after acting"
    THROTTLING = "throttling"
    EXPIRED_TOKEN = "expired token"
    STALE_READ = "stale read"


class Saboteur:
    """Follows one run, and plants one fault at one place in it. With no place it only follows."""

    def __init__(self, services, place=None, fault=None):
        self.trace, self.fired = Trace(), 0
        self._place, self._fault = place, fault
        self._victim = None  # the entry at that place
        self._over = False
        self._job, self._started = None, threading.Event()
        for service in services:
            service.before(None, lambda call, service=service: self._before(service, call), times=None)
            service.after(None, self._after, times=None)

    def follow(self, job):
        self._job = job
        self._started.set()
        try:
            return job.wait()
        finally:
            self._over = True

    def _before(self, service, call):
        if self._over:
            return
        entry = self.trace.add(service, call)
        if not self._victim and entry.place == self._place:
            self._victim = entry
        if self._victim and service is self._victim.service and (error := self._error_before(entry)):
            self.fired += 1
            raise error

    def _error_before(self, entry):
        call, first = entry.call, entry is self._victim
        match self._fault:
            case Fault.KILL_BEFORE if first:
                return self._kill()
            case Fault.ERROR if call.name == self._place.name and self.fired < REPEATS:
                return _outage()
            case Fault.THROTTLING if first:
                code, status = THROTTLED.get(call.service, ("TooManyRequests", 429))
                return Refusal(code, "Too many requests.", status)
            case Fault.EXPIRED_TOKEN:
                code, status = EXPIRED.get(call.service, ("Unauthorized", 401))
                return Refusal(code, "The token has expired.", status)
            case Fault.STALE_READ if self.fired < REPEATS:
                self._over = call.writes and call.service != JOURNAL
                return self.trace.stale_answer(entry)
        return None

    def _after(self, call):
        if not self._victim or call is not self._victim.call:
            return
        errors = {Fault.KILL_AFTER: self._kill, Fault.DROPPED_REPLY: HangUp, Fault.ERROR_AFTER_ACTING: _outage}
        if self._fault in errors:
            self.fired += 1
            raise errors[self._fault]()

    def _kill(self):
        # Counted first, because the kill lets the case go on.
        self.fired += 1
        self._started.wait()
        self._job.kill()
        return HangUp()


def _outage():
    return Refusal("InternalError", "An internal error occurred.", 500)
