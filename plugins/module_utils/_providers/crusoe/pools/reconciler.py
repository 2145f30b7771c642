"""Observes a pool at Crusoe and in its cluster, and carries out its steps."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, Replan, ServiceError
from ...._core.prices import parse_prices
from ...._core.runner import Reconciler
from ...._core.steps import Plan, Step, unpriced_saving
from ...._core.values import Json, dig
from ...._journal.entry import record_key
from ...._journal.send import Refused, Sent, made_nothing, send_once
from ...._kube.api import NODE
from ...._kube.nodes.pods import read_pods
from ...._kube.nodes.retire import NODE_CHANGES, Retirer
from ...._kube.nodes.sharing import SHARING_LABELS
from ...._kube.nodes.state import Node, read_nodes
from ...._kube.nodes.tainting import Retaint, write_taints
from ...journals import open_journal
from ..client import Crusoe
from ..cluster import CmkCluster
from ..cmk import connect_cmk
from .plan import plan_pool
from .pool import TOKEN_LABEL, Pool, instance_of
from .settings import wanted_settings
from .shrink import shrinks
from .spec import CrusoePoolSpec
from .world import CREATE, DELETE, CrusoePoolWorld, Forget, Operation, Relabel, Request, Send, Terminate


class CrusoePoolReconciler(Reconciler[CrusoePoolWorld]):
    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = spec = CrusoePoolSpec.from_options(options)
        self._cluster = cluster = CmkCluster(Crusoe(options, deadline), spec.cluster)
        self._kube = connect_cmk(options, deadline, cluster)
        self.account = f"Crusoe project {cluster.crusoe.project_id}, cluster {cluster.id}"
        self._retirer, self._deadline = Retirer(self._kube), deadline
        self._entry = open_journal(options, deadline, lambda: self._kube.access).record(
            spec.mark, lambda mark: record_key(mark.fleet, "crusoe-node-pool", cluster.id, mark.name), deadline
        )
        self.records = [self._entry]
        self._pool_versions, self._product_names = cache(cluster.pool_versions), cache(cluster.product_names)
        self._prices = parse_prices(options["prices"])
        self._own_token = ""
        # Crusoe forgets an operation some time after it has been read.
        self._ended: dict[str, tuple[Operation, float]] = {}
        self._nodes_may_go = False
        self._terminated: set[str] = set()

    def observe(self) -> CrusoePoolWorld:
        # Read in this order, so that an operation that ends in between is either seen running or seen in the pools.
        request = self._recorded()
        operation, ended_at = self._follow(request)
        running = [each for each in map(Operation.parse, self._cluster.operations()) if each.running]
        listed = self._cluster.project_pools()
        named = [each for each in listed if (each["cluster_id"], each["name"]) == (self._cluster.id, self._spec.name)]
        others = {each["id"] for each in listed if each not in named}
        world = CrusoePoolWorld(
            now=time.time(),
            pools=tuple(sorted(map(Pool.parse, named), key=lambda pool: (pool.created, pool.id))),
            cluster_version=self._cluster.description["version"],
            in_flight=tuple(each for each in running if each.pool_id not in others),
            request=request,
            request_is_this_runs=request is not None and request.token == self._own_token,
            operation=operation,
            ended_at=ended_at,
        )
        if operation and operation.state == "FAILED":
            self._nodes_may_go = False
        return self._with_nodes(self._with_catalogue(world) if self._spec.present else world)

    def plan(self, world: CrusoePoolWorld) -> Plan:
        return plan_pool(self._spec, replace(world, prices=self._prices))

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, NODE_CHANGES):
            self._retirer.apply(change)
        elif isinstance(change, Retaint):
            write_taints(self._kube, change)
        elif isinstance(change, Relabel):
            self._relabel(change)
        elif isinstance(change, Send):
            self._send(change)
        elif isinstance(change, Terminate):
            self._terminate(change.instance)
        elif isinstance(change, Forget):
            self._entry.save({})

    def result(self, world: CrusoePoolWorld) -> Json:
        return {
            "pool": world.pools[0].describe() if world.pools else None,
            "nodes": [{"name": node.name, "ready": node.ready, "gpus": node.gpus} for node in world.nodes],
            "needs_tainter": self._needs_tainter(world),
            "billing": [instance for pool in world.pools for instance in pool.instance_ids],
        }

    def saving(self, step: Step, world: CrusoePoolWorld) -> float | None:
        pool = next(iter(world.pools), None)
        if not (pool and unpriced_saving(step) is None and (price := self._prices.get(pool.product_name))):
            return unpriced_saving(step)
        return price * (1 if isinstance(step.change, Terminate) else len(pool.instance_ids))

    def lock(self) -> bool:
        self._entry.lock()
        return True

    def abandon(self) -> None:
        if not self._nodes_may_go:
            self._retirer.lift_cordons()

    def unlock(self) -> None:
        self._entry.unlock()

    def _needs_tainter(self, world: CrusoePoolWorld) -> bool:
        # A result is also asked for after the plan has refused these very settings.
        with contextlib.suppress(FleetError):
            return (
                self._spec.present and wanted_settings(self._spec, world, next(iter(world.pools), None)).needs_tainter
            )
        return False

    def _recorded(self) -> Request | None:
        fields = self._entry.read().get("request")
        try:
            return Request(**fields) if fields else None
        except TypeError:
            raise self._entry.damaged() from None

    def _follow(self, request: Request | None) -> tuple[Operation | None, float]:
        if not (request and request.operation_id):
            return None, request.sent_at if request else 0
        if request.operation_id not in self._ended:
            item = self._cluster.operation(request.operation_id)
            operation = Operation.parse(item) if item else None
            if not operation or operation.running:
                return operation, request.sent_at
            self._ended[request.operation_id] = operation, time.time()
        return self._ended[request.operation_id]

    def _with_catalogue(self, world: CrusoePoolWorld) -> CrusoePoolWorld:
        products = () if world.pools else tuple(self._product_names())
        product = world.pools[0].product_name if world.pools else self._spec.product_name
        versions = self._pool_versions(product) if world.pools or product in products else []
        features = {each["node_pool_version_name"]: tuple(each["supported_features"] or ()) for each in versions}
        return replace(world, product_names=products, versions=features)

    def _with_nodes(self, world: CrusoePoolWorld) -> CrusoePoolWorld:
        spec, pools = self._spec, world.pools
        if not pools:
            return world
        taints = [*(spec.taints.add if spec.taints else ()), *([spec.gpu_taint] if spec.gpu_taint else ())]
        evicting = any(taint.effect == "NoExecute" for taint in taints) or bool(spec.labels.keys() & SHARING_LABELS)
        pods_matter = evicting or not spec.present or len(pools) > 1 or shrinks(spec, pools[0])
        try:
            nodes = tuple(node for node in read_nodes(self._kube) if any(pool.owns(node) for pool in pools))
            pods = read_pods(self._kube, [node.name for node in nodes if pods_matter])
        except ServiceError as error:
            # A dead control plane must not make a bill endless. Every instance then counts as busy.
            if spec.present or not error.transient:
                raise
            return replace(world, kubernetes_error=f"the Kubernetes API at {self._kube.host} does not answer")
        going = self._going(pools[0], nodes) if spec.present and shrinks(spec, pools[0]) else ()
        return replace(world, nodes=nodes, pods=pods, going=frozenset(going))

    def _going(self, pool: Pool, nodes: Sequence[Node]) -> set[str]:
        """Find the instances that are being deleted. This comes after the nodes are read, since a node goes first."""
        working = {instance_of(node) for node in nodes if node.ready and not node.fenced}
        doubtful = (each for each in pool.instance_ids if each not in working | self._terminated)
        return self._terminated | set(filter(self._cluster.is_deleting_vm, doubtful))

    def _terminate(self, instance: str) -> None:
        were_going, self._nodes_may_go = self._nodes_may_go, True
        try:
            self._cluster.delete_vm(instance, self._deadline)
        except ServiceError as error:
            self._nodes_may_go = were_going or not made_nothing(error)
            raise
        self._terminated.add(instance)

    def _send(self, send: Send) -> None:
        self._own_token = uuid.uuid4().hex
        request = Request(send.action, self._own_token, 0, send.pool_id, send.body.get("count", 0))

        def record(sent: Sent) -> None:
            self._entry.save({"request": asdict(replace(request, sent_at=sent.at, operation_id=sent.id))})

        def call() -> str:
            self._nodes_may_go = send.action == DELETE
            try:
                return str(dig(self._call(send, request.token), "operation", "operation_id", default=""))
            except ServiceError as error:
                # Only a create can be in conflict with an earlier request of ours that made something.
                if made_nothing(error) or (error.status == 409 and send.action != CREATE):
                    raise Refused(f"Cannot {send.action} {self._spec.target}. {error}", error.code) from error
                raise

        try:
            send_once(self._entry, f"to {send.action} {self._spec.target}", call, record)
        except Refused:
            self._nodes_may_go = False
            self._entry.save({})
            raise

    def _call(self, send: Send, token: str) -> Json:
        if send.action == DELETE:
            return self._cluster.delete_pool(send.pool_id)
        body = send.body | {"node_labels": send.body["node_labels"] | {TOKEN_LABEL: token}}
        if send.action == CREATE:
            return self._cluster.create_pool(body)
        return self._cluster.update_pool(send.pool_id, body)

    def _relabel(self, change: Relabel) -> None:
        try:
            self._kube.patch(NODE, change.node, {"metadata": {"labels": dict(change.labels)}})
        except ServiceError as error:
            if error.code == "NotFound":
                raise Replan from error
            raise
