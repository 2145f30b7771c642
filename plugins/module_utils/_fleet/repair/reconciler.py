"""Observes one pool's nodes on any provider, and carries their repair out."""

from __future__ import annotations

from dataclasses import asdict, replace

from ..._core.deadline import TRIES, Deadline
from ..._core.errors import FleetError, Replan, ServiceError
from ..._core.marks import Mark
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step, unpriced_saving
from ..._core.values import Json
from ..._gpu.findings import FAILED
from ..._gpu.repair import most_out, proven_bad, reason_for
from ..._journal.bad_gpus import BadGpus
from ..._journal.entry import JournalEntry, record_key
from ..._kube.nodes.health import faults_of, results_of
from ..._kube.nodes.karpenter import INSTANCE_TYPE_LABEL, ZONE_LABEL
from ..._kube.nodes.machines import PoolMachines
from ..._kube.nodes.pods import read_pods
from ..._kube.nodes.retire import NODE_CHANGES, Retirer
from ..._kube.nodes.selection import Selection, selector_text
from ..._kube.nodes.state import Node, read_nodes
from ..._providers.clusters import connect
from ..._providers.journals import open_journal
from ..providers import SURVEYORS
from .plan import FINISH, STAGES, PoolWorld, Replacement, Resize, Terminate, plan_pool_repair

POOL_REPAIR_OPTIONS: Json = {
    "stage": {"type": "str", "choices": list(STAGES), "required": True},
    "provider": {"type": "str"},
    "pool": {"type": "str"},
    "size": {"type": "int"},
    "label_selector": {"type": "raw"},
    "max_out": {"type": "str", "default": "20%"},
}


class NodesRepair(Reconciler[PoolWorld]):
    """Takes nodes out and brings them back, on a cluster whose machines we cannot replace."""

    def __init__(self, options: Json, deadline: Deadline, machines: PoolMachines | None = None) -> None:
        most_out(options["max_out"], 0)
        self._options = options
        self._kube = machines.kube if machines else connect(options, deadline)
        self.account = self._kube.host
        self._retirer = Retirer(self._kube)
        # What was wrong with each node, which outlasts the node.
        self._faulty: dict[str, Json] = {}

    def observe(self) -> PoolWorld:
        return self._with_pods(PoolWorld(Selection(selector_text(self._options["label_selector"])).read(self._kube)))

    def plan(self, world: PoolWorld) -> Plan:
        return plan_pool_repair(self._options, world)

    def apply(self, step: Step) -> None:
        # The cordons stay after a failure, since no job should land on a bad GPU.
        if isinstance(step.change, NODE_CHANGES):
            self._retirer.apply(step.change)

    def result(self, world: PoolWorld) -> Json:
        claimed = {node.name: world.claimed_by(node) for node in world.nodes if world.faults(node)}
        return {
            "faulty": list(self._faulty.values()),
            "nodes": [node.name for node in world.nodes],
            "out": [node.name for node in world.out],
            "claimed": {name: mark for name, mark in claimed.items() if mark},
        }

    def _with_pods(self, world: PoolWorld) -> PoolWorld:
        for node in world.faulty:
            machine = {"node": node.name, "provider id": node.provider_id}
            machine |= {"type": node.labels.get(INSTANCE_TYPE_LABEL, ""), "zone": node.labels.get(ZONE_LABEL, "")}
            self._faulty[node.name] = {"machine": machine, "faults": world.faults(node), "gpus": _gpus_of(node)}
        names = [node.name for node in world.faulty if self._options["stage"] == FINISH]
        return replace(world, pods=read_pods(self._kube, names))


class PoolRepair(NodesRepair):
    """Also replaces the machines, through the pool's provider."""

    def __init__(self, options: Json, deadline: Deadline) -> None:
        surveyor, mark = SURVEYORS[options["provider"]], Mark.of_fleet(options)
        self._machines = surveyor.machines(options, options["pool"], deadline)
        super().__init__(options, deadline, self._machines)
        self._fleets = set(map(surveyor.spell, mark.fleets))
        journal = open_journal(options, deadline, lambda: self._kube.access)
        place = (options["provider"], options[f"{options['provider']}_cluster"], options["pool"])
        self._entry = JournalEntry(journal.store, record_key(mark.fleet, "repair", *place), deadline)
        self._bad_gpus = BadGpus(journal, mark.fleet, deadline)
        self._nodes: dict[str, Node] = {}
        self._failed_tries = 0

    def observe(self) -> PoolWorld:
        try:
            begun = Replacement(**self._entry.read())
        except TypeError:
            raise self._entry.damaged() from None
        nodes = read_nodes(self._kube, self._machines.selector)
        self._nodes = {node.name: node for node in nodes}
        if not (pool := self._machines.read(nodes, begun.machines)):
            return PoolWorld(())
        uuids = {node.name: [gpu["uuid"] for gpu in _gpus_of(node)] for node in nodes if not faults_of(node)}
        bad = self._bad_gpus.recall([uuid for own in uuids.values() for uuid in own])
        known_bad = {name: [bad[uuid] for uuid in own if uuid in bad] for name, own in uuids.items()}
        is_ours = pool.fleet in self._fleets
        return self._with_pods(PoolWorld(nodes, (), pool, is_ours, self._machines.refills, begun, known_bad))

    def apply(self, step: Step) -> None:
        change = step.change
        if isinstance(change, Replacement):
            self._entry.save(asdict(change) if change.machines else {})
        elif isinstance(change, (Terminate, Resize)):
            self._send(change)
        else:
            super().apply(step)

    def saving(self, step: Step, world: PoolWorld) -> float | None:
        return 0.0 if world.refills and world.pool and world.pool.size else unpriced_saving(step)

    def lock(self) -> bool:
        self._entry.lock()
        return True

    def unlock(self) -> None:
        self._entry.unlock()

    def _send(self, change: Terminate | Resize) -> None:
        self._entry.renew()
        if isinstance(change, Terminate) and (faults := faults_of(node := self._nodes[change.node])):
            self._bad_gpus.remember(proven_bad(_gpus_of(node)), f"node {node.name}", reason_for(faults))
        try:
            if isinstance(change, Resize):
                self._machines.resize(change.size)
            else:
                self._machines.terminate(change.machine)
        except ServiceError as error:
            self._failed_tries += 1
            if not error.transient or self._failed_tries >= TRIES:
                raise FleetError(
                    f"{error} The request may have acted, so a new machine may bill. Run again."
                ) from error
            # It may have acted, which the next look shows.
            raise Replan(f"the provider to answer ({error})") from error


def _gpus_of(node: Node) -> list[Json]:
    gpus = [gpu for result in results_of(node) for gpu in result["gpus"]]
    return list({gpu["uuid"]: gpu for gpu in sorted(gpus, key=lambda gpu: gpu["verdict"] == FAILED)}.values())
