"""The calls that a journal makes on its workspace."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError
from ..._core.values import Json, dig
from ..._journal.store import Store
from ..._journal.stores.remote import T, failure
from .client import Hcp
from .state import State, decode, manages_resources

RIGHTS = "The token must be a user's or a team's, with the rights to read and write its state and to lock it."
_ADVICE = f"The workspace must exist. {RIGHTS}"


@dataclass(frozen=True)
class Status:
    id: str
    locked: bool
    reason: str
    # The id of the user, team or run that holds the lock.
    holder: str
    has_state: bool
    has_resources: bool
    runs_remotely: bool
    # The rights that the service says the token lacks.
    denied: frozenset[str]

    @classmethod
    def parse(cls, found: Json) -> Status:
        rights = ("can-read-state-versions", "can-create-state-versions", "can-lock")
        return cls(
            id=found["id"],
            locked=bool(dig(found, "attributes", "locked")),
            reason=str(dig(found, "attributes", "locked-reason", default="")),
            holder=str(dig(found, "relationships", "locked-by", "data", "id", default="someone"))[:40],
            has_state=bool(dig(found, "relationships", "current-state-version", "data")),
            has_resources=bool(dig(found, "attributes", "resource-count")),
            runs_remotely=dig(found, "attributes", "execution-mode", default="local") != "local",
            denied=frozenset(each for each in rights if dig(found, "attributes", "permissions", each) is False),
        )


class Workspace:
    def __init__(self, store: Store, organization: str, name: str) -> None:
        self._store = store
        self._hcp = Hcp()
        self._named_path = f"/organizations/{organization}/workspaces/{name}"
        # Once found it is used by id, so that another workspace that takes the name cannot pass for it.
        self._id = ""
        # A state version never changes, so the last one need not be downloaded again.
        self._last: tuple[str, State] | None = None

    @property
    def location(self) -> str:
        return self._store.locate("")

    def status(self, deadline: Deadline) -> Status:
        return Status.parse(self._call("GET", self._path if self._id else self._named_path, None, deadline))

    def require_fit(self, status: Status) -> None:
        """Refuse a workspace that Terraform uses, or that would look empty to this token."""
        if status.has_resources:
            raise manages_resources(self.location)
        if status.runs_remotely:
            raise FleetError(
                f"The workspace at {self.location} can start Terraform runs, which would overwrite a journal. "
                "Set its execution mode to Local."
            )
        if "can-read-state-versions" in status.denied:
            raise FleetError(f"Cannot use the journal at {self.location}: the token may not read it. {RIGHTS}")

    def read(self, deadline: Deadline) -> State:
        if not self._id:
            status = self.status(deadline)
            self.require_fit(status)
            self._id = status.id
        version = self._current_version(deadline)
        if version is None:
            return State.empty(self._id)
        last = self._last
        if last and last[0] == version["id"]:
            return last[1]
        link = str(version["attributes"]["hosted-state-download-url"])
        state = decode(self._send(lambda: self._hcp.download(link, deadline), deadline, True), self.location)
        self._last = version["id"], state
        return state

    def write(self, state: State, deadline: Deadline) -> None:
        """Send a state once. It goes inline, since a version that awaits its upload blocks unlocking."""
        data = state.encode()
        attributes = {
            "serial": state.serial,
            "lineage": state.lineage,
            "md5": hashlib.md5(data, usedforsecurity=False).hexdigest(),
            "state": base64.b64encode(data).decode(),
        }
        body = {"data": {"type": "state-versions", "attributes": attributes}}
        self._last = self._call("POST", f"{self._path}/state-versions", body, deadline)["id"], state

    def lock(self, reason: str, deadline: Deadline) -> Status:
        return Status.parse(self._call("POST", f"{self._path}/actions/lock", {"reason": reason}, deadline))

    def unlock(self, deadline: Deadline) -> None:
        """Send one request, even if it is throttled: after any pause the lock may be someone else's."""
        self._call("POST", f"{self._path}/actions/unlock", None, Deadline(0, deadline.progress))

    @property
    def _path(self) -> str:
        return f"/workspaces/{self._id}"

    def _current_version(self, deadline: Deadline) -> Json | None:
        """Return the current state version once it can be downloaded, or None if there is surely none."""
        is_known = self._last is not None
        while True:
            try:
                version = self._call("GET", f"{self._path}/current-state-version", None, deadline)
            except ServiceError as error:
                if error.status != 404 or is_known:
                    raise
                # A deleted workspace and a missing right give the same answer, and must not pass for an empty journal.
                status = self.status(deadline)
                self.require_fit(status)
                if not status.has_state:
                    return None
                is_known = True
                continue
            if dig(version, "attributes", "hosted-state-download-url"):
                return version
            deadline.pause(f"the newest state at {self.location} to be ready")

    def _call(self, method: str, path: str, body: Json | None, deadline: Deadline) -> Json:
        return self._send(lambda: self._hcp.call(method, path, body, deadline), deadline, method == "GET")

    def _send(self, request: Callable[[], T], deadline: Deadline, repeatable: bool) -> T:
        def attempt() -> T:
            try:
                return request()
            except ServiceError as error:
                if error.status is None:
                    message = f"Cannot use the journal at {self.location}. {error}"
                    raise ServiceError(message, transient=error.transient) from error
                advice = "Check TFE_TOKEN and TFE_ADDRESS." if error.status == 401 else _ADVICE
                raise failure(self._store, error.status, "", advice) from error

        return deadline.retry(attempt, repeatable)
