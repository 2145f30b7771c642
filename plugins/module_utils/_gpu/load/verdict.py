"""Judges a load test's document. What may be the test's own fault neither passes a GPU nor condemns it. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..._core.errors import FleetError, some
from ..._core.values import Json, counted
from ..details import at, read_details
from ..findings import FAILED, NONE, NOT_TESTED, REBOOT, RESET, Finding, grouped, heaviest, outcome, verdict_on
from ..health import Readings, Rules, judge
from .links import cure_for_copies, judge_pairs, judge_readings, readings_under_load
from .worker import CHECKING, IDLE, MULTIPLYING, OPENING, SHARING, STARTING, is_supported
from .yardsticks import judge_speed, rated_speeds, rounded, speeds_by_model

MEASURES = ("tflops", "memory_gb_s", "from_host_gb_s", "to_host_gb_s")
SYSTEM_NOT_READY, UNKNOWN = 802, 999
# Codes of CUresult. Only hardware gives the first: uncorrectable ECC and NVLink errors, and a contained one.
HARDWARE_ERRORS = (214, 220, 226)
# A kernel that went astray, which a fault of ours would cause on every GPU alike.
KERNEL_ERRORS = (700, *range(714, 720), UNKNOWN)
FABRIC_ADVICE = "Read 'journalctl -u nvidia-fabricmanager'; it must run, and have the driver's version."


def judge_load(
    document: Json, rules: Rules, baseline: Mapping[str, Json] | None = None, log: Readings | None = None
) -> Json:
    """Return the test's `status` and `reason`, its findings as `health`, its `gpus` and its `pairs`.

    `log` has the kernel's errors as they were after the test, where they can be read.
    """
    reports = [_by_uuid(document[moment]) for moment in ("before", "during", "after")]
    runs, indexes = document["runs"], {uuid: index for index, uuid in enumerate(reports[0])}
    raw = [gpu | {"is_slice": run["is_slice"], "hangs": run["hangs"]} for run in runs for gpu in run["gpus"]]
    gpus = [_described(gpu, indexes.get(gpu["uuid"], number), reports, rules) for number, gpu in enumerate(raw)]
    pairs = [pair | {"gb_s": rounded(pair["gb_s"])} for run in runs for pair in run["pairs"]]

    own_fault = _own_fault(raw)
    found = [] if own_fault else [list(_of_gpu(own, gpu, gpus, baseline)) for own, gpu in zip(raw, gpus)]
    for uuid, finding in () if own_fault else judge_pairs(pairs, [gpu for gpu in gpus if not gpu["is_slice"]]):
        found[[gpu["uuid"] for gpu in gpus].index(uuid)].append(finding)
    found = [[each for each in own if not rules.ignores(each.check)] for own in found or [[]] * len(gpus)]
    named = [(f"GPU {gpu['index']}", each) for gpu, own in zip(gpus, found) for each in own]
    named += [each for each in _of_machine(runs, reports[0]) if not rules.ignores(each[1].check)]

    afterwards = judge(replace(log or Readings(), report=document["after"] if reports[2] else ""), rules)
    harmed = {uuid: each for uuid, each in zip(reports[2], afterwards.gpus) if each["verdict"] == FAILED}
    if reports[0] and not reports[2]:
        named.append(("The driver", Finding("lost", True, "stopped answering under load", REBOOT, "nvidia-smi failed")))

    for gpu, own in zip(gpus, found):
        gpu |= verdict_on(own)
        if gpu["uuid"] in harmed:
            gpu |= {"verdict": FAILED, "action": heaviest((gpu["action"], harmed[gpu["uuid"]]["action"]))}
        if gpu["verdict"] != FAILED and (own_fault or None in map(gpu.get, MEASURES)):
            gpu["verdict"] = NOT_TESTED
    reason = own_fault or _why_untested(runs, raw, reports[0])
    health = grouped(named) + [each for each in afterwards.findings if each["severity"] == "fail"]
    return outcome(health, reason) | {"gpus": gpus, "pairs": pairs}


def _by_uuid(report: str) -> dict[str, Json]:
    try:
        return {gpu["uuid"]: gpu for gpu in read_details(report) if gpu.get("uuid")}
    except FleetError:
        return {}


def _described(gpu: Json, index: int, reports: Sequence[Mapping[str, Json]], rules: Rules) -> Json:
    is_virtual = at(reports[0], gpu["uuid"], "gpu_virtualization_mode", "virtualization_mode") == "VGPU"
    return {
        "index": index,
        # A vGPU's speed depends on what its neighbours do.
        "is_compared": not (is_virtual or rules.ignores("slow")),
        **{key: gpu[key] for key in ("uuid", "name", "is_slice")},
        **{key: gpu.get(key) and rounded(gpu[key]) for key in MEASURES},
        "checked_mib": gpu.get("checked_bytes", 0) >> 20,
        "multiprocessors": len(gpu.get("wrong_products", ())),
        "readings": readings_under_load(*(report.get(gpu["uuid"], {}) for report in reports)),
    }


def _own_fault(gpus: Sequence[Json]) -> str:
    """Name what went wrong in the same way everywhere. Hardware does not fail so evenly."""
    if not gpus:
        return ""
    first, excuse = gpus[0], "which points to the test and not to the hardware"
    signatures = {gpu.get("signature") if gpu.get("multiprocessors_agree") else None for gpu in gpus}
    if None not in signatures and len(signatures) == 1 and all(all(g["wrong_products"].values()) for g in gpus):
        return f"every multiprocessor gave the same wrong products, {excuse}"
    # Four patterns go over each word.
    if all(gpu.get("wrong_words", 0) > gpu.get("checked_bytes", 0) // 4 for gpu in gpus):
        return f"most of every GPU's memory read back wrong, {excuse}"
    is_alike = all((gpu.get("error"), gpu["stage"]) == (first.get("error"), first["stage"]) for gpu in gpus)
    if is_alike and at(first, "error", "code") in KERNEL_ERRORS and first["error"]["stage"] != OPENING:
        return f"on every GPU {first['error']['text']}, {excuse}"
    if is_alike and len(gpus) > 1 and first["hangs"] and first["stage"] in (CHECKING, MULTIPLYING):
        return f"every GPU hung while it was {first['stage']}, {excuse}"
    return ""


def _of_gpu(own: Json, gpu: Json, gpus: Sequence[Json], baseline: Mapping[str, Json] | None) -> Iterator[Finding]:
    stage = at(own, "error", "stage") or own["stage"]
    action, advice = cure_for_copies([gpu]) if stage == SHARING else (RESET, "")
    if own["hangs"] and own["stage"] != IDLE:
        yield Finding("hang", True, f"hung while it was {stage}", action, "it took no step for hang_timeout", advice)
    if at(own, "error", "code") in (*HARDWARE_ERRORS, *KERNEL_ERRORS, SYSTEM_NOT_READY):
        advice = FABRIC_ADVICE if own["error"]["code"] == SYSTEM_NOT_READY else advice
        yield Finding("cuda", True, f"failed while it was {stage}", action, own["error"]["text"], advice)
    if words := own.get("wrong_words"):
        evidence = f"{counted(words, 'word')} read back wrong, the last at byte {own['wrong_offset']:#x}"
        yield Finding("memory", True, "does not keep what is written to its memory", RESET, evidence)
    wrong = {name: count for name, count in own.get("wrong_products", {}).items() if count}
    if wrong or own.get("multiprocessors_agree") is False:
        evidence = f"{sum(wrong.values())} wrong, on multiprocessor {some(wrong)} of {gpu['multiprocessors']}"
        yield Finding("products", True, "computes wrong products", RESET, evidence)

    siblings = [other for other in gpus if other is not gpu and other["name"] == gpu["name"]]
    # A slice reports the attributes of the whole card, and gets a part of it.
    rated = {} if own["is_slice"] else rated_speeds(own)
    yield from judge_speed(gpu, rated, {"its siblings": speeds_by_model(siblings), "the baseline": baseline or {}})
    yield from judge_readings(gpu, siblings)


def _of_machine(runs: Sequence[Json], report: Mapping[str, Json]) -> Iterator[tuple[str, Finding]]:
    for run in runs:
        code = at(run, "error", "code")
        if run["hangs"] and run["stage"] == STARTING:
            yield "The driver", Finding("hang", True, "hung while starting CUDA", REBOOT, "cuInit did not return")
        elif code and report:
            action = REBOOT if code in (SYSTEM_NOT_READY, UNKNOWN) else NONE
            advice = FABRIC_ADVICE if code == SYSTEM_NOT_READY else "Read 'dmesg', and check that nvidia_uvm is loaded."
            yield (
                "The driver",
                Finding("cuda", True, f"cannot start CUDA (error {code})", action, run["error"]["text"], advice),
            )
        elif run.get("is_finished") and not (run["is_slice"] or "error" in run):
            whole = {uuid for uuid, gpu in report.items() if at(gpu, "mig_mode", "current_mig") != "Enabled"}
            for uuid in sorted(whole - {gpu["uuid"] for gpu in run["gpus"]}):
                finding = Finding("cuda", True, "is hidden from CUDA", REBOOT, "nvidia-smi lists it, and CUDA does not")
                yield f"GPU {list(report).index(uuid)}", finding


def _why_untested(runs: Sequence[Json], gpus: Sequence[Json], report: Mapping[str, Json]) -> str:
    causes = [each["error"]["text"] for each in (*runs, *gpus) if "error" in each]
    causes += [f"the {gpu['name']} is older than Turing" for gpu in gpus if not is_supported(gpu)]
    causes += ["it did not finish" for run in runs if not run.get("is_finished")]
    unseen = report.keys() - {gpu["uuid"] for gpu in gpus}
    if not causes and (unseen or not gpus):
        causes.append("a GPU has MIG on and no slices" if unseen else "CUDA shows no GPU")
    return "; ".join(dict.fromkeys(causes))
