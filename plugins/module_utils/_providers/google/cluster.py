"""One GKE cluster: its description, its node pools and their operations."""

from __future__ import annotations

import base64
import re
from dataclasses import dataclass

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, Replan, ServiceError, Throttled
from ..._core.values import Json, dig
from .client import GoogleApi
from .compute import Compute
from .login import Login
from .reservation import Reservation

# What Google allows as the name of a cluster or a pool.
GKE_NAME = r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?"
LOCATION = r"[a-z]+-[a-z]+\d+(-[a-z0-9]+)?"
BUSY = "CLUSTER_ALREADY_HAS_OPERATION"


class Container(GoogleApi):
    title, url_option = "GKE", "CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER"

    def explain(self, document: Json, status: int) -> tuple[str, str]:
        words, code = super().explain(document, status)
        # The reason is not documented, and older answers have only these words.
        return words, BUSY if "incompatible operation" in words else code


@dataclass(frozen=True)
class Operation:
    name: str
    pool: str
    kind: str
    running: bool
    started: str = ""
    error: str = ""

    @classmethod
    def parse(cls, item: Json, pool: str) -> Operation:
        error = dig(item, "error", "message") or (item.get("statusMessage", "it failed") if item.get("error") else "")
        running = item["status"] != "DONE"
        return cls(item["name"], pool, item.get("operationType", ""), running, item.get("startTime", ""), error)


def require_place(location: str | None, name: str) -> None:
    if not re.fullmatch(LOCATION, location or ""):
        problem = f"is '{location}'" if location else "is not set"
        raise FleetError(f"gke_location {problem}. Give the cluster's region or zone, like us-central1.")
    if not re.fullmatch(GKE_NAME, name):
        raise FleetError(f"'{name}' cannot be a GKE cluster's name. Give the name that Google shows.")


class GkeCluster:
    def __init__(self, options: Json, name: str, deadline: Deadline) -> None:
        self.name, self.location = name.strip(), (options["gke_location"] or "").strip()
        require_place(self.location, self.name)
        self.login, self._deadline = Login(options, deadline), deadline
        self._api = Container("https://container.googleapis.com/", "/v1", self.login, deadline)
        self.compute = Compute(self.login, deadline)
        self._path = f"/locations/{self.location}/clusters/{self.name}"
        if not (description := self._api.find(self._path)):
            raise FleetError(
                f"There is no GKE cluster {self.name} in {self.location} of the project {self.login.project}. "
                "Check the name and the project. gke_location is a region, or a zone for a zonal cluster."
                + self._left_behind()
            )
        self.description = description

    def _left_behind(self) -> str:
        """Name the reservations that a deleted cluster has left, which no run can reach through it."""
        try:
            held = map(Reservation.parse, self.compute.reservations())
        except ServiceError:
            return ""
        return "".join(
            f" Its reservation is still billing: gcloud compute reservations delete {each.name} --zone {each.zone} "
            f"--project {self.login.project}"
            for each in held
            if each.is_marked_for(self.name, self.location)
        )

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(sorted(self.description.get("locations") or ()))

    @property
    def version(self) -> str:
        return str(self.description.get("currentMasterVersion", ""))

    @property
    def has_channel(self) -> bool:
        return bool(dig(self.description, "releaseChannel", "channel", default="UNSPECIFIED") != "UNSPECIFIED")

    def endpoint(self) -> tuple[str, bytes]:
        """Return the API server's address and its authority. The DNS endpoint has a public one."""
        config = self.description.get("controlPlaneEndpointsConfig")
        dns = dig(config, "dnsEndpointConfig", default={})
        if dns.get("allowExternalTraffic") and dns.get("endpoint"):
            return f"https://{dns['endpoint']}", b""
        authority = dig(self.description, "masterAuth", "clusterCaCertificate")
        if not (authority and self.description.get("endpoint")):
            status = self.description.get("status")
            raise FleetError(f"The GKE cluster {self.name} has no endpoint ({status}). Run again once it is running.")
        return f"https://{self.description['endpoint']}", base64.b64decode(authority)

    def pools(self) -> list[Json]:
        return list(self._api.call("GET", f"{self._path}/nodePools").get("nodePools") or ())

    def operations(self) -> list[Operation]:
        """List the operations on this cluster's pools, oldest first."""
        # A link has the project's number, and says zones or locations.
        link = re.compile(rf"/{self.location}/clusters/{self.name}/nodePools/([^/]+)$")
        items = self._api.call("GET", f"/locations/{self.location}/operations").get("operations") or ()
        found = (Operation.parse(each, at[1]) for each in items if (at := link.search(each.get("targetLink", ""))))
        return sorted(found, key=lambda each: each.started)

    def write(self, method: str, path: str, body: Json | None) -> str:
        """Start an operation and return its name, which is empty if the answer was lost.

        Every write is safe to repeat: a pool's name is unique, and sizes are absolute.
        """
        may_have_acted = False

        def send() -> str:
            nonlocal may_have_acted
            try:
                return str(self._api.once(method, f"{self._path}/nodePools{path}", body)["name"])
            except ServiceError as error:
                if error.code == BUSY or error.status == 409 or (error.status == 404 and method == "DELETE"):
                    if may_have_acted:
                        return ""
                    raise Replan(f"the cluster {self.name} to be free ({error})") from error
                may_have_acted |= error.transient and not isinstance(error, Throttled)
                raise

        return self._deadline.retry(send)
