"""Judges what the load shows of a GPU's links, to the host and to its peers, and of its cooling. Pure."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from ..._core.errors import some
from ..._core.values import Json, counted
from ..details import at, slowdowns
from ..findings import NONE, REBOOT, RESET, Finding
from ..models import links_of
from ..nvlink import WHOLE_BOARD

# GB/s for one lane of PCIe 3. Each generation doubles it.
LANE_GB_S = 0.985
# What DCGM's own PCIe test allows.
MOST_REPLAYS = 80
# A plain hw_slowdown also shows for a moment while the clocks change.
HARDWARE_SLOWDOWNS = ("hw_thermal_slowdown", "hw_power_brake_slowdown")
# Between two GPUs of a whole board, whose links are rated for 200 GB/s each way at the least.
LEAST_NVLINK_GB_S = 100


def readings_under_load(before: Json, during: Json, after: Json) -> Json:
    """Pick what matters from a GPU's three reports. What a report does not state is None."""
    link, power = at(during, "pci", "pci_gpu_link_info"), during.get("gpu_power_readings", during.get("power_readings"))
    replays = [at(each, "pci", "replay_counter") for each in (before, after)]
    return {
        "clock_mhz": at(during, "clocks", "sm_clock"),
        "power_w": at(power, "instant_power_draw") or at(power, "power_draw"),
        "temperature_c": at(during, "temperature", "gpu_temp"),
        "slowdowns": slowdowns(during),
        "link_width": at(link, "link_widths", "current_link_width"),
        "max_link_width": at(link, "link_widths", "max_link_width"),
        "link_generation": at(link, "pcie_gen", "current_link_gen"),
        "max_link_generation": at(link, "pcie_gen", "max_link_gen"),
        "replays": replays[1] - replays[0] if all(isinstance(each, int) for each in replays) else None,
    }


def judge_readings(gpu: Json, siblings: Sequence[Json]) -> Iterator[Finding]:
    read = gpu["readings"]
    if active := read["slowdowns"]:
        text, evidence = (
            f"is slowed under load by {some(active)}",
            f"{read['clock_mhz']} MHz, {read['temperature_c']} C",
        )
        if any(reason in HARDWARE_SLOWDOWNS for reason in active):
            yield Finding("throttling", True, text, REBOOT, evidence, "Have its cooling and its power checked.")
        else:
            yield Finding("throttling", False, text, NONE, evidence, "Check its cooling.")
    if (read["replays"] or 0) > MOST_REPLAYS:
        yield Finding("pcie", True, "had to repeat PCIe packets", REBOOT, f"{read['replays']} replays during the test")
    if gpu["from_host_gb_s"]:
        yield from _judge_host_link(gpu, siblings)


def cure_for_copies(gpus: Sequence[Json]) -> tuple[str, str]:
    """Return the action and the advice for copies between these GPUs that go wrong."""
    if all(links_of(gpu["name"]) for gpu in gpus):
        return RESET, ""
    return NONE, "Over PCIe that is usually the IOMMU or ACS: check the firmware's settings."


def judge_pairs(pairs: Sequence[Json], gpus: Sequence[Json]) -> Iterator[tuple[str, Finding]]:
    """Judge the copies between GPUs. Yields each finding with the UUID of its GPU."""
    action, advice = cure_for_copies(gpus)
    damaged = [pair for pair in pairs if pair["wrong_words"]]
    for uuid in _culprits(damaged):
        evidence = f"{counted(sum(pair['wrong_words'] for pair in damaged), 'word')} arrived wrong"
        yield uuid, Finding("peer", True, "damages copies between GPUs", action, evidence, advice)
    # Between cards, speeds differ with the slots and the bridges.
    direct, is_board = [pair["gb_s"] for pair in pairs if pair["is_direct"]], len(gpus) >= WHOLE_BOARD
    if not (all(links_of(gpu["name"]) for gpu in gpus) and (direct or is_board)):
        return
    least = max(statistics.median(direct or [0]) / 2, LEAST_NVLINK_GB_S * is_board)
    slow = [pair for pair in pairs if not pair["is_direct"] or pair["gb_s"] < least]
    for uuid in _culprits(slow):
        evidence = f"{min(pair['gb_s'] for pair in slow):g} GB/s, where a sound link makes {least:g} or more"
        yield uuid, Finding("peer", True, "has a dead or slow NVLink to its peers", RESET, evidence)


def _judge_host_link(gpu: Json, siblings: Sequence[Json]) -> Iterator[Finding]:
    read, speed = gpu["readings"], gpu["from_host_gb_s"]
    width, most, newest = read["link_width"], read["max_link_width"], read["max_link_generation"]
    evidence, lacks = f"{speed:g} GB/s from the host", []
    # A GPU beside a Grace CPU does not copy over PCIe at all, so a poor link counts only if the copies are slow too.
    if all(isinstance(each, int) for each in (width, most, newest)) and speed < 0.6 * most * LANE_GB_S * 2 ** (
        newest - 3
    ):
        is_widest = all((each["readings"]["link_width"] or 0) <= width for each in siblings)
        # Clouds sell cards at x8 on purpose.
        if width < most and not (width > 4 and is_widest and not links_of(gpu["name"])):
            lacks.append(f"x{width} out of x{most}")
        # An idle link drops to generation 1, and the reading may have caught it so.
        generation = read["link_generation"]
        if isinstance(generation, int) and generation < newest and speed < width * LANE_GB_S * 2 ** (generation - 3):
            lacks.append(f"generation {generation} out of {newest}")
    if lacks:
        yield Finding("pcie", True, f"has a PCIe link of {' and '.join(lacks)} under load", REBOOT, evidence)
    elif speed < 0.4 * statistics.median([each["from_host_gb_s"] or 0 for each in siblings] or [0]):
        advice = "Check its slot, unless it is far from the CPU that ran the test."
        yield Finding("pcie", False, "copies from the host far slower than its siblings", NONE, evidence, advice)


def _culprits(pairs: Sequence[Json]) -> list[str]:
    """Blame the GPUs that take part in the most bad copies, and not each of their partners."""
    counts = Counter(pair[end] for pair in pairs for end in ("from", "to"))
    return [uuid for uuid, count in counts.items() if count == max(counts.values())]
