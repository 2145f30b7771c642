"""Who may write a journal record, and when that right lapses."""

from __future__ import annotations

import os
import socket
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from .._core.values import Json

LEASE_SECONDS = 60.0


@dataclass(frozen=True)
class Lease:
    id: str
    host: str
    pid: int
    # Names the set of processes in which `pid` has a meaning. Empty where the system does not say.
    pid_space: str
    expires: float

    @classmethod
    def new(cls) -> Lease:
        return cls(uuid.uuid4().hex, socket.gethostname(), os.getpid(), _pid_space(), 0).renewed()

    @classmethod
    def parse(cls, fields: Json) -> Lease:
        """Read a stored lease. Raise TypeError or ValueError for one that no run can have written."""
        lease = cls(**fields)
        texts = all(isinstance(each, str) for each in (lease.id, lease.host, lease.pid_space))
        if not (texts and isinstance(lease.pid, int) and 0 < lease.pid < 2**31 and is_epoch(lease.expires)):
            raise ValueError("not a lease")
        return lease

    def renewed(self) -> Lease:
        return replace(self, expires=time.time() + LEASE_SECONDS)

    @property
    def half_spent(self) -> bool:
        return self.expires - time.time() < LEASE_SECONDS / 2

    @property
    def lapsed(self) -> bool:
        """Say whether it expired or its holder died. If a wrong clock says so early, the holder's next swap fails."""
        if time.time() > self.expires:
            return True
        return bool(self.pid_space) and self.pid_space == _pid_space() and not _is_running(self.pid)


def is_epoch(value: object) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < 2**37


def _pid_space() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        # A container without an init never reaps a killed module.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except (ProcessLookupError, FileNotFoundError):
        return False
    except PermissionError:
        return True
