"""A stand-in for HCP Terraform's workspaces, locks and state versions, and for the host that serves the states."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import re
import threading
import time
import uuid
from dataclasses import dataclass, field
from typing import Literal, Self

from lab.calls import Call, CallLog, Refusal
from lab.web import HangUp, Json, Reply, Request, json_reply, serving

ORGANIZATION, ROOT, MEDIA_TYPE = "acme", "/api/v2", "application/vnd.api+json"
TOKEN, OTHER_TOKEN, ORGANIZATION_TOKEN = "a.atlasv1.dummy-of-ann", "b.atlasv1.dummy-of-bob", "c.atlasv1.dummy-of-acme"
USERS = {TOKEN: "user-ann", OTHER_TOKEN: "user-bob", ORGANIZATION_TOKEN: "user-api-org-acme"}
RIGHTS = {
    "current": "can-read-state-versions",
    "version": "can-read-state-versions",
    "download": "can-read-state-versions",
    "write": "can-create-state-versions",
    "lock": "can-lock",
    "unlock": "can-unlock",
    "force_unlock": "can-force-unlock",
}
_BY_ID = rf"{ROOT}/workspaces/(?P<id>[^/]+)"
_ROUTES = {
    rf"GET {ROOT}/organizations/(?P<organization>[^/]+)/workspaces/(?P<name>[^/]+)": "show",
    rf"GET {_BY_ID}": "show",
    rf"GET {_BY_ID}/current-state-version": "current",
    rf"POST {_BY_ID}/state-versions": "write",
    rf"POST {_BY_ID}/actions/lock": "lock",
    rf"POST {_BY_ID}/actions/unlock": "unlock",
    rf"POST {_BY_ID}/actions/force-unlock": "force_unlock",
    rf"GET {ROOT}/state-versions/(?P<version>[^/]+)": "version",
    r"GET /api/state-versions/(?P<version>[^/]+)/hosted_state": "download",
}


@dataclass
class Settings:
    # Unconfirmed: the statuses that refuse a stale serial. None takes the write, as a look-alike service might.
    same_serial: int | None = 409
    older_serial: int | None = 412
    # Unconfirmed: the status for a writer who does not hold the lock.
    not_locked: int = 409
    # Unconfirmed: whether the very same state may be sent twice.
    takes_replays: bool = True
    # Unconfirmed: whether a state's link needs the token and serves it, does so and redirects, or is signed.
    link: Literal["direct", "redirect", "signed"] = "redirect"
    # Unconfirmed: for how long a new state is not yet the current one, and blocks unlocking.
    finalizing_seconds: float = 0
    # Unconfirmed: that every release shows a lock's reason, and the token's rights.
    shows_reason: bool = True
    shows_rights: bool = True


@dataclass(frozen=True)
class Version:
    data: bytes
    serial: int
    lineage: str | None
    ready_at: float = 0
    id: str = field(default_factory=lambda: f"sv-{uuid.uuid4().hex[:16]}")


@dataclass
class Workspace:
    name: str
    execution_mode: str = "local"
    # The service counts them some time after a write, so it can be 0 beside a state that has some.
    resource_count: int = 0
    denied: set[str] = field(default_factory=set)
    holder: str | None = None
    reason: str | None = None
    versions: list[Version] = field(default_factory=list)
    id: str = field(default_factory=lambda: f"ws-{uuid.uuid4().hex[:16]}")

    @property
    def current(self) -> Version | None:
        return next((each for each in reversed(self.versions) if each.ready_at <= time.monotonic()), None)

    def set_lock(self, holder: str | None, reason: str | None = None) -> None:
        self.holder, self.reason = holder, reason

    def put_state(self, document: Json) -> None:
        self.versions.append(Version(json.dumps(document).encode(), document["serial"], document.get("lineage")))


class Hcp(CallLog):
    def __init__(self) -> None:
        super().__init__()
        self.settings = Settings()
        self.workspaces: dict[str, Workspace] = {}
        self._lock = threading.Lock()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer))}"
        self.archive_url = f"http://127.0.0.1:{self._stack.enter_context(serving(self._answer_as_archive))}"
        self.environment = {"TFE_ADDRESS": self.url, "TFE_TOKEN": TOKEN}
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        self.clear_faults()
        self.forget_calls()
        self.settings, self.workspaces = Settings(), {}

    def add_workspace(self, name: str = "journal") -> str:
        """Make a workspace, and return its journal URL."""
        self.workspaces[name] = Workspace(name)
        return f"hcp://{ORGANIZATION}/{name}"

    def _answer(self, request: Request) -> Reply:
        line = f"{request.method} {request.path}"
        found = ((name, match.groupdict()) for route, name in _ROUTES.items() if (match := re.fullmatch(route, line)))
        operation, params = next(found, (line, {}))
        user = USERS.get(request.headers.get("Authorization", "").removeprefix("Bearer "), "")
        params |= {"method": request.method, "path": request.path, "body": json.loads(request.body or "null")}
        call = Call("hcp", operation, params, request.method != "GET", user)
        self._record(call)
        try:
            if not user:
                raise Refusal("unauthorized", "The token is not known.", 401)
            if request.body and request.headers.get("Content-Type") != MEDIA_TYPE:
                raise Refusal("invalid content type", f"A body must be {MEDIA_TYPE}.", 415)
            self._run_hooks("before", call)
            try:
                with self._lock:
                    call.reply = self._carry_out(call)
                call.acted = True
            finally:
                self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            error = {"status": str(refusal.status), "title": refusal.code, "detail": refusal.message}
            call.reply = _reply({"errors": [error]}, refusal.status)
        except HangUp:
            call.error = "HangUp"
            raise
        return call.reply

    def _answer_as_archive(self, request: Request) -> Reply:
        call = Call("hcp", "archive", {"authorization": request.headers.get("Authorization")}, False)
        self._record(call)
        try:
            self._run_hooks("before", call)
        except Refusal as refusal:
            return json_reply({"errors": [{"detail": request.target}]}, refusal.status)
        versions = (each for workspace in self.workspaces.values() for each in workspace.versions)
        found = next((each for each in versions if self._signed(each) == self.archive_url + request.target), None)
        return Reply(200, found.data) if found else Reply(404, b"")

    def _carry_out(self, call: Call) -> Reply:
        operation, params = call.operation, call.params
        workspace = self._find(params)
        if workspace is None or RIGHTS.get(operation) in workspace.denied:
            raise _not_found()
        if operation == "write":
            return _reply(self._version(self._write(workspace, call.account, params["body"])), 201)
        if operation in ("current", "version", "download"):
            named = (each for each in workspace.versions if each.id == params.get("version"))
            if (version := next(named, workspace.current)) is None:
                raise _not_found()
            if operation != "download":
                return _reply(self._version(version))
            if self.settings.link == "direct":
                return Reply(200, version.data)
            return Reply(302, b"", {"Location": self._signed(version)})
        if operation == "lock":
            if workspace.holder:
                raise Refusal("conflict", "The workspace is locked already.", 409)
            workspace.set_lock(call.account, (params["body"] or {}).get("reason"))
        elif operation != "show":
            if not workspace.holder or (operation == "unlock" and workspace.holder != call.account):
                raise Refusal("conflict", "The caller holds no lock on the workspace.", 409)
            if workspace.versions and workspace.versions[-1] is not workspace.current:
                raise Refusal("service unavailable", "The newest state is not final yet.", 503)
            workspace.set_lock(None)
        return _reply(self._workspace(workspace))

    def _find(self, params: Json) -> Workspace | None:
        if params.get("organization") == ORGANIZATION:
            return self.workspaces.get(params["name"])
        for each in self.workspaces.values():
            if each.id == params.get("id") or any(one.id == params.get("version") for one in each.versions):
                return each
        return None

    def _write(self, workspace: Workspace, user: str, body: Json) -> Version:
        if user == USERS[ORGANIZATION_TOKEN]:
            raise _not_found()
        try:
            given = body["data"]["attributes"]
            data = base64.b64decode(given["state"], validate=True)
            state = json.loads(data)
            claimed = body["data"]["type"], given["md5"], given["serial"], given.get("lineage", state["lineage"])
            is_sound = claimed == ("state-versions", hashlib.md5(data).hexdigest(), state["serial"], state["lineage"])
        except (KeyError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise Refusal("invalid attribute", "The state is missing, or differs from its description.", 422)
        if workspace.holder != user:
            raise Refusal("conflict", "The caller holds no lock on the workspace.", self.settings.not_locked)
        if workspace.versions and not given.get("force"):
            last = workspace.versions[-1]
            if state["lineage"] != last.lineage:
                raise Refusal("conflict", "The lineage differs.", 409)
            status = self.settings.same_serial if state["serial"] == last.serial else self.settings.older_serial
            if state["serial"] <= last.serial and status and not (data == last.data and self.settings.takes_replays):
                raise Refusal("stale", "The serial is not above the current one.", status)
        version = Version(data, state["serial"], state["lineage"], time.monotonic() + self.settings.finalizing_seconds)
        workspace.versions.append(version)
        return version

    def _workspace(self, workspace: Workspace) -> Json:
        attributes: Json = {
            "name": workspace.name,
            "locked": bool(workspace.holder),
            "execution-mode": workspace.execution_mode,
            "resource-count": workspace.resource_count,
        }
        if self.settings.shows_reason:
            attributes["locked-reason"] = workspace.reason
        if self.settings.shows_rights:
            attributes["permissions"] = {right: right not in workspace.denied for right in RIGHTS.values()}
        current = workspace.current
        links: Json = {"current-state-version": {"data": current and {"id": current.id, "type": "state-versions"}}}
        if workspace.holder:
            links["locked-by"] = {"data": {"id": workspace.holder, "type": "users"}}
        return {"data": {"id": workspace.id, "type": "workspaces", "attributes": attributes, "relationships": links}}

    def _version(self, version: Version) -> Json:
        own = f"{self.url}/api/state-versions/{version.id}/hosted_state"
        attributes = {
            "serial": version.serial,
            "status": "finalized",
            "created-at": "2027-01-01T00:00:00.000Z",
            "hosted-state-download-url": self._signed(version) if self.settings.link == "signed" else own,
        }
        return {"data": {"id": version.id, "type": "state-versions", "attributes": attributes}}

    def _signed(self, version: Version) -> str:
        return f"{self.archive_url}/v1/object/{version.id}?signature=a-dummy-signature"


def _reply(document: Json, status: int = 200) -> Reply:
    return json_reply(document, status, {"Content-Type": MEDIA_TYPE})


def _not_found() -> Refusal:
    return Refusal("not found", "There is no such thing, or the caller may not see it.", 404)
