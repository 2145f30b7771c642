"""Plans a GPU test: run the pods, read them, remove them, and only then judge. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._core.errors import some
from ..._core.steps import BILLABLE, Plan, Step, Wait, together
from ..._core.values import Json, counted
from ..._kube.api import POD
from ..._kube.nodes.karpenter import Claim
from ..._kube.objects import Apply, Delete
from .spec import GpuTestSpec

PASSED, FAILED, BUSY, CORDONED = "passed", "failed", "busy", "cordoned"


@dataclass(frozen=True)
class Outcome:
    status: str
    detail: str = ""
    gpus: tuple[Json, ...] = ()
    # What the judge of health found, and the checks that it had nothing to read for.
    findings: tuple[Json, ...] = ()
    unread: tuple[str, ...] = ()


@dataclass(frozen=True)
class Probe:
    """One test pod."""

    place: str
    node: str | None
    manifest: Json
    # A workload runs only where the named nvidia-smi pod has passed.
    after: str | None = None
    # It takes no GPU, and looks at all of the node's. Not every runtime allows that, so only what it sees counts.
    only_looks: bool = False

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def target(self) -> str:
        return f"{'workload' if self.after else 'reading' if self.only_looks else 'test'} pod on {self.place}"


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
    passed = {name for name, outcome in outcomes.items() if outcome.status == PASSED}
    plan += together(_run_step(spec, world, each) for each in unstarted if each.after is None or each.after in passed)

    running = [probe for probe in world.probes if probe.name in pods and probe.name not in outcomes]
    if running:
        plan.append(Wait(some((f"the {each.target} ({world.why_pending[each.name]})" for each in running), limit=3)))
    plan += together(_run_step(spec, world, each) for each in unstarted if each.after and each.after not in outcomes)
    if pods:
        plan.append(Wait("the test pods to go"))

    problems = list(dict.fromkeys(outcome.detail for outcome in outcomes.values() if outcome.status == FAILED))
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
    reason = "it must succeed" if probe.after else "nvidia-smi must see healthy GPUs"
    launches = bool(spec.node_pool) and not probe.node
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
