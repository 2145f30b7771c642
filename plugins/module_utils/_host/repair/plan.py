"""Plans one stage of a host's repair: out of service, one rung of the ladder, or back into service. Pure."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from ..._core.errors import FleetError, some
from ..._core.steps import DISRUPTIVE, Consent, Plan, Step
from ..._core.values import Json, counted
from ..._gpu.findings import REBOOT, RESET, Finding, grouped
from ..._gpu.repair import MEMORY_SECONDS, Attempt, finished, next_rung, reason_for
from ..system.slurm import SlurmNode

RECORD_PATH = "/var/lib/gpufleet/repair.json"
RECORD_FORMAT = 1
READ, OUT, CLIMB, BACK = STAGES = ("read", "out", "climb", "back")
# In place of a rung: another run has taken one since the faults were found, and it may have cured them.
RETEST = "retest"


@dataclass(frozen=True)
class RepairRecord:
    """The ladder so far. It is on the host, where every operator finds it and where it ends with the machine."""

    # When the host was taken out of service, while it is out.
    out_since: float | None = None
    tried: Sequence[Attempt] = ()
    slurm_node: str | None = None
    # Services that were stopped for a reset, which the next run starts if this one is killed.
    stopped: Sequence[str] = ()
    # How many GPUs the PCI bus had when the host went out. After a reboot, a dead one may be missing even there.
    gpus: int = 0
    # The fleet's speeds by model at that time, which a later run on this host alone could not know.
    speeds: Json = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | None) -> RepairRecord:
        try:
            fields: Json = json.loads(text) if text else {"format": RECORD_FORMAT, "tried": ()}
            if fields.pop("format") == RECORD_FORMAT:
                fields["tried"] = tuple(Attempt(**each) for each in fields["tried"])
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise FleetError(f"This version cannot read {RECORD_PATH}. Delete it to begin the repair afresh.")

    def last_reset(self, boot: str) -> float | None:
        """Say when the GPUs were last reset with success in this boot."""
        return max(
            (each.at for each in self.tried if (each.rung, each.boot, each.error) == (RESET, boot, "")), default=None
        )

    def missing_gpus(self, on_the_bus: int) -> list[Json]:
        """Find fault with a host that has fewer GPUs than it went out with."""
        if on_the_bus >= self.gpus:
            return []
        text = f"has {counted(on_the_bus, 'GPU')}, and had {self.gpus} when the repair began"
        advice = f"Have the machine replaced. If a card was taken out on purpose, delete {RECORD_PATH}."
        return grouped([("The PCI bus", Finding("count", True, text, REBOOT, text, advice))])

    def text(self) -> str:
        return json.dumps({"format": RECORD_FORMAT, **asdict(self)})


@dataclass(frozen=True)
class RepairWorld:
    record: RepairRecord
    slurm: SlurmNode | None
    work: tuple[str, ...]
    boot: str
    now: float
    gpus: int
    # This run has reset the GPUs, and only a test can tell what comes next.
    has_climbed: bool = False


@dataclass(frozen=True)
class SetSlurm:
    node: str
    # Empty to resume.
    reason: str


@dataclass(frozen=True)
class Reset:
    uuids: tuple[str, ...]


@dataclass(frozen=True)
class Restart:
    units: Sequence[str]


def rung_for(options: Json, world: RepairWorld) -> str:
    if any(each.at > options["found_after"] for each in finished(world.record.tried, world.boot)):
        return RETEST
    rung = next_rung(options["faults"], world.record.tried, world.record.out_since or world.now, world.boot, world.now)
    # A GPU that is in use cannot be reset, and only a reboot ends the work.
    needs_more = (world.work and options["when_busy"] == "evict") or not options["uuids"]
    return REBOOT if rung == RESET and needs_more else rung


def plan_repair(options: Json, world: RepairWorld) -> Plan:
    record, slurm, reason = world.record, world.slurm, reason_for(options["faults"])
    plan: Plan = []
    if record.stopped and options["stage"] != READ:
        plan.append(Step("start", some(record.stopped), "a reset left it stopped", Restart(record.stopped)))
    if options["stage"] == OUT and rung_for(options, world) != RETEST:
        if record.out_since is None:
            recent = tuple(each for each in record.tried if world.now - each.at < MEMORY_SECONDS)
            plan.append(
                _recording(
                    RepairRecord(world.now, recent, slurm.name if slurm else None, (), world.gpus, options["speeds"])
                )
            )
        if slurm and (slurm.is_in_test or not slurm.is_closed):
            plan.append(Step("drain", f"Slurm's node {slurm.name}", reason, SetSlurm(slurm.name, reason), fence=True))
    elif options["stage"] == CLIMB and not world.has_climbed:
        plan += _climb(options, world, reason)
    elif options["stage"] == BACK:
        if slurm and slurm.is_ours:
            plan.append(
                Step("resume", f"Slurm's node {slurm.name}", "it passed the load test", SetSlurm(slurm.name, ""))
            )
        if record.out_since is not None:
            plan.append(_recording(RepairRecord(tried=record.tried)))
    return plan


def attempt(rung: str, options: Json, world: RepairWorld, error: str = "") -> Attempt:
    return Attempt(rung, world.now, sorted({fault["check"] for fault in options["faults"]}), world.boot, error)


def _climb(options: Json, world: RepairWorld, reason: str) -> Plan:
    rung, record = rung_for(options, world), world.record
    consent = Consent("allow_reboot", f"Only a reboot can cure this: {reason}.")
    reboot = Step(
        "reboot", "the host", reason, None, (DISRUPTIVE,), consents=(consent,), busy=world.work, handed_over=True
    )
    if rung == RESET:
        uuids = tuple(options["uuids"])
        reset = Step("reset", some(uuids, limit=2), reason, Reset(uuids), (DISRUPTIVE,), busy=world.work)
        later = replace(reboot, reason="if the reset does not cure it", deferred=True)
        return [reset, later] if options["allow_reboot"] else [reset]
    if rung != REBOOT:
        return []
    if any(each.rung == REBOOT and each.boot == world.boot for each in record.tried):
        return [reboot]
    return [_recording(replace(record, tried=(*record.tried, attempt(REBOOT, options, world)), stopped=())), reboot]


def _recording(record: RepairRecord) -> Step:
    return Step("record", "the repair", "a killed run must find it", record, quiet=True)
