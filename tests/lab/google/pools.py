"""Node pools and their operations."""

from __future__ import annotations

import copy
import secrets
import uuid
from collections.abc import Callable

from lab.calls import Refusal
from lab.google import nodes, rules
from lab.google.books import GkeCluster, Group, Instance, Pool
from lab.google.capacity import QUOTA, Capacity, may_use
from lab.google.catalog import Settings, require
from lab.google.groups import Groups
from lab.google.operations import NotYet, Operation, Operations
from lab.google.wire import BUSY, without_defaults
from lab.web import Json


class Pools:
    def __init__(self, settings: Settings, capacity: Capacity, operations: Operations) -> None:
        self._settings, self._capacity, self._operations = settings, capacity, operations
        self.nodes = nodes.Nodes(settings)
        self.groups = Groups(settings, capacity, self.nodes)

    def tick(self) -> None:
        for pool in self._capacity.pools:
            if pool.status not in ("PROVISIONING", "STOPPING"):
                self.groups.tick(pool)
            recovered = pool.conditions and all(each.running for each in pool.members)
            if recovered and not (pool.busy or self._settings.error_outlasts_recovery):
                _move(pool, "RUNNING")

    def admit(self, cluster: GkeCluster, pool: Pool | None) -> None:
        """Refuse a write that the cluster cannot take."""
        require(not cluster.autopilot, "Autopilot node pools cannot be accessed or modified.")
        other = pool.operation.name if pool and pool.busy else self._settings.cluster_busy and "operation-upgrade"
        require(not other, f"Cluster is running incompatible operation {other}.", BUSY)
        room = sum(each.busy for each in cluster.pools.values()) < self._settings.concurrent_operations
        require(room, "Too many operations are running on the cluster.", "RESOURCE_EXHAUSTED", 429)

    def create(self, cluster: GkeCluster, body: Json) -> Operation:
        pool = Pool(cluster, rules.created(cluster, body, self._settings))
        require(pool.name not in cluster.pools, f"Already exists: {pool.link}.", "ALREADY_EXISTS", 409)
        self._check_reservations(pool)
        cluster.pools[pool.name] = pool
        self._spread(pool, pool.fields.get("initialNodeCount", 0))
        return self._begin(pool, "CREATE_NODE_POOL", "PROVISIONING", lambda: self._settle(pool))

    def update(self, pool: Pool, body: Json) -> Operation:
        require((body.get("etag") or pool.etag) == pool.etag, "The etag is not the pool's current one.", "ABORTED", 409)
        old, new = pool.fields, rules.updated(pool.cluster, pool.fields, body, self._settings)
        moves = set(old["locations"]) != set(new["locations"])
        if moves:
            self._check_reservations(Pool(pool.cluster, new))

        def work() -> None:
            first_time, pool.fields = pool.fields is old, new
            # With a change of zones, the other changes miss the nodes that exist.
            if moves:
                self._spread(pool, max(pool.targets.values()))
            elif first_time:
                self.nodes.restyle(pool, old["config"])
                if rules.recreates(old, new):
                    self._replace(pool)
            if moves or rules.recreates(old, new):
                self._settle(pool)
            else:
                _move(pool, *before)

        before = (pool.status, pool.conditions)
        return self._begin(pool, "UPGRADE_NODES", "RECONCILING", work)

    def set_size(self, pool: Pool, count: int) -> Operation:
        require(count >= 0, "node_count must not be negative.")
        queued = pool.fields.get("queuedProvisioning", {}).get("enabled")
        require(not (count and queued), "A queued pool grows only for a ProvisioningRequest.")

        def work() -> None:
            pool.fields["initialNodeCount"] = count
            for group in pool.groups.values():
                self.groups.resize(group, count)
            self._settle(pool)

        return self._begin(pool, "SET_NODE_POOL_SIZE", "RECONCILING", work)

    def set_part(self, pool: Pool, kind: str, key: str, body: Json) -> Operation:
        """Replace the whole of `autoscaling` or `management`."""
        require(key in body, f"{key} is required.")
        new = copy.deepcopy(pool.fields) | {key: without_defaults(body[key])}
        rules.checked(pool.cluster, new, self._settings)
        before = (pool.status, pool.conditions)

        def work() -> None:
            pool.fields = new
            _move(pool, *before)

        return self._begin(pool, kind, "RECONCILING", work)

    def delete(self, pool: Pool) -> Operation:
        def work() -> None:
            respects = pool.fields.get("nodeDrainConfig", {}).get("respectPdbDuringNodePoolDeletion")
            patient = respects and pool.operation.age < self._settings.budget_seconds
            if patient and any(map(nodes.held_by_budget, pool.instances)):
                raise NotYet
            for instance in pool.members:
                self.groups.remove(instance)
            del pool.cluster.pools[pool.name]

        return self._begin(pool, "DELETE_NODE_POOL", "STOPPING", work)

    def upgrade(self, pool: Pool) -> Operation:
        """Bring a pool to its cluster's version, as GKE does of its own accord."""

        def work() -> None:
            if pool.fields["version"] != pool.cluster.version:
                pool.fields["version"] = pool.cluster.version
                self._replace(pool)
            self._settle(pool)

        return self._begin(pool, "UPGRADE_NODES", "RECONCILING", work)

    def _begin(self, pool: Pool, kind: str, status: str, work: Callable[[], None]) -> Operation:
        _move(pool, status)
        pool.operation = self._operations.add(Operation("container", kind, pool.cluster.location, pool.link, work))
        return pool.operation

    def _spread(self, pool: Pool, count: int) -> None:
        """Give the pool a group in each of its zones, and no other. A new one aims at `count`."""
        for zone in [zone for zone in pool.groups if zone not in pool.fields["locations"]]:
            for instance in list(pool.groups[zone].members):
                self.groups.remove(instance)
            del pool.groups[zone]
        for zone in pool.fields["locations"]:
            if zone not in pool.groups:
                # Long names are cut, so a client cannot work out a group's name.
                name = f"gke-{pool.cluster.name[:16]}-{pool.name[:16]}-{secrets.token_hex(4)}"
                pool.groups[zone] = Group(name, zone, pool)
                self.groups.resize(pool.groups[zone], count)

    def _replace(self, pool: Pool) -> None:
        if missing := self.groups.replace_all(pool):
            _fail(pool, [missing])

    def _settle(self, pool: Pool) -> None:
        self.groups.fill(pool)
        if missing := [each for each in pool.members if each.action == "CREATING"]:
            if pool.operation.age < self._settings.stockout_seconds:
                raise NotYet
            _fail(pool, missing)
        _move(pool, "RUNNING")

    def _check_reservations(self, pool: Pool) -> None:
        affinity = pool.config.get("reservationAffinity", {})
        if affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION":
            zones = {each.zone for each in self._capacity.reservations if may_use(pool, each)}
            for zone in pool.fields["locations"]:
                require(zone in zones, f"No matching specific reservation {affinity['values']} is in the zone {zone}.")


def _move(pool: Pool, status: str, conditions: list[Json] | None = None) -> None:
    pool.status, pool.conditions, pool.etag = status, conditions or [], str(uuid.uuid4())


def _fail(pool: Pool, missing: list[Instance]) -> None:
    conditions = [
        {
            "code": "GCE_QUOTA_EXCEEDED" if each.error.code == QUOTA else "GCE_STOCKOUT",
            "canonicalCode": "RESOURCE_EXHAUSTED",
            "message": f"Instance '{each.name}' creation failed: {each.error.message}",
        }
        for each in missing
    ]
    _move(pool, "ERROR" if pool.status == "PROVISIONING" else "RUNNING_WITH_ERROR", conditions)
    running = len(pool.instances)
    counts = f"Expected {running + len(missing)}, running {running}, transitioning {len(missing)}"
    errors = "; ".join(f"[{each['code']}]: {each['message']}" for each in conditions)
    message = f"Google Compute Engine: Not all instances running in IGM. {counts}. Current errors: {errors}"
    raise Refusal(conditions[0]["code"], message)
