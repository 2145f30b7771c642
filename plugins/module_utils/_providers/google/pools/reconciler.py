"""Observes a cluster's pools at Google and in Kubernetes, and carries out their steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cache

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, Replan, ServiceError
from ...._core.prices import parse_prices
from ...._core.runner import Reconciler
from ...._core.steps import Plan, Step, steps_in, unpriced_saving
from ...._core.values import Json, dig
from ...._journal.entry import record_key
from ...._journal.send import made_nothing
from ...._kube.nodes.pods import read_pods
from ...._kube.nodes.retire import NODE_CHANGES, Retirer
from ...._kube.nodes.state import read_nodes
from ...journals import open_journal
from ..cluster import GkeCluster, Operation
from ..gke import connect_gke
from ..reservation import Reservation
from .creation import zones_to_ask
from .live import LivePool, upgrade_notice
from .plan import plan_pools, targets
from .reservation_plan import is_for, own_name
from .reservations import PoolReservation
from .spec import ClusterSpec, PoolSpec
from .world import (
    CREATE,
    DELETE,
    FILLS,
    RECREATE,
    SCALE,
    Failure,
    Forget,
    GkeWorld,
    Reserve,
    ResizeReservation,
    Terminate,
    Write,
)

RESTORE_SECONDS = 120


@dataclass(frozen=True)
class _Sent:
    action: str
    # Empty if the answer was lost. The operation is then the one that is not among the earlier ones.
    operation: str
    earlier: frozenset[str]


class GkePoolsReconciler(Reconciler[GkeWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = spec = ClusterSpec.from_options(options)
        prices = parse_prices(options["prices"])
        self._cluster = cluster = GkeCluster(options, spec.mark.cluster, deadline)
        if dig(cluster.description, "autopilot", "enabled"):
            raise FleetError(f"{cluster.name} is an Autopilot cluster, whose pools are GKE's. Use a Standard cluster.")
        self._kube = connect_gke(options, deadline, cluster)
        place = (cluster.login.project, cluster.location, cluster.name)
        self.account = "Google Cloud project {}, {}, cluster {}".format(*place)
        self._retirer, self._deadline = Retirer(self._kube), deadline
        self._journal = open_journal(options, deadline, lambda: self._kube.access)
        self._entry = self._journal.record(
            spec.mark, lambda mark: record_key(mark.fleet, "gke-node-pools", *place), deadline
        )
        self.records = [self._entry]
        self._machine_type = cache(cluster.compute.machine_type)
        self._world = GkeWorld(cluster.zones, cluster.has_channel, cluster.version, prices=prices)
        self._reservations: dict[str, PoolReservation] = {}
        self._sent: dict[str, _Sent] = {}
        self._operations: set[str] = set()
        self._failures: dict[str, tuple[Failure, ...]] = {}
        self._terminated: set[str] = set()
        # The autoscaling that this run has turned off, and must turn on again if it fails.
        self._paused: dict[str, Json] = {}
        self._changed: list[str] = []

    def observe(self) -> GkeWorld:
        # In this order, an operation that ends in between is either seen running or seen in the pools.
        noted, operations = self._noted(), self._latest_operations()
        pools = {each["name"]: LivePool(each) for each in self._cluster.pools()}
        reservations = tuple(self._claimed(Reservation.parse(each)) for each in self._cluster.compute.reservations())
        specs = targets(self._spec, pools.values(), reservations)
        for name in (spec.name for spec in specs if spec.name in pools):
            pools[name] = LivePool.read(pools[name].document, self._cluster.compute)
        world = replace(
            self._world,
            pools=pools,
            operations=operations,
            reservations=reservations,
            filling=noted["filling"],
            paused=noted["paused"],
            sent={name: each.action for name, each in self._sent.items()},
            failures=dict(self._failures),
            terminated=frozenset(self._terminated),
            writes=len(self._changed),
        )
        self._world = self._with_nodes(self._with_machine_types(self._with_ledgers(world, specs), specs), specs)
        return self._world

    def plan(self, world: GkeWorld) -> Plan:
        return plan_pools(self._spec, world)

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, NODE_CHANGES):
            self._retirer.apply(change)
        elif isinstance(change, Write):
            self._write(change)
        elif isinstance(change, Terminate):
            self._terminate(change)
        elif isinstance(change, Reserve):
            self._reservations[change.pool].entry.lock()
            self._reservations[change.pool].acquirer.apply(change.change)
        elif isinstance(change, ResizeReservation):
            compute, body = self._cluster.compute, {"specificSkuCount": str(change.count)}
            compute.finish(change.zone, compute.start("POST", f"{change.path}/resize", body), self._entry.read)
        elif isinstance(change, Forget):
            self._note(change.pool, filling=None, paused=None)
            self._paused.pop(change.pool, None)

    def result(self, world: GkeWorld) -> Json:
        names = [spec.name for spec in targets(self._spec, world.pools.values(), world.reservations)]
        pools = [world.pools[name] for name in names if name in world.pools]
        held = [each for each in world.reservations if any(is_for(self._spec, name, each) for name in names)]
        return {
            "pools": [pool.describe() for pool in pools],
            "reservations": [each.describe() for each in held],
            "changed_pools": list(dict.fromkeys(self._changed or self._planned(world))),
            "billing": [*(f"node pool {pool.name}" for pool in pools if pool.size), *(each.name for each in held)],
            "warnings": [text for pool in pools if not world.awaited(pool.name) for text in _cautions(pool)],
        }

    def saving(self, step: Step, world: GkeWorld) -> float | None:
        change = step.change
        if isinstance(change, (Reserve, ResizeReservation)):
            held = (each for each in world.reservations if each.id == step.resource_id or each.path == _path(change))
            left = change.count if isinstance(change, ResizeReservation) else 0
            return next((world.cost(each.machine_type, each.count - left) for each in held), 0.0)
        if not (isinstance(change, Terminate) or (isinstance(change, Write) and change.action == DELETE)):
            return 0.0
        if not (pool := world.pools.get(change.pool)):
            return unpriced_saving(step)
        count = 1 if isinstance(change, Terminate) else len(pool.machines)
        return world.cost(pool.machine_type, 0 if change.pool in world.ledgers else count)

    def most_cost(self, step: Step, world: GkeWorld) -> float | None:
        if not (isinstance(change := step.change, Write) and step.impact and change.pool not in world.ledgers):
            return None
        spec, pool = self._spec.pools.get(change.pool), world.pools.get(change.pool)
        if not (spec and spec.range and change.action in (CREATE, SCALE)):
            return None
        had = (pool.range_of(world.autoscaling(pool)) or (0, pool.size))[1] if pool else 0
        return world.cost(pool.machine_type if pool else spec.machine_type, spec.range[1] - had)

    def lock(self) -> bool:
        self._entry.lock()
        return True

    def abandon(self) -> None:
        self._retirer.lift_cordons()
        with self._deadline.extended(RESTORE_SECONDS if self._paused else 0, 0):
            for name in list(self._paused):
                self._resume(name)

    def unlock(self) -> None:
        for each in self._reservations.values():
            each.entry.unlock()
        self._entry.unlock()

    def _noted(self) -> Json:
        content = self._entry.read()
        noted = {key: content.get(key, {}) for key in ("filling", "paused")}
        if not all(isinstance(each, dict) for each in noted.values()):
            raise self._entry.damaged()
        return noted

    def _note(self, pool: str, **notes: object) -> None:
        before = self._noted()
        after = before | {key: {**before[key], pool: note} for key, note in notes.items()}
        after = {key: {name: note for name, note in each.items() if note} for key, each in after.items()}
        if after != before:
            self._entry.save({key: each for key, each in after.items() if each})

    def _latest_operations(self) -> dict[str, Operation]:
        """Find each pool's operation: one that runs, or else this run's own, or else its last."""
        listed, found = self._cluster.operations(), dict[str, Operation]()
        for each in sorted(listed, key=lambda each: each.running):
            sent = self._sent.get(each.pool)
            is_own = sent and (each.name == sent.operation if sent.operation else each.name not in sent.earlier)
            if each.running or is_own or not sent:
                found[each.pool] = each
        self._operations |= {each.name for each in listed}
        for pool, sent in self._sent.items():
            if sent.operation and sent.operation not in self._operations:
                found[pool] = Operation(sent.operation, pool, "", running=True)
        return found

    def _reservation_of(self, pool: str) -> PoolReservation:
        return PoolReservation(self._cluster, self._spec, pool, self._journal, self._deadline)

    def _claimed(self, reservation: Reservation) -> Reservation:
        """Give our mark to a reservation in our journal. Its own cannot change, and may have a former fleet's name."""
        mark, spec = reservation.mark, self._spec
        if not mark or spec.owns(mark) or not reservation.is_marked_for(spec.mark.cluster, spec.location):
            return reservation
        is_ours = any(each.id == reservation.id for each in self._reservation_of(mark.name).acquirer.recorded())
        return replace(reservation, mark=spec.label_mark(mark.name)) if is_ours else reservation

    def _with_ledgers(self, world: GkeWorld, specs: Sequence[PoolSpec]) -> GkeWorld:
        ledgers = {}
        for spec in specs:
            name, pool = spec.name, world.pools.get(spec.name)
            listed = [each for each in world.reservations if is_for(self._spec, name, each)]
            is_tied = pool and pool.reservation_name == own_name(self._spec, spec, world)
            if name not in self._reservations and (listed or spec.buys_reservation or is_tied):
                self._reservations[name] = self._reservation_of(name)
                self.records = [*self.records, self._reservations[name].entry]
            if own := self._reservations.get(name):
                ledgers[name] = own.ledger(own.acquirer.recorded(), listed)
        return replace(world, ledgers=ledgers)

    def _with_machine_types(self, world: GkeWorld, specs: Sequence[PoolSpec]) -> GkeWorld:
        found: dict[str, Json] = {}
        for spec in (each for each in specs if each.present):
            pool = world.pools.get(spec.name)
            kind = spec.machine_type or (pool.machine_type if pool else "")
            if kind and (not pool or spec.name in world.ledgers or world.filling.get(spec.name) == CREATE):
                zones = (*zones_to_ask(spec, world), *(pool.zones if pool else ()))
                offers = {zone: each for zone in zones if (each := self._machine_type(zone, kind))}
                found[kind] = found.get(kind, {}) | offers
        return replace(world, machine_types=found)

    def _with_nodes(self, world: GkeWorld, specs: Sequence[PoolSpec]) -> GkeWorld:
        pools = [world.pools[spec.name] for spec in specs if spec.name in world.pools]
        try:
            every = read_nodes(self._kube) if pools else ()
            nodes = tuple(node for pool in pools for node in pool.nodes_among(every))
            pods = read_pods(self._kube, [node.name for node in nodes])
        except ServiceError as error:
            # A dead control plane must not make a bill endless. Every machine then counts as busy.
            if any(spec.present for spec in specs) or not error.transient:
                raise
            why = f"the Kubernetes API at {self._kube.host} does not answer"
            return replace(world, nodes=(), pods=(), kubernetes_error=why)
        return replace(world, nodes=nodes, pods=pods, kubernetes_error="")

    def _write(self, write: Write) -> None:
        name, before = write.pool, self._noted()
        # The journal comes first. A pool that is still being made stays so, whatever else is done to it.
        if write.action in FILLS and before["filling"].get(name) != CREATE:
            self._note(name, filling=write.action)
        if write.paused:
            self._note(name, paused=write.paused)
            self._paused[name] = write.paused
        body = {**(write.body or {}), "etag": write.etag} if write.etag else write.body
        takes_nodes = write.action in (DELETE, RECREATE)
        try:
            operation = self._cluster.write(write.method, write.path, body)
        except (Replan, ServiceError) as error:
            if isinstance(error, Replan) or (made_nothing(error) and error.status != 401):
                self._note(name, filling=before["filling"].get(name))
            elif takes_nodes:
                self._retirer.keep_cordons()
            if isinstance(error, Replan):
                raise
            raise FleetError(f"Cannot {write.action} the node pool {name}, which may be billing. {error}") from error
        if takes_nodes:
            self._retirer.keep_cordons()
        if write.action in (DELETE, SCALE):
            self._paused.pop(name, None)
            self._note(name, paused=None)
        if write.failure and name in self._sent:
            self._failures[name] = (*self._failures.get(name, ()), write.failure)
        self._sent[name] = _Sent(write.action, operation, frozenset(self._operations))
        self._changed.append(name)

    def _terminate(self, change: Terminate) -> None:
        group = self._world.pools[change.pool].group_of(change.machine)
        self._retirer.keep_cordons()
        self._cluster.compute.delete_instances(group, [change.machine])
        self._terminated.add(change.machine)
        self._changed.append(change.pool)

    def _resume(self, name: str) -> None:
        while True:
            try:
                self._cluster.write("POST", f"/{name}:setAutoscaling", {"autoscaling": self._paused[name]})
            except Replan as busy:
                self._deadline.pause(busy.awaited)
            else:
                return

    def _planned(self, world: GkeWorld) -> list[str]:
        """List the pools that a check run would change."""
        try:
            stages = self.plan(world)
        except FleetError:
            return []
        return [each.change.pool for each in steps_in(stages) if isinstance(each.change, (Write, Terminate))]


def _path(change: Reserve | ResizeReservation) -> str:
    return change.path if isinstance(change, ResizeReservation) else ""


def _cautions(pool: LivePool) -> list[str]:
    found = []
    if pool.is_short:
        found.append(
            f"The node pool {pool.name} has {len(pool.machines)} of {pool.size} machines, and GKE keeps trying to "
            "buy the rest. Lower its size to stop that."
        )
    return [*found, *filter(None, [upgrade_notice(pool.describe(), datetime.now(timezone.utc))])]
