"""Journal records in the state of one HCP Terraform workspace.

The service cannot compare a record's version, so we do, and write the whole state at the next serial. That is a
compare-and-swap only if the service refuses a serial that it has seen, which it does not document. So we test it.
"""

from __future__ import annotations

import math
import uuid

from ..._core.deadline import TRIES, Deadline
from ..._core.errors import ServiceError
from ..._journal.store import Conflict, Stored, unconditional
from .lock import Turn
from .state import State
from .workspace import Workspace

# What a call gets even after the task's deadline, so that a run can still record a purchase and return its lease.
LEAST_SECONDS = 5
# How the service refuses a stale serial, and also a writer who no longer holds the lock.
_REFUSALS = (409, 412, 422)
# Both stale serials of the test are then above 0, which a service might refuse only as malformed.
FIRST_SERIAL = 2


class HcpStore:
    # The journal's test would meet only our own comparison. `_test_serials` takes its place.
    unknown_version: str | None = None

    def __init__(self, organization: str, workspace: str, deadline: Deadline) -> None:
        self._root = f"hcp://{organization}/{workspace}"
        self._deadline = deadline
        self._workspace = Workspace(self, organization, workspace)
        self._is_tested = False
        self._written_serial = 0

    def locate(self, key: str) -> str:
        return f"{self._root}/{key}"

    def read(self, key: str) -> Stored | None:
        return self._read(self._own_deadline()).records.get(key)

    def keys(self, prefix: str) -> list[str]:
        return sorted(key for key in self._read(self._own_deadline()).records if key.startswith(prefix))

    def swap(self, key: str, data: bytes, expected: str | None) -> str:
        record, deadline = Stored(data, uuid.uuid4().hex), self._own_deadline()
        failed_at: list[int] = []
        # Reading first spares the lock a write that must fail, and finds one whose reply was lost.
        while not _holds(state := self._read(deadline), key, record, expected):
            try:
                if self._take_turn(key, record, expected, deadline):
                    break
            except ServiceError as error:
                # While the serial moves, others are merely faster.
                failed_at.append(state.serial)
                is_stuck = failed_at.count(state.serial) > TRIES or deadline.remaining <= 0
                if is_stuck or not (error.transient or error.status in _REFUSALS):
                    raise
            deadline.pause(f"a turn to write {self.locate(key)}", 0.1 * len(failed_at))
        return record.version

    def _read(self, deadline: Deadline) -> State:
        """Read a state no older than our last write, which the service may still be taking in."""
        least = self._written_serial
        while (state := self._workspace.read(deadline)).serial < least:
            deadline.pause(f"{self.locate('')} to show what this run wrote")
        return state

    def _take_turn(self, key: str, record: Stored, expected: str | None, deadline: Deadline) -> bool:
        """Lock, read, write and unlock. Say whether the record is now written."""
        with Turn(self._workspace, deadline).taken() as turn:
            state = self._read(deadline)
            if _holds(state, key, record, expected):
                return True
            if state.serial < FIRST_SERIAL:
                # The test needs a serial to fall behind, in a state that the service has finished taking in.
                self._workspace.write(state.at(FIRST_SERIAL), deadline)
                return False
            if not self._is_tested:
                self._test_serials(state, turn, deadline)
            self._workspace.write(state.with_record(key, record), deadline)
            self._written_serial = max(self._written_serial, state.serial + 1)
            return True

    def _test_serials(self, state: State, turn: Turn, deadline: Deadline) -> None:
        """Send two writes that must be refused. They carry the records as they are, and do no harm if they land."""
        for serial in (state.serial, state.serial - 1):
            if not self._is_refused(state.at(serial), deadline):
                raise unconditional(self)
        if not turn.is_held():
            # The refusals may have been for want of the lock, and then they prove nothing.
            raise ServiceError(f"Something keeps unlocking {self.locate('')}. Run again later.", transient=True)
        self._is_tested = True

    def _is_refused(self, stale: State, deadline: Deadline) -> bool:
        try:
            self._workspace.write(stale, deadline)
        except ServiceError as error:
            if error.status in _REFUSALS:
                return True
            if not error.transient or self._read(deadline).nonce != stale.nonce:
                raise
        return False

    def _own_deadline(self) -> Deadline:
        """Make a deadline for one call. The task's may write the journal before a retry, and would meet our lock."""
        return Deadline(max(math.ceil(self._deadline.remaining), LEAST_SECONDS), self._deadline.progress)


def _holds(state: State, key: str, record: Stored, expected: str | None) -> bool:
    """Say whether the state has our record already. Raise Conflict if it has neither that nor the expected one."""
    version = state.records[key].version if key in state.records else None
    if version not in (record.version, expected):
        raise Conflict
    return version == record.version
