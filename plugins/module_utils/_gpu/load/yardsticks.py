"""How fast a GPU should be: by its own attributes, by the GPUs beside it, and by others of its model. Pure."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..._core.errors import FleetError
from ..._core.values import Json, dig
from ..findings import NONE, RESET, Finding

# Each speed, with its verb and its unit.
SPEEDS = {"tflops": ("multiplies", "TFLOP/s"), "memory_gb_s": ("moves its memory", "GB/s")}
# Sound GPUs of one model differ by several percent, with their silicon and their cooling.
FAILS_BELOW, WARNS_BELOW = 0.8, 0.9
# The part of the rated speed that any sound GPU reaches. One at its power limit, such as a T4, loses much of its clock.
FLOORS = {"tflops": 0.3, "memory_gb_s": 0.45}
# Operations for each multiprocessor and cycle with our instruction, on the weakest GPU of each compute capability.
# From Hopper on, the rated speed needs newer instructions. Graphics cards sum in floats at half their rate.
TENSOR_RATES, LEAST_TENSOR_RATE = {(8, 0): 2048, (9, 0): 2048, (10, 0): 2048, (10, 3): 2048}, 512
NO_TENSOR_CORES = re.compile(r"GTX 16|\bMX\d|\bT(400|500|550|600|1000|1200|2000)\b")
# Fewer machines than this do not show which of them is the odd one.
SMALLEST_FLEET = 3


def rated_speeds(gpu: Json) -> Json:
    """Work out the speeds that a whole GPU's attributes allow."""
    rate = TENSOR_RATES.get((gpu["major"], gpu["minor"]), LEAST_TENSOR_RATE)
    tflops = 0 if NO_TENSOR_CORES.search(gpu["name"]) else gpu["multiprocessors"] * gpu["clock_khz"] * rate / 1e9
    memory = 0 if gpu["is_integrated"] else 2 * gpu["memory_clock_khz"] * gpu["memory_bus_bits"] / 8 / 1e6
    return {"tflops": tflops, "memory_gb_s": memory}


def is_compared(gpu: Json) -> bool:
    return gpu.get("is_compared") is not False


def speeds_by_model(gpus: Iterable[Json]) -> dict[str, Json]:
    """Return each model's median speeds. This is what a baseline keeps."""
    measured = [gpu for gpu in gpus if is_compared(gpu) and all(gpu.get(key) for key in SPEEDS)]
    return {
        model: {key: rounded(statistics.median(g[key] for g in measured if g["name"] == model)) for key in SPEEDS}
        for model in sorted({gpu["name"] for gpu in measured})
    }


def parse_speeds(given: object, origin: str) -> dict[str, Json]:
    """Check speeds that a user has kept."""
    speeds = dict(given) if isinstance(given, Mapping) else None
    if speeds is None or not all(
        isinstance(dig(each, key), (int, float)) for each in speeds.values() for key in SPEEDS
    ):
        raise FleetError(f"{origin} must give each model its {' and '.join(SPEEDS)} as numbers. Measure them again.")
    return speeds


def judge_speed(gpu: Json, rated: Json, references: Mapping[str, Mapping[str, Json]]) -> Iterator[Finding]:
    """Find the worst shortfall of each speed. `references` has speeds by model, under the name of their source."""
    for key in (each for each in SPEEDS if gpu.get(each) and is_compared(gpu)):
        known = {source: speeds[gpu["name"]][key] for source, speeds in references.items() if gpu["name"] in speeds}
        source = max(known, key=known.__getitem__, default="")
        if source and gpu[key] < FAILS_BELOW * known[source]:
            yield _shortfall(gpu, key, known[source], source, is_fatal=True)
        elif gpu[key] < FLOORS[key] * rated.get(key, 0):
            yield _shortfall(gpu, key, rated[key], "what its clocks allow", is_fatal=True)
        elif source and gpu[key] < WARNS_BELOW * known[source]:
            yield _shortfall(gpu, key, known[source], source, is_fatal=False)


def fleet_medians(machines: Mapping[str, Sequence[Json]]) -> dict[str, Json]:
    """Return the median speeds of each model that enough machines have."""
    own = [speeds_by_model(gpus) for gpus in machines.values()]
    medians = [speeds | {"name": model} for each in own for model, speeds in each.items()]
    common = {name for name in {m["name"] for m in medians} if sum(name in each for each in own) >= SMALLEST_FLEET}
    return speeds_by_model(each for each in medians if each["name"] in common)


def fleet_outliers(machines: Mapping[str, Sequence[Json]]) -> dict[str, list[tuple[Json, Finding]]]:
    """Find, for each machine, the GPUs that are far slower than the fleet's median for their model."""
    fleet = {"the fleet's median": fleet_medians(machines)}
    found = {
        name: [(gpu, each) for gpu in gpus for each in judge_speed(gpu, {}, fleet) if each.fatal]
        for name, gpus in machines.items()
    }
    return {name: slow for name, slow in found.items() if slow}


def rounded(speed: float) -> float:
    return float(f"{speed:.3g}")


def _shortfall(gpu: Json, key: str, reference: float, source: str, is_fatal: bool) -> Finding:
    verb, unit = SPEEDS[key]
    text = f"{verb} at {gpu[key] / reference:.0%} of {source}"
    evidence = f"{rounded(gpu[key]):g} {unit}, against {rounded(reference):g}"
    if is_fatal:
        return Finding("slow", True, text, RESET, evidence)
    return Finding("slow", False, text, NONE, evidence, "Check its cooling and its power limit.")
