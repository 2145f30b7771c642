"""The parts of Compute Engine behind a node pool: instance groups, machine types and reservations."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError
from ..._core.values import Json, dig
from .client import GoogleApi
from .login import Login


class Failed(FleetError):
    """An operation ended with an error, and so made nothing."""

    def __init__(self, error: Json) -> None:
        self.code = str(error.get("code", ""))
        super().__init__(f"Compute Engine reports {self.code}: {str(error.get('message')).rstrip('.')}.")


@dataclass(frozen=True)
class Instance:
    name: str
    # False while the group is still trying to buy it.
    exists: bool = True
    is_going: bool = False


@dataclass(frozen=True)
class Group:
    """The instance group that holds a pool's machines in one zone."""

    zone: str
    name: str
    target: int
    instances: tuple[Instance, ...] = ()

    @property
    def path(self) -> str:
        return f"/zones/{self.zone}/instanceGroupManagers/{self.name}"


class Compute(GoogleApi):
    title, url_option = "Compute Engine", "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"

    def __init__(self, login: Login, deadline: Deadline) -> None:
        super().__init__("https://compute.googleapis.com/compute/v1/", "", login, deadline)

    def group(self, url: str) -> Group | None:
        *_project, zone, _kind, name = url.split("/")
        path = Group(zone, name, 0).path
        try:
            target = self.call("GET", path).get("targetSize", 0)
            pages = self.pages("POST", f"{path}/listManagedInstances")
        except ServiceError as error:
            if error.status != 404:
                raise
            return None
        items = (each for page in pages for each in page.get("managedInstances") or ())
        return Group(zone, name, target, tuple(map(_instance, items)))

    def delete_instances(self, group: Group, names: Sequence[str]) -> None:
        """Delete these machines and lower the group's target. One that is going already does not lower it again."""
        instances = [f"zones/{group.zone}/instances/{name}" for name in names]
        body = {"instances": instances, "skipInstancesOnValidationError": True}
        self.finish(group.zone, self.start("POST", f"{group.path}/deleteInstances", body))

    def resize_group(self, group: Group, size: int) -> None:
        self.finish(group.zone, self.start("POST", f"{group.path}/resize", None, size=size))

    def machine_type(self, zone: str, name: str) -> Json | None:
        return self.find(f"/zones/{zone}/machineTypes/{name}")

    def reservations(self) -> list[Json]:
        scopes = (
            scope for page in self.pages("GET", "/aggregated/reservations") for scope in page.get("items", {}).values()
        )
        return [each for scope in scopes for each in scope.get("reservations") or ()]

    def start(self, method: str, path: str, body: Json | None, token: str = "", **query: object) -> Json:
        """Start an operation. Compute ignores a repeat that has the same request id."""
        request_id = str(uuid.UUID(token) if token else uuid.uuid4())
        return self.call(method, path, body, {**query, "requestId": request_id})

    def finish(self, zone: str, operation: Json, meanwhile: Callable[[], object] = lambda: None) -> Json:
        while operation["status"] != "DONE":
            self._deadline.pause(f"Compute Engine's operation {operation['name']}, which may be billing")
            meanwhile()
            operation = self.find(f"/zones/{zone}/operations/{operation['name']}") or operation
        if errors := dig(operation, "error", "errors"):
            raise Failed(errors[0])
        return operation


def _instance(item: Json) -> Instance:
    action = item.get("currentAction", "NONE")
    is_sought = action.startswith("CREATING") and not item.get("instanceStatus")
    name = item.get("name") or item["instance"].rpartition("/")[2]
    return Instance(name, not is_sought, action in ("DELETING", "ABANDONING"))
