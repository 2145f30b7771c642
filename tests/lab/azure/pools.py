"""Agent pools: their operations, ETags and quota."""

from __future__ import annotations

import dataclasses
import uuid
from collections import Counter

from lab.azure import rules
from lab.azure.catalog import CLUSTER_ID, SIZES, VERSION, Settings, require, size_named
from lab.azure.machines import Machines, Pool
from lab.azure.network import Network
from lab.azure.operations import Operation
from lab.calls import Refusal
from lab.web import Json

DEFAULT_QUOTA = 10_000


class Pools:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.all: dict[str, Pool] = {}
        self.machines = Machines(settings)
        self.network = Network(settings, self._counts_in)

    def find(self, name: str) -> Pool:
        require(name in self.all, f"Agent Pool not found: {name}", "NotFound", 404)
        return self.all[name]

    def shown(self, pool: Pool) -> Json:
        # Azure leaves an empty collection out.
        properties = {key: value for key, value in pool.properties.items() if value not in ({}, [])}
        properties |= {"provisioningState": pool.state, "currentOrchestratorVersion": VERSION}
        if self._settings.etags:
            properties["eTag"] = pool.etag
        if pool.error:
            properties["status"] = {"provisioningError": pool.error}
        if self._settings.lowercase_ids:
            properties["vnetSubnetID"] = properties["vnetSubnetID"].lower()
        kind = "Microsoft.ContainerService/managedClusters/agentPools"
        return {"id": f"{CLUSTER_ID}/agentPools/{pool.name}", "name": pool.name, "type": kind, "properties": properties}

    def usages(self) -> list[Json]:
        used = sum((_cores(pool.properties, len(pool.machines)) for pool in self.all.values()), Counter())
        names = dict.fromkeys(["cores", "lowPriorityCores", *(size.family for size in SIZES.values())])
        return [
            {"name": {"value": name, "localizedValue": name}, "unit": "Count", "currentValue": used[name]}
            | {"limit": self._settings.quota.get(name, DEFAULT_QUOTA)}
            for name in names
        ]

    def put(self, name: str, body: Json, if_match: str | None = None, if_none_match: str | None = None) -> Operation:
        old = self.all.get(name)
        self._check_conditions(old, if_match, if_none_match)
        self._require_idle(old)
        if old:
            properties = rules.updated(old.properties, body, self._settings)
            require(properties["mode"] == "System" or not self._is_last_system_pool(old), *_LAST_SYSTEM_POOL)
        else:
            require(len(self.all) < 100, "A cluster has at most 100 pools.")
            properties = rules.created(name, body, self._settings)
            alike = all(
                ("podSubnetID" in properties) == ("podSubnetID" in each.properties) for each in self.all.values()
            )
            require(alike, "All or none of the agent pools must have a pod subnet.")
        self._check_room(properties, properties["count"] - len(old.machines if old else ()))
        pool = self.all[name] = old or Pool(name, properties)
        before = dataclasses.replace(pool)
        pool.properties = properties
        self._move(pool, "Updating" if old else "Creating")
        pool.operation = Operation(lambda: self._settle(pool, before), lambda: self.shown(pool), created=not old)
        return pool.operation

    def delete(self, name: str, if_match: str | None, ignore_budgets: bool) -> Operation | None:
        if not (pool := self.all.get(name)):
            return None
        self._check_conditions(pool, if_match, None)
        self._require_idle(None)
        require(not self._is_last_system_pool(pool), *_LAST_SYSTEM_POOL)
        if pool.operation and pool.operation.running:
            pool.operation.end("Canceled", "AKSOperationPreemptedByDelete", "The operation was overtaken by a delete.")
        self._move(pool, "Deleting")
        pool.operation = Operation(lambda: self._remove(pool, ignore_budgets))
        return pool.operation

    def delete_machines(self, name: str, machines: list[str]) -> Operation:
        """It does not drain, and it lowers the count."""
        pool = self.find(name)
        self._require_idle(pool)
        require(set(machines) <= set(pool.machines), "Cannot find any valid machines to delete.", "InvalidParameter")

        def finish() -> None:
            for machine in machines:
                self.machines.remove(pool, machine)
            pool.properties = pool.properties | {"count": len(pool.machines)}
            self._move(pool, "Succeeded")

        self._move(pool, "DeletingMachines")
        pool.operation = Operation(finish)
        return pool.operation

    def autoscale(self) -> None:
        settled = [pool for pool in self.all.values() if pool.state == "Succeeded"]
        self.machines.autoscale([pool for pool in settled if pool.properties["enableAutoScaling"]])

    def _settle(self, pool: Pool, before: Pool) -> None:
        size, count = pool.properties["vmSize"], pool.properties["count"]
        self.machines.restyle(pool, before)
        # The newest go first, whatever runs on them.
        for name in pool.machines[count if size.lower() == before.properties["vmSize"].lower() else 0 :]:
            self.machines.remove(pool, name)
        if size in self._settings.disallowed_sizes:
            self._fail(pool, "RequestDisallowedByPolicy", f"A policy denies a scale set of {size}.")
        if len(pool.machines) < count and size in self._settings.sold_out:
            self._fail(pool, "AllocationFailed", f"Allocation failed. There is not enough capacity for {size}.")
        while len(pool.machines) < count:
            self.machines.launch(pool)
        self._move(pool, "Succeeded")

    def _remove(self, pool: Pool, ignore_budgets: bool) -> None:
        honoured = self._settings.deletion_honours_budgets and not ignore_budgets
        if honoured and (blocked := self.machines.blocked_by_budgets(pool)):
            self._fail(pool, "DeleteVMSSAgentPoolFailed", f"PodDrainFailure: a budget keeps {', '.join(blocked)}.")
        for name in list(pool.machines):
            self.machines.remove(pool, name)
        self.network.release(self.network.name_of(pool.properties["vnetSubnetID"]))
        del self.all[pool.name]

    def _fail(self, pool: Pool, code: str, message: str) -> None:
        self._move(pool, "Failed")
        pool.error = {"code": code, "message": message}
        raise Refusal(code, message)

    def _move(self, pool: Pool, state: str) -> None:
        pool.state, pool.etag, pool.error = state, str(uuid.uuid4()), None

    def _check_conditions(self, pool: Pool | None, if_match: str | None, if_none_match: str | None) -> None:
        require(not (if_match and if_none_match), "If-Match and If-None-Match exclude each other.", "BadRequest")
        fresh = not (pool and if_none_match == "*")
        if if_match:
            unquoted = () if self._settings.etag_needs_quotes or not pool else (pool.etag,)
            fresh = pool is not None and if_match in ("*", f'"{pool.etag}"', *unquoted)
        require(fresh, "The operation's precondition failed: the pool has changed.", "PreconditionFailed", 412)

    def _require_idle(self, pool: Pool | None) -> None:
        lasting = "Operation is not allowed: the pool is being deleted, and only DELETE is accepted."
        require(not (pool and pool.state == "Deleting"), lasting, "OperationNotAllowed", 409)
        busy = self._settings.cluster_busy or (pool and pool.operation and pool.operation.running)
        passing = "Operation is not allowed: Another operation is in progress. Please wait for it to finish."
        require(not busy, passing, "OperationNotAllowed", 409)

    def _is_last_system_pool(self, pool: Pool) -> bool:
        return [each.name for each in self.all.values() if each.properties["mode"] == "System"] == [pool.name]

    def _check_room(self, properties: Json, more: int) -> None:
        subnet = self.network.name_of(properties["vnetSubnetID"])
        require(subnet, f"The subnet {properties['vnetSubnetID']} was not found.", "SubnetNotFound")
        ready = self.network.subnets[subnet]["provisioningState"] == "Succeeded"
        require(ready, f"The subnet {subnet} is still being changed.", "SetVNetOwnershipFailed")
        fits = self.network.used(subnet) + more <= self.network.addresses(subnet)
        require(fits, f"The subnet {subnet} has too few addresses.", "InsufficientSubnetSize")
        needed = _cores(properties, more)
        for usage in self.usages():
            name, left = usage["name"]["value"], usage["limit"] - usage["currentValue"]
            complaint = f"Insufficient vcpu quota requested {needed[name]}, remaining {left} for family {name}."
            require(needed[name] <= max(left, 0), complaint, "ErrCode_InsufficientVCPUQuota")

    def _counts_in(self, subnet: str) -> list[int]:
        pools = [pool for pool in self.all.values() if self.network.name_of(pool.properties["vnetSubnetID"]) == subnet]
        return [len(pool.machines) for pool in pools]


_LAST_SYSTEM_POOL = ("There has to be at least one system agent pool.", "OperationNotAllowed")


def _cores(properties: Json, machines: int) -> Counter[str]:
    size = size_named(properties["vmSize"])
    if "capacityReservationGroupID" in properties:
        return Counter()  # the reservation took the quota
    names = ["lowPriorityCores"] if rules.is_spot(properties) else ["cores", size.family]
    return Counter(dict.fromkeys(names, size.cpus * machines))
