"""Plans the repair of a pool's nodes, from the faults that tests have left on them. Pure.

A managed node offers no way to reset a GPU or to reboot, so its ladder has one rung: a new machine.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..._core.errors import FleetError, some
from ..._core.steps import BILLABLE, DESTRUCTIVE, DISRUPTIVE, Consent, Plan, Step, Wait, together
from ..._core.values import Json, counted
from ..._gpu.repair import reason_for, require_few
from ..._kube.nodes.health import bringing_back, faults_of, has_passed_load, other_repairer, taking_out
from ..._kube.nodes.machines import PoolState
from ..._kube.nodes.pods import Pod
from ..._kube.nodes.retire_plan import Retirement, plan_evictions, to_evict
from ..._kube.nodes.state import Node

CORDON, FINISH = STAGES = ("cordon", "finish")


@dataclass(frozen=True)
class Replacement:
    """What the journal holds from before a machine is ended until its successor is there. These names are stored."""

    machines: Sequence[str] = ()
    # The pool's size and its nodes when the replacement began.
    size: int | None = None
    nodes: Sequence[str] = ()


@dataclass(frozen=True)
class Terminate:
    machine: str
    node: str


@dataclass(frozen=True)
class Resize:
    size: int


@dataclass(frozen=True)
class PoolWorld:
    nodes: Sequence[Node]
    pods: Sequence[Pod] = ()
    # None for the nodes of a cluster whose machines we cannot replace.
    pool: PoolState | None = None
    is_ours: bool = False
    refills: bool = True
    begun: Replacement = field(default_factory=Replacement)
    # By node: its GPUs that were given back before.
    known_bad: Mapping[str, Sequence[Json]] = field(default_factory=dict)

    def faults(self, node: Node) -> list[Json]:
        return [*faults_of(node), *self.known_bad.get(node.name, ())]

    def claimed_by(self, node: Node) -> str | None:
        """Say why a node is someone else's to deal with."""
        return other_repairer(node) or (
            "a cordon that is not ours" if node.cordoned and not node.is_in_repair else None
        )

    @cached_property
    def faulty(self) -> list[Node]:
        return [node for node in self.nodes if self.faults(node) and not self.claimed_by(node)]

    @property
    def out(self) -> list[Node]:
        """List the nodes that are out for repair, or are to be."""
        faulty = {node.name for node in self.faulty}
        return [node for node in self.nodes if node.is_in_repair or node.name in faulty]


def plan_pool_repair(options: Json, world: PoolWorld) -> Plan:
    faulty = world.faulty
    cured = [node for node in world.nodes if node.is_in_repair and has_passed_load(node) and not world.faults(node)]
    cured = [node for node in cured if not (other_repairer(node) or _machine(world, node) in world.begun.machines)]
    plan = together(map(bringing_back, cured))
    if newly := [node for node in faulty if not node.cordoned]:
        out = {_machine(world, node) for node in world.out if node not in cured}
        claimed = (node for node in world.nodes if other_repairer(node) and (node.cordoned or world.faults(node)))
        out |= {_machine(world, node) for node in claimed} | set(world.begun.machines)
        require_few(out, max(len(world.nodes), len(world.begun.nodes)), options["max_out"])
        plan += together(taking_out(node, reason_for(world.faults(node))) for node in newly)
    if options["stage"] == CORDON:
        return plan
    if world.pool is None:
        return plan + plan_evictions(to_evict(_pods_on(world, faulty)))
    return plan + _replacing(options, world, world.pool)


def _replacing(options: Json, world: PoolWorld, pool: PoolState) -> Plan:
    target = f"node pool {options['pool']}"
    doomed = [node for node in world.faulty if _machine(world, node) in set(pool.machines) - set(pool.going)]
    if doomed and not world.is_ours:
        raise FleetError(
            f"{some(node.name for node in doomed)} is cordoned, and is not replaced: the {target} lacks this fleet's "
            "mark. Adopt the pool with site first."
        )
    begun = world.begun if world.begun.machines else Replacement((), pool.size, [node.name for node in world.nodes])
    begun = replace(begun, machines=sorted({*begun.machines, *(_machine(world, node) for node in doomed)}))
    if not begun.machines:
        return []
    plan: Plan = [Wait(pool.awaited)] if pool.awaited else []
    plan += [] if begun == world.begun else [_recording(target, begun)]
    plan += plan_evictions(to_evict(_pods_on(world, doomed)))
    plan += [_termination(world, node) for node in doomed]
    # A provider's listing lags, so one whose node has gone is going, whatever that says.
    staying = {_machine(world, node) for node in world.nodes}.intersection(pool.machines).difference(pool.going)
    if going := [each for each in begun.machines if each in pool.machines and each not in staying]:
        plan.append(Wait(f"the provider to end {some(going)}, which may be billing"))
    # One that was spared, such as by a person's uncordon, needs no successor.
    lost = sum(each not in staying for each in begun.machines) + len(doomed)
    if pool.size is not None and begun.size is not None:
        plan += _restoring(options, world, begun, pool.size - (0 if world.refills else len(doomed)), lost)
    return [*plan, _recording(target, Replacement())]


def _restoring(options: Json, world: PoolWorld, begun: Replacement, size: int, lost: int) -> Plan:
    """Plan the successors. `size` is what the pool's will be once the machines have gone."""
    # Somebody may have made the pool smaller since, at the provider or in the inventory.
    before = begun.size or 0
    most = min(before, size + lost, before if options["size"] is None else options["size"])
    goal = size if world.refills else max(size, most)
    plan: Plan = []
    if goal > size:
        reason = f"{counted(goal - size, 'machine')} in place of those that failed"
        step = Step("grow", f"node pool {options['pool']}", reason, Resize(goal), (BILLABLE,))
        plan.append(replace(step, before={"count": size}, after={"count": goal}))
    # A node can outlast its machine.
    others = set(world.pool.machines if world.pool else ()).difference(begun.machines)
    working = [node for node in world.nodes if node.ready and node.gpus and _machine(world, node) in others]
    if len(working) < goal and sum(node.name not in begun.nodes for node in working) < lost:
        plan.append(Wait(f"a new node with GPUs in the node pool {options['pool']}"))
    return plan


def _termination(world: PoolWorld, node: Node) -> Step:
    reason, machine = reason_for(world.faults(node)), _machine(world, node)
    consent = Consent("allow_replace", f"{node.name} is cordoned, and needs a new machine: {reason}.")
    change = Terminate(machine, node.name)
    step = Step("replace", f"node {node.name}", reason, change, (DISRUPTIVE, DESTRUCTIVE), consents=(consent,))
    return Retirement([node], world.pods, [machine], lambda _node: machine).guarded(step)


def _machine(world: PoolWorld, node: Node) -> str:
    return world.pool.machine_of.get(node.name, node.name) if world.pool else node.name


def _pods_on(world: PoolWorld, nodes: Sequence[Node]) -> list[Pod]:
    names = {node.name for node in nodes}
    return [pod for pod in world.pods if pod.node in names]


def _recording(target: str, replacement: Replacement) -> Step:
    return Step("record", target, "a killed run must find it", replacement, quiet=True)
