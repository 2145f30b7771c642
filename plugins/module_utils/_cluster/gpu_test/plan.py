"""Plans a GPU test: run the pods, read them, remove them, and only then judge. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._core.errors import some
from ..._core.steps import BILLABLE, Plan, Step, Wait, together
from ..._core.values import Json, counted
from ..._gpu.findings import DCGM, FAILED, LOAD, NOT_TESTED, PASSED, REPORT
from ..._kube.api import POD
from ..._kube.nodes.karpenter import Claim
from ..._kube.objects import Apply, Delete
from .spec import GpuTestSpec

BUSY, CORDONED = "busy", "cordoned"
# Beside the levels, a pod can be one of these. A look takes no GPU and sees all the node's, where its runtime allows.
LOOK, WORKLOAD = "look", "workload"
# For each kind of pod: its name, and what it is for.
PURPOSES = {
    REPORT: ("test", "nvidia-smi must see healthy GPUs"),
    LOOK: ("reading", "nvidia-smi must see healthy GPUs"),
    LOAD: ("load test", "they must compute right, and fast"),
    DCGM: ("DCGM", "its diagnostics must pass"),
    WORKLOAD: ("workload", "it must succeed"),
}


@dataclass(frozen=True)
class Outcome:
    status: str
    detail: str = ""
    gpus: tuple[Json, ...] = ()
    # What the judge of health found, and the checks that it had nothing to read for.
    findings: tuple[Json, ...] = ()
    unread: tuple[str, ...] = ()
    # The load test did not run because of a job, which is never held against a node.
    is_excused: bool = False

    @property
    def lets_others_run(self) -> bool:
        return self.status in (PASSED, NOT_TESTED)


@dataclass(frozen=True)
class Probe:
    """One test pod."""

    place: str
    node: str | None
    manifest: Json
    kind: str = REPORT
    # It runs only once these pods have ended, and none has found a fault.
    after: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def target(self) -> str:
        return f"{PURPOSES[self.kind][0]} pod on {self.place}"


@dataclass(frozen=True)
class GpuTestWorld:
    probes: tuple[Probe, ...]
    # These three mappings are keyed by the probe's name.
    pods: Mapping[str, Json]
    outcomes: Mapping[str, Outcome]
    why_pending: Mapping[str, str]
    # Test pods that a killed run left behind.
    stale: tuple[str, ...]
    claims: tuple[Claim, ...]
    # What the test needs and the cluster lacks. In check mode an earlier task may be about to make it.
    lacking: str | None
    # The reservation's free slots, in an overflow test.
    free_slots: int | None = None


@dataclass(frozen=True)
class Impossible:
    reason: str


def plan_test(spec: GpuTestSpec, world: GpuTestWorld) -> Plan:
    pods, outcomes = world.pods, world.outcomes
    finished = [name for name, pod in pods.items() if name in outcomes and "deletionTimestamp" not in pod["metadata"]]
    # Keep every pod until all are judged: one that left early would hand its reserved slot to the next.
    if world.free_slots is not None and len(outcomes) < len(world.probes):
        finished = []
    plan = together(
        Step("delete", f"pod {name}", "its test is over", Delete(POD, name, spec.namespace), quiet=True)
        for name in (*world.stale, *finished)
    )
    unstarted = [probe for probe in world.probes if probe.name not in pods and probe.name not in outcomes]
    passed = {name for name, outcome in outcomes.items() if outcome.lets_others_run}
    unstarted = [each for each in unstarted if passed.issuperset(outcomes.keys() & each.after)]
    plan += together(_run_step(spec, world, each) for each in unstarted if passed.issuperset(each.after))

    running = [probe for probe in world.probes if probe.name in pods and probe.name not in outcomes]
    if running:
        plan.append(Wait(some((f"the {each.target} ({world.why_pending[each.name]})" for each in running), limit=3)))
    plan += together(_run_step(spec, world, each) for each in unstarted if not passed.issuperset(each.after))
    if pods:
        plan.append(Wait("the test pods to go"))

    problems = list(dict.fromkeys(outcome.detail for outcome in outcomes.values() if outcome.status == FAILED))
    if spec.if_not_tested == "fail":
        problems += [each.detail for each in outcomes.values() if each.status == NOT_TESTED and not each.is_excused]
    if world.free_slots is not None and not problems and not plan:
        landed = [outcome.gpus[0]["capacity_type"] for outcome in outcomes.values()]
        problems = list(filter(None, [overflow_problem(world.free_slots, landed)]))
    if problems and not plan:
        # Return a step that fails when run: in check mode an earlier task may be about to fix these nodes.
        failure = Impossible(_failure(problems))
        return [Step("test", "the nodes that are not fit now", " ".join(problems[:3]), failure, deferred=True)]
    return plan


def _failure(problems: list[str]) -> str:
    more = f" {len(problems) - 10} more nodes failed, which the result lists." if len(problems) > 10 else ""
    return f"The GPU test failed. {' '.join(problems[:10])}{more}"


def _run_step(spec: GpuTestSpec, world: GpuTestWorld, probe: Probe) -> Step:
    reason = PURPOSES[probe.kind][1]
    launches = bool(spec.node_pool) and not probe.node and probe.kind in (REPORT, WORKLOAD)
    return Step(
        "run",
        probe.target,
        reason + (", and a node is launched if none is free" if launches else ""),
        Impossible(world.lacking) if world.lacking else Apply(POD, probe.manifest),
        (BILLABLE,) if launches else (),
        deferred=bool(world.lacking),
    )


def overflow_problem(slots: int, capacity_types: Sequence[str | None]) -> str | None:
    reserved = capacity_types.count("reserved")
    others = [each for each in capacity_types if each != "reserved"]
    if reserved == slots and all(each in ("spot", "on-demand") for each in others):
        return None
    return (
        f"The reservation had {counted(slots, 'free slot')}, but {reserved} of {len(capacity_types)} pods got reserved "
        "nodes. Check that the pool admits the reservation's type and zone, and the capacity type 'reserved'."
    )
