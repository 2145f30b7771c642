"""One turn at a workspace's lock, without which the service takes no state.

The lock belongs to a user and never expires. So its reason names the turn and gives an expiry. Runs that share a token
can still write under, and release, each other's lock: it keeps collisions rare, and only the serial makes them safe.
"""

from __future__ import annotations

import contextlib
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Iterator

from ..._core.deadline import TRIES, Deadline
from ..._core.errors import FleetError, ServiceError
from .workspace import RIGHTS, Status, Workspace

# Under half a lease, so that a killed run's lock costs no other run its lease.
LOCK_SECONDS = 20
RELEASE_SECONDS = 20
_REASON = re.compile(r"gpufleet\.core lock 1, turn [0-9a-f]{32}, expires (\d{1,12}), process \d+ on \S*", re.ASCII)


class Turn:
    def __init__(self, workspace: Workspace, deadline: Deadline) -> None:
        self._workspace = workspace
        self._deadline = deadline
        # The reasons that we have sent and not seen refused. A request that got no answer may arrive at any time.
        self._reasons: list[str] = []
        self._first_seen: dict[str, float] = {}

    @contextlib.contextmanager
    def taken(self) -> Iterator[Turn]:
        try:
            self._take()
            yield self
        finally:
            # A lock that we fail to give back expires, and must not hide what became of the write.
            with contextlib.suppress(FleetError):
                self._release()

    def is_held(self) -> bool:
        """Say whether the lock has been ours all along. No reason is sent twice, so a lost lock cannot come back."""
        status = self._workspace.status(self._deadline)
        return status.locked and status.reason == self._reasons[-1]

    def _take(self) -> None:
        started = time.monotonic()
        while True:
            status = self._workspace.status(self._deadline)
            if self._is_mine(status):
                self._reasons.append(status.reason)
                return
            self._workspace.require_fit(status)
            if not status.locked and self._lock(status):
                return
            awaited = self._awaited(status)
            if self._has_expired(status) and self._unlock(self._deadline) and self._deadline.remaining > 0:
                continue
            # All runs on a token share one rate limit, which those who wait must leave to the holder.
            self._deadline.pause(awaited, random.uniform(0.5, 1.5) * max(0.1, (time.monotonic() - started) / 4))

    def _lock(self, status: Status) -> bool:
        location = self._workspace.location
        if status.denied:
            raise FleetError(f"Cannot use the journal at {location}: the token may not write it. {RIGHTS}")
        host = re.sub(r"[^!-~]", "_", socket.gethostname())[:64]
        expires = int(time.time() + LOCK_SECONDS)
        reason = f"gpufleet.core lock 1, turn {uuid.uuid4().hex}, expires {expires}, process {os.getpid()} on {host}"
        self._reasons.append(reason)
        try:
            answer = self._workspace.lock(reason, self._deadline)
        except ServiceError as error:
            if error.status == 409:
                self._reasons.pop()
            elif not error.transient or len(self._reasons) >= TRIES:
                raise
            return False
        if not answer.reason and (shown := self._workspace.status(self._deadline)).locked and not shown.reason:
            self._unlock(self._deadline)
            raise FleetError(
                f"The service at {location} does not show why a workspace is locked, so a killed run's lock could "
                "not be told from a person's. Upgrade it, or move the journal to another store."
            )
        return True

    def _release(self) -> None:
        deadline = Deadline(RELEASE_SECONDS, self._deadline.progress)
        # Look before each try: the service would as readily release a later lock of the same user.
        while self._reasons and self._is_mine(self._workspace.status(deadline)) and not self._unlock(deadline):
            deadline.pause(f"{self._workspace.location} to be unlocked")

    def _unlock(self, deadline: Deadline) -> bool:
        """Ask once, and never by force, so that the service protects the locks of all other users."""
        try:
            self._workspace.unlock(deadline)
        except ServiceError as error:
            if error.status != 409 and not error.transient:
                raise
            return False
        return True

    def _is_mine(self, status: Status) -> bool:
        return status.locked and status.reason in self._reasons

    def _has_expired(self, status: Status) -> bool:
        """Say whether a run's lock has had its time, by its own word or, if its clock ran ahead, by our watch."""
        match = _REASON.fullmatch(status.reason)
        if not (status.locked and match):
            return False
        watched = time.monotonic() - self._first_seen.setdefault(status.reason, time.monotonic())
        return time.time() > int(match[1]) or watched > LOCK_SECONDS

    def _awaited(self, status: Status) -> str:
        location = self._workspace.location
        if self._has_expired(status):
            return (
                f"the lock that a dead run of {status.holder} left on {location} to be released, "
                "by a run with that token or by a workspace admin"
            )
        if status.locked and not _REASON.fullmatch(status.reason):
            return f"{status.holder} to unlock {location}"
        return f"a turn to write {location}"
