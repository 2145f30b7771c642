"""Judges what the load shows of a GPU's links, to the host and to its peers, and of its cooling. Pure."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from ..._core.errors import some
from ..._core.values import Json, counted
from ..details import at, slowdowns
from ..findings import NONE, REBOOT, RESET, Finding
from ..nvlink import WHOLE_BOARD, links_of

# GB/s for one lane of PCIe 3. Each generation doubles it.
LANE_GB_S = 0.985
# What DCGM's own PCIe test allows.
MOST_REPLAYS = 80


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
        if any(reason.startswith("hw_") for reason in active):
            yield Finding("throttling", True, text, REBOOT, evidence, "Have its cooling and its power checked.")
        else:
            yield Finding("throttling", False, text, NONE, evidence, "Check its cooling.")
    if (read["replays"] or 0) > MOST_REPLAYS:
        yield Finding("pcie", True, "had to repeat PCIe packets", REBOOT, f"{read['replays']} replays during the test")
    width, most, generation = read["link_width"], read["max_link_width"], read["max_link_generation"]
    if not all(isinstance(each, int) for each in (width, most, generation)) or not gpu["from_host_gb_s"]:
        return
    # Clouds sell cards at x8 on purpose, and a GPU beside a Grace CPU does not copy over PCIe at all.
    is_meant = (
        width > 4 and not links_of(gpu["name"]) and all((s["readings"]["link_width"] or 0) <= width for s in siblings)
    )
    if width < most and not is_meant and gpu["from_host_gb_s"] < 0.6 * most * LANE_GB_S * 2 ** (generation - 3):
        evidence = f"{gpu['from_host_gb_s']:g} GB/s from the host"
        yield Finding("pcie", True, f"has a PCIe link of x{width} out of x{most} under load", REBOOT, evidence)


def judge_pairs(pairs: Sequence[Json], gpus: Sequence[Json]) -> Iterator[tuple[str, Finding]]:
    """Judge the copies between GPUs. Yields each finding with the UUID of its GPU."""
    has_nvlink = all(links_of(gpu["name"]) for gpu in gpus)
    damaged = [pair for pair in pairs if pair["wrong_words"]]
    for uuid in _culprits(damaged):
        evidence = f"{counted(sum(pair['wrong_words'] for pair in damaged), 'word')} arrived wrong"
        advice = "" if has_nvlink else "Over PCIe that is usually the IOMMU or ACS: check the firmware's settings."
        yield (
            uuid,
            Finding("peer", True, "damages copies between GPUs", RESET if has_nvlink else NONE, evidence, advice),
        )
    # Between cards, speeds differ with the slots and the bridges.
    direct = [pair["gb_s"] for pair in pairs if pair["is_direct"]]
    if not (has_nvlink and pairs and (direct or len(gpus) >= WHOLE_BOARD)):
        return
    usual = statistics.median(direct or [0])
    slow = [pair for pair in pairs if not pair["is_direct"] or pair["gb_s"] < usual / 2]
    for uuid in _culprits(slow):
        evidence = f"{min(pair['gb_s'] for pair in slow):g} GB/s, where direct copies make {usual:g}"
        yield uuid, Finding("peer", True, "has a dead or slow NVLink to its peers", RESET, evidence)


def _culprits(pairs: Sequence[Json]) -> list[str]:
    """Blame the GPUs that take part in the most bad copies, and not each of their partners."""
    counts = Counter(pair[end] for pair in pairs for end in ("from", "to"))
    return [uuid for uuid, count in counts.items() if count == max(counts.values())]
