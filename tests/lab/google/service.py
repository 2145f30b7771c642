"""One endpoint for the login, GKE and Compute Engine. It begins with the regional cluster `vision` and its system pool.

It runs with no lab too: until a cluster has a control plane, its instances become no Nodes and its port is closed.
"""

from __future__ import annotations

import contextlib
import json
import tempfile
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from lab import permissions
from lab.calls import Call, CallLog, Refusal
from lab.cluster.api import is_race
from lab.cluster.cluster import Cluster
from lab.google import description, oauth, reservations, routes, rules, wire
from lab.google.autoscaler import Autoscaler
from lab.google.books import GkeCluster, Instance, Pool, Reservation
from lab.google.capacity import Capacity, Offer
from lab.google.catalog import ALL_ZONES, CLUSTER, PROJECT, REGION, SYSTEM_POOL, ZONES, Settings, require
from lab.google.compute import Compute
from lab.google.container import Container
from lab.google.operations import Operations
from lab.google.pools import Pools
from lab.system import LabError, free_ports
from lab.web import HangUp, Json, Reply, Request, json_reply, serving


class Google(CallLog):
    """A call's `params` hold its query, its `body`, and from its path `location`, `cluster`, `zone` and `name`."""

    project, region, zones, cluster_name, email = PROJECT, REGION, ZONES, CLUSTER, oauth.EMAIL

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()
        self._stack = contextlib.ExitStack()
        self._stopping = threading.Event()
        self._crashes: list[str] = []

    def __enter__(self) -> Self:
        address = f"127.0.0.1:{self._stack.enter_context(serving(self._answer))}"
        self.url, self._closed = f"http://{address}", f"127.0.0.1:{free_ports(1)[0]}"
        key = oauth.key_document(f"{self.url}/token")
        directory = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-google-")))
        self.private_key, self.key_file = key["private_key"], directory / "key.json"
        self.key_file.write_text(json.dumps(key))
        self.environment = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.key_file),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER": f"{self.url}/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self.url}/compute/v1/",
            # A client that has lost its key must not look for the real metadata server.
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), address),
        }
        self.reset()
        loop = threading.Thread(target=self._run, daemon=True)
        loop.start()
        self._stack.callback(loop.join)
        self._stack.callback(self._stopping.set)
        return self

    def __exit__(self, *_error: object) -> None:
        self._stack.close()

    def reset(self) -> None:
        with self._lock:
            settings = self.settings = Settings()
            self.oauth = oauth.OAuth(f"{self.url}/token")
            self.clusters: dict[str, GkeCluster] = {}
            self._capacity, self._operations = Capacity(self.clusters), Operations(settings)
            self._pools = Pools(settings, self._capacity, self._operations)
            self._autoscaler = Autoscaler(settings, self._capacity, self._pools.groups)
            self._container = Container(self.clusters, self._pools, self._operations, self._closed)
            self._compute = Compute(settings, self._capacity, self._operations, self._pools.groups)
            self.add_cluster()
        self.forget_calls()
        self.clear_faults()
        self.raise_crashes()

    def raise_crashes(self) -> None:
        crashes, self._crashes = self._crashes, []
        if crashes:
            raise LabError(f"the Google stand-in crashed:\n{crashes[0]}")

    def access_token(self, lifetime: float = 3600) -> str:
        return self.oauth.issue(lifetime)

    def expire_tokens(self) -> None:
        self.oauth.tokens.update({token: (scopes, 0) for token, (scopes, _end) in list(self.oauth.tokens.items())})

    def add_cluster(
        self,
        control_plane: Cluster | None = None,
        name: str = CLUSTER,
        location: str = REGION,
        autopilot: bool = False,
        release_channel: str | None = "REGULAR",
        system_pool: bool = True,
    ) -> GkeCluster:
        """Make a cluster, in place of any of that name. Its control plane then accepts Google's tokens."""
        zones = list(ZONES) if location == REGION else [location]
        with self._lock:
            if name in self.clusters:
                self._clear(self.clusters[name])
            self.clusters[name] = GkeCluster(name, location, zones, control_plane, autopilot, release_channel)
            if control_plane:
                control_plane.authenticator.verifier = lambda token: self.oauth.accepts(token)
            if system_pool:
                pool = self.add_pool(SYSTEM_POOL, "e2-standard-4", cluster=name)
                # It came with the cluster.
                self._capacity.bought = [each for each in self._capacity.bought if each.pool is not pool]
                del self._operations.all[pool.operation.name]
            return self.clusters[name]

    def add_pool(
        self,
        name: str,
        machine_type: str,
        count: int = 1,
        cluster: str = CLUSTER,
        config: Json | None = None,
        **fields: object,
    ) -> Pool:
        """Plant a pool that someone else made, with `count` nodes in each zone, from fields as GKE spells them."""
        config = {"machineType": machine_type, "oauthScopes": [oauth.CLOUD_PLATFORM], **(config or {})}
        with self._lock:
            body = {"name": name, "initialNodeCount": count, "config": config, **fields}
            self._pools.create(self.clusters[cluster], body).finish()
            return self.clusters[cluster].pools[name]

    def change_pool(self, name: str, cluster: str = CLUSTER, **update: object) -> None:
        """Make someone else's change: `nodeCount`, `autoscaling`, `management`, or the fields of a PUT."""
        with self._lock:
            pool = self.clusters[cluster].pools[name]
            if "nodeCount" in update:
                self._pools.set_size(pool, update.pop("nodeCount")).finish()
            for key in update.keys() & {"autoscaling", "management"}:
                self._pools.set_part(pool, "UPDATE_CLUSTER", key, {key: update.pop(key)}).finish()
            if update:
                self._pools.update(pool, update).finish()

    def delete_pool(self, name: str, cluster: str = CLUSTER) -> None:
        """Delete a pool as someone else would."""
        with self._lock:
            self._pools.delete(self.clusters[cluster].pools[name]).finish()

    def add_reservation(
        self,
        name: str,
        machine_type: str,
        count: int = 1,
        zone: str = ZONES[0],
        specific: bool = True,
        **fields: object,
    ) -> Reservation:
        """Plant a reservation that someone else made."""
        held = {"count": count, "instanceProperties": reservations.bundled(machine_type)}
        body = {"name": name, "specificReservationRequired": specific, "specificReservation": held, **fields}
        with self._lock:
            self._compute.reservations.create(zone, body)()
            return self._compute.reservations.find(zone, name)

    def delete_reservation(self, reservation: Reservation) -> None:
        """Delete one, as someone at the console would."""
        with self._lock:
            self._compute.reservations.delete(reservation)()

    def set_stock(
        self, machine_type: str, count: int | None, zone: str | None = None, spot: bool | None = None
    ) -> None:
        """Say how many more can be bought in each zone, or in one. None is no limit. Flex-start counts as Spot."""
        self._limit(self._capacity.stock, machine_type, count, zone, spot)

    def set_quota(
        self, machine_type: str, count: int | None, zone: str | None = None, spot: bool | None = None
    ) -> None:
        """Say how many can be held at once, as `set_stock` does."""
        self._limit(self._capacity.quota, machine_type, count, zone, spot)

    def auto_upgrade(
        self, cluster: str = CLUSTER, driver: str | None = None, end_of_support: bool = False
    ) -> list[str]:
        """Run GKE's upgrade to a new version now, and name the pools that it took."""
        with self._lock:
            found = self.clusters[cluster]
            release, _dot, build = found.version.rpartition(".")
            found.version = f"{release}.{int(build) + 1}"
            if driver:
                self.settings.drivers |= {"DEFAULT": driver, "LATEST": driver}
            idle = [pool for pool in found.pools.values() if not pool.busy]
            taken = [pool for pool in idle if end_of_support or rules.auto_upgrades(found, pool.fields)]
            for pool in taken:
                self._pools.upgrade(pool).finish()
            return [pool.name for pool in taken]

    def preempt(self, instance: str) -> None:
        """Take a machine away. Its group then tries to get it back, under the same name."""
        with self._lock:
            self._pools.groups.stop(next(each for each in self._capacity.instances if each.name == instance))

    def in_use(self, reservation: Reservation) -> int:
        with self._up_to_date():
            return len(self._capacity.users(reservation))

    @property
    def pools(self) -> dict[str, Pool]:
        """Every cluster's pools by name, the system pool among them. `clusters` tells namesakes apart."""
        with self._up_to_date():
            return {pool.name: pool for pool in self._capacity.pools}

    @property
    def instances(self) -> list[Instance]:
        """The machines that are billed now, less the system pools'."""
        with self._up_to_date():
            return [each for each in self._capacity.instances if each.pool.name != SYSTEM_POOL]

    @property
    def reservations(self) -> list[Reservation]:
        with self._up_to_date():
            return list(self._capacity.reservations)

    @property
    def bought(self) -> list[Instance]:
        """Every machine that ever ran, less those that a cluster began with."""
        with self._up_to_date():
            return list(self._capacity.bought)

    @property
    def reserved(self) -> list[Reservation]:
        """Every reservation that was ever granted."""
        with self._up_to_date():
            return list(self._capacity.reserved)

    @property
    def killed(self) -> list[str]:
        """The pods that still ran on a machine when Google took it away."""
        with self._up_to_date():
            return list(self._pools.nodes.killed)

    def _clear(self, cluster: GkeCluster) -> None:
        for pool in cluster.pools.values():
            for instance in pool.members:
                self._pools.groups.remove(instance)

    def _limit(
        self, limits: dict[Offer, int], machine_type: str, count: int | None, zone: str | None, spot: bool | None
    ) -> None:
        with self._lock:
            for each in [zone] if zone else ALL_ZONES:
                for preemptible in (False, True) if spot is None else (spot,):
                    limits.pop((each, machine_type, preemptible), None)
                    if count is not None:
                        limits[each, machine_type, preemptible] = count

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock:
            with self._noting_crashes():
                self._operations.finish_what_is_due()
                self._compute.reservations.tick()
                self._pools.tick()
            yield

    @contextlib.contextmanager
    def _noting_crashes(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_race(error):
                self._crashes.append(traceback.format_exc())

    def _run(self) -> None:
        while not self._stopping.wait(0.25):
            with self._up_to_date(), self._noting_crashes():
                for cluster in self.clusters.values() if self.settings.autoscaler_runs else ():
                    self._autoscaler.tick(cluster)

    def _answer(self, request: Request) -> Reply:
        route, names = routes.find(request)
        call = Call(route.service, route.operation, request.query | names, route.writes)
        self._record(call)
        try:
            if route.service != "oauth":
                self._admit(request, route, call)
            self._run_hooks("before", call)
            try:
                call.reply, call.acted = json_reply(self._act(request, call)), True
            except Refusal as refusal:
                call.reply, call.error = wire.error_reply(route.service, refusal), refusal.code
            self._run_hooks("after", call)
        except Refusal as refusal:
            call.error = refusal.code
            return wire.error_reply(route.service, refusal)
        except HangUp:
            call.error = "HangUp"
            raise
        return call.reply

    def _admit(self, request: Request, route: routes.Route, call: Call) -> None:
        require(route.operation != "unknown", f"The URL {request.path} was not found.", "NOT_FOUND", 404)
        try:
            call.params["body"] = json.loads(request.body or "{}")
        except ValueError:
            raise Refusal("INVALID_ARGUMENT", "Invalid JSON payload received.") from None
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        of_compute = route.service == "compute"
        unknown, denied = ("authError", "forbidden") if of_compute else ("UNAUTHENTICATED", "PERMISSION_DENIED")
        require(self.oauth.is_live(token), "Request had invalid authentication credentials.", unknown, 401)
        require(self.oauth.accepts(token), "Request had insufficient authentication scopes.", denied, 403)
        project = call.params["project"]
        allowed = project == PROJECT and self._allows(route.permission)
        require(allowed, f"Required '{route.permission}' permission for 'projects/{project}'.", denied, 403)
        require(call.params.get("zone", ZONES[0]) in ALL_ZONES, "Invalid value for 'zone': Unknown zone.", "invalid")

    def _allows(self, permission: str) -> bool:
        granted = self.settings.permissions
        return permission in (permissions.google_permissions() if granted is None else granted)

    def _act(self, request: Request, call: Call) -> Json:
        if call.service == "oauth":
            return self.oauth.exchange(request.body, self.settings.token_lifetime)
        wrong = description.departures(call.operation, "request", call.params["body"])
        require(not wrong, f"Invalid JSON payload received. {'; '.join(wrong)}")
        with self._up_to_date():
            if call.service == "compute":
                return getattr(self._compute, call.operation)(call.params)
            reply = wire.without_defaults(getattr(self._container, call.operation)(call.params))
        if not self._allows(routes.CREDENTIALS_PERMISSION):
            reply.pop("masterAuth", None)
        self._crashes += description.departures(call.operation, "response", reply)
        return reply
