"""Observes a cluster's pools at Azure, in Kubernetes and in OSMO, and carries out their steps."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache, cached_property

from ...._core.deadline import TRIES, Deadline
from ...._core.errors import FleetError, Replan, ServiceError, some
from ...._core.prices import parse_prices
from ...._core.runner import Reconciler
from ...._core.steps import BILLABLE, Plan, Step, steps_in
from ...._core.values import Json, dig
from ...._kube.nodes.pods import read_pods
from ...._kube.nodes.retire import NODE_CHANGES, Retirer
from ...._kube.nodes.retire_plan import Cordon
from ...._kube.nodes.state import read_nodes
from ..aks import connect_aks
from ..client import Busy, Reply
from ..osmo.manager import OSMO_CHANGES, OsmoManager
from ..osmo.plan import osmo_warnings
from ..osmo.spec import OsmoSpec
from ..pool_map import AGENT_POOL_LABEL, successors
from ..prices import RetailPrices
from .bodies import resumed_properties
from .info import open_cluster
from .live import MUTABLE, TRIAL_TAG, LivePool, Subnet, VmSize
from .plan import plan_pools
from .preflight import quota_warnings
from .spec import AksSpec, osmo_options
from .targets import as_it_will_be, find_leaving, find_targets, most_nodes
from .trial import TryPool
from .world import AksWorld, DeletePool, DeleteSubnet, Network, PausePool, PutPool, PutSubnet


class AksReconciler(Reconciler[AksWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = AksSpec.from_options(options)
        self._osmo_options = None if options["osmo"] is None else osmo_options(options["osmo"])
        self._deadline = deadline
        self._cluster = open_cluster(options, deadline)
        self._declared_prices = parse_prices(options["prices"])
        self._kube = connect_aks(options, deadline, self._cluster)
        self.account = self._cluster.id
        self._manager: OsmoManager | None = None
        self._vnet, self._sizes = cache(self._cluster.network), cache(self._read_sizes)
        # One for each pool, because a failure lifts the cordons of some pools and not of others.
        self._retirers: dict[str, Retirer] = defaultdict(lambda: Retirer(self._kube))
        self._pool_of: dict[str, str] = {}
        self._started: tuple[Step, Reply] | None = None
        self._failure = ""
        self._attempt = 0
        self._untouched = True
        self._growing: set[str] = set()
        self._losing_nodes: set[str] = set()
        # The pools in _losing_nodes whose write got no answer, and so may never have landed.
        self._in_doubt: set[str] = set()
        self._cordoned: list[str] = []
        self._paused: set[str] = set()
        self._unshown: dict[str, Json] = {}
        # By pool, the ETag that our last write replaced. Once the write has shown, a listing with that ETag is stale.
        self._replaced_etags: dict[str, str | None] = {}
        self._stale_etags: set[tuple[str, str | None]] = set()
        self._shown_writes: Counter[str] = Counter()
        self._converged = False
        self._planned: set[str] = set()
        self._written: set[str] = set()
        self._warnings: list[str] = []
        self._tried: set[str] = set()
        self._trials: tuple[LivePool, ...] = ()

    def observe(self) -> AksWorld:
        self._finish_operation()
        world = replace(self._read_azure(), nodes=read_nodes(self._kube, AGENT_POOL_LABEL))
        self._trials = world.trials
        self._pool_of = {node.name: node.labels[AGENT_POOL_LABEL] for node in world.nodes}
        self._cordoned = [node.name for node in world.nodes if node.cordoned]
        targets = find_targets(self._spec, world)
        if any(each.grows or each.predecessors for each in targets):
            world = replace(world, sizes=self._sizes(), quotas=self._read_quotas() if self._untouched else {})
            targets = find_targets(self._spec, world)
            world = replace(world, prices={each.name: self._prices.of(each.wanted) for each in targets if each.grows})
            self._warnings += quota_warnings(world, targets)
        if self._osmo_options is not None and not self._manager:
            pools = {} if self._spec.teardown else {**self._spec.pools, **{t.name: as_it_will_be(t) for t in targets}}
            osmo = OsmoSpec.from_options(self._osmo_options, self._spec.mark(), pools)
            self._manager = OsmoManager(osmo, self._deadline, lambda: self._kube)
        # Read OSMO before the pods, so that a workflow that starts in between is in one or the other.
        taints = {name: pool.taints for name, pool in world.pools.items()}
        world = replace(world, osmo=self._manager.observe(taints) if self._manager else None)
        at_risk = [*find_leaving(self._spec, world), *(each.name for each in targets if each.evicts or each.conflicts)]
        return self._with_work(world, [name for name in at_risk if name in world.lasting])

    def plan(self, world: AksWorld) -> Plan:
        if self._failure:
            raise FleetError(self._failure)
        plan = plan_pools(self._spec, world, self._manager.spec if self._manager else None)
        self._planned = {step.change.name for step in steps_in(plan) if isinstance(step.change, PutPool)}
        self._converged = not plan
        return plan

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, NODE_CHANGES):
            self._retirers[self._pool_of[change.node] if isinstance(change, Cordon) else ""].apply(change)
        elif isinstance(change, OSMO_CHANGES) and self._manager:
            self._manager.apply(change)
        else:
            self._start(step)

    def result(self, world: AksWorld) -> Json:
        notes = osmo_warnings(world.osmo, self._manager.spec) if self._manager and world.osmo else []
        notes += [
            f"No node pool {old} is left for {new} to replace. Remove 'replaces: {old}', and any entry for {old}."
            for old, new in successors(self._spec.pools).items()
            if self._converged and not self._spec.teardown
        ]
        return {
            "pools": {name: pool.describe() for name, pool in world.pools.items() if name in self._spec.pools},
            "changed_pools": sorted(self._planned if self._untouched else self._written),
            "warnings": [*self._warnings, *notes],
        }

    def saving(self, step: Step, world: AksWorld) -> float | None:
        change = step.change
        if not (isinstance(change, (PutPool, DeletePool)) and (pool := world.pools.get(change.name))):
            return 0.0
        staying = most_nodes(pool.settings | change.changes) if isinstance(change, PutPool) else 0
        return self._prices.of(pool.settings, pool.count - staying) if pool.count > staying else 0.0

    def most_cost(self, step: Step, world: AksWorld) -> float | None:
        name = step.change.name if isinstance(step.change, PutPool) and BILLABLE in step.impact else None
        target = next((each for each in find_targets(self._spec, world) if each.name == name), None)
        return (
            self._prices.of(target.wanted, target.most_nodes - (target.kept.count if target.kept else 0))
            if target
            else None
        )

    @cached_property
    def _prices(self) -> RetailPrices:
        return RetailPrices(self._cluster.azure, self._cluster.location, self._declared_prices)

    def lock(self) -> bool:
        # Pools are unique by name and every write to one is conditional, so runs need no lease.
        self._untouched = False
        return False

    def abandon(self) -> str | None:
        try:
            for name, retirer in self._retirers.items():
                if name not in self._losing_nodes:
                    retirer.lift_cordons()
            self._resume_autoscalers(self._paused - self._losing_nodes)
            self._end_failed_trials()
        finally:
            if self._manager:
                self._manager.abandon(keep_closed=self._losing_nodes)
        if kept := [node for node in self._cordoned if self._pool_of[node] in self._losing_nodes]:
            return f"Azure may be removing nodes, so these stay cordoned until the next run: {some(kept)}."
        return None

    def _end_failed_trials(self) -> None:
        # One that stays has no node, and the next run deletes it.
        with contextlib.suppress(FleetError):
            for pool in (each for each in self._trials if each.failed):
                self._cluster.delete_pool(pool.name, pool.etag)

    def _resume_autoscalers(self, names: set[str]) -> None:
        if not names:
            return
        try:
            for pool in map(LivePool.parse, self._cluster.pools()):
                if pool.name in names and pool.paused:
                    self._cluster.put_pool(pool.name, resumed_properties(pool), pool.etag)
        except FleetError as error:
            raise FleetError(
                f"The autoscaler of {some(sorted(names))} may still be off ({error}). Run again."
            ) from error

    def _note_outcomes(self, pools: dict[str, LivePool]) -> None:
        """Record what came of our writes. A pool at rest is losing no nodes, whether or not the write landed."""
        for pool in (pool for pool in pools.values() if not pool.in_progress):
            if pool.name in self._in_doubt:
                self._in_doubt.remove(pool.name)
                self._losing_nodes.discard(pool.name)
            changes = self._unshown.get(pool.name)
            if changes and all(pool.settings[key] == value for key, value in changes.items()):
                del self._unshown[pool.name]
                self._shown_writes[pool.name] += 1
                if (replaced := self._replaced_etags[pool.name]) not in (None, pool.etag):
                    self._stale_etags.add((pool.name, replaced))

    def _read_azure(self) -> AksWorld:
        pools = {pool.name: pool for pool in map(LivePool.parse, self._cluster.pools())}
        if stale := [name for name, pool in pools.items() if (name, pool.etag) in self._stale_etags]:
            raise ServiceError(f"Azure lists the node pool {some(stale)} as it was before. Run again.", transient=True)
        trials = tuple(pool for pool in pools.values() if pool.tags.get(TRIAL_TAG) in self._spec.mark().fleets)
        pools = {name: pool for name, pool in pools.items() if pool not in trials}
        self._note_outcomes(pools)
        self._growing.update(name for name, pool in pools.items() if pool.state == "Creating")
        profile = dig(self._cluster.description, "properties", "networkProfile", default={})
        flat = profile.get("networkPlugin") == "azure" and str(profile.get("networkPluginMode")).lower() != "overlay"
        return AksWorld(
            self._cluster.id,
            pools,
            self._cluster.location,
            flat and not any(pool.properties.get("podSubnetID") for pool in pools.values()),
            self._read_network(list(pools.values())),
            untouched=self._untouched,
            growing=frozenset(self._growing),
            attempt=self._attempt,
            shown_writes=dict(self._shown_writes),
            identity_type=dig(self._cluster.description, "identity", "type", default=""),
            trials=trials,
            tried=frozenset(self._tried),
        )

    def _read_network(self, pools: list[LivePool]) -> Network:
        subnet_id = next(filter(None, (pool.settings["vnet_subnet_id"] for pool in pools)), None)
        if not subnet_id:
            return Network()
        vnet_id = subnet_id.rsplit("/", 2)[0]
        space = dig(self._vnet(vnet_id), "properties", "addressSpace", "addressPrefixes", default=())
        return Network(vnet_id, tuple(space), tuple(map(Subnet.parse, self._cluster.subnets(vnet_id))))

    def _read_sizes(self) -> dict[str, VmSize]:
        return {size.name.lower(): size for size in map(VmSize.parse, self._cluster.vm_sizes())}

    def _read_quotas(self) -> dict[str, tuple[int, int]]:
        usages = self._cluster.usages()
        return {each["name"]["value"].lower(): (int(each["currentValue"]), int(each["limit"])) for each in usages}

    def _with_work(self, world: AksWorld, at_risk: list[str]) -> AksWorld:
        pods = read_pods(self._kube, [node.name for name in at_risk for node in world.nodes_of(name)])
        machines = {name: [machine["name"].lower() for machine in self._machines(name)] for name in at_risk}
        return replace(world, pods=pods, machines=machines)

    def _machines(self, pool: str) -> list[Json]:
        try:
            return self._cluster.machines(pool)
        except ServiceError as error:
            if error.status != 404:
                raise
            # One of the two answers is stale. That calls for another look, and does not show the pool to be idle.
            message = f"Azure lists the node pool {pool}, and also says that there is none. Run again."
            raise ServiceError(message, error.status, error.code, transient=True) from error

    def _start(self, step: Step) -> None:
        """Send one write. The next observation waits for its end, so that there is never more than one."""
        try:
            self._started = step, self._send(step.change)
        except Busy as error:
            raise Replan(f"another operation to end before we {step.action} {step.target} ({error})") from error
        except ServiceError as error:
            if error.status == 412:
                raise Replan(f"{step.target} to stop changing under us") from error
            if error.code == "InUseSubnetCannotBeDeleted":
                raise Replan(f"the addresses of {step.target} to be freed ({error})") from error
            if not error.transient or error.status == 429:
                raise FleetError(f"Cannot {step.action} {step.target}. {error}") from error
            # The write may have taken effect. The next observation tells, after the last try too.
            if self._attempt >= TRIES:
                self._failure = f"Cannot {step.action} {step.target}. {error}"
            self._attempt += 1
        change = step.change
        if isinstance(change, PutPool):
            self._written.add(change.name)
            self._replaced_etags[change.name] = change.etag
            self._unshown[change.name] = {key: value for key, value in change.changes.items() if key in MUTABLE}
            self._growing.update([change.name] if change.adds_nodes else [])
        if isinstance(change, DeletePool) or (isinstance(change, PutPool) and change.evicts):
            self._losing_nodes.add(change.name)
            self._in_doubt.update([] if self._started else [change.name])
        if isinstance(change, PausePool):
            self._paused.add(change.name)

    def _send(self, change: object) -> Reply:
        if isinstance(change, (PutPool, PausePool)):
            return self._cluster.put_pool(change.name, change.properties, change.etag)
        if isinstance(change, TryPool):
            return self._cluster.put_pool(change.trial_name, change.properties, None)
        if isinstance(change, DeletePool):
            return self._cluster.delete_pool(change.name, change.etag)
        if isinstance(change, PutSubnet):
            return self._cluster.put_subnet(change.id, change.properties)
        if isinstance(change, DeleteSubnet):
            return self._cluster.delete_subnet(change.id)
        raise RuntimeError(f"a deferred step came first: {change}")

    def _finish_operation(self) -> None:
        if not self._started:
            return
        step, reply = self._started
        fault = self._cluster.azure.finish(reply, f"Azure to {step.action} {step.target}")
        self._started = None
        if isinstance(step.change, PutPool):
            self._losing_nodes.discard(step.change.name)
        if isinstance(step.change, TryPool) and not fault:
            self._tried.add(step.change.name)
        if fault and fault.code.startswith("AKSOperationPreempted") and self._attempt < TRIES:
            self._attempt += 1
        elif fault:
            self._failure = (
                f"Azure could not {step.action} {step.target}: {fault.text}. Mend the cause, then run again."
            )
